"""One module for each loader, imported only in that contestant's own process.

Each has `start(workload, stack, **options)`. It leaves its clean-up on the `ExitStack`, and returns a function that
gives an epoch's batches as (count, values, labels). An epoch may be endless.
"""

from collections.abc import Callable, Iterator
from typing import Any

Epoch = Callable[[], Iterator[tuple[int, Any, Any]]]

# For the peers that cannot shuffle a whole dataset.
SHUFFLE_BUFFER = 1024
