"""Finds the sources that paths, globs and brace patterns stand for, and their formats."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from braceexpand import UnbalancedBracesError, braceexpand
from google.protobuf.json_format import MessageToDict

from shardfeed.errors import AccessError, DataError, LimitError, NotFoundError
from shardfeed.v1 import catalog_pb2
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.merging import natural_key
from shardfeed_services.worker.catalog import mixtures
from shardfeed_services.worker.catalog.foreign import LFS_POINTER, foreign_kind, refusal
from shardfeed_services.worker.catalog.leftovers import holds_revisions, is_hub_cache, once_each, swept_names
from shardfeed_services.worker.catalog.table_logs import TableLogs
from shardfeed_services.worker.formats import all_formats, format_named
from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.storage.files import look_or_absent, real_path
from shardfeed_services.worker.storage.roots import Roots

MAX_SOURCES = 200_000
MAX_VISITED = 4 * MAX_SOURCES
_MAX_DEPTH = 32
_WILDCARD = re.compile(r"[*?[]")
_RANGE = re.compile(r"(-?\d+)\.\.(-?\d+)")
_LOOKED_AT_TO_NAME = 64
_ARCHIVES = ("webdataset", "tfrecord")


def find_sources(origin: pb.Origin, roots: Roots) -> catalog_pb2.SourceList:
    """What an origin matches under the roots, in natural order and without stamps.

    Workers may each hold some of the files, so a path that matches nothing is listed in `missing` if another matched.
    """
    if not origin.paths or not all(path and "\0" not in path for path in origin.paths):
        raise ValueError(f"expected one or more paths, none empty and none with a NUL, not {list(origin.paths)!r}")
    finder = _Finder(origin, roots)
    result = catalog_pb2.SourceList()
    try:
        for text in origin.paths:
            met = [finder.add(pattern) for pattern in finder.expand_braces(text)]
            result.missing.extend(pattern for pattern, base in met if base is None)
            result.paths.append(_settled(os.path.join(next((base for _, base in met if base), roots.paths[0]), text)))
    except PermissionError as error:
        raise AccessError(f"the worker may not open {error.filename}; check its permissions") from error
    except OSError as error:
        raise NotFoundError(f"{error.filename} cannot be opened: {error.strerror}") from error
    if not finder.found:
        places = "" if os.path.isabs(result.missing[0]) else f" under {', '.join(map(str, roots.paths))}"
        raise NotFoundError(f"{result.missing[0]} does not exist{places}, and matches nothing; check the path")
    for path in sorted(finder.found, key=natural_key):
        result.sources.add(path=path, format=finder.found[path].name)
    return result


class _Finder:
    def __init__(self, origin: pb.Origin, roots: Roots) -> None:
        self.found: dict[str, Format[Any]] = {}
        self._roots = roots
        self._given = format_named(origin.format) if origin.format else None
        self._formats = [self._given] if self._given else list(all_formats().values())
        self._options = MessageToDict(origin.options)
        self._logs = TableLogs(roots)
        self._visited = 0

    def expand_braces(self, text: str) -> list[str]:
        """A path that exists is taken literally, whatever characters it has."""
        if "{" not in text or any(self._literal(base / text) for base in self._bases(text)):
            return [text]
        too_many = LimitError(f"{text} stands for more than the limit of {MAX_SOURCES} paths")
        if any(abs(int(last) - int(first)) > MAX_SOURCES for first, last in _RANGE.findall(text)):
            raise too_many
        try:
            patterns = list(itertools.islice(braceexpand(text, escape=False), MAX_SOURCES + 1))
        except UnbalancedBracesError:
            return [text]
        if len(patterns) > MAX_SOURCES:
            raise too_many
        return patterns

    def add(self, pattern: str) -> tuple[str, Path | None]:
        """Adds what a path or a glob matches. Gives it back, with the folder in which it matched."""
        for base in self._bases(pattern):
            path = base / pattern
            if probe := self._literal(path):
                self._add_literal(probe)
            elif not (matches := list(self._glob(base, Path(pattern).parts))):
                continue
            else:
                self._add_all(str(path), matches)
            return pattern, base
        return pattern, None

    def _bases(self, text: str) -> list[Path]:
        if os.path.isabs(text):
            return [Path("/")]
        inside = [root for root in self._roots.paths if self._roots.contain(real_path(root / text))]
        return inside or [self._roots.paths[0]]

    def _probe(self, path: Path) -> Probe:
        self._visited += 1
        if self._visited > MAX_VISITED:
            raise LimitError(f"more than {MAX_VISITED} paths were looked at, up to {path}; give a narrower pattern")
        return Probe(path, self._roots)

    def _literal(self, path: Path) -> Probe | None:
        if not self._roots.contain(real_path(path)) and "{" in str(path):
            return None  # what it expands to may lie inside, and is checked in its turn
        suffixes = ["", *(suffix for each in self._formats for suffix in each.suffixes)]
        probes = (Probe(Path(_settled(f"{path}{suffix}")), self._roots) for suffix in suffixes)
        return next((probe for probe in probes if probe.exists), None)

    def _glob(self, folder: Path, parts: tuple[str, ...], depth: int = 0) -> Iterator[Path]:
        """Unlike the standard one, it lists no folder outside the roots. `**` follows no link."""
        plain = len(list(itertools.takewhile(lambda part: not _WILDCARD.search(part), parts)))
        folder, parts = folder.joinpath(*parts[:plain]), parts[plain:]
        probe = self._probe(folder)
        if not parts:
            yield from [folder] * probe.exists
        elif parts[0] == "**":
            _refuse_depth(folder, depth)
            yield from self._glob(folder, parts[1:] or ("*",), depth)
            for name in swept_names(probe):
                if look_or_absent(folder / name, follow=False).is_folder:
                    yield from self._glob(folder / name, parts, depth + 1)
        else:
            for name in _matching(probe, parts[0]):
                yield from self._glob(folder / name, parts[1:], depth)

    def _recognise(self, probe: Probe) -> Format[Any] | None:
        if probe.is_dir:
            readable = not is_hub_cache(probe) and not holds_revisions(probe)
        else:
            foreign = not self._given and foreign_kind(probe)
            readable = probe.is_file and not probe.head.startswith(LFS_POINTER) and not foreign
        return next((each for each in self._formats if readable and each.recognises(probe, self._options)), None)

    def _add_literal(self, probe: Probe) -> None:
        if probe.is_dir:
            self._add_all(str(probe.path), [probe.path])
        elif _is_data(probe) and (format_ := self._given or self._recognise(probe)):
            self._accept(probe, format_)
        else:
            raise refusal(probe)

    def _add_all(self, subject: str, paths: list[Path]) -> None:
        """Adds the sources among and under `paths`. Other files are passed over, unless they look like a lost shard."""
        known: dict[str, dict[Path, str]] = {}
        families: set[str] = set()
        unknown: list[Path] = []
        outdated = 0
        for probe, format_ in self._walk(paths, set(), 0):
            if (format_ or probe.path.suffix == ".parquet") and probe.is_file and not self._logs.counts(probe.path):
                outdated += 1
            elif format_ is None:
                unknown.append(probe.path)
            else:
                known.setdefault(format_.name, {})[probe.path] = probe.resolved
                if format_.found_in_folders:
                    families.update(_families(probe.path), map(mixtures.numberless, probe.names[:8]))
        names = _main_formats(known, self._options)
        if len(names) > 1:
            examples = " and ".join(f"{name} ({next(iter(known[name]))})" for name in names)
            raise DataError(f"{subject} holds several formats: {examples}; give a narrower path, or format=")
        # Such extensions as .json are too common to mark a shard, and Spark writes empty parts of text.
        numbered = {mixtures.numberless(path.name) for name in names for path in known[name]}
        for path in unknown:
            if (
                not families.isdisjoint(_families(path))
                or (mixtures.numberless(path.name) in numbered and self._probe(path).size)
                or (not names and self._probe(path).head.startswith(LFS_POINTER))
            ):
                raise refusal(self._probe(path))
        mixtures.refuse_mixed_splits(subject, list(known[names[0]]) if names else paths)
        if names:
            swept, before = once_each(known[names[0]].items()), len(self.found)
            mixtures.refuse_submissions(subject, swept)
            mixtures.refuse_other_tables(subject, swept, names[0], self._options, self._probe)
            for path in swept:
                self._accept(Probe(path, self._roots), format_named(names[0]))
            if len(self.found) > before + 1:
                mixtures.refuse_copies(subject, [*itertools.islice(reversed(self.found), len(self.found) - before)])
            return
        if outdated:
            raise DataError(f"{subject} holds no current rows: its table's log leaves out all of its {outdated} files")
        for path in paths:
            probe = self._probe(path)
            if not self._given or not (probe.is_dir or _is_data(probe)):
                named = filter(foreign_kind, map(self._probe, unknown[:_LOOKED_AT_TO_NAME]))
                raise refusal(self._probe(unknown[0]) if len(unknown) == 1 else next(named, probe))
            self._accept(probe, self._given)

    def _walk(self, paths: Iterable[Path], seen: set[str], depth: int) -> Iterator[tuple[Probe, Format[Any] | None]]:
        for path in paths:
            probe = self._probe(path)
            if probe.is_dir:
                if probe.resolved in seen:
                    continue
                _refuse_depth(path, depth)
                seen.add(probe.resolved)
            format_ = self._recognise(probe)
            if format_ or not probe.is_dir:
                yield probe, format_
            else:
                yield from self._walk((path / name for name in swept_names(probe)), seen, depth + 1)

    def _accept(self, probe: Probe, format_: Format[Any]) -> None:
        for path in format_.sources(probe, self._options):
            name = os.path.join(real_path(path.parent), path.name)
            if not Probe(Path(name), self._roots).exists:
                raise NotFoundError(f"{name} does not exist, and {probe.path} cannot be read without it")
            if name != name.encode(errors="replace").decode():
                raise DataError(f"the path {name!a} is not UTF-8; rename it")
            self.found[name] = format_
            if len(self.found) > MAX_SOURCES:
                raise LimitError(f"there are more than the limit of {MAX_SOURCES} sources, up to {name}")


def _matching(folder: Probe, pattern: str) -> list[str]:
    """A pattern that spells out the start of a leftover's name, such as `cache-*`, asks for the leftovers."""
    if pattern in folder.names:
        return [pattern]
    swept = fnmatch.filter(swept_names(folder), pattern)
    return swept if swept or _WILDCARD.match(pattern) else fnmatch.filter(folder.names, pattern)


def _main_formats(known: dict[str, dict[Path, str]], options: dict[str, Any]) -> list[str]:
    """Less those that only lie beside the data, as img2dataset's 00000.parquet describes its 00000.tar."""
    names = [name for name in known if format_named(name).found_in_folders] or list(known)
    given = options.keys() - {"max_expansion"}
    names = [name for name in names if given <= {it.name for it in fields(format_named(name).options)}] or names
    stems = {name: {(path.parent, path.name.partition(".")[0]) for path in known[name]} for name in names}
    archives = {stem for name in _ARCHIVES for stem in stems.get(name, ())}
    return [name for name in names if name in _ARCHIVES or not stems[name] <= archives]


def _refuse_depth(folder: Path, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise LimitError(f"{folder} lies deeper than the limit of {_MAX_DEPTH} folders; give a path nearer to it")


def _settled(path: str) -> str:
    """The path with links resolved, but for a file's own name: by that, formats find the files that go with it."""
    parent, name = os.path.split(path)
    return real_path(path) if not name or look_or_absent(path).is_folder else os.path.join(real_path(parent), name)


def _families(path: Path) -> list[str]:
    """What the shards of one set have in common: an extension, or a name but for its numbers."""
    return [mixtures.numberless(path.name), *([f"/{path.suffix}"] if path.suffix else [])]


def _is_data(probe: Probe) -> bool:
    return probe.is_file and probe.size > 0 and not probe.head.startswith(LFS_POINTER)
