"""Runs commands as a user would, and checks what they leave behind."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.support.cluster import SHARDFEED, clean_environment, wait_until


class Launcher:
    """Starts commands, each in a process group of its own, and kills what is left of them at the end."""

    def __init__(self, folder, **environment):
        self.folder = folder
        self.environment = clean_environment(**environment)
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with process:
                for member in [*family(process), process] if process.poll() is None else []:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()

    def __call__(self, *command, stdout=subprocess.PIPE, stderr=None, **environment):
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            env=self.environment | {name: str(value) for name, value in environment.items()},
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            text=True,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def shardfeed(self, *arguments, **environment):
        """The standard output of a `shardfeed` command that succeeds."""
        process = self(*SHARDFEED, *arguments, **environment)
        output, _ = process.communicate(timeout=170)
        assert process.returncode == 0, output
        return output

    def refusal(self, *arguments, **environment):
        """The one line with which a `shardfeed` command fails."""
        process = self(*SHARDFEED, *arguments, stderr=subprocess.PIPE, **environment)
        _, errors = process.communicate(timeout=170)
        assert process.returncode == 1, errors
        (line,) = errors.splitlines()
        assert line.startswith("error: ")
        return line


def family(process):
    """All the descendants of a process."""
    return psutil.Process(process.pid).children(recursive=True)


def running(processes):
    """Those that have not ended. An orphan stays a zombie if the container's first process reaps none."""
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def with_argument(process, word):
    """The running descendant of a process that has `word` among its arguments, or None."""
    for member in running(family(process)):
        with suppress(psutil.NoSuchProcess):
            if word in member.cmdline():
                return member
    return None


def assert_nothing_is_left(processes, scratch):
    assert processes
    wait_until(lambda: not running(processes), "the processes to end")
    assert list(scratch.iterdir()) == []


@pytest.fixture
def scratch():
    """An empty folder whose path is short enough for sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def launch(tmp_path, scratch):
    """Starts commands in `tmp_path`, with `scratch` for their temporary files and an awkward home."""
    with Launcher(tmp_path, TMPDIR=scratch, SHARDFEED_HOME=tmp_path / ("a long home " * 10)) as launcher:
        yield launcher


@pytest.fixture
def numbers(tmp_path):
    """A dataset of 101 rows, in which row i holds i four times."""
    path = tmp_path / "data" / "numbers.npy"
    path.parent.mkdir()
    np.save(path, np.arange(101, dtype=np.int32).repeat(4).reshape(101, 4))
    return path
