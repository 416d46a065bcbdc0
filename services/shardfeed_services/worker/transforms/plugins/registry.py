"""Users' own transforms. A request can only name a function that whoever runs the worker has installed."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from importlib.metadata import entry_points
from typing import Any

from shardfeed.arrays import Array
from shardfeed.errors import DataError, UnavailableError
from shardfeed.transforms.checks import from_argument
from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.worker.code_version import LoadedCode
from shardfeed_services.worker.formats import add_formats_of
from shardfeed_services.worker.transforms.plugins.child import answer, resolve
from shardfeed_services.worker.transforms.plugins.processes import Ended, PluginProcess, PluginProcesses

ENTRY_POINT_GROUP = "shardfeed.transforms"


class Plugins:
    """The public functions of these modules, and the entry points of installed packages. It adds their formats too."""

    def __init__(self, modules: Sequence[str]) -> None:
        self.code = LoadedCode()
        self.processes = PluginProcesses()
        self._functions: dict[str, str] = {}
        for name in modules:
            try:
                module = self.code.load(name)
            except ImportError as error:
                raise ValueError(f"cannot import plugin module {name!r}: {error}; put it on the Python path") from error
            add_formats_of(module)
            for attribute, value in vars(module).items():
                # What a module merely imports is not offered, unless it says so in __made_.
                own = getattr(value, "__module__", None) == name and not attribute.startswith("_")
                if callable(value) and (attribute in module.__made_ if hasattr(module, "__made_") else own):
                    self._functions[f"{name}.{attribute}"] = f"{name}:{attribute}"

    def find(self, name: str) -> str:
        """The function of this name, which may leave out its module, as "module:attribute"."""
        matches = [full for full in self._functions if name in (full, full.rpartition(".")[2])]
        if len(matches) > 1:
            raise ValueError(f"Plugin: {name!r} could be any of {matches}; give the full name")
        if matches:
            return self._functions[matches[0]]
        installed = entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            raise ValueError(
                f"Plugin: {name!r} is not installed on this worker, which has {[*self._functions, *installed.names]}; "
                "name its module in local(plugins=[...]) or with --plugin"
            )
        self.code.load(installed[name].module)
        return f"{installed[name].module}:{installed[name].attr}"


class PluginCall:
    """One Plugin operation, checked against its function's signature."""

    def __init__(self, op: Operation.Plugin, plugins: Plugins, fields: int) -> None:
        self._name = op.name
        self._processes, self._code = plugins.processes, plugins.code
        self._reference = plugins.find(op.name)
        self._arguments = {key: from_argument(value) for key, value in op.arguments.items()}
        function = resolve(self._reference)
        try:
            inspect.signature(function).bind(*[None] * fields, rng=None, **self._arguments)
        except TypeError as error:
            raise ValueError(
                f"Plugin: {op.name!r} cannot take {fields} field(s), rng= and {list(self._arguments)}: {error}"
            ) from error

    def __call__(self, rows: Sequence[tuple[list[Array], float]]) -> Iterator[list[Array] | Exception]:
        """For each sample's values and draw: its new values, a DataError, or a ChildProcessError that ends them."""
        shares = self._processes.share(lambda process, some: self._run(process, [rows[at] for at in some]), len(rows))
        outcomes: list[tuple[str, Any]] = []
        for _, made in shares:
            outcomes += [("ended", made.how)] if isinstance(made, Ended) else made
        for kind, outcome in outcomes:
            if kind == "raised":
                yield DataError(f"plugin {self._name!r} raised {outcome}")
            elif kind == "disturbed":
                raise UnavailableError(f"plugin {self._name!r} raised {outcome}")
            elif kind == "ended":
                yield ChildProcessError(f"plugin {self._name!r} ended its process twice ({outcome})")
            elif kind == "returned":
                raise ValueError(
                    f"Plugin: {self._name!r} returned {outcome}, "
                    f"expected an array of numbers for each of its {len(rows[0][0])} field(s)"
                )
            else:
                yield outcome

    def _run(self, process: PluginProcess, rows: Sequence[tuple[list[Array], float]]) -> list[tuple[str, Any]]:
        shared = process.shared
        shared.reach(0)
        tickets = [(list(map(shared.put, values)), int(draw * 2**53)) for values, draw in rows]
        try:
            outcomes = process.ask(f"{answer.__module__}:{answer.__name__}", self._reference, self._arguments, tickets)
        finally:
            if self._reference not in process.imported:
                self._code.check()
                process.imported.add(self._reference)
        return [(kind, [shared.view(each).copy() for each in it] if kind == "values" else it) for kind, it in outcomes]
