import gzip
import struct
import zlib

import pytest

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from tests.formats.making import example, feature, framed, nested, picture, plain, png, sample
from tests.formats.scanning import scan


def scanned(folder, records, **options):
    (folder / "train-00000-of-00001").write_bytes(framed(records))
    return scan(folder / "train-00000-of-00001", **options)


def test_the_mnist_sample():
    found = scan(sample("tfrecord/mnist_train.tfrecord"))
    assert plain(found["image/class/label"]) == [5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3, 5, 3, 6, 1, 7, 2, 8, 6, 9]
    assert found.fields["image/encoded"].kind == pb.Field.IMAGE
    assert {picture(image) for image in found["image/encoded"]} == {("PNG", "L", 28, 28)}
    assert {"image/width", "image/height", "image/format"} < found.fields.keys()


@pytest.mark.parametrize("name", ["example", "sequence_example"])
def test_the_example_samples(name):
    found = scan(sample(f"tfrecord/{name}.tfrecord"))
    first = {name: plain(values)[0] for name, values in found.values.items()}
    assert len(found) == 4
    assert (first["x_int"], first["x_float"], first["x_byte"]) == (
        list(range(0, 100, 10)),
        list(range(10)),
        b"test str",
    )
    if name == "sequence_example":
        assert (first["x_int_seq"], first["x_float_seq"]) == ([first["x_int"]] * 3, [first["x_float"]] * 3)
        assert first["x_byte_seq"] == nested(1, feature([b"test str"])) * 3


def test_the_sample_that_is_not_protobuf():
    found = scan(sample("tfrecord/morris_sequence_first_5.tfrecord"))
    assert found["value"] == [b"1", b"1 1", b"2 1", b"1 2 1 1", b"1 1 1 2 2 1"]
    assert "served as bytes" in found.notes[0]


@pytest.mark.parametrize("count", [5, 200])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_every_kind_of_feature(tmp_path, count, compress):
    columns = {
        "image": [png(i) for i in range(count)],
        "label": [-(i**8) for i in range(count)],
        "weight": [i / 4 for i in range(count)],
        "tokens": [list(range(i)) for i in range(count)],
        "box": [[0.5] * (i % 3) for i in range(count)],
    }
    steps = [[[i, j] for j in range(i % 4 + 1)] for i in range(count)]
    rows = [{name: v[i] if isinstance(v[i], list) else [v[i]] for name, v in columns.items()} for i in range(count)]
    (tmp_path / "a").write_bytes(
        compress(framed(example(row, {"steps": s}) for row, s in zip(rows, steps, strict=True)))
    )
    assert {name: plain(values) for name, values in scan(tmp_path / "a").values.items()} == columns | {"steps": steps}


def test_numbers_need_not_be_packed(tmp_path):
    record = example({"i": nested(3, b"\x08\x01\x08\x80\x01"), "f": nested(2, *[b"\x0d" + struct.pack("<f", 2)] * 2)})
    found = scanned(tmp_path, [record] * 40)
    assert (plain(found["i"]), plain(found["f"])) == ([[1, 128]] * 40, [[2, 2]] * 40)


def test_a_list_is_known_by_the_whole_file_or_by_the_option(tmp_path):
    records = [example({"x": [1], "pad": [bytes(3 << 20)]}), example({"x": [1, 2], "pad": [bytes(5 << 20)]})]
    assert plain(scanned(tmp_path, records)["x"]) == [[1], [1, 2]]
    assert plain(scanned(tmp_path, records[:1], lists=["x"])["x"]) == [[1]]


@pytest.mark.parametrize("copies", [1, 20])
def test_odd_records_are_bad_samples_and_never_zeros(tmp_path, copies):
    good = example({"x": [7]})
    records = [good, example({"y": [1]}), example({"x": [1.0]}), b"\x0a\x7f", example({"x": [9]}), good] * copies
    (tmp_path / "a").write_bytes(framed(records).replace(feature([9]), feature([8])))
    found = scan(tmp_path / "a")
    assert plain(found["x"]) == [7, None, None, None, None, 7] * copies
    assert "checksum" in found["x"][4].cause


def test_uneven_steps_are_a_bad_sample(tmp_path):
    records = [example({}, {"s": [[1, 2], [3]]}), example({}, {"s": [[1, 2]]})]
    assert plain(scanned(tmp_path, records)["s"]) == [None, [[1, 2]]]


def test_a_length_that_looks_like_gzip(tmp_path):
    assert scanned(tmp_path, [bytes(0x088B1F)], raw=True)["value"] == [bytes(0x088B1F)]


def test_a_cut_within_a_record_is_refused(tmp_path):
    whole = framed([b"one", b"two"])
    for end in set(range(1, len(whole))) - {len(whole) // 2}:
        (tmp_path / "a.tfrecord").write_bytes(whole[:end])
        with pytest.raises(DataError, match="truncated"):
            scan(tmp_path / "a.tfrecord")


def test_what_tensorflow_writes(tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.io.TFRecordWriter(str(tmp_path / "a"), "GZIP") as writer:
        for i in range(50):
            record = tf.train.SequenceExample()
            record.context.feature["image"].bytes_list.value.append(png(i))
            record.context.feature["ids"].int64_list.value.extend(range(-i, 0))
            record.feature_lists.feature_list["steps"].feature.add().float_list.value.extend([i, 0.5])
            writer.write(record.SerializeToString())
    found = scan(tmp_path / "a")
    assert found["image"] == [png(i) for i in range(50)]
    assert plain(found["ids"]) == [list(range(-i, 0)) for i in range(50)]
    assert plain(found["steps"]) == [[[i, 0.5]] for i in range(50)]
