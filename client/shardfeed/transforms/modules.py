"""The user's own modules. A worker imports them afresh, so the values that some code uses of them travel with it."""

from __future__ import annotations

import abc
import dis
import functools
import hashlib
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

type Setting = tuple[Any, str, Any]
"""A module, class or function, one of its attributes, and the value that the sender has there."""

_INSTALLED = frozenset({"site-packages", "dist-packages"})
_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")
_OURS = ("shardfeed", "shardfeed_services", "__main__", "__mp_main__")
_BY_TEXT = frozenset({"getattr", "vars", "__dict__"})  # code that uses these may read any attribute
_PLAIN = (type(None), bool, int, float, str, bytes, tuple, list, dict, set, frozenset)
_WRAPPED = ("__wrapped__", "__func__", "fget", "func")


def own_modules() -> dict[str, str]:
    """A hash of each loaded module that is not part of Python's installation, as its file is now."""
    hashes = {}
    for name, module in sys.modules.copy().items():
        if (file := own_file(name, module)) and (digest := file_hash(file)):
            hashes[name] = digest
    return hashes


def own_file(name: str, module: object) -> str | None:
    """The source file of a module, if it is the user's own."""
    file = vars(module).get("__file__") if issubclass(type(module), ModuleType) else None
    wanted = isinstance(file, str) and file.endswith(".py") and name.partition(".")[0] not in _OURS
    return file if file and wanted and is_own_path(file) else None


def file_hash(file: str) -> str | None:
    with suppress(OSError):
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return None


def is_own_path(path: str) -> bool:
    return not os.path.join(path, "").startswith(_STANDARD) and _INSTALLED.isdisjoint(path.split(os.sep))


def find(module: object, qualified_name: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), qualified_name.split("."), module)


def is_importable(definition: Any) -> bool:
    """Whether another process can find this function or class by its name."""
    module = definition.__module__ or "__main__"
    return module != "__main__" and find(sys.modules.get(module), getattr(definition, "__qualname__", "")) is definition


def goes_by_name(value: Any) -> bool:
    """Whether this module, or this function's or class's, is the user's own, and a worker would import it."""
    import cloudpickle  # type: ignore[import-untyped]

    is_module = isinstance(value, ModuleType)
    name = value.__name__ if is_module else value.__module__
    if not isinstance(name, str) or not (own_file(name, module := sys.modules.get(name)) or _is_folder(module)):
        return False
    by_value = any(f"{name}.".startswith(f"{each}.") for each in cloudpickle.list_registry_pickle_by_value())
    return not by_value and (value is module if is_module else is_importable(value))


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def _is_folder(module: Any) -> bool:
    """Whether it is a package of the user's own that has no __init__.py."""
    members = getattr(module, "__dict__", {})
    return members.get("__file__") is None and any(map(is_own_path, members.get("__path__", ())))


class Reach:
    """Finds the globals, class attributes and defaults that some code can read in the modules that workers import."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}
        self._names: set[str] = set()
        self._owners: list[Any] = []
        self._found: dict[tuple[str, str], Setting] = {}

    def meet(self, value: Any) -> None:
        """To be called with all that is pickled."""
        if type(value) is CodeType:
            self._read(value)
        elif issubclass(type(value), ModuleType | FunctionType | type) and goes_by_name(value):
            self.follow(value)

    def settings(self, travels: Callable[[Any], bool]) -> list[Setting]:
        """In the same order in every run. `travels` pickles a value, and so may meet more."""
        sent: dict[tuple[str, str], bool] = {}
        while True:
            any_name = not _BY_TEXT.isdisjoint(self._names)
            for owner in self._owners:
                for name, value in list(vars(owner).items()):
                    wanted = name in self._names or (any_name and type(value) in _PLAIN)
                    is_method = isinstance(owner, type) and hasattr(type(value), "__get__")
                    if wanted and not (is_method or name.startswith("__")):
                        self._note(owner, name, value)
            if not (waiting := sorted(self._found.keys() - sent.keys())):
                return [self._found[key] for key in sorted(sent) if sent[key]]
            sent |= {key: travels(self._found[key][2]) for key in waiting}

    def follow(self, value: Any) -> None:
        """Takes in something that the worker gets by importing it."""
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, ModuleType):
            self._owners += [value] * goes_by_name(value)
        elif isinstance(value, type):
            for each in filter(goes_by_name, value.__mro__):
                self._owners += [each] * (type(each) in (type, abc.ABCMeta))  # others guard their attributes
                for member in vars(each).values():
                    if hasattr(type(member), "__get__"):
                        self.follow(member)
        else:
            if isinstance(value, FunctionType):
                self._follow_function(value)
            for name in _WRAPPED if hasattr(type(value), "__get__") else ():
                if callable(inner := getattr(value, name, None)):
                    self.follow(inner)

    def _follow_function(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is still empty
                if isinstance(cell.cell_contents, FunctionType | ModuleType):
                    self.follow(cell.cell_contents)
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        if module is None or not goes_by_name(module):
            return
        for name in self._read(function.__code__) & function.__globals__.keys():
            if not name.startswith("__"):
                self._note(module, name, function.__globals__[name])
        for name in ("__defaults__", "__kwdefaults__") if is_importable(function) else ():
            defaults = getattr(function, name) or ()
            if defaults and object not in map(type, defaults.values() if isinstance(defaults, dict) else defaults):
                self._note(function, name, defaults)

    def _read(self, code: CodeType) -> set[str]:
        """Notes the names that it uses and the modules that it imports, and gives its globals' names."""
        steps = [step for step in instructions(code) if step.opcode in dis.hasname]
        self._names.update(step.argval for step in steps)
        imported = {part for step in steps if step.opname.startswith("IMPORT_") for part in step.argval.split(".")}
        for name, module in sys.modules.copy().items() if imported else ():
            if name.rpartition(".")[2] in imported and isinstance(module, ModuleType):
                self.follow(module)
        return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}

    def _note(self, owner: Any, name: str, value: Any) -> None:
        if type(value) is not object:  # a sentinel, whose copy would be another
            title = owner.__name__ if isinstance(owner, ModuleType) else f"{owner.__module__}:{owner.__qualname__}"
            self._found[title, name] = owner, name, value
