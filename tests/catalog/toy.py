"""A small format to test the index with, installed as another package would install it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.base import Format, NoOptions, Probe
from shardfeed_services.worker.index.writer import IndexWriter

MAGIC = b"TOY!"


def write_toy(path: Path, values: Sequence[bytes], labels: Sequence[int] | None = None, gap: int = 0) -> Path:
    """Each record is a size, a label, the size of a gap, the value and the gap."""
    path.parent.mkdir(parents=True, exist_ok=True)
    records = zip(values, labels or range(len(values)), strict=True)
    path.write_bytes(MAGIC + b"".join(struct.pack("<III", len(v), n, gap) + v + bytes(gap) for v, n in records))
    return path


class Toy(Format[NoOptions]):
    name = "toy"
    suffixes = (".toy",)
    priority = 100
    scans: ClassVar[list[Path]] = []

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        return probe.head.startswith(MAGIC)

    def scan(self, path: Path, options: NoOptions, out: IndexWriter) -> None:
        self.scans.append(path)
        value = out.field(pb.Field(name="value", kind=pb.Field.BYTES))
        label = out.field(pb.Field(name="label", dtype="int64"))
        with out.open(path) as file:
            at = len(MAGIC)
            while at < file.size:
                size, number, gap = struct.unpack("<III", file.read(at, 12))
                value.locate_one(file.number, at + 12, size)
                label.store_one(number)
                at += 12 + size + gap


class Scripted(Format[NoOptions]):
    """Scans by running what a test has put in `script`."""

    name = "scripted"
    script: ClassVar[Callable[[Path, IndexWriter], None]]

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        return False

    def scan(self, path: Path, options: NoOptions, out: IndexWriter) -> None:
        Scripted.script(path, out)
