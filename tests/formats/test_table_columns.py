"""What every format of tables does with its columns. Parquet and Arrow stand for them all."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pytest

from shardfeed.errors import AccessError, DataError
from shardfeed.schema.nulls import HOLDS_NULL, NULL
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.tables.options import TableOptions
from shardfeed_services.worker.index.source_index import Copy, SourceIndex
from shardfeed_services.worker.index.writer import IndexWriter
from shardfeed_services.worker.storage.roots import Roots
from tests.formats.making import plain, png, write_images
from tests.formats.scanning import Bad, scan

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def table(path, /, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path, row_group_size=2)
    else:
        with pa.ipc.new_stream(path, pa.table(columns).schema) as writer:
            writer.write_table(pa.table(columns), max_chunksize=2)
    return path


def shards(folder, *columns):
    for number, column in enumerate(columns):
        table(folder / f"{number}.parquet", n=[number] * len(column), x=column)
    return folder


def shown(values):
    """Bad samples stay as they are, and NaN can be compared."""
    listed = (value.tolist() if isinstance(value, np.ndarray) else value for value in values)
    return ["nan" if isinstance(value, float) and math.isnan(value) else value for value in listed]


def everything(found):
    return {name: shown(values) for name, values in found.values.items()}


WITH_NULLS = {
    "text": [None, "", "null"],
    "bytes": [b"a", None, b""],
    "json": [["a"], None, []],
    "float": [None, 1.5, None],
    "int": [1, None, 3],
    "ints": [[1, None], None, [2]],
}


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_nulls_are_none_or_nan_where_the_type_has_one_and_else_bad(tmp_path, name):
    nothing = {"untyped": [None] * 3, "typed": pa.nulls(3, pa.int8()), "lists": pa.nulls(3, pa.list_(pa.string()))}
    found = scan(table(tmp_path / name, **WITH_NULLS, **nothing, floats=[[1.0, None], [], [2.0]]))
    assert np.array_equal(found.values.pop("floats")[0], [1, np.nan], equal_nan=True)
    assert everything(found) == {
        **WITH_NULLS,
        "json": ['["a"]', None, "[]"],
        "float": ["nan", 1.5, "nan"],
        "int": [1, Bad(NULL), 3],
        "ints": [Bad(HOLDS_NULL), Bad(NULL), [2]],
    }
    assert {name: it.bad_count for name, it in found.fields.items() if it.bad_count} == {"int": 1, "ints": 2}
    assert all(f"the column {name!r} is left out, since it holds only nulls" in found.notes for name in nothing)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_fill_stands_for_nulls(tmp_path, name):
    fill = {"text": "?", "bytes": "?", "json": [], "float": 0.5, "int": -1, "ints": 0, "rows": [7], "none": 4, "p.x": 9}
    more = {"rows": [None, [1], []], "none": [None] * 3, "p": [{"x": 1}, None, {"x": None}]}
    assert everything(scan(table(tmp_path / name, **WITH_NULLS, **more), fill=fill)) == {
        "text": ["?", "", "null"],
        "bytes": [b"a", b"?", b""],
        "json": ['["a"]', "[]", "[]"],
        "float": [0.5, 1.5, 0.5],
        "int": [1, -1, 3],
        "ints": [[1, 0], Bad(NULL), [2]],
        "rows": [[7], [1], []],
        "none": [4, 4, 4],
        "p.x": [1, 9, 9],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fill": {"int": 0.5}}, "fill has 0.5 for 'int', which is int64"),
        ({"fill": {"int": "x"}}, "fill has 'x' for 'int'"),
        ({"fill": {"ints": [0.5]}}, r"fill has \[0.5\] for 'ints'"),
        ({"fill": {"text": 1}}, "fill has 1 for 'text'"),
        ({"fill": {"nit": 1}}, r"fill names \['nit'\]"),
        ({"fill": {"nit": 1}, "columns": ["int"]}, r"no columns \['nit'\]"),
        ({"stack": {"v": ["int", "text"]}}, "stack names 'text', which is string"),
        ({"stack": {"text": ["int"]}}, r"stack makes \['text'\]"),
        ({"files": {"f": "a.png"}}, "a column in braces"),
        ({"files": {"f": "{di}.png"}}, r"no columns \['di'\]"),
        ({"files": {"f": "{ints}.png"}}, "expected text or a number"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        scan(table(tmp_path / "a.parquet", **WITH_NULLS), **options)


def test_stack_makes_a_vector_in_the_order_given(tmp_path):
    path = table(tmp_path / "a.parquet", id=[7, 8], a=[1, 2], b=[True, None], c=[0.5, None])
    found = scan(path, stack={"label": ["b", "a"]})
    assert (list(found.fields), shown(found["label"])) == (["id", "c", "label"], [[1, 1], Bad(HOLDS_NULL)])
    found = scan(path, stack={"label": ["b", "a"]}, fill={"b": 0}, columns=["a"])
    assert everything(found) == {"a": [1, 2], "label": [[1, 1], [0, 2]]}
    assert np.array_equal(scan(path, stack={"v": ["a", "c"]})["v"], [[1, 0.5], [2, np.nan]], equal_nan=True)


def test_files_follows_a_template(tmp_path):
    write_images(tmp_path, ["train/007.png", "train/012.png", "bare/7"])
    (tmp_path / "12.txt").write_bytes(b"twelve")
    files = {"image": "train/{id:03}.png", "bare": "bare/{id}", "id": "{id}.txt"}
    found = scan(table(tmp_path / "a.parquet", id=[7.0, 12.0, None]), files=files)
    assert found["image"] == [png(0), png(1), Bad(NULL)]
    assert found["id"] == [Bad(f"the file {tmp_path}/7.txt is missing"), b"twelve", None]
    assert shown(found["id.path"]) == [7, 12, "nan"]
    assert [found.fields[name].kind for name in files] == [pb.Field.IMAGE, pb.Field.IMAGE, pb.Field.BYTES]
    assert list(scan(tmp_path / "a.parquet", files={"bare": "bare/{id}"}, columns=[]).fields) == ["bare"]
    with pytest.raises(DataError, match=r"none of the files for 'image' is there \(the first is .*/test/7.png"):
        scan(tmp_path / "a.parquet", files={"image": "test/{id}.png"})


@pytest.mark.parametrize(
    ("column", "file", "field", "text"),
    [
        ("audio_filepath", "a.wav", "audio", "audio_filepath"),
        ("path", "a.flac", "audio", "path"),
        ("file_name", "a.png", "image", "file_name"),
        ("mask", "a.png", "mask", "mask.path"),
        ("n_path", "a.npy", "n_path", "n_path.path"),
    ],
)
def test_a_column_of_paths_needs_no_option(tmp_path, column, file, field, text):
    write_images(tmp_path, [file, f"more/{file}"])
    paths = [file, f"more\\{file}", str(tmp_path / file)]
    path = table(tmp_path / "a.parquet", **{column: paths}, n=[1, 2, 3])
    assert everything(scan(path)) == {field: [png(0), png(1), png(0)], text: paths, "n": [1, 2, 3]}
    assert list(scan(path, files={}).fields) == [column, "n"]


def test_text_that_only_looks_like_paths_stays_text(tmp_path):
    write_images(tmp_path, ["a.png"])
    columns = {"caption": ["a.png", "a cat", "a.png"], "gone": ["a.png", "b.png", "c.png"], "shard": ["a.parquet"] * 3}
    assert everything(scan(table(tmp_path / "a.parquet", **columns))) == columns
    held = {"path": ["a.png"], "image": [png(5)]}
    assert everything(scan(table(tmp_path / "b.parquet", **held))) == held


@pytest.mark.parametrize("outside", ["../a.png", "link.png", "{}/a.png"])
def test_roots_hold_for_every_path(tmp_path, outside):
    root, outside = tmp_path / "root", outside.format(tmp_path)
    write_images(tmp_path, ["a.png", "root/b.png"])
    (root / "link.png").symlink_to(tmp_path / "a.png")
    path = table(root / "a.parquet", path=[outside])
    assert everything(scan(path, roots=[root])) == {"path": [outside]}
    with pytest.raises(AccessError):
        scan(path, roots=[root], files={"image": "{path}"})
    with pytest.raises(AccessError):
        scan(table(root / "b.parquet", path=["b.png", "b.png", outside]), roots=[root])


@pytest.mark.parametrize(
    ("columns", "dtype", "expected"),
    [
        ([pa.array([[1, 2]], pa.list_(pa.int32())), [[2**40]]], "int64", [[1, 2], [2**40]]),
        ([[1, None], [0.5], pa.array([2], pa.float32())], "float64", [1, "nan", 0.5, 2]),
        ([pa.array([200], pa.uint8()), pa.array([-1], pa.int8())], "int16", [200, -1]),
        ([[[], None], [[[1, 2]]]], "int64", [[], Bad(NULL), [[1, 2]]]),
        ([pa.array([[]], pa.list_(pa.int8())), [["a"]]], "", ["[]", '["a"]']),
        ([[None], ["a"], pa.nulls(1, pa.float64()), pa.nulls(1, pa.list_(pa.string()))], "", [None, "a", None, None]),
        ([[None], [0.5], pa.nulls(1, pa.string())], "float64", ["nan", 0.5, "nan"]),
        ([pa.nulls(1, pa.string()), [[1]], [None]], "int64", [Bad(NULL), [1], Bad(NULL)]),
        ([[[], None], [[png(1)]], [None]], "", [[], None, [png(1)], None]),
    ],
)
def test_types_are_widened_between_shards_in_either_order(tmp_path, columns, dtype, expected):
    found = scan(shards(tmp_path / "a", *columns))
    assert (found.fields["x"].dtype, shown(found["x"])) == (dtype, expected)
    assert found.fields["x"].bad_count == expected.count(Bad(NULL))
    backwards = scan(shards(tmp_path / "b", *(each[::-1] for each in columns[::-1])))
    assert (backwards.fields["x"], shown(backwards["x"])) == (found.fields["x"], expected[::-1])


def test_a_struct_that_is_null_in_a_shard_has_null_members(tmp_path):
    assert everything(scan(shards(tmp_path, [None], [{"a": "b", "c": "d"}])))["x.a"] == [None, "b"]


def test_a_key_that_a_shard_of_records_never_has_is_null_there(tmp_path):
    (tmp_path / "0.jsonl").write_text('{"n": 0, "year": 1, "meta": {"a": 1}}\n')
    (tmp_path / "1.jsonl").write_text('{"n": 1, "text": "a"}\n')
    found = everything(scan(tmp_path))
    assert (found["text"], found["year"]) == ([None, "a"], [1, Bad(NULL)])
    filled = everything(scan(tmp_path, fill={"year": -1, "meta.a": 0}))
    assert filled == {"n": [0, 1], "year": [1, -1], "meta.a": [1, 0], "text": [None, "a"]}


def test_a_sheet_with_a_folder_of_images(tmp_path):
    write_images(tmp_path, ["train/007.png", "train/8.png"])
    (tmp_path / "train.csv").write_text("id,a,b\n007,1,0\n8,0,1\n")
    found = scan(tmp_path / "train.csv", files={"image": "train/{id}.png"}, stack={"label": ["a", "b"]})
    assert everything(found) == {"image": [png(0), png(1)], "id": ["007", "8"], "label": [[1, 0], [0, 1]]}


def test_other_formats_are_widened_too(tmp_path):
    np.savez(tmp_path / "0.npz", x=np.array([[1, 2], [3, 4]], "int32"))
    np.savez(tmp_path / "1.npz", x=np.array([[0.5, 3], [5, 6]], "float32"))
    [values] = scan(tmp_path).values.values()
    assert plain(values) == [[1, 2], [3, 4], [0.5, 3], [5, 6]]


@pytest.mark.parametrize(
    "columns",
    [
        ([1], ["1"]),
        ([True], [2]),
        ([-1], pa.array([2**63], pa.uint64())),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us"))),
        (pa.array([[9000]], pa.list_(pa.int16())), [[0.3]]),
        (pa.array([[[255]]], pa.list_(pa.list_(pa.uint8()))), pa.array([[[255]]], pa.list_(pa.list_(pa.uint16())))),
        ([[]], [1]),
    ],
)
def test_types_whose_numbers_may_mean_different_things_are_refused(tmp_path, columns):
    with pytest.raises(DataError, match=r"has 'x' as .*, but .* has it as"):
        scan(shards(tmp_path, *columns))


def test_the_index_of_pandas_is_no_field(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"x": [1, 2, 3, 4]})
    frame.iloc[[3, 0, 1]].to_parquet(tmp_path / "0.parquet")
    frame.to_parquet(tmp_path / "1.parquet")
    assert everything(scan(tmp_path)) == {"x": [4, 1, 2, 1, 2, 3, 4]}
    assert plain(scan(tmp_path / "0.parquet", columns=["__index_level_0__"])["__index_level_0__"]) == [3, 0, 1]


def test_hive_partitions_are_fields(tmp_path):
    rows = {"x": [0, 1, 2], "year": [9, 10, 10], "kind": ["a/b c", "7", None], "zip": ["01", "2", "2"]}
    folder = tmp_path / "run=1"
    pq.write_to_dataset(pa.table(rows), folder, partition_cols=["year", "kind", "zip"])
    assert everything(scan(folder)) == rows
    assert list(scan(folder / "year=10").fields) == ["x", "kind", "zip"]
    assert plain(scan([folder / "year=9", folder / "year=10"])["year"]) == rows["year"]
    assert everything(scan(folder, columns=["x", "kind"], fill={"kind": "?"})) == {
        "x": [0, 1, 2],
        "kind": ["a/b c", "7", "?"],
    }
    assert everything(scan(folder, columns=["year"])) == {"year": rows["year"]}


@pytest.mark.parametrize("wrap", [bytes, lambda data: {"bytes": data, "path": None}])
def test_a_list_of_images_is_images_even_if_the_first_lists_are_empty(tmp_path, wrap):
    rows = [[], None, [png(1), png(2)], None, [png(3)]]
    column = [row and [wrap(each) for each in row] for row in rows] + [[None]]
    found = scan(table(tmp_path / "a.parquet", images=column, blobs=[[b"x"]] * 6))
    assert (found.fields["images"].kind, found["images"][:5]) == (pb.Field.IMAGES, rows)
    assert (type(found["images"][5]), found["blobs"][0]) == (Bad, '["eA=="]')


def test_only_columns_that_datasets_calls_images_are_turned_upright(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = {"one": datasets.Image(), "many": [datasets.Image()], "raw": datasets.Value("binary")}
    rows = {"one": [png(1)], "many": [[png(2)]], "raw": [png(3)]}
    datasets.Dataset.from_dict(rows, datasets.Features(features)).to_parquet(tmp_path / "a.parquet")
    found = scan(tmp_path / "a.parquet")
    assert everything(found) == rows
    assert [name for name, field in found.fields.items() if field.upright] == ["one", "many"]


@pytest.mark.parametrize("name", ["a.ipc", "a.bin", "a.dat", "a"])
def test_an_arrow_stream_is_known_by_its_bytes(tmp_path, name):
    assert plain(scan(table(tmp_path / name, x=[1]))["x"]) == [1]


def test_what_is_not_arrow_is_not_taken_for_it(tmp_path):
    assert scan(table(tmp_path / "a.parquet", x=[1]).rename(tmp_path / "a.arrow")).format == "parquet"
    np.array([-1, 64, 16, *range(61)], "int32").tofile(tmp_path / "tokens.bin")
    assert scan(tmp_path / "tokens.bin", dtype="int32", length=8).format != "arrow"


def test_a_format_can_mark_rows_bad_and_say_where_values_lie(tmp_path):
    from shardfeed_services.worker.formats.tables.writer import TableWriter

    (path := tmp_path / "a.txt").write_text("one,three")
    out = IndexWriter(path, Roots([tmp_path]), Path(tempfile.mkdtemp(dir=tmp_path)), lambda *_: None)
    with out.open(path) as file, TableWriter(path, TableOptions(), out) as writer:
        batch = pa.record_batch({"x": ["one", "two", None, "three", None]})
        writer.add(batch, bad={4: "line 5"}, file=file.number, offsets={"x": np.array([0, -1, -1, 4, -1])})
    entry, record = out.finish("made")
    columns = SourceIndex(entry, Copy(record)).field("x")
    assert list(columns.sizes) == [3, 3, -1, 5, -1]
    assert [(columns.files[row], columns.offsets[row]) for row in (0, 1, 3)] == [(0, 0), (-1, 0), (0, 4)]
    assert (list(columns.bad_rows), list(columns.causes)) == ([2, 4], [NULL.encode(), b"line 5"])


def pinned(folder):
    more = {"none": [None] * 3, "typed": pa.nulls(3, pa.int8()), "empty": [[]] * 3, "__index_level_0__": [4, 2, 9]}
    return [table(folder / "label=1" / name, **WITH_NULLS, **more) for name in ("a.parquet", "a.arrow")]


def test_nulls_partitions_and_indexes_leave_fingerprints_as_they_were_released(tmp_path):
    assert [scan(path).fingerprint for path in pinned(tmp_path)] == [
        "98c5cd4866232acdbdbfbe1906b23542",
        "98c5cd4866232acdbdbfbe1906b23542",
    ]
