"""Rebuilds a sent function, in the process that runs it, among the sender's own modules."""

from __future__ import annotations

import importlib
import linecache
import os
import pickle
import sys
import traceback
from contextlib import suppress

from cloudpickle import cloudpickle  # type: ignore[import-untyped]

from shardfeed.transforms.code import file_hash, own_file
from shardfeed.v1.transform_pb2 import Code

_TRACEBACK_LENGTH = 6000
_FIRST_PATH, _FIRST_DIRECTORY = list(sys.path), os.getcwd()
# The hash of each of the user's modules, from when it was first seen here. None is for any other module.
_imported: dict[str, str | None] = dict.fromkeys(sys.modules)


class Refused(Exception):
    """The function cannot be rebuilt here."""


class Stale(Refused):
    """It needs another version of a module. A process that has imported nothing yet may fare better."""


class Loaded:
    """One function, and what has been learnt from running it."""

    _entered: object = None

    def __init__(self, data: bytes) -> None:
        self.size = len(data)
        self._token = object()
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
            self.function = pickle.loads(code.pickle)
        except ModuleNotFoundError as error:
            raise Refused(
                f"needs the module {error.name!r}, which this worker lacks; install it on the workers. To send a "
                "module of your own with the function, call cloudpickle.register_pickle_by_value(module) first"
            ) from None
        except Exception as error:
            self.check_modules()
            raise Refused(f"cannot be unpickled on this worker:\n{self.traceback(error)}") from None
        self.check_modules()
        code.ClearField("pickle")
        self._code = Code.FromString(code.SerializeToString())  # a message keeps the memory of a cleared field

    def enter(self) -> None:
        """Gives this process the sender's working directory and its folders of modules."""
        if Loaded._entered is self._token:
            return
        Loaded._entered = self._token
        sys.path[:] = dict.fromkeys([*self._code.paths, *_FIRST_PATH])
        with suppress(OSError):
            os.chdir(self._code.directory if os.path.isdir(self._code.directory) else _FIRST_DIRECTORY)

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
