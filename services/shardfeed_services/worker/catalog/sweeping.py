"""Removes the entries that nobody holds. A race costs no more than making one again, so nothing here takes a lock."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

from shardfeed_services.worker.catalog.store import IndexStore
from shardfeed_services.worker.index.entries import Entries
from shardfeed_services.worker.index.source_index import Copy

UNUSED_SECONDS = 30 * 24 * 3600.0
"""How long an index is kept after its last use."""
_UNRECORDED_SECONDS = 24 * 3600.0


def delete(store: IndexStore, dataset_id: str) -> None:
    """Removes what a deleted dataset held and no other does. Of the workers on one home, the last to call does it."""
    store.holds.release(dataset_id)
    unused = set()
    for hold in store.holds.all(dataset_id):
        if not hold.live:
            unused.update(hold.keys)
            hold.path.unlink(missing_ok=True)
    if unused := unused.difference(*(hold.keys for hold in store.holds.all())):
        for key in unused:
            store.entries.remove(key)
        _remove_copies(store.entries, lambda copy: copy.manifest["index"] in unused)


def sweep(store: IndexStore) -> None:
    """Removes what no running worker uses, if its data has gone or if it has long been unused.

    Deleting a dataset is not enough: a worker may be down at the time, and a local cluster just ends.
    """
    entries, live, wanted = store.entries, set(), set()
    for hold in store.holds.all():
        if hold.live:
            live.update(hold.keys)
        elif hold.idle_seconds < UNUSED_SECONDS:
            wanted.update(hold.keys)
        else:
            hold.path.unlink(missing_ok=True)

    def forgotten(key: str, held_as: str) -> bool:
        return held_as not in wanted and entries.idle_seconds(key) > UNUSED_SECONDS

    def useless(copy: Copy) -> bool:
        index = copy.manifest["index"]
        return index not in live and (forgotten(copy.entry.key, index) or copy.outlived())

    kept, dropped = _remove_copies(entries, useless)
    kept |= live
    for key in entries.keys("sources"):
        # An index is written before its record, so a new one may not have one yet.
        if key not in kept and (key in dropped or entries.idle_seconds(key) > _UNRECORDED_SECONDS):
            entries.remove(key)
    for key in entries.keys("pieces"):
        if key not in live and forgotten(key, key):
            entries.remove(key)
        else:
            kept.add(key)
    for key in entries.keys("merged"):
        if key not in live:
            merged = entries.load(key)
            if merged is None or forgotten(key, key) or not kept.issuperset(merged.manifest["from"]):
                entries.remove(key)


def _remove_copies(entries: Entries, useless: Callable[[Copy], bool]) -> tuple[set[str], set[str]]:
    """Also removes the damaged ones. Gives the indexes of those that are left, and of those that are gone."""
    kept, dropped = set(), set()
    for place in entries.folder.glob("copies/*"):
        for key in entries.keys(f"copies/{place.name}"):
            if (entry := entries.load(key)) is None:
                entries.remove(key)
            elif useless(Copy(entry)):
                entries.remove(key)
                dropped.add(entry.manifest["index"])
            else:
                kept.add(entry.manifest["index"])
        with suppress(OSError):
            if time.time() - place.stat().st_mtime > _UNRECORDED_SECONDS:  # a new one is about to get its record
                place.rmdir()
    return kept, dropped
