from shardfeed.v1 import order_pb2 as _order_pb2
from shardfeed.v1 import view_pb2 as _view_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JoinRequest(_message.Message):
    __slots__ = ("name", "view", "order", "rank", "member", "settings", "held_seed", "generated_name", "offset")
    class SettingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    MEMBER_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    HELD_SEED_FIELD_NUMBER: _ClassVar[int]
    GENERATED_NAME_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    name: str
    view: _view_pb2.View
    order: _order_pb2.Order
    rank: int
    member: str
    settings: _containers.ScalarMap[str, str]
    held_seed: int
    generated_name: bool
    offset: _order_pb2.Offset
    def __init__(self, name: _Optional[str] = ..., view: _Optional[_Union[_view_pb2.View, _Mapping]] = ..., order: _Optional[_Union[_order_pb2.Order, _Mapping]] = ..., rank: _Optional[int] = ..., member: _Optional[str] = ..., settings: _Optional[_Mapping[str, str]] = ..., held_seed: _Optional[int] = ..., generated_name: bool = ..., offset: _Optional[_Union[_order_pb2.Offset, _Mapping]] = ...) -> None: ...

class JoinReply(_message.Message):
    __slots__ = ("seed", "ticket", "epochs_kept", "epoch_seeds", "ranks_joined")
    SEED_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_KEPT_FIELD_NUMBER: _ClassVar[int]
    EPOCH_SEEDS_FIELD_NUMBER: _ClassVar[int]
    RANKS_JOINED_FIELD_NUMBER: _ClassVar[int]
    seed: int
    ticket: Ticket
    epochs_kept: int
    epoch_seeds: _containers.RepeatedScalarFieldContainer[int]
    ranks_joined: int
    def __init__(self, seed: _Optional[int] = ..., ticket: _Optional[_Union[Ticket, _Mapping]] = ..., epochs_kept: _Optional[int] = ..., epoch_seeds: _Optional[_Iterable[int]] = ..., ranks_joined: _Optional[int] = ...) -> None: ...

class Ticket(_message.Message):
    __slots__ = ("run", "rank", "member", "joined", "successor", "follows")
    RUN_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    MEMBER_FIELD_NUMBER: _ClassVar[int]
    JOINED_FIELD_NUMBER: _ClassVar[int]
    SUCCESSOR_FIELD_NUMBER: _ClassVar[int]
    FOLLOWS_FIELD_NUMBER: _ClassVar[int]
    run: str
    rank: int
    member: str
    joined: float
    successor: bool
    follows: float
    def __init__(self, run: _Optional[str] = ..., rank: _Optional[int] = ..., member: _Optional[str] = ..., joined: _Optional[float] = ..., successor: bool = ..., follows: _Optional[float] = ...) -> None: ...

class EpochSeedsRequest(_message.Message):
    __slots__ = ("job", "first", "count", "run")
    JOB_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    job: str
    first: int
    count: int
    run: str
    def __init__(self, job: _Optional[str] = ..., first: _Optional[int] = ..., count: _Optional[int] = ..., run: _Optional[str] = ...) -> None: ...

class EpochSeeds(_message.Message):
    __slots__ = ("seeds",)
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    seeds: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, seeds: _Optional[_Iterable[int]] = ...) -> None: ...

class RankEpoch(_message.Message):
    __slots__ = ("epoch", "step", "delivered", "filler", "dropped", "bad_count", "bad", "finished", "first_step")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_FIELD_NUMBER: _ClassVar[int]
    FILLER_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    BAD_COUNT_FIELD_NUMBER: _ClassVar[int]
    BAD_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    step: int
    delivered: int
    filler: int
    dropped: int
    bad_count: int
    bad: _containers.RepeatedScalarFieldContainer[str]
    finished: bool
    first_step: int
    def __init__(self, epoch: _Optional[int] = ..., step: _Optional[int] = ..., delivered: _Optional[int] = ..., filler: _Optional[int] = ..., dropped: _Optional[int] = ..., bad_count: _Optional[int] = ..., bad: _Optional[_Iterable[str]] = ..., finished: bool = ..., first_step: _Optional[int] = ...) -> None: ...

class Stretch(_message.Message):
    __slots__ = ("first_epoch", "first_step", "epoch", "step", "finished", "epoch_steps", "places", "inherited")
    FIRST_EPOCH_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    EPOCH_STEPS_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    INHERITED_FIELD_NUMBER: _ClassVar[int]
    first_epoch: int
    first_step: int
    epoch: int
    step: int
    finished: bool
    epoch_steps: int
    places: int
    inherited: bool
    def __init__(self, first_epoch: _Optional[int] = ..., first_step: _Optional[int] = ..., epoch: _Optional[int] = ..., step: _Optional[int] = ..., finished: bool = ..., epoch_steps: _Optional[int] = ..., places: _Optional[int] = ..., inherited: bool = ...) -> None: ...

class RankStatus(_message.Message):
    __slots__ = ("ticket", "epoch", "step", "delivered", "bad", "wait_seconds", "samples_per_second", "wait_share", "bottleneck", "failovers", "left", "seen", "steps", "earlier_epochs", "stretches", "loaders")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_FIELD_NUMBER: _ClassVar[int]
    BAD_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    WAIT_SHARE_FIELD_NUMBER: _ClassVar[int]
    BOTTLENECK_FIELD_NUMBER: _ClassVar[int]
    FAILOVERS_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    SEEN_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    EARLIER_EPOCHS_FIELD_NUMBER: _ClassVar[int]
    STRETCHES_FIELD_NUMBER: _ClassVar[int]
    LOADERS_FIELD_NUMBER: _ClassVar[int]
    ticket: Ticket
    epoch: int
    step: int
    delivered: int
    bad: int
    wait_seconds: float
    samples_per_second: float
    wait_share: float
    bottleneck: str
    failovers: int
    left: bool
    seen: float
    steps: int
    earlier_epochs: int
    stretches: _containers.RepeatedCompositeFieldContainer[Stretch]
    loaders: int
    def __init__(self, ticket: _Optional[_Union[Ticket, _Mapping]] = ..., epoch: _Optional[int] = ..., step: _Optional[int] = ..., delivered: _Optional[int] = ..., bad: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., samples_per_second: _Optional[float] = ..., wait_share: _Optional[float] = ..., bottleneck: _Optional[str] = ..., failovers: _Optional[int] = ..., left: bool = ..., seen: _Optional[float] = ..., steps: _Optional[int] = ..., earlier_epochs: _Optional[int] = ..., stretches: _Optional[_Iterable[_Union[Stretch, _Mapping]]] = ..., loaders: _Optional[int] = ...) -> None: ...

class ReportRequest(_message.Message):
    __slots__ = ("job", "status", "epochs", "offset", "visit")
    JOB_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    VISIT_FIELD_NUMBER: _ClassVar[int]
    job: str
    status: RankStatus
    epochs: _containers.RepeatedCompositeFieldContainer[RankEpoch]
    offset: _order_pb2.Offset
    visit: bool
    def __init__(self, job: _Optional[str] = ..., status: _Optional[_Union[RankStatus, _Mapping]] = ..., epochs: _Optional[_Iterable[_Union[RankEpoch, _Mapping]]] = ..., offset: _Optional[_Union[_order_pb2.Offset, _Mapping]] = ..., visit: bool = ...) -> None: ...

class ReportReply(_message.Message):
    __slots__ = ("conflict", "ranks_joined")
    CONFLICT_FIELD_NUMBER: _ClassVar[int]
    RANKS_JOINED_FIELD_NUMBER: _ClassVar[int]
    conflict: str
    ranks_joined: int
    def __init__(self, conflict: _Optional[str] = ..., ranks_joined: _Optional[int] = ...) -> None: ...

class JobRef(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("name", "view", "order", "seed", "run", "settings", "created", "ranks_joined", "offset")
    class SettingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    RANKS_JOINED_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    name: str
    view: _view_pb2.View
    order: _order_pb2.Order
    seed: int
    run: str
    settings: _containers.ScalarMap[str, str]
    created: float
    ranks_joined: int
    offset: _order_pb2.Offset
    def __init__(self, name: _Optional[str] = ..., view: _Optional[_Union[_view_pb2.View, _Mapping]] = ..., order: _Optional[_Union[_order_pb2.Order, _Mapping]] = ..., seed: _Optional[int] = ..., run: _Optional[str] = ..., settings: _Optional[_Mapping[str, str]] = ..., created: _Optional[float] = ..., ranks_joined: _Optional[int] = ..., offset: _Optional[_Union[_order_pb2.Offset, _Mapping]] = ...) -> None: ...

class JobRecord(_message.Message):
    __slots__ = ("job", "silent")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SILENT_FIELD_NUMBER: _ClassVar[int]
    job: Job
    silent: bool
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., silent: bool = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("reason", "culprit")
    REASON_FIELD_NUMBER: _ClassVar[int]
    CULPRIT_FIELD_NUMBER: _ClassVar[int]
    reason: str
    culprit: RankStatus
    def __init__(self, reason: _Optional[str] = ..., culprit: _Optional[_Union[RankStatus, _Mapping]] = ...) -> None: ...

class EpochRef(_message.Message):
    __slots__ = ("job", "epoch")
    JOB_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    job: str
    epoch: int
    def __init__(self, job: _Optional[str] = ..., epoch: _Optional[int] = ...) -> None: ...

class Epoch(_message.Message):
    __slots__ = ("epoch", "seed", "delivered", "filler", "dropped", "bad_count", "bad", "behind", "finished", "ranks")
    class RanksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: RankEpoch
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[RankEpoch, _Mapping]] = ...) -> None: ...
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_FIELD_NUMBER: _ClassVar[int]
    FILLER_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    BAD_COUNT_FIELD_NUMBER: _ClassVar[int]
    BAD_FIELD_NUMBER: _ClassVar[int]
    BEHIND_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    seed: int
    delivered: int
    filler: int
    dropped: int
    bad_count: int
    bad: _containers.RepeatedScalarFieldContainer[str]
    behind: _containers.RepeatedScalarFieldContainer[int]
    finished: bool
    ranks: _containers.MessageMap[int, RankEpoch]
    def __init__(self, epoch: _Optional[int] = ..., seed: _Optional[int] = ..., delivered: _Optional[int] = ..., filler: _Optional[int] = ..., dropped: _Optional[int] = ..., bad_count: _Optional[int] = ..., bad: _Optional[_Iterable[str]] = ..., behind: _Optional[_Iterable[int]] = ..., finished: bool = ..., ranks: _Optional[_Mapping[int, RankEpoch]] = ...) -> None: ...

class StepRequest(_message.Message):
    __slots__ = ("job", "epoch", "step", "first_rank")
    JOB_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    FIRST_RANK_FIELD_NUMBER: _ClassVar[int]
    job: str
    epoch: int
    step: int
    first_rank: int
    def __init__(self, job: _Optional[str] = ..., epoch: _Optional[int] = ..., step: _Optional[int] = ..., first_rank: _Optional[int] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("ranks", "next_rank")
    class Rank(_message.Message):
        __slots__ = ("rank", "ids", "positions", "valid", "sources")
        RANK_FIELD_NUMBER: _ClassVar[int]
        IDS_FIELD_NUMBER: _ClassVar[int]
        POSITIONS_FIELD_NUMBER: _ClassVar[int]
        VALID_FIELD_NUMBER: _ClassVar[int]
        SOURCES_FIELD_NUMBER: _ClassVar[int]
        rank: int
        ids: _containers.RepeatedScalarFieldContainer[int]
        positions: _containers.RepeatedScalarFieldContainer[int]
        valid: _containers.RepeatedScalarFieldContainer[bool]
        sources: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, rank: _Optional[int] = ..., ids: _Optional[_Iterable[int]] = ..., positions: _Optional[_Iterable[int]] = ..., valid: _Optional[_Iterable[bool]] = ..., sources: _Optional[_Iterable[int]] = ...) -> None: ...
    RANKS_FIELD_NUMBER: _ClassVar[int]
    NEXT_RANK_FIELD_NUMBER: _ClassVar[int]
    ranks: _containers.RepeatedCompositeFieldContainer[Step.Rank]
    next_rank: int
    def __init__(self, ranks: _Optional[_Iterable[_Union[Step.Rank, _Mapping]]] = ..., next_rank: _Optional[int] = ...) -> None: ...
