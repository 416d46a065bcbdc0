"""What a format is. A module of this package subclasses `Format` and ends with `FORMATS = [Mine()]`.

Every such module is imported when a worker first looks at data, so it imports heavy libraries inside `scan`.
"""

from __future__ import annotations

import dataclasses
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, cast

from shardfeed_services.worker.index.writer import IndexWriter
from shardfeed_services.worker.storage.probe import Probe

__all__ = ["SPARE_SUFFIXES", "SPLITS", "TRAINING_SPLITS", "Format", "NoOptions", "Probe"]


TRAINING_SPLITS = frozenset({"train", "training"})
SPLITS = TRAINING_SPLITS | {"val", "valid", "validation", "dev", "eval", "test", "testing"}
SPARE_SUFFIXES = (".bak", ".old", ".orig", ".tmp", ".part", ".partial", ".crdownload", "._COPYING_", "~")
"""What editors and downloads add to the name of a backup, or of a copy that is not finished."""


@dataclasses.dataclass(frozen=True)
class NoOptions:
    """The options of a format that has none."""


class Format[Options](ABC):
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
        if not options and "pydantic" not in sys.modules:  # it loads slower than most sources are scanned
            with suppress(TypeError, ValueError):
                return cast("Options", self.options())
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
