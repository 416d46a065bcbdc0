"""Python runs this as each server starts, since the test puts its folder on their PYTHONPATH."""

import os
import runpy
import sys
from pathlib import Path

_thresholds = runpy.run_path(str(Path(__file__).parents[1] / "thresholds.py"))
sys.meta_path.insert(0, _thresholds["ServerShrinker"](os.environ["TOGETHER_RECEIPTS"]))
