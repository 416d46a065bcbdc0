"""The fields that only some sources of a mix have. They are supplied, refused or, if they are metadata, left out."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from shardfeed.cluster.client import Cluster
from shardfeed.loader import random_access
from shardfeed.schema.roles import IGNORED_LABEL, LABELS, MASKS, Role, role_of
from shardfeed.schema.sequences import is_sequence, token_fields
from shardfeed.transforms import Map, On, Truncate
from shardfeed.transforms.stages import stages_of
from shardfeed.v1.dataset_pb2 import Dataset, Field
from shardfeed.views.base import Branch, View, renamed_field
from shardfeed.views.mixing import merged_field, renaming_advice
from shardfeed.views.whole import Whole

_CHECKED_SAMPLES = 64


class MixedFields:
    """It reads a few samples of each source, once, and only if labels or an attention mask would be left out."""

    def __init__(self, cluster: Cluster, view: View) -> None:
        self._cluster, self._plain = cluster, view
        self._partial = {
            name: branch for branch in reversed(view.branches) for name in branch.fields if name not in view.fields
        }

    @cached_property
    def view(self) -> View:
        """The view, with labels for next-token prediction if some sources have them: the others' are their tokens."""
        if LABELS not in self._partial or not self._tokens:
            return self._plain
        view = copy.copy(self._plain)
        view.branches = tuple(
            Branch(it.datasets, {LABELS: it.fields[self._tokens]} | it.fields) for it in view.branches
        )
        view.fields = view.fields | {LABELS: merged_field([branch.stored(LABELS) for branch in view.branches])}
        view.fields[LABELS].name = LABELS
        return view

    def to_read(self, options: dict[str, Any]) -> tuple[View, dict[str, Any]]:
        """The view and the options for a loader or `get`. ValueError if batches would silently lack a field."""
        chosen = options.get("fields")
        left = "left" in str(options.get("pad_side"))
        if chosen is None and (lost := [name for name in self._partial if self._is_missed(name, left)]):
            having = self._partial[lost[0]].datasets[0].name
            lacking = next(it for it in self._plain.branches if lost[0] not in it.fields).datasets[0].name
            kind = "mix" if self._plain.has_proportions else "concat"
            raise ValueError(
                f"the {kind} would leave out {lost}, which only some of its sources have: {having!r} has {lost[0]!r}, "
                f"and {lacking!r} does not. Give every source those fields, or pass fields={list(self.view.fields)} to "
                f"do without them, or {renaming_advice([it.fields for it in self._plain.branches])}"
            )
        if self.view is self._plain or (chosen is not None and LABELS not in np.atleast_1d(chosen).tolist()):
            return self._plain, options
        return self.view, _keeping_labels_aligned(options, self._tokens)

    def _is_missed(self, name: str, padded_left: bool) -> bool:
        if name in self.view.fields:
            return False
        field, role = self._partial[name].stored(name), role_of(name)
        if role is Role.ATTENTION_MASK and self._tokens and not padded_left:
            return False  # it holds only ones, and no token attends to the padding after it
        return role is not Role.DATA or field.kind == Field.IMAGE or bool(field.shape or field.classes)

    @cached_property
    def _tokens(self) -> str:
        """The field of tokens if the labels are for predicting the next one, or else empty."""
        view = self._plain
        names = token_fields([name for name, field in view.fields.items() if is_sequence(field)])
        labelled = any(LABELS in branch.fields for branch in view.branches)
        fits = len(names) == 1 and labelled and all(self._predicts(branch, names[0]) for branch in view.branches)
        return names[0] if fits else ""

    def _predicts(self, branch: Branch, tokens: str) -> bool:
        """Whether any labels are the tokens or -100, and no mask that labels do not cover hides a token."""
        labels = [LABELS] if LABELS in branch.fields else []
        kinds = (Role.ATTENTION_MASK,) if labels else MASKS
        masks = [name for name in branch.fields if role_of(name) in kinds and (not labels or name in self._partial)]
        if not labels and not masks:
            return True
        if not all(is_sequence(branch.stored(name)) for name in (*labels, *masks)):
            return False
        names = [tokens, *labels, *masks]
        if len(numbers := {branch.fields[name][0] for name in names}) > 1:
            return False
        whole = _AsNamed(branch.datasets[numbers.pop()], {name: branch.fields[name][1] for name in names})
        positions = np.unique(np.linspace(0, len(whole) - 1, _CHECKED_SAMPLES).astype(np.int64))
        batch = random_access.get(self._cluster, whole, positions, on_error="mask")
        if not all(batch[name][batch.mask(name)].all() for name in masks):
            return False
        if not labels:
            return True
        if not np.array_equal(batch.shapes[LABELS], batch.shapes[tokens]):
            return False
        counted = batch.mask(LABELS) & (batch[LABELS] != IGNORED_LABEL)
        return bool(counted.any() and (batch[LABELS] == batch[tokens])[counted].all())


class _AsNamed(Whole):
    """Some of a dataset's fields. `stored` gives the name there of each."""

    def __init__(self, dataset: Dataset, stored: Mapping[str, str]) -> None:
        super().__init__(dataset)
        self.fields = {name: renamed_field(self.fields[own], name) for name, own in stored.items()}
        self.branches = (Branch((dataset,), {name: (0, own) for name, own in stored.items()}),)


def _keeping_labels_aligned(options: dict[str, Any], tokens: str) -> dict[str, Any]:
    """Supplied labels are padded and cut like the tokens, unless the options name them, and change no order."""
    options = dict(options)
    for option in ("pad_to", "pad_multiple", "pad_side"):
        if isinstance(given := options.get(option), Mapping) and tokens in given:
            options[option] = {LABELS: given[tokens], **given}
    stages = stages_of(options.get("transform"))
    if stages and not any(LABELS in (stage.fields or ()) for stage in stages):
        options["transform"] = [each for stage in stages for each in (stage, *_cutting_labels(stage, tokens))]
    if options.get("pack") and not options.get("pack_mode"):
        options["pack_mode"] = "concatenate"
    return options


def _cutting_labels(stage: On | Map, tokens: str) -> list[On]:
    in_place = stage.operations if isinstance(stage, On) and tokens in stage.fields and not stage.to else []
    return [On(LABELS, operation) for operation in in_place if isinstance(operation, Truncate)]
