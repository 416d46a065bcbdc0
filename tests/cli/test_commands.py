"""The commands that need no running cluster."""

import json
import os
import signal
import tomllib

import numpy as np
import typer.main
from PIL import Image
from typer.testing import CliRunner

from shardfeed_services.cli import app
from tests.support.cluster import SHARDFEED, free_port
from tests.support.running import assert_nothing_is_left, family


def test_every_flag_has_help_and_a_variable_and_is_in_the_manual(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/cli.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        assert f"shardfeed {name}" in manual
        flags = {option.opts[0]: option for option in command.params if option.opts[0].startswith("--")}
        assert "--json" in flags
        for flag, option in flags.items():
            assert option.help
            assert option.envvar == "SHARDFEED_" + flag.removeprefix("--").upper().replace("-", "_")
            assert f"`{flag}" in manual


def test_the_demo_learns_and_its_ranks_keep_one_model(launch, scratch):
    result = json.loads(launch.shardfeed("demo", "--epochs", 2, "--json"))
    first, second = result["epochs"]
    assert first["samples"] == second["samples"] == result["dataset"]["count"]
    assert np.log(10) > first["loss"] > second["loss"]
    assert second["accuracy"] > 0.5
    assert first["ranks_agree"] and second["ranks_agree"]
    assert list(scratch.iterdir()) == []


def test_the_demo_streams_the_users_data_until_ctrl_c(launch, scratch, numbers):
    demo = launch(*SHARDFEED, "demo", numbers, "--epochs", 100_000)
    assert next(line for line in demo.stdout if line.startswith("epoch")).startswith("epoch 0: 101 samples")
    everyone = family(demo)
    os.killpg(demo.pid, signal.SIGINT)
    demo.communicate(timeout=60)
    assert_nothing_is_left(everyone, scratch)


def test_inspect_shows_classes_samples_and_a_contact_sheet(launch, tmp_path):
    colours = {"red\x1b[2J": (250, 0, 0), "blue": (0, 0, 250)}
    for name, colour in colours.items():
        (tmp_path / "pets" / name).mkdir(parents=True)
        for number in range(2):
            Image.new("RGB", (20, 10), colour).save(tmp_path / "pets" / name / f"{number}.png")
    output = launch.shardfeed("inspect", "pets", "--sheet", "sheet.png")
    for expected in ("pets: 4 samples", r"2 classes: blue, red\x1b[2J", "0.png", "uint8 [3 x 10 x 20]", "0 (blue)"):
        assert expected in output
    assert "\x1b" not in output
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert set(colours.values()) <= {colour for count, colour in sheet.getcolors(1 << 20) if count > 10_000}


def test_bench_passes_format_options_and_counts_what_it_read(launch, tmp_path):
    np.arange(6400, dtype=np.uint16).tofile(tmp_path / "tokens.bin")
    options = ["--option", "dtype=uint16", "--option", "length=100"]
    result = json.loads(launch.shardfeed("bench", "tokens.bin", *options, "--json", SHARDFEED_SECONDS=0.2))
    assert result["count"] == 64
    assert result["samples"] >= 64
    assert round(result["bytes_per_second"] / result["samples_per_second"]) == 200
    assert result["stats"]["bottleneck"]


def test_the_version_is_the_projects(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    assert CliRunner().invoke(app, ["--version"]).stdout.split() == ["shardfeed", project["version"]]


def test_errors_take_one_line(launch):
    assert "absent.npy" in launch.refusal("inspect", "absent.npy")
    assert "shardfeed serve" in launch.refusal("status", f"--http-address=127.0.0.1:{free_port()}", SHARDFEED_TOKEN="x")
