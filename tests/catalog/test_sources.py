import os
from pathlib import Path

import pytest

from shardfeed.errors import AccessError, DataError, LimitError, NotFoundError
from shardfeed_services.worker.catalog.discovery import find_sources
from shardfeed_services.worker.storage.roots import Roots
from tests.catalog.toy import write_toy
from tests.formats.scanning import origin_of


@pytest.fixture
def root(tmp_path):
    for name in [
        "s/a-10.toy",
        "s/a-2.toy",
        "s/a-1.toy",
        "s/.a-3.toy",
        "s/.cache/a.toy",
        "s/more/b.toy",
        "o[1]{a,b}.toy",
    ]:
        write_toy(tmp_path / "root" / name, [b"x"])
    (tmp_path / "root/s/README").write_text("words")
    write_toy(tmp_path / "root-secret/c.toy", [b"x"])
    return tmp_path / "root"


def names(root, paths):
    found = find_sources(origin_of(paths), Roots([root]))
    return [str(Path(source.path).relative_to(root)) for source in found.sources]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("s", ["s/a-1.toy", "s/a-2.toy", "s/a-10.toy", "s/more/b.toy"]),
        ("s/*.toy", ["s/a-1.toy", "s/a-2.toy", "s/a-10.toy"]),
        ("**/b.toy", ["s/more/b.toy"]),
        ("s/a-{1..2}.toy", ["s/a-1.toy", "s/a-2.toy"]),
        (["s/a-10.toy", "s/more/../a-2.toy", "s/a-2.toy"], ["s/a-2.toy", "s/a-10.toy"]),
        ("s/a-1", ["s/a-1.toy"]),
        ("o[1]{a,b}.toy", ["o[1]{a,b}.toy"]),
    ],
)
def test_patterns_match_in_natural_order(root, paths, expected):
    assert names(root, paths) == expected
    assert names(root, [f"{root}/{path}" for path in ([paths] if isinstance(paths, str) else paths)]) == expected


def test_named_shards_that_are_absent_are_reported(root):
    assert find_sources(origin_of("s/a-{1..3}.toy"), Roots([root])).missing == ["s/a-3.toy"]


@pytest.mark.parametrize(
    "path",
    ["../root-secret/c.toy", "../root-secret/no", "../*/c.toy", "{s,../root-secret}", "in/link", "in", "*/*/c.toy"],
)
def test_no_path_leaves_the_roots(root, path):
    (root / "in").mkdir()
    (root / "in/link").symlink_to(root.parent / "root-secret")
    for spelling in (path, f"{root}/{path}"):
        with pytest.raises(AccessError, match="outside the worker's roots"):
            names(root, spelling)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"), (b"\1\2\3", "no known format")],
)
@pytest.mark.parametrize("path", ["s/a-5.toy", "s", "s/*.toy"])
def test_a_lost_shard_is_never_passed_over(root, path, content, message):
    (root / "s/a-5.toy").write_bytes(content)
    with pytest.raises(DataError, match=f"a-5.toy .*{message}"):
        names(root, path)


@pytest.mark.parametrize("path", ["s", "s/**/*.toy"])
def test_a_shard_past_the_limit_of_depth_is_not_passed_over(root, path):
    write_toy(root / "s" / ("d/" * 35) / "deep.toy", [b"x"])
    with pytest.raises(LimitError, match="deeper than the limit of 32"):
        names(root, path)


@pytest.mark.parametrize(("limit", "message"), [("MAX_SOURCES", "limit of 3 sources"), ("MAX_VISITED", "than 3 paths")])
def test_a_search_stops_at_its_limits(root, monkeypatch, limit, message):
    monkeypatch.setattr(f"shardfeed_services.worker.catalog.discovery.{limit}", 3)
    with pytest.raises(LimitError, match=message):
        names(root, "s")


def test_what_is_no_data_is_refused_with_its_cause(root):
    os.mkfifo(root / "pipe")
    (root / "void").mkdir()
    with pytest.raises(DataError, match="FIFO"):
        names(root, "pipe")
    with pytest.raises(DataError, match="empty folder"):
        names(root, "void")
    with pytest.raises(NotFoundError, match="nowhere does not exist"):
        names(root, "nowhere")
    with pytest.raises(LimitError, match="limit"):
        names(root, "a-{0..99999999999}")


def test_a_link_that_loops_is_followed_once(root):
    (root / "s/more/loop").symlink_to(root / "s")
    assert len(names(root, "s")) == 4


@pytest.mark.parametrize("held_out", ["test-00000-of-00001.toy", "Val.toy", "validation/0.toy"])
def test_training_and_held_out_files_are_joined_only_on_purpose(root, held_out):
    files = ["set/" + held_out, "set/train-00000-of-00001.toy"]
    for name in files:
        write_toy(root / name, [b"x"])
    for sweeping in ("set", "set/**/*.toy"):
        with pytest.raises(DataError, match="both training and held-out data"):
            names(root, sweeping)
    assert names(root, "set/train-*") == files[1:]
    assert sorted(names(root, files)) == sorted(files)
