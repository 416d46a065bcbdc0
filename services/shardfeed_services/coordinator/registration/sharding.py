"""Cuts a dataset into shards."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from shardfeed.v1.dataset_pb2 import Shard, Source

# Enough to spread over workers that join later, and divisible by most sizes of a cell.
_FEWEST = 120
# Whole small sources between large ones can double this.
_MOST = 512
_SHARD_BYTES = 1 << 28


def cut_shards(sources: Sequence[Source], holders: Sequence[Hashable]) -> list[Shard]:
    """Shards of about one size. `holders` has an equal value for the sources that the same workers can read.

    A shard is a piece of one large source, or a run of whole small ones that have the same holders.
    """
    stored = sum(field.total_bytes for source in sources for field in source.fields)
    size = max(1, sum(source.count for source in sources) / min(max(stored // _SHARD_BYTES, _FEWEST), _MOST))
    shards: list[Shard] = []
    start, growing = 0, None  # the holders of the last shard, while it is a run with room for more
    for source, holder in zip(sources, holders, strict=True):
        count = source.count
        if count >= size:
            pieces = round(count / size)
            cuts = [start + piece * count // pieces for piece in range(pieces + 1)]
            shards += [Shard(start=cuts[piece], end=cuts[piece + 1]) for piece in range(pieces)]
            growing = None
        elif count and growing == (holder,) and shards[-1].end - shards[-1].start < size:
            shards[-1].end += count
        elif count:
            shards.append(Shard(start=start, end=start + count))
            growing = (holder,)
        start += count
    return shards
