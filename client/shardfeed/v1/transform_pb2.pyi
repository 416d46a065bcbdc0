from shardfeed.v1 import dataset_pb2 as _dataset_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Transform(_message.Message):
    __slots__ = ("fields", "operations", "to", "copies", "map")
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    fields: _containers.RepeatedScalarFieldContainer[str]
    operations: _containers.RepeatedCompositeFieldContainer[Operation]
    to: _containers.RepeatedScalarFieldContainer[str]
    copies: int
    map: Function
    def __init__(self, fields: _Optional[_Iterable[str]] = ..., operations: _Optional[_Iterable[_Union[Operation, _Mapping]]] = ..., to: _Optional[_Iterable[str]] = ..., copies: _Optional[int] = ..., map: _Optional[_Union[Function, _Mapping]] = ...) -> None: ...

class Function(_message.Message):
    __slots__ = ("digest", "name", "outputs", "items", "item_fields")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    ITEM_FIELDS_FIELD_NUMBER: _ClassVar[int]
    digest: str
    name: str
    outputs: _containers.RepeatedCompositeFieldContainer[_dataset_pb2.Field]
    items: _dataset_pb2.ItemSource
    item_fields: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, digest: _Optional[str] = ..., name: _Optional[str] = ..., outputs: _Optional[_Iterable[_Union[_dataset_pb2.Field, _Mapping]]] = ..., items: _Optional[_Union[_dataset_pb2.ItemSource, _Mapping]] = ..., item_fields: _Optional[_Iterable[str]] = ...) -> None: ...

class Code(_message.Message):
    __slots__ = ("python", "pickle", "paths", "directory", "modules", "sources")
    class ModulesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class SourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    PICKLE_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    MODULES_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    python: str
    pickle: bytes
    paths: _containers.RepeatedScalarFieldContainer[str]
    directory: str
    modules: _containers.ScalarMap[str, str]
    sources: _containers.ScalarMap[str, str]
    def __init__(self, python: _Optional[str] = ..., pickle: _Optional[bytes] = ..., paths: _Optional[_Iterable[str]] = ..., directory: _Optional[str] = ..., modules: _Optional[_Mapping[str, str]] = ..., sources: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Operation(_message.Message):
    __slots__ = ("resize", "center_crop", "random_crop", "random_resized_crop", "random_horizontal_flip", "grayscale", "truncate", "plugin", "layout", "to_dtype", "call")
    class Interpolation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        BILINEAR: _ClassVar[Operation.Interpolation]
        NEAREST: _ClassVar[Operation.Interpolation]
        BICUBIC: _ClassVar[Operation.Interpolation]
        LANCZOS: _ClassVar[Operation.Interpolation]
        BOX: _ClassVar[Operation.Interpolation]
    BILINEAR: Operation.Interpolation
    NEAREST: Operation.Interpolation
    BICUBIC: Operation.Interpolation
    LANCZOS: Operation.Interpolation
    BOX: Operation.Interpolation
    class Size(_message.Message):
        __slots__ = ("height", "width")
        HEIGHT_FIELD_NUMBER: _ClassVar[int]
        WIDTH_FIELD_NUMBER: _ClassVar[int]
        height: int
        width: int
        def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ...) -> None: ...
    class Resize(_message.Message):
        __slots__ = ("size", "shorter", "height", "max_size", "interpolation")
        SIZE_FIELD_NUMBER: _ClassVar[int]
        SHORTER_FIELD_NUMBER: _ClassVar[int]
        HEIGHT_FIELD_NUMBER: _ClassVar[int]
        MAX_SIZE_FIELD_NUMBER: _ClassVar[int]
        INTERPOLATION_FIELD_NUMBER: _ClassVar[int]
        size: Operation.Size
        shorter: int
        height: int
        max_size: int
        interpolation: Operation.Interpolation
        def __init__(self, size: _Optional[_Union[Operation.Size, _Mapping]] = ..., shorter: _Optional[int] = ..., height: _Optional[int] = ..., max_size: _Optional[int] = ..., interpolation: _Optional[_Union[Operation.Interpolation, str]] = ...) -> None: ...
    class CenterCrop(_message.Message):
        __slots__ = ("size",)
        SIZE_FIELD_NUMBER: _ClassVar[int]
        size: Operation.Size
        def __init__(self, size: _Optional[_Union[Operation.Size, _Mapping]] = ...) -> None: ...
    class RandomCrop(_message.Message):
        __slots__ = ("size", "padding", "pad_if_needed", "fills", "mode")
        class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            CONSTANT: _ClassVar[Operation.RandomCrop.Mode]
            EDGE: _ClassVar[Operation.RandomCrop.Mode]
            REFLECT: _ClassVar[Operation.RandomCrop.Mode]
            SYMMETRIC: _ClassVar[Operation.RandomCrop.Mode]
        CONSTANT: Operation.RandomCrop.Mode
        EDGE: Operation.RandomCrop.Mode
        REFLECT: Operation.RandomCrop.Mode
        SYMMETRIC: Operation.RandomCrop.Mode
        class Fill(_message.Message):
            __slots__ = ("channels",)
            CHANNELS_FIELD_NUMBER: _ClassVar[int]
            channels: _containers.RepeatedScalarFieldContainer[float]
            def __init__(self, channels: _Optional[_Iterable[float]] = ...) -> None: ...
        SIZE_FIELD_NUMBER: _ClassVar[int]
        PADDING_FIELD_NUMBER: _ClassVar[int]
        PAD_IF_NEEDED_FIELD_NUMBER: _ClassVar[int]
        FILLS_FIELD_NUMBER: _ClassVar[int]
        MODE_FIELD_NUMBER: _ClassVar[int]
        size: Operation.Size
        padding: _containers.RepeatedScalarFieldContainer[int]
        pad_if_needed: bool
        fills: _containers.RepeatedCompositeFieldContainer[Operation.RandomCrop.Fill]
        mode: Operation.RandomCrop.Mode
        def __init__(self, size: _Optional[_Union[Operation.Size, _Mapping]] = ..., padding: _Optional[_Iterable[int]] = ..., pad_if_needed: bool = ..., fills: _Optional[_Iterable[_Union[Operation.RandomCrop.Fill, _Mapping]]] = ..., mode: _Optional[_Union[Operation.RandomCrop.Mode, str]] = ...) -> None: ...
    class RandomResizedCrop(_message.Message):
        __slots__ = ("size", "min_scale", "max_scale", "min_ratio", "max_ratio", "interpolation")
        SIZE_FIELD_NUMBER: _ClassVar[int]
        MIN_SCALE_FIELD_NUMBER: _ClassVar[int]
        MAX_SCALE_FIELD_NUMBER: _ClassVar[int]
        MIN_RATIO_FIELD_NUMBER: _ClassVar[int]
        MAX_RATIO_FIELD_NUMBER: _ClassVar[int]
        INTERPOLATION_FIELD_NUMBER: _ClassVar[int]
        size: Operation.Size
        min_scale: float
        max_scale: float
        min_ratio: float
        max_ratio: float
        interpolation: Operation.Interpolation
        def __init__(self, size: _Optional[_Union[Operation.Size, _Mapping]] = ..., min_scale: _Optional[float] = ..., max_scale: _Optional[float] = ..., min_ratio: _Optional[float] = ..., max_ratio: _Optional[float] = ..., interpolation: _Optional[_Union[Operation.Interpolation, str]] = ...) -> None: ...
    class RandomHorizontalFlip(_message.Message):
        __slots__ = ("probability",)
        PROBABILITY_FIELD_NUMBER: _ClassVar[int]
        probability: float
        def __init__(self, probability: _Optional[float] = ...) -> None: ...
    class Grayscale(_message.Message):
        __slots__ = ("channels",)
        CHANNELS_FIELD_NUMBER: _ClassVar[int]
        channels: int
        def __init__(self, channels: _Optional[int] = ...) -> None: ...
    class Truncate(_message.Message):
        __slots__ = ("length",)
        LENGTH_FIELD_NUMBER: _ClassVar[int]
        length: int
        def __init__(self, length: _Optional[int] = ...) -> None: ...
    class Layout(_message.Message):
        __slots__ = ("kinds",)
        class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            UNCHANGED: _ClassVar[Operation.Layout.Kind]
            HWC: _ClassVar[Operation.Layout.Kind]
            CHW: _ClassVar[Operation.Layout.Kind]
            HW: _ClassVar[Operation.Layout.Kind]
            XYXY: _ClassVar[Operation.Layout.Kind]
            XYWH: _ClassVar[Operation.Layout.Kind]
            CXCYWH: _ClassVar[Operation.Layout.Kind]
        UNCHANGED: Operation.Layout.Kind
        HWC: Operation.Layout.Kind
        CHW: Operation.Layout.Kind
        HW: Operation.Layout.Kind
        XYXY: Operation.Layout.Kind
        XYWH: Operation.Layout.Kind
        CXCYWH: Operation.Layout.Kind
        KINDS_FIELD_NUMBER: _ClassVar[int]
        kinds: _containers.RepeatedScalarFieldContainer[Operation.Layout.Kind]
        def __init__(self, kinds: _Optional[_Iterable[_Union[Operation.Layout.Kind, str]]] = ...) -> None: ...
    class ToDtype(_message.Message):
        __slots__ = ("dtype", "scale")
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SCALE_FIELD_NUMBER: _ClassVar[int]
        dtype: str
        scale: bool
        def __init__(self, dtype: _Optional[str] = ..., scale: bool = ...) -> None: ...
    class Plugin(_message.Message):
        __slots__ = ("name", "arguments")
        class ArgumentsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Operation.Argument
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Operation.Argument, _Mapping]] = ...) -> None: ...
        NAME_FIELD_NUMBER: _ClassVar[int]
        ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
        name: str
        arguments: _containers.MessageMap[str, Operation.Argument]
        def __init__(self, name: _Optional[str] = ..., arguments: _Optional[_Mapping[str, Operation.Argument]] = ...) -> None: ...
    class Argument(_message.Message):
        __slots__ = ("flag", "integer", "real", "text", "items", "entries")
        class Items(_message.Message):
            __slots__ = ("items",)
            ITEMS_FIELD_NUMBER: _ClassVar[int]
            items: _containers.RepeatedCompositeFieldContainer[Operation.Argument]
            def __init__(self, items: _Optional[_Iterable[_Union[Operation.Argument, _Mapping]]] = ...) -> None: ...
        class Entries(_message.Message):
            __slots__ = ("entries",)
            class EntriesEntry(_message.Message):
                __slots__ = ("key", "value")
                KEY_FIELD_NUMBER: _ClassVar[int]
                VALUE_FIELD_NUMBER: _ClassVar[int]
                key: str
                value: Operation.Argument
                def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Operation.Argument, _Mapping]] = ...) -> None: ...
            ENTRIES_FIELD_NUMBER: _ClassVar[int]
            entries: _containers.MessageMap[str, Operation.Argument]
            def __init__(self, entries: _Optional[_Mapping[str, Operation.Argument]] = ...) -> None: ...
        FLAG_FIELD_NUMBER: _ClassVar[int]
        INTEGER_FIELD_NUMBER: _ClassVar[int]
        REAL_FIELD_NUMBER: _ClassVar[int]
        TEXT_FIELD_NUMBER: _ClassVar[int]
        ITEMS_FIELD_NUMBER: _ClassVar[int]
        ENTRIES_FIELD_NUMBER: _ClassVar[int]
        flag: bool
        integer: int
        real: float
        text: str
        items: Operation.Argument.Items
        entries: Operation.Argument.Entries
        def __init__(self, flag: bool = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., text: _Optional[str] = ..., items: _Optional[_Union[Operation.Argument.Items, _Mapping]] = ..., entries: _Optional[_Union[Operation.Argument.Entries, _Mapping]] = ...) -> None: ...
    RESIZE_FIELD_NUMBER: _ClassVar[int]
    CENTER_CROP_FIELD_NUMBER: _ClassVar[int]
    RANDOM_CROP_FIELD_NUMBER: _ClassVar[int]
    RANDOM_RESIZED_CROP_FIELD_NUMBER: _ClassVar[int]
    RANDOM_HORIZONTAL_FLIP_FIELD_NUMBER: _ClassVar[int]
    GRAYSCALE_FIELD_NUMBER: _ClassVar[int]
    TRUNCATE_FIELD_NUMBER: _ClassVar[int]
    PLUGIN_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    TO_DTYPE_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    resize: Operation.Resize
    center_crop: Operation.CenterCrop
    random_crop: Operation.RandomCrop
    random_resized_crop: Operation.RandomResizedCrop
    random_horizontal_flip: Operation.RandomHorizontalFlip
    grayscale: Operation.Grayscale
    truncate: Operation.Truncate
    plugin: Operation.Plugin
    layout: Operation.Layout
    to_dtype: Operation.ToDtype
    call: Function
    def __init__(self, resize: _Optional[_Union[Operation.Resize, _Mapping]] = ..., center_crop: _Optional[_Union[Operation.CenterCrop, _Mapping]] = ..., random_crop: _Optional[_Union[Operation.RandomCrop, _Mapping]] = ..., random_resized_crop: _Optional[_Union[Operation.RandomResizedCrop, _Mapping]] = ..., random_horizontal_flip: _Optional[_Union[Operation.RandomHorizontalFlip, _Mapping]] = ..., grayscale: _Optional[_Union[Operation.Grayscale, _Mapping]] = ..., truncate: _Optional[_Union[Operation.Truncate, _Mapping]] = ..., plugin: _Optional[_Union[Operation.Plugin, _Mapping]] = ..., layout: _Optional[_Union[Operation.Layout, _Mapping]] = ..., to_dtype: _Optional[_Union[Operation.ToDtype, _Mapping]] = ..., call: _Optional[_Union[Function, _Mapping]] = ...) -> None: ...
