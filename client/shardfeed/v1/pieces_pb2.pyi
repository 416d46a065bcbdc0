from shardfeed.v1 import dataset_pb2 as _dataset_pb2
from shardfeed.v1 import worker_pb2 as _worker_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PieceNames(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class FoundPieces(_message.Message):
    __slots__ = ("pieces",)
    PIECES_FIELD_NUMBER: _ClassVar[int]
    pieces: _containers.RepeatedCompositeFieldContainer[_dataset_pb2.Source]
    def __init__(self, pieces: _Optional[_Iterable[_Union[_dataset_pb2.Source, _Mapping]]] = ...) -> None: ...

class StoreRequest(_message.Message):
    __slots__ = ("name", "count", "fields")
    class Values(_message.Message):
        __slots__ = ("field", "data", "sizes", "shapes")
        FIELD_FIELD_NUMBER: _ClassVar[int]
        DATA_FIELD_NUMBER: _ClassVar[int]
        SIZES_FIELD_NUMBER: _ClassVar[int]
        SHAPES_FIELD_NUMBER: _ClassVar[int]
        field: _dataset_pb2.Field
        data: bytes
        sizes: bytes
        shapes: bytes
        def __init__(self, field: _Optional[_Union[_dataset_pb2.Field, _Mapping]] = ..., data: _Optional[bytes] = ..., sizes: _Optional[bytes] = ..., shapes: _Optional[bytes] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    count: int
    fields: _containers.RepeatedCompositeFieldContainer[StoreRequest.Values]
    def __init__(self, name: _Optional[str] = ..., count: _Optional[int] = ..., fields: _Optional[_Iterable[_Union[StoreRequest.Values, _Mapping]]] = ...) -> None: ...

class ComputeRequest(_message.Message):
    __slots__ = ("name", "spec", "ids", "fields", "makers", "repeats")
    class MakersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    MAKERS_FIELD_NUMBER: _ClassVar[int]
    REPEATS_FIELD_NUMBER: _ClassVar[int]
    name: str
    spec: _worker_pb2.ReadSpec
    ids: _containers.RepeatedScalarFieldContainer[bytes]
    fields: _containers.RepeatedCompositeFieldContainer[_dataset_pb2.Field]
    makers: _containers.ScalarMap[str, str]
    repeats: int
    def __init__(self, name: _Optional[str] = ..., spec: _Optional[_Union[_worker_pb2.ReadSpec, _Mapping]] = ..., ids: _Optional[_Iterable[bytes]] = ..., fields: _Optional[_Iterable[_Union[_dataset_pb2.Field, _Mapping]]] = ..., makers: _Optional[_Mapping[str, str]] = ..., repeats: _Optional[int] = ...) -> None: ...

class ComputeReply(_message.Message):
    __slots__ = ("done", "piece", "missing_code")
    DONE_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    MISSING_CODE_FIELD_NUMBER: _ClassVar[int]
    done: int
    piece: _dataset_pb2.Source
    missing_code: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, done: _Optional[int] = ..., piece: _Optional[_Union[_dataset_pb2.Source, _Mapping]] = ..., missing_code: _Optional[_Iterable[str]] = ...) -> None: ...
