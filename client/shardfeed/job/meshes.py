"""Which ranks of a torch DeviceMesh read different data, and which must get the same batch."""

from __future__ import annotations

import gc
import re
import sys
import weakref
from collections.abc import Iterator
from typing import Any

# A dimension goes by the first word of its name: "dp_shard" and "data_parallel" divide the data.
_DATA = {"dp", "ddp", "fsdp", "hsdp", "data", "batch", "replica", "replicate", "shard"}
_MODEL = {"tp", "tensor", "mp", "model", "pp", "pipe", "pipeline", "cp", "context", "sp", "seq", "sequence"}

_MESH = ("torch.distributed.device_mesh", "DeviceMesh")
# The classes in which FSDP, new and old, keeps its mesh, and the attribute.
_FSDP = (
    ("torch.distributed.fsdp._fully_shard._fsdp_common", "DataParallelMeshInfo", "mesh"),
    ("torch.distributed._composable.fsdp._fsdp_common", "DataParallelMeshInfo", "mesh"),
    ("torch.distributed.fsdp", "FullyShardedDataParallel", "_device_mesh"),
)
_ADVICE = (
    'pass the data-parallel part of the mesh, as in process_group=mesh["dp"], or rank and world_size; '
    "if every rank is to read other data, pass process_group=torch.distributed.group.WORLD"
)

# Every mesh that FSDP was seen to use. Torch's caches keep a mesh after its model has gone.
_sharded: set[Any] = set()


class _Census:
    """The meshes that exist. Finding them walks the heap, so that is repeated only when one has come or gone."""

    def __init__(self) -> None:
        self._references = 0
        self._found: list[weakref.ref[Any]] = []

    def meshes(self) -> list[Any]:
        # Each instance holds a reference to its class.
        references = sum(map(sys.getrefcount, _classes(*_MESH)))
        if references != self._references or any(mesh() is None for mesh in self._found):
            self._references, self._found = references, [*map(weakref.ref, _instances(*_MESH))]
        return [mesh for found in self._found if (mesh := found()) is not None]


_census = _Census()


def is_mesh(value: Any) -> bool:
    return isinstance(value, tuple(_classes(*_MESH)))


def position_in(mesh: Any) -> tuple[int, int]:
    """This process's rank and the world size, over the dimensions of `mesh` that divide the data."""
    coordinates = mesh.get_coordinate()
    if coordinates is None:
        raise ValueError("this process is not in the mesh given as process_group; pass the mesh that it belongs to")
    rank, world_size = 0, 1
    for name, size, coordinate in zip(_names(mesh), mesh.shape, coordinates, strict=True):
        if size == 1 or _word(name) in _MODEL:
            continue
        if mesh.ndim > 1 and _word(name) not in _DATA:
            raise ValueError(
                f"process_group is {_describe(mesh)}, whose dimension {name!r} may divide the data or the "
                f"model; {_ADVICE}"
            )
        rank, world_size = rank * size + coordinate, world_size * size
    return rank, world_size


def check_meshes_divide_data() -> None:
    """Raises if this process has a mesh by which some ranks may need the same batch."""
    for mesh in _census.meshes():
        for name, size in zip(_names(mesh), mesh.shape, strict=True):
            if size == 1 or _word(name) in _DATA:
                continue
            if _word(name) in _MODEL:
                cause = "divides the model, so the global rank is not the data-parallel one"
            elif any(mesh == sharded or name in (sharded.mesh_dim_names or ()) for sharded in _fsdp_meshes()):
                continue
            else:
                cause = "may divide the model, and then the global rank is not the data-parallel one"
            raise ValueError(f"this process has {_describe(mesh)}, whose dimension {name!r} {cause}; {_ADVICE}")


def _names(mesh: Any) -> list[str | int]:
    return list(mesh.mesh_dim_names or range(mesh.ndim))


def _word(name: str | int) -> str:
    return re.split("[^a-z]", str(name).lower())[0]


def _describe(mesh: Any) -> str:
    return f"a DeviceMesh of shape {dict(zip(_names(mesh), mesh.shape, strict=True))}"


def _fsdp_meshes() -> Iterator[Any]:
    """Those that are known come first, and cost no search."""
    yield from _sharded
    meshes = (getattr(user, attribute, None) for *kind, attribute in _FSDP for user in _instances(*kind))
    _sharded.update(mesh for mesh in meshes if mesh is not None)
    yield from _sharded


def _instances(module: str, name: str) -> list[Any]:
    """Torch keeps no list of meshes, and a dimension that spans all ranks leaves no process group to find it by."""
    classes = tuple(_classes(module, name))
    return [found for found in gc.get_referrers(*classes) if type(found) in classes] if classes else []


def _classes(module: str, name: str) -> Iterator[type]:
    """The class and those derived from it, if its module has been imported."""
    pending = [getattr(sys.modules.get(module), name, None)]
    while pending and (kind := pending.pop()):
        yield kind
        pending += kind.__subclasses__()
