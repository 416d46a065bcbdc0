import os

import numpy as np
import pytest

from shardfeed.errors import DataError, ShardfeedError
from shardfeed_services.worker.catalog.discovery import find_sources
from shardfeed_services.worker.catalog.store import IndexStore
from shardfeed_services.worker.storage.roots import Roots
from tests.formats.making import plain, sample, write_llmc, write_megatron
from tests.formats.scanning import origin_of, scan

ROWS = [[1, 2, 3], [], [4], [5, 6]]


@pytest.mark.parametrize(
    ("prefix", "dtype", "count", "lengths", "extremes", "first", "totals"),
    [
        ("ag_news_prompt_inputs", "int32", 100, [47, 64, 59], (28, 118), [10560, 19248, 7733], (5945, 165370737)),
        ("ag_news_prompt_targets", "int32", 100, [2, 2, 2], (2, 4), [126148, 2, 126148], (244, 14880120)),
        (
            "meg-gpt2-openwebtext_text",
            "uint16",
            1000,
            [1411, 918, 1046],
            (193, 21809),
            [32, 2153, 4994],
            (1361845, 1341843279),
        ),
    ],
)
def test_the_megatron_samples(prefix, dtype, count, lengths, extremes, first, totals):
    rows = scan(sample("megatron") / f"{prefix}_document")["tokens"]
    sizes, tokens = [len(row) for row in rows], np.concatenate(rows)
    assert (tokens.dtype, len(rows), sizes[:3], (min(sizes), max(sizes))) == (dtype, count, lengths, extremes)
    assert (tokens[:3].tolist(), (len(tokens), tokens.sum())) == (first, totals)


@pytest.mark.parametrize("style", ["megatron", "fairseq", "multimodal"])
@pytest.mark.parametrize(("dtype", "code"), [("uint16", 8), ("int64", 5), ("float32", 6), ("float64", 6)])
def test_each_writers_index(tmp_path, style, dtype, code):
    prefix = write_megatron(tmp_path / "a.en", ROWS, dtype, code, style)
    for path in (prefix, f"{prefix}.bin", f"{prefix}.idx", tmp_path):
        found = scan(path)
        assert (plain(found["tokens"]), found.fields["tokens"].dtype) == (ROWS, dtype)


def test_an_index_cut_to_the_size_of_fairseqs_is_refused(tmp_path):
    prefix = write_megatron(tmp_path / "a", ROWS, "uint16", 8)
    os.truncate(f"{prefix}.idx", 26 + 12 * len(ROWS))
    with pytest.raises(DataError, match="truncated"):
        scan(prefix)


def test_an_index_without_its_tokens_is_refused(tmp_path):
    os.remove(f"{write_megatron(tmp_path / 'a', ROWS, 'uint16', 8)}.bin")
    with pytest.raises(ShardfeedError, match=r"a\.bin is missing"):
        scan(tmp_path / "a")


def test_the_nanogpt_sample():
    path = sample("nanogpt/val.bin")
    with pytest.raises(ValueError, match=r"dtype=.*length="):
        scan(path)
    tokens = np.concatenate(scan(path, dtype="uint16", length=660)["tokens"])
    assert tokens[:10].tolist() == [12, 0, 0, 19, 30, 17, 25, 21, 27, 10]
    assert (len(tokens), tokens.max(), tokens.sum()) == (111540, 64, 4011099)


def test_rows_overlap_for_next_token_targets_in_each_kind_of_file(tmp_path):
    tokens = np.arange(9, dtype="<u4")
    tokens.tofile(tmp_path / "bare.bin")
    np.save(tmp_path / "a.npy", tokens)
    write_llmc(tmp_path / "llama.bin", tokens, 20240801, 7)
    write_llmc(tmp_path / "gpt2.bin", tokens.astype("<u2"))
    for name in ("bare.bin", "a.npy", "llama.bin", "gpt2.bin"):
        found = scan(tmp_path / name, length=4, overlap=1, **({"dtype": "uint32"} if name == "bare.bin" else {}))
        assert plain(found["tokens"]) == [[0, 1, 2, 3], [3, 4, 5, 6]]
        assert "last 2 tokens" in found.notes[0]


def test_a_header_that_disagrees_is_refused(tmp_path):
    tokens = np.arange(9, dtype="<u2")
    with pytest.raises(ValueError, match="says uint16"):
        scan(write_llmc(tmp_path / "a.bin", tokens), dtype="uint32", length=2)
    with pytest.raises(DataError, match="evaluation"):
        scan(write_llmc(tmp_path / "a.bin", tokens, 20240522), length=2)


def test_billions_of_rows_take_no_room(tmp_path):
    (tmp_path / "a.bin").touch()
    os.truncate(tmp_path / "a.bin", 2**34)
    origin, roots = origin_of(tmp_path / "a.bin", dtype="uint16", length=2), Roots([tmp_path])
    index = IndexStore(tmp_path / "home", roots).scan(find_sources(origin, roots).sources[0], origin)
    assert index.source.count == 2**32
    assert sum(each.stat().st_size for each in (tmp_path / "home").rglob("*") if each.is_file()) < 10_000
