"""`derive`: has the workers run stages once over a view, and joins what they store to it."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.cluster.client import Cluster
from shardfeed.cluster.connection import DEFAULT_TIMEOUT_SECONDS, Deadline
from shardfeed.derive.cutting import cut
from shardfeed.derive.dispatch import Piece, make_dataset, worker_addresses
from shardfeed.derive.identity import identify
from shardfeed.errors import AccessError, UnavailableError
from shardfeed.items.form import objects_in
from shardfeed.loader.options import BatchOptions, BatchRecipe
from shardfeed.schema.pieces import piece_name
from shardfeed.transforms.code import held
from shardfeed.transforms.operations import WorkerOperation
from shardfeed.transforms.output_schema import Arrangement, Schema
from shardfeed.transforms.sample import column_schemas, functions_of
from shardfeed.transforms.stages import Map, On, stages_of
from shardfeed.transport.code import CodeSender
from shardfeed.transport.objects import with_objects
from shardfeed.v1.dataset_pb2 import Dataset, Field, Source
from shardfeed.v1.pieces_pb2 import ComputeRequest
from shardfeed.v1.pieces_pb2_grpc import PiecesStub
from shardfeed.v1.transform_pb2 import Transform
from shardfeed.v1.worker_pb2 import BatchSpec, Column, ReadRequest, ReadSpec
from shardfeed.v1.worker_pb2_grpc import WorkerStub
from shardfeed.views.base import Branch, View
from shardfeed.views.fields import Extended, for_each_source
from shardfeed.views.subsets import Selection
from shardfeed.views.whole import Whole

log = logging.getLogger("shardfeed")

# Over all pieces, at least this many rows are computed twice. A draw that changes one in five then goes unnoticed once
# in a million times.
_REPEATS = 64
_PIECE_SECONDS = 24 * 3600.0
_PAUSE_SECONDS = 0.1


def derive(cluster: Cluster, view: View, transform: Any, version: str | int | None, decode: Any) -> View:
    """The view with the fields that the stages make. Each source of a mix or concatenation is derived by itself."""
    stages = stages_of(transform)
    _refuse_unsteady(stages)
    identity = identify((stages, decode))
    doubts = [
        f"is the dataset object {it.name!r}, which may read anything" for it in objects_in(view)
    ] + identity.doubts
    if doubts and version is None:
        raise ValueError(
            f"derive cannot tell when to compute these fields again, since the code {doubts[0]}; "
            'pass version="1", and change it whenever that changes'
        )
    code = piece_name(identity.digest, None if version is None else str(version))
    return for_each_source(view, lambda source: _Derivation(cluster, source, stages, decode).run(code))


def _refuse_unsteady(stages: Sequence[On | Map]) -> None:
    for stage in (stage for stage in stages if isinstance(stage, On)):
        if stage.normalize is not None:
            raise ValueError("derive: Normalize runs as batches arrive; give it to the loader as transform=")
        for operation in stage.operations:
            if isinstance(operation, WorkerOperation) and (name := type(operation).__name__).startswith("Rand"):
                raise ValueError(
                    f"derive: {name} is random, and one draw would be stored for every epoch; "
                    "give it to the loader as transform="
                )


class _Derivation:
    """The stages, compiled for one view."""

    def __init__(self, cluster: Cluster, view: View, stages: Sequence[On | Map], decode: Any) -> None:
        if not len(view):
            raise ValueError("derive: the view is empty; expected at least one sample")
        self._cluster, self._view = cluster, view
        self._recipe = BatchRecipe(cluster, view, BatchOptions(transform=stages, decode=decode))  # it holds the code
        whole = self._recipe.spec
        self._reads, made = _reads_and_makes(whole.transforms)
        if not made:
            raise ValueError("derive: the stages make no field; expected T.On with an operation, or T.Map")
        if lists := [name for name in made if name in self._reads and view.fields[name].kind == Field.IMAGES]:
            raise ValueError(f"derive cannot store {lists[0]!r}, a list of images; give that stage to the loader")
        forms = {column.name: column.form for column in (*whole.columns, *whole.others)}
        self._spec = BatchSpec(
            columns=[Column(name=name, form=forms[name] if name in self._reads else None) for name in made],
            others=[Column(name=name, form=forms[name]) for name in self._reads if name not in made],
            transforms=whole.transforms,
        )
        schemas = column_schemas(self._spec, {name: view.fields[name] for name in self._reads})
        self._fields = [_expected(name, schema) for name, schema in zip(made, schemas, strict=True)]
        self._read_specs = list(map(self._read_spec, view.branches))
        sent = [stage for spec, _ in self._read_specs for stage in spec.batch.transforms]
        self._sender = CodeSender(cluster.connection, sent)
        self._ordered, self._places = _by_branch(view)

    def run(self, code: str) -> View:
        """`code` names the stages."""
        makers = self._makers()
        recipe = piece_name(
            code, self._sent_values(), makers, [field.SerializeToString().hex() for field in self._fields]
        )
        pieces = list(cut(self._ordered, self._reads, recipe))
        request = ComputeRequest(fields=self._fields, makers=makers, repeats=-(-_REPEATS // len(pieces)))
        parent = self._view.branches[0].datasets[0].name
        dataset = make_dataset(
            self._cluster,
            f"{parent}.derived",
            pieces,
            lambda address, piece: self._compute(address, piece, request),
            f"Deriving {', '.join(field.name for field in self._fields)} of {parent}",
        )
        _warn_of_bad_samples(dataset)
        added = Whole(dataset)
        return Extended(self._view, added if self._places is None else Selection(added, self._places))

    def _sent_values(self) -> list[str]:
        """Names the modules' values that go with the functions, and each dataset object, as a whole."""
        functions = [held(function.digest) for function in functions_of(self._spec.transforms)]
        objects = [held(dataset.items.digest) for dataset in objects_in(self._view)]
        names = [identify(code.settings).digest for code in functions]
        return names + [identify(code.present_state(), code.reduce).digest for code in objects]

    def _read_spec(self, branch: Branch) -> tuple[ReadSpec, list[int]]:
        """What to read of a branch, and the positions there of the datasets that it needs."""
        used = sorted({branch.fields[name][0] for name in self._reads})
        spec = ReadSpec(datasets=[branch.datasets[at].id for at in used], batch=self._spec)
        for column in (*self._spec.columns, *self._spec.others):
            at, own = branch.fields[column.name] if column.name in self._reads else (used[0], "")
            spec.inputs.add(dataset=used.index(at), field=own)
        spec = with_objects(spec, Branch(tuple(branch.datasets[at] for at in used), {}), self._view.fields)
        spec.bulk = True
        return spec, used

    def _makers(self) -> dict[str, str]:
        """The versions of the decoders and plugins on the first worker that can run the stages."""
        request = ReadRequest(spec=self._read_specs[0][0], makers_only=True)
        deadline = Deadline(DEFAULT_TIMEOUT_SECONDS)
        while True:
            errors: list[Exception] = []
            for address in worker_addresses(self._cluster):
                try:
                    with self._cluster.connection.at(address, WorkerStub) as worker:
                        [reply] = worker.Read(request, DEFAULT_TIMEOUT_SECONDS)
                    return dict(reply.makers)
                except (AccessError, UnavailableError) as error:
                    errors.append(error)
            if errors and all(isinstance(error, AccessError) for error in errors):
                raise errors[0]
            if deadline.passed():
                raise UnavailableError(f"no worker can derive: {errors[0] if errors else 'none is running'}")
            time.sleep(_PAUSE_SECONDS)

    def _compute(self, address: str, piece: Piece, shared: ComputeRequest) -> Iterator[int | Source]:
        (found,) = self._ordered.resolve(np.arange(piece.start, piece.start + piece.rows))
        spec, used = self._read_specs[found.branch]
        request = ComputeRequest(name=piece.name, spec=spec, ids=[found.ids[at].tobytes() for at in used])
        request.MergeFrom(shared)
        for _ in range(3):
            asked_at = time.monotonic()
            with self._cluster.connection.at(address, PiecesStub) as stub:
                replies = stub.Compute(request, _PIECE_SECONDS)
                try:
                    for reply in replies:
                        yield reply.piece if reply.HasField("piece") else reply.done
                finally:
                    replies.cancel()
            if not reply.missing_code:
                return
            self._sender.send(address, reply.missing_code, asked_at, DEFAULT_TIMEOUT_SECONDS)
        raise UnavailableError(f"{address} keeps forgetting the code that it is sent")


def _reads_and_makes(stages: Sequence[Transform]) -> tuple[list[str], list[str]]:
    """The stored fields that the stages read, and the fields that they add or replace."""
    reads: dict[str, None] = {}
    made: dict[str, None] = {}
    for stage in stages:
        reads |= dict.fromkeys(name for name in stage.fields if name not in made)
        made |= dict.fromkeys([output.name for output in stage.map.outputs] or stage.to or stage.fields)
    return list(reads), list(made)


def _expected(name: str, schema: Schema) -> Field:
    """What is known ahead of a field as it will be stored. Images are stored decoded."""
    if schema.kind not in (Field.ARRAY, Field.IMAGE):
        return Field(name=name, kind=schema.kind)
    if schema.shape is None:
        return Field(name=name)
    shape = [-1] * (len(schema.shape) + bool(schema.copies))
    return Field(name=name, dtype=schema.likely_dtype, shape=shape, channels_last=schema.layout is Arrangement.HWC)


def _by_branch(view: View) -> tuple[View, Ints | None]:
    """The same samples, one branch after another, and where each then is, unless that is where it was."""
    if not view.mixed:
        return view, None
    everywhere = np.arange(len(view))
    order = np.concatenate([everywhere if it.rows is None else it.rows for it in view.resolve(everywhere)])
    return Selection(view, order), order.argsort()


def _warn_of_bad_samples(dataset: Dataset) -> None:
    if count := max(field.bad_count for field in dataset.fields):
        cause = next((note for source in dataset.sources for note in source.notes), "")
        log.warning("derive: %s of %s samples are bad. The first: %s", f"{count:,}", f"{dataset.count:,}", cause)
