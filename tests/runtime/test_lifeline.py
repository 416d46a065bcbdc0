"""A child ends with its lifeline, and what the supervisor needs to start its children is light."""

import subprocess
import sys

from shardfeed_services.runtime.lifeline import spawn

CHILD = """
import sys, threading
from shardfeed_services.runtime.lifeline import when_cut

cut = threading.Event()
when_cut(cut.set)
print(repr(sys.stdin.read()), cut.is_set(), flush=True)
sys.exit(7 if cut.wait(60) else 1)
"""


def test_a_child_has_an_empty_input_and_learns_of_the_cut():
    with spawn([sys.executable, "-c", CHILD], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"'' False\n"
        child.stdin.close()
        assert child.wait(60) == 7


def test_the_supervisor_imports_no_heavy_library():
    script = "import sys, shardfeed_services.supervisor.private; print({'grpc', 'numpy', 'shardfeed'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
