from google.protobuf import empty_pb2 as _empty_pb2
from shardfeed.v1 import catalog_pb2 as _catalog_pb2
from shardfeed.v1 import dataset_pb2 as _dataset_pb2
from shardfeed.v1 import view_pb2 as _view_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RegisterRequest(_message.Message):
    __slots__ = ("origin", "name")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    origin: _dataset_pb2.Origin
    name: str
    def __init__(self, origin: _Optional[_Union[_dataset_pb2.Origin, _Mapping]] = ..., name: _Optional[str] = ...) -> None: ...

class RegisterReply(_message.Message):
    __slots__ = ("progress", "dataset")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    progress: _dataset_pb2.Progress
    dataset: _dataset_pb2.Dataset
    def __init__(self, progress: _Optional[_Union[_dataset_pb2.Progress, _Mapping]] = ..., dataset: _Optional[_Union[_dataset_pb2.Dataset, _Mapping]] = ...) -> None: ...

class RecordPiecesRequest(_message.Message):
    __slots__ = ("name", "pieces")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    name: str
    pieces: _containers.RepeatedCompositeFieldContainer[_dataset_pb2.Source]
    def __init__(self, name: _Optional[str] = ..., pieces: _Optional[_Iterable[_Union[_dataset_pb2.Source, _Mapping]]] = ...) -> None: ...

class DatasetRef(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class LookupRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class SaveViewRequest(_message.Message):
    __slots__ = ("name", "view", "derived")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    DERIVED_FIELD_NUMBER: _ClassVar[int]
    name: str
    view: _view_pb2.View
    derived: bool
    def __init__(self, name: _Optional[str] = ..., view: _Optional[_Union[_view_pb2.View, _Mapping]] = ..., derived: bool = ...) -> None: ...

class ArrayRefs(_message.Message):
    __slots__ = ("digests",)
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    digests: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, digests: _Optional[_Iterable[str]] = ...) -> None: ...

class ArrayChunk(_message.Message):
    __slots__ = ("digest", "data")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    digest: str
    data: bytes
    def __init__(self, digest: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class SplitRecord(_message.Message):
    __slots__ = ("dataset", "id", "by", "salt", "size", "basis", "anew", "fields", "witnesses", "fingerprint", "count", "sources", "place", "paths", "time")
    class Witness(_message.Message):
        __slots__ = ("id", "lot", "content", "length")
        ID_FIELD_NUMBER: _ClassVar[int]
        LOT_FIELD_NUMBER: _ClassVar[int]
        CONTENT_FIELD_NUMBER: _ClassVar[int]
        LENGTH_FIELD_NUMBER: _ClassVar[int]
        id: int
        lot: int
        content: int
        length: int
        def __init__(self, id: _Optional[int] = ..., lot: _Optional[int] = ..., content: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...
    class Source(_message.Message):
        __slots__ = ("name", "fingerprint", "count")
        NAME_FIELD_NUMBER: _ClassVar[int]
        FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        name: str
        fingerprint: str
        count: int
        def __init__(self, name: _Optional[str] = ..., fingerprint: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...
    DATASET_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    SALT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    BASIS_FIELD_NUMBER: _ClassVar[int]
    ANEW_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    WITNESSES_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    id: str
    by: str
    salt: int
    size: int
    basis: str
    anew: bool
    fields: _containers.RepeatedScalarFieldContainer[str]
    witnesses: _containers.RepeatedCompositeFieldContainer[SplitRecord.Witness]
    fingerprint: str
    count: int
    sources: _containers.RepeatedCompositeFieldContainer[SplitRecord.Source]
    place: str
    paths: str
    time: float
    def __init__(self, dataset: _Optional[str] = ..., id: _Optional[str] = ..., by: _Optional[str] = ..., salt: _Optional[int] = ..., size: _Optional[int] = ..., basis: _Optional[str] = ..., anew: bool = ..., fields: _Optional[_Iterable[str]] = ..., witnesses: _Optional[_Iterable[_Union[SplitRecord.Witness, _Mapping]]] = ..., fingerprint: _Optional[str] = ..., count: _Optional[int] = ..., sources: _Optional[_Iterable[_Union[SplitRecord.Source, _Mapping]]] = ..., place: _Optional[str] = ..., paths: _Optional[str] = ..., time: _Optional[float] = ...) -> None: ...

class RoutesRequest(_message.Message):
    __slots__ = ("dataset", "rank")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    rank: int
    def __init__(self, dataset: _Optional[str] = ..., rank: _Optional[int] = ...) -> None: ...

class Routes(_message.Message):
    __slots__ = ("workers", "shards", "conflict")
    class Worker(_message.Message):
        __slots__ = ("id", "address", "complete")
        ID_FIELD_NUMBER: _ClassVar[int]
        ADDRESS_FIELD_NUMBER: _ClassVar[int]
        COMPLETE_FIELD_NUMBER: _ClassVar[int]
        id: str
        address: str
        complete: bool
        def __init__(self, id: _Optional[str] = ..., address: _Optional[str] = ..., complete: bool = ...) -> None: ...
    class Route(_message.Message):
        __slots__ = ("workers",)
        WORKERS_FIELD_NUMBER: _ClassVar[int]
        workers: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, workers: _Optional[_Iterable[int]] = ...) -> None: ...
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    CONFLICT_FIELD_NUMBER: _ClassVar[int]
    workers: _containers.RepeatedCompositeFieldContainer[Routes.Worker]
    shards: _containers.RepeatedCompositeFieldContainer[Routes.Route]
    conflict: str
    def __init__(self, workers: _Optional[_Iterable[_Union[Routes.Worker, _Mapping]]] = ..., shards: _Optional[_Iterable[_Union[Routes.Route, _Mapping]]] = ..., conflict: _Optional[str] = ...) -> None: ...

class WorkerStats(_message.Message):
    __slots__ = ("samples", "bytes", "read_seconds", "decode_seconds", "cache_hits", "cache_misses", "bad_samples")
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    READ_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DECODE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CACHE_HITS_FIELD_NUMBER: _ClassVar[int]
    CACHE_MISSES_FIELD_NUMBER: _ClassVar[int]
    BAD_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    samples: int
    bytes: int
    read_seconds: float
    decode_seconds: float
    cache_hits: int
    cache_misses: int
    bad_samples: int
    def __init__(self, samples: _Optional[int] = ..., bytes: _Optional[int] = ..., read_seconds: _Optional[float] = ..., decode_seconds: _Optional[float] = ..., cache_hits: _Optional[int] = ..., cache_misses: _Optional[int] = ..., bad_samples: _Optional[int] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("id", "address", "roots", "storage", "holdings", "stats", "leaving", "restored", "instance", "needs_peers", "revision", "roster")
    ID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ROOTS_FIELD_NUMBER: _ClassVar[int]
    STORAGE_FIELD_NUMBER: _ClassVar[int]
    HOLDINGS_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    NEEDS_PEERS_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    ROSTER_FIELD_NUMBER: _ClassVar[int]
    id: str
    address: str
    roots: _containers.RepeatedScalarFieldContainer[str]
    storage: str
    holdings: _containers.RepeatedCompositeFieldContainer[_catalog_pb2.Holding]
    stats: WorkerStats
    leaving: bool
    restored: _containers.RepeatedCompositeFieldContainer[_dataset_pb2.Dataset]
    instance: str
    needs_peers: bool
    revision: str
    roster: Roster
    def __init__(self, id: _Optional[str] = ..., address: _Optional[str] = ..., roots: _Optional[_Iterable[str]] = ..., storage: _Optional[str] = ..., holdings: _Optional[_Iterable[_Union[_catalog_pb2.Holding, _Mapping]]] = ..., stats: _Optional[_Union[WorkerStats, _Mapping]] = ..., leaving: bool = ..., restored: _Optional[_Iterable[_Union[_dataset_pb2.Dataset, _Mapping]]] = ..., instance: _Optional[str] = ..., needs_peers: bool = ..., revision: _Optional[str] = ..., roster: _Optional[_Union[Roster, _Mapping]] = ...) -> None: ...

class Roster(_message.Message):
    __slots__ = ("members", "revision", "era")
    class Member(_message.Message):
        __slots__ = ("id", "address", "roots", "storage", "drained")
        ID_FIELD_NUMBER: _ClassVar[int]
        ADDRESS_FIELD_NUMBER: _ClassVar[int]
        ROOTS_FIELD_NUMBER: _ClassVar[int]
        STORAGE_FIELD_NUMBER: _ClassVar[int]
        DRAINED_FIELD_NUMBER: _ClassVar[int]
        id: str
        address: str
        roots: _containers.RepeatedScalarFieldContainer[str]
        storage: str
        drained: bool
        def __init__(self, id: _Optional[str] = ..., address: _Optional[str] = ..., roots: _Optional[_Iterable[str]] = ..., storage: _Optional[str] = ..., drained: bool = ...) -> None: ...
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    ERA_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedCompositeFieldContainer[Roster.Member]
    revision: str
    era: str
    def __init__(self, members: _Optional[_Iterable[_Union[Roster.Member, _Mapping]]] = ..., revision: _Optional[str] = ..., era: _Optional[str] = ...) -> None: ...

class HeartbeatReply(_message.Message):
    __slots__ = ("prepare", "peers", "deleted", "unknown", "roster")
    PREPARE_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    DELETED_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    ROSTER_FIELD_NUMBER: _ClassVar[int]
    prepare: _containers.RepeatedScalarFieldContainer[str]
    peers: _containers.RepeatedScalarFieldContainer[str]
    deleted: _containers.RepeatedScalarFieldContainer[str]
    unknown: _containers.RepeatedScalarFieldContainer[str]
    roster: Roster
    def __init__(self, prepare: _Optional[_Iterable[str]] = ..., peers: _Optional[_Iterable[str]] = ..., deleted: _Optional[_Iterable[str]] = ..., unknown: _Optional[_Iterable[str]] = ..., roster: _Optional[_Union[Roster, _Mapping]] = ...) -> None: ...
