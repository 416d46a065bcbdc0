"""The Redis servers that tests run."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

from shardfeed_services.supervisor.embedded_redis import find_server


@functools.cache
def system_server() -> str | None:
    """The Redis on PATH, if it is one that Shardfeed supports."""
    path = shutil.which("redis-server")
    return path if path and not re.search(rb" v=[0-6]\.", subprocess.check_output([path, "--version"])) else None


def external_server() -> str:
    """For a cluster that is given a URL. `local()` and `serve` run the bundled server, so this prefers the other."""
    return system_server() or find_server()


def old_server(folder: Path) -> Path:
    """A real server that calls itself Redis 6.2.4."""
    program = Path(find_server()).read_bytes()
    assert b"7.2.4" in program
    path = folder / "redis-server"
    path.write_bytes(program.replace(b"7.2.4", b"6.2.4"))
    path.chmod(0o755)
    return path
