"""A weighted mix of views."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.hashing import derive
from shardfeed.permutation import permute
from shardfeed.schema.sequences import TOKENS, token_fields
from shardfeed.v1 import view_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.views.base import Resolved, Shuffler, View, fingerprint_of, numbers_in
from shardfeed.views.interleaving import MAX_PERIOD, places_of, sources_at

# A larger source's mean length is taken from this many samples, so that making a mix takes bounded time.
MEASURED_SAMPLES = 1 << 18

# (view, field, positions) -> the lengths of those samples
type Lengths = Callable[[View, str, Ints], Ints]


@dataclass(frozen=True)
class TokenWeights:
    """What a mix by tokens was asked for."""

    field: str
    weights: tuple[float, ...]


class Mix(View):
    """Member i fills counts[i] evenly spread positions with its samples in order, going round again if need be."""

    def __init__(self, members: Sequence[View], counts: Sequence[int], tokens: TokenWeights | None = None) -> None:
        lengths = [len(view) for view in members]
        if not members or not all(0 < length <= count for length, count in zip(lengths, counts, strict=True)):
            raise ValueError(f"a mix needs views that are not empty and fit its counts {counts}, got lengths {lengths}")
        if sum(counts) > MAX_PERIOD:
            raise ValueError(f"the mix would have {sum(counts)} samples, over the limit of 2**53; even out the weights")
        super().__init__(sum(counts), members)
        self.members, self.counts, self.tokens = list(members), list(counts), tokens
        self._first_branches = list(itertools.accumulate((len(view.branches) for view in members), initial=0))
        self.fingerprint = fingerprint_of("mix", *(view.fingerprint for view in members), *counts)
        self.distinct = False
        self.fields = shared_fields(members)
        self.branches = tuple(branch for view in members for branch in view.branches)
        self.has_proportions = len(members) > 1 or self.has_proportions
        if tokens and not (tokens.field in self.fields and all(0 < it < float("inf") for it in tokens.weights)):
            raise ValueError(f"a mix by tokens needs one of the fields {list(self.fields)} and weights; got {tokens}")

    def resolve(self, positions: Ints) -> list[Resolved]:
        resolved = []
        for member, rows, turns in sources_at(self.counts, positions):
            view = self.members[member]
            for found in view.resolve(turns % len(view)):
                own = rows if found.rows is None else rows[found.rows]
                branch = self._first_branches[member] + found.branch
                resolved.append(Resolved(branch, None if len(own) == len(positions) else own, found.ids))
        return resolved or [Resolved(0, None, (positions,) * len(self.branches[0].datasets))]

    def draw(self, stream: Ints, shuffler: Shuffler) -> Ints:
        """Keeps the sources' turns, and shuffles within each. A sample is named by the first position that has it."""
        positions = np.empty(len(stream), np.int64)
        for member, rows, turns in sources_at(self.counts, stream):
            drawn = self.members[member].draw(turns, _tagged(shuffler, f"source {member}/"))
            positions[rows] = places_of(self.counts, member, drawn)
        return positions

    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        field, weights = (self.tokens.field, self.tokens.weights) if self.tokens else ("", [0.0] * len(self.members))
        members = [
            view_pb2.View.Mix.Member(view=view.to_proto(arrays), count=count, token_weight=weight)
            for view, count, weight in zip(self.members, self.counts, weights, strict=True)
        ]
        return view_pb2.View(mix=view_pb2.View.Mix(members=members, token_field=field))


def blend(
    views: Sequence[View],
    weights: Sequence[float],
    by: str | None,
    field: str | None,
    lengths: Lengths,
) -> Mix:
    """The shortest mix with these proportions that holds every sample of every view."""
    weights = numbers_in("weights", weights)
    if not views or len(weights) != len(views):
        raise ValueError(f"mix needs one weight for each view, got {len(views)} views and {len(weights)} weights")
    if not all(isinstance(weight, numbers.Real) and 0 < float(weight) < float("inf") for weight in weights):
        raise ValueError(f"weights must be positive numbers, got {weights}; leave out a view that has none")
    if not all(views):
        raise ValueError(f"view {[len(view) for view in views].index(0)} of the mix is empty; leave it out")
    shared = shared_fields(views)
    sequences = [name for name, found in shared.items() if found.shape and not found.channels_last]
    ragged = [name for name in sequences if shared[name].shape[0] == -1]
    if by is None and ragged:
        raise ValueError(f'{ragged[0]!r} varies in length, so say what the weights count: by="samples" or by="tokens"')
    if by not in (None, "samples", "tokens"):
        raise ValueError(f'by is {by!r}, expected "samples" or "tokens"')
    shares = [Fraction(str(weight)) for weight in weights]
    if by == "tokens":
        tokens = TokenWeights(_token_field(views, field, sequences, ragged), tuple(map(float, weights)))
        measured = [measure(view, tokens.field, lengths) for view in views]
        return shortest(views, sample_shares(shares, measured, tokens.field), tokens)
    if field is not None:
        raise ValueError(f'field={field!r} says which tokens to count, so it needs by="tokens"')
    return shortest(views, shares)


def shortest(views: Sequence[View], shares: Sequence[Fraction], tokens: TokenWeights | None = None) -> Mix:
    """The shortest mix with these proportions of samples that holds every sample of every view."""
    scale = max(len(view) / share for view, share in zip(views, shares, strict=True))
    return Mix(views, [round(share * scale) for share in shares], tokens)


def measure(view: View, field: str, lengths: Lengths) -> Ints:
    """The lengths from which a source's mean length is taken."""
    measured = permute(len(view), derive("mean length"), np.arange(min(len(view), MEASURED_SAMPLES)))
    return lengths(view, field, np.sort(measured)).clip(0)


def sample_shares(token_shares: Sequence[Fraction], measured: Sequence[Ints], field: str) -> list[Fraction]:
    """The proportions of samples that give these proportions of tokens."""
    if not all(each.any() for each in measured):
        raise ValueError(f"a view of the mix has no tokens in {field!r}; leave it out")
    return [share * len(each) / int(each.sum()) for share, each in zip(token_shares, measured, strict=True)]


def _tagged(shuffler: Shuffler, prefix: str) -> Shuffler:
    return lambda size, stream, tag: shuffler(size, stream, prefix + tag)


def _token_field(views: Sequence[View], field: str | None, sequences: list[str], ragged: list[str]) -> str:
    if field is None:
        candidates = token_fields([name for name in sequences if name in ragged or name in TOKENS] or sequences)
    else:
        candidates = [field] if field in sequences else []
    if len(candidates) != 1:
        raise ValueError(
            f'by="tokens" needs field= to name one of the sequences that all views have: {sequences}'
            + f"; {renaming_advice([view.fields for view in views])}" * (not sequences)
        )
    return candidates[0]


def shared_fields(views: Sequence[View], kind: str = "mix") -> dict[str, Field]:
    """The fields that all the members of a mix or a concatenation have."""
    shared = [name for name in views[0].fields if all(name in view.fields for view in views)]
    if not shared:
        raise ValueError(
            f"the views of a {kind} must share a field, but have {[list(view.fields) for view in views]}; "
            f"{renaming_advice([view.fields for view in views])}"
        )
    return {name: merged_field([view.fields[name] for view in views]) for name in shared}


def renaming_advice(schemas: Sequence[Collection[str]]) -> str:
    """How to make sources agree, given the names of each one's fields."""
    own = [[name for name in names if not all(name in other for other in schemas)] for names in schemas]
    likely = list(dict.fromkeys(token_fields(names)[0] for names in own if names))
    likely.sort(key=lambda name: name != TOKENS[0])
    new, old = likely[:2] if len(likely) > 1 else ("new", "old")
    return f'give fields that mean the same one name, as in .rename({old}="{new}")'


def merged_field(fields: Sequence[Field]) -> Field:
    """The field that can hold the values of them all."""
    merged = Field()
    merged.CopyFrom(fields[0])
    for field in fields[1:]:
        if len({(one.kind, len(one.shape), one.channels_last) for one in (merged, field)}) > 1:
            forms = " and as ".join(
                f"{Field.Kind.Name(one.kind).lower()} {list(one.shape)}{' (H x W x C)' * one.channels_last}"
                for one in (merged, field)
            )
            raise ValueError(f"cannot mix field {field.name!r}: it is stored as {forms}")
        if field.kind == Field.ARRAY:
            merged.dtype = np.result_type(merged.dtype, field.dtype).name
        merged.shape[:] = [one if one == other else -1 for one, other in zip(merged.shape, field.shape, strict=True)]
        merged.total_bytes += field.total_bytes
        if merged.classes and field.classes and merged.classes != field.classes:
            raise ValueError(
                f"cannot mix field {field.name!r}: one number would stand for different classes, "
                f"{merged.classes[:5]} and {field.classes[:5]}; register them all with the same classes=[...]"
            )
        merged.classes[:] = list(merged.classes or field.classes)
    return merged
