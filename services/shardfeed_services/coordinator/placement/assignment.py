"""Which worker serves which shard: a pure function of who can read what, and of who served it before.

It is rendezvous hashing with a bound on loads. Each shard ranks the workers by a hash, and goes to the first that has
room. A worker keeps its shards, and so its warm caches, unless moving one makes the loads more even.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardfeed.hashing import derive, mix

CELL_SIZE = 8
# The assigned worker and three fallbacks: enough until the next table of routes.
ROUTE_LENGTH = 4


@dataclass(slots=True)
class Route:
    """Whom to ask for one shard."""

    workers: tuple[str, ...]  # the assigned one first; empty if nobody can read the shard
    reason: str


@dataclass(frozen=True)
class Cell:
    """Workers that cover all shards between them. Rank r reads from cell r modulo the number of cells."""

    members: tuple[str, ...]
    routes: tuple[Route, ...]  # by shard


def assign(
    sizes: Sequence[int],
    readable: Mapping[str, frozenset[int]],
    drained: Collection[str],
    salt: str,
    before: Sequence[Cell] = (),
) -> list[Cell]:
    """`sizes` are the shards' sample counts, and `readable` has the shards that each live worker can read."""
    resting = {name: held for name, held in readable.items() if name in drained}
    working = {name: held for name, held in readable.items() if name not in drained}
    ranking = _Ranking(readable, len(sizes), salt)
    last_resorts = ranking.among(resting)
    willing = [able or others for able, others in zip(ranking.among(working), last_resorts, strict=True)]
    members = _deal(working, min(filter(None, map(len, willing)), default=0), before)
    explain = functools.cache(functools.partial(_reason, drained))
    cells = []
    for number, inside in enumerate(members):
        choices = [near or able for near, able in zip(ranking.among(inside), willing, strict=True)]
        had = [it.workers[0] if it.workers else None for old in before[number : number + 1] for it in old.routes]
        where = f" in cell {number}" if len(members) > 1 else ""
        routes = []
        for first, near, able, others in zip(_share(sizes, choices, had), choices, willing, last_resorts, strict=True):
            ranked = near[:ROUTE_LENGTH]
            if len(ranked) < ROUTE_LENGTH:
                ranked = list(dict.fromkeys(near + able[:ROUTE_LENGTH] + others))[:ROUTE_LENGTH]
            if first is not None and first != ranked[0]:
                ranked.remove(first if first in ranked else ranked[-1])
                ranked.insert(0, first)
            routes.append(Route(tuple(ranked), explain(first, len(near), len(others), where * (first in inside))))
        cells.append(Cell(tuple(sorted(inside)), tuple(routes)))
    return cells


class _Ranking:
    """Each shard's order of preference among the workers that can read it."""

    def __init__(self, readable: Mapping[str, frozenset[int]], shards: int, salt: str) -> None:
        self._shards = shards
        masks = {held: np.isin(np.arange(shards), list(held)) for held in set(readable.values())}
        self._scores = {
            name: np.where(masks[held], mix(derive(salt, name), np.arange(shards)) | np.uint64(1), np.uint64(0))
            for name, held in readable.items()
        }

    def among(self, workers: Collection[str]) -> list[list[str]]:
        """By shard, those of `workers` that can read it, best first."""
        names = sorted(workers)
        scores = np.array([self._scores[name] for name in names], np.uint64).reshape(len(names), self._shards).T
        ranked: list[list[str]] = np.array(names, object)[np.argsort(~scores)].tolist()
        if scores.all():
            return ranked
        return [row[:able] for row, able in zip(ranked, np.count_nonzero(scores, axis=1).tolist(), strict=True)]


def _reason(drained: Collection[str], first: str | None, choices: int, resting: int, where: str) -> str:
    if first is None:
        return "no live worker can read it"
    if first in drained:
        return f"{first} is drained, but only drained workers can read it"
    aside = f", leaving out {resting} drained" if resting else ""
    if choices == 1:
        return f"{first} is the only worker{where} that can read it{aside}"
    return f"part of {first}'s even share among the {choices} workers{where} that can read it{aside}"


def _deal(readable: Mapping[str, frozenset[int]], replicas: int, before: Sequence[Cell]) -> list[set[str]]:
    """Deals workers that read the same shards evenly over cells. `replicas` is the fewest readers of any shard."""
    # With some slack, so that one worker that comes and goes does not make and unmake a cell each time.
    count = len(before) if before and abs(replicas / CELL_SIZE - len(before)) < 0.7 else round(replicas / CELL_SIZE)
    cells: list[set[str]] = [set() for _ in range(max(1, count))]
    was_in = {name: number for number, cell in enumerate(before) for name in cell.members}
    kinds = defaultdict(list)
    for name in sorted(readable):
        kinds[readable[name]].append(name)
    for alike in kinds.values():
        choices = [np.argsort(mix(derive("cell", name), np.arange(len(cells)))).tolist() for name in alike]
        for name, number in zip(alike, _share([1] * len(alike), choices, [*map(was_in.get, alike)]), strict=True):
            cells[number or 0].add(name)
    return cells


def _share[Owner: Hashable](
    sizes: Sequence[int], choices: Sequence[list[Owner]], had: Sequence[Owner | None]
) -> list[Owner | None]:
    """Gives each item to the owner that `had` it, or else to the first of its choices with room, and evens them out."""
    loads: dict[Owner, int] = dict.fromkeys(sorted(set().union(*choices), key=str), 0)
    bound = sum(itertools.compress(sizes, choices)) // max(len(loads), 1)
    owners: list[Owner | None] = [None] * len(sizes)
    for item, (owner, able) in enumerate(zip(had, choices, strict=False)):
        if owner is not None and owner in able:
            owners[item] = owner
            loads[owner] += sizes[item]
    # Those with the fewest choices go first, and of them the largest.
    for item in np.lexsort([np.negative(sizes), np.fromiter(map(len, choices), np.int64)]).tolist():
        if owners[item] is not None or not choices[item]:
            continue
        most = bound - sizes[item]
        for owner in choices[item]:
            if loads[owner] <= most:
                break
        else:
            owner = min(choices[item], key=loads.__getitem__)
        owners[item] = owner
        loads[owner] += sizes[item]
    while _even_out(sizes, choices, owners, loads):
        pass
    return owners


def _even_out[Owner: Hashable](
    sizes: Sequence[int], choices: Sequence[list[Owner]], owners: list[Owner | None], loads: dict[Owner, int]
) -> bool:
    """The fullest owner gives up items while that brings two loads closer, then the next. Says whether any moved."""
    if not loads or max(loads.values()) - min(loads.values()) <= min(sizes):
        return False
    held: dict[Owner, list[int]] = {owner: [] for owner in loads}
    for item, owner in enumerate(owners):
        if owner is not None:
            held[owner].append(item)
    moved = False
    while held:
        full = max(held, key=loads.__getitem__)
        gap, items = loads[full] - min(loads.values()), held[full]
        while items and sizes[items[-1]] >= gap:
            items.pop()
        if not items:
            del held[full]
            continue
        item = items.pop()
        short = min(choices[item], key=loads.__getitem__)
        if 0 < sizes[item] < loads[full] - loads[short]:
            owners[item], moved = short, True
            loads[full] -= sizes[item]
            loads[short] += sizes[item]
    return moved
