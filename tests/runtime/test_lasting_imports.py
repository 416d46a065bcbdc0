import subprocess
import sys

import pytest

CODE = """
import gc, sys
from shardfeed_services.runtime.imports import lasting_imports
with lasting_imports():
    import shardfeed_services.worker.read.gather
assert "numba.np.arraymath" in sys.modules and "scipy.linalg" not in sys.modules
assert gc.isenabled() and gc.get_freeze_count() > len(gc.get_objects())
import scipy.linalg
"""


def test_a_worker_starts_without_scipy_which_a_plugin_may_still_import():
    pytest.importorskip("scipy")
    subprocess.run([sys.executable, "-c", CODE], check=True)
