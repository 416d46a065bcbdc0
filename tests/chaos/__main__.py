"""Runs ranks under seeded random faults, and checks that each gets the batches of an undisturbed run.

Everything runs in namespaces of its own, with no route to any other network. When this command ends, however it
ends, the kernel takes away the processes, the links and the files. It needs Linux, util-linux and iproute2.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ISOLATED = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# For setting up, the last round of faults and the report.
SPARE_SECONDS = 600


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="how long faults go on (default: 600)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the data and the faults (default: 0)")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        from tests.chaos.campaign import run

        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2g", "chaos", arguments.inside], check=True)
        return run(arguments.inside, arguments.seconds, arguments.seed)
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if missing := [tool for tool in ("unshare", "nsenter", "setpriv", "ip") if not shutil.which(tool)]:
        parser.error(f"{', '.join(missing)} not found; install util-linux and iproute2")
    if subprocess.run([*ISOLATED, "true"]).returncode:
        parser.error("this user may not make namespaces; allow unprivileged user namespaces, or run it as root")
    with tempfile.TemporaryDirectory(prefix="shardfeed-chaos-") as folder:
        command = [sys.executable, "-u", "-m", "tests.chaos", *sys.argv[1:], "--inside", folder]
        tied = ["setpriv", "--pdeathsig", "KILL"]
        return subprocess.run([*tied, *ISOLATED, *command], timeout=arguments.seconds + SPARE_SECONDS).returncode


sys.exit(main())
