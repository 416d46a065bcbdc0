"""Puts a recorded home and its data back where they were, and serves them.

A home names its data by absolute path, so the recording and the tests use one fixed folder, and take turns by a lock.
"""

import fcntl
import functools
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import shardfeed
from tests.support.cluster import clean_environment, http_get

SITE = Path("/tmp/shardfeed-released")
DATA, HOME = SITE / "data", SITE / "home"
RECORDED_MTIME_NS = 1_700_000_000_123_456_789
RECORDINGS = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))

_TOKEN = "the-token-of-a-recorded-home"
# `serve` names its workers after the host, and an upgrade does not rename the host. It ends with its input.
_SHARDFEED = """
import os, runpy, signal, socket, threading
socket.gethostname = lambda: "host"
threading.Thread(target=lambda: (os.read(0, 1), os.kill(os.getpid(), signal.SIGTERM)), daemon=True).start()
runpy.run_module("shardfeed_services", run_name="__main__")
"""


@functools.cache
def expected(recording):
    return json.loads((recording / "expected.json").read_text())


def recorded_part(found, recorded):
    """`found` without the keys that the record lacks: later code may add to what a release gave, but change nothing."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {key: recorded_part(found[key], recorded[key]) for key in recorded if key in found}
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return list(map(recorded_part, found, recorded))
    return found


@contextmanager
def empty_site():
    lock = os.open(f"{SITE}.lock", os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(SITE, ignore_errors=True)
        SITE.mkdir(mode=0o700)
        try:
            yield
        finally:
            shutil.rmtree(SITE)
    finally:
        os.close(lock)


@contextmanager
def serving(home):
    """`shardfeed serve` on a home. Gives its `feed`, and a `get` for its REST API."""
    command = [sys.executable, "-c", _SHARDFEED, "serve", "--root", DATA, "--storage", "host"]
    command += ["--port", "0", "--http-port", "0", "--json"]
    environment = clean_environment(SHARDFEED_HOME=home, SHARDFEED_TOKEN=_TOKEN)
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        try:
            told = json.loads(server.stdout.readline())
            with shardfeed.connect(told["address"], _TOKEN) as feed:
                address = told["http_address"]
                yield SimpleNamespace(feed=feed, get=lambda path: json.loads(http_get(address, path, _TOKEN)))
        finally:
            server.terminate()


def write_large(folder):
    """A sparse source of over 64 MiB, of which a fingerprint covers only some rows."""
    rows, width = 2100, 1 << 15
    header = repr({"descr": "|u1", "fortran_order": False, "shape": (rows, width)}).ljust(117) + "\n"
    with (folder / "large.npy").open("wb", buffering=0) as file:
        start = file.write(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode())
        file.truncate(start + rows * width)
        for row in range(rows):
            os.pwrite(file.fileno(), (row + 1).to_bytes(2, "little"), start + row * width + row)


def set_times(folder, mtime_ns):
    for path in [folder, *folder.rglob("*")]:
        os.utime(path, ns=(mtime_ns, mtime_ns))


def unpack_data(recording, parent, mtime_ns=RECORDED_MTIME_NS):
    _unpack(recording / "data.tar.xz", parent / "data")
    write_large(parent / "data")
    set_times(parent / "data", mtime_ns)
    return parent / "data"


def unpack_home(recording, home):
    """The home as if its recording had ended an hour ago, since job records and unused indexes expire."""
    began, ended = (expected(recording)["times"][name] for name in ("began", "ended"))
    _unpack(recording / "home.tar.xz", home)
    an_hour_ago = int(time.time()) - 3600
    set_times(home, an_hour_ago * 10**9)
    for log in home.glob("redis/appendonlydir/*.aof"):
        log.write_bytes(b"".join(_shifted(log.read_bytes(), began, ended, an_hour_ago - int(ended))))


def _unpack(archive, folder):
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")


def _shifted(log, began, ended, seconds):
    """Redis's log of commands, with its expiries and the scores between `began` and `ended` moved by `seconds`."""
    stream = io.BytesIO(log)
    while line := stream.readline():
        words = [stream.read(int(stream.readline()[1:]) + 2)[:-2] for _ in range(int(line[1:]))]
        command = words[0].upper()
        if command == b"PEXPIREAT":
            words[2] = b"%d" % (int(words[2]) + 1000 * seconds)
        elif command == b"SET" and b"PXAT" in words[3:]:
            place = words.index(b"PXAT", 3) + 1
            words[place] = b"%d" % (int(words[place]) + 1000 * seconds)
        elif command == b"ZADD":
            for place in range(len(words) - 2, 1, -2):
                if not words[place].isalpha() and began <= float(words[place]) <= ended:
                    words[place] = b"%r" % (float(words[place]) + seconds)
        yield line + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
