"""The GPU path against a stand-in for CuPy. This checks the order that we ask for, not what a real GPU does."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from shardfeed.cluster.slots import SlotPool
from shardfeed.device.cuda.delivery import AHEAD_BATCHES
from shardfeed.errors import DataError, DeviceError
from tests.device.batches import batch_of, deliver, opened, placed

STEPS = 2 * AHEAD_BATCHES + 8
SCHEDULES = [(), ("copy",), ("caller",)]


def tokens(step, width=50):
    return np.arange(2 * width, dtype=np.int32).reshape(2, width) + 1000 * step


def source(slots, steps=STEPS):
    """Each batch overwrites the slot that was given back last."""
    for step in range(steps):
        yield batch_of(tokens=placed(slots.lease(1), 0, tokens(step)), step=step)


def wrong_steps(gpu, keep=False):
    """Trains on two streams in turn: queues a read of each batch, and drops it at once unless told to keep it."""
    seen, kept = {}, []
    streams = [gpu.current[-1], gpu.new_stream()]
    with closing(SlotPool()) as slots, opened("cuda") as delivery:
        batches = delivery.deliver(map(delivery.stage, source(slots)))
        for step in range(STEPS):
            with streams[step // 3 % 2] as stream:
                batch = next(batches)
                memory = batch["tokens"].view()
                stream.queue(lambda step=step, memory=memory: seen.update({step: memory.copy()}))
                kept += [batch] if keep else []
                del batch
        gpu.finish()
    seen |= {batch.step: batch["tokens"].get() for batch in kept}
    return [step for step in range(STEPS) if not np.array_equal(seen[step], tokens(step))]


@pytest.mark.parametrize("eager", SCHEDULES)
@pytest.mark.parametrize("can_register", [True, False])
@pytest.mark.parametrize("keep", [False, True])
def test_batches_are_right_however_late_each_stream_runs(fake_gpu, eager, can_register, keep):
    assert wrong_steps(fake_gpu(eager=eager, can_register=can_register), keep) == []


def test_removing_any_one_wait_gives_wrong_batches(fake_gpu):
    waits = set()
    for eager in SCHEDULES:
        wrong_steps(gpu := fake_gpu(eager=eager))
        waits |= gpu.waits
    assert {(kind, role) for kind, _, role in waits} == {
        ("wait_event", "copy"),
        ("synchronize", "copy"),
        ("synchronize", "caller"),
    }
    for wait in waits:
        assert any(wrong_steps(fake_gpu(eager=eager, skipped=wait)) for eager in SCHEDULES), wait


def test_the_host_does_not_wait_and_the_next_copy_is_queued_before_a_step_begins(fake_gpu, slots):
    gpu = fake_gpu()
    with opened("cuda") as delivery:
        for batch in delivery.deliver(map(delivery.stage, source(slots, AHEAD_BATCHES))):
            assert len(gpu.transfers) == min(batch.step + 2, AHEAD_BATCHES)
        assert gpu.host_waits == 0


def test_memory_is_bounded_when_the_gpu_lags_and_is_released_on_close(fake_gpu):
    gpu = fake_gpu()
    ragged = (batch_of(tokens=tokens(step, 1000 + step)) for step in range(200))
    with opened("cuda") as delivery:
        for batch in delivery.deliver(map(delivery.stage, ragged)):
            del batch
        assert len(gpu.allocated) < 2 * (AHEAD_BATCHES + 5)
    assert (gpu.allocated, gpu.pinned) == ({}, {})


def test_rows_go_straight_from_the_slot_in_one_transfer_and_it_is_registered_once(fake_gpu, slots):
    gpu = fake_gpu(eager=("copy", "caller"))
    for step in range(3):
        memory = slots.lease(1)
        batch = batch_of(tokens=placed(memory, 64, tokens(step)), label=placed(memory, 512, np.array([step, 7])))
        assert deliver(batch, device="cuda")["label"].get().tolist() == [step, 7]
        address = memory.ctypes.data
        del memory, batch
    assert (gpu.transfers, gpu.registered) == ([(address + 64, 464)] * 3, [address])
    slots.close()
    assert address not in gpu.pinned


def test_small_fields_that_lie_apart_are_gathered_and_large_ones_are_not_copied(fake_gpu, slots):
    gpu, memory = fake_gpu(), slots.lease(4 << 20)
    fields = {"near": tokens(1), "far": tokens(2), "large": tokens(3, 20_000)}
    batch = batch_of(**{name: placed(memory, at << 20, values) for at, (name, values) in enumerate(fields.items())})
    batch["loose"] = fields["loose"] = tokens(4)
    with opened("cuda") as delivery, ThreadPoolExecutor(1) as thread:
        (found,) = delivery.deliver(thread.map(delivery.stage, [batch]))
    assert all(np.array_equal(found[name].get(), values) for name, values in fields.items())
    assert len(gpu.transfers) == 2
    assert (memory.ctypes.data + (2 << 20), 160_000) in gpu.transfers


def test_two_iterators_can_be_interleaved_or_abandoned(fake_gpu, slots):
    fake_gpu(eager=("copy",))
    with opened("cuda") as delivery:
        for batch in delivery.deliver(map(delivery.stage, source(slots))):
            peeked = next(delivery.deliver(map(delivery.stage, source(slots))))
            assert np.array_equal(batch["tokens"].get(), tokens(batch.step))
            assert np.array_equal(peeked["tokens"].get(), tokens(0))


def test_an_error_comes_at_its_own_step_despite_the_look_ahead(fake_gpu, slots):
    def failing():
        yield from source(slots, 3)
        raise DataError("step 3")

    fake_gpu()
    steps = []
    with opened("cuda") as delivery, pytest.raises(DataError, match="step 3"):
        for batch in delivery.deliver(map(delivery.stage, failing())):
            steps.append(batch.step)
    assert steps == [0, 1, 2]


@pytest.mark.parametrize(("device", "devices", "expected"), [("cuda", 4, 2), ("cuda:1", 4, 1), ("cuda", 1, 0)])
def test_the_gpu_is_the_local_ranks_unless_one_is_named(fake_gpu, monkeypatch, device, devices, expected):
    monkeypatch.setenv("LOCAL_RANK", "2")
    fake_gpu(devices=devices).expected_device = expected
    assert np.array_equal(deliver(batch_of(tokens=tokens(1)), device=device)["tokens"].get(), tokens(1))
    with pytest.raises(DeviceError, match=f"GPU 4, but {devices} are visible"):
        opened("cuda:4")
