"""Splits of data that has changed: what would move a sample is refused, and what would not is allowed."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardfeed
from shardfeed.errors import ConflictError
from shardfeed.safeguards import sample_hashes
from tests.support.lmdbs import write_lmdb

HALVES = [0.5, 0.5]


class Shards:
    """Parquet files of numbered texts, which no other test has."""

    def __init__(self, feed, folder):
        self.feed, self.folder = feed, folder

    def text(self, number):
        return f"{number} of the texts under {zlib.crc32(bytes(self.folder))}"

    def write(self, files, **more):
        """Registers {name: numbers} as a list of paths."""
        for name, numbers in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            columns = {"text": list(map(self.text, numbers))} | {
                key: list(map(it, numbers)) for key, it in more.items()
            }
            pq.write_table(pa.table(columns), self.folder / f"{name}.parquet")
        return self.feed.register([self.folder / f"{name}.parquet" for name in files])


@pytest.fixture
def shards(feed, tmp_path):
    return Shards(feed, tmp_path)


def numbered(total, size=30, folder="."):
    return {f"{folder}/train-{n:05d}-of-{total:05d}": range(n * size, (n + 1) * size) for n in range(total)}


def sides(data, **options):
    """Each sample's side, by its number."""
    split = data.split(HALVES, **options)
    return {int(text.split()[0]): side for side, view in enumerate(split) for text in view.column("text")}


def agree(before, after):
    return len(shared := before.keys() & after) > 20 and all(before[it] == after[it] for it in shared)


A, B, C = range(30), range(30, 60), range(60, 90)
# Each change from {"a": A, "b": B}, and the kinds of split under which it moves no sample.
CHANGES = {
    "grown list": ({"a": A, "b": B, "c": C}, {"key", "content"}),
    "grown file": ({"a": A, "b": range(30, 90)}, {"key", "content"}),
    "shrunk list": ({"b": B}, {"key", "content"}),
    "row removed": ({"a": [*range(9), *range(10, 30)], "b": B}, {"content"}),
    "last row removed": ({"a": range(29), "b": B}, {"key", "content"}),
    "moved": ({"new/a": A, "new/b": B}, {None, "key", "content"}),
    "moved and grown": ({"new/a": A, "new/b": B, "new/c": C}, {"key", "content"}),
    "renamed": ({"a": A, "z": B}, {None, "content"}),
    "swapped": ({"a": B, "b": A}, {"content"}),
    "resharded": ({"x": range(20), "y": range(20, 60)}, {None, "content"}),
    "resharded and grown": ({"x": range(45), "y": range(45, 90)}, {"content"}),
    "reshuffled": ({"x": range(0, 60, 2), "y": range(1, 60, 2)}, {"content"}),
}


@pytest.mark.parametrize("by", [None, "key", "content"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_split_is_refused_exactly_where_it_would_move_a_sample(shards, change, by):
    files, safe = CHANGES[change]
    before, changed = sides(shards.write({"a": A, "b": B}), by=by), shards.write(files)
    if by in safe:
        assert agree(before, sides(changed, by=by))
        return
    for refused in (lambda: changed.split(HALVES, by=by), lambda: changed.folds(3, by=by)):
        with pytest.raises(ConflictError, match=r"would move samples.*a\.parquet.*60 samples.*anew=True"):
            refused()
    assert not agree(before, sides(changed, by=by, anew=True))


def test_shards_that_are_renamed_for_their_number_lose_their_keys(shards):
    shards.write(numbered(4)).split(HALVES, by="key")
    grown = shards.write(numbered(5))
    with pytest.raises(ConflictError, match=r"train-00000-of-00004.*another key.*train-00000-of-00005.*by=\"content\""):
        grown.split(HALVES, by="key")
    accepted = sides(grown, by="content", anew=True)
    assert sides(grown, by="content") == accepted
    assert agree(accepted, sides(shards.write(numbered(6)), by="content"))


def test_more_samples_than_witnesses_are_recognised_after_resharding_elsewhere(shards):
    first = shards.write(numbered(2, 2000))
    before = sides(first)
    first.split(HALVES, by="key")
    assert sides(shards.write(numbered(4, 1000, "same"))) == before
    for by in (None, "key"):
        with pytest.raises(ConflictError, match="would move"):
            shards.write(numbered(3, 1500, "grown")).split(HALVES, by=by)


@pytest.mark.parametrize(("first", "second"), [(None, "key"), ("key", None), ("key", "content"), ("content", "key")])
def test_another_kind_of_split_is_refused_once_the_data_has_changed(shards, first, second):
    shards.write({"a": A}).split(HALVES, by=first)
    with pytest.raises(ConflictError, match=f"was split by {first or 'position'}"):
        shards.write({"a": A, "b": B}).split(HALVES, by=second)


def test_unchanged_and_unrelated_data_may_be_split_in_any_way(shards):
    data = shards.write({"a": A})
    for options in ({}, {"seed": 1}, {"by": "key"}, {"by": "content"}, {"group": np.arange(30) // 3}):
        assert sum(map(len, data.split(HALVES, **options))) == 30
    before = sides(data)
    assert len(sides(shards.write({"other/a": range(29, 70)}))) == 41  # one duplicate is no kinship
    grown = shards.write({"a": A, "b": B})
    assert sides(grown[:30]) == before
    assert len(sides(grown, by="position")) == 60
    assert sides(shards.write({"a": A})) == before


def test_a_nested_split_is_held_to_its_own_past(shards):
    train = shards.write({"a": A, "b": B}).split(HALVES, by="key")[0]
    train.split(HALVES)
    before = sides(train, by="key")
    train = shards.write({"a": A, "b": B, "c": C}).split(HALVES, by="key")[0]
    assert before.items() < sides(train, by="key").items()
    with pytest.raises(ConflictError, match="by position"):
        train.split(HALVES)


def test_groups_must_keep_their_values(shards):
    shards.write({"a": A}, user=lambda n: n // 2).split(HALVES, by="key", group="user")
    shards.write({"a": range(60)}, user=lambda n: n // 2).split(HALVES, by="key", group="user")
    grown = shards.write({"a": range(70)}, user=lambda n: n // 2)
    with pytest.raises(ConflictError, match="another group"):
        grown.split(HALVES, by="key", group=grown.column("user") + 1)


def test_corrected_labels_move_nothing_unless_sides_follow_them(shards):
    data = shards.write({"a": A}, label=lambda n: n % 2)
    before = sides(data), sides(data, by="key"), sides(data, by="content")
    data = shards.write({"a": A}, label=lambda n: n % 3)
    assert (sides(data), sides(data, by="key")) == before[:2]
    with pytest.raises(ConflictError, match="another label"):
        data.split(HALVES, by="content")
    with pytest.raises(ConflictError, match="fields that are hashed was 2 and is now 1"):
        shards.write({"a": A}).split(HALVES, by="content")


def test_corrected_strata_move_samples(shards):
    shards.write({"a": A}, label=lambda n: n % 2).split(HALVES, stratify="label")
    with pytest.raises(ConflictError, match="would move"):
        shards.write({"a": A}, label=lambda n: n % 3).split(HALVES, stratify="label")


def test_a_moved_image_folder_that_gains_a_class_is_recognised_and_keeps_its_sides(feed, tmp_path):
    def add(folder, name):
        (folder / name).mkdir(parents=True)
        for n in range(12):
            Image.new("RGB", (3, 3), (n, ord(name), 77)).save(folder / name / f"{n}.png")

    def held_out(data, by):
        return {key for key in data.split(HALVES, by=by)[1].sample_keys() if not key.startswith("a")}

    for name in "bc":
        add(tmp_path / "old", name)
    data = feed.register(tmp_path / "old")
    before = [held_out(data, by) for by in (None, "key", "content")]
    add((tmp_path / "old").rename(tmp_path / "new"), "a")
    data = feed.register(tmp_path / "new", name="pets under another name")
    assert [held_out(data, by) for by in ("key", "content")] == before[1:]
    with pytest.raises(ConflictError, match="24 samples"):
        data.split(HALVES)


def test_each_source_of_a_mix_and_the_first_of_a_zip_is_checked(shards):
    def views(numbers):
        one, other = shards.write({"a": numbers}), shards.write({"b": range(100, 100 + len(numbers))})
        return shardfeed.mix([other, one], [1, 1]), shardfeed.zip(one=one, other=other)

    for view in views(A):
        view.split(HALVES)
    for view in views(range(40)):
        with pytest.raises(ConflictError, match="would move"):
            view.split(HALVES)


def test_sides_by_content_never_change_between_releases(feed, tmp_path):
    columns = {
        "text": [f"text {n}" if n != 5 else None for n in range(16)],
        "tokens": [[n, 300 * (n % 2), 7][: 2 + n % 2] for n in range(16)],
        "scores": [[n / 2, 1.0] for n in range(16)],
        "weight": [n / 4 for n in range(16)],
        "count": [n if n != 9 else None for n in range(16)],
        "n": range(16),
    }
    pq.write_table(pa.table(columns), tmp_path / "pinned.parquet")
    split = feed.register(tmp_path / "pinned.parquet").split([0.5, 0.25, 0.25], seed=3, by="content")
    assert [side.column("n").tolist() for side in split] == [[0, 1, 2, 4, 7, 8, 9, 11, 12, 13], [5, 6, 14, 15], [3, 10]]


def test_content_is_the_values_however_they_are_stored_and_duplicates_share_a_side(feed, tmp_path):
    rows = [np.arange(n % 20, 2 * (n % 20) + 1) * 20 for n in range(60)]
    pq.write_table(pa.table({"ids": rows}), tmp_path / "wide.parquet")
    narrow = write_lmdb(tmp_path / "narrow", enumerate(row.astype(np.uint16).tobytes() for row in rows))
    found = []
    for data in (feed.register(tmp_path / "wide.parquet"), feed.register(narrow, dtype="uint16")):
        found.append([sorted(side.lengths(*data.fields).tolist()) for side in data.split(HALVES, by="content")])
    assert found[0] == found[1]
    assert all(found[0])
    assert not set(found[0][0]) & set(found[0][1])


def test_content_is_read_in_bounded_pieces(shards, monkeypatch):
    data = shards.write({"a": range(200)})
    before, sizes, fetch = sides(data, by="content"), [], sample_hashes.Fetcher.fetch

    def counted(self, positions, stop):
        if self.spec.columns[0].form == sample_hashes.worker_pb2.VALUES:
            sizes.append(len(positions))
        return fetch(self, positions, stop)

    monkeypatch.setattr(sample_hashes, "BYTES_AT_ONCE", 500)
    monkeypatch.setattr(sample_hashes.Fetcher, "fetch", counted)
    split = data.split(HALVES, by="content")
    assert (sum(sizes), max(sizes) <= 500 // len(shards.text(0)) + 1) == (200, True)
    assert [int(key.partition(":")[2]) for key in split[1].sample_keys()] == [n for n in range(200) if before[n]]


def test_a_later_cluster_with_the_same_home_holds_to_records_of_both_formats(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFEED_HOME", str(tmp_path / "home"))
    with shardfeed.local(workers=1) as feed:
        shards = Shards(feed, tmp_path)
        shards.write({"a": range(500, 530)}).split(HALVES)
        old = shards.write(numbered(4))
    (tmp_path / "home" / "splits" / f"{'0' * 32}.v1").write_text(f"120 {old.fingerprint}")
    with shardfeed.local(workers=1) as shards.feed:
        with pytest.raises(ConflictError, match="split by position when it held 30"):
            shards.write({"a": range(500, 530), "b": range(530, 560)}).split(HALVES)
        grown = shards.write(numbered(5))
        for by, cause in ((None, "120 samples"), ("content", "120 samples"), ("key", "of-00004.parquet is now")):
            with pytest.raises(ConflictError, match=cause):
                grown.split(HALVES, by=by)
        assert len(sides(shards.write(numbered(4) | {"z": range(120, 150)}), by="key")) == 150
        assert len(sides(shards.write(numbered(4)))) == 120
