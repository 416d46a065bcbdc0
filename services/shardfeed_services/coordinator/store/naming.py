"""What datasets are called, and when two registrations mean the same data."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel

from shardfeed.errors import ConflictError
from shardfeed.v1.dataset_pb2 import Origin

MAX_NAME_LENGTH = 200


class Place(BaseModel):
    """Where a dataset lies and how it is read: what its versions have in common."""

    given: list[str]  # the paths as they were typed
    resolved: list[str]  # and as the workers met them
    reading: str  # the format and its options

    @classmethod
    def of(cls, origin: Origin, resolved: Iterable[str]) -> Place:
        """The place of an origin."""
        reading = json.dumps([origin.format, MessageToDict(origin.options)], sort_keys=True)
        return cls(given=sorted(set(origin.paths)), resolved=sorted(set(resolved)), reading=reading)

    @property
    def key(self) -> str:
        """Equal for equal resolved paths and options."""
        return hashlib.sha256(json.dumps([self.resolved, self.reading]).encode()).hexdigest()[:32]

    def same_paths(self, other: Place) -> bool:
        """Whether both name the same files, however they are read."""
        return self.resolved == other.resolved or self.given == other.given


class Named(BaseModel):
    """What a name stands for: a dataset's latest version, or a saved view."""

    dataset: str | None = None
    place: Place | None = None
    view: str | None = None  # a View message, in hex
    derived: bool = False  # the view was named by `derive`, which may replace it

    def describe(self) -> str:
        """For messages."""
        return f"the dataset at {list_some(self.place.resolved)}" if self.place else "a saved view"


def list_some(items: list[str]) -> str:
    """The first few items, for a message."""
    return ", ".join(items[:3]) + (f" and {len(items) - 3} more" if len(items) > 3 else "")


def check_name(name: str) -> None:
    """Refuses a name that could not be one segment of a URL."""
    if not 0 < len(name) <= MAX_NAME_LENGTH or "/" in name or not name.isprintable() or name in (".", ".."):
        raise ValueError(
            f"the name {name[:MAX_NAME_LENGTH]!r} cannot be used; give 1 to {MAX_NAME_LENGTH} printable characters "
            "with no slash, other than . and .."
        )


def fixed_part(pattern: str) -> str:
    """The path before the first component that has a wildcard or a brace."""
    head, *rest = re.split(r"[*?\[{]", pattern, maxsplit=1)
    return head[: head.rfind("/") + 1] if rest else head


def choose_name(asked: str, place: Place, entry: Callable[[str], Named | None]) -> tuple[str, Named | None]:
    """The name under which `place` is registered, and what it stands for so far.

    A default name is the last part of the path. If other data or other options have it, it gets a suffix.
    """
    if asked:
        found = entry(asked)
        if found and not (found.place and found.place.same_paths(place)):
            raise ConflictError(
                f"the name {asked!r} belongs to {found.describe()}, not to {list_some(place.resolved)}; "
                "choose another name, or delete that one first"
            )
        return asked, found
    last = PurePosixPath(fixed_part(place.given[0])).name
    if last in ("", ".."):
        last = PurePosixPath(fixed_part(place.resolved[0])).name if place.resolved else ""
    plain = "".join(filter(str.isprintable, last))[:128].strip(".") or "dataset"
    entries = {name: entry(name) for name in (plain, f"{plain}-{place.key[:6]}", f"{plain}-{place.key}")}
    for name, found in entries.items():
        if found and found.place and found.place.same_paths(place) and found.place.reading == place.reading:
            return name, found
    for name, found in entries.items():
        if found is None:
            return name, None
    raise ConflictError(f"the names {list_some(list(entries))} all belong to other data; give a name")
