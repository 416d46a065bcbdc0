"""`local()` keeps no Redis data in its home, only its indexes and its record of splits."""

import pytest

import shardfeed
from tests.released import cases
from tests.released.restoring import DATA, HOME, RECORDINGS, SITE, empty_site, expected, unpack_data, unpack_home


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda each: each.name)
def test_a_private_cluster_gives_the_same_batches_and_remembers_splits(recording, monkeypatch):
    monkeypatch.setenv("SHARDFEED_HOME", str(HOME))
    with empty_site():
        unpack_data(recording, SITE)
        unpack_home(recording, HOME)
        with shardfeed.local() as feed:
            data = cases.opener(feed, DATA)
            for name in ("split", "zipped", "keyed-rows", "pairs", "large-part"):
                assert cases.contents(data(name)) == expected(recording)["names"][name], name
            with pytest.raises(shardfeed.ConflictError, match="split"):
                feed.register(f"{DATA}/grown-locally/*.npy").split([0.5, 0.5])
