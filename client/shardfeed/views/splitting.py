"""Splits and folds. Which side a sample falls on is a stored format: tests pin it."""

from __future__ import annotations

import hashlib
import itertools
import numbers
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from shardfeed.arrays import Array, Ints, Seeds
from shardfeed.hashing import derive, mix
from shardfeed.views.base import View, numbers_in
from shardfeed.views.subsets import Split, select

_REPEAT_CHECK_ROWS = 1 << 20


@dataclass(frozen=True)
class Rule:
    """What decides each sample's side. Each array has one value a sample."""

    seed: int = 0
    keys: Array | None = None  # sides follow a hash of these alone
    contents: Seeds | None = None  # or these hashes of the samples' values
    strata: Array | None = None  # each value is shared out in proportion
    groups: Array | None = None  # samples with one value stay together

    def layout(self) -> str:
        """A hash of which samples share a stratum or a group, or empty if there are none."""
        numbered = [b"" if values is None else _numbered(values).tobytes() for values in (self.strata, self.groups)]
        return hashlib.sha256(b"/".join(numbered)).hexdigest()[:32] if any(numbered) else ""


def shares_of(sizes: Iterable[float], total: int, *, by: str | None = None) -> list[Fraction]:
    """A user's fractions or counts, as exact shares that sum to 1."""
    sizes = numbers_in("sizes", sizes)
    if not sizes or not all(isinstance(size, numbers.Real) and 0 <= float(size) < float("inf") for size in sizes):
        raise ValueError("sizes must be a list of fractions or of counts, none negative, such as [0.9, 0.1]")
    if all(isinstance(size, numbers.Integral) for size in sizes):
        if by in ("key", "content"):
            raise ValueError(f'by="{by}" cannot promise the counts {sizes}; give fractions')
        if sum(sizes) != total:
            raise ValueError(f"the counts {sizes} sum to {sum(sizes)}, but the view has {total} samples")
        return [Fraction(size, total or 1) for size in sizes]
    # The fraction that was meant: 0.29 * 100 is 28.999... in floats, and a third has no decimal form.
    shares = [Fraction(str(size)).limit_denominator(10**12) for size in sizes]
    if abs(float(sum(shares)) - 1) > 1e-6:
        raise ValueError(f"the fractions {sizes} sum to {float(sum(shares)):g}, expected 1")
    return [share / sum(shares) for share in shares]


def equal_shares(k: int, total: int) -> list[Fraction]:
    """The shares of k folds."""
    k = operator.index(k)
    if not 2 <= k <= total:
        raise ValueError(f"k is {k}, expected from 2 to the view's {total} samples")
    return [Fraction(1, k)] * k


def split(view: View, shares: Sequence[Fraction], rule: Rule) -> list[View]:
    """Disjoint views that cover `view`."""
    sides = _Sides(view, shares, rule)
    return [sides.only(side) for side in range(len(shares))]


def folds(view: View, shares: Sequence[Fraction], rule: Rule) -> list[tuple[View, View]]:
    """(the rest, one side) for each side of `split`."""
    sides = _Sides(view, shares, rule)
    return [(sides.without(side), sides.only(side)) for side in range(len(shares))]


class _Sides:
    def __init__(self, view: View, shares: Sequence[Fraction], rule: Rule) -> None:
        if _repeats(view):
            raise ValueError(
                "this view holds some samples more than once, so they would fall on several sides; "
                "split first, then mix or select"
            )
        self.view = view
        self.key = derive("split", view.salt, rule.seed)
        self.cuts = _cuts(shares, len(view))
        self.sides: Ints | None = None  # each sample's; a plain split needs no table
        if rule.keys is not None:
            hashes = (derive(self.key, str(value)) for value in rule.keys.tolist())
            self.sides = _by_hash(np.fromiter(hashes, np.uint64, len(view)), shares)
        elif rule.contents is not None:
            self.sides = _by_hash(mix(self.key, rule.contents), shares)
        elif len(view) and (rule.strata is not None or rule.groups is not None):
            self.sides = _by_quota(rule, np.diff(self.cuts), self.key)

    def only(self, side: int) -> View:
        if self.sides is not None:
            return select(self.view, np.flatnonzero(self.sides == side), self.key)
        return Split(self.view, self.key, self.cuts[side], self.cuts[side + 1] - self.cuts[side])

    def without(self, side: int) -> View:
        if self.sides is not None:
            return select(self.view, np.flatnonzero(self.sides != side), self.key)
        return Split(self.view, self.key, self.cuts[side + 1], len(self.view) - self.cuts[side + 1] + self.cuts[side])


def _cuts(shares: Sequence[Fraction], total: int) -> list[int]:
    return [0, *(int(share * total) for share in itertools.accumulate(shares))]


def _by_hash(hashes: Seeds, shares: Sequence[Fraction]) -> Ints:
    return np.searchsorted(np.array(_cuts(shares, 2**62)[1:]), (hashes >> np.uint64(2)).astype(np.int64), side="right")


def _by_quota(rule: Rule, sizes: Ints, key: int) -> Ints:
    """Lines the groups up stratum by stratum, in a keyed order, and cuts each stratum at its quotas.

    A group goes where its middle falls. With no groups each sample is its own, and the sizes are exact.
    """
    total = int(sizes.sum())
    group_of = np.arange(total) if rule.groups is None else _numbered(rule.groups)
    weights = np.bincount(group_of)
    strata = np.zeros(len(weights), np.int64) if rule.strata is None else _numbered(rule.strata)
    if rule.groups is not None and rule.strata is not None:
        strata = _commonest(group_of, strata)
    line = np.lexsort((mix(key, np.arange(len(weights))), strata))
    quotas = _quotas(np.bincount(strata, weights).astype(np.int64), sizes, key)
    middles = np.cumsum(weights[line]) - (weights[line] + 1) // 2
    sides = np.empty(len(weights), np.int64)
    sides[line] = np.searchsorted(np.cumsum(quotas), middles, side="right") % len(sizes)
    if rule.groups is not None:
        _fill_empty_sides(sides, weights, sizes)
    return sides[group_of]


def _numbered(values: Array) -> Ints:
    """Nulls count as one value, which comes last."""
    given = np.array([it is not None for it in values], np.bool_) if values.dtype == object else slice(None)
    distinct, places = np.unique(values[given], return_inverse=True)
    numbered = np.full(len(values), len(distinct), np.int64)
    numbered[given] = places
    return numbered


def _commonest(group_of: Ints, strata: Ints) -> Ints:
    """Each group's most frequent stratum."""
    width = strata.max() + 1
    pairs, counts = np.unique(group_of * width + strata, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // width))]
    commonest: Ints = pairs[np.unique(pairs // width, return_index=True)[1]] % width
    return commonest


def _quotas(left: Ints, sizes: Ints, key: int) -> Ints:
    """Strata x sides. Each side in turn takes its share of what is left, rounded by largest remainder."""
    quotas = np.zeros((len(left), len(sizes)), np.int64)
    for side, size in enumerate(sizes):
        taken, remainders = np.divmod(left * size, max(int(left.sum()), 1))
        ties = mix(derive(key, "ties", side), np.arange(len(left)))
        taken[np.lexsort((ties, -remainders))[: size - taken.sum()]] += 1
        quotas[:, side], left = taken, left - taken
    return quotas


def _fill_empty_sides(sides: Ints, weights: Ints, sizes: Ints) -> None:
    """A large group can cover all of a side's quota. That side gets the smallest group that another can spare."""
    wanted = np.flatnonzero(sizes)
    if len(weights) < len(wanted):
        raise ValueError(f"there are {len(weights)} groups, too few for {len(wanted)} sides that keep groups whole")
    for side in np.setdiff1d(wanted, sides):
        spare = np.flatnonzero(np.bincount(sides)[sides] > 1)
        sides[spare[np.argmin(weights[spare])]] = side


def _repeats(view: View) -> bool:
    """Whether a sample is at two positions. A zipped row counts as its first member's sample."""
    if view.distinct:
        return False
    seen = {dataset.id: np.zeros(dataset.count, np.bool_) for dataset in view.datasets.values()}
    for start in range(0, len(view), _REPEAT_CHECK_ROWS):
        for found in view.resolve(np.arange(start, min(start + _REPEAT_CHECK_ROWS, len(view)))):
            flags, ids = seen[view.branches[found.branch].datasets[0].id], np.sort(found.ids[0])
            if flags[ids].any() or (ids[1:] == ids[:-1]).any():
                return True
            flags[ids] = True
    return False
