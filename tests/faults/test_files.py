"""Files that differ between workers, or change under them."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shardfeed
from tests.faults.rig import TRANSPORTS, require
from tests.support.cluster import wait_until
from tests.support.corpus import digest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux workers outlive a bus error")
@pytest.mark.parametrize("put_back", [False, True])
def test_a_file_that_is_cut_short_in_the_middle_of_a_read_kills_no_worker(rig, gate, put_back):
    """Putting it back as it was hides the change, which is how a disk or mount looks that fails for a while."""
    path, images, _ = rig.corpus.datums(300, (3, 64, 64))
    file, ids = path / "data.mdb", np.arange(300)
    content, status = file.read_bytes(), file.stat()
    with ThreadPoolExecutor() as pool, rig.connect() as feed:
        data = feed.register(path)
        gate.close()
        reading = pool.submit(data.get, ids, transform={"image": [gate.operation]})
        gate.wait_for_request()
        os.truncate(file, 4096)
        if put_back:
            gate.hold_blank_rows()
            with file.open("r+b") as restored:
                restored.write(content)
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        gate.open()
        if put_back:
            np.testing.assert_array_equal(reading.result()["image"], images)
        else:
            with pytest.raises(shardfeed.DataError, match=str(file)):
                reading.result()
    assert all(worker.alive for worker in rig.workers)


def test_workers_with_files_of_their_own_serve_one_shuffle_and_a_lost_one_is_named_or_waited_for(rig):
    rows = np.arange(24_000).reshape(8000, 3)
    paths = [rig.roots[0].parent / "a-private" / "rows.npy", rig.roots[0] / "rows.npy"]
    paths[0].parent.mkdir()
    for path, part in zip(paths, (rows[:3000], rows[3000:]), strict=True):
        np.save(path, part)
    np.save(whole := rig.corpus.path(".npy"), rows)
    with ThreadPoolExecutor() as pool, rig.extra_worker(roots=[paths[0].parent]) as only, rig.connect() as feed:
        data = feed.register(paths, "spread")
        expected = list(map(digest, feed.register(whole).loader(8, epoch=0)))
        epochs = [iter(data.loader(8, epoch=0, transport=transport)) for transport in TRANSPORTS]
        assert [digest(next(epoch)) for epoch in epochs] == expected[:1] * 2
        only.kill()
        rests = [pool.submit(list, map(digest, epoch)) for epoch in epochs]
        with pytest.raises(shardfeed.UnavailableError, match=rf"shard \d+ of dataset 'spread' .* in {paths[0]}\)"):
            data.get([7999, 0], timeout=2)
        np.testing.assert_array_equal(data.get([7999])["value"], rows[7999:])
        only.start()
        assert [rest.result() for rest in rests] == [expected[1:]] * 2


def test_a_full_index_disk_is_named_and_the_worker_reads_on(rig, tmp_path):
    private = rig.roots[0].parent / "beside-a-full-disk"
    private.mkdir()
    mount = 'mount -t tmpfs -o size=256k tiny "$0" && exec "$@"'
    prefix = require("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, str(tmp_path))
    where = {"roots": [private], "prefix": prefix, "environment": {"SHARDFEED_HOME": str(tmp_path)}}
    small, large = (rig.corpus.sequences(count) for count in (10, 100_000))
    paths = [path.rename(private / path.name) for path, _ in (small, large)]
    with rig.extra_worker(**where), rig.connect() as feed:
        data = feed.register(paths[0], dtype="int32")
        with pytest.raises(shardfeed.ShardfeedError, match=str(tmp_path)):
            feed.register(paths[1], dtype="int32")
        np.testing.assert_array_equal(data.get([3])["value"][0], small[1][3])
        rig.send("DELETE", f"/v1/datasets/{data.name}")


def test_a_source_that_was_incomplete_when_its_worker_started_is_served_once_it_is_whole(rig):
    folder, files, images = rig.corpus.pictures(30, sides=(8, 9))
    with rig.connect() as feed:
        data = feed.register(folder)
        for worker in rig.workers:
            worker.kill()
        content = files[7].read_bytes()
        files[7].write_bytes(content[:20])
        rig.workers[0].start()
        wait_until(lambda: rig.get(f"/v1/datasets/{data.name}")["conflicts"], "the worker to see the difference")
        files[7].write_bytes(content)
        np.testing.assert_array_equal(data.get([7], timeout=60)["image"][0], images[7])


def test_files_that_come_after_their_worker_are_served_and_one_that_has_changed_is_named(rig):
    path, images, _ = rig.corpus.datums(40)
    worker, away = rig.workers[0], path.with_name("not-mounted")
    with rig.connect() as feed:
        data = feed.register(path)
        rig.workers[1].kill()
        worker.kill()
        path.rename(away)
        worker.start()
        wait_until(lambda: rig.assigned() == {worker.name}, "the worker to prepare its datasets")
        away.rename(path)
        np.testing.assert_array_equal(data.get([3], timeout=60)["image"], images[3:4])

        worker.kill()
        rig.corpus.datums(41)[0].joinpath("data.mdb").rename(path / "data.mdb")
        worker.start()
        wait_until(lambda: rig.get(f"/v1/datasets/{data.name}")["conflicts"], "the worker to see the change")
        with pytest.raises(shardfeed.UnavailableError, match=rf"on {worker.name}: {path}.* holds 41 samples"):
            data.get([3], timeout=2)
        rig.send("DELETE", f"/v1/datasets/{data.name}")
