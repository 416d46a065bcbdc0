import itertools
import os

import numpy as np
import pytest

from shardfeed.errors import AccessError, DataError, LimitError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.index.records import Located, Records
from tests.catalog.toy import Scripted, write_toy
from tests.formats.scanning import Bad, scan


def plain(values):
    return [value.tolist() if isinstance(value, np.ndarray) else value for value in values]


@pytest.mark.parametrize("seed", range(6))
def test_any_mixture_of_calls_reads_back_across_sources(tmp_path, seed):
    random = np.random.default_rng(seed)
    expected = []

    def script(path, out):
        data = path.read_bytes()
        field = out.field(pb.Field(name="v", dtype="uint8", shape=[-1]))
        number, _ = out.file(path)
        with out.unpack([data[::-1]]) as unpacked:
            pass
        for call in random.integers(6, size=random.choice([1, 3, 150])):
            offsets, sizes = random.integers(100, size=(2, random.integers(1, 30))).tolist()
            values = [list(data[at : at + size]) for at, size in zip(offsets, sizes, strict=True)]
            if call == 0:
                field.locate(number, offsets, sizes)
            elif call == 1:
                field.store(np.array(list(itertools.chain(*values)), np.uint8), sizes)
            elif call == 2:
                field.store(values)
            elif call == 3:
                field.stride(number, offsets[0], len(sizes), 4, step=3)
                values = [list(data[offsets[0] + 3 * row :][:4]) for row in range(len(sizes))]
            elif call == 4:
                field.locate_one(unpacked.number, offsets[0], sizes[0])
                values = [list(data[::-1][offsets[0] :][: sizes[0]])]
            else:
                field.bad(f"cause {offsets[0]}", len(sizes))
                values = [Bad(f"cause {offsets[0]}")] * len(sizes)
            expected.extend(values)

    Scripted.script = script
    for number in range(4):
        (tmp_path / f"part-{number}").write_bytes(random.bytes(256))
    assert plain(scan(tmp_path / "part-*", "scripted")["v"]) == expected


def test_a_sample_past_the_end_of_its_file_is_refused(tmp_path):
    path = write_toy(tmp_path / "a.toy", [b"abc", b"defgh"])
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(DataError, match=r"a\.toy is truncated"):
        scan(path)


def test_a_file_that_changes_during_its_scan_is_refused(scripted):
    def script(path, out):
        with out.open(path) as file:
            out.field(pb.Field(name="v", dtype="uint8")).stride(file.number, 0, 4)
        path.write_bytes(bytes(300))

    with pytest.raises(DataError, match="changed while it was being scanned"):
        scripted(script)


@pytest.mark.parametrize("entry", ["../other", "link", "up/other", ".."])
def test_a_listed_file_cannot_leave_the_roots(scripted, tmp_path, entry):
    (tmp_path / "link").symlink_to(tmp_path.parent / "other")
    (tmp_path / "up").symlink_to(tmp_path.parent)
    with pytest.raises(AccessError):
        scripted(lambda path, out: out.file(entry))


def test_expansion_past_the_limit_is_refused_unless_the_limit_is_raised(scripted):
    def script(path, out):
        out.file(path)
        out.expect(1 << 30)
        out.field(pb.Field(name="v", dtype="uint8")).store([1])

    with pytest.raises(LimitError, match="max_expansion"):
        scripted(script)
    assert len(scripted(script, max_expansion=1e7)) == 1


def test_an_unknown_option_is_refused(tmp_path):
    with pytest.raises(ValueError, match="toy has no option 'colour'"):
        scan(write_toy(tmp_path / "a.toy", [b"x"]), colour="red")


def test_records_infer_their_schema(scripted):
    jpeg = b"\xff\xd8\xff\xe0 picture"

    def script(path, out):
        number, _ = out.file(path)
        with Records(out) as records:
            records.add({"image": b"torn", "n": 1, "ids": [], "meta": {"tags": []}, "none": None}, "a")
            records.add(
                {"image": jpeg, "n": 0.5, "ids": [1, 2], "meta": {"tags": ["x"]}, "late": Located(number, 2, 2)}, "b"
            )
            records.add({"image": jpeg, "n": "word", "ids": np.array([3], np.int8)}, "c")
            records.bad("unreadable", "d")

    found = scripted(script)
    missing, unreadable = Bad("the sample has no such field"), Bad("unreadable")
    assert found.keys == ["a", "b", "c", "d"]
    assert found.fields["image"].kind == pb.Field.IMAGE
    assert {name: plain(values) for name, values in found.values.items()} == {
        "image": [b"torn", jpeg, jpeg, unreadable],
        "n": [1.0, 0.5, Bad("it is text, but in earlier samples float64 in 0 dimensions"), unreadable],
        "ids": [[], [1, 2], [3], unreadable],
        "meta.tags": ["[]", '["x"]', missing, unreadable],
        "late": [missing, b"\2\3", missing, unreadable],
    }


def test_sources_with_other_schemas_are_refused_by_name(tmp_path):
    Scripted.script = lambda path, out: out.field(pb.Field(name="v", dtype=path.name)).store([1])
    for name in ("int8", "uint64"):
        (tmp_path / name).write_bytes(b"x")
    with pytest.raises(DataError, match=r"/int8 has 'v' as int8.*/uint64 has it as uint64"):
        scan(tmp_path / "*int*", "scripted")


def test_the_fingerprint_is_pinned_and_follows_content_alone(tmp_path):
    values = [b"one", b"two", b"three"]
    first = scan(write_toy(tmp_path / "a.toy", values)).fingerprint
    assert first == "d708a017e4c2283d507cfdd4c7f39439"
    assert scan(write_toy(tmp_path / "other/b.toy", values, gap=5)).fingerprint == first
    assert scan(write_toy(tmp_path / "c.toy", [b"one", b"twO", b"three"])).fingerprint != first
    assert scan(write_toy(tmp_path / "d.toy", [b"onet", b"wo", b"three"])).fingerprint != first
    assert scan(write_toy(tmp_path / "e.toy", values, labels=[0, 1, 3])).fingerprint != first


def test_ranges_that_are_close_far_long_or_out_of_order_hash_as_their_bytes(tmp_path):
    random = np.random.default_rng(0)
    data = random.bytes(8 << 20)
    sizes = random.choice([0, 1, 700, 9000], 600)
    sizes[[100, 101, 400]] = 300_000, 1_100_000, 260_000
    offsets = np.abs((sizes + random.choice([0, 0, 3, 512, 512, 9000, -900], 600)).cumsum() - sizes)
    (path := tmp_path / "data").write_bytes(data)

    def fingerprint(add):
        Scripted.script = lambda path, out: add(out.field(pb.Field(name="v", kind=pb.Field.BYTES)), out.file(path)[0])
        return scan(path, "scripted").fingerprint

    values = [data[at : at + size] for at, size in zip(offsets, sizes, strict=True)]
    stored = fingerprint(lambda field, _: field.store(values))
    assert fingerprint(lambda field, file: field.locate(file, offsets, sizes)) == stored


def test_the_fingerprint_does_not_depend_on_how_samples_were_written(scripted):
    def at_once(path, out):
        out.field(pb.Field(name="v", dtype="uint8", shape=[2])).stride(out.file(path)[0], 0, 100)

    def singly(path, out):
        field, number = out.field(pb.Field(name="v", dtype="uint8", shape=[-1])), out.file(path)[0]
        for row in range(100):
            field.locate_one(number, 2 * row, 2)

    assert scripted(at_once).fingerprint == scripted(singly).fingerprint
