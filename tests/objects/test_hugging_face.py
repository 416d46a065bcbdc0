"""A `datasets.Dataset` on disk is read from its own files."""

import os

import numpy as np
import pytest
from PIL import Image

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
datasets = pytest.importorskip("datasets")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    datasets.disable_progress_bars()
    folder = tmp_path_factory.mktemp("saved")
    columns = {
        "tokens": [list(range(i % 5 + 1)) for i in range(30)],
        "text": [f"row {i}" for i in range(30)],
        "label": [i % 3 for i in range(30)],
        "image": [Image.new("RGB", (4 + i % 2, 3), (i, 0, 9)) for i in range(30)],
    }
    whole = datasets.Dataset.from_dict(columns).cast_column("label", datasets.ClassLabel(names=list("abc")))
    whole.save_to_disk(folder, num_shards=3)
    return datasets.load_from_disk(folder)


CHANGES = {
    "whole": lambda it: it,
    "filter": lambda it: it.filter(lambda label: label != 1, input_columns="label"),
    "a range": lambda it: it.select(range(7, 23)).select(range(2, 15)),
    "shuffle and select": lambda it: it.select(range(12, 30)).shuffle(seed=1).select([5, 5, 1, 17]),
    "fewer columns": lambda it: it.remove_columns("image").select_columns(["text", "tokens"]),
    "map": lambda it: it.shuffle(seed=2).map(lambda label: {"twice": 2 * label}, input_columns="label"),
    "concatenation": lambda it: datasets.concatenate_datasets([it.select(range(25, 30)), it.select(range(4))]),
}


def comparable(rows):
    return [{k: (v.size, v.tobytes()) if isinstance(v, Image.Image) else v for k, v in row.items()} for row in rows]


def read(data):
    with data.loader(7, shuffle=False, epoch=0, collate_fn=comparable) as loader:
        return [row for rows in loader for row in rows]


@pytest.mark.parametrize("change", CHANGES)
def test_it_is_read_in_place_with_its_selection(feed, saved, change):
    changed = CHANGES[change](saved)
    data = feed.from_dataset(changed)
    assert read(data) == comparable(changed)
    # Only an index knows lengths.
    assert data.lengths("tokens").tolist() == [len(tokens) for tokens in changed["tokens"]]
    assert data.classes == (list("abc") if "label" in changed.column_names else [])


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it.rename_columns({"text": "words", "tokens": "numbers"}),
        lambda it: it.with_transform(lambda rows: {"label": [-label for label in rows["label"]]}),
        lambda it: it.add_column("more", np.arange(30)),
    ],
    ids=["renamed", "with_transform", "in memory"],
)
def test_one_that_its_files_do_not_describe_gives_its_own_rows(feed, saved, change):
    changed = change(saved)
    assert read(feed.from_dataset(changed)) == comparable(changed)


def test_a_streaming_one_is_refused(feed, saved):
    with pytest.raises(TypeError, match="IterableDataset is an iterable dataset"):
        feed.from_dataset(saved.to_iterable_dataset())
