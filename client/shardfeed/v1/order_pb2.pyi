from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Offset(_message.Message):
    __slots__ = ("epochs", "places")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    places: int
    def __init__(self, epochs: _Optional[int] = ..., places: _Optional[int] = ...) -> None: ...

class Order(_message.Message):
    __slots__ = ("batch_size", "world_size", "shuffle", "seed", "draw_seed", "partition", "last_batch", "wrap", "epoch_count", "epoch_fraction", "sampling", "weights", "bucket_by", "max_tokens", "pack", "pack_mode", "pack_separator", "pack_overlap", "max_length", "length_multiple")
    class Shuffle(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SHUFFLE_GLOBAL: _ClassVar[Order.Shuffle]
        SHUFFLE_NONE: _ClassVar[Order.Shuffle]
        SHUFFLE_ONCE: _ClassVar[Order.Shuffle]
        SHUFFLE_BLOCKS: _ClassVar[Order.Shuffle]
    SHUFFLE_GLOBAL: Order.Shuffle
    SHUFFLE_NONE: Order.Shuffle
    SHUFFLE_ONCE: Order.Shuffle
    SHUFFLE_BLOCKS: Order.Shuffle
    class Partition(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PARTITION_GLOBAL: _ClassVar[Order.Partition]
        PARTITION_STICKY: _ClassVar[Order.Partition]
        PARTITION_ROTATE: _ClassVar[Order.Partition]
    PARTITION_GLOBAL: Order.Partition
    PARTITION_STICKY: Order.Partition
    PARTITION_ROTATE: Order.Partition
    class LastBatch(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        LAST_BATCH_PARTIAL: _ClassVar[Order.LastBatch]
        LAST_BATCH_FILL: _ClassVar[Order.LastBatch]
        LAST_BATCH_DROP: _ClassVar[Order.LastBatch]
    LAST_BATCH_PARTIAL: Order.LastBatch
    LAST_BATCH_FILL: Order.LastBatch
    LAST_BATCH_DROP: Order.LastBatch
    class Sampling(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SAMPLING_CONTINUE: _ClassVar[Order.Sampling]
        SAMPLING_FRESH: _ClassVar[Order.Sampling]
        SAMPLING_FIXED: _ClassVar[Order.Sampling]
    SAMPLING_CONTINUE: Order.Sampling
    SAMPLING_FRESH: Order.Sampling
    SAMPLING_FIXED: Order.Sampling
    class PackMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PACK_MODE_AUTO: _ClassVar[Order.PackMode]
        PACK_MODE_CONCATENATE: _ClassVar[Order.PackMode]
        PACK_MODE_BEST_FIT: _ClassVar[Order.PackMode]
    PACK_MODE_AUTO: Order.PackMode
    PACK_MODE_CONCATENATE: Order.PackMode
    PACK_MODE_BEST_FIT: Order.PackMode
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    DRAW_SEED_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    LAST_BATCH_FIELD_NUMBER: _ClassVar[int]
    WRAP_FIELD_NUMBER: _ClassVar[int]
    EPOCH_COUNT_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FRACTION_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    BUCKET_BY_FIELD_NUMBER: _ClassVar[int]
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    PACK_FIELD_NUMBER: _ClassVar[int]
    PACK_MODE_FIELD_NUMBER: _ClassVar[int]
    PACK_SEPARATOR_FIELD_NUMBER: _ClassVar[int]
    PACK_OVERLAP_FIELD_NUMBER: _ClassVar[int]
    MAX_LENGTH_FIELD_NUMBER: _ClassVar[int]
    LENGTH_MULTIPLE_FIELD_NUMBER: _ClassVar[int]
    batch_size: int
    world_size: int
    shuffle: Order.Shuffle
    seed: int
    draw_seed: bool
    partition: Order.Partition
    last_batch: Order.LastBatch
    wrap: bool
    epoch_count: int
    epoch_fraction: float
    sampling: Order.Sampling
    weights: str
    bucket_by: str
    max_tokens: int
    pack: int
    pack_mode: Order.PackMode
    pack_separator: int
    pack_overlap: bool
    max_length: int
    length_multiple: int
    def __init__(self, batch_size: _Optional[int] = ..., world_size: _Optional[int] = ..., shuffle: _Optional[_Union[Order.Shuffle, str]] = ..., seed: _Optional[int] = ..., draw_seed: bool = ..., partition: _Optional[_Union[Order.Partition, str]] = ..., last_batch: _Optional[_Union[Order.LastBatch, str]] = ..., wrap: bool = ..., epoch_count: _Optional[int] = ..., epoch_fraction: _Optional[float] = ..., sampling: _Optional[_Union[Order.Sampling, str]] = ..., weights: _Optional[str] = ..., bucket_by: _Optional[str] = ..., max_tokens: _Optional[int] = ..., pack: _Optional[int] = ..., pack_mode: _Optional[_Union[Order.PackMode, str]] = ..., pack_separator: _Optional[int] = ..., pack_overlap: bool = ..., max_length: _Optional[int] = ..., length_multiple: _Optional[int] = ...) -> None: ...
