"""Groups a tar's members into samples.

In most tars, each run of members with one key has the same fields, and one pass reads them. Any other tar is surveyed
first, so that what is odd in it can be told from what is usual.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import BinaryIO

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.base import SPARE_SUFFIXES
from shardfeed_services.worker.formats.parsing import tar
from shardfeed_services.worker.formats.parsing.members import REPEATED, Place, Sample, is_typed
from shardfeed_services.worker.index.images import IMAGE_EXTENSIONS
from shardfeed_services.worker.index.writer import MAX_FIELDS, IndexWriter, OpenFile

Keyed = tuple[bytes, Sample]
_Run = tuple[bytes, list[tuple[str, Place]]]

_PAPERS = (b"README", b"LICENSE")
_NO_PLAIN_KEY = (b"/", *_PAPERS)
_METADATA = re.compile(rb"__[^/]*__($|/)")
_ABOUT_THE_REST = re.compile(
    rb"(.*/)?_?(meta(data)?|manifest|(dataset_?)?info|index|stats|config|labels|classes|readme|license|thumbs)", re.I
)
_ARCHIVES = {"tar", "tgz", "tar.gz"}
_FEW_STRAYS = 16


class IrregularError(Exception):
    """The tar has to be surveyed."""


class TarSamples:
    """`regular` may be tried first. After a survey, `optional` has the fields that most samples lack."""

    def __init__(self, file: OpenFile, stream: BinaryIO, rename: Mapping[str, str], out: IndexWriter) -> None:
        self.optional: set[str] = set()
        self._file, self._stream, self._rename, self._out = file, stream, rename, out
        self._names: dict[bytes, str] = {}
        self._linked: set[bytes] = set()

    def regular(self) -> Iterator[Keyed]:
        """The samples, up to an IrregularError unless all have the same fields."""
        usual = None
        for key, members in self._runs():
            sample = dict(members)
            if usual is None:
                usual = sample.keys()
                self._refuse_archives(set(usual))
            if sample.keys() != usual or len(sample) != len(members) or self._linked or len(sample) > MAX_FIELDS:
                raise IrregularError
            yield key, sample
        if self._linked:
            raise IrregularError

    def surveyed(self) -> Iterator[Keyed]:
        """The samples of any tar."""
        census = _Census(self._samples())  # this pass finds the targets of hard links, too
        if self._linked:
            census = _Census(self._samples())
        passes: Callable[[], Iterator[Keyed]] = self._samples
        if not census.has_universal:  # as in a tar that was not sorted by name
            passes = _regrouped(passes()).__iter__
            census = _Census(passes())
        if census.has_dotted:
            passes = _regrouped(self._split_later(passes(), census)).__iter__
            census = _Census(passes())
        joined = census.image_names()
        if joined:
            self._out.note(f"images with several extensions share a field: {joined}")
            census.rename(joined)
        self._refuse_archives(census.usual)
        self.optional = census.fields.keys() - census.usual
        renamed = ((key, {joined.get(name, name): at for name, at in sample.items()}) for key, sample in passes())
        return self._without_strays(renamed if joined else passes(), census)

    def _runs(self) -> Iterator[_Run]:
        """Neighbouring members with one key. A name splits at the first dot of its last part."""
        names, number, linked = self._names, self._file.number, self._linked
        targets: dict[bytes, tuple[int, int]] = {}
        current = None
        run: list[tuple[str, Place]] = []
        for some in tar.members(self._stream, self._file.size, self._file.name):
            self._out.progress(self._stream.tell(), self._file.size)
            for path, offset, size in some:
                if size == tar.LINK:
                    if not offset:
                        self._out.note("symbolic links are left out; to keep them, write the tar with --dereference")
                    if not offset or offset == path:  # tar links a file that it is given twice to itself
                        continue
                    linked.add(offset)
                    if offset not in targets:
                        continue
                    offset, size = targets[offset]
                if linked and path in linked:
                    targets[path] = offset, size
                key, _, extension = path.partition(b".")
                name = names.get(extension)
                if name is None or (key != current and (not key or key.endswith(_NO_PLAIN_KEY) or key[0] == 95)):
                    key, name = self._split(path)
                    if name is None:
                        continue
                if key != current:
                    if run:
                        yield current or b"", run
                    current, run = key, []
                run.append((name, (number, offset, size)))
        if run:
            yield current or b"", run

    def _split(self, path: bytes) -> tuple[bytes, str | None]:
        base = path.rfind(b"/") + 1
        dot = path.find(b".", base)
        if dot <= base or (path.startswith(b"__") and _METADATA.match(path)):
            return b"", None
        extension = path[dot + 1 :]
        if path[base:dot] in _PAPERS:
            self._out.note(f"{path[base:].decode(errors='backslashreplace')} is no sample, and is left out")
            return b"", None
        if (name := self._names.get(extension)) is None:
            name = extension.decode(errors="backslashreplace").lower()
            name = self._rename.get(name, name)
            if extension and len(self._names) < MAX_FIELDS:
                self._names[extension] = name
        return path[:dot], name

    def _samples(self) -> Iterator[Keyed]:
        """A run that has each field n times is n samples. In any other, a field that is repeated has no one value."""
        for key, members in self._runs():
            places: dict[str, list[Place]] = {}
            for name, place in members:
                places.setdefault(name, []).append(place)
            if len({len(each) for each in places.values()}) == 1:
                yield from ((key, dict(zip(places, each, strict=True))) for each in zip(*places.values(), strict=True))
            else:
                yield key, {name: each[0] if len(each) == 1 else REPEATED for name, each in places.items()}

    def _split_later(self, samples: Iterator[Keyed], census: _Census) -> Iterator[Keyed]:
        """Moves what is no part of a field's name into the key: "a.v2.jpg" among "b.jpg" is the "jpg" of "a.v2"."""
        for key, sample in samples:
            groups: dict[str, Sample] = {}
            for name, place in sample.items():
                start, field = census.split(name)
                groups.setdefault(start, {})[self._rename.get(field, field) if start else field] = place
            own = groups.setdefault("", {})
            for start, group in list(groups.items()):
                if start:  # its other members, whose fields are not usual
                    moved = [name for name in own if name.startswith(f"{start}.")]
                    group.update({name[len(start) + 1 :]: own.pop(name) for name in moved})
            for start, group in list(groups.items()):
                rare = all(census.is_rare(f"{start}.{field}") for field in group)
                whole = len(group) >= len(census.usual) and (len(group) > 1 or rare)
                if start and own and census.usual and not whole:  # as "a.mask.png" beside "a.png"
                    own.update({f"{start}.{field}": place for field, place in groups.pop(start).items()})
            yield from ((key + f".{start}".encode() * bool(start), group) for start, group in groups.items() if group)

    def _without_strays(self, samples: Iterator[Keyed], census: _Census) -> Iterator[Keyed]:
        strays = sum(count for names, count in census.kinds.items() if census.usual.isdisjoint(names))
        few = strays <= max(_FEW_STRAYS, census.count // 100) and 2 * strays < census.count
        spare = {name for name in self.optional if f".{name}".endswith(SPARE_SUFFIXES)}
        spare |= {name for name in self.optional if few and census.is_rare(name) and not is_typed(name)}
        spare -= set(self._rename.values())
        count, first = 0, ""
        for key, sample in samples:
            about = len(sample) == 1 and _ABOUT_THE_REST.fullmatch(key) and sample.keys() != census.commonest
            stray = about or (few and census.usual.isdisjoint(sample))
            if left := (sample.keys() if stray else spare & sample.keys()):
                count, first = count + len(left), first or f"{key.decode(errors='backslashreplace')}.{min(left)}"
                sample = {name: place for name, place in sample.items() if name not in left}
            if sample:
                yield key, sample
        if count:
            self._out.note(f"{count} stray files in {self._out.source.name} are left out, such as {first}")

    def _refuse_archives(self, usual: set[str]) -> None:
        if usual and usual <= _ARCHIVES:
            raise DataError(
                f"{self._file.name} is a tar of tars, which cannot be read in place; unpack it, and then unpack each "
                f"tar into a class folder or register them as shards. rename={{{min(usual)!r}: 'archive'}} serves "
                "each tar as bytes"
            )


class _Census:
    """How many samples have each set of fields. A field that half of them have is usual."""

    def __init__(self, samples: Iterator[Keyed]) -> None:
        self.kinds = Counter(frozenset(sample) for _, sample in samples)
        self._total()

    def rename(self, names: Mapping[str, str]) -> None:
        kinds, self.kinds = self.kinds, Counter()
        for kind, count in kinds.items():
            self.kinds[frozenset(names.get(name, name) for name in kind)] += count
        self._total()

    @property
    def has_universal(self) -> bool:
        return self.count in self.fields.values()

    @property
    def has_dotted(self) -> bool:
        return any(self.split(name)[0] for name in self.fields)

    def is_rare(self, name: str) -> bool:
        return self.fields[name] <= max(1, self.count // 1000)

    def split(self, name: str) -> tuple[str, str]:
        """What of a field's name belongs to the key, and the rest."""
        if name not in self.usual:
            parts = name.split(".")
            for at in range(1, len(parts)):
                if ".".join(parts[at:]) in self.usual:
                    return ".".join(parts[:at]), ".".join(parts[at:])
            if not self.usual and (at := len(parts) - 1 - (parts[-1] == "gz")) > 0:
                return ".".join(parts[:at]), ".".join(parts[at:])
        return "", name

    def image_names(self) -> dict[str, str]:
        """New names for the image fields that differ only in their extension, and that no sample has together."""
        images = sorted(
            (name.rpartition(".")[0], IMAGE_EXTENSIONS.index(extension), name)
            for name in self.fields
            if (extension := name.rpartition(".")[2]) in IMAGE_EXTENSIONS
        )[:MAX_FIELDS]
        joined: dict[str, str] = {}
        for (start, _, first), (other_start, _, other) in combinations(images, 2):
            if start == other_start and first not in joined and other not in joined:
                group = {first, *(name for name, target in joined.items() if target == first)}
                if not any(other in kind and group & kind for kind in self.kinds):
                    joined[other] = first
        return joined

    def _total(self) -> None:
        self.count = self.kinds.total()
        self.fields: Counter[str] = Counter()
        for kind, count in self.kinds.items():
            self.fields.update(dict.fromkeys(kind, count))
        self.commonest = max(self.kinds, key=lambda kind: (self.kinds[kind], len(kind)), default=frozenset())
        # Names that make too many fields to serve are numbers or hashes, as in "cat.1.jpg".
        usual = {name for name, count in self.fields.items() if 2 * count + ("." not in name) > self.count}
        self.usual = usual if len(usual) <= MAX_FIELDS else set()


def _regrouped(parts: Iterator[Keyed]) -> list[Keyed]:
    """Joins the members of one name wherever they lie. One that repeats a field starts another sample."""
    samples: list[Keyed] = []
    latest: dict[bytes, Sample] = {}
    for key, part in parts:
        if key in latest and latest[key].keys().isdisjoint(part):
            latest[key].update(part)
        else:
            latest[key] = part
            samples.append((key, part))
    return samples
