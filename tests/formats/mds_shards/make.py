"""Writes the shards here with Streaming's own writer, and values.json with what its own reader gives for them.

Streaming comes with cloud clients, so give it made-up keys and no network. With mosaicml-streaming installed:

    unshare --net --map-root-user sh -c 'ip link set lo up &&
        AWS_ACCESS_KEY_ID=none AWS_SECRET_ACCESS_KEY=none AWS_EC2_METADATA_DISABLED=true \
        S3_ENDPOINT_URL=http://127.0.0.1:9 python tests/formats/mds_shards/make.py'
"""

import io
import json
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import streaming
from PIL import Image
from streaming.base.util import merge_index

HERE = Path(__file__).parent
NUMBERS = [
    f"{kind}{bits}" for kind in ("uint", "int", "float") for bits in (8, 16, 32, 64) if kind + str(bits) != "float8"
]
RNG = np.random.default_rng(0)


def picture(mode="RGB"):
    return Image.fromarray(RNG.integers(0, 256, (2, 3, 3), np.uint8)).convert(mode)


def file_of(format):
    picture().save(file := io.BytesIO(), format)
    return file.getvalue()


def every(n):
    """By column, its encoding and its value in sample n."""
    return {
        **{name: (name, np.dtype(name).type(n * 7 if name[0] == "u" else -n * 7.5)) for name in NUMBERS},
        "int": ("int", 2**40 - n),
        "bytes": ("bytes", bytes(range(n))),
        "file": ("bytes", file_of("PNG")),
        "str": ("str", "żółw " * n),
        "json": ("json", {"n": n, "tags": ["é"] * n}),
        "str_int": ("str_int", -(10**n)),
        "str_float": ("str_float", n / 7),
        "str_decimal": ("str_decimal", Decimal(n) / 8),
        "jpeg": ("jpeg", picture()),
        "png": ("png", picture("RGBA" if n % 2 else "L")),
        "pil": ("pil", picture(["RGB", "L", "RGBA", "CMYK", "1"][n])),
        "fixed": ("ndarray:float32:2,3", RNG.random((2, 3), np.float32)),
        "tokens": ("ndarray:uint16", np.arange(1 + 299 * (n == 2) + n, dtype=np.uint16)),
        "free": ("ndarray", RNG.integers(-9, 9, (n + 1, 2), np.int8)),
        "pickled": ("pkl", {"n": n}),
    }


def lists(n):
    return {
        "jpegs": ("list[jpeg]", [picture() for _ in range(n)]),
        "jpeg_array": ("jpeg_array", [file_of("JPEG") for _ in range(1 + n // 2)]),
        "pngs": ("list[png]", [picture() for _ in range(n)]),
        "pils": ("list[pil]", [picture() for _ in range(n)]),
    }


def small(n):
    return {"id": ("int", n), "tokens": ("ndarray:int32", np.arange(n, 2 * n + 1, dtype=np.int32))}


def write(name, sample, numbers, **options):
    columns = {column: encoding for column, (encoding, _) in sample(0).items()}
    with streaming.MDSWriter(out=str(HERE / name), columns=columns, **options) as writer:
        for n in numbers:
            writer.write({column: value for column, (_, value) in sample(n).items()})


def plain(value):
    if isinstance(value, Image.Image):
        return np.asarray(value.convert("RGB")).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return {"dtype": value.dtype.name, "values": value.tolist()}
    return value.hex() if isinstance(value, bytes) else str(value)


def read(name):
    with tempfile.TemporaryDirectory() as folder:  # the reader unpacks shards where they lie
        copy = shutil.copytree(HERE / name, Path(folder) / name)
        return list(streaming.StreamingDataset(local=str(copy), batch_size=1, allow_unsafe_types=True))


if __name__ == "__main__":
    for old in HERE.glob("*/index.json"):
        shutil.rmtree(old.parent)
    write("every", every, range(5))
    write("lists", lists, range(3))
    write("raw", small, range(12), size_limit=500, hashes=["sha1"])
    for compression in ("zstd:7", "gz", "bz2", "br", "snappy"):
        write(compression.partition(":")[0], small, range(12), size_limit=500, compression=compression)
    write("merged/0", small, range(3))
    write("merged/1", small, range(3, 5), compression="zstd")
    merge_index([str(HERE / "merged" / part / "index.json") for part in "01"], str(HERE / "merged"), keep_local=True)
    values = {index.parent.name: read(index.parent.name) for index in sorted(HERE.glob("*/index.json"))}
    lines = (f"{json.dumps(name)}: {json.dumps(samples, default=plain)}" for name, samples in values.items())
    (HERE / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
