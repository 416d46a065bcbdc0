"""Which worker serves which shard: a pure function of who can read what, and of who served it before.

A worker keeps its shards, and so its warm caches, unless moving one makes the loads more even. A fixed pseudo-random
affinity of each worker for each shard breaks ties and orders the fallbacks.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardfeed.arrays import Seeds
from shardfeed.hashing import derive, mix

CELL_SIZE = 8
# The assigned worker and three fallbacks: enough until the next table of routes.
ROUTE_LENGTH = 4
_LEVELLING_ROUNDS = 16


@dataclass(frozen=True)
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
    names = sorted(readable)
    affinity = {name: mix(derive(salt, name), np.arange(len(sizes))) for name in names}
    readers = [tuple(name for name in names if shard in readable[name]) for shard in range(len(sizes))]
    willing = [tuple(name for name in able if name not in drained) or able for able in readers]
    members = _deal({name: readable[name] for name in names if name not in drained}, willing, before)
    by_affinity = [sorted(able, key=lambda name: affinity[name][shard]) for shard, able in enumerate(willing)]
    cells = []
    for number, inside in enumerate(members):
        choices = [tuple(name for name in able if name in inside) or able for able in willing]
        had = {
            at: it.workers[0] for old in before[number : number + 1] for at, it in enumerate(old.routes) if it.workers
        }
        routes = []
        for shard, first in enumerate(_share(sizes, choices, affinity, had)):
            ranked = sorted(by_affinity[shard], key=lambda name: (name != first, name not in inside))
            where = f" in cell {number}" if len(members) > 1 and first in inside else ""
            reason = _reason(first, len(choices[shard]), len(readers[shard]) - len(ranked), drained, where)
            ranked += [name for name in readers[shard] if name not in ranked]  # the drained, as a last resort
            routes.append(Route(tuple(ranked[:ROUTE_LENGTH]), reason))
        cells.append(Cell(tuple(sorted(inside)), tuple(routes)))
    return cells


def _reason(first: str | None, choices: int, resting: int, drained: Collection[str], where: str) -> str:
    if first is None:
        return "no live worker can read it"
    if first in drained:
        return f"{first} is drained, but only drained workers can read it"
    aside = f", leaving out {resting} drained" if resting else ""
    if choices == 1:
        return f"{first} is the only worker{where} that can read it{aside}"
    return f"part of {first}'s even share among the {choices} workers{where} that can read it{aside}"


def _deal(
    readable: Mapping[str, frozenset[int]], willing: Sequence[tuple[str, ...]], before: Sequence[Cell]
) -> list[set[str]]:
    """Deals workers that read the same shards evenly over cells. The least replicated shard sets their number."""
    replicas = min((len(able) for able in willing if able), default=0)
    # With some slack, so that one worker that comes and goes does not make and unmake a cell each time.
    count = len(before) if before and abs(replicas / CELL_SIZE - len(before)) < 0.7 else round(replicas / CELL_SIZE)
    labels = tuple(map(str, range(max(1, count))))
    was_in = {name: str(number) for number, cell in enumerate(before) for name in cell.members}
    cells: list[set[str]] = [set() for _ in labels]
    for kind in set(readable.values()):
        alike = [name for name in readable if readable[name] == kind]
        affinity = {label: np.array([derive("cell", label, name) for name in alike], np.uint64) for label in labels}
        had = {item: was_in[name] for item, name in enumerate(alike) if name in was_in}
        for name, label in zip(alike, _share([1] * len(alike), [labels] * len(alike), affinity, had), strict=True):
            cells[int(label or 0)].add(name)
    return cells


def _share(
    sizes: Sequence[int], choices: Sequence[tuple[str, ...]], affinity: Mapping[str, Seeds], had: Mapping[int, str]
) -> list[str | None]:
    """Gives each item to one of its choices, so that their loads are as even as the choices allow."""
    groups: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for item, able in enumerate(choices):
        if able:
            groups[able].append(item)
    shares = _fair_shares({able: sum(sizes[item] for item in items) for able, items in groups.items()})
    owners: list[str | None] = [None] * len(sizes)
    room: defaultdict[str, float] = defaultdict(float)  # carries each group's rounding into the next
    for able in sorted(groups, key=lambda able: (len(able), able)):
        items = sorted(groups[able], key=lambda item: -sizes[item])
        for name in able:
            room[name] += shares[able][name]
        for item in items:
            if had.get(item) in able:
                owners[item] = had[item]
                room[had[item]] -= sizes[item]
        for item in items:
            if owners[item] is None:
                owners[item] = name = min(able, key=lambda name: (-round(room[name], 6), affinity[name][item]))
                room[name] -= sizes[item]
        # The one with most room takes from the fullest, while that brings the two closer.
        while True:
            short, full = max(able, key=room.__getitem__), min(able, key=room.__getitem__)
            spare = [it for it in items if owners[it] == full and sizes[it] < room[short] - room[full] - 1e-6]
            if not spare:
                break
            owners[spare[-1]] = short
            room[short] -= sizes[spare[-1]]
            room[full] += sizes[spare[-1]]
    return owners


def _fair_shares(totals: Mapping[tuple[str, ...], int]) -> dict[tuple[str, ...], dict[str, float]]:
    """Divides each total among its workers. In turn, each is poured afresh onto those that have least from the rest."""
    shares = {able: dict.fromkeys(able, 0.0) for able in totals}
    loads: dict[str, float] = defaultdict(float)
    overlap = max(Counter(name for able in totals for name in able).values(), default=0) > 1
    for _ in range(_LEVELLING_ROUNDS if overlap else 1):
        for able, total in totals.items():
            rest = {name: loads[name] - shares[able][name] for name in able}
            level = float(((total + np.cumsum(sorted(rest.values()))) / np.arange(1, len(able) + 1)).min())
            for name in able:
                loads[name] = max(level, rest[name])
                shares[able][name] = loads[name] - rest[name]
    return shares
