"""A dataset in each format. Its sizes differ from the main workloads', so that nothing is tuned to it."""

import io
import pickle
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import numpy as np
from PIL import Image

from benchmarks import files
from tests.support.lmdbs import datum, field, write_lmdb


class Format(NamedTuple):
    write: Callable[[Path, int], object]
    count: int
    path: str = "."
    options: dict[str, Any] | None = None


def _pictures(count: int) -> Iterator[tuple[int, bytes, int]]:
    """(number, a JPEG of 48 x 64, label)."""
    distinct = []
    for pixels in np.random.default_rng(0).integers(0, 256, (97, 6, 8, 3), np.uint8):
        Image.fromarray(pixels).resize((64, 48)).save(file := io.BytesIO(), "JPEG")
        distinct.append(file.getvalue())
    return ((number, distinct[number % 97], number % 7) for number in range(count))


def _sequences(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Lengths, and all the tokens end to end."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(20, 300, count)
    return lengths, rng.integers(0, 50_000, lengths.sum(), np.uint16)


def _table(count: int) -> dict[str, np.ndarray]:
    return {"x": np.random.default_rng(0).random((count, 77), np.float32), "label": np.arange(count) % 7}


def _lmdb(value: Callable[[bytes, int], bytes]) -> Callable[[Path, int], None]:
    return lambda folder, count: files.write_lmdb(folder, (value(*sample) for _, *sample in _pictures(count)))


def _caffe2(image: bytes, label: int) -> bytes:
    return field(1, field(2, 4) + field(6, image)) + field(1, field(2, 2) + field(4, bytes([label])))


def _ocr(folder: Path, count: int) -> None:
    records: dict[str, bytes] = {"num-samples": b"%d" % count}
    for number, image, _ in _pictures(count):
        records |= {f"image-{number + 1:09}": image, f"label-{number + 1:09}": b"word %d" % number}
    write_lmdb(folder, records)


def _image_folder(folder: Path, count: int) -> None:
    with (folder / "list.txt").open("w") as listing:
        for number, image, label in _pictures(count):
            name = f"images/class{label}/{number}.jpg"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(image)
            print(name, label, file=listing)


def _webdataset(folder: Path, count: int) -> None:
    with tarfile.open(folder / "0.tar", "w") as tar:
        for number, image, label in _pictures(count):
            for extension, data in (("jpg", image), ("cls", b"%d" % label)):
                member = tarfile.TarInfo(f"{number:08}.{extension}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))


def _arrow_table(count: int):
    import pyarrow as pa

    lengths, tokens = _sequences(count)
    ids = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()].astype(np.int32), tokens.astype(np.int32))
    return pa.table({"input_ids": ids, "label": np.arange(count) % 7})


def _arrow(folder: Path, count: int) -> None:
    import pyarrow as pa

    table = _arrow_table(count)
    with pa.ipc.new_stream(str(folder / "data.arrow"), table.schema) as stream:
        stream.write_table(table, max_chunksize=1000)


def _parquet(folder: Path, count: int) -> None:
    from pyarrow import parquet

    parquet.write_table(_arrow_table(count), folder / "data.parquet")


def _tfrecord(folder: Path, count: int) -> None:
    files.write_tfrecord(folder / "data.tfrecord", ((image, label) for _, image, label in _pictures(count)))


FORMATS = {
    "lmdb-raw": Format(_lmdb(lambda _, label: datum(np.full((1, 28, 28), label, np.uint8), label)), 100_000),
    "lmdb-encoded": Format(_lmdb(datum), 50_000),
    "lmdb-caffe2": Format(_lmdb(_caffe2), 50_000),
    "lmdb-images": Format(_lmdb(lambda image, _: image), 50_000),
    "lmdb-ocr": Format(_ocr, 50_000),
    "lmdb-pickle": Format(_lmdb(lambda *pair: pickle.dumps(pair)), 50_000),
    "lmdb-msgpack": Format(_lmdb(lambda *pair: msgpack.packb(pair)), 50_000),
    "image-folder": Format(_image_folder, 20_000, "images"),
    "file-list": Format(_image_folder, 20_000, "list.txt"),
    "webdataset": Format(_webdataset, 20_000, "0.tar"),
    "npy": Format(lambda folder, count: np.save(folder / "x.npy", _table(count)["x"]), 200_000, "x.npy"),
    "npz": Format(lambda folder, count: np.savez(folder / "x.npz", **_table(count)), 200_000, "x.npz"),
    "megatron": Format(lambda folder, count: files.write_megatron(folder / "x", *_sequences(count)), 200_000, "x.idx"),
    "flat-tokens": Format(
        lambda folder, count: _sequences(count)[1].tofile(folder / "x.bin"),
        200_000,
        "x.bin",
        {"dtype": "uint16", "length": 160},
    ),
    "tfrecord": Format(_tfrecord, 50_000, "data.tfrecord"),
    "arrow": Format(_arrow, 100_000, "data.arrow"),
    "parquet": Format(_parquet, 100_000, "data.parquet"),
}


def path_of(name: str, scale: float, root: Path) -> Path:
    """What to register."""
    format = FORMATS[name]
    count = max(int(format.count * scale), 100)
    return files.once(root / f"{name}-{count}", lambda folder: format.write(folder, count)) / format.path
