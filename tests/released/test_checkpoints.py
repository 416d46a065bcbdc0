"""Loader states that a release saved resume to the batches that it gave, on a copy of the data in another place."""

import pytest

from tests.released import cases
from tests.released.restoring import RECORDINGS, expected, recorded_part, unpack_data

SAVED = [(each, name) for each in RECORDINGS for name in expected(each)["checkpoints"]]


@pytest.fixture(scope="module")
def copies(feed, tmp_path_factory):
    return {each: cases.opener(feed, unpack_data(each, tmp_path_factory.mktemp(each.name))) for each in RECORDINGS}


@pytest.mark.parametrize(("recording", "name"), SAVED, ids=[f"{each.name}-{name}" for each, name in SAVED])
def test_a_state_resumes_to_the_same_batches(copies, recording, name):
    for saved in expected(recording)["checkpoints"][name]:
        found = cases.resumed(copies[recording], name, saved["state"], **saved["sizes"])
        assert recorded_part(found, saved["then"]) == saved["then"], (saved["stop"], saved["sizes"])
