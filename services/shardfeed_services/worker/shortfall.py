"""What a worker could not settle when it prepared a dataset, and whether it is worth trying again."""

from __future__ import annotations

import itertools
import os
import random
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

# A mount brings all its files at once, so a few at a time are enough to look at.
_SOURCES_A_LOOK = 16
_ENTRIES = 8


@dataclass
class Shortfall:
    """`lacking` has the path and the `glance` of each source under the roots that was absent or in conflict."""

    lacking: list[tuple[str, int]] = field(default_factory=list)
    asked: set[str] | None = None
    """If a copy has yet to be compared in full, the peers that could not give the registered one's hash."""
    changed: bool = False

    def look(self) -> None:
        """Notes whether a source that was lacking has changed. It blocks for as long as the file system does."""
        some = random.sample(self.lacking, min(len(self.lacking), _SOURCES_A_LOOK))
        self.changed = self.changed or any(glance(path) != before for path, before in some)

    @property
    def needs_peers(self) -> bool:
        return self.changed or self.asked is not None

    def is_due(self, peers: Collection[str]) -> bool:
        return self.changed or (self.asked is not None and not self.asked.issuperset(peers))


def glance(path: str) -> int:
    """A hash that changes when a file, or one of a folder's first few, comes, goes or is written to."""
    found = []
    with suppress(OSError):
        found.append(os.stat(path))
        with os.scandir(path) as entries:
            found += (entry.stat(follow_symlinks=False) for entry in itertools.islice(entries, _ENTRIES))
    return hash(tuple((status.st_ino, status.st_size, status.st_ctime_ns) for status in found))
