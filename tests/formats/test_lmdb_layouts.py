"""What the values of an LMDB are taken for."""

import io
import os
import pickle
from fractions import Fraction
from pathlib import Path

import msgpack
import numpy as np
import pytest
from PIL import Image

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed.v1.dataset_pb2 import Field
from shardfeed_services.worker.formats import format_named
from shardfeed_services.worker.formats.lmdb.options import LmdbOptions
from shardfeed_services.worker.index.writer import IndexWriter
from shardfeed_services.worker.storage.roots import Roots
from tests.formats.scanning import Bad, scan
from tests.support.lmdbs import datum, field, varint, write_datums, write_lmdb, write_plain


def pixels(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(256, size=shape, dtype=np.uint8)


def picture(side=8, format="PNG", seed=0):
    stream = io.BytesIO()
    Image.fromarray(pixels(side, side, 3, seed=seed)).save(stream, format)
    return stream.getvalue()


def lists(values):
    return [value if isinstance(value, Bad) else value.tolist() for value in values]


@pytest.fixture
def scan_values(tmp_path):
    return lambda values, **options: scan(write_lmdb(tmp_path / "db", enumerate(values)), **options)


def test_plain_values_take_a_dtype_and_a_shape(tmp_path):
    rows = np.arange(60, dtype=np.float32).reshape(10, 2, 3)
    scanned = scan(write_plain(tmp_path / "db", rows), dtype="float32", shape=(2, 3))
    assert lists(scanned["value"]) == rows.tolist()


@pytest.mark.parametrize(("dtype", "shape"), [("uint16", None), (">u2", -1), ("uint16", (-1, 2))])
def test_plain_values_may_be_ragged(tmp_path, dtype, shape):
    rows = [np.arange(length, dtype=dtype).reshape(shape or -1) for length in (4, 0, 5000, 2)]
    assert lists(scan(write_plain(tmp_path / "db", rows), dtype=dtype, shape=shape)["value"]) == lists(rows)


def test_a_value_that_does_not_fit_the_dtype_is_named(scan_values):
    with pytest.raises(DataError, match=r"key '1' has 6 bytes.* a multiple of 4"):
        scan_values([bytes(8), bytes(6)], dtype="int32")


@pytest.mark.parametrize(
    "options",
    [{"dtype": "object"}, {"dtype": "x"}, {"shape": [2]}, {"dtype": "u1", "shape": [-1, -1]}, {"label_type": 1}],
)
def test_wrong_options_are_refused(scan_values, options):
    with pytest.raises(ValueError, match="bad options"):
        scan_values([b"ab"], **options)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_datums_of_mixed_sizes_keep_their_pixels_and_labels(tmp_path, dtype):
    images = [pixels(*shape).astype(dtype) for shape in [(3, 2, 2), (3, 200, 9), (3, 1, 1), (3, 2, 2)]]
    labels = [0, -1, 300, 2**31 - 1]
    scanned = scan(write_datums(tmp_path / "db", images, labels), channels="bgr")
    assert (lists(scanned["image"]), lists(scanned["label"])) == (lists(images), labels)
    image = scanned.fields["image"]
    assert (image.dtype, image.shape, image.bgr, image.channels_last) == (dtype.__name__, [3, -1, -1], True, False)
    assert scanned.fields["label"].dtype == "int64"


def test_datums_may_have_their_fields_in_any_order_and_packed_floats(scan_values):
    values = np.array([1.5, -2], np.float32)
    dims, packed = field(1, 2) + field(2, 1) + field(3, 1), field(6, values.tobytes())
    unpacked = b"".join(b"\x35" + value.tobytes() for value in values)
    label = field(5, 7)
    scanned = scan_values(
        [dims + label + packed, packed + label + dims, unpacked + dims + label, dims + label + unpacked + field(9, 1)]
    )
    assert lists(scanned["image"]) == [[[[1.5]], [[-2.0]]]] * 4
    assert lists(scanned["label"]) == [7] * 4


def test_encoded_datums_are_known_by_their_flag_or_their_bytes(scan_values):
    files = [picture(), picture(90, "JPEG"), picture(9)]
    dims = field(1, 3) + field(2, 9) + field(3, 9)
    scanned = scan_values([datum(files[0], 1), field(4, files[1]) + field(5, 2), dims + datum(files[2], 3)])
    assert (scanned.fields["image"].kind, scanned["image"], lists(scanned["label"])) == (Field.IMAGE, files, [1, 2, 3])


def test_datums_made_for_dali_are_interleaved(scan_values):
    image = pixels(4, 5, 3)
    scanned = scan_values([field(1, 3) + field(2, 4) + field(3, 5) + field(4, image.tobytes())], channels_last=True)
    assert (lists(scanned["image"]), scanned.fields["image"].channels_last) == ([image.tolist()], True)


def test_datums_with_no_labels_have_no_label_field(scan_values):
    assert list(scan_values([datum(pixels(1, 2, 2))]).fields) == ["image"]


@pytest.mark.parametrize(("first", "expected"), [(0, Bad("its Datum has no label")), (1, 0)])
def test_an_absent_label_is_zero_only_if_the_writer_never_writes_zero(scan_values, first, expected):
    assert lists(scan_values([datum(pixels(1, 2, 2), label) for label in (first, None)])["label"]) == [first, expected]


def test_a_damaged_datum_is_a_bad_sample_and_never_zeros(scan_values):
    sound = datum(pixels(1, 2, 2), 1)
    scanned = scan_values(
        [sound[:-4], sound, field(1, 2) + sound[2:], datum(np.ones((1, 1, 1), "f4"), 1), sound, sound]
    )
    assert [value.cause for value in scanned["image"] if isinstance(value, Bad)] == [
        "its value is not a Datum",
        "its Datum is 2 x 2 x 2, but has 4 bytes of data",
        "its Datum holds floats, where the others hold raw pixels",
    ]
    assert isinstance(scanned["label"][0], Bad)


def test_datums_of_float64_bytes_are_refused_until_their_dtype_is_given(scan_values):
    image = np.arange(6.0).reshape(1, 2, 3)
    with pytest.raises(DataError, match=r"key '0'.*1 x 2 x 3, but has 48 bytes"):
        scan_values([datum(image, 1)])
    assert lists(scan_values([datum(image, 1)], layout="datum", dtype="float64")["image"]) == [image.tolist()]


@pytest.mark.parametrize("inner", [datum(pixels(3, 2, 2), 1), datum(b"\xff\xd8\xff" + bytes(9))], ids=["raw", "file"])
def test_an_annotated_datum_is_served_as_bytes_with_a_note(scan_values, inner):
    scanned = scan_values([field(1, inner)])
    assert scanned["value"] == [field(1, inner)]
    assert "AnnotatedDatum, and are served as bytes" in scanned.notes[0]


def tensor(data_type, number, payload, *dims):
    return field(1, b"".join(field(1, size) for size in dims) + field(2, data_type) + field(number, payload))


def int32s(*values):
    return tensor(2, 4, b"".join(map(varint, values)))


@pytest.mark.parametrize(("shape", "expected"), [((120, 130, 3),) * 2, ((6, 7), (6, 7, 1)), ((1, 6, 7), (6, 7, 1))])
def test_caffe2_bytes_are_interleaved_pixels(scan_values, shape, expected):
    images = [pixels(*shape, seed=n) for n in range(3)]
    scanned = scan_values(
        [tensor(3, 5, image.tobytes(), *shape) + int32s(300 * n - 1) for n, image in enumerate(images)]
    )
    assert lists(scanned["image"]) == [image.reshape(expected).tolist() for image in images]
    assert (lists(scanned["label"]), scanned.fields["label"].dtype) == ([-1, 299, 599], "int64")
    assert scanned.fields["image"].channels_last


def test_one_damaged_caffe2_record_leaves_the_others_as_they_were(scan_values):
    values = [tensor(3, 5, pixels(1, 6, 7, seed=n).tobytes(), 1, 6, 7) + int32s(n - 1) for n in range(3)]
    sound, damaged = scan_values(values), scan_values([*values, values[0][:-1]])
    for each in sound.fields.values():
        each.bad_count = 1
    assert damaged.fields == sound.fields
    for name in ("image", "label"):
        assert lists(damaged[name])[:3] == lists(sound[name])
        assert isinstance(damaged[name][3], Bad)


def test_caffe2_strings_are_image_files_and_further_tensors_are_fields(scan_values):
    scanned = scan_values([tensor(4, 6, picture()) + int32s(4) + int32s(1, 2, 3, 4)])
    assert (scanned.fields["image"].kind, scanned["image"]) == (Field.IMAGE, [picture()])
    assert (lists(scanned["label"]), lists(scanned["tensor_2"])) == ([4], [[1, 2, 3, 4]])


def test_caffe2_tensors_with_no_type_are_floats(scan_values):
    image = pixels(3, 4, 4).astype(np.float32)
    scanned = scan_values([field(1, field(1, 3) + field(1, 4) * 2 + field(3, image.tobytes())) + int32s(1)])
    assert (lists(scanned["image"]), scanned.fields["image"].channels_last) == ([image.tolist()], False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0, 2]), ({"label_type": 1, "num_labels": 3}, [1, 0, 1]), ({"label_type": 3, "num_labels": 3}, [0.5, 0, 4])],
)
def test_caffe2_label_lists_are_as_stored_unless_their_type_is_given(scan_values, options, expected):
    value = tensor(4, 6, picture()) + int32s(0, 2) + tensor(1, 3, np.array([0.5, 4], np.float32).tobytes())
    assert lists(scan_values([value], **options)["label"]) == [expected]


def test_ocr_samples_are_put_together_by_number(tmp_path):
    records = {f"image-{n:09d}": picture(seed=n) for n in (1, 2, 3, 4)} | {"num-samples": b"3"}
    records |= {"label-000000001": b"007", "label-000000003": "café".encode(), "label-000000004": b"left over"}
    scanned = scan(write_lmdb(tmp_path / "db", records))
    assert scanned["image"] == [picture(seed=n) for n in (1, 2, 3)]
    assert scanned["label"] == ["007", Bad("it has no label record"), "café"]
    assert scanned.keys[0] == "image-000000001"


def test_bare_images_may_be_of_several_formats(tmp_path):
    files = {"0a1f": picture(format="WEBP"), "9bc2": picture(format="JPEG"), "ff03": picture()}
    scanned = scan(write_lmdb(tmp_path / "db", files))
    assert (scanned.fields["image"].kind, scanned["image"]) == (Field.IMAGE, list(files.values()))


def test_a_stylegan_database_needs_its_resolution(tmp_path):
    records = {f"{size}-{n:05d}": picture(size, seed=n) for size in (8, 16) for n in range(3)}
    path = write_lmdb(tmp_path / "db", records | {"length": b"3"})
    with pytest.raises(DataError, match=r"size= as one of \[8, 16\]"):
        scan(path)
    assert scan(path, size=8)["image"] == [picture(8, seed=n) for n in range(3)]


def msgpack_numpy(value):
    def array(item):
        return {b"nd": True, b"type": item.dtype.str, b"kind": b"", b"shape": item.shape, b"data": item.tobytes()}

    return msgpack.packb(value, default=array)


SERIALISERS = {f"pickle{n}": lambda value, n=n: pickle.dumps(value, n) for n in (2, 3, 4, 5)}
serialisers = pytest.mark.parametrize("dump", [*SERIALISERS.values(), msgpack_numpy], ids=[*SERIALISERS, "msgpack"])


@serialisers
@pytest.mark.parametrize("wrap", [bytes, lambda file: np.frombuffer(file, np.uint8)], ids=["bytes", "array"])
def test_serialised_pairs_are_an_image_and_a_label(tmp_path, dump, wrap):
    files = [picture(side) for side in (4, 40, 150)]
    records = {n: dump((wrap(file), 10 - n)) for n, file in enumerate(files)}
    scanned = scan(write_lmdb(tmp_path / "db", records | {"__len__": dump(3), "__keys__": dump([b"0", b"1", b"2"])}))
    assert (scanned.fields["image"].kind, scanned["image"], lists(scanned["label"])) == (Field.IMAGE, files, [10, 9, 8])


@serialisers
def test_serialised_dicts_give_a_field_for_each_item(scan_values, dump):
    big = pixels(200, 200)
    records = [{"zeros": np.zeros(20), "big": big + n, "name": f"n{n}", "ids": [n] * (n + 1)} for n in range(3)]
    records.append(records[0] | {"big": np.zeros_like(big)})
    scanned = scan_values(map(dump, records))
    assert scanned["name"] == [record["name"] for record in records]
    for name in ("zeros", "big", "ids"):
        assert lists(scanned[name]) == [np.asarray(record[name]).tolist() for record in records]


def test_a_large_blob_that_a_pickle_holds_twice_is_right_both_times(scan_values):
    blob = pixels(50_000).tobytes()
    scanned = scan_values([pickle.dumps({"a": blob, "again": {"b": blob}})])
    assert scanned["a"] == scanned["again.b"] == [blob]


@pytest.mark.skipif(not Path("/proc/thread-self/io").exists(), reason="needs Linux's count of bytes read")
@pytest.mark.parametrize("pack", [datum, lambda *pair: pickle.dumps(pair), lambda *pair: msgpack.packb(pair)])
def test_a_scan_reads_little_of_large_values(tmp_path, pack):
    def bytes_read():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    file = picture() + bytes(100_000)
    path = write_lmdb(tmp_path / "db", {n: pack(file, n) for n in range(200)}, subdir=False)
    (tmp_path / "index").mkdir()
    out = IndexWriter(path, Roots([tmp_path]), tmp_path / "index", lambda *_: None)
    before = bytes_read()
    format_named("lmdb").scan(path, LmdbOptions(), out)
    assert bytes_read() - before < 200 * len(file) / 3
    assert pb.Source.FromString(out.finish("lmdb")[0].manifest["source"]).count == 200


def test_large_blobs_are_served_in_place(scan_values):
    scanned = scan_values([pickle.dumps((pixels(400, 400, 3, seed=n), n)) for n in range(4)])
    assert lists(scanned["image"])[3] == pixels(400, 400, 3, seed=3).tolist()
    assert scanned.fields["image"].channels_last
    assert not scanned.notes


@serialisers
def test_a_serialised_list_of_numbers_is_one_array(scan_values, dump):
    assert lists(scan_values(map(dump, [[1, 2], [3, 4, 5]]))["value"]) == [[1, 2], [3, 4, 5]]


def test_one_pickle_that_is_not_plain_makes_all_values_bytes_and_runs_nothing(scan_values, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for odd in (MakesAFolder(), Fraction(1, 2)):
        values = [pickle.dumps({"x": odd if n == 37 else n}) for n in range(40)]
        scanned = scan_values(values)
        assert scanned.values == {"value": values}
        assert "not plain data" in scanned.notes[0]
    assert not (tmp_path / "made").exists()


def test_none_is_nan_or_empty(scan_values):
    scanned = scan_values(map(pickle.dumps, [dict.fromkeys("nts"), {"n": 3, "t": "x", "s": [1, 2]}]))
    np.testing.assert_equal(scanned["n"], [np.nan, 3])
    assert (scanned["t"], lists(scanned["s"])) == (["", "x"], [[], [1, 2]])


def test_a_damaged_pickle_is_a_bad_sample(scan_values):
    values = [pickle.dumps({"x": n}) for n in range(4)]
    values[2] = values[2][:-3]
    found = lists(scan_values(values)["x"])
    assert (found[:2], found[3]) == ([0, 1], 3)
    assert "pickle is damaged" in found[2].cause


@pytest.mark.parametrize("odd", [None, {"n": 0.5}, {"n": 2**63}, {"blob": "text"}, {"list": []}, {"more": 1}])
def test_values_scanned_a_column_at_a_time_are_those_scanned_one_by_one(tmp_path, monkeypatch, odd):
    rows = [
        {"image": picture(seed=n), "blob": bytes(30 * n), "text": "é" * n, "n": n, "f": n / 2, "flag": n > 1}
        | {"list": [n] * (n + 1), "array": pixels(n + 1, 20), "turned": pixels(9, 9).T, "scalar": np.float32(n)}
        for n in range(5)
    ]
    rows[3] |= odd or {}
    path = write_lmdb(tmp_path, {str(n): pickle.dumps(row) for n, row in enumerate(rows)})
    module = "shardfeed_services.worker.formats.lmdb"
    with monkeypatch.context() as patch:
        patch.setattr(f"{module}.parsed._ROWS_AT_ONCE", 3)
        if not odd:
            patch.delattr(f"{module}.serialized.scan_parsed")
        quick = scan(path)
    monkeypatch.setattr(f"{module}.serialized.scan_uniform", lambda *_: False)
    slow = scan(path)
    assert (quick.fingerprint, list(quick.fields.items())) == (slow.fingerprint, list(slow.fields.items()))
