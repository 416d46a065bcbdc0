"""Groups a tar's members into samples.

There are three ways, each slower and more general than the one before, and all give the same samples. In most tars
the same extensions come round in the same order. In others, at least each sample has the same fields. Any other tar is
surveyed first, so that what is odd in it can be told from what is usual.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice, takewhile
from typing import BinaryIO

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.errors import DataError
from shardfeed.schema.image_names import joined_images
from shardfeed_services.worker.formats.base import SPARE_SUFFIXES
from shardfeed_services.worker.formats.parsing import tar
from shardfeed_services.worker.formats.parsing.members import REPEATED, Place, Sample, columns_of, is_typed
from shardfeed_services.worker.formats.parsing.tar_census import Census, Keyed, may_be_keys, plain_key
from shardfeed_services.worker.index.writer import MAX_FIELDS, IndexWriter, OpenFile

Block = tuple[list[bytes], dict[str, Ints]]
"""Keys, and what `Members.add` takes."""
_Run = tuple[bytes, list[tuple[str, Place]]]

_PAPERS = (b"README", b"LICENSE")
_NO_PLAIN_KEY = (b"/", *_PAPERS)
_ODD_KEYS = (b"\0\0", b"\0__", *(end + b"\0" for end in _NO_PLAIN_KEY))
_DOTTED_KEY = re.compile(rb"\.[^/\0]*\0")
_METADATA = re.compile(rb"__[^/]*__($|/)")
_ABOUT_THE_REST = re.compile(
    rb"(.*/)?_?(meta(data)?|manifest|(dataset_?)?info|index|stats|config|labels|classes|readme|license|thumbs)", re.I
)
_ARCHIVES = {"tar", "tgz", "tar.gz"}
_FEW_STRAYS = 16
_BLOCK_SAMPLES = 512


class IrregularError(Exception):
    """The tar has to be read in the next way."""


class TarSamples:
    """Also the `Reader` of the members. After a survey, `optional` has the fields that most samples lack."""

    def __init__(
        self, file: OpenFile, stream: BinaryIO, rename: Mapping[str, str], dotted: str | None, out: IndexWriter
    ) -> None:
        self._dotted = dotted
        self.optional: set[str] = set()
        self._file, self._stream, self._rename, self._out = file, stream, rename, out
        self._window: tar.Window = (0, b"")
        self._names: dict[bytes, str] = {}
        self._linked: set[bytes] = set()

    def ways(self) -> list[Callable[[], Iterator[Block]]]:
        """To be tried in turn, until one raises no IrregularError."""
        quick = [] if self._dotted == "key" else [self._periodic, lambda: _blocks(self._regular())]
        return [*quick, lambda: _blocks(self._surveyed())]

    def read(self, file: int, offset: int, size: int) -> bytes:
        self._stream.seek(offset)
        return self._stream.read(size)

    def read_small(self, places: Ints) -> list[bytes]:
        """From what was last read for its headers, where that has them."""
        start, data = self._window
        lows = places[:, 1] - start
        highs = lows + places[:, 2]
        found = [data[low:high] for low, high in zip(lows.tolist(), highs.tolist(), strict=True)]
        for row in np.flatnonzero(((lows < 0) | (highs > len(data))) & (highs > lows)).tolist():
            found[row] = self._file.read(*places[row, 1:].tolist())
        return found

    def _periodic(self) -> Iterator[Block]:
        ends: dict[str | None, bytes] = {}
        waiting: list[tar.Member] = []
        for some in self._members():
            waiting += some
            if not ends and waiting:
                key = self._split(waiting[0][0])[0]
                first = list(takewhile(re.compile(re.escape(key + b".")).match, (path for path, _, _ in waiting)))
                ends = {self._split(path)[1]: path[len(key) :] for path in first}
                if not 0 < len(ends) == len(first) < MAX_FIELDS or None in ends or b"/" in b"".join(ends.values()):
                    raise IrregularError
                self._check_first({*map(str, ends)})
            if whole := len(waiting) - len(waiting) % max(len(ends), 1):
                yield self._periodic_block(waiting[:whole], ends)
                del waiting[:whole]
        if waiting:
            raise IrregularError

    def _periodic_block(self, members: list[tar.Member], ends: dict[str | None, bytes]) -> Block:
        paths, offsets, sizes = zip(*members, strict=True)
        period, cut = len(ends), len(next(iter(ends.values())))
        keys = [path[:-cut] for path in paths[::period]]
        joined = b"\0" + b"\0".join(keys) + b"\0"
        if tar.LINK in sizes or any(mark in joined for mark in _ODD_KEYS) or _DOTTED_KEY.search(joined):
            raise IrregularError
        for at, end in enumerate(ends.values()):
            if b"\0".join(paths[at::period]) != (end + b"\0").join(keys) + end:
                raise IrregularError
        places = np.stack([np.full(len(paths), self._file.number), offsets, sizes], 1)
        return keys, {str(name): places[at::period] for at, name in enumerate(ends)}

    def _members(self) -> Iterator[list[tar.Member]]:
        for some, window in tar.members(self._stream, self._file.size, self._file.name):
            self._window = window
            self._out.progress(self._stream.tell(), self._file.size)
            yield some

    def _regular(self) -> Iterator[Keyed]:
        """The samples, up to an IrregularError unless all have the same fields."""
        usual = None
        for key, members in self._runs():
            sample = dict(members)
            if usual is None:
                usual = sample.keys()
                self._check_first(set(usual))
            if sample.keys() != usual or len(sample) != len(members) or self._linked or len(sample) > MAX_FIELDS:
                raise IrregularError
            yield key, sample
        if self._linked:
            raise IrregularError

    def _surveyed(self) -> Iterator[Keyed]:
        """The samples of any tar."""
        census = Census(self._samples())  # this pass finds the targets of hard links, too
        if self._linked:
            census = Census(self._samples())
        passes: Callable[[], Iterator[Keyed]] = self._samples
        if not census.has_universal:  # as in a tar that was not sorted by name
            passes = _regrouped(passes()).__iter__
            census = Census(passes())
        if self._dotted == "key":
            census.usual = set()
        elif self._dotted is None and census.may_have_keys_for_fields:
            key, sample = next(each for each in passes() if census.usual & each[1].keys())
            raise DataError(
                f"{self._file.name} has names such as {key.decode(errors='backslashreplace')}.{min(sample)}, whose "
                f"numbers would make {len(census.fields)} fields of {census.count} samples. Pass dotted='key' if "
                "each number is a sample, or dotted='field' if they are the frames or views of one"
            )
        if census.has_dotted:
            passes = _regrouped(self._split_later(passes(), census)).__iter__
            census = Census(passes())
        if census.may_have_updates:
            passes = self._updated(list(passes())).__iter__
            census = Census(passes())
        joined = joined_images(census.kinds)
        if joined:
            self._out.note(f"images with several extensions share a field: {joined}")
            census.rename(joined)
        self._refuse_archives(census.usual)
        self.optional |= census.fields.keys() - census.usual
        renamed = ((key, {joined.get(name, name): at for name, at in sample.items()}) for key, sample in passes())
        return self._without_strays(renamed if joined else passes(), census)

    def _runs(self) -> Iterator[_Run]:
        """Neighbouring members with one key. A name splits at the first dot of its last part."""
        names, number, linked = self._names, self._file.number, self._linked
        targets: dict[bytes, tuple[int, int]] = {}
        current = None
        run: list[tuple[str, Place]] = []
        for some in self._members():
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

    def _split_later(self, samples: Iterator[Keyed], census: Census) -> Iterator[Keyed]:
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

    def _updated(self, samples: list[Keyed]) -> list[Keyed]:
        """Members that come again without the rest of their sample replace the earlier ones, as after `tar -r`."""
        usual = Census(iter({plain_key(key): sample for key, sample in reversed(samples)}.items())).usual
        kept: list[Keyed] = []
        latest: dict[bytes, Sample] = {}
        for key, sample in samples:
            earlier = latest.get(plain_key(key), {})
            if earlier.keys() & sample.keys() and (earlier.keys() & usual) - sample.keys():
                earlier.update(sample)
            else:
                latest[plain_key(key)] = sample
                kept.append((key, sample))
        if count := len(samples) - len(kept):
            self._out.note(f"members that were added to {self._out.source.name} replace earlier ones ({count} in all)")
        return kept

    def _without_strays(self, samples: Iterator[Keyed], census: Census) -> Iterator[Keyed]:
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

    def _check_first(self, fields: set[str]) -> None:
        self._refuse_archives(fields)
        if self._dotted is None and may_be_keys(fields):
            raise IrregularError

    def _refuse_archives(self, usual: set[str]) -> None:
        if usual and usual <= _ARCHIVES:
            raise DataError(
                f"{self._file.name} is a tar of tars, which cannot be read in place; unpack it, and then unpack each "
                f"tar into a class folder or register them as shards. rename={{{min(usual)!r}: 'archive'}} serves "
                "each tar as bytes"
            )


def _blocks(samples: Iterator[Keyed]) -> Iterator[Block]:
    while block := list(islice(samples, _BLOCK_SAMPLES)):
        yield [key for key, _ in block], columns_of([sample for _, sample in block])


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
