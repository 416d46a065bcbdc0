"""The JSON of datasets and workers."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from shardfeed_services.coordinator.registration.flights import MAX_PATHS
from shardfeed_services.coordinator.store.naming import MAX_NAME_LENGTH
from shardfeed_services.coordinator.store.workers import WorkerState

_Scalar = bool | FiniteFloat | str | None
_Option = _Scalar | list[_Scalar] | dict[str, _Scalar | list[_Scalar]]


def _example(**values: Any) -> ConfigDict:
    return ConfigDict(extra="forbid", json_schema_extra={"examples": [values]})


class Registration(BaseModel):
    """What to register."""

    model_config = _example(path="/data/cifar_lmdb", name="cifar")
    path: str | Annotated[list[str], Field(min_length=1, max_length=MAX_PATHS)] = Field(
        description="A path, glob or brace pattern on the workers, or a list of them."
    )
    name: str | None = Field(None, max_length=MAX_NAME_LENGTH, description="By default, the last part of the path.")
    format: str | None = Field(None, description="By default, it is recognised by the bytes.")
    options: dict[str, _Option] = Field({}, description="The format's options, such as `dtype` and `shape`.")


class FieldInfo(BaseModel):
    """One named value that every sample has."""

    model_config = _example(name="label", kind="array", dtype="int64", shape=[], class_count=2, classes=["cat", "dog"])
    name: str
    kind: Literal["array", "image", "images", "text", "bytes"]
    dtype: str | None = Field(description="For an array.")
    shape: list[int] | None = Field(description="For an array: as stored, with -1 where samples differ.")
    class_count: int = Field(description="For a label: how many classes have names.")
    classes: list[str] = Field(description="Their names, by number. Lists of datasets give only the first 10.")
    bytes: int = Field(0, description="Its stored size over all samples.")


class DatasetInfo(BaseModel):
    """The latest version of a dataset."""

    id: str = Field(description="Names this version.", examples=["5f0c2a9d41b7e3860a1d77c2"])
    name: str = Field(examples=["cifar"])
    version: int = Field(description="Rises when changed data is registered again.", examples=[1])
    paths: list[str] = Field(description="The first 10 that were given.", examples=[["/data/cifar_lmdb"]])
    formats: list[str] = Field(examples=[["lmdb"]])
    count: int = Field(description="Samples.", examples=[50000])
    bytes: int = Field(description="The stored size of all fields.", examples=[154000000])
    fingerprint: str = Field(description="A hash of the content. Copies of the data share it.", examples=["9b1e04c7"])
    fields: list[FieldInfo]
    sources: int = Field(description="LMDBs, archives, folders or files that were each scanned as one.", examples=[1])
    shards: int = Field(examples=[120])
    unreadable_shards: int = Field(description="Shards that no live worker can read.", examples=[0])
    conflicts: list[str] = Field(description="Up to 10 files whose content on a worker differs.", examples=[[]])
    notes: list[str] = Field(description="Up to 10 things that the scans found worth telling.", examples=[[]])


class ViewInfo(BaseModel):
    """A saved view."""

    model_config = _example(name="cifar-train", datasets=["5f0c2a9d41b7e3860a1d77c2"])
    name: str
    datasets: list[str] = Field(description="The ids of the dataset versions that it reads.")


class ShardInfo(BaseModel):
    """A range of sample ids, and who serves it."""

    number: int = Field(examples=[0])
    start: int = Field(description="Its first sample id.", examples=[0])
    end: int = Field(description="One past its last.", examples=[417])
    sources: list[str] = Field(description="The first 10 that it lies in.", examples=[["/data/cifar_lmdb"]])
    source_count: int = Field(examples=[1])
    worker: str | None = Field(description="The assigned worker, or null if none can read it.", examples=["w0"])
    fallbacks: list[str] = Field(description="Whom clients ask next.", examples=[["w1"]])
    reason: str = Field(examples=["part of w0's even share among the 2 workers that can read it"])


class WorkerInfo(BaseModel):
    """A worker, as of its last heartbeat."""

    id: str = Field(examples=["w0"])
    address: str = Field(examples=["10.0.0.5:7401"])
    state: WorkerState = Field(description="`left`: it shut down. `lost`: its lease lapsed.", examples=["live"])
    heartbeat_age_seconds: float = Field(examples=[0.4])
    storage: str = Field(description="Workers with the same storage see the same files.", examples=["nfs"])
    roots: list[str] = Field(examples=[["/data"]])
    shards: dict[str, int] = Field(description="How many are assigned to it, by dataset.", examples=[{"cifar": 60}])
    stats: dict[str, float] = Field(
        description="Totals since it started.", examples=[{"samples": 25000, "bytes": 77000000, "read_seconds": 0.2}]
    )
