"""Refuses a split that would move samples which an earlier split has put on a side.

A sample's side follows from its lot: its position, or a hash of its key, group or values. Each split is recorded with
the lots of some witnesses. A later split of other data finds those again, by their source's fingerprint or by their
values, and compares the lots. Other arguments on unchanged data ask for other sides, so they are never refused.
"""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from shardfeed.arrays import Ints, Seeds
from shardfeed.cluster.client import Cluster
from shardfeed.errors import ConflictError, DataError
from shardfeed.limits import MAX_READ_WITNESSES
from shardfeed.loader import random_access
from shardfeed.safeguards import sample_hashes
from shardfeed.v1.coordinator_pb2 import SplitRecord
from shardfeed.v1.dataset_pb2 import Dataset, Source
from shardfeed.views.base import View, fingerprint_of
from shardfeed.views.whole import Whole

_MIN_READ_WITNESSES = 16
_WITNESS_BYTES = 32 << 20
_SEARCHED_VERSIONS = 4  # older ones were compared with these, so they are checked by their sources alone
_SEARCHED_AT_ONCE = 4096


@dataclass(frozen=True)
class Method:
    """How a view is split, but for the seed and the sizes."""

    by: str
    lots: Seeds | None = None  # one a sample; None for its position
    basis: str = ""
    accepted: bool = False  # the user knows that it may move samples
    anew: bool = False


def check_and_record(cluster: Cluster, view: View, method: Method) -> None:
    """Records a split, or raises ConflictError. A zipped row counts as its first member's sample.

    Dataset objects have no record, since nothing tells one of their samples from another.
    """
    positions = _spread(len(view), MAX_READ_WITNESSES) if method.lots is None else np.arange(len(view))
    splits = [
        _Split(cluster, view, method, *found)
        for found in _by_dataset(view, positions)
        if not found[0].HasField("items")
    ]
    new = [split for split in splits if not split.is_repeat()]
    for split in new:
        split.call_witnesses()
        if not method.accepted and not method.anew:
            split.check()
    for split in new:
        cluster.call("AddSplit", split.record)


class _Split:
    """The part of a split that falls in one dataset."""

    def __init__(
        self, cluster: Cluster, view: View, method: Method, dataset: Dataset, positions: Ints, ids: Ints
    ) -> None:
        self._cluster, self._view, self._dataset, self._whole = cluster, view, dataset, Whole(dataset)
        order = ids.argsort()
        self._ids = ids[order]
        self._lots = (positions.astype(np.uint64) if method.lots is None else method.lots[positions])[order]
        self._starts = _starts(dataset.sources)
        lots = hashlib.sha256(self._lots.data).hexdigest()
        self.record = SplitRecord(
            dataset=dataset.id,
            id=fingerprint_of(dataset.id, view.fingerprint, view.salt, method.by, method.basis, method.accepted, lots),
            by=method.by,
            salt=view.salt,
            size=len(view),
            basis=method.basis,
            anew=method.anew,
        )

    def is_repeat(self) -> bool:
        return any(earlier.id == self.record.id for earlier in self._cluster.earlier_splits(self.record))

    def call_witnesses(self) -> None:
        """Reads a few samples, and adds the first of each source unread. Labels are left out: they get corrected."""
        fields = self._dataset.fields
        telling = [field for field in fields if not field.classes and field.name not in ("label", "labels")] or fields
        self.record.fields.extend(field.name for field in telling)
        fit = _WITNESS_BYTES * self._dataset.count // (sum(field.total_bytes for field in telling) or 1)
        rows = _spread(len(self._ids), min(max(fit, _MIN_READ_WITNESSES), MAX_READ_WITNESSES))
        read = {}
        with suppress(DataError):  # a split needs no readable files, as when its version has been replaced
            ids, names = self._ids[rows], self.record.fields
            values = zip(self._contents(names, ids).tolist(), self._lengths(names, ids).tolist(), strict=True)
            read = dict(zip(rows.tolist(), values, strict=True))
        firsts = self._ids.searchsorted(self._starts[:-1]).clip(max=len(self._ids) - 1)
        for row in np.union1d(rows, firsts).tolist():
            content, length = read.get(row, (0, 0))
            self.record.witnesses.add(id=int(self._ids[row]), lot=int(self._lots[row]), content=content, length=length)

    def check(self) -> None:
        now = self.record
        history = [it for it in self._cluster.earlier_splits(now) if it.salt == now.salt or not it.by]
        history = history[max((place for place, it in enumerate(history) if it.anew), default=0) :]
        older = list(itertools.takewhile(lambda it: it.fingerprint != self._dataset.fingerprint, history))
        if now.by == "position":
            if older and not any(map(self._keeps_positions, older)):
                raise self._refusal(
                    older[0],
                    "a split by position gives other sides whenever samples are added, removed or reordered",
                    'pass by="position"; or, for sides that survive later changes, by="content" and anew=True',
                )
        elif alike := [it for it in history if it.by == now.by]:
            self._check_lots(alike)
        # A record of the first format may be of any kind but "content".
        elif unlike := [it for it in older if it.by or now.by == "content"]:
            raise self._refusal(unlike[0], f"this split is by {now.by}", "pass anew=True once")
        elif now.by == "key":
            for earlier in history:
                if cause := self._renamed(earlier):
                    raise self._refusal(earlier, cause)

    def _keeps_positions(self, earlier: SplitRecord) -> bool:
        """Whether the view has the same samples in the same order, as after resharding."""
        now = self.record
        if (earlier.by, earlier.size) != (now.by, now.size) or len({earlier.basis, now.basis} - {""}) > 1:
            return False
        before = dict(zip((it.fingerprint for it in earlier.sources), _starts(earlier.sources), strict=False))
        after = dict(zip((it.fingerprint for it in self._dataset.sources), self._starts, strict=False))
        read = {witness.lot: witness.content for witness in earlier.witnesses if witness.content}
        if len({after[it] - before[it] for it in before.keys() & after}) > 1 or not read or not self._has(earlier):
            return False
        for dataset, positions, ids in _by_dataset(self._view, np.array(list(read), np.int64) % now.size):
            if dataset.id == self._dataset.id:
                return dict(zip(positions.tolist(), self._contents(earlier.fields, ids).tolist(), strict=True)) == read
        return False

    def _check_lots(self, alike: list[SplitRecord]) -> None:
        """It must agree with each earlier version, in one of the ways in which that was split."""
        versions = defaultdict(list)
        for earlier in reversed(alike):
            if earlier.fingerprint != self._dataset.fingerprint or earlier.by == "key":
                versions[earlier.fingerprint, earlier.size].append(earlier)
        for age, records in enumerate(versions.values()):
            causes = [self._why_moved(earlier, age < _SEARCHED_VERSIONS) for earlier in records]
            if all(causes):
                raise self._refusal(records[0], causes[0])

    def _why_moved(self, earlier: SplitRecord, search: bool) -> str:
        if earlier.basis != self.record.basis:
            return f"the number of fields that are hashed was {earlier.basis} and is now {self.record.basis}"
        starts = defaultdict(list)
        for source, start in zip(self._dataset.sources, self._starts.tolist(), strict=False):
            starts[source.fingerprint].append(start)
        before, copies, lost = _starts(earlier.sources), Counter(it.content for it in earlier.witnesses), []
        for witness in earlier.witnesses:
            number = int(before.searchsorted(witness.id, "right")) - 1
            if found := starts.get(earlier.sources[number].fingerprint):
                rows = self._rows(np.array(found) + (witness.id - before[number]))
                if len(rows) and witness.lot not in self._lots[rows].tolist():
                    return self._moved(earlier, witness, rows[0])
            elif witness.content and copies[witness.content] == 1:
                lost.append(witness)
        return self._search(earlier, lost) if lost and search and self._has(earlier) else ""

    def _search(self, earlier: SplitRecord, witnesses: list[SplitRecord.Witness]) -> str:
        """Looks in the changed sources, first where the witnesses should be. One that is nowhere has been removed."""
        lost = {witness.content: witness for witness in witnesses}
        unchanged = {source.fingerprint for source in earlier.sources}
        changed = [source.fingerprint not in unchanged for source in self._dataset.sources]
        rows = np.flatnonzero(np.repeat(changed, np.diff(self._ids.searchsorted(self._starts))))
        likely = rows[np.isin(self._lots[rows], np.array([it.lot for it in witnesses], np.uint64))]
        likely = likely[np.argsort(~np.isin(self._ids[likely], [it.id for it in witnesses]), kind="stable")]
        for witness, row in self._matches(earlier.fields, likely, lost, len(lost)):
            if witness.lot == int(self._lots[row]):
                del lost[witness.content]
        for witness, row in self._matches(earlier.fields, rows, lost, len(lost)):
            return self._moved(earlier, witness, row)
        return ""

    def _matches(
        self, fields: Sequence[str], rows: Ints, lost: dict[int, SplitRecord.Witness], first: int
    ) -> Iterator[tuple[SplitRecord.Witness, int]]:
        """Those of `rows` that have the values of a witness still in `lost`. Only those of the same length are read."""
        for piece in np.split(rows, range(first, len(rows), _SEARCHED_AT_ONCE)):
            if not lost:
                return
            sized = piece[np.isin(self._lengths(fields, self._ids[piece]), [it.length for it in lost.values()])]
            for row, content in zip(sized.tolist(), self._contents(fields, self._ids[sized]).tolist(), strict=True):
                if content in lost:
                    yield lost[content], row

    def _moved(self, earlier: SplitRecord, witness: SplitRecord.Witness, row: int) -> str:
        starts = _starts(earlier.sources)
        number = int(starts.searchsorted(witness.id, "right")) - 1
        sample = f"record {witness.id - starts[number]} of {earlier.sources[number].name}"
        change = {"key": "another key", "content": "another label or other zipped values"}.get(earlier.by)
        return f"what was {sample} now has {change or 'another group'}, as {self._key(self._ids[row])!r}"

    def _renamed(self, earlier: SplitRecord) -> str:
        """Says if a source whose keys hold its name has another than in a record that has no witnesses."""
        names = defaultdict(set)
        for old in earlier.sources:
            names[old.fingerprint].add(old.name)
        for source, start in zip(self._dataset.sources, self._starts.tolist(), strict=False):
            name, before = source.path.rpartition("/")[2], names[source.fingerprint] - {""}
            if source.count and before and name not in before:
                return f"{min(before)} is now {name}, which changes its keys" if self._key(start) == f"{name}:0" else ""
        return ""

    def _refusal(self, earlier: SplitRecord, cause: str, advice: str = "") -> ConflictError:
        if not advice:
            lasting = ', with by="content" for sides that survive renaming and resharding' * (self.record.by == "key")
            advice = f"pass anew=True once{lasting}"
        return ConflictError(
            f"this split of {self._dataset.name!r} ({self._dataset.count} samples) would move samples between training "
            f"and validation: {earlier.paths or 'an earlier version'} was split{earlier.by and ' by '}{earlier.by} "
            f"when it held {earlier.count} samples, and {cause}. To keep the sides, split the data as it was then. "
            f"To accept new sides, on which no model trained so far may be validated, {advice}"
        )

    def _has(self, earlier: SplitRecord) -> bool:
        return self._whole.fields.keys() >= set(earlier.fields)

    def _rows(self, ids: Ints) -> Ints:
        """Where the view has those of these samples that it has."""
        rows = self._ids.searchsorted(ids).clip(max=len(self._ids) - 1)
        held: Ints = rows[self._ids[rows] == ids]
        return held

    def _key(self, sample: int) -> str:
        return random_access.keys(self._cluster, self._whole, np.array([sample]))[0]

    def _contents(self, fields: Iterable[str], ids: Ints) -> Seeds:
        return sample_hashes.of_samples(self._cluster, self._whole, fields, ids)

    def _lengths(self, fields: Iterable[str], ids: Ints) -> Ints:
        """Over the fields that are no scalars, whose length in bytes would follow their dtype."""
        sized = (name for name in fields if (it := self._whole.fields[name]).shape or it.kind != it.ARRAY)
        return sum((random_access.lengths(self._cluster, self._whole, name, ids) for name in sized), np.zeros_like(ids))


def _spread(size: int, count: int) -> Ints:
    """Up to `count` of range(size): a run at each end, which resharding and growth tend to keep, and evenly between."""
    if size <= count:
        return np.arange(size)
    run = np.arange(max(count // 8, _MIN_READ_WITNESSES // 2))
    between = count - 2 * len(run)
    inner = np.array([size * (place + 1) // (between + 1) for place in range(between)], np.int64)
    return np.unique(np.concatenate([run, inner, size - 1 - run]))


def _starts(sources: Iterable[Source | SplitRecord.Source]) -> Ints:
    return np.cumsum([0, *(source.count for source in sources)])


def _by_dataset(view: View, positions: Ints) -> Iterator[tuple[Dataset, Ints, Ints]]:
    """Each dataset that some of `positions` fall in, those positions, and their sample ids."""
    parts = defaultdict(list)
    for found in view.resolve(positions) if len(positions) else ():
        own = positions if found.rows is None else positions[found.rows]
        parts[view.branches[found.branch].datasets[0].id].append((own, found.ids[0]))
    for dataset_id, pairs in parts.items():
        own, ids = map(np.concatenate, zip(*pairs, strict=True))
        yield view.datasets[dataset_id], own, ids
