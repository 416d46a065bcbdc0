"""Which fields a dataset's items have, as a few of them show it."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.items import leaves
from shardfeed.items.packed import ABSENT, PACKED, Path
from shardfeed.v1.dataset_pb2 import Dataset, Field
from shardfeed.views.base import Branch, View

WHOLE, FRAME = "__item__", "__frame__"
"""Two fields that are served but not listed: the packed item, and the same with a hole for each field."""

_NUMBERS = (bool, int, float)


def places_of(items: Sequence[Any]) -> list[tuple[Path, Field]]:
    """Each field, and where it lies in an item. A size that these items share is only a hint: others may differ."""
    places = list(_places(items, ()))
    names = [field.name for _, field in places]
    if repeated := [name for name in names if names.count(name) > 1 or name in (WHOLE, FRAME)]:
        raise ValueError(f"an item has two values that would both be the field {repeated[0]!r}; rename one of the keys")
    return places


def with_field(view: View, name: str) -> View:
    """A view of dataset objects, with WHOLE or FRAME among its fields."""
    view = copy.copy(view)
    view.branches = tuple(Branch(each.datasets, each.fields | {name: (0, name)}) for each in view.branches)
    view.fields = view.fields | {name: Field(name=name, kind=Field.BYTES)}
    return view


def refuse_lengths(view: View, field: str, what: str) -> None:
    """ValueError if a dataset object makes this field."""
    for branch in view.branches:
        if field in branch.fields and (dataset := branch.datasets[branch.fields[field][0]]).HasField("items"):
            raise ValueError(
                f"{what} needs the lengths of {field!r}, but {dataset.name!r} comes from from_dataset, and has no "
                "index to hold them; register the data's files, or store the field with derive or with_columns"
            )


def objects_in(view: View) -> list[Dataset]:
    """Those of a view's datasets that are Python objects."""
    return [dataset for branch in view.branches for dataset in branch.datasets if dataset.HasField("items")]


def refuse_objects(view: View, what: str, why: str) -> None:
    """ValueError if a dataset object is behind the view."""
    if found := objects_in(view):
        raise ValueError(f"{what} cannot be used on {found[0].name!r}, which comes from from_dataset: {why}")


def _places(values: Sequence[Any], path: Path) -> Iterator[tuple[Path, Field]]:
    name = ".".join(map(str, path)) or "value"
    if field := _plain_field(values):
        field.name = name
        yield path, field
    elif keys := _keys(values, top=not path):
        for key in keys:
            found = [value.get(key, ABSENT) if isinstance(value, Mapping) else value[key] for value in values]
            yield from _places(found, (*path, key))
    else:
        yield path, Field(name=name, kind=Field.BYTES, given_as=PACKED)


def _keys(values: Sequence[Any], top: bool) -> list[Any]:
    """Those of containers whose members are fields. A list within an item is not one, since its length may vary."""
    if all(isinstance(value, Mapping) for value in values):
        keys = list(dict.fromkeys(key for value in values for key in value))
        named = top or all(isinstance(key, str) for key in keys)
        return keys if named and (top or len(keys) == max(map(len, values))) else []
    if all(isinstance(value, tuple | list if top else tuple) for value in values) and len(set(map(len, values))) == 1:
        return list(range(len(values[0])))
    return []


def _plain_field(values: Sequence[Any]) -> Field | None:
    """The field that holds these as text, bytes or arrays, if one can."""
    for kind, types in ((Field.TEXT, str), (Field.BYTES, bytes)):
        if all(isinstance(value, types) for value in values):
            return Field(kind=kind)
    present = [value for value in values if value is not ABSENT]
    kinds = {leaves.PYTHON if isinstance(each, (*_NUMBERS, list)) else leaves.kind_of(each) for each in present}
    if len(kinds) > 1 or (given_as := kinds.pop()) is None:
        return None
    try:
        arrays = [_numbers(value) if given_as == leaves.PYTHON else leaves.to_array(value) for value in present]
    except (TypeError, ValueError):
        return None
    # What is empty says little: torch.tensor([]) stands for no boxes and for no labels.
    full = [array for array in arrays if array.size] or (arrays if given_as != leaves.PYTHON else [])
    dtypes = {array.dtype.newbyteorder("=") for array in full}
    if len({array.ndim for array in full}) != 1 or any(dtype.kind not in "biuf" for dtype in dtypes):
        return None
    shape = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*(array.shape for array in full), strict=True)]
    uneven_lists = given_as == leaves.PYTHON and -1 in shape[1:]
    if uneven_lists or (len(dtypes) > 1 and given_as != leaves.PYTHON) or (len(full) < len(values) and not shape):
        return None
    if shape and (len(full) < len(values) or not shape[0]):
        shape[0] = -1
    channels_last = given_as.startswith(leaves.PIL) and len(shape) == 3
    return Field(dtype=np.result_type(*dtypes).name, shape=shape, given_as=given_as, channels_last=channels_last)


def _numbers(value: Any) -> Array:
    """A number, or lists of them. TypeError if they hold anything else."""
    inner = value
    while isinstance(inner, list) and inner:
        if len({isinstance(each, list) for each in inner}) > 1:
            raise TypeError
        if not isinstance(inner[0], list) and not all(isinstance(each, _NUMBERS) for each in inner):
            raise TypeError
        inner = inner[0]
    return np.asarray(value)
