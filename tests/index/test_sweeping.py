import os
import time

import pytest

from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.index.store import UNUSED_SECONDS, Store
from shardfeed_services.worker.roots import Roots
from shardfeed_services.worker.sources import find_sources
from tests.formats.scanning import dataset_of, origin_of, read_field
from tests.index.toy import Scripted, Toy, write_toy


@pytest.fixture
def store(tmp_path):
    return lambda: Store(tmp_path / "home", Roots([tmp_path]))


def prepare(store, path):
    origin = origin_of(path)
    index = store.scan(find_sources(origin, store.roots).sources[0], origin)
    return store.merge(dataset_of(origin, [index.source], index.source.fingerprint), {0: index.token})


def kept(tmp_path):
    return sorted(path.parent.name for path in (tmp_path / "home").rglob("*.index"))


def test_indexes_of_data_that_changed_or_went_do_not_pile_up_over_runs(store, tmp_path):
    for run in range(3):
        prepare(store(), write_toy(tmp_path / "same.toy", [bytes(run + 1)]))
        prepare(store(), gone := write_toy(tmp_path / f"{run}.toy", [b"x"]))
        gone.unlink()
    store().sweep()
    assert kept(tmp_path) == ["merged", "sources"]
    Toy.scans.clear()
    assert read_field(prepare(store(), tmp_path / "same.toy"), "value") == [bytes(3)]
    assert not Toy.scans


def test_an_index_is_kept_while_a_worker_uses_it_and_for_a_while_after(store, tmp_path):
    def sweep_much_later():
        for path in (tmp_path / "home").rglob("*.*"):
            os.utime(path, (time.time() - UNUSED_SECONDS - 60,) * 2)
        store().sweep()

    running = store()
    prepare(running, write_toy(tmp_path / "a.toy", [b"x"]))
    sweep_much_later()
    assert kept(tmp_path) == ["merged", "sources"]
    del running
    sweep_much_later()
    assert kept(tmp_path) == ["merged", "sources"]
    sweep_much_later()
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file() and path.parent.name != "locks"]


def test_a_restarted_scan_leaves_nothing_of_its_first_try(store, tmp_path):
    def script(path, out):
        first = out.field(pb.Field(name="value", kind=pb.Field.BYTES))
        first.store([bytes(n % 7) for n in range(200_000)])
        out.restart()
        out.field(pb.Field(name="value", kind=pb.Field.BYTES)).store_one(b"x")

    Scripted.script = script
    path = write_toy(tmp_path / "a.toy", [])
    store().scan(pb.Source(path=str(path), format="scripted"), origin_of(path))
    assert sum(path.stat().st_size for path in (tmp_path / "home").rglob("*") if path.is_file()) < 2000
