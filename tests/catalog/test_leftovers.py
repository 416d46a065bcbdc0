import bz2
import gzip
import io
import json
import os
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardfeed.errors import DataError
from tests.formats.making import example, framed, plain, png, write_tar
from tests.formats.scanning import scan


def put(path, data=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def rows(path, *values):
    pq.write_table(pa.table({"x": values}), put(path))
    return path


def served(path, **options):
    return plain(scan(path, **options)["x"])


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def test_a_file_with_several_names_is_swept_up_once(tmp_path):
    first, second = rows(tmp_path / "1.parquet", 1), rows(tmp_path / "2.parquet", 2)
    link(tmp_path / "0-latest.parquet", second)
    os.link(first, tmp_path / "3.parquet")
    assert served(tmp_path) == served(tmp_path / "*.parquet") == [1, 2]
    assert served([first, tmp_path / "3.parquet"]) == [1, 1]


def test_a_hub_cache_is_its_main_revision(tmp_path):
    old, new = rows(tmp_path / "blobs/aa", 1), rows(tmp_path / "blobs/bb", 2)
    for name, blob in [("r1/a", old), ("r2/a", new), ("r2/equal", new)]:
        link(tmp_path / f"snapshots/{name}.parquet", blob)
    with pytest.raises(DataError, match="several revisions"):
        scan(tmp_path)
    put(tmp_path / "refs/main", "r2")
    for path in ("", "snapshots", "snapshots/r2", "**/*.parquet", "snapshots/*/*.parquet"):
        assert served(tmp_path / path) == [2, 2]
    assert served(tmp_path / "snapshots/r1") == [1]


def test_images_in_a_hub_cache_are_found_by_their_links(tmp_path):
    for shade, name in enumerate(["cat/a.png", "dog/a.png"]):
        link(tmp_path / "snapshots/r" / name, put(tmp_path / f"blobs/{shade}", png(shade)))
    assert scan(tmp_path).keys == ["cat/a.png", "dog/a.png"]


@pytest.mark.parametrize(
    "name",
    [
        "_temporary/0/task/a.parquet",
        "_impala_insert_staging/a.parquet",
        "build.incomplete/a.parquet",
        "a.parquet.bak",
        "a.parquet._COPYING_",
        "cache-0123456789abcdef_00000_of_00002.arrow",
        "tmpab12_xyz",
    ],
)
def test_leftovers_are_no_shards_unless_they_are_named(tmp_path, name):
    rows(tmp_path / "a.parquet", 1)
    put(tmp_path / "dataset_info.json", "{}")
    rows(tmp_path / name, 9)
    assert served(tmp_path) == served(tmp_path / "**/*") == served(tmp_path / "*") == [1]
    assert served(tmp_path / name, format="parquet") == served(f"{tmp_path / name}*", format="parquet") == [9]


def test_an_unfinished_download_is_a_lost_shard(tmp_path):
    put(tmp_path / "1.parquet.part", rows(tmp_path / "0.parquet", 1).read_bytes()[:50])
    with pytest.raises(DataError, match=r"1\.parquet\.part"):
        scan(tmp_path)


def test_two_builds_in_the_cache_of_datasets_are_refused(tmp_path):
    for build in ("aa", "bb"):
        put(rows(tmp_path / f"0.0.0/{build}/a.parquet", 1).parent / "dataset_info.json", "{}")
    with pytest.raises(DataError, match="several builds"):
        scan(tmp_path)


def commit(table, version, *actions):
    put(table / f"_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)))


def test_a_delta_table_is_read_by_its_log(tmp_path):
    for number, name in enumerate(["a", "b c", "d", "uncommitted", "_change_data/e"]):
        rows(tmp_path / f"{name}.parquet", number)
    commit(tmp_path, 0, {"add": {"path": "a.parquet"}}, {"add": {"path": "b%20c.parquet"}})
    commit(tmp_path, 1, {"add": {"path": "d.parquet"}}, {"remove": {"path": "a.parquet"}})
    assert served(tmp_path) == served(tmp_path / "*.parquet") == [1, 2]
    (tmp_path / f"_delta_log/{0:020}.json").unlink()
    with pytest.raises(DataError, match="lacks the commit"):
        scan(tmp_path)
    added = [{"path": name, "deletionVector": None} for name in ("b%20c.parquet", "d.parquet")]
    checkpoint = pa.table({"add": added, "metaData": [None, {"id": "x"}], "protocol": [{"minReaderVersion": 1}, None]})
    pq.write_table(checkpoint, tmp_path / f"_delta_log/{1:020}.checkpoint.parquet")
    commit(tmp_path, 2, {"remove": {"path": "d.parquet"}})
    assert served(tmp_path) == [1]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({"add": {"path": "a.parquet", "deletionVector": {"cardinality": 1}}}, "deletion vectors"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        ({"protocol": {"readerFeatures": ["v2Checkpoint"]}}, "v2Checkpoint"),
        ({"add": {"path": "s3://other/a.parquet"}}, "files elsewhere"),
        ({"remove": {"path": "a.parquet"}}, "no current rows"),
        ([], "cannot be read"),
    ],
)
def test_a_delta_log_that_cannot_be_followed_is_refused(tmp_path, action, cause):
    rows(tmp_path / "a.parquet", 1)
    commit(tmp_path, 0, {"add": {"path": "a.parquet"}})
    commit(tmp_path, 1, action)
    with pytest.raises(DataError, match=cause):
        scan(tmp_path)


@pytest.mark.parametrize(("mark", "kind"), [("metadata/v2.metadata.json", "Iceberg"), (".hoodie/1.commit", "Hudi")])
@pytest.mark.parametrize("path", ["", "data", "data/*.parquet"])
def test_other_tables_with_a_log_are_refused(tmp_path, mark, kind, path):
    rows(tmp_path / "data/a.parquet", 1)
    put(tmp_path / mark, "{}")
    with pytest.raises(DataError, match=kind):
        scan(tmp_path / path)
    assert served(tmp_path / "data/a.parquet") == [1]


def test_the_commits_of_spark_streams_and_databricks_are_followed(tmp_path):
    for folder in ("stream", "job"):
        for number in range(3):
            rows(tmp_path / f"{folder}/part-tid-{number}-c.parquet", number)
    put(tmp_path / "stream/_spark_metadata/0", 'v1\n{"path": "file:///old/part-tid-1-c.parquet"}')
    put(tmp_path / "job/_committed_1", '{"added": ["part-tid-1-c.parquet"], "removed": ["part-tid-0-c.parquet"]}')
    put(tmp_path / "job/_started_2")
    assert served(tmp_path / "stream") == served(tmp_path / "job") == [1]


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
def test_img2datasets_shards_are_the_data(tmp_path, format):
    rows(tmp_path / "00000.parquet", 1)
    put(tmp_path / "00000_stats.json", "{}")
    if format == "webdataset":
        write_tar(tmp_path / "00000.tar", [("0.jpg", png(0))])
    elif format == "tfrecord":
        put(tmp_path / "00000.tfrecord", framed([example({"jpg": [png(0)]})]))
    assert scan(tmp_path).format == format
    assert served(tmp_path, format="parquet") == [1]


def test_tables_that_are_not_named_as_the_tars_are_other_data(tmp_path):
    write_tar(rows(tmp_path / "other.parquet", 1).parent / "0.tar", [("0.jpg", png(0))])
    with pytest.raises(DataError, match="several formats"):
        scan(tmp_path)


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "x")
    return buffer.getvalue()


FOREIGN = {
    "a.h5": (b"\x89HDF\r\n\x1a\n" + bytes(40), "HDF5.*h5py"),
    "a.HEIC": (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC.*convert"),
    "a.tar": (bz2.compress(bytes(1024)), "bzip2.*unpack"),
    "a.zip": (zipped("cat/a.jpg"), "zip archive.*unpack"),
    "a.bin": (zipped("archive/data.pkl"), "torch.save"),
    "a.json": (b'{"images": [{"file_name": "a.jpg"}], "annotations": []}', "COCO.*metadata.jsonl"),
    "a.dcm": (bytes(128) + b"DICM", "DICOM"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_what_is_not_read_is_named_with_the_way_in(tmp_path, name):
    data, words = FOREIGN[name]
    put(tmp_path / "README", "words")
    for path in (put(tmp_path / name, data), tmp_path):
        with pytest.raises(DataError, match=words) as caught:
            scan(path)
        assert "damaged" not in str(caught.value)


def test_tables_beside_other_data_are_told_from_tables_that_are_the_data(tmp_path):
    for folder in ("tars", "tokens", "images", "sheet"):
        put(tmp_path / folder / "ids.csv", "id,x\n0,7\n")
    write_tar(tmp_path / "tars/0.tar", [("0.jpg", png(0))])
    put(tmp_path / "tokens/a.bin", bytes(8))
    put(tmp_path / "lines/0.jsonl", '{"x": 1}\n')
    for name in ("images/0", "images/1", "lines/preview", "sheet/pictures/0", "sheet/pictures/1"):
        put(tmp_path / f"{name}.png", png(0))
    assert [scan(tmp_path / it).format for it in ("tars", "images", "lines")] == ["webdataset", "imagefolder", "jsonl"]
    assert scan(tmp_path / "tokens", dtype="uint16", length=2).format == "tokens"
    with pytest.raises(DataError, match=r"ids\.csv, register that, with files="):
        scan(tmp_path / "sheet")
    assert scan(tmp_path / "sheet", files={"image": "pictures/{id}.png"})["image"] == [png(0)]
    put(tmp_path / "lines/1.jsonl", "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(DataError, match="Git LFS"):
        scan(tmp_path / "lines")


def test_img2datasets_parquet_is_served_without_its_failed_downloads(tmp_path):
    failed = {"url": "u", "key": "0", "status": "failed_to_download", "error_message": "404", "x": None, "jpg": None}
    fetched = failed | {"status": "success", "error_message": None, "x": 2, "jpg": png(0)}
    pq.write_table(
        pa.Table.from_pylist([failed, failed, fetched, failed]), tmp_path / "00000.parquet", row_group_size=2
    )
    assert scan(tmp_path)["jpg"] == [png(0)]
    assert served(tmp_path, columns=["x"]) == [2]


@pytest.mark.parametrize(("name", "copy"), [("a.jsonl", "a.jsonl.gz"), ("a.tar", "a.tar.gz"), ("a.tar", "a.tgz")])
def test_a_file_beside_its_compressed_copy_is_refused(tmp_path, name, copy):
    path = tmp_path / name
    write_tar(path, [("0.cls", b"1")]) if name == "a.tar" else put(path, '{"x": 1}\n')
    put(tmp_path / copy, gzip.compress(path.read_bytes()))
    for swept in (tmp_path, tmp_path / "a.*"):
        with pytest.raises(DataError, match=f"{copy}.*the same rows"):
            scan(swept)
    assert len(scan([path, tmp_path / copy])) == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.csv": "id,y\n1,1\n", "sample_submission.csv": "id,y\n3,0\n"}, "a form for answers"),
        ({"train.csv": "id,x,y\n1,1,1\n", "labels.csv": "id,y\n3,0\n"}, "different tables"),
        ({"texts.jsonl": '{"id": 1, "t": "a"}\n', "labels.jsonl": '{"id": 1, "y": 0}\n'}, "different tables"),
    ],
)
def test_other_tables_in_a_folder_are_not_joined(tmp_path, files, message):
    paths = [put(tmp_path / name, text) for name, text in files.items()]
    with pytest.raises(DataError, match=message):
        scan(tmp_path)
    assert len(scan(paths)) == 2


def test_tables_with_the_same_columns_are_joined_whatever_their_names(tmp_path):
    put(tmp_path / "east.csv", "x,y\n1,0\n")
    put(tmp_path / "west.csv", "y,x\n0,2\n")
    assert served(tmp_path) == [1, 2]
