"""The folders under which a worker may read."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from shardfeed.errors import AccessError
from shardfeed_services.worker.storage.files import real_path


class Roots:
    """Judges a path by where it leads once every link and `..` in it has been followed."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = tuple(Path(real_path(path)) for path in paths)
        self._prefixes = tuple(os.path.join(path, "") for path in self.paths)

    def contain(self, resolved: str) -> bool:
        """Whether a path that is already resolved is a root or lies under one."""
        return (resolved + os.sep).startswith(self._prefixes)

    def resolve(self, path: str | Path) -> str:
        """Where an absolute path leads. It need not exist, so that a refusal tells nothing of what lies outside."""
        resolved = real_path(path)
        if not self.contain(resolved):
            roots = ", ".join(map(str, self.paths))
            raise AccessError(
                f"{path} leads outside the worker's roots ({roots}); "
                "move the data under one, or start the worker with another --root"
            )
        return resolved
