"""The wait and its cause describe the last few seconds. The clock here is the test's own."""

import pytest

from shardfeed.job.stats import Meter
from shardfeed.transport.failover import InFlight


class Clock:
    now = 100.0

    def __call__(self):
        return self.now


@pytest.fixture
def meter():
    meter = Meter(clock=Clock())
    meter.started = meter.clock()
    return meter


def train(meter, seconds, share, **costs):
    """A step a second, with these costs."""
    for _ in range(seconds):
        with meter.waiting():
            meter.clock.now += share
            for name, cost in costs.items():
                setattr(meter.costs, name, getattr(meter.costs, name) + cost)
        meter.clock.now += 1 - share
        meter.samples += 10


def diagnosis(meter):
    stats = meter.stats()
    return round(stats.wait_share, 1), stats.bottleneck


@pytest.mark.parametrize(
    ("costs", "share", "bottleneck"),
    [
        ({"decode_seconds": 9}, 0.01, "trainer"),
        ({"decode_seconds": 9, "read_seconds": 2}, 0.5, "decoding"),
        ({"decode_seconds": 1, "read_seconds": 9, "disk_seconds": 8}, 0.5, "disk"),
        ({"read_seconds": 2, "transfer_seconds": 9, "streamed_bytes": 1}, 0.5, "network"),
        ({"read_seconds": 2, "transfer_seconds": 9, "shared_bytes": 1}, 0.5, "workers"),
    ],
)
@pytest.mark.parametrize("earlier", [0, 1000])
def test_the_bottleneck_is_the_trainer_unless_it_waits_and_then_the_largest_recent_cost(
    meter, costs, share, bottleneck, earlier
):
    train(meter, earlier, 0.9, decode_seconds=50, shared_bytes=5)
    train(meter, 6, share, **costs)
    assert diagnosis(meter) == (round(share, 1), bottleneck)
    assert meter.stats().samples_per_second == pytest.approx(10) == meter.recent().samples_per_second


@pytest.mark.parametrize(
    ("decodes", "failovers", "cause"), [(False, 0, "workers"), (True, 0, "decoding"), (True, 1, "workers")]
)
def test_a_wait_and_a_request_count_before_they_end(meter, decodes, failovers, cause):
    train(meter, 1000, 0, read_seconds=0.2, disk_seconds=0.2)
    with meter.waiting(), meter.costs.flying(InFlight(meter.clock(), decodes, False)):
        meter.costs.failovers += failovers
        meter.clock.now += 2
        assert diagnosis(meter) == (0.4, cause)
        assert meter.stats().wait_seconds == 2


def test_a_wait_with_no_worker_to_ask_is_the_workers_and_is_forgotten_once_over(meter):
    train(meter, 1000, 0, decode_seconds=3)
    with meter.waiting():
        meter.clock.now += 60
        assert diagnosis(meter) == (1, "workers")
    meter.clock.now += 5
    assert diagnosis(meter) == (0, "trainer")
