"""Checks of a user's arguments, which give each back as a plain Python value."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np


def integer(name: str, value: Any, low: float = -np.inf, high: float = np.inf) -> int:
    """An integer from `low` to `high`. A bool is not one."""
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}; expected an integer")
    if not low <= (number := operator.index(value)) <= high:
        raise ValueError(f"{name} is {number}; expected {low} to {high}")
    return number


def choice(name: str, value: object, choices: tuple[Any, ...]) -> Any:
    """The one of `choices` that equals `value`."""
    if not isinstance(value, str | int | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}")
    return choices[choices.index(value)]
