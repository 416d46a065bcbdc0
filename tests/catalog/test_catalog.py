import os
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from shardfeed.errors import LimitError, UnavailableError
from shardfeed.v1 import catalog_pb2
from shardfeed.v1 import dataset_pb2 as pb
from tests.catalog.toy import Scripted, Toy, write_toy
from tests.catalog.workers import delete, register, served, stored_bytes
from tests.formats.scanning import Bad, read_field


def test_an_index_survives_a_restart_and_a_damaged_one_is_rebuilt(worker, data, tmp_path):
    dataset = register(worker(), write_toy(data / "a.toy", [b"x", b"yz"]))
    restarted = worker()
    with pytest.raises(UnavailableError, match="not prepared"):
        restarted.index("d")
    restarted.prepare(dataset, [])
    assert len(Toy.scans) == 1
    for manifest in (tmp_path / "home").rglob("*.index"):
        manifest.write_bytes(manifest.read_bytes()[:-1])
    restarted.prepare(dataset, [])
    assert len(Toy.scans) == 2
    assert read_field(restarted.index("d"), "value") == [b"x", b"yz"]
    assert os.listdir(data) == ["a.toy"]


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_home_that_is_moved_or_copied_needs_nothing_of_its_old_place(worker, data, tmp_path, move):
    dataset = register(worker(), write_toy(data / "a.toy", [bytes(row % 3) for row in range(40_000)]))
    move(tmp_path / "home", tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "home", ignore_errors=True)
    (catalog := worker("elsewhere")).prepare(dataset, [])
    assert read_field(catalog.index("d"), "label", [39_999]) == [39_999]
    assert len(Toy.scans) == 1


def test_workers_with_one_home_scan_once(worker, data):
    path = write_toy(data / "a.toy", [b"x"] * 5000)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: register(worker(), path).fingerprint, range(4)))) == 1
    assert len(Toy.scans) == 1


def test_a_peer_copies_the_index_with_its_large_blobs(worker, data, tmp_path):
    values = [bytes([row % 251]) * (row % 7) for row in range(40_000)]
    first, second = worker(), worker("other home")
    dataset = register(first, write_toy(data / "a.toy", values))
    with served(worker("empty home")) as ignorant, served(first) as peer:
        assert second.prepare(dataset, [ignorant, peer]).sources == [0]
    delete(first, "d")
    assert len(Toy.scans) == 1
    ids = [0, 6, 20_001, 39_999]
    assert read_field(second.index("d"), "value", ids) == [values[id] for id in ids]
    assert read_field(second.index("d"), "label", ids) == ids
    assert stored_bytes(tmp_path / "other home") < 40 * len(values)


def test_the_same_content_in_another_layout_is_held_and_other_content_is_a_conflict(worker, data):
    dataset = register(worker(), write_toy(data / "a.toy", [b"x", b"y"]))
    other = worker("other home")
    write_toy(data / "a.toy", [b"x", b"y"], gap=3)
    assert other.prepare(dataset, []).sources == [0]
    assert read_field(other.index("d"), "value") == [b"x", b"y"]
    write_toy(data / "a.toy", [b"x", b"z"])
    holding = other.prepare(dataset, [])
    assert not holding.sources
    assert "a.toy holds 2 samples with the fingerprint" in holding.conflicts[0]
    with pytest.raises(UnavailableError, match=r"a\.toy"):
        other.index("d").locate("value", np.array([0]))


def test_a_worker_reads_the_sources_that_it_has(worker, data):
    write_toy(data / "a/0.toy", [b"a0", b"a1"])
    write_toy(data / "b/0.toy", [])
    write_toy(data / "b/1.toy", [b"b0", b"b1"], labels=[7, 9])
    dataset = register(worker(), data)
    partial = worker(root="data/b")
    assert partial.prepare(dataset, []) == catalog_pb2.Holding(dataset="d", sources=[1, 2])
    index = partial.index("d")
    assert read_field(index, "label", [3, 2]) == [9, 7]
    assert index.keys(np.array([3])) == ["1.toy:1"]
    with pytest.raises(UnavailableError, match=r"a/0\.toy"):
        index.locate("label", np.array([2, 1]))
    for id in (-1, 4):
        with pytest.raises(ValueError, match=f"no sample {id};"):
            index.locate("label", np.array([2, id]))


def test_a_billion_samples_take_no_room_and_a_change_between_the_hashed_ones_is_noticed(worker, data, tmp_path):
    def script(path, out):
        out.field(pb.Field(name="v", dtype="uint8", shape=[4])).stride(out.file(path)[0], 0, 10**9)

    Scripted.script = script
    with (data / "sparse").open("wb") as stream:
        stream.truncate(4 * 10**9)
    os.utime(data / "sparse", ns=(0, 0))
    catalog = worker()
    dataset = register(catalog, data / "sparse", "scripted")
    assert catalog.index("d").locate("v", np.array([10**9 - 1])).offsets.tolist() == [4 * 10**9 - 4]
    assert stored_bytes(tmp_path / "home") < 4096
    with (data / "sparse").open("r+b") as stream:
        stream.seek(400)
        stream.write(b"new")
    assert catalog.ListSources(dataset.origin, None).sources[0].stamp != dataset.sources[0].stamp
    newer = register(catalog, data / "sparse", "scripted", id="newer")
    assert newer.fingerprint == dataset.fingerprint
    assert catalog.prepare(newer, []).sources == [0]
    assert not worker().prepare(dataset, []).sources


def test_a_missing_listed_file_is_a_bad_sample_and_its_arrival_is_noticed(worker, data):
    def script(path, out):
        field = out.field(pb.Field(name="v", kind=pb.Field.BYTES))
        with out.open(path) as file:
            for name in file.stream.read().decode().split():
                field.locate_one(found[0], 0, found[1]) if (found := out.file(name)) else field.bad("no file")

    Scripted.script = script
    (data / "list").write_text("a b")
    (data / "a").write_text("first")
    catalog = worker()
    dataset = register(catalog, data / "list", "scripted")
    assert read_field(index := catalog.index("d"), "v") == [b"first", Bad("no file")]
    assert [index.file(number).path for number in index.witnesses(np.array([0]))] == [str(data / "list")]
    assert catalog.ListSources(dataset.origin, None).sources[0].stamp == dataset.sources[0].stamp
    (data / "b").write_text("second")
    assert not catalog.ListSources(dataset.origin, None).sources[0].stamp
    assert register(catalog, data / "list", "scripted", id="newer").sources[0].stamp != dataset.sources[0].stamp
    assert read_field(catalog.index("newer"), "v") == [b"first", b"second"]


def test_many_sources_hold_no_descriptors_and_share_one_file_of_labels(worker, data):
    for number in range(300):
        write_toy(data / f"{number}.toy", [b"%d" % number], labels=[number])
    catalog = worker()
    before = psutil.Process().num_fds()
    register(catalog, data)
    assert psutil.Process().num_fds() <= before + 1
    assert read_field(catalog.index("d"), "value") == [b"%d" % number for number in range(300)]
    assert len(set(catalog.index("d").locate("label", np.arange(300)).files)) == 1


def test_delete_keeps_what_another_dataset_uses(worker, data, tmp_path):
    shared, own = write_toy(data / "a.toy", [b"a"]), write_toy(data / "b.toy", [b"b"])
    catalog = worker()
    register(catalog, [shared, own], id="both")
    one = register(catalog, shared, id="one")
    delete(catalog, "both")
    assert [holding.dataset for holding in catalog.holdings()] == ["one"]
    (other := worker()).prepare(one, [])
    assert Toy.scans == [shared, own]
    delete(other, "one")
    assert read_field(catalog.index("one"), "label") == [0]
    delete(catalog, "one")
    assert stored_bytes(tmp_path / "home") == 0


def test_a_disk_with_no_room_is_a_clear_error_that_leaves_nothing(worker, data, tmp_path):
    Scripted.script = lambda path, out: out.unpack([bytes(1 << 20)] * 200)
    (data / "a").write_text("a")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, limits[1]))
    try:
        with pytest.raises(LimitError, match=r"no room in .*home.* SHARDFEED_HOME"):
            register(worker(), data / "a", "scripted")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert stored_bytes(tmp_path / "home") == 0


def test_a_peers_index_is_declined_for_a_file_that_only_looks_the_same(worker, data):
    first, path = worker(), write_toy(data / "a.toy", [b"x", b"y"], labels=[1, 2])
    dataset, before = register(first, path), path.stat()
    chunks = list(first.CopyIndex(catalog_pb2.ScanRequest(source=dataset.sources[0], origin=dataset.origin), None))
    write_toy(path, [b"x", b"y"], labels=[2, 1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with served(SimpleNamespace(CopyIndex=lambda *_: chunks)) as elsewhere:
        holding = worker("other home").prepare(dataset, [elsewhere])
    assert not holding.sources
    assert "fingerprint" in holding.conflicts[0]
