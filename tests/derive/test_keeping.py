"""How long a worker keeps pieces."""

import pytest

from shardfeed.v1.dataset_pb2 import Dataset, Field
from shardfeed_services.worker.catalog import sweeping
from shardfeed_services.worker.catalog.store import IndexStore, summary
from shardfeed_services.worker.storage.roots import Roots

HELD, LOOSE = "a" * 32, "b" * 32


def make(store, name):
    return store.pieces.make(name, "derived", 2, lambda out: out.field(Field(name="n", dtype="int8")).store([1, 2]))


def test_pieces_stay_while_held_or_lately_used(tmp_path, monkeypatch):
    store = IndexStore(tmp_path, Roots([]))
    index, _ = make(store, HELD), make(store, LOOSE)
    store.merge(Dataset(id="d", sources=[index.source], fields=index.source.fields), {0: summary(index)})
    sweeping.sweep(store)
    assert store.pieces.open(LOOSE)
    monkeypatch.setattr(sweeping, "UNUSED_SECONDS", -1)
    sweeping.sweep(store)
    assert store.entries.keys("pieces") == [f"pieces/{HELD}"]
    sweeping.delete(store, "d")
    assert store.entries.keys("pieces") == []


def test_a_name_cannot_be_a_path(tmp_path):
    with pytest.raises(ValueError, match="32 hex digits"):
        make(IndexStore(tmp_path, Roots([])), "../sources/" + HELD)
