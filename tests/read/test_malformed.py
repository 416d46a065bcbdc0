"""No Read, however wrong, crashes a worker, is an internal error, or writes where it should not."""

import os
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shardfeed.cluster import memfd
from shardfeed.v1 import worker_pb2 as pb
from tests.read.calling import outcome

ANSWERS = {"OK", "INVALID_ARGUMENT", "OUT_OF_RANGE", "DATA_LOSS", "UNAVAILABLE"}
FIELDS = {"tokens": ["value"], "images": ["image", "label"], "pictures": ["image", "label"]}
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def mostly(usual, odd):
    """One wrong part would hide all the others, so each is rare."""
    return st.sampled_from(range(12)).flatmap(lambda chance: odd if chance == 11 else usual)


def some(**parts):
    return st.fixed_dictionaries({}, optional=parts)


sizes = mostly(st.integers(1, 50), st.sampled_from([0, 2**31, 2**32 - 1]))
longs = st.sampled_from([-1, 40, 4000, 2**62, 2**63 - 1, -(2**63)])
size = st.fixed_dictionaries({"height": sizes, "width": sizes})
choice = mostly(st.integers(0, 3), st.sampled_from([-1, 99]))
share = mostly(st.floats(0.1, 1), st.floats())
fills = st.lists(some(channels=st.lists(st.floats(), max_size=4)), max_size=2)
operations = st.one_of(
    st.fixed_dictionaries({name: arguments})
    for name, arguments in {
        "truncate": st.fixed_dictionaries({"length": sizes | st.just(2**64 - 1)}),
        "resize": st.one_of(some(size=size, interpolation=choice), some(shorter=sizes, max_size=sizes)),
        "center_crop": some(size=size),
        "random_crop": st.fixed_dictionaries(
            {"size": size},
            optional={"padding": st.lists(sizes, min_size=3, max_size=4), "fills": fills, "mode": choice},
        ),
        "random_resized_crop": st.fixed_dictionaries(
            {"size": size, "min_scale": share, "max_scale": st.just(1), "min_ratio": share, "max_ratio": st.just(2)}
        ),
        "random_horizontal_flip": some(probability=share),
        "grayscale": some(channels=choice.map(abs)),
        "plugin": some(name=st.sampled_from(["held", "os.system", ""])),
    }.items()
) | st.just({})
paddings = st.tuples(
    st.one_of(some(integer=st.integers(-200, 300) | longs), some(real=st.floats())),
    some(to=st.lists(sizes, max_size=3), multiple=sizes, left=st.booleans()),
).map(lambda parts: parts[0] | parts[1])


@st.composite
def requests(draw, known):
    def numbers(count, usual):
        values = st.lists(mostly(usual, mostly(usual, longs)), min_size=count, max_size=count)
        return draw(mostly(values.map(lambda each: np.array(each, np.int64).tobytes()), st.binary(max_size=24)))

    steps = draw(st.lists(st.integers(1, 3), min_size=1, max_size=2))
    names = draw(st.lists(st.sampled_from(sorted(FIELDS)), min_size=1, max_size=2))
    request = pb.ReadRequest(ids=[numbers(sum(steps), st.integers(0, 39)) for _ in names])
    request.spec.datasets.extend(known[name] for name in names)
    for number in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, len(names) - 1))
        field = draw(mostly(st.sampled_from(FIELDS[names[at]]), st.text(max_size=2)))
        request.spec.inputs.add(dataset=draw(mostly(st.just(at), sizes)), field=field)
        form = draw(st.just(pb.VALUES) | st.integers(0, 5))
        request.spec.batch.columns.add(name=f"c{draw(mostly(st.just(number), st.just(0)))}", form=form)
        request.spec.batch.columns[-1].padding.CopyFrom(pb.Padding(**draw(paddings)))
    if draw(st.booleans()):
        fields = draw(mostly(st.just(["c0"]), st.lists(st.sampled_from(["c0", "c1", "x"]), max_size=3)))
        request.spec.batch.transforms.add(fields=fields, operations=draw(st.lists(operations, max_size=2)))
    request.seeds = numbers(sum(steps), st.integers(0, 9))
    request.windows = numbers(2 * sum(steps), st.integers(0, 50)) if draw(st.integers(0, 3)) == 3 else b""
    request.steps.extend(draw(mostly(st.sampled_from([steps, []]), st.lists(sizes, max_size=3))))
    for message in (request, request.spec):
        if part := draw(mostly(st.none(), st.sampled_from([each.name for each in message.DESCRIPTOR.fields]))):
            message.ClearField(part)
    return request


def test_any_request_gets_rows_or_a_plain_refusal(alone, caller):
    seen = []

    @settings(seeded, max_examples=500)
    @given(requests(caller.datasets))
    def check(request):
        status, details = outcome(caller.read, request)
        assert status in ANSWERS - {"UNAVAILABLE"}, details
        seen.append(status)

    check()
    assert seen.count("OK") > len(seen) / 20 < seen.count("INVALID_ARGUMENT")
    assert caller.read(caller.request([5])).data == alone.rows[5].tobytes()


def test_damaged_bytes_get_rows_or_a_plain_refusal(caller):
    whole = caller.request([1, 2, 3], padding={"multiple": 8}, steps=[1, 2]).SerializeToString()
    read, random = caller.channel.unary_stream("/shardfeed.v1.Worker/Read"), np.random.default_rng(0)
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + random.bytes(1) + whole[at + 1 :]):
            status, details = outcome(lambda message: list(read(message, **caller.how)), damaged)
            assert status in ANSWERS, details


@pytest.mark.skipif(sys.platform != "linux", reason="shared memory needs Linux")
@pytest.mark.parametrize("flaw", [None, "a file", "another name", "unsealed", "too small"])
def test_a_worker_writes_to_nothing_but_a_sealed_slot_of_the_name_given(alone, caller, tmp_path, flaw):
    nonce, row = os.urandom(16).hex(), alone.rows[5].tobytes()
    name = f"shardfeed-{'0' * 32 if flaw == 'another name' else nonce}"
    fd = os.open(tmp_path / name, os.O_RDWR | os.O_CREAT) if flaw == "a file" else memfd.create(name)
    with open(fd, "r+b") as memory:
        memory.truncate(len(row) - (flaw == "too small"))
        if flaw not in ("a file", "unsealed"):
            memfd.seal(fd)
        reply = caller.read(caller.request([5], slot={"pid": os.getpid(), "fd": fd, "nonce": nonce}))
        written = memory.read()
    assert (reply.data, written) == ((row, bytes(len(written))) if flaw else (b"", row))
