import pytest

from shardfeed.stats import Meter
from shardfeed.transport.reader import Costs


@pytest.mark.parametrize(
    ("costs", "waited", "bottleneck"),
    [
        ({"decode_seconds": 9}, 0.1, "trainer"),
        ({"decode_seconds": 9, "read_seconds": 2}, 5, "decoding"),
        ({"decode_seconds": 1, "read_seconds": 9, "disk_seconds": 8}, 5, "disk"),
        ({"read_seconds": 2, "transfer_seconds": 9, "streamed_bytes": 1}, 5, "network"),
        ({"read_seconds": 2, "transfer_seconds": 9, "shared_bytes": 1}, 5, "workers"),
    ],
)
def test_the_bottleneck_is_the_trainer_unless_it_waits_and_then_the_largest_cost(costs, waited, bottleneck):
    stats = Meter(Costs(**costs), samples=100, wait_seconds=waited, started=5, ended=15).stats()
    assert (stats.bottleneck, stats.samples_per_second) == (bottleneck, 10)
