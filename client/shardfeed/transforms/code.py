"""A user's callable as it travels: pickled by value, and named by its digest."""

from __future__ import annotations

import functools
import hashlib
import io
import linecache
import marshal
import operator
import os
import random
import sys
import sysconfig
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from shardfeed.errors import LimitError
from shardfeed.limits import MAX_CODE_BYTES
from shardfeed.v1 import transform_pb2
from shardfeed.v1.dataset_pb2 import Field

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
"""Compiled functions can be loaded only where this is the same."""

type Reducer = Callable[[Any], Any]
"""Says how to rebuild an object, as `__reduce__` would, or gives NotImplemented."""

_INSTALLED = frozenset({"site-packages", "dist-packages"})
_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")
_MARSHAL_VERSION = 2  # later ones write equal code in different ways
_OURS = ("shardfeed", "shardfeed_services", "__main__", "__mp_main__")

_held: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()


class Code:
    """A callable as it was when this was made. Workers are sent it when they ask, for as long as this is held."""

    def __init__(self, function: Callable[..., Any], name: str | None = None, reduce: Reducer | None = None) -> None:
        self.name = name or name_of(function)
        pickled, sources = _pickle(function, self.name, reduce)
        self.data: bytes = transform_pb2.Code(
            python=PYTHON,
            pickle=pickled,
            paths=[path for path in map(os.path.abspath, sys.path) if os.path.isdir(path) and _is_own(path)],
            directory=os.getcwd(),
            modules=own_modules(),
            sources=sources,
        ).SerializeToString(deterministic=True)
        _check_size(self.name, len(self.data))
        self.digest = hashlib.sha256(self.data).hexdigest()
        self.shown: dict[bytes, list[Field]] = {}
        """What it has been seen to return, by a key that names what it was given."""
        first = _held.setdefault(self.digest, self)
        self._first = None if first is self else first  # which must live for as long as any of its equals


class Shown(Exception):
    """Ends a read that has reached a function whose outputs were not known, and says what they are."""

    def __init__(self, fields: Sequence[Field]) -> None:
        super().__init__(fields)
        self.fields = list(fields)


def held(digest: str) -> Code:
    """The Code of this digest, which something in this process must be holding. A server holds none."""
    if (code := _held.get(digest)) is None:
        raise ValueError(
            f"these rows are made by code ({digest[:12]}) that this process does not hold; "
            "read them in the process that has the function or the dataset object"
        )
    return code


def name_of(function: Any) -> str:
    """What messages call it."""
    named = function.func if isinstance(function, functools.partial) else function
    return str(getattr(named, "__name__", type(named).__name__))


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
    return file if file and wanted and _is_own(file) else None


def file_hash(file: str) -> str | None:
    with suppress(OSError):
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return None


def _is_own(path: str) -> bool:
    return not os.path.join(path, "").startswith(_STANDARD) and _INSTALLED.isdisjoint(path.split(os.sep))


def _check_size(name: str, size: int) -> None:
    if size > MAX_CODE_BYTES:
        raise LimitError(
            f"{name} takes more than {MAX_CODE_BYTES:,} bytes when pickled, which is the limit for code that is sent "
            "to workers; have it read its data from files"
        )


def _global(module: str, attribute: str) -> Any:
    return operator.attrgetter(attribute)(import_module(module))


def _pickle(function: Any, name: str, reduce: Reducer | None) -> tuple[bytes, dict[str, str]]:
    """The pickle, and the text of the files whose code is in it."""
    import cloudpickle  # type: ignore[import-untyped]

    sources: dict[str, str] = {}
    # `from random import randint` holds a global generator. A copy of that would never be seeded.
    generators = {
        id(random.random.__self__): ("random", "random.__self__"),  # type: ignore[attr-defined]
        id(np.random.mtrand._rand): ("numpy.random", "mtrand._rand"),
    }
    if torch := sys.modules.get("torch"):
        generators[id(torch.default_generator)] = ("torch", "default_generator")

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if id(value) in generators:
                return _global, generators[id(value)]
            if type(value) is CodeType:  # cloudpickle would drop its file's name, which tracebacks need
                if value.co_filename not in sources:
                    sources[value.co_filename] = "".join(linecache.getlines(value.co_filename))
                return marshal.loads, (marshal.dumps(value, _MARSHAL_VERSION),)
            if reduce and (reduced := reduce(value)) is not NotImplemented:
                return reduced
            return super().reducer_override(value)

    class File(io.BytesIO):
        def write(self, data: Any) -> int:
            _check_size(name, self.tell() + memoryview(data).nbytes)
            return super().write(data)

    file = File()
    try:
        Pickler(file).dump(function)
    except (LimitError, MemoryError):
        raise
    except Exception as error:
        raise TypeError(
            f"{name} cannot be sent to the workers, since it cannot be pickled: {error}. "
            "Have it open files, locks and connections when it is first called"
        ) from error
    return file.getvalue(), sources
