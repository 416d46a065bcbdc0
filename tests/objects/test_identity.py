"""Which dataset objects count as the same."""

import os
import time

import numpy as np
import pytest

import shardfeed
from shardfeed import transforms as T
from shardfeed.adopt.contents import contents


@pytest.fixture
def part():
    class Part:
        """As torch's Subset."""

        def __init__(self, dataset, indices, **more):
            vars(self).update(dataset=dataset, indices=indices, **more)

        def __len__(self):
            return len(self.indices)

        def __getitem__(self, index):
            return {"x": self.dataset[self.indices[index]] * getattr(self, "scale", 1.0)}

    return Part


@pytest.mark.parametrize("name", [None, "halves"])
def test_two_parts_of_one_dataset_share_no_checkpoint(feed, part, name):
    low, high = (feed.from_dataset(part(range(8), it), name, "1").loader(2) for it in ([0, 1, 2], [3, 4, 5]))
    with low, high, pytest.raises(shardfeed.ConflictError, match="fingerprint"):
        high.load_state_dict(low.state_dict())


def test_derive_follows_the_whole_object_as_it_was_given(feed, part, tmp_path):
    note = tmp_path / "calls"

    def double(sample):
        with note.open("a") as file:
            file.write(".")
        return {"y": sample["x"] * 2}

    def derived(data):
        return data.derive([T.Map(double)], version="1").column("y").tolist()

    once = part(range(8), [1, 2], scale=1.0)
    earlier = feed.from_dataset(once, version="1")
    once.scale = 10.0
    assert derived(feed.from_dataset(once, version="1")) == [20, 40]
    assert derived(earlier) == [2, 4]
    other = feed.from_dataset(part(range(8), [3, 4]), version="1")
    assert derived(shardfeed.concat([earlier, other])) == [2, 4, 6, 8]
    calls = note.read_text()
    assert derived(other) == [6, 8]
    assert len(note.read_text()) <= len(calls) + 1  # the first sample may be tried again, to learn the fields


def test_plain_data_counts_and_what_belongs_to_the_run_does_not(part):
    def folder(root, names="ab", **more):
        files = [(os.path.join(root, name, "0.png"), label) for label, name in enumerate(names)]
        return contents(part(part(files, [0, 1], root=root, **more), np.arange(2)), selection_only=False)

    assert folder("photos") == folder("/mnt/copy", began=time.time(), _pid=7, transform=abs, cache={1: 2})
    changes = [{}, {"names": "ac"}, {"names": "ba"}, {"split": "val"}, {"offset": 3}, {"rows": np.ones(2)}]
    assert len({folder("photos", **change) for change in changes}) == len(changes)
