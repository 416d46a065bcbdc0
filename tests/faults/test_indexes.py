"""Data and indexes that are added to, touched, damaged or lost while workers serve them."""

import os
import shutil
import threading
import time

import numpy as np
import pytest

import shardfeed
from tests.support.cluster import wait_until

# Enough for the labels and the tables of an index to lie in files of their own.
MANY = 40_000


def parts_since(rig, before):
    return {path for worker in rig.workers for path in worker.folder.glob("home/indexes/*/*/*.parts/*")} - before


def copy_again(path):
    """The same bytes and times, in a new inode."""
    shutil.copy2(path, other := path.with_name(".incoming"))
    other.replace(path)


def write_large(path, mark=1):
    """Its fingerprint does not cover row 7."""
    rows = np.lib.format.open_memmap(other := path.with_name(".incoming"), "w+", np.uint8, (70_000, 1024))
    rows[7, 0] = mark
    rows.flush()
    os.utime(other, (1, 1))
    return other.replace(path)


def test_an_old_version_of_a_folder_that_has_grown_is_read_on_and_after_a_restart(rig):
    folder, files, images = rig.corpus.pictures(4, sides=(8, 9))
    for number in range(MANY):
        os.link(files[number % 4], folder / "b" / f"more-{number:05d}.png")
    positions = [0, 3, 4, MANY + 3]

    def check(view):
        batch = view.get(positions)
        np.testing.assert_array_equal(batch["image"], [images[0], images[3], images[0], images[3]])
        assert batch["label"].tolist() == [0, 1, 1, 1]

    with rig.connect() as feed:
        check(old := feed.register(folder)[:].save("before-it-grew"))
        shutil.copy(files[1], folder / "a" / "0.png")
        assert len(feed.register(folder)) == len(old) + 1
        check(old)
        for worker in rig.workers:
            worker.restart(wait=False)
        check(feed.dataset("before-it-grew"))
    rig.send("DELETE", f"/v1/datasets/{folder.name}?force=true")


@pytest.mark.parametrize("harm", ["zeroed", "removed"])
def test_an_index_that_is_harmed_while_it_is_served_gives_no_wrong_value_and_is_made_again(rig, harm):
    before = parts_since(rig, set())
    columns = {"label": np.arange(1, 2 * MANY), "text": ["x" * (row % 9) for row in range(1, 2 * MANY)]}
    columns["label"] += len(harm)
    path = rig.corpus.table(**columns)
    with rig.connect() as feed:
        data = feed.register(path)
        assert data[9]["label"] == columns["label"][9]
        parts = parts_since(rig, before)
        for part in parts:
            if harm == "removed":
                part.unlink()
            elif part.stat().st_size > 8192:
                with part.open("r+b") as stream:
                    os.pwrite(stream.fileno(), bytes(4096), 4096)
        assert len(parts) > 3
        assert {name: data.column(name).tolist() for name in columns} == {
            name: list(it) for name, it in columns.items()
        }
    rig.send("DELETE", f"/v1/datasets/{data.name}")


@pytest.mark.parametrize("change", [os.utime, copy_again])
def test_files_that_are_touched_or_copied_again_are_read_on_and_stay_one_version(rig, change):
    folder, files, images = rig.corpus.pictures(6, sides=(8, 9))
    large = write_large(rig.corpus.path(".npy"))
    with rig.connect() as feed:
        photos, rows = feed.register(folder), feed.register(large)
        for _ in range(2):
            for options in ({}, {"decode": False}):
                assert photos.get(range(6), on_error="mask", **options).valid.all()
            np.testing.assert_array_equal(photos.get(range(6))["image"], images)
            assert rows[7]["value"][0] == 1
            for path in (*files, large):
                change(path)
        for path, data in ((folder, photos), (large, rows)):
            assert feed.register(path).view.datasets == data.view.datasets
            rig.send("DELETE", f"/v1/datasets/{data.name}")


def test_a_large_file_with_one_other_byte_and_the_same_times_is_never_served_as_the_old_one(rig):
    path = write_large(rig.corpus.path(".npy"))
    with rig.connect() as feed:
        old = feed.register(path)[:9].save("before-the-edit")
        assert old[7]["value"][0] == 1
        write_large(path, mark=2)
        with pytest.raises(shardfeed.DataError, match=f"{path} was replaced"):
            old[7]
        assert feed.register(path)[7]["value"][0] == 2
        with pytest.raises(shardfeed.UnavailableError, match="but other bytes"):
            feed.dataset("before-the-edit").get([7], timeout=1)
    rig.send("DELETE", f"/v1/datasets/{path.name}?force=true")


@pytest.mark.parametrize("moved", ["folder", "file"])
def test_what_is_moved_out_of_the_roots_behind_a_link_is_not_read(rig, tmp_path_factory, moved):
    path, images, _ = rig.corpus.datums(5)
    subject = path if moved == "folder" else path / "data.mdb"
    with rig.connect() as feed:
        data = feed.register(path)
        np.testing.assert_array_equal(data[1]["image"], images[1])
        subject.symlink_to(inside := subject.rename(rig.corpus.path()))
        np.testing.assert_array_equal(data[1]["image"], images[1])
        subject.unlink()
        subject.symlink_to(outside := inside.rename(tmp_path_factory.mktemp("outside") / "data"))
        inside.symlink_to(outside)
        with pytest.raises(shardfeed.DataError, match="moved out of the worker's roots"):
            data[1]
    rig.send("DELETE", f"/v1/datasets/{data.name}")


def test_deleting_a_dataset_while_its_source_is_scanned_stops_no_heartbeat(rig):
    (path := rig.corpus.path()).write_text("1")
    with rig.connect() as feed:
        data = feed.register(path, format="stalling")
        path.write_text("22")
        (hold := path.with_suffix(".hold")).touch()
        scanning = threading.Thread(target=feed.register, args=[path], kwargs={"format": "stalling"})
        scanning.start()
        try:
            wait_until(lambda: hold.read_text(), "the scan to begin")
            rig.send("DELETE", f"/v1/datasets/{data.name}")
            deleted = time.monotonic()

            def last_heard():
                now = time.monotonic()
                return now - max(worker["heartbeat_age_seconds"] for worker in rig.get("/v1/workers")["items"])

            wait_until(lambda: last_heard() > deleted + 1.5, "each worker's second heartbeat since", 30)
        finally:
            hold.unlink()
            scanning.join()
