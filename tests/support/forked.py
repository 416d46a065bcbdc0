"""Runs the `shardfeed` command in a fork of a process that has imported the services and done nothing else.

The tests start hundreds of servers, and importing is nearly all that a start costs.
"""

import json
import multiprocessing
import os
import subprocess
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([f"{__package__}.preloaded"])


class Forked:
    """As much of `subprocess.Popen` as the tests use. Its output is appended to `log`."""

    def __init__(self, arguments, environment, folder, log):
        script = "import json, sys; print(json.dumps(sys.path[1:]))"
        path = json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=folder))
        self._process = _context.Process(target=_main, args=(arguments, environment, path, folder, log))
        self._process.start()
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds):
        self._process.join(seconds)
        assert self.poll() is not None, f"process {self.pid} did not end within {seconds} s"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _main(arguments, environment, path, folder, log):
    from shardfeed_services.cli import main

    with open(log, "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:], sys.argv[1:] = [str(folder), *path], arguments
    main()
