import os

import numpy as np
import pytest

import shardfeed
from tests.support.corpus import digest


def test_a_corrupt_sample_raises_at_its_step_with_its_file_and_cause(feed, corpus):
    folder, files, _ = corpus.pictures(40)
    files[29].write_bytes(files[29].read_bytes()[:60])
    steps = []
    with pytest.raises(shardfeed.DataError, match=rf"sample 29 \(key 'b/0029.png' in {folder}\) has a bad 'image': \w"):
        steps.extend(batch.step for batch in feed.register(folder).loader(2, shuffle=False))
    assert steps == list(range(14))


@pytest.mark.parametrize("batch_size", [1, 4])
def test_masked_samples_become_filler_and_steps_stay_equal(feed, corpus, batch_size, caplog):
    folder, files, pixels = corpus.pictures(20)
    files[5].write_bytes(files[5].read_bytes()[:60])
    data = feed.register(folder)
    files[11].unlink()
    with data.loader(batch_size, on_error="mask") as loader:
        batches = list(loader)
        assert loader.stats().bad_samples == 2
    assert [len(batch.valid) for batch in batches] == [batch_size] * (20 // batch_size)
    assert sorted(i for batch in batches for i in batch.ids[batch.valid]) == sorted(set(range(20)) - {5, 11})
    for batch in batches:
        for image, (_, height, width), i in zip(batch["image"], batch.shapes["image"], batch.ids, strict=True):
            np.testing.assert_array_equal(image[:, :height, :width], pixels[i])
    again = data.loader(batch_size, on_error="mask", epoch=0, transport="grpc")
    assert list(map(digest, again)) == list(map(digest, batches))
    assert "0011.png cannot be read" in caplog.text
    undecoded = data.loader(batch_size, on_error="mask", decode=False)
    assert sorted(i for batch in undecoded for i in batch.ids[batch.valid]) == sorted(set(range(20)) - {11})


@pytest.mark.parametrize("batch_size", [2, 200])
def test_many_bad_samples_in_a_row_still_raise(feed, corpus, batch_size):
    data = feed.register(corpus.table(x=[[1], *[None] * 120, [2]], y=[[1, None]] * 121 + [[2]]))
    with pytest.raises(shardfeed.DataError, match="100 samples in a row are bad"):
        list(data.loader(batch_size, shuffle=False, on_error="mask"))


@pytest.mark.parametrize("change", ["truncated", "replaced", "written", "removed"])
def test_a_changed_file_is_never_served(feed, corpus, change):
    path, images, _ = corpus.datums(500)
    data, file = feed.register(path), path / "data.mdb"
    for _ in range(2):  # each worker maps it
        np.testing.assert_array_equal(data.get(np.arange(500))["image"], images)
    other, new_images, _ = corpus.datums(500)
    if change == "truncated":
        os.truncate(file, 8192)
    elif change == "replaced":
        os.replace(other / "data.mdb", file)
    elif change == "written":
        file.write_bytes((other / "data.mdb").read_bytes())
    else:
        file.unlink()
    with pytest.raises(shardfeed.DataError, match=str(file)):
        list(data.loader(50, on_error="mask"))
    if change in ("replaced", "written"):
        np.testing.assert_array_equal(feed.register(path).get(np.arange(500))["image"], new_images)


def test_a_view_with_no_good_sample_cannot_be_masked(feed, corpus):
    data = feed.register(corpus.table(x=[[1, None], [2]]))
    with pytest.raises(shardfeed.DataError, match="every sample is bad"):
        data[:1].get([0], on_error="mask")
