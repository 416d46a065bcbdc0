"""The files that plugins were imported from. A process that starts later must find them unchanged."""

from __future__ import annotations

import hashlib
import importlib
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from shardfeed.errors import ConflictError
from shardfeed_services.worker.code_version import code_version

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class PluginSources:
    """Knows each plugin's own file, and those of the modules that it imported from outside Python's installation."""

    def __init__(self) -> None:
        self._hashes: dict[str, bytes | None] = {}

    def load(self, name: str) -> ModuleType:
        """Imports a module."""
        before = set(sys.modules)
        module = importlib.import_module(name)
        for each in {name, *sys.modules} - (before - {name}):
            file = getattr(sys.modules.get(each), "__dict__", {}).get("__file__")
            if file and file not in self._hashes and (each == name or not file.startswith(_INSTALLED)):
                self._hashes[file] = _hash(file)
        code_version(module)  # its first answer stands, so it must be of the code that was loaded
        return module

    def check(self) -> None:
        """Raises if a file has changed, since two versions of a plugin would then make one batch."""
        for file, before in self._hashes.copy().items():
            if _hash(file) != before:
                raise ConflictError(f"the plugin's file {file} has changed since this worker started; restart it")


def _hash(file: str) -> bytes | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return hashlib.sha256(Path(file).read_bytes()).digest()
    return None
