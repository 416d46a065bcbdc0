"""What a storage is: it lists folders, gives each file's size and version, and reads ranges.

It fails with the OSError that a file system would give. It knows nothing of roots, which its callers check.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple, Self

from shardfeed.errors import BusyError
from shardfeed_services.worker.storage.sigbus import Mapping

# In place of a size, for what is no regular file. SPECIAL is a FIFO, a socket or a device.
ABSENT, FOLDER, LINK, SPECIAL = -1, -2, -3, -4

Change = Literal["attributes", "written", "replaced"]


class File(NamedTuple):
    """One version of a file. While all of this stays the same, so does its content. The path is fully resolved."""

    path: str
    size: int
    version: bytes = b""
    """Only its storage can read it. Others compare it."""

    @property
    def is_folder(self) -> bool:
        return self.size == FOLDER

    def expect(self, now: File) -> None:
        """Raises at another version. Whether that holds the same is for the index's guard to say, at the next try."""
        if now != self:
            raise BusyError(f"{self.path} was touched or written to as it was read")


class Handle(ABC):
    """A regular file, open for reading. A context manager."""

    stream: BinaryIO
    """Buffered and seekable."""

    @abstractmethod
    def look(self) -> File:
        """The version that is being read."""

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes, and none only at the end. `stream` does not move."""

    @abstractmethod
    def new_stream(self, buffer_bytes: int) -> BinaryIO:
        """To use in place of `stream`, after a seek. Closing it leaves the file open."""

    def map(self, size: int) -> Mapping | None:
        """The whole file in memory, if this storage can map. It outlasts the handle."""
        return None

    def announce(self) -> None:  # noqa: B027 (a storage may ignore it)
        """Says that the whole file will soon be read."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stream.close()


class Storage(ABC):
    """One kind of place. Paths are absolute. Safe for threads."""

    @abstractmethod
    def resolve(self, path: str) -> str:
        """Where a path leads once every link and `..` has been followed. It need not exist."""

    @abstractmethod
    def names(self, folder: str) -> Iterator[str]:
        """All the names in a folder, in any order."""

    @abstractmethod
    def look(self, path: str, follow: bool = False) -> File:
        """What is at a path now. A link at its end is a LINK, unless it is to be followed."""

    @abstractmethod
    def open(self, path: str) -> Handle:
        """Opens a resolved path. It never waits on a FIFO, nor follows a link that has taken the file's place."""

    @abstractmethod
    def read(self, file: File, offset: int, size: int) -> bytes:
        """A range of this very version, or a BusyError. It is called for each row of a file that is not mapped."""

    def change(self, before: File, now: File) -> Change:
        """What two versions of one size tell of each other. "attributes" vouches for the content."""
        return "replaced"

    def modified_ns(self, version: bytes) -> int:
        """Only for the hash by which version 1 of Redis's state knows local files."""
        return 0
