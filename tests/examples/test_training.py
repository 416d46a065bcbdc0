"""Each example's numbers equal those of one NumPy process that is never stopped and takes the same global batches."""

import itertools
import os
import subprocess
from importlib.util import find_spec

import numpy as np
import psutil
import pytest

from tests.examples.launching import ON_THIS_CPU, Linear, command, numbers, run
from tests.support.cluster import free_port, wait_until

torch = pytest.importorskip("torch")


def global_batches(data, size, epochs, **options):
    with data.loader(size, epoch=0, **options) as loader:
        return [(batch.epoch, batch.step, batch.ids) for _ in range(epochs) for batch in loader]


def test_ddp_is_killed_on_two_processes_and_resumes_on_three(feed, pictures, tmp_path):
    path, images, labels = pictures
    log, checkpoint = tmp_path / "log", tmp_path / "ddp.pt"
    words = command("torch_ddp.py", path, "--global-batch=6", "--epochs=100000", processes=2)
    with (
        log.open("w") as out,
        subprocess.Popen(words, cwd=tmp_path, env=os.environ | ON_THIS_CPU, stdout=out) as torchrun,
    ):
        try:
            wait_until(lambda: torchrun.poll() is not None or "step 9 " in log.read_text(), "ten steps", 150)
            assert torchrun.poll() is None
        finally:
            ranks = psutil.Process(torchrun.pid).children() if torchrun.poll() is None else []
            for process in [torchrun, *ranks]:
                process.kill()
    saved = torch.load(checkpoint)["loader"]
    epochs, done = saved["epoch"] + 2, saved["epoch"] * (257 // 6) + saved["step"]
    resumed = run(tmp_path, "torch_ddp.py", path, "--global-batch=6", f"--epochs={epochs}", processes=3)

    model = Linear.as_torch_starts(48, momentum=0.9)
    batches = global_batches(feed.register(path), 6, epochs, last_batch="drop")
    expected = [(epoch, step, model.step(images[ids], labels[ids], 0.05)) for epoch, step, ids in batches]
    assert done >= 8
    np.testing.assert_allclose(numbers(log.read_text(), "epoch", "step", "loss")[:done], expected[:done], atol=1e-4)
    np.testing.assert_allclose(numbers(resumed, "epoch", "step", "loss"), expected[done:], atol=1e-4)
    np.testing.assert_allclose(torch.load(checkpoint)["model"]["weight"], model.weight, atol=1e-4)


def test_validation_on_three_processes_counts_each_sample_once(pictures, tmp_path):
    path, images, labels = pictures
    model = Linear.as_torch_starts(48)
    [found] = numbers(run(tmp_path, "torch_validation.py", path, processes=3), "samples", "correct", "loss")
    np.testing.assert_allclose(found, [257, model.correct(images, labels), model.loss(images, labels)], atol=1e-5)


def test_accelerate_keeps_its_schedule_trims_filler_and_resumes_on_one_process(feed, pictures, tmp_path):
    if not find_spec("accelerate"):
        pytest.skip("needs accelerate")
    path, images, labels = pictures
    whole = run(tmp_path, "accelerate_loop.py", path, processes=2)
    resumed = run(tmp_path, "accelerate_loop.py", path, "--resume=checkpoints/step-10")

    train, held_out = feed.register(path).split([0.9, 0.1])
    batches, model = global_batches(train, 32, 3, last_batch="drop"), Linear.as_torch_starts(48)
    rates = itertools.pairwise(np.linspace(0.5, 0, len(batches) + 1))
    expected = [
        (epoch, step, model.step(images[ids], labels[ids], rate), next_rate)
        for (epoch, step, ids), (rate, next_rate) in zip(batches, rates, strict=True)
    ]
    ids = held_out.get(range(len(held_out))).ids
    for output, first in (whole, 0), (resumed, 10):
        np.testing.assert_allclose(numbers(output, "epoch", "step", "loss", "rate"), expected[first:], atol=1e-4)
        assert numbers(output, "samples", "correct").tolist() == [[26, model.correct(images[ids], labels[ids])]]


def test_lightning_on_two_processes_shares_out_each_batch(feed, tmp_path):
    if not find_spec("lightning"):
        pytest.skip("needs lightning")
    output = run(tmp_path, "lightning_fit.py", "--devices=2", "--epochs=2", MASTER_PORT=str(free_port()))

    path = tmp_path / "example-data" / "images.npz"
    with np.load(path) as arrays:
        images, labels = arrays["image"], arrays["label"]
    train, held_out = feed.register(path).split([0.9, 0.1])
    held, model, expected = held_out.get(range(len(held_out))).ids, Linear.as_torch_starts(192, momentum=0.9), []
    for epoch, batches in itertools.groupby(global_batches(train, 32, 2), lambda batch: batch[0]):
        for _, _, ids in batches:
            model.step(images[ids], labels[ids], 0.05)
        expected.append([epoch, 51, model.correct(images[held], labels[held])])
    assert numbers(output, "epoch", "samples", "correct").tolist() == expected
    saved = torch.load(tmp_path / "checkpoints" / "epoch=1-step=30.ckpt")
    np.testing.assert_allclose(saved["state_dict"]["linear.weight"], model.weight, atol=1e-4)


def test_fine_tuning_sees_each_token_once_and_no_padding_as_a_target(tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    found = numbers(run(tmp_path, "fine_tuning.py"), "epoch", "tokens", "targets", "padding", "loss")

    with pyarrow.ipc.open_stream(tmp_path / "example-data" / "dialogues.arrow") as stream:
        labels = np.concatenate(stream.read_all()["labels"].to_pylist())
    assert found[:, :3].tolist() == [[epoch, len(labels), (labels != -100).sum()] for epoch in range(3)]
    assert (found[:, 3] < 0.15 * len(labels)).all()
    assert found[-1, 4] < 0.25 * np.log(64)
