from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class View(_message.Message):
    __slots__ = ("dataset", "slice", "selection", "split", "zip", "mix", "concat", "extended", "renamed")
    class Slice(_message.Message):
        __slots__ = ("parent", "start", "step", "count")
        PARENT_FIELD_NUMBER: _ClassVar[int]
        START_FIELD_NUMBER: _ClassVar[int]
        STEP_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        parent: View
        start: int
        step: int
        count: int
        def __init__(self, parent: _Optional[_Union[View, _Mapping]] = ..., start: _Optional[int] = ..., step: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...
    class Selection(_message.Message):
        __slots__ = ("parent", "positions", "salt")
        PARENT_FIELD_NUMBER: _ClassVar[int]
        POSITIONS_FIELD_NUMBER: _ClassVar[int]
        SALT_FIELD_NUMBER: _ClassVar[int]
        parent: View
        positions: str
        salt: int
        def __init__(self, parent: _Optional[_Union[View, _Mapping]] = ..., positions: _Optional[str] = ..., salt: _Optional[int] = ...) -> None: ...
    class Split(_message.Message):
        __slots__ = ("parent", "key", "start", "count")
        PARENT_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        START_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        parent: View
        key: int
        start: int
        count: int
        def __init__(self, parent: _Optional[_Union[View, _Mapping]] = ..., key: _Optional[int] = ..., start: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...
    class Zip(_message.Message):
        __slots__ = ("members",)
        class Member(_message.Message):
            __slots__ = ("name", "view")
            NAME_FIELD_NUMBER: _ClassVar[int]
            VIEW_FIELD_NUMBER: _ClassVar[int]
            name: str
            view: View
            def __init__(self, name: _Optional[str] = ..., view: _Optional[_Union[View, _Mapping]] = ...) -> None: ...
        MEMBERS_FIELD_NUMBER: _ClassVar[int]
        members: _containers.RepeatedCompositeFieldContainer[View.Zip.Member]
        def __init__(self, members: _Optional[_Iterable[_Union[View.Zip.Member, _Mapping]]] = ...) -> None: ...
    class Mix(_message.Message):
        __slots__ = ("members", "token_field")
        class Member(_message.Message):
            __slots__ = ("view", "count", "token_weight")
            VIEW_FIELD_NUMBER: _ClassVar[int]
            COUNT_FIELD_NUMBER: _ClassVar[int]
            TOKEN_WEIGHT_FIELD_NUMBER: _ClassVar[int]
            view: View
            count: int
            token_weight: float
            def __init__(self, view: _Optional[_Union[View, _Mapping]] = ..., count: _Optional[int] = ..., token_weight: _Optional[float] = ...) -> None: ...
        MEMBERS_FIELD_NUMBER: _ClassVar[int]
        TOKEN_FIELD_FIELD_NUMBER: _ClassVar[int]
        members: _containers.RepeatedCompositeFieldContainer[View.Mix.Member]
        token_field: str
        def __init__(self, members: _Optional[_Iterable[_Union[View.Mix.Member, _Mapping]]] = ..., token_field: _Optional[str] = ...) -> None: ...
    class Concat(_message.Message):
        __slots__ = ("members",)
        MEMBERS_FIELD_NUMBER: _ClassVar[int]
        members: _containers.RepeatedCompositeFieldContainer[View]
        def __init__(self, members: _Optional[_Iterable[_Union[View, _Mapping]]] = ...) -> None: ...
    class Extended(_message.Message):
        __slots__ = ("parent", "added")
        PARENT_FIELD_NUMBER: _ClassVar[int]
        ADDED_FIELD_NUMBER: _ClassVar[int]
        parent: View
        added: View
        def __init__(self, parent: _Optional[_Union[View, _Mapping]] = ..., added: _Optional[_Union[View, _Mapping]] = ...) -> None: ...
    class Renamed(_message.Message):
        __slots__ = ("parent", "names")
        class NamesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        PARENT_FIELD_NUMBER: _ClassVar[int]
        NAMES_FIELD_NUMBER: _ClassVar[int]
        parent: View
        names: _containers.ScalarMap[str, str]
        def __init__(self, parent: _Optional[_Union[View, _Mapping]] = ..., names: _Optional[_Mapping[str, str]] = ...) -> None: ...
    DATASET_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    ZIP_FIELD_NUMBER: _ClassVar[int]
    MIX_FIELD_NUMBER: _ClassVar[int]
    CONCAT_FIELD_NUMBER: _ClassVar[int]
    EXTENDED_FIELD_NUMBER: _ClassVar[int]
    RENAMED_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    slice: View.Slice
    selection: View.Selection
    split: View.Split
    zip: View.Zip
    mix: View.Mix
    concat: View.Concat
    extended: View.Extended
    renamed: View.Renamed
    def __init__(self, dataset: _Optional[str] = ..., slice: _Optional[_Union[View.Slice, _Mapping]] = ..., selection: _Optional[_Union[View.Selection, _Mapping]] = ..., split: _Optional[_Union[View.Split, _Mapping]] = ..., zip: _Optional[_Union[View.Zip, _Mapping]] = ..., mix: _Optional[_Union[View.Mix, _Mapping]] = ..., concat: _Optional[_Union[View.Concat, _Mapping]] = ..., extended: _Optional[_Union[View.Extended, _Mapping]] = ..., renamed: _Optional[_Union[View.Renamed, _Mapping]] = ...) -> None: ...
