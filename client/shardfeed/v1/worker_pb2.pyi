from shardfeed.v1 import dataset_pb2 as _dataset_pb2
from shardfeed.v1 import transform_pb2 as _transform_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Form(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VALUES: _ClassVar[Form]
    ENCODED: _ClassVar[Form]
    INDEX: _ClassVar[Form]
    LENGTHS: _ClassVar[Form]
    KEYS: _ClassVar[Form]
VALUES: Form
ENCODED: Form
INDEX: Form
LENGTHS: Form
KEYS: Form

class CodePiece(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class CodeReceipt(_message.Message):
    __slots__ = ("digest",)
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    digest: str
    def __init__(self, digest: _Optional[str] = ...) -> None: ...

class Padding(_message.Message):
    __slots__ = ("integer", "real", "to", "multiple", "left")
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    MULTIPLE_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    integer: int
    real: float
    to: _containers.RepeatedScalarFieldContainer[int]
    multiple: int
    left: bool
    def __init__(self, integer: _Optional[int] = ..., real: _Optional[float] = ..., to: _Optional[_Iterable[int]] = ..., multiple: _Optional[int] = ..., left: bool = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "form", "padding", "one_dtype")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FORM_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    ONE_DTYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    form: Form
    padding: Padding
    one_dtype: bool
    def __init__(self, name: _Optional[str] = ..., form: _Optional[_Union[Form, str]] = ..., padding: _Optional[_Union[Padding, _Mapping]] = ..., one_dtype: bool = ...) -> None: ...

class BatchSpec(_message.Message):
    __slots__ = ("columns", "transforms", "mask_errors", "others")
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    TRANSFORMS_FIELD_NUMBER: _ClassVar[int]
    MASK_ERRORS_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    transforms: _containers.RepeatedCompositeFieldContainer[_transform_pb2.Transform]
    mask_errors: bool
    others: _containers.RepeatedCompositeFieldContainer[Column]
    def __init__(self, columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., transforms: _Optional[_Iterable[_Union[_transform_pb2.Transform, _Mapping]]] = ..., mask_errors: bool = ..., others: _Optional[_Iterable[_Union[Column, _Mapping]]] = ...) -> None: ...

class ReadSpec(_message.Message):
    __slots__ = ("datasets", "batch", "inputs", "bulk")
    class Input(_message.Message):
        __slots__ = ("dataset", "field")
        DATASET_FIELD_NUMBER: _ClassVar[int]
        FIELD_FIELD_NUMBER: _ClassVar[int]
        dataset: int
        field: str
        def __init__(self, dataset: _Optional[int] = ..., field: _Optional[str] = ...) -> None: ...
    DATASETS_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    BULK_FIELD_NUMBER: _ClassVar[int]
    datasets: _containers.RepeatedScalarFieldContainer[str]
    batch: BatchSpec
    inputs: _containers.RepeatedCompositeFieldContainer[ReadSpec.Input]
    bulk: bool
    def __init__(self, datasets: _Optional[_Iterable[str]] = ..., batch: _Optional[_Union[BatchSpec, _Mapping]] = ..., inputs: _Optional[_Iterable[_Union[ReadSpec.Input, _Mapping]]] = ..., bulk: bool = ...) -> None: ...

class Slot(_message.Message):
    __slots__ = ("pid", "fd", "nonce")
    PID_FIELD_NUMBER: _ClassVar[int]
    FD_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    pid: int
    fd: int
    nonce: str
    def __init__(self, pid: _Optional[int] = ..., fd: _Optional[int] = ..., nonce: _Optional[str] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("spec", "ids", "seeds", "windows", "steps", "slot", "makers_only")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    MAKERS_ONLY_FIELD_NUMBER: _ClassVar[int]
    spec: ReadSpec
    ids: _containers.RepeatedScalarFieldContainer[bytes]
    seeds: bytes
    windows: bytes
    steps: _containers.RepeatedScalarFieldContainer[int]
    slot: Slot
    makers_only: bool
    def __init__(self, spec: _Optional[_Union[ReadSpec, _Mapping]] = ..., ids: _Optional[_Iterable[bytes]] = ..., seeds: _Optional[bytes] = ..., windows: _Optional[bytes] = ..., steps: _Optional[_Iterable[int]] = ..., slot: _Optional[_Union[Slot, _Mapping]] = ..., makers_only: bool = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("dtype", "offset", "shape", "shapes", "widths", "channels_last", "row_dtypes")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    WIDTHS_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_LAST_FIELD_NUMBER: _ClassVar[int]
    ROW_DTYPES_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    offset: int
    shape: _containers.RepeatedScalarFieldContainer[int]
    shapes: bytes
    widths: _containers.RepeatedScalarFieldContainer[int]
    channels_last: bool
    row_dtypes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, dtype: _Optional[str] = ..., offset: _Optional[int] = ..., shape: _Optional[_Iterable[int]] = ..., shapes: _Optional[bytes] = ..., widths: _Optional[_Iterable[int]] = ..., channels_last: bool = ..., row_dtypes: _Optional[_Iterable[str]] = ...) -> None: ...

class BadSample(_message.Message):
    __slots__ = ("row", "message", "fault")
    class Fault(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        INDEXED: _ClassVar[BadSample.Fault]
        VALUE: _ClassVar[BadSample.Fault]
        FILE: _ClassVar[BadSample.Fault]
        STORAGE: _ClassVar[BadSample.Fault]
    INDEXED: BadSample.Fault
    VALUE: BadSample.Fault
    FILE: BadSample.Fault
    STORAGE: BadSample.Fault
    ROW_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    row: int
    message: str
    fault: BadSample.Fault
    def __init__(self, row: _Optional[int] = ..., message: _Optional[str] = ..., fault: _Optional[_Union[BadSample.Fault, str]] = ...) -> None: ...

class ReadReply(_message.Message):
    __slots__ = ("blocks", "bad", "size", "slot_open", "read_seconds", "decode_seconds", "disk_seconds", "makers", "missing_code", "shown", "data")
    class MakersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    BAD_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SLOT_OPEN_FIELD_NUMBER: _ClassVar[int]
    READ_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DECODE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DISK_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAKERS_FIELD_NUMBER: _ClassVar[int]
    MISSING_CODE_FIELD_NUMBER: _ClassVar[int]
    SHOWN_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    bad: _containers.RepeatedCompositeFieldContainer[BadSample]
    size: int
    slot_open: bool
    read_seconds: float
    decode_seconds: float
    disk_seconds: float
    makers: _containers.ScalarMap[str, str]
    missing_code: _containers.RepeatedScalarFieldContainer[str]
    shown: _containers.RepeatedCompositeFieldContainer[_dataset_pb2.Field]
    data: bytes
    def __init__(self, blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ..., bad: _Optional[_Iterable[_Union[BadSample, _Mapping]]] = ..., size: _Optional[int] = ..., slot_open: bool = ..., read_seconds: _Optional[float] = ..., decode_seconds: _Optional[float] = ..., disk_seconds: _Optional[float] = ..., makers: _Optional[_Mapping[str, str]] = ..., missing_code: _Optional[_Iterable[str]] = ..., shown: _Optional[_Iterable[_Union[_dataset_pb2.Field, _Mapping]]] = ..., data: _Optional[bytes] = ...) -> None: ...

class BatchesRequest(_message.Message):
    __slots__ = ("job", "epoch", "rank", "step", "spec")
    JOB_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    job: str
    epoch: int
    rank: int
    step: int
    spec: BatchSpec
    def __init__(self, job: _Optional[str] = ..., epoch: _Optional[int] = ..., rank: _Optional[int] = ..., step: _Optional[int] = ..., spec: _Optional[_Union[BatchSpec, _Mapping]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data", "items", "nulls", "tensors")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    NULLS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    items: _containers.RepeatedScalarFieldContainer[bytes]
    nulls: _containers.RepeatedScalarFieldContainer[int]
    tensors: _containers.RepeatedCompositeFieldContainer[Tensor]
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., items: _Optional[_Iterable[bytes]] = ..., nulls: _Optional[_Iterable[int]] = ..., tensors: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("epoch", "step", "fields", "shapes", "ids", "positions", "valid", "sources")
    class FieldsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    class ShapesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    VALID_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    step: int
    fields: _containers.MessageMap[str, Tensor]
    shapes: _containers.MessageMap[str, Tensor]
    ids: Tensor
    positions: Tensor
    valid: Tensor
    sources: Tensor
    def __init__(self, epoch: _Optional[int] = ..., step: _Optional[int] = ..., fields: _Optional[_Mapping[str, Tensor]] = ..., shapes: _Optional[_Mapping[str, Tensor]] = ..., ids: _Optional[_Union[Tensor, _Mapping]] = ..., positions: _Optional[_Union[Tensor, _Mapping]] = ..., valid: _Optional[_Union[Tensor, _Mapping]] = ..., sources: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
