"""Runs the manual's Python examples, each page in order, in a folder that has the data which they name."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import shardfeed
from shardfeed import transforms
from tests.formats.making import png, write_images
from tests.support.corpus import Corpus
from tests.support.lmdbs import write_lmdb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These have tests of their own, which need more than the data here.
TESTED_ELSEWHERE = {"extending-formats.md": "tests/catalog", "gpu.md": "tests/gpu", "frameworks.md": "tests/examples"}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    corpus = Corpus(tmp_path_factory.mktemp("docs"), np.random.default_rng(0))
    corpus.datums(600)[0].rename(corpus.folder / "cifar_lmdb")
    corpus.datums(5)[0].rename(corpus.folder / "ilsvrc_lmdb")
    write_lmdb(corpus.folder / "tokens.lmdb", {i: bytes(2 * i + 2) for i in range(99)})
    (imagenet := corpus.folder / "imagenet").mkdir()
    for name in ("photos", "images", "masks"):
        corpus.pictures(6, (64, 65))[0].rename(corpus.folder / name)
    for split in ("train", "val"):
        corpus.pictures(2)[0].rename(imagenet / split)
    corpus.table(text=["a few words"] * 2000).rename(corpus.folder / "documents.parquet")
    np.arange(9000, dtype=np.uint16).tofile(corpus.folder / "train.bin")
    for mask in corpus.folder.glob("masks/*/*.png"):
        Image.new("P", (64, 64), 3).save(mask)
    write_tables(corpus)
    write_mds(corpus.folder / "c4/train", "text", "str", b"a few words")
    write_mds(corpus.folder / "c4/tokenized", "tokens", "bytes", np.arange(5, dtype="<i8").tobytes())
    return corpus.folder


def write_tables(corpus):
    write_images(corpus.folder, ["leaves/images/a.jpg", "plants/train/a.jpg"])
    (corpus.folder / "web").mkdir()
    files = {
        "reviews.csv": b"text,stars\ngood,5\n",
        "leaves/train.csv": b"id,rust,scab\na,0,1\n",
        "plants/train.csv": b"image_id,healthy,rust,scab,year\na,1,0,0,2024\na,0,1,0,\n",
        "web/0.jsonl.zst": pa.compress(b'{"text": "hi", "meta": {"url": "u"}}\n', "zstd", asbytes=True),
        "chats.jsonl": b'{"messages": [{"role": "user", "content": "hi"}]}\n',
    }
    for name, data in files.items():
        (corpus.folder / name).write_bytes(data)
    corpus.table(images=[[png(0), png(1)]] * 2).rename(corpus.folder / "albums.parquet")


def write_mds(folder, column, encoding, value):
    """One shard of one sample."""
    shard = {"column_names": [column], "column_encodings": [encoding], "column_sizes": [None], "format": "mds"}
    shard |= {"compression": None, "hashes": [], "size_limit": None, "version": 2}
    head, sample = json.dumps(shard, sort_keys=True).encode(), np.uint32(len(value)).tobytes() + value
    data = np.array([1, 12 + len(head), 12 + len(head) + len(sample)], "<u4").tobytes() + head + sample
    shard |= {"samples": 1, "raw_data": {"basename": "shard.00000.mds", "bytes": len(data), "hashes": {}}}
    folder.mkdir(parents=True)
    (folder / "shard.00000.mds").write_bytes(data)
    (folder / "index.json").write_text(json.dumps({"version": 2, "shards": [shard | {"zip_data": None}]}))


def test_the_readmes_example_runs_as_a_script(folder):
    [example] = examples(ROOT / "README.md")
    lines = subprocess.run([sys.executable, "-c", example], cwd=folder, capture_output=True, text=True, check=True)
    sizes = re.findall(r"^(\d) \((\d+), 3, 8, 8\)", lines.stdout, re.M)
    assert sizes == [(epoch, size) for epoch in "012" for size in ("256", "256", "28")]


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if examples(page) and page.name not in TESTED_ELSEWHERE], ids=lambda it: it.stem
)
def test_a_pages_examples_run_and_their_loaders_give_batches(feed, folder, page, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    (folder / "my_transforms.py").touch()
    photos, tokens = feed.register("photos"), feed.register("tokens.lmdb", dtype="uint16")
    names = {"shardfeed": shardfeed, "numpy": np, "T": transforms, "feed": feed, "data": feed.register("cifar_lmdb")}
    names |= dict.fromkeys(["photos", "low", "high"], photos) | {"web": tokens, "code": tokens[:9]}
    names |= {"masks": feed.register("masks"), "correct": 0, "predicted": 0}
    names["tokenizer"] = SimpleNamespace(apply_chat_template=lambda messages, tokenize: messages[0]["content"])
    for example in examples(page):
        if module := re.match(r"# (\w+\.py)\n", example):
            (folder / module[1]).write_text(example)
            continue
        # The batch is taken inside any `with` block that made the loader.
        made = re.findall(r"^( *)loader = ", example, re.M)
        exec(example + (f"{made[-1]}assert loader.peek().valid.any()" if made else ""), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
