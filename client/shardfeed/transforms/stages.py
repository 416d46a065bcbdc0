"""The stages of a `transform=`, and how they become messages for the workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from shardfeed.arguments import integer
from shardfeed.items.form import FRAME
from shardfeed.transforms.checks import MAX_COPIES
from shardfeed.transforms.code import Code, name_of
from shardfeed.transforms.normalize import Normalize, coefficients
from shardfeed.transforms.operations import WorkerOperation
from shardfeed.transforms.output_schema import Schema, check_image, check_no_hidden_mask, converts
from shardfeed.transforms.sample import Sample
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Function, Transform

type Names = str | Sequence[str]
type Show = Callable[[Sequence[Transform]], Sequence[Field]]
"""Runs stages on a sample, and says what the function at their end returned."""


class On:
    """Runs operations, ours or any callables, on a field or on a tuple of fields that share each random draw.

    `to` names new fields for the results, and keeps the old. `copies=n` draws n times, and stacks the results.
    """

    def __init__(self, fields: Names, *operations: Any, to: Names | None = None, copies: int | None = None) -> None:
        self.fields = _names("fields", fields)
        self.to = [] if to is None else _names("to", to)
        self.copies = 0 if copies is None else integer("copies", copies, 1, MAX_COPIES)
        self.operations = [op for each in operations for op in (each if isinstance(each, list | tuple) else [each])]
        self.normalize: Normalize | None = None
        if self.operations and isinstance(self.operations[-1], Normalize):
            self.normalize = self.operations.pop()
        for op in self.operations:
            if isinstance(op, Normalize):
                raise ValueError(
                    f"transform of {fields!r}: Normalize is followed by more, but runs on arrival; put it last"
                )
            if isinstance(op, type) and issubclass(op, WorkerOperation | Normalize):
                raise TypeError(f"transform of {fields!r} holds the class {op.__name__}, expected {op.__name__}(...)")
            if not (isinstance(op, WorkerOperation) or callable(op)):
                raise TypeError(
                    f"transform of {fields!r} holds {op!r}, expected operations from shardfeed.transforms, or callables"
                )


class Map:
    """Calls `function` with a dict of a sample's fields, or of those in `fields`.

    The items of the dict that it returns are added to the sample, or replace others.
    """

    outputs: Sequence[Field] = ()
    """What the function returns, if that is known already."""
    replaces = False
    """The fields that it reads are gone afterwards, unless it returns them."""

    def __init__(self, function: Callable[[dict[str, Any]], Mapping[str, Any]] | Code, fields: Names | None = None):
        if not (callable(function) or isinstance(function, Code)):
            raise TypeError(f"Map: function is {function!r}, expected a callable that takes a dict and returns one")
        self.function = function
        self.fields = None if fields is None else _names("fields", fields)


class Chain:
    """Callables that follow each other in a stage. They are one call, so values pass between them as they are."""

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self.functions = functions
        self.__name__ = " + ".join(map(name_of, functions))

    def __call__(self, *values: Any) -> Any:
        several = len(values) > 1
        result: Any = values if several else values[0]
        for function in self.functions:
            result = function(*result) if several else function(result)
        return result


def stages_of(transform: Any) -> list[On | Map]:
    """A `transform=` as a list of stages. A dict has one for each entry."""
    if isinstance(transform, Mapping):
        entries = [On(key, given) for key, given in transform.items()]
        grouped = [name for entry in entries if entry.operations for name in entry.fields]
        if repeated := sorted({name for name in grouped if grouped.count(name) > 1}):
            raise ValueError(
                f"transform names {repeated} more than once; in a dict only a Normalize can stand in a second entry. "
                "For stages in order, give a list of T.On"
            )
        # A dict has no order, so an entry that only normalizes comes after the one that it shares a field with.
        return [*sorted(entries, key=lambda entry: not entry.operations)]
    stages = list(transform) if isinstance(transform, list | tuple) else [] if transform is None else [transform]
    if not all(isinstance(stage, On | Map) for stage in stages):
        raise TypeError(
            f"transform is {transform!r}, expected a dict such as {{'image': [Resize(256)]}}, or a list of stages: "
            "T.On(field, operation) and T.Map(function)"
        )
    return stages


class CompiledStages:
    """A `transform=`, parted into what workers do and what is done on arrival. It takes `sample` through the stages.

    A group's Normalize passes over its masks and boxes. Hold this for as long as its `messages` are in use.
    """

    def __init__(self, transform: Any, sample: Sample, show: Show | None = None) -> None:
        self.messages: list[Transform] = []
        self.normalize: dict[str, Normalize] = {}
        self.codes: list[Code] = []
        self._sample, self._show = sample, show
        for stage in stages_of(transform):
            if isinstance(stage, Map):
                self._add_map(stage)
            else:
                self._add_on(stage)
        for name, op in self.normalize.items():
            _check_normalize(op, sample[name])

    def check_used(self, wanted: Sequence[str]) -> None:
        """Raises ValueError for operations on a field that neither a batch with these fields nor a later stage gets."""
        used = set(wanted)
        unused = [name for name in self.normalize if name not in used]
        for message in reversed(self.messages):
            if not message.HasField("map") and used.isdisjoint(made := message.to or message.fields):
                unused += made
            used.update(message.fields)
        if unused:
            raise ValueError(f"transform names {unused}, expected some of the fields {list(wanted)}")

    def _add_map(self, stage: Map) -> None:
        message = Transform(fields=stage.fields or [name for name in self._sample.fields if name != FRAME])
        self._sample.group(message.fields)
        self._set_function(message, message.map, stage.function, stage.outputs)
        made = {schema.name for schema in self._add(message)}
        for name in set(message.fields) - made if stage.replaces else ():
            del self._sample.fields[name]

    def _add_on(self, stage: On) -> None:
        message = Transform(fields=stage.fields)
        for ours, operations in groupby(stage.operations, lambda op: isinstance(op, WorkerOperation)):
            if ours:
                message.operations.extend(op.to_proto(stage.fields) for op in operations)
                continue
            for schema in self._sample.group(stage.fields, message.operations)[-1]:
                if schema.given_as.endswith(("BoundingBoxes", "KeyPoints")):
                    raise ValueError(
                        f"transform of {schema.name!r}: a field keeps the numbers of {schema.given_as}, but not their "
                        "format or canvas size, so a callable would take them for a plain tensor; apply it in the "
                        "code that makes them"
                    )
            functions = list(operations)
            function = functions[0] if len(functions) == 1 else Chain(functions)
            self._set_function(message, message.operations.add().call, function)
        message.to.extend(stage.to)
        message.copies = stage.copies
        changes = stage.operations or stage.to or stage.copies
        group = self._add(message) if changes else self._sample.group(stage.fields)[0]
        if stage.normalize is not None:
            check_no_hidden_mask("Normalize", group)
            for name in (schema.name for schema in group if converts(schema, group)):
                if name in self.normalize:
                    raise ValueError(f"transform normalizes {name!r} twice, expected once")
                self.normalize[name] = stage.normalize

    def _add(self, message: Transform) -> list[Schema]:
        made = self._sample.apply(message)
        if late := [name for name in self.normalize if name in (*message.fields, *(each.name for each in made))]:
            raise ValueError(
                f"transform of {late[0]!r}: Normalize is followed by another stage, but runs on arrival; "
                "put it last, or give that stage other fields"
            )
        self.messages.append(message)
        return made

    def _set_function(self, stage: Transform, message: Function, function: Any, known: Sequence[Field] = ()) -> None:
        self.codes.append(code := function if isinstance(function, Code) else Code(function))
        message.digest, message.name = code.digest, code.name
        if not known:
            if self._show is None:
                raise TypeError(f"transform holds the function {code.name}, but only built-in operations can run here")
            known = self._show([*self.messages, stage])
        message.outputs.extend(known)


def _check_normalize(op: Normalize, schema: Schema) -> None:
    # One mean and one std do the same to every value, whatever the axes mean.
    if not (schema.doubt and len(op.mean) == len(op.std) == 1 and -1 not in (schema.shape or ())):
        check_image("Normalize", schema)
    channels = schema.channels if schema.channels > 0 else max(len(op.mean), len(op.std))
    coefficients(op, schema.dtype or np.float32, channels)


def _names(argument: str, given: Any) -> list[str]:
    names = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"transform: {argument} is {given!r}, expected some of the fields, as a name or a tuple")
    return names
