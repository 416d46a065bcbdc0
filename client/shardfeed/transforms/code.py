"""A user's callable as it travels: pickled by value, and named by its digest."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from shardfeed.errors import LimitError
from shardfeed.limits import MAX_CODE_BYTES
from shardfeed.transforms.modules import is_own_path, own_modules
from shardfeed.v1 import transform_pb2
from shardfeed.v1.dataset_pb2 import Field

if TYPE_CHECKING:
    from shardfeed.transforms.pickling import Pickled, Reducer

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
"""Compiled functions can be loaded only where this is the same."""

_held: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()


class Code:
    """A callable as it was when this was made. Workers are sent it when they ask, for as long as this is held."""

    def __init__(self, function: Callable[..., Any], name: str | None = None, reduce: Reducer | None = None) -> None:
        self.name = name or name_of(function)
        self.function, self.reduce = function, reduce
        pickled = self._pickle()
        self.settings = pickled.settings
        """What it uses of the modules that workers import."""
        self._pickle_digest = hashlib.sha256(pickled.data).digest()
        self.data: bytes = transform_pb2.Code(
            python=PYTHON,
            pickle=pickled.data,
            paths=[path for path in map(os.path.abspath, sys.path) if os.path.isdir(path) and is_own_path(path)],
            directory=os.getcwd(),
            modules=own_modules(),
            sources=pickled.sources,
        ).SerializeToString(deterministic=True)
        _check_size(self.name, len(self.data))
        self.digest = hashlib.sha256(self.data).hexdigest()
        self.shown: dict[bytes, list[Field]] = {}
        """What it has been seen to return, by a key that names what it was given."""
        first = _held.setdefault(self.digest, self)
        self._first = None if first is self else first  # which must live for as long as any of its equals

    def present_state(self) -> object:
        """All that decides its results: the callable and its modules' values, or its digest if they have changed."""
        try:
            pickled = self._pickle()
        except (TypeError, LimitError):
            return self.digest
        unchanged = hashlib.sha256(pickled.data).digest() == self._pickle_digest
        return (self.function, pickled.settings) if unchanged else self.digest

    def _pickle(self) -> Pickled:
        from shardfeed.transforms.pickling import dump

        try:
            return dump(self.function, self.reduce, functools.partial(_check_size, self.name))
        except (LimitError, MemoryError):
            raise
        except Exception as error:
            raise TypeError(
                f"{self.name} cannot be sent to the workers, since it cannot be pickled: {error}. "
                "Have it open files, locks and connections when it is first called"
            ) from error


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


def _check_size(name: str, size: int) -> None:
    if size > MAX_CODE_BYTES:
        raise LimitError(
            f"{name} takes more than {MAX_CODE_BYTES:,} bytes when pickled, which is the limit for code that is sent "
            "to workers; have it read its data from files"
        )
