"""The main job, run from an installed package and away from the checkout."""

import subprocess

import lmdb
import pytest

from tests.support.installing import build_wheel, copy_sources, install

MAIN_JOB = """
import sys
import shardfeed, shardfeed_services

assert shardfeed.__file__.startswith(sys.prefix) and shardfeed_services.__file__.startswith(sys.prefix)
with shardfeed.local() as feed:
    data = feed.register("rows", dtype="uint8", shape=[3])
    print(sorted(row for batch in data.loader(4) for row in batch["value"].tolist()))
"""


def repository_url(sources, _):
    git = ["git", "-C", sources, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Add the sources"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return f"git+{sources.as_uri()}"


@pytest.mark.parametrize("package", [build_wheel, repository_url])
def test_the_installed_package_runs_the_main_job(launch, tmp_path, package):
    programs = install(tmp_path / "environment", package(copy_sources(tmp_path / "sources"), tmp_path / "dist"))
    with lmdb.open(str(tmp_path / "rows")) as database, database.begin(write=True) as transaction:
        for number in range(11):
            transaction.put(b"%d" % number, bytes([number] * 3))
    helper = launch(programs / "shardfeed", "--help")
    output, _ = launch(programs / "python", "-c", MAIN_JOB).communicate()
    assert output == f"{[[number] * 3 for number in range(11)]}\n"
    assert "coordinator" in helper.communicate()[0]
