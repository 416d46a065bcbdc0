"""Views from their wire form, which may come from anyone."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from shardfeed.v1 import dataset_pb2, view_pb2
from shardfeed.views.base import View
from shardfeed.views.concatenation import Concat
from shardfeed.views.fields import Extended, Renamed
from shardfeed.views.mixing import Mix, TokenWeights
from shardfeed.views.subsets import Selection, Slice, Split
from shardfeed.views.whole import Whole
from shardfeed.views.zipping import Zip

MAX_NODES = 10_000
MAX_SELECTED = 1 << 29  # over all of a view's selections, each of which is held in memory


def from_proto(
    message: view_pb2.View, dataset: Callable[[str], dataset_pb2.Dataset], array: Callable[[str], bytes]
) -> View:
    """The view that `message` describes, given ways to fetch what it refers to. ValueError if it is not sound."""
    references(message)  # refuses an oversized view before anything is fetched
    selected = 0

    def build(node: view_pb2.View) -> View:
        nonlocal selected
        parents = [build(parent) for parent in _parents(node)]
        match node.WhichOneof("kind"):
            case "dataset":
                return Whole(dataset(node.dataset))
            case "slice":
                return Slice(parents[0], node.slice.start, node.slice.step or 1, node.slice.count)
            case "selection":
                positions = np.frombuffer(array(node.selection.positions), "<i8")
                if (selected := selected + len(positions)) > MAX_SELECTED:
                    raise ValueError(f"the view lists more than the limit of {MAX_SELECTED} positions")
                return Selection(parents[0], positions, node.selection.salt)
            case "split":
                return Split(parents[0], node.split.key, node.split.start, node.split.count)
            case "zip":
                names = [member.name for member in node.zip.members]
                if len(set(names)) < len(names):
                    raise ValueError(f"the members of a zip need different names, got {names}")
                return Zip(dict(zip(names, parents, strict=True)))
            case "mix":
                weights = tuple(member.token_weight for member in node.mix.members)
                tokens = TokenWeights(node.mix.token_field, weights) if node.mix.token_field else None
                return Mix(parents, [member.count for member in node.mix.members], tokens)
            case "concat":
                return Concat(parents)
            case "extended":
                return Extended(*parents)
            case "renamed":
                return Renamed(parents[0], node.renamed.names)
        raise ValueError("the view is empty, or of a kind that this version does not know; set View.dataset")

    return build(message)


def as_registered(view: View) -> View:
    """The same samples without added fields and new names, as far as its sources then still share a field."""
    arrays: dict[str, bytes] = {}
    message = view.to_proto(arrays)
    for kinds in (("extended", "renamed"), ("extended",)):
        nodes = [plain := copy.deepcopy(message)]
        for node in nodes:
            while (kind := node.WhichOneof("kind")) in kinds:
                node.CopyFrom(copy.deepcopy(getattr(node, kind).parent))
            if node.HasField("mix"):
                node.mix.token_field = ""
            nodes.extend(_parents(node))
        with suppress(ValueError):
            return from_proto(plain, view.datasets.__getitem__, arrays.__getitem__)
    return view


def references(message: view_pb2.View) -> tuple[set[str], set[str]]:
    """The ids of the datasets, and the digests of the arrays, that a view needs."""
    nodes = [message]
    for node in nodes:
        nodes.extend(_parents(node))
        if len(nodes) > MAX_NODES:
            raise ValueError(f"the view is made of more than the limit of {MAX_NODES} views")
    return (
        {node.dataset for node in nodes if node.HasField("dataset")},
        {node.selection.positions for node in nodes if node.HasField("selection")},
    )


def _parents(node: view_pb2.View) -> Iterator[view_pb2.View]:
    kind = node.WhichOneof("kind")
    if kind in ("zip", "mix"):
        yield from (member.view for member in getattr(node, kind).members)
    elif kind == "concat":
        yield from node.concat.members
    elif kind == "extended":
        yield from (node.extended.parent, node.extended.added)
    elif kind in ("slice", "selection", "split", "renamed"):
        yield getattr(node, kind).parent
