"""A home that a release wrote opens with all that it held. The data has the same content, in new inodes."""

import pytest

import shardfeed
from tests.released import cases
from tests.released.restoring import (
    DATA,
    HOME,
    RECORDED_MTIME_NS,
    RECORDINGS,
    SITE,
    empty_site,
    expected,
    recorded_part,
    serving,
    unpack_data,
    unpack_home,
)
from tests.support.cluster import wait_until

SITUATIONS = {"in-place": (HOME, RECORDED_MTIME_NS), "moved-and-touched": (SITE / "moved", RECORDED_MTIME_NS + 10**15)}
OVER_64_MIB = ("large", "large-part")


@pytest.fixture(
    scope="module",
    params=[(each, situation) for each in RECORDINGS for situation in SITUATIONS],
    ids=lambda param: f"{param[0].name}-{param[1]}",
)
def server(request):
    recording, (home, mtime_ns) = request.param[0], SITUATIONS[request.param[1]]
    with empty_site():
        unpack_data(recording, SITE, mtime_ns)
        unpack_home(recording, home)
        with serving(home) as server:
            server.expected, server.touched = expected(recording), mtime_ns != RECORDED_MTIME_NS
            yield server


def assert_as_recorded(server, name):
    recorded = server.expected["names"][name]
    assert recorded_part(cases.contents(server.feed.dataset(name)), recorded) == recorded, name


def test_jobs_keep_their_records(server):
    jobs = server.expected["jobs"]
    assert jobs.keys() <= {job["name"] for job in server.get("/v1/jobs")["items"]}
    for name, job in jobs.items():
        assert recorded_part(cases.job_record(server.get, name), job["record"]) == job["record"], name


def test_datasets_and_saved_views_give_the_same_batches_without_being_registered_again(server):
    for name in server.expected["names"]:
        if name not in OVER_64_MIB:
            assert_as_recorded(server, name)


def test_so_does_a_source_that_was_too_large_to_hash_whole(server):
    if server.touched:  # that release kept nothing by which to tell this from an edit, so it takes a registration
        wait_until(lambda: "register it again" in str(server.get("/v1/datasets/large")["conflicts"]))
        cases.opener(server.feed, DATA, named=True)("large")
    for name in OVER_64_MIB:
        assert_as_recorded(server, name)


def test_jobs_name_the_same_samples_for_past_and_future_steps(server):
    for name, job in server.expected["jobs"].items():
        assert recorded_part(cases.job_steps(server.get, name), job["steps"]) == job["steps"], name


def test_a_job_that_is_joined_again_keeps_the_seed_that_was_drawn_for_it(server):
    ranks = server.expected["jobs"]["drawn"]["steps"]["5"]["ranks"]
    with cases.make_loader(server.feed.dataset, cases.JOBS["drawn"], job="drawn", epoch=5, timeout=30) as loader:
        assert list(loader)[1].positions.tolist() == ranks[0]["positions"]


def test_registering_again_gives_the_same_views_and_leaves_the_saved_ones_whole(server):
    data, names = cases.opener(server.feed, DATA, named=True), server.expected["names"]
    for name in filter(names.get, cases.DATASETS | cases.VIEWS):
        assert data(name).fingerprint == names[name]["fingerprint"], name
    for name in filter(names.get, cases.VIEWS):
        assert_as_recorded(server, name)


def test_a_split_that_would_move_samples_of_a_recorded_one_is_refused(server):
    with pytest.raises(shardfeed.ConflictError, match="split"):
        server.feed.register(f"{DATA}/grown/*.npy", name="grown").split([0.5, 0.5])
