"""Starts Redis, a coordinator and workers side by side, and stops them in order."""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from shardfeed_services.runtime import rest_client
from shardfeed_services.runtime.addresses import port_of
from shardfeed_services.supervisor.embedded_redis import EmbeddedRedis, copy_data, exclusive
from shardfeed_services.supervisor.keeper import Keeper, Process, StartError, ending, spawn

START_SECONDS = 120.0  # imports from a cold network file system can take this long

_JANITOR = 'trap "" TERM; read _; rm -rf -- "$1"'


@dataclass(frozen=True)
class Blueprint:
    """What to run. The dictionaries hold fields of the classes in `settings`, as JSON values."""

    security: dict[str, Any] = field(repr=False)
    coordinator: dict[str, Any]
    worker: dict[str, Any]
    worker_names: list[str]
    redis_url: str | None = field(default=None, repr=False)  # None for an embedded server
    redis_folder: str | None = None  # for the embedded server's data; None if that is not to outlive the cluster
    redis_seed: str | None = None  # a read-only folder of data, of which the embedded server starts with a copy
    worker_ports: list[int] | None = None  # None for free ones
    cpus: list[int] | None = None  # for a private cluster; None for those of the process that starts it
    log_level: str = "warning"
    stop_seconds: float = 2.0  # what each process gets to end by itself


class Services:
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
            stack.enter_context(
                spawn(["/bin/sh", "-c", _JANITOR, "shardfeed-janitor", str(self._scratch)], pass_fds=self._held)
            )
            if blueprint.redis_url is None:
                data = Path(blueprint.redis_folder or self._scratch / "redis")
                if blueprint.redis_seed:
                    copy_data(Path(blueprint.redis_seed), data)
                redis = EmbeddedRedis(data, stack.enter_context(exclusive(data)), self._scratch)
                self._redis.append(Keeper("Redis", redis.start, redis.greet))
                stack.callback(self._stop, self._redis)
            self._ports: dict[str, int] = {}
            self._coordinator = Keeper("the coordinator", lambda: _child("coordinator"), self._greet_coordinator)
            stack.callback(self._stop, [self._coordinator])
            stack.callback(self._stop, self._workers)
            ports = blueprint.worker_ports or [0] * len(blueprint.worker_names)
            for name, port in zip(blueprint.worker_names, ports, strict=True):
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
        security = self._blueprint.security
        status, body = rest_client.get(
            self._coordinator.ready.result()["http_address"],
            "/v1/workers?limit=1000",
            security["token"],
            tls=bool(security.get("tls_cert")),
            ca_file=security.get("tls_ca"),
        )
        if status != 200:
            raise OSError(f"it answers {status}: {body}")
        return {(it["id"], port_of(it["address"])) for it in body["items"] if it["state"] not in ("left", "lost")}

    def _greet_coordinator(self, process: Process) -> dict[str, str]:
        redis_url = self._blueprint.redis_url or self._redis[0].ready.result()["url"]
        told = self._configure(process, self._blueprint.coordinator | self._ports | {"redis_url": redis_url})
        # Clients know these ports now, so a successor must take the same.
        self._ports = {"port": port_of(told["address"]), "http_port": port_of(told["http_address"])}
        return told

    def _greet_worker(self, name: str, port: int, process: Process) -> dict[str, str]:
        own = {
            "name": name,
            "port": port,
            "coordinators": [self._coordinator.ready.result()["address"]],
            "workers_on_host": len(self._blueprint.worker_names),
        }
        return self._configure(process, self._blueprint.worker | own)

    def _configure(self, process: Process, settings: dict[str, Any]) -> dict[str, str]:
        assert process.stdin and process.stdout
        common = {"security": self._blueprint.security, "log_level": self._blueprint.log_level}
        with suppress(BrokenPipeError):  # it has failed already, and its answer says why
            process.stdin.write(json.dumps(settings | common, default=str).encode() + b"\n")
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
