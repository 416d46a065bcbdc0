"""Which files may serve a registered source. Every source here counts as large, and is sampled at its ends alone."""

import os
import shutil
import sys

import numpy as np
import pytest

from shardfeed_services.worker.catalog import digests, fingerprint, store
from shardfeed_services.worker.formats import add_formats_of, all_formats
from shardfeed_services.worker.storage.files import storage_of
from tests.catalog.toy import Toy, write_toy
from tests.catalog.workers import register, served
from tests.formats.scanning import read_field
from tests.support.corpus import Corpus

VALUES, EDITED = [b"a", b"b", b"c"], [b"a", b"B", b"c"]


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr(fingerprint, "SAMPLES", 2)
    for module in (fingerprint, store):
        monkeypatch.setattr(module, "WHOLE_BYTES", 0)
    monkeypatch.setattr(digests, "_EAGER_SECONDS", 60)


@pytest.fixture
def never_read_in_full(monkeypatch):
    monkeypatch.setattr(digests, "_take", lambda *_: None)


def put(path, values, gap=0):
    """As `rsync -a` would: a new file with the same time."""
    os.utime(copy := write_toy(path.with_name("incoming"), values, gap=gap), ns=(10**9, 10**9))
    return copy.replace(path)


@pytest.mark.parametrize("change", [os.utime, lambda path: put(path, VALUES), lambda path: path.chmod(0o600)])
def test_a_file_that_is_touched_or_copied_again_is_the_same_source(worker, data, change):
    dataset = register(worker(), path := put(data / "a.toy", VALUES))
    change(path)
    assert (catalog := worker()).prepare(dataset, []).sources == [0]
    assert read_field(catalog.index("d"), "value") == VALUES
    assert len(Toy.scans) == 1
    change(path)
    assert register(worker(), path).sources == dataset.sources


def test_an_edit_between_the_sampled_rows_is_another_source_though_it_has_the_same_times(worker, data):
    dataset = register(worker(), path := put(data / "a.toy", VALUES))
    edited = register(worker(), put(path, EDITED), id="edited")
    assert edited.fingerprint == dataset.fingerprint
    assert edited.sources[0].stamp != dataset.sources[0].stamp
    holding = worker().prepare(dataset, [])
    assert (holding.sources, holding.differs) == ([], True)
    assert "but other bytes" in holding.conflicts[0]


@pytest.mark.usefixtures("never_read_in_full")
def test_with_nothing_to_compare_it_with_only_the_registered_copy_serves(worker, data, tmp_path):
    dataset = register(worker(), path := put(data / "a.toy", VALUES))
    shutil.rmtree(tmp_path / "home")
    assert worker().prepare(dataset, []).sources == [0]
    put(path, VALUES)
    holding = worker().prepare(dataset, [])
    assert (holding.sources, holding.differs) == ([], False)
    assert "no running worker has the registered one" in holding.conflicts[0]


@pytest.mark.parametrize(("values", "held"), [(VALUES, [0]), (EDITED, [])])
def test_a_copy_is_compared_with_the_digests_that_a_peer_has(worker, data, values, held):
    dataset = register(first := worker(), path := put(data / "a.toy", VALUES))
    put(path, values)
    with served(first) as peer:
        assert worker("other home").prepare(dataset, [peer]).sources == held
    assert len(Toy.scans) == 2 - len(held)


def test_a_worker_on_shared_storage_gets_the_digests_from_a_peer_once_it_needs_them(worker, data, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(digests, "_take", lambda *_: None)
        dataset = register(first := worker(), path := put(data / "a.toy", VALUES))
    with served(first) as peer:
        (second := worker("other home")).prepare(dataset, [peer])
        first.prepare(dataset, [])
        index, number = second.index("d"), len(dataset.fields)
        before = index.file(number)
        os.utime(path)
        now, mtime_ns = index.guard.check(number, before), storage_of(before.path).modified_ns
        assert mtime_ns(now.version) == path.stat().st_mtime_ns != mtime_ns(before.version)
    assert len(Toy.scans) == 1


def test_nodes_with_one_home_and_copies_of_their_own_leave_each_others_indexes_alone(worker, data):
    """Each sees its own folder at the same path. Renaming a folder changes nothing about the files in it."""

    def switch(away, here):
        data.rename(data.with_name(away))
        data.with_name(here).rename(data)

    put(data / "a.toy", VALUES)
    write_toy(data.with_name("second") / "a.toy", [b"other", b"data"])
    dataset = register(first := worker(), data / "a.toy")
    switch("first", "second")
    register(second := worker(), data / "a.toy", id="other")
    second.sweep()
    switch("second", "first")
    assert read_field(first.index("d"), "label") == [0, 1, 2]
    assert worker().prepare(dataset, []).sources == [0]
    assert len(Toy.scans) == 2


@pytest.mark.parametrize("touched", [False, True])
def test_the_lost_index_of_a_folder_that_has_since_grown_is_made_again(worker, data, tmp_path, touched):
    folder, files, _ = Corpus(data, np.random.default_rng(0)).pictures(5)
    old = register(worker(), folder)
    shutil.copy(files[0], folder / "a" / "0.png")
    shutil.copytree(folder / "b", folder / "another class")
    for file in files * touched:
        os.utime(file)
    shutil.rmtree(next(tmp_path.glob("home/indexes/*/sources")))
    assert (catalog := worker()).prepare(old, []).sources == [0]
    assert read_field(catalog.index("d"), "image") == [file.read_bytes() for file in files]
    assert read_field(catalog.index("d"), "label") == [0, 0, 0, 1, 1]
    assert register(catalog, folder, id="grown").count == 8


def test_an_edit_of_a_scanner_or_of_what_it_imports_makes_another_index(worker, data, tmp_path, monkeypatch):
    def start_with(first_label):
        (tmp_path / "my_labels.py").write_text(f"FIRST = {first_label}\n")
        for name in ("my_format", "my_labels"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        monkeypatch.setattr("shardfeed_services.worker.formats._from_plugins", [])
        add_formats_of(__import__("my_format"))
        return worker()

    (tmp_path / "my_format.py").write_text(
        "from my_labels import FIRST\n"
        "from shardfeed.v1.dataset_pb2 import Field\n"
        "from shardfeed_services.worker.formats.base import Format\n"
        "class Mine(Format):\n"
        "    name = 'mine'\n"
        "    def recognises(self, probe, options): return False\n"
        "    def scan(self, path, options, out):\n"
        "        out.file(path)\n"
        "        out.field(Field(name='label', dtype='int64')).store([FIRST])\n"
        "FORMATS = [Mine()]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    old = register(start_with(1), path := put(data / "a.toy", VALUES), "mine", id="old")
    register(catalog := start_with(2), path, "mine", id="new")
    catalog.prepare(old, [])
    assert [read_field(catalog.index(id), "label") for id in ("old", "new")] == [[1], [2]]
    all_formats.cache_clear()
