import pytest

import shardfeed
from shardfeed.views.whole import Whole


def numbers(feed, *arguments):
    return shardfeed.Dataset(feed.cluster, Whole(feed.cluster.numbers(*arguments)))


def test_samples_have_their_number_and_the_given_identity(feed):
    first = numbers(feed, "counted", 70_000, "one")
    assert first.column("index").tolist() == list(range(70_000))
    assert first.sample_keys([5]) == ["counted:5"]
    assert numbers(feed, "counted", 70_000, "one").view.dataset.id == first.view.dataset.id
    second = numbers(feed, "counted", 70_000, "two")
    assert (second.view.dataset.version, second[9]) == (2, {"index": 9})
    assert feed.dataset("counted").fingerprint == second.fingerprint != first.fingerprint


def test_the_name_of_a_saved_view_is_not_taken(feed):
    numbers(feed, "three", 3, "")[:2].save("two-of-three")
    with pytest.raises(shardfeed.ConflictError, match="belongs to a saved view"):
        numbers(feed, "two-of-three", 3, "")
