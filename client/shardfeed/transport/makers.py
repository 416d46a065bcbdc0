"""Keeps a loader's values from depending on the worker: all must come from the same libraries and plugin code."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping

from shardfeed.errors import ConflictError

log = logging.getLogger("shardfeed")

Versions = Mapping[str, str]
"""A reply's `makers`: the version of each library and plugin that made its values."""

_ADVICE = "install the same plugins and image libraries on every worker, or drain the workers that differ"


class Makers:
    """The versions that one loader has settled on. Safe for threads."""

    def __init__(self) -> None:
        self._settled: dict[str, str] = {}
        self._lock = threading.Lock()
        self._reported: set[str] = set()
        self.last_difference = ""

    def difference(self, address: str, versions: Versions, survey: Callable[[], Mapping[str, Versions]]) -> str:
        """Why this worker's values must not be used, or nothing.

        Before it settles on a version, it calls `survey` for those of the other workers, and raises if they disagree:
        there is then no telling which is meant, and each rank and run could take another.
        """
        if not self._settled.keys() >= versions.keys():
            with self._lock:
                new = {name: version for name, version in versions.items() if name not in self._settled}
                for other, theirs in sorted(survey().items()) if new else ():
                    if found := _compare(theirs, new, f"worker {address} has"):
                        raise ConflictError(
                            f"workers would give different values: worker {other} has {found}; {_ADVICE}"
                        )
                self._settled = self._settled | new
        if not (found := _compare(versions, self._settled, "this loader began with")):
            return ""
        self.last_difference = found = f"worker {address} is passed over, since it has {found}; {_ADVICE}"
        if found not in self._reported:
            self._reported.add(found)
            log.warning("To keep the batches the same, %s", found)
        return found


def _compare(found: Versions, expected: Versions, whose: str) -> str:
    return ", and ".join(
        f"{name} {version} where {whose} {expected[name]}"
        for name, version in sorted(found.items())
        if expected.get(name, version) != version
    )
