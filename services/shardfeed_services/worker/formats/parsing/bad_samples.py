"""Writes a block of samples in which a few may be bad."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from shardfeed.arrays import Bools
from shardfeed_services.worker.index.writer import FieldWriter


def good_runs(writer: FieldWriter, faults: Sequence[tuple[Bools, str]]) -> Iterator[slice]:
    """Yields each run of rows that has no fault, for the caller to write, and writes the rows between as bad.

    A fault is a mask over the rows and its cause. The first that applies to a row is the one reported.
    """
    codes = np.select([mask for mask, _ in faults], range(len(faults)), -1)
    edges = np.flatnonzero(np.diff(codes, prepend=-2, append=-2))
    for start, end in pairwise(edges.tolist()):
        if codes[start] < 0:
            yield slice(start, end)
        else:
            writer.bad(faults[codes[start]][1], end - start)
