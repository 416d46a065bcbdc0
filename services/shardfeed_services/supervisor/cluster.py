"""Starts Redis, a coordinator and workers side by side, and stops them in order."""

from __future__ import annotations

import functools
import json
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from shardfeed_services.runtime import rest_client
from shardfeed_services.runtime.addresses import port_of
from shardfeed_services.runtime.lifeline import Process, run_when_cut, spawn
from shardfeed_services.runtime.settings import CoordinatorSettings, WorkerSettings
from shardfeed_services.supervisor.embedded_redis import EmbeddedRedis, copy_data, exclusive
from shardfeed_services.supervisor.keeper import Keeper, StartError, ending

START_SECONDS = 120.0  # imports from a cold network file system can take this long


@dataclass(frozen=True)
class Blueprint:
    """What to run. The supervisor gives each worker its name and the coordinator's address.

    The workers' ports count up from `worker.port`, unless that is 0.
    """

    coordinator: CoordinatorSettings
    worker: WorkerSettings
    worker_names: list[str]
    share_cache: bool  # whether a share of the host's memory takes the place of the workers' `cache_bytes`
    python_path: list[str] | None = None  # where workers look for plugins
    redis_folder: Path | None = None  # for the embedded server's data; None if that is not to outlive the cluster
    log_level: str = "warning"
    stop_seconds: float = 2.0  # what each process gets to end by itself


class Supervisor:
    """The processes of one cluster. They start on entering the block, and `poll` says when they are ready.

    `scratch` is a private folder with a short path. It is removed when the block or this process ends, and the
    descriptors `held` stay open until then.
    """

    def __init__(self, blueprint: Blueprint, scratch: Path, held: Sequence[int] = ()) -> None:
        self._blueprint = blueprint
        self._scratch = scratch
        self._held = held
        self._redis: list[Keeper] = []
        self._workers: list[Keeper] = []
        self._deadline = time.monotonic() + START_SECONDS

    def __enter__(self) -> Self:
        blueprint = self._blueprint
        with ExitStack() as stack:
            stack.enter_context(spawn(run_when_cut("rm", "-rf", "--", str(self._scratch)), pass_fds=self._held))
            if not blueprint.coordinator.redis_url:
                data = blueprint.redis_folder or self._scratch / "redis"
                if blueprint.coordinator.read_only:
                    copy_data(Path(blueprint.coordinator.read_only), data)
                redis = EmbeddedRedis(data, stack.enter_context(exclusive(data)), self._scratch)
                self._redis.append(Keeper("Redis", redis.start, redis.greet))
                stack.callback(self._stop, self._redis)
            self._coordinator_settings = blueprint.coordinator
            self._coordinator = Keeper("the coordinator", lambda: _child("coordinator"), self._greet_coordinator)
            stack.callback(self._stop, [self._coordinator])
            stack.callback(self._stop, self._workers)
            for number, name in enumerate(blueprint.worker_names):
                port = blueprint.worker.port and blueprint.worker.port + number
                start = functools.partial(_child, "worker", name)
                self._workers.append(Keeper(name, start, functools.partial(self._greet_worker, name, port)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def poll(self) -> dict[str, str] | None:
        """The coordinator's `address` and `http_address` once it knows every worker. StartError if it never will."""
        awaited = "the coordinator to hear from the workers"
        for keeper in (*self._redis, self._coordinator, *self._workers):
            if not keeper.ready.done():
                awaited = keeper.name
                break
            keeper.ready.result()
        else:
            try:
                if {(it.name, port_of(it.ready.result()["address"])) for it in self._workers} <= self._known_workers():
                    return self._coordinator.ready.result()
            except OSError as error:
                awaited += f" ({error})"
        if time.monotonic() > self._deadline:
            raise StartError(f"the cluster did not start within {START_SECONDS:g} s: still waiting for {awaited}")
        return None

    def _known_workers(self) -> set[tuple[str, int]]:
        """With their ports, since Redis may remember earlier workers of the same names."""
        security = self._blueprint.coordinator.security
        status, body = rest_client.get(
            self._coordinator.ready.result()["http_address"],
            "/v1/workers?limit=1000",
            security.token or "",
            tls=bool(security.tls_cert),
            ca_file=security.tls_ca,
        )
        if status != 200:
            raise OSError(f"it answers {status}: {body}")
        return {(it["id"], port_of(it["address"])) for it in body["items"] if it["state"] not in ("left", "lost")}

    def _greet_coordinator(self, process: Process) -> dict[str, str]:
        settings = self._coordinator_settings
        redis_url = settings.redis_url or self._redis[0].ready.result()["url"]
        told = self._configure(process, replace(settings, redis_url=redis_url))
        # Clients know these ports now, so a successor must take the same.
        port, http_port = port_of(told["address"]), port_of(told["http_address"])
        self._coordinator_settings = replace(settings, port=port, http_port=http_port)
        return told

    def _greet_worker(self, name: str, port: int, process: Process) -> dict[str, str]:
        blueprint, coordinator = self._blueprint, self._coordinator.ready.result()["address"]
        settings = replace(blueprint.worker, name=name, port=port, coordinators=[coordinator])
        cache_sharers = len(blueprint.worker_names) if blueprint.share_cache else 0
        return self._configure(process, (settings, blueprint.python_path, cache_sharers))

    def _configure(self, process: Process, settings: object) -> dict[str, str]:
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):  # it has failed already, and its answer says why
            process.stdin.write(pickle.dumps((settings, self._blueprint.log_level)))
        answer: dict[str, str] = json.loads(process.stdout.readline() or "{}")
        if "address" not in answer:
            raise StartError(answer.get("error") or f"it {ending(process)}")
        return answer

    def _stop(self, keepers: list[Keeper]) -> None:
        deadline = time.monotonic() + self._blueprint.stop_seconds
        for keeper in keepers:
            keeper.release()
        for keeper in keepers:
            keeper.join(deadline)


def _child(*arguments: str) -> Process:
    # -P keeps a file in the current folder from standing in for a library.
    command = [sys.executable, "-P", "-m", "shardfeed_services.supervisor.child", *arguments]
    # The services do their own threading, and BLAS would start a thread for each core as NumPy is imported.
    defaults = {"OPENBLAS_NUM_THREADS": "1", "GRPC_VERBOSITY": "ERROR"}
    return spawn(command, stdout=subprocess.PIPE, env=defaults | dict(os.environ))
