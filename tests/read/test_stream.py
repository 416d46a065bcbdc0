"""StreamBatches gives what the library gives."""

import numpy as np
import pytest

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
