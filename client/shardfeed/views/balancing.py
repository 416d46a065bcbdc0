"""Keeps the proportions of a mix by tokens when a loader truncates its samples."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from fractions import Fraction

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.v1 import view_pb2
from shardfeed.views.base import Resolved, Shuffler, View
from shardfeed.views.fields import Renamed
from shardfeed.views.interleaving import places_of, sources_at
from shardfeed.views.mixing import Lengths, Mix, measure, sample_shares, shortest
from shardfeed.views.subsets import Subset

log = logging.getLogger("shardfeed")

_TOLERATED = 0.02  # of a source's share, in a part of a mix


class Balanced(View):
    """Has the length, identity and stream of the mix `drawn`, but names samples by their positions in `stated`.

    So a batch's positions are those of the user's view, and may lie past this one's length. Only a loader reads it.
    """

    def __init__(self, stated: View, drawn: View) -> None:
        super().__init__(len(drawn))
        self.stated, self._drawn = stated, drawn
        self.fingerprint, self.distinct = drawn.fingerprint, False
        self.fields, self.branches, self.has_proportions = stated.fields, stated.branches, stated.has_proportions

    def resolve(self, positions: Ints) -> list[Resolved]:
        return self.stated.resolve(positions)

    def draw(self, stream: Ints, shuffler: Shuffler) -> Ints:
        return _translated(self._drawn.draw(stream, shuffler), self._drawn, self.stated)

    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        return self._drawn.to_proto(arrays)


def balanced(view: View, truncation: Callable[[str], int | None], lengths: Lengths) -> View:
    """What a loader draws from, given the length to which it cuts each field."""
    drawn = _rebuilt(view, truncation, lengths)
    return view if drawn.fingerprint == view.fingerprint else Balanced(view, drawn)


def view_of(state: object, view: View) -> View:
    """The view with which a state goes on. One that was saved with the uncut proportions keeps them."""
    if not (isinstance(view, Balanced) and isinstance(state, Mapping) and state.get("view") == view.stated.fingerprint):
        return view
    log.warning(
        "This state is of a mix that counts tokens before Truncate. It goes on in that order, so the tokens that are "
        "delivered are not in the mix's proportions. A loader that loads no such state counts them after Truncate"
    )
    return view.stated


def _rebuilt(view: View, truncation: Callable[[str], int | None], lengths: Lengths) -> View:
    if isinstance(view, Subset) and view.has_proportions:
        names = view.names if isinstance(view, Renamed) else {}
        parent = _rebuilt(view.parent, lambda field: truncation(names.get(field, field)), lengths)
        before, after = _shares(view.parent), _shares(parent)
        if not np.allclose(after, before, rtol=_TOLERATED, atol=0):
            raise ValueError(
                "Truncate would change the proportions of a mix by tokens, and a slice or selection of the mix cannot "
                "make up for that, since its samples are fixed; slice the sources before you mix them, shorten the "
                'epoch with epoch_size, or mix by="samples"'
            )
    if not isinstance(view, Mix):
        return view
    members = [_rebuilt(member, truncation, lengths) for member in view.members]
    changed, tokens = members != view.members, view.tokens
    limit = truncation(tokens.field) if tokens else None
    if tokens and (limit or changed):
        whole = [measure(member, tokens.field, lengths) for member in members]
        cut = [each.clip(0, limit) for each in whole]
        if changed or not all(map(np.array_equal, whole, cut)):
            weights = [Fraction(str(weight)) for weight in tokens.weights]
            return shortest(members, sample_shares(weights, cut, tokens.field))
    return shortest(members, list(map(Fraction, view.counts))) if changed else view


def _shares(view: View) -> list[float]:
    """Each branch's share of the samples. A part of a mix is taken to have those of the whole."""
    if isinstance(view, Mix):
        pairs = zip(view.members, view.counts, strict=True)
        return [share * count / len(view) for member, count in pairs for share in _shares(member)]
    return _shares(view.parent) if isinstance(view, Subset) else [1.0]


def _translated(positions: Ints, drawn: View, stated: View) -> Ints:
    """The first positions in `stated` of the samples at these positions of `drawn`."""
    if drawn is stated:
        return positions
    assert isinstance(drawn, Mix)
    assert isinstance(stated, Mix)
    found = np.empty_like(positions)
    for number, rows, turns in sources_at(drawn.counts, positions):
        own = _translated(turns % len(drawn.members[number]), drawn.members[number], stated.members[number])
        found[rows] = places_of(stated.counts, number, own)
    return found
