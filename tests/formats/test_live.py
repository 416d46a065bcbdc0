"""Every layout through a real cluster: each way to read must give what was written."""

import io
import json
import os
import pickle

import msgpack
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import shardfeed
from shardfeed.errors import DataError
from tests.formats import making
from tests.formats.making import example, framed, png, write_images, write_tar
from tests.formats.scanning import scan
from tests.support.lmdbs import datum, field, write_lmdb, write_plain

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

SAMPLES = {
    "hf-arrow-images/train": 161,
    "imagefolder-torchvision": 7,
    "images-odd": 12,
    "lmdb-basicsr/gt.lmdb": 2,
    "lmdb-basicsr/lq.lmdb": 2,
    "lmdb-ocr-mmocr/imgs.lmdb": 10,
    "lmdb-ocr-mmocr/label.lmdb": 10,
    "lmdb-ocr-mmocr/label-2021.lmdb": 10,
    "lmdb-pickle-matsciml/cdvae.0001.lmdb": 50,
    "lmdb-pickle-matsciml/oqmd.lmdb": 200,
    "lmdb-plain-tfio": 10,
    "megatron/ag_news_prompt_inputs_document": 100,
    "megatron/ag_news_prompt_targets_document.bin": 100,
    "megatron/meg-gpt2-openwebtext_text_document.idx": 1000,
    "nanogpt/val.bin": 108,
    "numpy/landmarks": 6,
    "numpy/niqe_pris_params.npz": 36,
    "parquet/binary.parquet": 12,
    "parquet/hf-apple-storage-0000.parquet": 10,
    "parquet/list_columns.parquet": 3,
    "parquet/nested_lists.snappy.parquet": 3,
    "parquet/null_list.parquet": 1,
    "parquet/old_list_structure.parquet": 1,
    "tfrecord/example.tfrecord": 4,
    "tfrecord/mnist_train.tfrecord": 20,
    "tfrecord/morris_sequence_first_5.tfrecord": 5,
    "tfrecord/sequence_example.tfrecord": 4,
    "webdataset/compressed.tar": 3,
    "webdataset/mpdata.tar": 100,
    "webdataset/sample.tgz": 90,
}
OPTIONS = {
    "nanogpt/val.bin": {"dtype": "uint16", "length": 1024},
    "numpy/niqe_pris_params.npz": {"arrays": ["cov_pris_param"]},
    "parquet/list_columns.parquet": {"as_json": ["int64_list"]},
}


def rgb(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGBA"))[:, :, :3].transpose(2, 0, 1)


def check(data, expected):
    """`expected` has each field's value for each sample."""
    assert set(data.fields) == set(expected)
    assert len(data.sample_keys()) == len(data)

    def check_rows(batch):
        for name, values in expected.items():
            for row, position in enumerate(batch.positions):
                found = batch[name][row]
                if name in batch.shapes:
                    assert_array_equal(found[tuple(map(slice, batch.shapes[name][row]))], values[position])
                else:
                    assert found == values[position]
        return batch.positions[batch.valid].tolist()

    for transport in ("auto", "grpc"):
        with data.loader(32, transport=transport) as loader:
            assert sorted(position for batch in loader for position in check_rows(batch)) == list(range(len(data)))
    check_rows(data.get([len(data) - 1, 0]))
    last = data[-1]
    for name, values in expected.items():
        assert len(values) == len(data)
        np.testing.assert_equal(last[name], values[-1])
        if data.fields[name].kind == "text" or data.fields[name].shape == ():
            assert_array_equal(data.column(name), values)
        elif len(data.fields[name].shape or ()) == 1:
            assert data.lengths(name).tolist() == [len(each) for each in values]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_real_file_is_served_as_plain_reads_of_its_index_give_it(feed, name):
    path, options = making.sample(".") / name, OPTIONS.get(name, {})
    data, scanned = feed.register(path, **options), scan(path, **options)
    assert (len(data), data.sample_keys()) == (SAMPLES[name], scanned.keys)
    images = {name: [rgb(each) for each in scanned[name]] for name, it in data.fields.items() if it.kind == "image"}
    check(data, scanned.values | images)


def test_the_damaged_real_files_say_what_is_wrong(feed):
    with pytest.raises(DataError, match="line 12"):
        feed.register(making.sample("filelist-missing-labels/image_list.txt"))
    with pytest.raises(DataError, match=r"broken\.lmdb.*Truncated"):
        feed.register(making.sample("lmdb-ocr-mmocr/broken.lmdb"))[0]


def write_parquets(folder, *tables):
    for number, table in enumerate(tables):
        pq.write_table(pa.table(table), folder / f"part-{number}.parquet")
    return folder


def write_tfrecords(folder, *shards):
    for number, records in enumerate(shards):
        (folder / f"part-{number}.tfrecord").write_bytes(framed(map(example, records)))
    return folder


def generated(layout, folder, labels):
    """Writes one layout, and gives its path, its options and what it holds."""
    files, path = [png(label) for label in labels], folder / "data"
    pairs, planes = list(zip(files, labels, strict=True)), [rgb(each) for each in files]
    classified, rows = {"image": planes, "label": labels}, [np.arange(label, dtype="u2") for label in labels]
    values = {
        "datum": [datum(plane, label) for plane, label in zip(planes, labels, strict=True)],
        "encoded": [datum(*pair) for pair in pairs],
        "floats": [datum(plane.astype("f4"), label) for plane, label in zip(planes, labels, strict=True)],
        "caffe2": [
            field(1, field(2, 4) + field(6, file)) + field(1, field(2, 2) + field(4, bytes([n]))) for file, n in pairs
        ],
        "pickle": map(pickle.dumps, pairs),
        "msgpack": map(msgpack.packb, pairs),
    }
    columns = {"flag": np.array(labels) > 1, "half": np.array(labels, "f2"), "text": ["é" * n for n in labels]}
    match layout:
        case "plain":
            return write_plain(path, rows), {"dtype": "uint16"}, {"value": rows}
        case "imagefolder" | "filelist":
            path.mkdir(exist_ok=True)
            for number, file in enumerate(files):
                (path / f"{number} é.png").write_bytes(file)
            (path / "list.txt").write_text("".join(f"{number} é.png {n}\r\n" for number, n in enumerate(labels)))
            return (path, {}, {"image": planes}) if layout == "imagefolder" else (path / "list.txt", {}, classified)
        case "tar" | "tgz":
            members = [
                (f"{i}.{end}", part) for i, (a, n) in enumerate(pairs) for end, part in (("png", a), ("cls", b"%d" % n))
            ]
            return write_tar(folder / f"data.{layout}", members), {}, {"png": planes, "cls": labels}
        case "savez" | "savez_compressed":
            getattr(np, layout)(folder / "data.npz", **columns)
            return folder / "data.npz", {}, columns
        case "megatron":
            return making.write_megatron(path, rows, "uint16", 8), {}, {"tokens": rows}
        case "llm.c":
            tokens = np.repeat(np.array(labels, "u2"), 4)
            return making.write_llmc(folder / "data.bin", tokens), {"length": 4}, {"tokens": tokens.reshape(-1, 4)}
        case "tfrecord":
            return write_tfrecords(folder, [{"image": [a], "label": [n]} for a, n in pairs], []), {}, classified
        case "parquet":
            return write_parquets(folder, columns | {"rows": rows}), {}, columns | {"rows": rows}
        case "arrow":
            table = pa.table(columns | {"rows": rows})
            with pa.ipc.new_stream(str(path), table.schema) as stream:
                stream.write(table)
            return path, {}, columns | {"rows": rows}
    return write_lmdb(path, enumerate(values[layout])), {}, classified


@pytest.mark.parametrize(
    "layout",
    [
        *("datum", "encoded", "floats", "caffe2", "pickle", "msgpack", "plain", "imagefolder", "filelist", "tar"),
        *("tgz", "savez", "savez_compressed", "megatron", "llm.c", "tfrecord", "parquet", "arrow"),
    ],
)
def test_a_layout_is_served_and_a_change_is_noticed_until_it_is_registered_again(feed, tmp_path, layout):
    path, options, _ = generated(layout, tmp_path, [1, 2, 0])
    old = feed.register(path, layout, **options)
    old.get([0, 1, 2])
    _, _, expected = generated(layout, tmp_path, [2, 0, 1])
    with pytest.raises(DataError, match="register"):
        old.get([0, 1, 2])
    check(feed.register(path, layout, **options), expected)


def test_a_hugging_face_folder_keeps_nesting_audio_and_unlabelled_rows(feed, tmp_path):
    datasets = pytest.importorskip("datasets")
    columns = {"label": [1, -1], "answer": [{"start": [3], "text": ["a"]}, {"start": [], "text": []}]}
    audio = [{"bytes": each, "path": None} for each in (b"RIFF1", b"RIFF2")]
    written = datasets.Dataset.from_dict(columns | {"audio": audio}).cast_column("audio", datasets.Audio(decode=False))
    written.cast_column("label", datasets.ClassLabel(names=["no", "yes"])).save_to_disk(tmp_path, num_shards=2)
    data = feed.register(tmp_path, "hub")
    assert data.classes == ["no", "yes"]
    texts = [json.dumps(["a"]), "[]"]
    check(data, {"label": [1, -1], "answer.start": [[3], []], "answer.text": texts, "audio": [b"RIFF1", b"RIFF2"]})


@pytest.mark.parametrize("raw", [1, 40])
def test_raw_and_encoded_datums_may_be_mixed(feed, tmp_path, raw):
    planes = np.random.default_rng(0).integers(0, 256, (raw, 3, 2, 4), np.uint8)
    values = [datum(each, 1) for each in planes]
    values[1:1] = [datum(png(7), 1)] * (1 if raw > 1 else 3)
    images = [each[::-1] for each in planes]
    images[1:1] = [rgb(png(7))] * (len(values) - raw)
    data = feed.register(write_lmdb(tmp_path / "mixed", enumerate(values)), f"mixed-{raw}", channels="bgr")
    check(data, {"image": images, "label": [1] * len(values)})


def test_a_field_that_a_whole_shard_lacks_is_bad_there_and_counted_over_all(feed, tmp_path, caplog):
    write_parquets(tmp_path, {"n": [0], "text": [None]}, {"n": [1, 2], "text": ["a", None]}, {"n": [3]})
    data = feed.register(tmp_path, "lacking")
    assert "1 of 4 samples have a missing or damaged 'text'" in caplog.text
    assert "2 of 4 samples have a null 'text'" in caplog.text
    assert data.column("n").tolist() == [0, 1, 2, 3]
    assert data.get(range(4), on_error="mask").valid.tolist() == [True, True, True, False]
    with pytest.raises(DataError, match=r"part-2\.parquet.*no sample of its source has this field"):
        data[3]


def test_shards_whose_images_differ_in_extension_are_served_as_one_field(feed, tmp_path):
    for n, extension in enumerate(("png", "jpg")):
        write_tar(tmp_path / f"{n}.tar", [(f"{n}.{extension}", png(n))])
    check(feed.register(tmp_path, "extensions"), {"jpg": [rgb(png(0)), rgb(png(1))]})


def test_a_shard_of_empty_lists_takes_the_type_of_the_others(feed, tmp_path):
    check(feed.register(write_tfrecords(tmp_path, [{"f": []}], [{"f": [0.5, 1.5]}]), "empty"), {"f": [[], [0.5, 1.5]]})


def test_shards_whose_strings_would_be_served_in_two_ways_are_refused(tmp_path):
    write_tfrecords(tmp_path, [{"names": [b"a"]}], [{"names": [b"a", b"b"]}])
    with pytest.raises(DataError, match=r"as bytes, but .* as tf\.train\.Feature; pass lists="):
        scan(tmp_path)
    assert scan(tmp_path, lists=["names"])["names"] == [making.feature([b"a"]), making.feature([b"a", b"b"])]


def test_the_room_that_is_told_is_that_of_all_shards(tmp_path):
    for number in range(3):
        write_tar(tmp_path / f"{number}.tgz", [("a.txt", bytes(1_000_000))])
    assert scan(tmp_path).notes[0].endswith("takes 3.0 MB")


def test_a_tar_that_was_not_sorted_and_has_a_readme_gives_whole_samples(tmp_path):
    members = [("b.cls", b"2"), ("README.md", b"#"), ("a.txt", b"x"), ("b.txt", b"y"), ("a.cls", b"1")]
    scanned = scan(write_tar(tmp_path / "a.tar", members))
    assert (scanned.keys, scanned.values) == (["b", "a"], {"cls": [2, 1], "txt": ["y", "x"]})


def test_a_class_may_be_named_like_a_lock_file(tmp_path):
    scanned = scan(write_images(tmp_path, ["door/1.png", "door-lock/1.png", "key/1.png"]))
    assert (scanned.fields["label"].classes, scanned["label"]) == (["door", "door-lock", "key"], [0, 1, 2])


def test_a_number_that_all_arrays_have_in_their_names_does_not_make_them_samples(tmp_path):
    np.save(tmp_path / "cifar10_images.npy", np.zeros((3, 2)))
    np.save(tmp_path / "cifar10_labels.npy", np.arange(3))
    assert scan(tmp_path)["cifar10_labels"] == [0, 1, 2]


def test_a_file_that_shrinks_under_the_scan_of_a_plugin_format_is_an_error_and_the_worker_lives(tmp_path):
    (tmp_path / "data").write_bytes(os.urandom(1 << 16))
    np.save(tmp_path / "sound.npy", np.arange(3))
    with shardfeed.local(plugins=["tests.formats.shrinking"]) as feed:
        with pytest.raises(DataError, match="changed while it was being scanned"):
            feed.register(tmp_path / "data", format="shrinking")
        assert feed.register(tmp_path / "sound.npy")[2] == {"value": 2}
