"""The benchmarks run at tiny sizes, and their check of contents refuses wrong batches. No figure is judged."""

import io
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.checks import WrongBatchError, check
from benchmarks.workloads import PINNED, Workload

TINY = ["--scale", "0.001", "--rounds", "1", "--seconds", "0.02"]


def launch(module, *arguments, **environment):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    root = Path(__file__).parent.parent
    return subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True, check=False)


@pytest.fixture
def run(tmp_path):
    def rows(module, arguments):
        done = launch(module, *arguments.split(), *TINY, "--data", tmp_path / "data", "--out", tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        (saved,) = tmp_path.glob("*.json")
        return json.loads(saved.read_text())["rows"]

    return rows


def test_the_table_relates_shardfeed_to_its_fastest_peer(run, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("matplotlib")
    rows = {row["contestant"]: row for row in run("benchmarks", "--workload small")}
    fastest = max(rows[peer]["rate"] for peer in ("torch", "dali", "tf.data") if peer in rows)
    assert rows["shardfeed"]["ratio"] == rows["shardfeed"]["rate"] / fastest
    assert rows["shardfeed-grpc"]["rate"] > 0
    assert "shardfeed-grpc" in (tmp_path / "throughput.svg").read_text()


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("sequences", "--contestant shardfeed-pack"),
        ("budgets", "--item import first-batch wait"),
        ("wide", "--item format access rest --format lmdb-raw npy"),
    ],
)
def test_a_benchmark_gives_figures(run, module, arguments):
    assert all(row.get("rate", row.get("value")) > 0 for row in run(f"benchmarks.{module}", arguments))


def test_the_gpu_benchmark_can_be_tried_on_the_cpu(run):
    pytest.importorskip("torch")
    rate, stall = run("benchmarks.gpu", "--device cpu --workload tokens --contestant shardfeed")
    assert rate["rate"] > 0
    assert 0 <= stall["value"] < 100


def test_the_gpu_benchmark_refuses_to_run_without_a_gpu():
    pytest.importorskip("torch")
    done = launch("benchmarks.gpu", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "finds no GPU" in done.stderr


@pytest.mark.parametrize("name", ["tokens", "small"])
def test_one_wrong_value_fails_the_check(name, tmp_path):
    workload = Workload.named(name, 0, tmp_path)
    rows, labels = zip(*map(workload.sample, reversed(range(workload.batch_size))), strict=True)
    width = max(map(len, rows))
    values = np.array([list(row.ljust(width, b"\0")) for row in rows], np.uint8)
    values = values.view(np.int32) if name == "tokens" else values.reshape(-1, *workload.shape)
    check(workload, len(rows), values, np.array(labels))
    values.flat[5] ^= 2
    with pytest.raises(WrongBatchError, match="wrong"):
        check(workload, len(rows), values, np.array(labels))


def test_a_resize_without_antialiasing_fails_the_check(tmp_path):
    pytest.importorskip("skimage")
    torch = pytest.importorskip("torch")
    workload = replace(Workload.named("jpeg", 0, tmp_path), crop=PINNED)
    ids = np.arange(10)[::-1]
    photos = np.array([Image.open(io.BytesIO(workload.sample(id)[0])) for id in ids.tolist()])
    mirrored = torch.from_numpy(photos).permute(0, 3, 1, 2).flip(-1)
    smooth, aliased = (
        torch.nn.functional.interpolate(mirrored, (224, 224), mode="bilinear", antialias=antialias).numpy()
        for antialias in (True, False)
    )
    check(workload, 10, smooth, ids)
    with pytest.raises(WrongBatchError, match="antialiased"):
        check(workload, 10, aliased, ids)
