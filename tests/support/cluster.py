"""Redis, coordinators and workers as separate real processes, each of which a test can kill, freeze or restart.

with ProcessCluster(tmp_path / "cluster", roots=[tmp_path]) as cluster:
    cluster.start(workers=2)
    with cluster.connect() as feed:
        ...
        cluster.workers[0].kill()
"""

from __future__ import annotations

import json
import os
import random
import secrets
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import shardfeed
from tests.support.forked import Forked
from tests.support.redis_servers import external_server

SHARDFEED = [sys.executable, "-m", "shardfeed_services"]
_ports_given: set[int] = set()


def free_port() -> int:
    """A port below the range of outgoing connections, so that none takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def wait_until[T](condition: Callable[[], T], what: str = "a condition", seconds: float = 90) -> T:
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return value


def clean_environment(**more: object) -> dict[str, str]:
    """This process's environment with none of Shardfeed's settings, and then `more`."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("SHARDFEED_")}
    return kept | {name: str(value) for name, value in more.items()}


def http_get(address: str, path: str, token: str | None = None) -> bytes:
    """The body of a successful GET. It raises OSError otherwise."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(f"http://{address}{path}", headers=headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        error.close()
        raise


class Process:
    """A server. It comes back from `restart` with the same command, ports and folder."""

    def __init__(
        self,
        name: str,
        command: Sequence[object],
        environment: Mapping[str, str],
        folder: Path,
        ready_text: str,
        address: str = "",
        http_address: str = "",
        forks: bool = False,
    ) -> None:
        self._forks = forks
        self.name = name
        self.command = [str(word) for word in command]
        self.environment = dict(environment)
        self.folder = folder
        self.address = address
        self.http_address = http_address
        self._ready_text = ready_text
        self._log = folder / f"{name}.log"
        self.start(wait=False)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def output(self) -> str:
        """All that it has printed since it was last started."""
        return self._log.read_bytes()[self._log_start :].decode(errors="replace")

    def start(self, wait: bool = True) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            if self._forks:
                self._process = Forked(self.command[len(SHARDFEED) :], self.environment, self.folder, self._log)
            else:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self._process = subprocess.Popen(self.command, env=self.environment, cwd=self.folder, **streams)
        if wait:
            self.wait_ready()

    def wait_ready(self) -> None:
        """Returns once it listens."""
        wait_until(lambda: not self.alive or self._ready_text in self.output(), f"{self.name} to listen")
        self.assert_alive()

    def assert_alive(self) -> None:
        assert self.alive, f"{self.name} ended with status {self.wait()}:\n{self.output()[-8000:]}"

    def wait(self, seconds: float = 60) -> int:
        """Its exit status."""
        return self._process.wait(seconds)

    def kill(self) -> None:
        self._process.kill()
        self.wait()

    def terminate(self) -> None:
        """Sends SIGTERM, and does not wait."""
        self._process.terminate()

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def restart(self, wait: bool = True) -> None:
        """Kills it if it still runs, and starts it again."""
        self.kill()
        self.start(wait)


class ProcessCluster:
    """Keeps every process's state and log under `folder`, and kills them all on leaving the block.

    The `add_` methods take more `flags`, more `environment`, and a `prefix` such as `["ip", "netns", "exec", name]`
    with the `host` to listen on there. Workers have a home each, as if they were on different machines.

    Services are forked where they can be, to save their imports. With `fresh`, each is a new interpreter.
    """

    def __init__(self, folder: Path, roots: Sequence[Path], fresh: bool = False) -> None:
        self._fresh = fresh
        self.folder = folder
        self.roots = list(roots)
        self.token = secrets.token_hex(16)
        self.read_token = secrets.token_hex(16)
        self.redis_url = f"redis://127.0.0.1:{free_port()}"
        self.redis: Process | None = None
        self.coordinators: list[Process] = []
        self.workers: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for process in [*self.workers, *self.coordinators, *filter(None, [self.redis])]:
            process.kill()
            if failure:
                print(f"--- {process.name}\n{process.output()[-4000:]}")

    @property
    def address(self) -> str:
        """All the coordinators, as SHARDFEED_ADDRESS takes them."""
        return ",".join(coordinator.address for coordinator in self.coordinators)

    def start(self, workers: int = 1, coordinators: int = 1) -> Self:
        """Starts them all at once, and returns when the workers are known."""
        self.add_redis()
        starting = [self.add_coordinator(wait=False) for _ in range(coordinators)]
        starting += [self.add_worker(wait=False) for _ in range(workers)]
        for process in starting:
            process.wait_ready()
        self.wait_for_workers()
        return self

    def add_redis(self, *flags: object, server: Path | None = None) -> Process:
        address = self.redis_url.removeprefix("redis://")
        command = [
            server or external_server(),
            "--bind",
            "127.0.0.1",
            "--port",
            address.rpartition(":")[2],
            "--save",
            "",
        ]
        command += ["--appendonly", "yes", "--appendfsync", "no", *flags]
        self.redis = Process(
            "redis", command, clean_environment(LC_ALL="C"), self.folder / "redis", "Ready to accept", address
        )
        self.redis.wait_ready()
        return self.redis

    def empty_redis(self) -> None:
        """Restarts Redis with none of its data."""
        assert self.redis
        self.redis.kill()
        for file in self.redis.folder.glob("appendonlydir/*"):
            file.unlink()
        self.redis.start()

    def add_coordinator(self, *flags: object, wait: bool = True, **where: Any) -> Process:
        name = f"coordinator-{len(self.coordinators)}"
        process = self._service(name, ["coordinator", "--redis", self.redis_url, *flags], **where)
        self.coordinators.append(process)
        if wait:
            process.wait_ready()
        return process

    def add_worker(
        self, *flags: object, roots: Sequence[Path] | None = None, wait: bool = True, **where: Any
    ) -> Process:
        """With `wait`, returns once the coordinator knows it."""
        name = f"worker-{len(self.workers)}"
        arguments = ["worker", "--coordinator", self.address, "--name", name, "--threads", 2, *flags]
        arguments += [word for root in roots or self.roots for word in ("--root", root)]
        process = self._service(name, arguments, **where)
        self.workers.append(process)
        if wait:
            process.wait_ready()
            self.wait_for_workers([process])
        return process

    def wait_for_workers(self, workers: Sequence[Process] | None = None) -> None:
        """Returns once the coordinator knows these, or else all that run."""
        names = {worker.name for worker in workers or self.workers if worker.alive}

        def known() -> set[str]:
            with suppress(OSError):
                return {it["id"] for it in self.get("/v1/workers")["items"] if it["state"] not in ("left", "lost")}
            return set()

        wait_until(lambda: names <= known(), f"the coordinator to know {sorted(names)}")

    def get(self, path: str) -> Any:
        """The JSON at a REST path, from the first coordinator that runs."""
        coordinator = next(coordinator for coordinator in self.coordinators if coordinator.alive)
        return json.loads(http_get(coordinator.http_address, path, self.token))

    def connect(self, token: str | None = None) -> shardfeed.Feed:
        return shardfeed.connect(self.address, token or self.token)

    def client_environment(self, **more: object) -> dict[str, str]:
        """The environment in which a script's `shardfeed.connect()` finds this cluster."""
        return clean_environment(SHARDFEED_ADDRESS=self.address, SHARDFEED_TOKEN=self.token, **more)

    def _service(
        self,
        name: str,
        arguments: Sequence[object],
        host: str = "127.0.0.1",
        prefix: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> Process:
        port, http_port, folder = free_port(), free_port(), self.folder / name
        settings = clean_environment(
            SHARDFEED_HOME=folder / "home",
            SHARDFEED_TOKEN=self.token,
            SHARDFEED_READ_TOKEN=self.read_token,
            SHARDFEED_PLAINTEXT=host != "127.0.0.1",
        )
        command = [*prefix, *SHARDFEED, *arguments, "--host", host, "--port", port, "--http-port", http_port]
        settings |= environment or {}
        forks = not (self._fresh or prefix or "LD_PRELOAD" in settings)
        addresses = f"{host}:{port}", f"{host}:{http_port}"
        return Process(name, command, settings, folder, "is listening on", *addresses, forks)
