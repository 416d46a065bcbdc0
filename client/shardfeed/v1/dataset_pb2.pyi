from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Field(_message.Message):
    __slots__ = ("name", "kind", "dtype", "shape", "channels_last", "bgr", "classes", "total_bytes", "bad_count", "encoding", "upright", "null_count", "empty_lists", "json_nulls", "hidden", "escaped", "given_as", "only_fill", "quoted")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ARRAY: _ClassVar[Field.Kind]
        IMAGE: _ClassVar[Field.Kind]
        TEXT: _ClassVar[Field.Kind]
        BYTES: _ClassVar[Field.Kind]
        IMAGES: _ClassVar[Field.Kind]
    ARRAY: Field.Kind
    IMAGE: Field.Kind
    TEXT: Field.Kind
    BYTES: Field.Kind
    IMAGES: Field.Kind
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_LAST_FIELD_NUMBER: _ClassVar[int]
    BGR_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    BAD_COUNT_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    UPRIGHT_FIELD_NUMBER: _ClassVar[int]
    NULL_COUNT_FIELD_NUMBER: _ClassVar[int]
    EMPTY_LISTS_FIELD_NUMBER: _ClassVar[int]
    JSON_NULLS_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    ESCAPED_FIELD_NUMBER: _ClassVar[int]
    GIVEN_AS_FIELD_NUMBER: _ClassVar[int]
    ONLY_FILL_FIELD_NUMBER: _ClassVar[int]
    QUOTED_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: Field.Kind
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    channels_last: bool
    bgr: bool
    classes: _containers.RepeatedScalarFieldContainer[str]
    total_bytes: int
    bad_count: int
    encoding: str
    upright: bool
    null_count: int
    empty_lists: bool
    json_nulls: int
    hidden: bool
    escaped: bool
    given_as: str
    only_fill: bool
    quoted: bool
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[_Union[Field.Kind, str]] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., channels_last: bool = ..., bgr: bool = ..., classes: _Optional[_Iterable[str]] = ..., total_bytes: _Optional[int] = ..., bad_count: _Optional[int] = ..., encoding: _Optional[str] = ..., upright: bool = ..., null_count: _Optional[int] = ..., empty_lists: bool = ..., json_nulls: _Optional[int] = ..., hidden: bool = ..., escaped: bool = ..., given_as: _Optional[str] = ..., only_fill: bool = ..., quoted: bool = ...) -> None: ...

class ItemSource(_message.Message):
    __slots__ = ("digest", "name", "fields", "paths")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    digest: str
    name: str
    fields: _containers.RepeatedCompositeFieldContainer[Field]
    paths: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, digest: _Optional[str] = ..., name: _Optional[str] = ..., fields: _Optional[_Iterable[_Union[Field, _Mapping]]] = ..., paths: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Partition(_message.Message):
    __slots__ = ("name", "folder", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    folder: str
    value: str
    def __init__(self, name: _Optional[str] = ..., folder: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("paths", "format", "options")
    PATHS_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    paths: _containers.RepeatedScalarFieldContainer[str]
    format: str
    options: _struct_pb2.Struct
    def __init__(self, paths: _Optional[_Iterable[str]] = ..., format: _Optional[str] = ..., options: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ...) -> None: ...

class Source(_message.Message):
    __slots__ = ("path", "format", "stamp", "count", "fields", "fingerprint", "notes", "unpacked_bytes", "times", "null_fields", "partitions")
    PATH_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    UNPACKED_BYTES_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    NULL_FIELDS_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    path: str
    format: str
    stamp: str
    count: int
    fields: _containers.RepeatedCompositeFieldContainer[Field]
    fingerprint: str
    notes: _containers.RepeatedScalarFieldContainer[str]
    unpacked_bytes: int
    times: str
    null_fields: _containers.RepeatedScalarFieldContainer[str]
    partitions: _containers.RepeatedCompositeFieldContainer[Partition]
    def __init__(self, path: _Optional[str] = ..., format: _Optional[str] = ..., stamp: _Optional[str] = ..., count: _Optional[int] = ..., fields: _Optional[_Iterable[_Union[Field, _Mapping]]] = ..., fingerprint: _Optional[str] = ..., notes: _Optional[_Iterable[str]] = ..., unpacked_bytes: _Optional[int] = ..., times: _Optional[str] = ..., null_fields: _Optional[_Iterable[str]] = ..., partitions: _Optional[_Iterable[_Union[Partition, _Mapping]]] = ...) -> None: ...

class Shard(_message.Message):
    __slots__ = ("start", "end")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class Dataset(_message.Message):
    __slots__ = ("id", "name", "version", "origin", "sources", "count", "fields", "fingerprint", "shards", "items")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    version: int
    origin: Origin
    sources: _containers.RepeatedCompositeFieldContainer[Source]
    count: int
    fields: _containers.RepeatedCompositeFieldContainer[Field]
    fingerprint: str
    shards: _containers.RepeatedCompositeFieldContainer[Shard]
    items: ItemSource
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., version: _Optional[int] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., sources: _Optional[_Iterable[_Union[Source, _Mapping]]] = ..., count: _Optional[int] = ..., fields: _Optional[_Iterable[_Union[Field, _Mapping]]] = ..., fingerprint: _Optional[str] = ..., shards: _Optional[_Iterable[_Union[Shard, _Mapping]]] = ..., items: _Optional[_Union[ItemSource, _Mapping]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("activity", "done", "total")
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    activity: str
    done: int
    total: int
    def __init__(self, activity: _Optional[str] = ..., done: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...
