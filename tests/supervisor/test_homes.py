"""`local()` and `serve` on a home that is read-only, moved, copied or wiped."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shardfeed
import shardfeed_services
from tests.support.cluster import SHARDFEED
from tests.support.running import family

SERVE = [*SHARDFEED, "serve", "--port", 0, "--http-port", 0, "--json", "--root", "data"]


def read_only(*folders):
    """A prefix for a command. Permissions would not stop root, so this mounts each folder over itself."""
    mount = 'while [ "$1" != -- ]; do mount --bind -o ro "$1" "$1" || exit; shift; done; shift; exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "read-only", *map(str, folders), "--"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount folders in a namespace of its own")
    return prefix


def content(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_numba_caches_in_a_private_folder_when_nothing_else_is_writable(launch, tmp_path, scratch):
    (user := tmp_path / "user").mkdir()
    script = (
        "from shardfeed_services.runtime.numba_cache import ensure_numba_cache; ensure_numba_cache()\n"
        "import shardfeed_services.worker.transforms.image.pixels as it; print(it._mirror_rgb.stats.cache_path)"
    )
    prefix = read_only(user, Path(shardfeed_services.__file__).parent)
    python = launch(*prefix, sys.executable, "-c", script, HOME=user, XDG_CACHE_HOME=user, NUMBA_CACHE_DIR="")
    folder = Path(python.communicate()[0].strip()).parent
    assert folder.parent == scratch
    assert folder.stat().st_mode & 0o077 == 0


def test_serve_keeps_its_views_when_its_home_is_moved_copied_or_read_only(launch, tmp_path, numbers):
    first, moved, copy = tmp_path / "first", tmp_path / "moved", tmp_path / "copy"

    def start(home, *prefix):
        server = launch(*prefix, *SERVE, SHARDFEED_HOME=home)
        address = json.loads(server.stdout.readline())["address"]
        return server, shardfeed.connect(address, (home / "token").read_text().strip())

    def stop(server, feed):
        feed.close()
        assert family(server)
        server.terminate()
        assert server.wait(60) == 0

    server, feed = start(first)
    feed.register(numbers).select([7, 3]).save("two")
    stop(server, feed)
    first.rename(moved)
    subprocess.run(["cp", "-a", moved, copy], check=True)
    shutil.rmtree(moved)
    before = content(copy)

    server, feed = start(copy, *read_only(copy))
    assert len(feed.dataset("two")) == 2
    with pytest.raises(shardfeed.AccessError, match=r"save the view 'one'.*read-only"):
        feed.dataset("two")[:1].save("one")
    with pytest.raises(shardfeed.AccessError, match=r"record the split.*read-only"):
        feed.dataset("two").split([0.5, 0.5])
    stop(server, feed)
    assert content(copy) == before


def test_serve_on_an_empty_read_only_home_asks_for_a_token(launch, tmp_path):
    (home := tmp_path / "home").mkdir()
    server = launch(*read_only(home), *SHARDFEED, "serve", stderr=subprocess.PIPE, SHARDFEED_HOME=home)
    assert server.communicate()[1] == (
        f"error: {home} is read-only and holds no token; set SHARDFEED_TOKEN, or SHARDFEED_HOME to a writable folder\n"
    )


def test_local_reads_data_and_old_splits_on_a_read_only_home_and_refuses_a_new_split(launch, tmp_path, numbers):
    script = """
import shardfeed

with shardfeed.local() as feed:
    data = feed.register("data/numbers.npy")
    print(sum(int(batch["value"].sum()) for part in data.split([0.5, 0.5]) for batch in part.loader(8)))
    try:
        data[: int(input())].split([0.5, 0.5])
    except shardfeed.AccessError as error:
        print(error)
"""
    home, total = tmp_path / "home", f"{4 * sum(range(101))}\n"
    assert launch(sys.executable, "-c", script, SHARDFEED_HOME=home).communicate("50\n")[0] == total
    output, _ = launch(*read_only(home), sys.executable, "-c", script, SHARDFEED_HOME=home).communicate("60\n")
    assert output == f"{total}splits cannot be recorded under {home / 'splits'}: Read-only file system\n"
