"""A torch DataLoader around a loader or a dataset either works or is refused. It never duplicates."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

from tests.examples.launching import run
from tests.support.corpus import Corpus

torch = pytest.importorskip("torch")

LOADERS = ["directly", "unbatched", "around", "around a running one"]
ALL = list(range(22))


@pytest.fixture(scope="module")
def outcomes(feed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrapping")
    np.save(folder / "values.npy", ALL)
    script = Path(__file__).with_name("wrapping.py")
    return json.loads(
        run(folder, script, folder / "values.npy", SHARDFEED_ADDRESS=feed.address, SHARDFEED_TOKEN=feed.token)
    )


@pytest.mark.parametrize("case", ["around", "around a running one", "inside"])
def test_an_iterable_dataset_with_no_workers_gives_one_new_epoch_after_another(outcomes, case):
    first, second = outcomes[f"{case}, None"]
    assert sorted(first) == sorted(second) == ALL
    assert first != second


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        *[(f"{case}, {how}", "needs no DataLoader around it") for case in LOADERS[:2] for how in (None, "fork")],
        *[(f"{case}, fork", "cannot run in a DataLoader's worker") for case in [*LOADERS[2:], "inside"]],
        *[(f"{case}, spawn", "a loader cannot be pickled") for case in LOADERS],
        ("inside, spawn", "cannot run in a DataLoader's worker"),
    ],
)
def test_every_other_wrapping_of_a_loader_is_refused(outcomes, case, reason):
    assert reason in outcomes[case]


def test_a_dataset_is_a_map_style_dataset_unless_it_must_be_pickled(outcomes):
    assert outcomes["dataset, None"] == outcomes["dataset, fork"] == [ALL, ALL]
    assert outcomes["dataset, spawn"].startswith("TypeError")
    assert "a dataset cannot be pickled" in outcomes["dataset, spawn"]


@pytest.mark.parametrize(("kind", "options"), [("sequences", {"dtype": "int32"}), ("pictures", {}), ("datums", {})])
def test_a_batch_of_rows_is_unpadded_and_equals_the_rows_one_by_one(feed, tmp_path, kind, options):
    data = feed.register(getattr(Corpus(tmp_path, np.random.default_rng(7)), kind)(9)[0], **options)
    positions = [3, 0, -1, 3, 5]
    [rows] = torch.utils.data.DataLoader(copy.copy(data), batch_sampler=[positions], collate_fn=list)
    for row, position in zip(rows, positions, strict=True):
        assert list(row) == list(data.fields)
        for name, value in data[position].items():
            assert type(row[name]) is type(value)
            np.testing.assert_array_equal(row[name], value, strict=True)
