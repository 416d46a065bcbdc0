import ast
import io
import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardfeed_services.worker
from shardfeed_services.worker.storage import files
from shardfeed_services.worker.storage.base import FOLDER, File, Handle
from shardfeed_services.worker.storage.local import LocalStorage
from tests.formats.scanning import origin_of, register, scan

WORKER = Path(shardfeed_services.worker.__file__).parent
# What these touch is no user's file: the store's own entries, code, and shared memory.
EXEMPT = re.compile(
    r"storage/.*|index/(blobs|entries)|catalog/holds|code_version|read/slots"
    r"|transforms/plugins/(child|loading|processes|shared_arrays)"
)
OWN_FILES = {
    "catalog/sweeping": {"hold.path.unlink", "entries.folder.glob", "place.stat", "place.rmdir"},
    "catalog/transfer": {"(draft / name).is_file"},
    "index/writer": {"self._tables.folder.glob", "part.unlink"},
    "heartbeat": {"root.resolve"},
}
TOUCHES = re.compile(
    r"open|(os|mmap|shutil|glob|fcntl|tempfile)\.(?!path\.|fs..code|urandom|getpid|cpu_count)\w+"
    r"|os\.path\.(?!join|split|dirname|basename|isabs|commonpath)\w+"
    r"|(io|tarfile|gzip|lmdb|\w*path)\.open|.*\)\.open|np\.(load|memmap|fromfile)|(?!.*roots\.).*\.resolve"
    r"|.*\.(l?stat|exists|is_dir|is_file|is_symlink|iterdir|r?glob|read_bytes|read_text|readlink|unlink|rmdir"
    r"|fileno|memory_map|OSFile)"
)


def touches(source):
    calls = (ast.unparse(node.func) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    return set(filter(TOUCHES.fullmatch, calls))


def test_only_storage_touches_the_file_system():
    found = {}
    for path in WORKER.rglob("*.py"):
        name = str(path.relative_to(WORKER).with_suffix(""))
        if not EXEMPT.fullmatch(name) and (calls := touches(path.read_text()) - OWN_FILES.get(name, set())):
            found[name] = calls
    assert not found


@pytest.mark.parametrize("call", ["open(p)", "os.stat(p)", "os.path.realpath(p)", "(a / b).is_dir()", "path.open()"])
def test_a_direct_touch_is_seen(call):
    assert touches(call)


class InMemory(LocalStorage):
    """Its files are on no disk, cannot be mapped, and have versions of its own."""

    def __init__(self, folder):
        self.folder = str(folder)
        self.objects = {str(path): path.read_bytes() for path in folder.iterdir()}

    def names(self, folder):
        return map(os.path.basename, self.objects)

    def look(self, path, follow=False):
        if path in self.objects:
            return File(path, len(self.objects[path]), b"etag")
        return File(path, FOLDER) if path == self.folder else super().look(path, follow)

    def open(self, path):
        return Object(self.look(path), self.objects[path]) if path in self.objects else super().open(path)

    def modified_ns(self, version):
        return 0


class Object(Handle):
    def __init__(self, file, data):
        self.file, self.data, self.stream = file, data, io.BytesIO(data)

    def look(self):
        return self.file

    def read(self, offset, size):
        return self.data[offset : offset + size]

    def new_stream(self, buffer_bytes):
        return io.BytesIO(self.data)


WRITERS = {
    "npy": lambda folder: np.save(folder / "a.npy", np.arange(12).reshape(4, 3)),
    "npz": lambda folder: np.savez_compressed(folder / "a.npz", x=np.arange(4)),
    "parquet": lambda folder: pq.write_table(pa.table({"x": ["a", "bc"]}), folder / "a.parquet"),
    "images": lambda folder: (folder / "a.jpg").write_bytes(b"\xff\xd8\xff" + bytes(9)),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_another_storage_gives_the_same_fingerprint(kind, data, worker, monkeypatch):
    WRITERS[kind](data)
    expected = scan(data).fingerprint
    monkeypatch.setattr(files, "_LOCAL", InMemory(data))
    for path in data.iterdir():
        path.unlink()
    data.rmdir()
    assert register(worker(), origin_of(data)).fingerprint == expected
