"""Names some code by all that decides its results: its instructions, its arguments and the values that it refers to.

A pickle would not do. It differs between runs of one script, and it holds no more than the name of what is imported.
"""

from __future__ import annotations

import copyreg
import dis
import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from shardfeed.transforms.code import PYTHON, name_of
from shardfeed.transforms.modules import file_hash, instructions, is_importable, own_file

# Code that uses these takes in what cannot be seen from here.
_OPEN_BUILTINS = frozenset({"open", "eval", "exec", "globals", "input", "__import__"})
_OPEN_NAMES = frozenset(
    {"environ", "getenv", "import_module", "urlopen", "read_text", "read_bytes", "read_csv", "read_parquet", "loadtxt"}
    | {"fromfile", "memmap", "from_file", "from_pretrained", "load_dataset", "load_from_disk"}
)
_PLAIN = (type(None), bool, int, float, complex, type(Ellipsis))
_BOOKKEEPING = frozenset({"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__"})
_BOOKKEEPING |= {"_abc_impl", "__annotations__", "__dataclass_fields__", "__dataclass_params__", "__orig_bases__"}
_BOOKKEEPING |= {"__annotate__", "__annotate_func__", "__annotations_cache__"}
_LONGEST_PATH = 4096


class Identity(NamedTuple):
    """A hash, and what the code depends on that the hash does not cover."""

    digest: str
    doubts: list[str]


def identify(value: object, reduce: Callable[[Any], Any] | None = None) -> Identity:
    """The same in every run for the same code and values. Comments and the lines of a script have no part in it.

    `reduce` is that of a dataset object, which is in doubt anyway. Its files count by their paths alone.
    """
    walk = _Walk(reduce=reduce)
    try:
        walk.add(value)
    except RecursionError:
        walk.doubts.append("holds values that nest too deeply to be hashed")
    return Identity(walk.hash.hexdigest(), walk.doubts)


class _Walk:
    def __init__(
        self, seen: Mapping[int, tuple[int, object]] | None = None, reduce: Callable[[Any], Any] | None = None
    ) -> None:
        self._reduce = reduce
        self.hash = hashlib.sha256()
        self.doubts: list[str] = []
        self._seen = dict(seen or {})  # it holds each value, so that no other gets its id
        self._followed: set[tuple[str, str]] = set()

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN:
            self._write("plain", hex(value) if kind is int else repr(value))
        elif kind is str:
            self._write("text", value)
            may_be_path = ("." in value or os.sep in value) and len(value) < _LONGEST_PATH
            if may_be_path and not self._reduce and _is_data(value):
                self.doubts.append(f"names {value}, whose content may change")
        elif kind in (bytes, bytearray):
            self._write("bytes", value)
        elif kind is tuple:  # whether equal ones are the same object is up to the compiler
            self._add_all("tuple", value)
        elif kind in (set, frozenset):
            self._add_set(value)
        elif id(value) in self._seen:
            self._write("again", str(self._seen[id(value)][0]))
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _write(self, tag: str, content: Any) -> None:
        data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
        self.hash.update(f"{tag} {len(data)} ".encode())
        self.hash.update(data)

    def _add_all(self, tag: str, values: Any) -> None:
        self._write(tag, "(")
        for value in values:
            self.add(value)
        self._write(tag, ")")

    def _add_set(self, values: Any) -> None:
        digests = []
        for value in values:
            walk = _Walk(None if type(value) in (str, bytes, *_PLAIN) else self._seen, self._reduce)
            walk.add(value)
            digests.append(walk.hash.digest())
            self.doubts += walk.doubts
        self._write("set", b"".join(sorted(digests)))

    def _add_object(self, value: Any) -> None:
        kind, torch = type(value), sys.modules.get("torch")
        if kind is list:
            self._add_all("list", value)
        elif kind in (dict, MappingProxyType):
            self._add_all("dict", (each for item in value.items() for each in item))
        elif self._reduce and (reduced := self._reduce(value)) is not NotImplemented:
            self.add(reduced)
        elif isinstance(value, np.ndarray) and kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            self._write(f"array {value.dtype} {value.shape}", np.ascontiguousarray(value).reshape(-1).view("u1").data)
        elif torch and isinstance(value, torch.Tensor) and value.layout == torch.strided:
            data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            self._write(f"tensor {value.dtype} {value.shape}", data.data)
        elif isinstance(value, ModuleType):
            self._add_module(value.__name__)
        elif isinstance(value, CodeType):
            self._write(PYTHON, value.co_code + value.co_exceptiontable)
            counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags
            self.add((counts, value.co_consts, value.co_names, value.co_varnames, value.co_freevars))
        elif isinstance(value, MethodType):
            self.add((value.__func__, value.__self__))
        elif isinstance(value, staticmethod | classmethod):
            self.add((kind, value.__func__))
        elif isinstance(value, property):
            self.add((value.fget, value.fset))
        elif isinstance(value, functools.cached_property):
            self.add(value.func)
        elif isinstance(value, FunctionType | type):
            self._add_definition(value)
        elif not isinstance(value, logging.Logger):
            self._add_instance(value)

    def _add_module(self, name: str) -> None:
        """One of the user's own counts by its file, and a library by its version."""
        file = own_file(name, sys.modules.get(name))
        self._write(f"module {name}", (file_hash(file) or "") if file else _version(name.partition(".")[0]))

    def _add_definition(self, value: Any) -> None:
        module = value.__module__ or "__main__"
        importable = is_importable(value)
        self._write("definition", value.__qualname__)
        if importable:
            self._add_module(module)
        if isinstance(value, type):
            if _is_own(module):
                members = {name: it for name, it in vars(value).items() if name not in _BOOKKEEPING}
                self.add((type(value), value.__bases__, members))
        elif not importable or _is_own(module) or hasattr(value, "__wrapped__"):
            self._add_function(value)

    def _add_function(self, function: FunctionType) -> None:
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is still empty
                cells.append(cell.cell_contents)
        self.add((function.__defaults__, function.__kwdefaults__, vars(function), *cells))
        if not _is_own(module := function.__globals__.get("__name__", "__main__")):
            self._add_module(module)  # a library made it, of what it closes over
            return
        self.add(function.__code__)
        steps = list(instructions(function.__code__))
        names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        loaded = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        opened = _OPEN_BUILTINS.intersection(loaded).difference(function.__globals__) | _OPEN_NAMES.intersection(names)
        self.doubts += [f"uses {name} in {function.__name__}()" for name in sorted(opened)]
        reached = [function.__globals__[name] for name in loaded if name in function.__globals__]
        self._add_all("globals", reached)
        for step in steps:
            if step.opname == "IMPORT_NAME":
                reached += self._imported(step.argval, function)
        for value in (*reached, *cells):
            self._add_attributes(value, names)

    def _imported(self, name: str, function: FunctionType) -> list[ModuleType]:
        """Adds what a function imports as it runs, and gives the user's own among it. No library is loaded for this."""
        top = name.partition(".")[0]
        try:
            spec = importlib.util.find_spec(top) if top else None
            if spec is None:
                raise ImportError
            stand_in = ModuleType(top)
            stand_in.__file__ = spec.origin or os.path.join(next(iter(spec.submodule_search_locations or "/")), "_.py")
            if not own_file(top, stand_in):
                self._write(f"library {name}", _version(top))
                return []
            modules = [importlib.import_module(top), importlib.import_module(name)]
        except (ImportError, ValueError):
            self.doubts.append(f"imports {name or 'from its package'} in {function.__name__}(), which is not found")
            return []
        self._add_all("imported", modules)
        return modules

    def _add_attributes(self, module: object, names: list[str]) -> None:
        """Adds what code that uses these names can reach in one of the user's own modules."""
        if isinstance(module, ModuleType) and _is_own(module.__name__):
            for name in names:
                if name in vars(module) and (module.__name__, name) not in self._followed:
                    self._followed.add((module.__name__, name))
                    self.add((name, vars(module)[name]))
                    self._add_attributes(vars(module)[name], names)

    def _add_instance(self, value: Any) -> None:
        if isinstance(value, os.PathLike):
            self.doubts.append(f"holds the path {os.fspath(value)}, whose content may change")
        if callable(value) and (wrapped := getattr(value, "__wrapped__", None)):  # as by functools.cache
            self.add((type(value), wrapped))
            return
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            self.add(type(value))
            self.doubts.append(f"holds a {name_of(type(value))}, whose state cannot be read")
            return
        if isinstance(parts, str):  # the name of something that is compiled
            self._write("compiled", parts)
            self._add_module(getattr(value, "__module__", None) or type(value).__module__)
        else:
            self.add(tuple(tuple(part) if isinstance(part, Iterator) else part for part in parts))


def _is_own(module: str) -> bool:
    """Whether this is the script, or a module that is no library's. A package with no file may be either."""
    if module == "__main__" or (loaded := sys.modules.get(module)) is None:
        return True
    has_no_file = vars(loaded).get("__file__") is None and module.partition(".")[0] not in sys.stdlib_module_names
    return has_no_file or own_file(module, loaded) is not None


def _is_data(path: str) -> bool:
    return os.path.isfile(path) or (os.sep in path and bool(path.strip("./")) and os.path.isdir(path))


@functools.cache
def _version(library: str) -> str:
    if library in sys.stdlib_module_names:
        return PYTHON
    with suppress(importlib.metadata.PackageNotFoundError, ValueError):
        return importlib.metadata.version(library)
    return " ".join(map(importlib.metadata.version, sorted(set(_distributions().get(library, ())))))


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    """It reads every installed package's list of files, so it is asked last."""
    return importlib.metadata.packages_distributions()
