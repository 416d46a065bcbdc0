"""The shards are those of Streaming's own writer, and the values those of its reader: see mds_shards/make.py."""

import bz2
import contextlib
import json
import os
import pickle
import random
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from shardfeed.errors import DataError, LimitError, NotFoundError, ShardfeedError
from shardfeed.v1.dataset_pb2 import Field
from shardfeed_services.worker.formats.mds import shard
from shardfeed_services.worker.index import inputs
from shardfeed_services.worker.transforms.image.decode import decode_rgb
from tests.formats.scanning import Bad, scan

SHARDS = Path(__file__).parent / "mds_shards"
VALUES = json.loads((SHARDS / "values.json").read_text())
COMPRESSED = ["zstd", "gz", "bz2", "br", "snappy"]
ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", "40"))


def copied(name, folder):
    return Path(shutil.copytree(SHARDS / name, folder / name))


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def pixels(file):
    return decode_rgb(np.frombuffer(file, np.uint8)).tolist()


def as_streaming_gives(field, value):
    if field.name == "pickled":
        return pickle.loads(value)
    if field.kind == Field.ARRAY:
        python = field.name in ("id", "int", "float64", "str_int", "str_float")
        return value.item() if python else {"dtype": value.dtype.name, "values": value.tolist()}
    if field.kind == Field.TEXT:
        return json.loads(value) if field.encoding == "JSON" else value
    if field.kind == Field.IMAGES:
        return [pixels(file) for file in value]
    return value.hex() if field.name in ("bytes", "file") else pixels(value)


def samples(data):
    return [
        {name: as_streaming_gives(field, data[name][row]) for name, field in data.fields.items()}
        for row in range(len(data))
    ]


@pytest.mark.parametrize("name", VALUES)
def test_values_are_those_of_streamings_reader(name, monkeypatch):
    monkeypatch.setattr(shard, "_BLOCK_VALUES", 4 if name in COMPRESSED else 64)
    data = scan(SHARDS / name)
    assert data.format == "mds"
    assert samples(data) == VALUES[name]


def test_fields_say_what_columns_hold():
    data = scan(SHARDS / "every")
    images = [name for name, field in data.fields.items() if field.kind == Field.IMAGE]
    assert images == ["file", "jpeg", "pil", "png"]
    assert [list(data.fields[name].shape) for name in ("int", "fixed", "tokens", "free")] == [[], [2, 3], [-1], [-1, 2]]


def test_a_pickle_is_never_run(tmp_path):
    path = copied("every", tmp_path) / "shard.00000.mds"
    pickled = scan(path)["pickled"][0]
    edit(path, pickled, harmful := b"csys\nexit\n)R.".ljust(len(pickled)))
    data = scan(path)
    assert data["pickled"][0] == harmful
    assert "never run" in " ".join(data.notes)


def test_the_fingerprint_is_the_same_however_shards_are_compressed_or_named():
    paths = [SHARDS / name for name in COMPRESSED] + [
        SHARDS / "raw" / name for name in ("", "index.json", "*.mds", "*")
    ]
    assert {scan(path).fingerprint for path in paths} == {"e78aeed7556ba36b617721da289196ef"}


def test_a_shard_that_is_there_both_ways_counts_once(tmp_path):
    folder = copied("gz", tmp_path)
    shutil.copy(SHARDS / "raw/shard.00000.mds", folder)
    assert samples(scan(folder)) == samples(scan(folder / "shard*")) == VALUES["gz"]
    os.truncate(folder / "shard.00000.mds", 99)
    assert samples(scan(folder)) == VALUES["gz"]


def test_the_index_decides_which_shards_count_and_their_order(tmp_path):
    folder = copied("merged", tmp_path)
    shards = json.loads((folder / "index.json").read_text())["shards"]
    for listed, ids in [(shards[::-1], [3, 4, 0, 1, 2]), (shards[1:], [3, 4])]:
        (folder / "index.json").write_text(json.dumps({"shards": listed, "version": 2}))
        assert scan(folder)["id"] == ids
    (folder / "index.json").unlink()
    (folder / "2").mkdir()
    (folder / "2/index.json").write_text('{"shards": [], "version": 2}')
    assert scan(folder)["id"] == [0, 1, 2, 3, 4]


def test_columns_are_chosen_and_bytes_are_read_as_numbers():
    data = scan(SHARDS / "every", columns=["bytes"], dtypes={"bytes": "uint16"})
    assert list(data.fields) == ["bytes"]
    assert [value.tolist() for value in data["bytes"][::2]] == [[], [0x100], [0x100, 0x302]]
    assert data["bytes"][1] == Bad("its bytes are no whole number of uint16 values")
    with pytest.raises(DataError, match="no column 'ids'"):
        scan(SHARDS / "raw", columns=["ids"])
    with pytest.raises(DataError, match="expected a bytes column"):
        scan(SHARDS / "raw", dtypes={"id": "int8"})


def test_a_damaged_sample_costs_only_itself(tmp_path):
    path = copied("raw", tmp_path) / "shard.00000.mds"
    edit(path, np.uint32(10).tobytes() + np.int64(1).tobytes(), np.uint32(1 << 31).tobytes() + np.int64(1).tobytes())
    edit(path, b"\4\3" + np.int32(2).tobytes(), b"\4\7" + np.int32(2).tobytes())
    data = scan(path.parent)
    assert [row for row, value in enumerate(data["id"]) if isinstance(value, Bad)] == [1]
    assert [row for row, value in enumerate(data["tokens"]) if isinstance(value, Bad)] == [1, 2]


@pytest.mark.parametrize("name", ["raw", *COMPRESSED])
def test_a_truncated_or_missing_shard_is_named(name, tmp_path):
    path = max(copied(name, tmp_path).glob("shard*"))
    os.truncate(path, path.stat().st_size - 9)
    with pytest.raises(DataError, match=r"shard\.00001.* is (truncated|damaged)"):
        scan(path.parent)
    path.unlink()
    with pytest.raises(NotFoundError, match=r"shard\.00001"):
        scan(path.parent)


def test_streamings_other_formats_are_refused_by_name(tmp_path):
    edit(index := copied("raw", tmp_path) / "index.json", b'"format": "mds"', b'"format": "tsv"')
    with pytest.raises(DataError, match="Streaming's 'tsv' shards"):
        scan(index.parent)


def test_expansion_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "FREE_BYTES", 1 << 16)
    (tmp_path / "a.mds.bz2").write_bytes(bz2.compress(bytes(1 << 20)))
    with pytest.raises(LimitError, match="max_expansion"):
        scan(tmp_path / "a.mds.bz2")
    (tmp_path / "a.mds.snappy").write_bytes(b"\xff\xff\xff\xff\x0f" + bytes(9))
    with pytest.raises(DataError, match="claims to hold 4294967295 bytes"):
        scan(tmp_path / "a.mds.snappy")


@pytest.mark.parametrize("name", ["every/shard.00000.mds", "lists/shard.00000.mds", "merged/index.json"])
def test_damage_gives_samples_or_one_of_our_errors_in_bounded_memory(name, tmp_path):
    folder, path = copied(name.partition("/")[0], tmp_path), tmp_path / name
    whole, rng = path.read_bytes(), random.Random(0)
    scan(folder)
    tracemalloc.start()
    try:
        for _ in range(ROUNDS // 4):
            data = bytearray(whole)
            for _ in range(rng.choice([1, 4, 30])):
                data[rng.randrange(len(data))] = rng.choice([0, 255, rng.randrange(256)])
            path.write_bytes(data)
            with contextlib.suppress(UnicodeDecodeError):  # text is served as it is stored
                try:
                    scan(folder)
                except ShardfeedError as error:
                    assert "cannot be read as" not in str(error)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def test_a_loader_pads_shuffles_and_resumes(feed):
    data = feed.register(SHARDS / "bz2")
    with data.loader(4, shuffle=True, seed=1) as first:
        batches = [next(iter(first))]
        state = first.state_dict()
    with data.loader(4, shuffle=True, seed=1) as second:
        second.load_state_dict(state)
        batches += list(second)
    got = {
        int(id): tokens[mask.astype(bool)].tolist()
        for batch in batches
        for id, tokens, mask in zip(batch["id"], batch["tokens"], batch.mask("tokens"), strict=True)
    }
    assert len(batches) == 3
    assert got == {sample["id"]: sample["tokens"]["values"] for sample in VALUES["bz2"]}
    assert feed.register(SHARDS / "every")[1]["pil"].transpose(1, 2, 0).tolist() == VALUES["every"][1]["pil"]
