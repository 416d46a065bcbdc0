"""A loader's state as a small JSON-able dict, and the rules for where it may be loaded."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from shardfeed.errors import ConflictError
from shardfeed.order.offset import NO_OFFSET, Offset
from shardfeed.order.options import MAX_PLACE, Order
from shardfeed.order.steps import Cursor
from shardfeed.views.base import View

# Version 2 adds the offset, which a reader of version 1 would ignore. A state with no offset is still of version 1.
_VERSIONS = (1, 2)
_OFFSET = ("earlier_epochs", "moved_places")
_CURSOR = tuple(field.name for field in dataclasses.fields(Cursor))
_SIZES = ("batch_size", "max_tokens", "world_size")


def dump(view: View, order: Order, cursor: Cursor, offset: Offset = NO_OFFSET) -> dict[str, Any]:
    """The state at `cursor`. It is the same on every rank."""
    place = {name: int(getattr(cursor, name)) for name in _CURSOR}
    state = {"version": 1, "view": view.fingerprint, "order": _settings(view, order), **place}
    return state if offset == NO_OFFSET else state | {"version": 2, **dict(zip(_OFFSET, offset, strict=True))}


def load(state: Mapping[str, Any], view: View, order: Order) -> tuple[Cursor, int | None, Offset]:
    """The cursor, the job's seed and the offset. An order with no seed adopts the saved one, if one had been drawn."""
    if not isinstance(state, Mapping):
        raise TypeError(f"the state is a {type(state).__name__}; expected the dict that state_dict() returned")
    if "version" in state and state["version"] not in _VERSIONS:
        raise ConflictError(
            f"the state has order version {state['version']!r}, and this release reads up to version {_VERSIONS[-1]}; "
            "resume with the release that saved it"
        )
    current = _settings(view, order)
    _check_form(state, current)
    if state["view"] != view.fingerprint:
        raise ConflictError(
            f"the state is of the view with fingerprint {state['view']}, and this loader reads {view.fingerprint}; "
            "use the same data and view, or start anew with set_epoch"
        )
    saved, cursor = dict(state["order"]), Cursor(*(state[name] for name in _CURSOR))
    if current["seed"] is None:
        current["seed"] = saved["seed"]
    seed = current["seed"]
    if saved["seed"] is None and not cursor.step:
        saved["seed"] = seed
    before, now = _binding(saved), _binding(current)
    differences = [
        f"{name} was {before[name]!r} and is now {now[name]!r}"
        for name in now
        if name in before and before[name] != now[name]
    ]
    if differences:
        raise ConflictError(
            f"the state was saved with another order: {'; '.join(differences)}. "
            "Use the saved settings, or start anew with set_epoch"
        )
    return cursor, seed, Offset(*(state[name] for name in _offset_keys(state)))


def _offset_keys(state: Mapping[str, Any]) -> tuple[str, ...]:
    return _OFFSET if state.get("version") == 2 else ()


def _settings(view: View, order: Order) -> dict[str, Any]:
    return order.describe() | {"pack_mode": order.packing(view)}


def _binding(settings: dict[str, Any]) -> dict[str, Any]:
    """What must be equal for a position to mean the same."""
    if settings["partition"] != "global":
        return settings
    binding = {name: value for name, value in settings.items() if name not in _SIZES}
    binding["the global budget (max_tokens * world_size)"] = _times(settings["max_tokens"], settings["world_size"])
    if settings["wrap"] or settings["bucket_by"] or settings["pack"]:
        binding["the global batch (batch_size * world_size)"] = _times(settings["batch_size"], settings["world_size"])
    return binding


def _times(size: int | None, ranks: int) -> int | None:
    return None if size is None else size * ranks


def _check_form(state: Mapping[str, Any], settings: dict[str, Any]) -> None:
    advice = "expected the dict that state_dict() returned"
    places = (*_CURSOR, *_offset_keys(state))
    if missing := [name for name in ("version", "view", "order", *places) if name not in state]:
        raise ValueError(f"the state lacks {missing}; {advice}")
    saved = state["order"]
    if not isinstance(saved, Mapping) or saved.keys() != settings.keys():
        raise ValueError(f"the state's order is {saved!r}; {advice}")
    numbers = {name: state[name] for name in places} | {"world_size": saved["world_size"]}
    numbers |= {name: saved[name] for name in ("batch_size", "max_tokens", "seed") if saved[name] is not None}
    for name, value in numbers.items():
        lowest = -MAX_PLACE if name == "moved_places" else 0
        if type(value) is not int or not lowest <= value < (2**64 if name == "seed" else MAX_PLACE):
            raise ValueError(f"the state's {name} is {value!r}, which is no integer in range; {advice}")
