import gc
import os
import shutil
import time
from pathlib import Path

import pytest

from shardfeed.errors import BusyError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.catalog.sweeping import UNUSED_SECONDS
from shardfeed_services.worker.formats import all_formats
from tests.catalog.toy import Scripted, Toy, write_toy
from tests.catalog.workers import register, stored_bytes
from tests.formats.scanning import read_field


def kept(tmp_path):
    shelves = (path.relative_to(tmp_path / "home/indexes").parts[1] for path in (tmp_path / "home").rglob("*.index"))
    return sorted(shelves)


def test_indexes_of_data_that_changed_or_went_do_not_pile_up_over_runs(worker, data, tmp_path):
    for run in range(3):
        register(worker(), write_toy(data / "same.toy", [bytes(run + 1)]), id=f"same-{run}")
        register(worker(), gone := write_toy(data / f"{run}.toy", [b"xyz?" * 2]), id=f"gone-{run}")
        gone.unlink()
    gc.collect()
    worker().sweep()
    assert kept(tmp_path) == ["copies", "merged", "sources"]
    Toy.scans.clear()
    register(catalog := worker(), data / "same.toy")
    assert read_field(catalog.index("d"), "value") == [bytes(3)]
    assert not Toy.scans


def test_an_index_is_kept_while_a_worker_uses_it_and_for_a_while_after(worker, data, tmp_path):
    def sweep_after(seconds):
        for path in (tmp_path / "home").rglob("*"):
            os.utime(path, (min(time.time(), path.stat().st_mtime) - seconds,) * 2)
        worker().sweep()

    register(running := worker(), write_toy(data / "a.toy", [b"x"]))
    sweep_after(2 * UNUSED_SECONDS)
    assert kept(tmp_path) == ["copies", "merged", "sources"]
    del running
    gc.collect()
    sweep_after(UNUSED_SECONDS - 600)
    assert kept(tmp_path) == ["copies", "merged", "sources"]
    sweep_after(1200)
    assert stored_bytes(tmp_path / "home") == 0


def test_a_home_that_is_wiped_as_an_entry_is_written_asks_for_another_try(worker, data, tmp_path, monkeypatch):
    def replace_after_a_wipe(path, target):
        monkeypatch.undo()
        shutil.rmtree(tmp_path / "home")
        return path.replace(target)

    catalog, path = worker(), write_toy(data / "a.toy", [b"x"])
    all_formats()
    monkeypatch.setattr(Path, "replace", replace_after_a_wipe)
    with pytest.raises(BusyError, match="was removed while the index"):
        register(catalog, path)
    assert register(catalog, path).count == 1


def test_a_restarted_scan_leaves_nothing_of_its_first_try(worker, data, tmp_path):
    def script(path, out):
        first = out.field(pb.Field(name="value", kind=pb.Field.BYTES))
        first.store([bytes(n % 7) for n in range(200_000)])
        out.restart()
        out.field(pb.Field(name="value", kind=pb.Field.BYTES)).store_one(b"x")

    Scripted.script = script
    register(worker(), write_toy(data / "a.toy", []), "scripted")
    assert stored_bytes(tmp_path / "home") < 3000
