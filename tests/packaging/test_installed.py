"""The main job, run from an installed package and away from the checkout."""

import subprocess

import lmdb
import pytest

from tests.support.installing import build_wheel, copy_sources, install, keep_only_dependencies

MAIN_JOB = """
import sys
import shardfeed, shardfeed_services

assert shardfeed.__file__.startswith(sys.prefix) and shardfeed_services.__file__.startswith(sys.prefix)
with shardfeed.local() as feed:
    data = feed.register("rows", dtype="uint8", shape=[3])
    print(sorted(row for batch in data.loader(4) for row in batch["value"].tolist()))
"""
CLIENT_JOB = """
import importlib.util, sys
import shardfeed

assert shardfeed.__file__.startswith(sys.prefix)
assert not any(map(importlib.util.find_spec, ["shardfeed_services", "numba", "PIL", "redis"]))
with shardfeed.connect() as feed:
    data = feed.register(sys.argv[1])
    for transport in ("auto", "grpc"):
        with data.loader(8, transport=transport, job=transport) as loader:
            print(sum(int(batch["value"].sum()) for batch in loader))
try:
    shardfeed.local()
except shardfeed.ShardfeedError as error:
    print(error)
"""


@pytest.fixture(autouse=True)
def no_checkout_on_the_path(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def repository_url(sources):
    git = ["git", "-C", sources, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Add the sources"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return f"git+{sources.as_uri()}"


def installed_files(programs):
    folder = next(programs.parent.glob("lib/*/site-packages"))
    files = [
        *folder.glob("shardfeed/**/*"),
        *folder.glob("shardfeed_services/**/*"),
        *folder.glob("*/entry_points.txt"),
    ]
    return {it.relative_to(folder): it.read_bytes() for it in files if it.is_file() and it.suffix != ".pyc"}


def test_a_wheel_and_a_git_url_install_the_same_package_and_it_runs_the_main_job(launch, tmp_path):
    sources = copy_sources(tmp_path / "sources")
    from_wheel = install(tmp_path / "wheel", build_wheel(sources, tmp_path / "dist"))
    programs = install(tmp_path / "git", repository_url(sources))
    assert installed_files(programs) == installed_files(from_wheel) != {}
    with lmdb.open(str(tmp_path / "rows")) as database, database.begin(write=True) as transaction:
        for number in range(11):
            transaction.put(b"%d" % number, bytes([number] * 3))
    helper = launch(programs / "shardfeed", "--help")
    output, _ = launch(programs / "python", "-c", MAIN_JOB).communicate()
    assert output == f"{[[number] * 3 for number in range(11)]}\n"
    assert "coordinator" in helper.communicate()[0]


def test_the_client_alone_runs_a_job_with_only_the_dependencies_that_it_declares(feed, launch, tmp_path, numbers):
    programs = install(tmp_path / "environment", copy_sources(tmp_path / "sources") / "client")
    keep_only_dependencies(programs, "shardfeed-client")
    cluster = {"SHARDFEED_ADDRESS": feed.address, "SHARDFEED_TOKEN": feed.token}
    *totals, refusal = launch(programs / "python", "-c", CLIENT_JOB, numbers, **cluster).communicate()[0].splitlines()
    assert totals == [str(4 * sum(range(101)))] * 2
    assert "only its client is installed" in refusal
    assert refusal.endswith("pip install .")
