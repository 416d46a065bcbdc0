"""What more workers and ranks cost, on the tokens workload."""

import argparse
import multiprocessing
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from threading import BrokenBarrierError
from typing import NamedTuple

import psutil

import shardfeed
from benchmarks import command, timing
from benchmarks.contestants import ours
from benchmarks.race import cpu_seconds, family, own_bytes
from benchmarks.report import Figure
from benchmarks.workloads import Workload

_WAIT_SECONDS = 300.0
_EPOCHS = 5  # a round: of 16 ranks, each has only a few chunks an epoch


class Costs(NamedTuple):
    """By role: CPU seconds for each sample, CPU seconds for each second of an open but idle job, and bytes."""

    reading: dict[str, float]
    idle: dict[str, float]
    memory: dict[str, int]


def roles() -> dict[str, list[psutil.Process]]:
    """This process's descendants. Redis and the supervisor count as the coordinator."""
    found: dict[str, list[psutil.Process]] = {"rank": [], "worker": [], "coordinator": []}
    for process in family()[1:]:
        with suppress(psutil.NoSuchProcess):
            words = process.cmdline()
            role = "rank" if "--multiprocessing-fork" in words else "worker" if "worker" in words else "coordinator"
            found[role].append(process)
    return found


def cpu(options: argparse.Namespace) -> Iterator[Figure]:
    """CPU time for each sample with many workers and ranks, against one of each."""
    workers, ranks = options.workers, options.ranks
    one, many = _costs(options, 1, 1), _costs(options, workers, ranks)
    for label, costs in (("1 worker, 1 rank", one), (f"{workers} workers, {ranks} ranks", many)):
        for role, seconds in costs.reading.items():
            yield Figure(f"{label}: {role}", 1e6 * seconds, "CPU us/sample")
    ratio = sum(many.reading.values()) / max(sum(one.reading.values()), 1e-12)
    yield Figure("many against one", ratio, "x", at_most=2)
    members = {"rank": ranks, "worker": workers, "coordinator": 1}
    for role, count in members.items():
        yield Figure(f"idle, with {workers} and {ranks}: each {role}", 1e3 * many.idle[role] / count, "CPU ms/s")
        yield Figure(f"private memory of each {role}", many.memory[role] / count / 1e6, "MB")
    if joined := workers + ranks - 2:
        growth = (many.idle["coordinator"] - one.idle["coordinator"]) / joined
        yield Figure("coordinator, for each further worker or rank", 1e3 * growth, "CPU ms/s")


def unit_costs(options: argparse.Namespace) -> Iterator[Figure]:
    """With those of `cpu`, the costs from which a large cluster's needs can be worked out."""
    for role, seconds in _costs(options, 1, 1, transport="grpc").reading.items():
        yield Figure(f"over gRPC: {role}", 1e6 * seconds, "CPU us/sample")
    workload = command.workload("tokens", options)
    with shardfeed.local() as feed:
        data = ours.register(feed, workload)
        data.get([0], transport="grpc")
        sides = {"rank": [psutil.Process()], "worker": roles()["worker"]}
        before, start = _cpu(sides), time.perf_counter()
        rate = timing.calls_per_second(lambda: data.get([0], transport="grpc"), options.seconds)
        calls = rate * (time.perf_counter() - start)
        for role, seconds in (_cpu(sides) - before).items():
            yield Figure(f"a request for one row: {role}", 1e6 * seconds / calls, "CPU us")
        # Each rank plans the buckets of all. A mix that goes round its source stands in for a larger dataset.
        endless = shardfeed.mix([data, data[:1]], [1, 1e-8], by="samples")
        for world_size in (1, 1024):
            for name, plan in (("plain", {}), ("bucketed", {"bucket_by": "value"})):
                with ours.loader(endless, workload, rank=0, world_size=world_size, **plan) as loader:
                    steps = ((1,) for _ in loader.stream())
                    rate = timing.steady(steps, options.seconds)["rate"]
                    yield Figure(f"one rank of {world_size:,}, {name}, on a mix", rate, "steps/s")


def _costs(options: argparse.Namespace, workers: int, ranks: int, **settings: str) -> Costs:
    workload, spawn = command.workload("tokens", options), multiprocessing.get_context("spawn")
    barrier = spawn.Barrier(ranks + 1, timeout=_WAIT_SECONDS)
    with shardfeed.local(workers) as feed, ExitStack() as stack:
        ours.register(feed, workload)
        for rank in range(ranks):
            place = settings | {"rank": rank, "world_size": ranks, "job": "scaling"}
            process = spawn.Process(
                target=_rank, args=(feed.address, feed.token, workload, place, _EPOCHS * options.rounds, barrier)
            )
            process.start()
            stack.callback(process.kill)
            stack.callback(process.join, 10)
        stack.callback(barrier.abort)
        barrier.wait()
        # Reading ahead has stopped by now, as it has at the end.
        time.sleep(options.seconds / 2)
        processes = roles()
        first = _cpu(processes)
        time.sleep(2 * options.seconds)
        second = _cpu(processes)
        barrier.wait()
        barrier.wait()
        time.sleep(options.seconds / 2)
        third = _cpu(processes)
        memory = {role: sum(map(own_bytes, group)) for role, group in processes.items()}
    samples = _EPOCHS * options.rounds * workload.count
    return Costs(
        {role: (third[role] - second[role]) / samples for role in processes},
        {role: (second[role] - first[role]) / (2 * options.seconds) for role in processes},
        memory,
    )


def _cpu(processes: dict[str, list[psutil.Process]]) -> Counter:
    return Counter({role: cpu_seconds(group) for role, group in processes.items()})


def _rank(address: str, token: str, workload: Workload, settings: dict, epochs: int, barrier) -> None:
    """Reads a round to warm up, and the others when it is told. Breaking the barrier ends it."""
    with ExitStack() as stack:
        stack.callback(barrier.abort)
        feed = stack.enter_context(shardfeed.connect(address, token))
        loader = stack.enter_context(ours.loader(ours.register(feed, workload), workload, **settings))
        with suppress(BrokenBarrierError):
            for count in (_EPOCHS, epochs):
                for _ in range(count):
                    for _ in loader:
                        pass
                barrier.wait()
                barrier.wait()
