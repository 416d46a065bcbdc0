"""Runs the manual's Python examples, each page in order, in a folder that has the data which they name."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shardfeed
from shardfeed import transforms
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
    return corpus.folder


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
