"""What a worker could not settle when it prepared a dataset, and whether it is worth trying again."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from shardfeed_services.worker.storage.base import File
from shardfeed_services.worker.storage.files import look_or_absent

# A mount brings all its files at once, so a few at a time are enough to look at.
_SOURCES_A_LOOK = 16
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 4.0, 3600.0


@dataclass
class Retry:
    """`lacking` has what was at the path of each source under the roots that was absent or in conflict."""

    lacking: list[File] = field(default_factory=list)
    asked: set[str] | None = None
    """If a copy waits to be compared in full, the peers that could not give the registered one's hash."""
    changed: bool = False
    _pause: float = 0.0
    _retry_at: float = math.inf

    def note_conflict(self, earlier: Retry | None) -> None:
        """The cause may lie in any file of a source, where `look` misses it. So it is tried again, ever more rarely."""
        self._pause = min(max(2 * earlier._pause if earlier else 0, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        self._retry_at = time.monotonic() + self._pause

    def look(self) -> None:
        """Notes whether a source that was lacking has changed. It blocks for as long as the file system does."""
        some = random.sample(self.lacking, min(len(self.lacking), _SOURCES_A_LOOK))
        self.changed |= time.monotonic() > self._retry_at or any(look_or_absent(file.path) != file for file in some)

    @property
    def needs_peers(self) -> bool:
        return self.changed or self.asked is not None

    def is_due(self, peers: Collection[str]) -> bool:
        return self.changed or (self.asked is not None and not self.asked.issuperset(peers))
