"""The digests of a dataset's files, by which one that is touched or copied again is told from one that has changed.

A small source has them from its scan. A large one is read for them in the background, once, where it was scanned.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from shardfeed.errors import BusyError, ShardfeedError
from shardfeed.v1.dataset_pb2 import Origin, Source
from shardfeed_services.worker.catalog.store import IndexStore, take_digests
from shardfeed_services.worker.index.source_index import Copy

# Up to this much is read at once, and `register` waits for it for as long as a fast disk takes.
EAGER_BYTES = 2 << 30
_EAGER_SECONDS = 2.0
# The rest takes no more than this share of one thread's time, and so of the disk's.
_SHARE = 0.1
_SPELL_SECONDS = 0.05

log = logging.getLogger(__name__)


def begin_digests(
    store: IndexStore, origin: Origin, wanting: Sequence[tuple[Source, int]], stop: threading.Event
) -> None:
    """Has a thread read these sources, each given with its size, until it is done or `stop` is set."""
    eager = sum(size for _, size in wanting) <= EAGER_BYTES
    sources = [source for source, _ in wanting]
    thread = threading.Thread(target=_take, args=(store, origin, sources, _Pace(eager, stop)), name="digests")
    thread.daemon = True
    thread.start()
    thread.join(_EAGER_SECONDS * eager)


def known_digests(store: IndexStore, source: Source, origin: Origin, version: str) -> Copy | None:
    """A record that has the digests of the files in this version."""
    return next(
        (it for it in store.copies(source, origin) if it.manifest["version"] == version and it.digests is not None),
        None,
    )


class _Pace:
    def __init__(self, eager: bool, stop: threading.Event) -> None:
        self._eager = eager
        self.stop = stop
        self._since = time.monotonic()

    def __call__(self, _: int) -> None:
        worked = time.monotonic() - self._since
        if worked > _SPELL_SECONDS:
            if self.stop.wait(0 if self._eager else worked * (1 / _SHARE - 1)):
                raise BusyError("the dataset is no longer served")
            self._since = time.monotonic()


def _take(store: IndexStore, origin: Origin, sources: Sequence[Source], pace: _Pace) -> None:
    def elsewhere() -> None:
        raise BusyError("another thread or worker is at it")

    for source in sources:
        if pace.stop.is_set():
            return
        try:
            with suppress(BusyError), store.turn("digests", source, origin, elsewhere) as drafts:
                index = store.registered(source, origin)
                if index and not known_digests(store, source, origin, index.copy.manifest["version"]):
                    store.amend(index.copy, drafts, digests=take_digests(index.copy, drafts / "copy", pace))
        except (OSError, ShardfeedError) as error:
            log.warning("%s cannot be read in full, so touching it will count as a change: %s", source.path, error)
