import json

import numpy as np
import pytest

from shardfeed.errors import DataError, LimitError
from shardfeed.v1 import dataset_pb2 as pb
from tests.formats.making import picture, plain, png, sample
from tests.formats.scanning import scan

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def write(path, table, style="stream"):
    if style == "parquet":
        pq.write_table(table, path, row_group_size=2)
        return path
    options = pa.ipc.IpcWriteOptions(compression="zstd" if style == "zstd" else None)
    with (pa.ipc.new_stream if style == "stream" else pa.ipc.new_file)(path, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=2)
    return path


def test_the_saved_dataset_sample():
    found = scan(sample("hf-arrow-images/train"))
    assert (len(found), len(found.fields)) == (161, 10)
    assert found.fields["observation.image"].kind == pb.Field.IMAGE
    assert picture(found["observation.image"][0]) == ("PNG", "RGB", 96, 96)
    assert (plain(found["observation.state"])[0], plain(found["action"])[0]) == ([222, 97], [233, 71])


def test_the_parquet_samples():
    folder = sample("parquet")
    robot = scan(folder / "hf-apple-storage-0000.parquet")
    assert plain(robot["index"]) == list(range(10))
    assert {(robot.fields[name].dtype, *robot.fields[name].shape) for name in ("observation.state", "action")} == {
        ("float32", 19)
    }
    assert scan(folder / "binary.parquet")["foo"] == [bytes([i]) for i in range(12)]
    assert plain(scan(folder / "old_list_structure.parquet")["a"]) == [[[1, 2], [3, 4]]]
    assert scan(folder / "null_list.parquet")["emptylist"] == ["[]"]
    nested = scan(folder / "nested_lists.snappy.parquet")["a"]
    assert (len(nested), json.loads(nested[0])) == (3, [[["a", "b"], ["c"]], [None, ["d"]]])
    lists = scan(folder / "list_columns.parquet")
    assert (plain(lists["int64_list"]), lists["utf8_list"][1]) == ([[1, 2, 3], None, [4]], None)
    assert scan(folder / "list_columns.parquet", as_json=["int64_list"])["int64_list"][1] == "[null, 1]"


@pytest.mark.parametrize("style", ["stream", "file", "zstd", "parquet"])
def test_every_type_of_column_and_no_null_becomes_a_zero(tmp_path, style):
    columns = {
        "int": ([1, None, -3, 4, 5], pa.int16()),
        "bool": ([True, False, None, True, False], pa.bool_()),
        "text": (["é", "", None, "d", "e"], pa.string()),
        "bytes": ([None, b"\0", b"", b"x", None], pa.large_binary()),
        "class": (["a", "b", "a", None, "b"], pa.dictionary(pa.int32(), pa.string())),
        "list": ([[1, 2], [], None, [3], [4, 5, 6]], pa.large_list(pa.int32())),
        "flags": ([[True], [False, True], [], None, [True]], pa.list_(pa.bool_())),
        "pair": ([[1, 2], [3, 4], [5, 6], [7, 8], [9, 0]], pa.list_(pa.float32(), 2)),
        "grid": ([[[1, 2]], None, [[3], [4]], [], [[5, 6], [7, 8]]], pa.list_(pa.list_(pa.uint8()))),
        "time": ([1, 2, 3, None, 5], pa.timestamp("ms")),
    }
    table = {name: pa.array(*column) for name, column in columns.items()}
    table["odd"] = pa.array([[[1], [2, 3]], [[None]], [None], [[4]], [[5]]])
    table["point"] = pa.array([{"x": 1}, None, {"x": None}, {"x": 4}, {"x": 5}])
    table["tensor"] = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(20).reshape(5, 2, 2))
    found = scan(write(tmp_path / "a.arrow" if style != "parquet" else tmp_path / "a.pq", pa.table(table), style))
    assert {name: plain(values) for name, values in found.values.items()} == {
        **{name: values for name, (values, _) in columns.items()},
        "odd": [None, None, None, [[4]], [[5]]],
        "point.x": [1, None, None, 4, 5],
        "tensor": np.arange(20).reshape(5, 2, 2).tolist(),
    }


def test_a_long_batch_is_served_in_place(tmp_path):
    table = pa.table({"text": [f"{i:040}" for i in range(20_000)], "ids": [[i] * 10 for i in range(20_000)]})
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    found = scan(tmp_path / "a.arrow")
    assert {name: plain(values) for name, values in found.values.items()} == table.to_pydict()
    assert not found.notes


def test_what_the_library_saves(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=["cat", "dog"]),
        "grid": datasets.Array2D((None, 2), "int32"),
    }
    rows = {"image": [png(i) for i in range(3)], "label": [1, -1, 0], "grid": [[[i, 1]] * (i + 1) for i in range(3)]}
    data = datasets.Dataset.from_dict(rows, datasets.Features(features))
    datasets.DatasetDict(train=data, test=data).save_to_disk(tmp_path, num_shards={"train": 2, "test": 1})
    write(tmp_path / "train" / "cache-1.arrow", pa.table({"other": [1]}))
    found = scan(tmp_path / "train")
    assert {name: plain(values) for name, values in found.values.items()} == rows
    assert found.fields["label"].classes == ["cat", "dog"]
    with pytest.raises(DataError, match=r"splits \['test', 'train'\]"):
        scan(tmp_path)
    (tmp_path / "train" / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(DataError, match="lacks the shards"):
        scan(tmp_path / "train")


def test_an_images_path_is_not_followed(tmp_path):
    table = pa.table({"image": [{"bytes": None, "path": "a.png"}, {"bytes": png(1), "path": None}], "n": [1, 2]})
    found = scan(write(tmp_path / "a.parquet", table, "parquet"), columns=["image"])
    assert {name: plain(values) for name, values in found.values.items()} == {"image": [None, png(1)]}
    assert found.fields["image"].kind == pb.Field.IMAGE


def test_a_stream_cut_between_batches_is_refused(tmp_path):
    whole = write(tmp_path / "a.arrow", pa.table({"n": [1, 2, 3]})).read_bytes()
    source = pa.BufferReader(whole)
    ends = [source.tell() for _ in pa.ipc.MessageReader.open_stream(source)]
    assert len(ends) == 3
    for end in ends:
        (tmp_path / "a.arrow").write_bytes(whole[:end])
        with pytest.raises(DataError, match="closing mark"):
            scan(tmp_path / "a.arrow")


def test_a_compressed_batch_that_states_too_much_is_refused_before_it_is_inflated(tmp_path):
    whole = write(tmp_path / "a.arrow", pa.table({"x": [bytes(77_777)]}), "zstd").read_bytes()
    stated = (77_777).to_bytes(8, "little") + b"\x28\xb5\x2f\xfd"
    (tmp_path / "a.arrow").write_bytes(whole.replace(stated, (8 << 30).to_bytes(8, "little") + stated[8:]))
    with pytest.raises(LimitError):
        scan(tmp_path / "a.arrow")


def test_parquet_that_expands_past_the_limit_is_refused(tmp_path):
    table = pa.table({"x": [bytes(16 << 20)]})
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema, compression="zstd", use_dictionary=False) as writer:
        for _ in range(20):
            writer.write_table(table)
    with pytest.raises(LimitError):
        scan(tmp_path / "a.parquet")
