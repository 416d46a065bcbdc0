"""Runs entries in turn, in short rounds, so that a machine's slow spells fall on all of them alike."""

import importlib.util
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks import page_cache
from benchmarks.entry import Entry
from benchmarks.timing import Figures
from benchmarks.workloads import Workload

_PACKAGES = {"ours": "shardfeed", "torch_loader": "torch", "dali": "nvidia.dali", "tf_data": "tensorflow"}
# The tf.data service listens on every interface, and TensorFlow may ask for cloud metadata.
_ONLY_LOOPBACK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# glibc otherwise returns each large batch's pages to the kernel, which can slow a peer severalfold.
_PEER_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "NO_GCE_CHECK": "true",
    "PYTHONWARNINGS": "ignore:This DataLoader will create",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
_ANSWER_SECONDS = 900.0
# After the first round, a variant goes on only if it is this close to its contestant's best.
_CLOSE = 0.75


@dataclass
class Result:
    variant: str
    rounds: list[Figures] = field(default_factory=list)
    error: str | None = None

    def median(self, figure: str = "rate") -> float:
        return statistics.median(each[figure] for each in self.rounds)


def race(workload: Workload, entries: Sequence[Entry], rounds: int, seconds: float) -> dict[str, Result]:
    """By contestant, its fastest variant; or one that failed, since the rest might understate it."""
    entries = [entry for entry in entries if _available(entry)]
    for entry in entries:
        for each in (workload, workload.miniature):
            {"dali": each.datums, "tf_data": each.tfrecords}.get(entry.module, each.lmdb)()
    with ExitStack() as stack:
        if not any(entry.prepare for entry in entries):
            stack.enter_context(page_cache.held(workload))
        print(f"{workload.name}: starting and checking {len(entries)} entries", file=sys.stderr)
        runners = [stack.enter_context(_Runner(entry, workload)) for entry in entries]
        for runner in runners:
            stack.callback(runner.dismiss)
        running = [runner for runner in runners if runner.wait()]
        for number in range(rounds):
            print(f"{workload.name}: round {number + 1} of {rounds}", file=sys.stderr)
            running = [runner for runner in running if runner.run(seconds)]
            if number == 0:
                best = {each.name: each.result.median() for each in sorted(running, key=lambda r: r.result.median())}
                running = [runner for runner in running if runner.result.median() >= _CLOSE * best[runner.name]]
            running.reverse()
    finished = {runner.name: runner.result for runner in sorted(running, key=lambda each: each.result.median())}
    results = finished | {runner.name: runner.result for runner in runners if runner.result.error}
    return {entry.name: results[entry.name] for entry in entries}


def family(pid: int | None = None) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def own_bytes(process: psutil.Process) -> int:
    """Its memory without mapped files and slots, which USS counts wherever no other process has touched them."""
    usage = process.memory_info()
    return usage.rss - usage.shared


def _available(entry: Entry) -> bool:
    package, reason = _PACKAGES[entry.module], None
    if not (importlib.util.find_spec(package.partition(".")[0]) and importlib.util.find_spec(package)):
        reason = f"{package} is not installed; see benchmarks/requirements.txt"
    elif entry.module == "tf_data" and subprocess.run(["env", *_ONLY_LOOPBACK, "true"], check=False).returncode:
        reason = "it runs only in a network namespace of its own, and `unshare` and `ip` could not make one"
    if reason:
        print(f"leaving out {entry.name}: {reason}", file=sys.stderr)
    return not reason


class _Runner:
    """An entry's process. It stays up between rounds, and is idle while the others run."""

    def __init__(self, entry: Entry, workload: Workload) -> None:
        self.name, self.result = entry.name, Result(entry.variant)
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, "-m", "benchmarks.entry", str(theirs.fileno())]
            self._process = subprocess.Popen(
                _ONLY_LOOPBACK * (entry.module == "tf_data") + command,
                cwd=Path(__file__).parent.parent,
                env=os.environ | ({} if entry.module == "ours" else _PEER_ENVIRONMENT),
                pass_fds=[theirs.fileno()],
            )
        self._connection.send((entry, workload))

    def run(self, seconds: float) -> bool:
        with suppress(BrokenPipeError):
            self._connection.send(seconds)
        return self.wait()

    def wait(self) -> bool:
        """Takes its answer, and waits until it has stopped reading ahead. False if it failed."""
        try:
            answer = self._connection.recv() if self._connection.poll(_ANSWER_SECONDS) else "it gave no answer"
        except (EOFError, ConnectionError):
            answer = "its process ended"
        if isinstance(answer, str):
            print(f"{self.name} ({self.result.variant}) failed: {answer}", file=sys.stderr)
            self.result.error = answer.strip().splitlines()[-1]
            return False
        if answer:
            self.result.rounds.append(answer)
        processes, deadline = family(self._process.pid), time.monotonic() + 5
        while time.monotonic() < deadline:
            before = cpu_seconds(processes)
            time.sleep(0.06)
            if cpu_seconds(processes) - before < 0.015:
                break
        return True

    def dismiss(self) -> None:
        """Tells it to end, so that all can do so at the same time."""
        with suppress(OSError):
            self._connection.send(None)

    def __enter__(self) -> "_Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            for process in family(self._process.pid):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()
