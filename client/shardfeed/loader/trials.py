"""Tries a user's functions on a view's first sample: to learn what they return, and whether they repeat."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from shardfeed.errors import DataError
from shardfeed.hashing import derive, mix
from shardfeed.limits import MAX_BAD_IN_A_ROW
from shardfeed.transforms.code import Shown, held
from shardfeed.transforms.sample import functions_of
from shardfeed.transport.fetcher import Fetched, Fetcher
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Transform
from shardfeed.v1.worker_pb2 import KEYS, BatchSpec, Column

_KEY = derive("trial")
# With one seed, a flip that draws from a generator of its own would pass half of the time.
_SEEDS = mix(_KEY, np.arange(8))
_NEVER = threading.Event()


def show(
    fetcher_of: Callable[[BatchSpec], Fetcher], stored: Mapping[str, Column], stages: Sequence[Transform]
) -> list[Field]:
    """What the last function of `stages` returns. `stored` has a column for each field of the view.

    Bad samples are passed over. So are empty values, which often have a dtype and dimensions that mean nothing.
    """
    read = [column for name, column in stored.items() if any(name in stage.fields for stage in stages)]
    fetcher = fetcher_of(BatchSpec(columns=[Column(form=KEYS)], others=read, transforms=stages))
    known = held(functions_of(stages)[-1].digest).shown
    key = fetcher.view.fingerprint.encode() + fetcher.spec.SerializeToString(deterministic=True)
    key += "".join(function.digest for function in fetcher.functions).encode()
    if key in known:
        return known[key]
    found: dict[str, Field] = {}
    causes: list[str] = []
    for position in range(min(len(fetcher.view), MAX_BAD_IN_A_ROW)):
        try:
            causes += fetcher.fetch(np.array([position]), _NEVER, seeds=mix(_KEY, position)).bad.values()
        except Shown as shown:
            found = found or {field.name: field for field in shown.fields}
            found |= {it.name: it for it in shown.fields if _is_empty(found.get(it.name)) and not _is_empty(it)}
            if not any(map(_is_empty, found.values())):
                break
    if not found:
        raise DataError(causes[0] if causes else "the view has no sample on which to try the transform's functions")
    return known.setdefault(key, list(found.values()))


def check_repeats(fetcher: Fetcher) -> None:
    """Raises ValueError if the first good sample comes out differently when it is made twice with the same seeds."""
    seeds = np.tile(_SEEDS, 2)
    for position in range(min(len(fetcher.view), MAX_BAD_IN_A_ROW)):
        fetched = fetcher.fetch(np.full(len(seeds), position), _NEVER, seeds=seeds)
        rows = _rows(fetched)
        pairs = [(rows[row], rows[twin]) for row in rows if (twin := row + len(_SEEDS)) in rows]
        for number, column in enumerate(fetched.columns):
            if any(first[number] != second[number] for first, second in pairs):
                names = ", ".join(function.name for function in fetcher.functions)
                raise ValueError(
                    f"{column.name!r} of sample {fetched.ids[0]} differs between two runs of {names} with the same "
                    "seed, so a resume would not be exact. Draw from random, numpy.random or torch's global "
                    "generator, and not from the clock, a counter or a generator made on the way; or pass "
                    "deterministic=False"
                )
        if pairs:
            return


def _is_empty(field: Field | None) -> bool:
    return field is not None and 0 in field.shape


def _rows(fetched: Fetched) -> dict[int, list[bytes]]:
    """Each good row's bytes in each column."""
    rows = {}
    for part in fetched.parts:
        for row, place in enumerate(part.places.tolist()):
            one = part.copies(np.array([row]), np.array([place]))
            pieces = np.split(one.data, [block.offset for block in one.reply.blocks[1:]])
            rows[place] = [piece.tobytes() for piece in pieces]
    return rows
