from shardfeed.v1 import dataset_pb2 as _dataset_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SourceList(_message.Message):
    __slots__ = ("sources", "paths", "missing")
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    sources: _containers.RepeatedCompositeFieldContainer[_dataset_pb2.Source]
    paths: _containers.RepeatedScalarFieldContainer[str]
    missing: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sources: _Optional[_Iterable[_Union[_dataset_pb2.Source, _Mapping]]] = ..., paths: _Optional[_Iterable[str]] = ..., missing: _Optional[_Iterable[str]] = ...) -> None: ...

class ScanRequest(_message.Message):
    __slots__ = ("source", "origin")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    source: _dataset_pb2.Source
    origin: _dataset_pb2.Origin
    def __init__(self, source: _Optional[_Union[_dataset_pb2.Source, _Mapping]] = ..., origin: _Optional[_Union[_dataset_pb2.Origin, _Mapping]] = ...) -> None: ...

class ScanReply(_message.Message):
    __slots__ = ("progress", "source")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    progress: _dataset_pb2.Progress
    source: _dataset_pb2.Source
    def __init__(self, progress: _Optional[_Union[_dataset_pb2.Progress, _Mapping]] = ..., source: _Optional[_Union[_dataset_pb2.Source, _Mapping]] = ...) -> None: ...

class IndexChunk(_message.Message):
    __slots__ = ("name", "data")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class SourceHash(_message.Message):
    __slots__ = ("hash",)
    HASH_FIELD_NUMBER: _ClassVar[int]
    hash: str
    def __init__(self, hash: _Optional[str] = ...) -> None: ...

class PrepareRequest(_message.Message):
    __slots__ = ("dataset", "peers", "registering")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    REGISTERING_FIELD_NUMBER: _ClassVar[int]
    dataset: _dataset_pb2.Dataset
    peers: _containers.RepeatedScalarFieldContainer[str]
    registering: bool
    def __init__(self, dataset: _Optional[_Union[_dataset_pb2.Dataset, _Mapping]] = ..., peers: _Optional[_Iterable[str]] = ..., registering: bool = ...) -> None: ...

class Holding(_message.Message):
    __slots__ = ("dataset", "sources", "conflicts", "differs")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    DIFFERS_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    sources: _containers.RepeatedScalarFieldContainer[int]
    conflicts: _containers.RepeatedScalarFieldContainer[str]
    differs: bool
    def __init__(self, dataset: _Optional[str] = ..., sources: _Optional[_Iterable[int]] = ..., conflicts: _Optional[_Iterable[str]] = ..., differs: bool = ...) -> None: ...
