"""A private cluster on this machine, which lasts as long as it has users.

A user is a connection to the supervisor's socket, so the kernel gives it up however the process ends. The socket
lies in a private folder whose name the ranks of one launch all work out alike, and whoever locks that folder first
starts the supervisor.
"""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import json
import os
import pickle
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardfeed.cluster.connection import Connection
from shardfeed.cluster.home import home, make_private_folder, short_temp_folder
from shardfeed.errors import ShardfeedError, UnavailableError
from shardfeed.feed import Feed
from shardfeed.job.affinity import launch_cpus
from shardfeed.job.ranks import launch_id
from shardfeed.limits import IN_WORKER

MAX_WORKERS = 256
_START_SECONDS = 150.0  # longer than the supervisor waits, since it knows the cause
_STOP_SECONDS = 15.0

# A cluster is in use until it is closed, even if only its datasets are still referred to.
_users: set[_User] = set()


def local(
    workers: int = 1,
    plugins: Sequence[str] = (),
    roots: Sequence[str | os.PathLike[str]] | None = None,
    *,
    cache_bytes: int | None = None,
    threads: int | None = None,
) -> Feed:
    """Starts Redis, a coordinator and `workers` workers on loopback, and connects to them.

    `plugins` names modules with transforms or formats, which are looked for on `sys.path`. The workers read only
    under `roots`; by default, whatever this user may. Ranks of one launch that call this on one host with the same
    arguments share one cluster. It outlives Ctrl-C and SIGTERM, and ends when its last user closes it or exits.

    `cache_bytes` is each worker's room for decoded images, and `threads` its threads for decoding. They default to
    SHARDFEED_CACHE_BYTES and SHARDFEED_THREADS, or else to a share of a quarter of the memory, and to the CPUs.
    """
    if not importlib.util.find_spec("shardfeed_services"):
        raise ShardfeedError(
            "local() needs Shardfeed's services, but only its client is installed; use connect() to reach a running "
            "cluster, or run this in Shardfeed's repository: pip uninstall shardfeed-client && pip install ."
        )
    if IN_WORKER in os.environ:  # each cluster would import that code in its turn, without end
        raise ShardfeedError(
            "local() was called inside a worker, by a module that a function or plugin comes from; "
            'put the call under `if __name__ == "__main__":`'
        )
    if isinstance(workers, bool) or not isinstance(workers, int):
        raise TypeError(f"workers is {workers!r}, but must be a number of workers; give paths to `register`")
    if not 1 <= workers <= MAX_WORKERS:
        raise ValueError(f"workers is {workers}, but must be from 1 to {MAX_WORKERS}")
    modules = [plugins] if isinstance(plugins, str) else list(plugins)
    if not all(isinstance(module, str) for module in modules):
        raise TypeError(f"plugins is {plugins!r}, but must hold the names of modules, such as ['my_transforms']")
    folders = ["/"] if roots is None else [roots] if isinstance(roots, str | os.PathLike) else roots
    folders = [Path(folder).expanduser().absolute() for folder in folders]
    worker: dict[str, Any] = {"home": home(), "plugins": modules, "roots": folders, "allow_code": True}
    for name, value, least in (("cache_bytes", cache_bytes, 0), ("threads", threads, 1)):
        if (value := _setting(name, value, least)) is not None:
            worker[name] = value
    identity = json.dumps([os.getuid(), launch_id() or secrets.token_hex(), workers, worker], default=str)
    python_path = [os.path.abspath(entry) for entry in sys.path] if modules else None
    request = {"workers": workers, "worker": worker, "python_path": python_path, "cpus": launch_cpus()}
    user = _User(short_temp_folder() / f"shardfeed-{hashlib.sha256(identity.encode()).hexdigest()[:16]}")
    try:
        cluster = user.join(request)
        feed = Feed(Connection([cluster["address"]], cluster["token"]), user.leave, private=True)
    except BaseException:
        user.leave()
        raise
    feed.http_address = cluster["http_address"]
    return feed


def _setting(name: str, value: int | None, least: int) -> int | None:
    """The argument, or else its variable, which is the one that `shardfeed serve` reads."""
    if value is None:
        name = f"SHARDFEED_{name.upper()}"
        if not (text := os.environ.get(name, "").strip()):
            return None
        try:
            value = int(text)
        except ValueError:
            raise ValueError(f"{name} is {text!r}, but must be a whole number, with no unit") from None
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}, but must be an integer")
    if value < least:
        raise ValueError(f"{name} is {value}, but must be at least {least}")
    return int(value)


class _User:
    """This process's use of the cluster in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._socket = socket.socket(socket.AF_UNIX)
        self._reaper: threading.Thread | None = None
        _users.add(self)

    def join(self, request: dict[str, Any]) -> dict[str, str]:
        """The cluster's addresses and token. Starts it as `request` says if it is not running."""
        deadline = time.monotonic() + _START_SECONDS
        while (seconds := deadline - time.monotonic()) > 0:
            self._socket.close()
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(seconds)
            # These mean that another rank is just starting the cluster, or that the last one is just ending.
            with suppress(FileNotFoundError, ConnectionError, BlockingIOError, TimeoutError):
                self._connect(request)
                with self._socket.makefile("rb") as lines:
                    news: dict[str, str] = json.loads(lines.readline() or "{}")
                if "address" in news:
                    return news
                if "error" in news:
                    raise UnavailableError(f"the local cluster failed: {news['error']}")
            if self._reaper:
                shutil.rmtree(self._folder, ignore_errors=True)
                raise UnavailableError("the local cluster's supervisor failed to start; standard error has its output")
            time.sleep(0.02)
        raise UnavailableError(f"the local cluster in {self._folder} did not answer within {_START_SECONDS:g} s")

    def leave(self) -> None:
        """Gives the cluster up. The last user returns once it has ended."""
        if self not in _users:
            return
        with suppress(OSError):
            self._socket.settimeout(_STOP_SECONDS)
            self._socket.shutdown(socket.SHUT_WR)
            with self._socket.makefile("rb") as lines:
                if b"last\n" in list(lines) and self._reaper:
                    self._reaper.join(_STOP_SECONDS)
        self.forget()

    def forget(self) -> None:
        """Closes this process's copy of the connection, which means nothing to the cluster if there are others."""
        _users.discard(self)
        self._socket.close()

    def _connect(self, request: dict[str, Any]) -> None:
        make_private_folder(self._folder)
        address = self._folder / "users.sock"
        lock = os.open(self._folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._socket.connect(str(address))
                return
            if not os.path.samestat(os.fstat(lock), self._folder.lstat()):
                raise FileNotFoundError(self._folder)  # the folder that was locked has been removed
            address.unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(address))
                listener.listen()
                self._socket.connect(str(address))
                self._start_supervisor(request, [listener.fileno(), lock])
        finally:
            os.close(lock)

    def _start_supervisor(self, request: dict[str, Any], descriptors: list[int]) -> None:
        module = "shardfeed_services.supervisor.private"
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(self._folder), *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
            start_new_session=True,
        )
        self._reaper = threading.Thread(target=process.wait, name="shardfeed-local", daemon=True)
        self._reaper.start()
        assert process.stdin
        with process.stdin:
            process.stdin.write(pickle.dumps(request))


def _forget_all() -> None:
    """A forked child may use its parent's cluster, but does not keep it alive."""
    for user in list(_users):
        user.forget()


os.register_at_fork(after_in_child=_forget_all)
