"""Rebuilds a sent function, in the process that runs it, among the sender's own modules."""

from __future__ import annotations

import importlib
import linecache
import os
import sys
import traceback
from contextlib import suppress
from typing import Any

from cloudpickle import cloudpickle  # type: ignore[import-untyped]

from shardfeed.transforms import pickling
from shardfeed.transforms.modules import Setting, file_hash, own_file
from shardfeed.v1.transform_pb2 import Code
from shardfeed_services.worker.transforms.plugins.seeding import Generators

_TRACEBACK_LENGTH = 6000
_ABSENT: Any = object()
_FIRST_PATH, _FIRST_DIRECTORY = list(sys.path), os.getcwd()
# The hash of each of the user's modules, from when it was first seen here. None is for any other module.
_imported: dict[str, str | None] = dict.fromkeys(sys.modules)


class Refused(Exception):
    """The function cannot be rebuilt here."""


class Stale(Refused):
    """It needs another version of a module. A process that has imported nothing yet may fare better."""


class Loaded:
    """One function, and what has been learnt from running it."""

    _entered: Loaded | None = None

    def __init__(self, data: bytes) -> None:
        self.size = len(data)
        self._settings: list[Setting] = []  # while it is entered, the values that its own have displaced
        self._generators: list[Any] = []
        self.draws: set[str] = set()
        """The generators that it has been seen to use."""
        self.row_seconds = float("inf")
        self.many_agrees: dict[tuple[str, ...], bool] = {}
        """By the fields that were asked of a dataset object."""
        self._modules_checked = 0
        self._code = code = Code.FromString(data)
        self.enter()
        importlib.invalidate_caches()
        # cloudpickle would rewrite a class that an earlier function brought, and so change what that one does.
        cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
        try:
            self.function, generators = pickling.load(code.pickle, self._apply)
        except ModuleNotFoundError as error:
            raise Refused(
                f"needs the module {error.name!r}, which this worker lacks; install it on the workers. To send a "
                "module of your own with the function, call cloudpickle.register_pickle_by_value(module) first"
            ) from None
        except Exception as error:
            self.check_modules()
            raise Refused(f"cannot be unpickled on this worker:\n{self.traceback(error)}") from None
        self.check_modules()
        self._generators += generators
        code.ClearField("pickle")
        self._code = Code.FromString(code.SerializeToString())  # a message keeps the memory of a cleared field

    def enter(self) -> None:
        """Gives this process the sender's working directory, its folders of modules, and its values in them."""
        if Loaded._entered is self:
            return
        if Loaded._entered:
            Loaded._entered._swap()
        Loaded._entered, Generators.private = self, self._generators
        self._swap()
        sys.path[:] = dict.fromkeys([*self._code.paths, *_FIRST_PATH])
        with suppress(OSError):
            os.chdir(self._code.directory if os.path.isdir(self._code.directory) else _FIRST_DIRECTORY)

    def _apply(self, settings: list[Setting]) -> None:
        self._settings = settings
        self._swap()

    def _swap(self) -> None:
        """Exchanges the modules' values for those kept here. What a function has put there is kept for its return."""
        for at, (owner, name, value) in enumerate(self._settings):
            present = getattr(owner, name) if name.startswith("__") else vars(owner).get(name, _ABSENT)
            if present is not value:
                self._settings[at] = owner, name, present
                if value is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, value)

    def check_modules(self) -> None:
        """Raises Stale if this process has imported another version of one of the sender's modules."""
        if self._modules_checked == len(sys.modules):
            return
        for name in sys.modules.keys() - _imported.keys():
            file = own_file(name, sys.modules.get(name))
            _imported[name] = file_hash(file) if file else None
        for name, digest in self._code.modules.items():
            if _imported.get(name) not in (None, digest):
                raise Stale(
                    f"needs the module {name!r}, whose file on this worker differs from the sender's, or has been "
                    "edited since the loader was made; make them the same, and make the loader again"
                )
        self._modules_checked = len(sys.modules)

    def traceback(self, error: BaseException) -> str:
        """As Python would print it, from the user's own first frame."""
        for name, text in self._code.sources.items():
            linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
        frames = error.__traceback__
        while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(
            ("shardfeed.", "shardfeed_services.")
        ):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        return (
            text
            if len(text) <= _TRACEBACK_LENGTH
            else f"{text[: _TRACEBACK_LENGTH // 2]}\n...\n{text[-_TRACEBACK_LENGTH // 2 :]}"
        )
