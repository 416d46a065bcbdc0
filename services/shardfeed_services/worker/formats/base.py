"""What a format is. A module of this package subclasses `Format` and ends with `FORMATS = [Mine()]`.

Every such module is imported when a worker first looks at data, so it imports heavy libraries inside `scan`.
"""

from __future__ import annotations

import dataclasses
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from shardfeed_services.worker.index.files import open_regular, visible_names
from shardfeed_services.worker.storage.roots import Roots

if TYPE_CHECKING:
    from shardfeed_services.worker.index.writer import IndexWriter

Options = TypeVar("Options")

HEAD_BYTES = 4096
IMAGE_HEAD_BYTES = 16
TRAINING_SPLITS = frozenset({"train", "training"})
SPLITS = TRAINING_SPLITS | {"val", "valid", "validation", "dev", "eval", "test", "testing"}

_IMAGE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|RIFF....WEBP|GIF8[79]a|BM....\0\0\0\0..\0\0|II[*+]\0|MM\0[*+]"
    rb"|P[1-6]\s+(#|\d+\s+\d)|\0\0\0\x0cjP  \r\n|\xff\x4f\xff\x51|....ftypavi[fs]",
    re.DOTALL,
)


def is_image(head: bytes | memoryview) -> bool:
    """Whether an image file starts with these bytes. `IMAGE_HEAD_BYTES` of them are enough."""
    return _IMAGE.match(head) is not None


class Probe:
    """A path under the roots, as a format sees it while deciding whether it is its own. It need not exist."""

    def __init__(self, path: Path, roots: Roots) -> None:
        self.path = path
        self._roots = roots
        self._resolved = roots.resolve(path)
        try:
            status = os.stat(self._resolved)
            mode, self.size = status.st_mode, status.st_size
        except (FileNotFoundError, NotADirectoryError):
            mode, self.size = 0, 0
        self.exists = mode != 0
        self.is_dir = stat.S_ISDIR(mode)
        self.is_file = stat.S_ISREG(mode)

    @cached_property
    def head(self) -> bytes:
        """The first `HEAD_BYTES` of a regular file, and nothing for anything else."""
        return self.read(HEAD_BYTES)

    @cached_property
    def names(self) -> list[str]:
        """The names in a folder, less the hidden ones, sorted as text. Nothing for anything else."""
        return visible_names(self._resolved) if self.is_dir else []

    def read(self, limit: int) -> bytes:
        """Like `head`, but up to `limit` bytes."""
        if not self.is_file:
            return b""
        with open_regular(self._resolved) as stream:
            return stream.read(min(limit, self.size))

    def child(self, name: str) -> Probe:
        """What has this name in this folder."""
        return Probe(self.path / name, self._roots)

    def children(self) -> Iterator[Probe]:
        """A probe for each of `names`, made as it is asked for: a folder can hold millions."""
        return map(self.child, self.names)

    def sibling(self, name: str) -> Probe:
        """What has this name beside this path."""
        return Probe(self.path.parent / name, self._roots)


@dataclasses.dataclass(frozen=True)
class NoOptions:
    """The options of a format that has none."""


class Format(ABC, Generic[Options]):
    """A scanner: it runs once over a source, and says where each field of each sample lies.

    A folder that no format recognises stands for the sources in it, at any depth, so a format of shards need only
    recognise one shard. A format whose files hold one sample each should recognise their folder, as one source.
    """

    name: ClassVar[str]
    """What users pass as `format=`."""

    options: ClassVar[type[Any]] = NoOptions
    """A frozen dataclass. Values are checked against its annotations, and `__post_init__` may raise ValueError."""

    priority: ClassVar[int] = 0
    """Higher ones are asked first. A format with no magic number, which has to guess, goes below 0."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """Tried on the end of a path that does not exist, for files that users name by a shared prefix."""

    found_in_folders: ClassVar[bool] = True
    """False if such files often lie beside other data. They then count in a folder only if nothing else does."""

    @abstractmethod
    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        """Whether this file or folder is ours. It must be quick, and say yes to a damaged file that `scan` can explain.

        `options` are the user's, unchecked, since they may be meant for another format.
        """

    def sources(self, probe: Probe, options: Mapping[str, Any]) -> Iterable[Path]:
        """The paths to scan for what was recognised, or what the user said is ours. Repeats are dropped.

        Override it to give one name to a source of several files, or to expand a folder by its manifest.
        """
        return [probe.path]

    @abstractmethod
    def scan(self, path: Path, options: Options, out: IndexWriter) -> None:
        """Describes one source to `out`, touching files only through it. Raises DataError for a damaged source."""

    def parse(self, options: Mapping[str, Any]) -> Options:
        """The user's options as an instance of `self.options`. Whole numbers arrive as floats, and tuples as lists."""
        import pydantic

        known = [field.name for field in dataclasses.fields(self.options)]
        if unknown := sorted(set(options) - set(known)):
            takes = f"it takes {', '.join(known)}" if known else "it takes none"
            raise ValueError(f"the format {self.name} has no option {', '.join(map(repr, unknown))}; {takes}")
        try:
            parsed: Options = pydantic.TypeAdapter(self.options).validate_python(dict(options))
        except pydantic.ValidationError as error:
            problems = (
                f"{each['loc'][0]}={options.get(str(each['loc'][0]))!r}: {each['msg']}" if each["loc"] else each["msg"]
                for each in error.errors()
            )
            raise ValueError(f"bad options for the format {self.name}: {'; '.join(problems)}") from None
        return parsed
