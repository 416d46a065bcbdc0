"""The loader options that say what batches hold and where they go. None of them affects which samples they hold."""

from __future__ import annotations

import copy
import functools
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed.arguments import choice, integer
from shardfeed.cluster.client import Cluster
from shardfeed.cluster.connection import DEFAULT_TIMEOUT_SECONDS
from shardfeed.device.delivery import Delivery, open_delivery
from shardfeed.items.form import objects_in
from shardfeed.loader import trials
from shardfeed.schema.casts import dtype_name
from shardfeed.schema.roles import MASKS, Role, is_annotation, role_of
from shardfeed.transforms.normalize import ONE_DEPTH
from shardfeed.transforms.padding import Pad, fits
from shardfeed.transforms.sample import Sample, column_schemas
from shardfeed.transforms.stages import CompiledStages, On, stages_of
from shardfeed.transport.fetcher import Fetcher
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Transform
from shardfeed.v1.worker_pb2 import BatchSpec, Column
from shardfeed.views.base import View

_MAX_SIZE = 2**31 - 1
_FORMS = {True: worker_pb2.VALUES, False: worker_pb2.ENCODED, "index": worker_pb2.INDEX}


@dataclass(frozen=True)
class BatchOptions:
    """As the user gave them. The padding options, `decode` and `dtype` take one value, or one for each field."""

    fields: str | Sequence[str] | None = None
    pad_value: float | Mapping[str, float] | None = None
    pad_to: int | Sequence[int] | Mapping[str, int | Sequence[int]] | None = None
    pad_multiple: int | Mapping[str, int] = 1
    pad_side: str | Mapping[str, str] = "right"
    decode: bool | str | Mapping[str, bool | str] = True
    transform: Mapping[Any, Any] | Sequence[Any] | None = None
    deterministic: bool = True
    dtype: Any = None
    device: Any = "cpu"
    framework: str | None = None
    on_error: str = "raise"
    transport: str = "auto"
    timeout: float = DEFAULT_TIMEOUT_SECONDS


class BatchRecipe:
    """The options, checked against a view and parted into what workers do and what is done on arrival."""

    def __init__(self, cluster: Cluster, view: View, options: BatchOptions) -> None:
        self._view = view
        self._options = options
        if (
            not isinstance(options.timeout, int | float | np.integer | np.floating)
            or not 0 < float(options.timeout) < 1e9
        ):
            raise ValueError(f"timeout is {options.timeout!r}; expected a number of seconds above 0 and below 10^9")
        self.timeout = float(options.timeout)
        choice("transport", options.transport, ("auto", "grpc"))
        # Not a method: the stages keep it, and a cycle would wait for the garbage collector.
        self._fetcher_of = functools.partial(Fetcher, cluster, view, shared=False, timeout=self.timeout)
        stored = self._stored_columns()
        sample = Sample(view.fields, stored.values())
        self._stages = stages = CompiledStages(
            options.transform, sample, functools.partial(trials.show, self._fetcher_of, stored)
        )
        self._normalize = stages.normalize
        names = [options.fields] if isinstance(options.fields, str) else options.fields
        names = list(sample.fields if names is None else names)
        if not names or len(set(names)) < len(names) or not sample.fields.keys() >= set(names):
            raise ValueError(f"fields is {options.fields!r}; expected some of {list(sample.fields)}, each once")
        stages.check_used(names)
        columns = {name: stored.get(name) or Column(name=name) for name in names}
        read = {name for message in stages.messages for name in message.fields}
        others = [column for name, column in stored.items() if name in read and name not in columns]
        if isinstance(options.decode, Mapping):
            self._each("decode", options.decode, (), [*names, *read])
        self._schemas = {name: sample[name] for name in names}
        for name in self._normalize:
            self._check_one_range(name, stored, stages.messages)
            columns[name].one_dtype = True
        arrays = [name for name, schema in self._schemas.items() if schema.kind in (Field.ARRAY, Field.IMAGE)]
        self._pad_values: dict[str, float] = {}
        sized = [name for name in arrays if self._schemas[name].source_shape or self._schemas[name].kind == Field.IMAGE]
        self._cast = self._each("dtype", options.dtype, sized or arrays, arrays)
        if not isinstance(options.dtype, Mapping):
            self._cast = {name: dtype for name, dtype in self._cast.items() if not self._would_round(name, dtype)}
        self._set_padding(columns, sized)
        mask_errors = choice("on_error", options.on_error, ("raise", "mask")) == "mask"
        self.spec = BatchSpec(
            columns=columns.values(), others=others, transforms=stages.messages, mask_errors=mask_errors
        )

    def check_repeats(self) -> None:
        """Raises ValueError if a user's function gives other values when it is run again, unless that is allowed."""
        runs_code = self._stages.codes or objects_in(self._view)
        if choice("deterministic", self._options.deterministic, (True, False)) and runs_code:
            trials.check_repeats(self._fetcher_of(self.spec))

    def open_delivery(self) -> Delivery:
        options = self._options
        return open_delivery(str(options.device), options.framework, self._normalize, self._cast, self._pad_values)

    def fetcher(self, cluster: Cluster, place: tuple[int, int] = (0, 1)) -> Fetcher:
        shared = self._options.transport == "auto"
        return Fetcher(cluster, self._view, self.spec, place=place, shared=shared, timeout=self.timeout)

    def _stored_columns(self) -> dict[str, Column]:
        """Each of the view's fields, in the form that `decode` asks for."""
        fields = self._view.fields
        columns = {name: Column(name=name) for name in fields}
        images = [name for name, field in fields.items() if field.kind in (Field.IMAGE, Field.IMAGES)]
        for name, given in self._each("decode", self._options.decode, images, fields).items():
            form = _FORMS[choice(f"decode for {name!r}", given, tuple(_FORMS))]
            columns[name].form = form if name in images or form == worker_pb2.INDEX else worker_pb2.VALUES
        for stage in stages_of(self._options.transform):
            if not isinstance(stage, On) or any(map(callable, stage.operations[:1])):
                break  # a function may take the bytes
            for name in stage.fields:
                if name in columns and columns[name].form == worker_pb2.ENCODED:
                    raise ValueError(
                        f"transform names {name!r}, which decode=False leaves as bytes; leave out one of them"
                    )
        return columns

    def _dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(self._schemas[name].likely_dtype)

    def _check_one_range(self, name: str, stored: Mapping[str, Column], transforms: list[Transform]) -> None:
        """Normalize has one scale, so it cannot serve a mix of 0..255 and 0..1."""
        if name not in self._view.fields:
            return
        found, fields = set(), {**self._view.fields, name: copy.deepcopy(self._view.fields[name])}
        spec = BatchSpec(columns=[stored[name]], others=stored.values(), transforms=transforms)
        for dtype in {branch.stored(name).dtype for branch in self._view.branches}:
            fields[name].dtype = dtype
            found.add(column_schemas(spec, fields)[0].dtype or "")
        if len({"float" if "float" in dtype else dtype for dtype in found}) > 1:
            raise ValueError(
                f"Normalize has one scale, but the mix stores {name!r} as {' and '.join(sorted(found))}; {ONE_DEPTH}"
            )

    def _would_round(self, name: str, dtype: Any) -> bool:
        """Whether this is a cast of labels or positions to 16-bit floats, in which 2049 becomes 2048."""
        counts = is_annotation(name) and role_of(name) not in MASKS and "int" in self._dtype(name).name
        return counts and dtype_name(name, dtype).endswith("float16")

    def _each(self, option: str, given: Any, usual: Collection[str], allowed: Collection[str]) -> dict[str, Any]:
        """An option's value by field. One value goes to the `usual` fields."""
        if not isinstance(given, Mapping):
            return {} if given is None else dict.fromkeys(usual, given)
        if unknown := [name for name in given if name not in allowed]:
            raise ValueError(f"{option} names {unknown}; expected some of the fields {list(allowed)}")
        return dict(given)

    def _set_padding(self, columns: dict[str, Column], sized: list[str]) -> None:
        options = self._options
        varying = [
            name for name in sized if -1 in self._schemas[name].source_shape or not self._schemas[name].source_shape
        ] or sized
        for name, sizes in self._each("pad_to", options.pad_to, varying, sized).items():
            columns[name].padding.to.extend(
                integer("pad_to", size, 1, _MAX_SIZE) for size in np.atleast_1d(sizes).tolist()
            )
        for name, multiple in self._each("pad_multiple", options.pad_multiple, varying, sized).items():
            columns[name].padding.multiple = integer("pad_multiple", multiple, 1, _MAX_SIZE)
        for name, side in self._each("pad_side", options.pad_side, sized, sized).items():
            columns[name].padding.left = choice("pad_side", side, ("right", "left")) == "left"
        padded = dict.fromkeys([*varying, *(name for name in sized if columns[name].padding.to)])
        plain = [name for name in padded if not is_annotation(name) and columns[name].form != worker_pb2.INDEX]
        if isinstance(options.pad_value, numbers.Real):
            for name in (name for name in padded if name not in plain):
                self._check_not_meant(columns[name], float(options.pad_value), alone=not plain)
        for name, value in self._each("pad_value", options.pad_value, plain, sized).items():
            self._set_pad_value(columns[name], value)
        for name in sized:
            self._pad_values.setdefault(name, Pad.of(columns[name], self._schemas[name]).value)

    def _check_not_meant(self, column: Column, value: float, alone: bool) -> None:
        """One pad_value passes over this column. ValueError if it may well have been meant for it."""
        name, schema, role = column.name, self._schemas[column.name], role_of(column.name)
        usual = Pad.of(column, schema).value
        if value == usual or role is Role.LABELS or name.endswith("_mask"):
            return
        pixels = schema.kind == Field.IMAGE or len(schema.source_shape) > 1
        ignore_index = value == 255 or value < 0
        if (pixels and ignore_index) or (alone and (pixels or role not in MASKS)):
            raise ValueError(
                f"pad_value is {value:g}, but one value does not reach labels and masks, and {name!r} would be padded "
                f"with {usual}; give each field its own value, as in pad_value={{{name!r}: {value:g}}}"
            )

    def _set_pad_value(self, column: Column, value: Any) -> None:
        name = column.name
        if not isinstance(value, int | float | np.integer | np.floating):
            raise TypeError(f"pad_value is {value!r}; expected a number, or a dict with one for each field")
        number = float(value)
        self._pad_values[name] = int(value) if isinstance(value, int | np.integer) else number
        if name in self._normalize:
            return  # the value is that of normalized pixels, so it is set on arrival
        stored = self._dtype(name)
        widens = Pad.of(column, self._schemas[name]).value < 0  # as labels do
        if not (fits(self._pad_values[name], stored) or name in self._cast or widens):
            raise ValueError(
                f"pad_value is {value}, which {name!r}, a {stored}, cannot hold; give each field its own value, "
                f"or widen it with dtype={{{name!r}: ...}}"
            )
        if math.isfinite(number) and number.is_integer() and abs(number) < 2**63:
            column.padding.integer = int(self._pad_values[name])
        else:
            column.padding.real = number
