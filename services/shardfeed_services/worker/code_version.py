"""Names a version of some code, so that what it made is never taken for the work of another version."""

from __future__ import annotations

import ast
import functools
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from shardfeed.errors import ConflictError

_OURS = ("shardfeed", "shardfeed_services")
_INSTALLED = frozenset({"site-packages", "dist-packages"})
_PYTHONS_OWN = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def code_version(defined: object) -> str:
    """A hash of the module that defines something, and of the user's own modules that it imports, at any depth.

    The first answer stands for the life of the process. Ask when the code is loaded, since its files may be edited.
    """
    return _version(defined if isinstance(defined, ModuleType) else sys.modules[defined.__module__])


def folder_version(folder: Path) -> str:
    """A hash of all the Python files under a folder."""
    return _hash({str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.py")})


class LoadedCode:
    """Knows each plugin's own file, and those of the modules that it imported from outside Python's installation."""

    def __init__(self) -> None:
        self._hashes: dict[str, str | None] = {}

    def load(self, name: str) -> ModuleType:
        """Imports a module."""
        before = set(sys.modules)
        module = importlib.import_module(name)
        for each in {name, *sys.modules} - (before - {name}):
            file = getattr(sys.modules.get(each), "__dict__", {}).get("__file__")
            if file and file not in self._hashes and (each == name or not file.startswith(_PYTHONS_OWN)):
                self._hashes[file] = _file_hash(file)
        code_version(module)  # its first answer stands, so it must be of the code that was loaded
        return module

    def check(self) -> None:
        """Raises if a file has changed, since two versions of a plugin would then make one batch."""
        for file, before in self._hashes.copy().items():
            if _file_hash(file) != before:
                raise ConflictError(f"the plugin's file {file} has changed since this worker started; restart it")


@functools.cache
def _version(module: ModuleType) -> str:
    own_package = module.__name__.partition(".")[0]
    sources: dict[str, bytes] = {}
    waiting = [(module.__name__, Path(file))] if (file := getattr(module, "__file__", None)) else []
    while waiting:
        name, path = waiting.pop()
        if name in sources or not path.is_file():
            continue
        sources[name] = path.read_bytes()
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for imported in _imports(sources[name], package) if path.suffix == ".py" else ():
            top = imported.partition(".")[0]
            if top not in _OURS and top not in sys.stdlib_module_names:
                found = _files(imported)
                waiting += [(each, at) for each, at in found if top == own_package or _INSTALLED.isdisjoint(at.parts)]
    return _hash(sources)


def _imports(source: bytes, package: str) -> Iterator[str]:
    """The names of all that might be modules."""
    with suppress(SyntaxError):  # in a module that is never really imported
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in node.names)


def _files(name: str) -> Iterator[tuple[str, Path]]:
    """The file of each module along a dotted name. Nothing is imported."""
    parts = name.split(".")
    try:
        spec = importlib.util.find_spec(parts[0])
    except ValueError:
        return
    for depth in range(1, len(parts) + 1):
        if spec and spec.origin:
            yield ".".join(parts[:depth]), Path(spec.origin)
        if not (spec and spec.submodule_search_locations) or depth == len(parts):
            return
        spec = PathFinder.find_spec(parts[depth], list(spec.submodule_search_locations))


def _file_hash(file: str) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return _hash({file: Path(file).read_bytes()})
    return None


def _hash(sources: dict[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, source in sorted(sources.items()):
        digest.update(f"{name} {len(source)} ".encode() + source)
    return digest.hexdigest()[:32]
