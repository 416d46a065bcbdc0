"""Keeps a loader's rank true while a script sets up its process group, which may be after the loader's first use."""

from __future__ import annotations

import dataclasses
import os
import sys
from typing import Any

from shardfeed.job.ranks import Placement, place

_LIGHTNING = ("lightning", "pytorch_lightning", "lightning_fabric")


class Placer:
    """Takes the arguments of `place`."""

    def __init__(self, rank: int | None, world_size: int | None, process_group: Any) -> None:
        self._given = rank, world_size, process_group
        self._detects = rank is None and process_group is None

    def current(self, before: Placement | None = None) -> Placement:
        """The placement now. Among several ranks only a process group can change it, so it outlasts the group."""
        if before and not (self._detects and (before.world_size == 1 or group_exists())):
            return before
        if self._detects and _spawned_by_lightning() and not group_exists():
            # Its first process runs the same lines as rank 0 of 1, and all must get the same len().
            now = dataclasses.replace(place(0, 1), detected=True)
        else:
            now = place(*self._given)
        return before if before and (before.rank, before.world_size) == (now.rank, now.world_size) else now

    def provisional(self, placement: Placement) -> bool:
        """Whether this process is alone only for want of a process group."""
        return self._detects and placement.world_size == 1 and not group_exists()


def group_exists() -> bool:
    """Whether torch.distributed is initialised. It never imports torch, and another thread may be importing it."""
    is_initialized = getattr(sys.modules.get("torch.distributed"), "is_initialized", None)
    return bool(is_initialized and is_initialized())


def _spawned_by_lightning() -> bool:
    """Lightning's own launcher sets these variables and no RANK. A process learns its rank with the group."""
    variables = all(name in os.environ for name in ("WORLD_SIZE", "NODE_RANK", "LOCAL_RANK"))
    return variables and "RANK" not in os.environ and any(name in sys.modules for name in _LIGHTNING)
