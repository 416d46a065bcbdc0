"""StreamBatches gives what the library gives."""

import numpy as np
import pytest

import shardfeed
from shardfeed import transforms as T
from shardfeed.v1 import jobs_pb2
from shardfeed.v1.jobs_pb2_grpc import JobsStub
from tests.faults.rig import OPTIONS
from tests.read.calling import outcome


def test_a_stream_that_is_cut_is_taken_up_at_its_next_step(alone, caller):
    with alone.connect() as feed, feed.dataset("tokens").loader(64, seed=2, epoch=0) as loader:
        first = caller.stream(job=loader.job)
        messages = [next(first) for _ in range(7)]
        first.cancel()
        messages += caller.stream(job=loader.job, step=7)
        for message, batch in zip(messages, loader, strict=True):
            tensor = message.fields["value"]
            assert message.step == batch.step
            np.testing.assert_array_equal(
                np.frombuffer(tensor.data, tensor.dtype).reshape(tensor.shape), batch["value"]
            )


@pytest.mark.parametrize(
    "wrong",
    [
        {"job": "nobody's"},
        {"job": ""},
        {"rank": 1},
        {"epoch": 2**64 - 1},
        {"spec": {"columns": [{"name": "absent"}]}},
        {"spec": {"columns": [{"name": "value", "form": 9}]}},
        {"spec": {"columns": [{"name": "value", "padding": {"to": [1, 2, 3]}}]}},
        {"spec": {"transforms": [{"fields": ["absent"]}]}},
        {"spec": {"transforms": [{"fields": ["value"], "operations": [{}]}]}},
    ],
)
def test_a_wrong_stream_is_refused(alone, caller, wrong):
    with alone.connect() as feed, feed.dataset("tokens").loader(**OPTIONS) as loader:
        status, details = outcome(next, caller.stream(**{"job": loader.job} | wrong))
    assert status in ("INVALID_ARGUMENT", "NOT_FOUND"), details


def test_many_bad_samples_in_a_row_end_a_stream(alone, caller):
    with alone.connect() as feed:
        data = feed.register(alone.corpus.table(x=[[1], *[None] * 120, [2]]))
        with data.loader(2, shuffle=False) as loader:
            status, details = outcome(list, caller.stream(job=loader.job, spec={"mask_errors": True}))
    assert status == "DATA_LOSS"
    assert "100 samples in a row are bad" in details


@pytest.mark.parametrize(
    ("options", "spec", "cause"),
    [
        ({"batch_size": 2, "pack": 8}, {"mask_errors": True}, "pack cannot go with on_error"),
        ({"batch_size": 2, "pack": 8}, {"columns": [{"name": "x", "padding": {"left": True}}]}, "with pad_side"),
        ({"max_tokens": 8}, {"columns": [{"name": "x", "padding": {"to": [8]}}]}, "max_tokens cannot go with pad_to"),
    ],
)
def test_a_stream_refuses_what_a_loader_does(alone, caller, options, spec, cause):
    with alone.connect() as feed, feed.register(alone.corpus.table(x=[[1], [2, 3]] * 8)).loader(**options) as loader:
        status, details = outcome(next, caller.stream(job=loader.job, spec=spec))
    assert status == "INVALID_ARGUMENT"
    assert cause in details


def test_a_stream_never_cuts_a_mix_out_of_its_proportions(alone, caller):
    spec = {"transforms": [{"fields": ["x"], "operations": [{"truncate": {"length": 2}}]}]}
    with alone.connect() as feed:
        sources = [feed.register(alone.corpus.table(x=[[1] * n, [2] * (n + 1)] * 8)) for n in (2, 20)]
        mix = shardfeed.mix(sources, [1, 1], by="tokens")
        with mix.loader(4) as uncut:
            status, details = outcome(next, caller.stream(job=uncut.job, spec=spec))
        assert status == "INVALID_ARGUMENT"
        assert "Truncate would change the proportions" in details
        with mix.loader(4, transform={"x": T.Truncate(2)}, epoch=0) as cut:
            streamed = [
                np.frombuffer(each.ids.data, np.int64).tolist() for each in caller.stream(job=cut.job, spec=spec)
            ]
            assert streamed == [batch.ids.tolist() for batch in cut]


def test_no_one_packs_around_a_bad_sample(alone, caller):
    with alone.connect() as feed, feed.register(alone.corpus.table(x=[[1], None, [2, 3]])).loader(1, pack=8) as loader:
        with pytest.raises(shardfeed.DataError, match="sample 1"):
            loader.peek()
        assert outcome(next, caller.stream(job=loader.job))[0] == "DATA_LOSS"
        with pytest.raises(shardfeed.DataError, match="sample 1"):
            feed.cluster.connection.call(JobsStub, "GetStep", jobs_pb2.StepRequest(job=loader.job))
