"""What clients and the coordinator both know about jobs."""

from __future__ import annotations

from collections.abc import Sequence

from shardfeed.cluster.client import Cluster
from shardfeed.order.offset import Offset
from shardfeed.order.options import Order
from shardfeed.v1 import jobs_pb2
from shardfeed.v1.jobs_pb2_grpc import JobsStub
from shardfeed.views.base import View

MAX_NAME_LENGTH = 200
SEED_BLOCK = 4096
BAD_LISTED = 100
BAD_TEXT_LENGTH = 500
STRETCHES_LISTED = 32
# A look at one batch, with one more prefetched by a framework, is not training.
LOOK_STEPS = 2


def check_name(name: object) -> None:
    """Raises unless `name` can name a job, in a REST path too."""
    if not isinstance(name, str):
        raise TypeError(f"job is {name!r}; expected a name")
    if len(name) > MAX_NAME_LENGTH or not name.isprintable() or "/" in name or name in ("", ".", ".."):
        raise ValueError(
            f"the job's name is {name[:MAX_NAME_LENGTH]!r}; expected 1 to {MAX_NAME_LENGTH} printable characters, "
            "with no slash"
        )


def trains(stretch: jobs_pb2.Stretch, margin: int = 0) -> bool:
    """Whether it is longer than a look, by more than `margin` steps."""
    taken = stretch.step - stretch.first_step
    return stretch.finished or stretch.epoch > stretch.first_epoch or taken > LOOK_STEPS + margin


def bounded(stretches: Sequence[jobs_pb2.Stretch]) -> list[jobs_pb2.Stretch]:
    """The first and the latest, as many as a report lists."""
    first = STRETCHES_LISTED // 4
    return [*stretches[:first], *stretches[first:][first - STRETCHES_LISTED :]]


def settings_of(view: View, order: Order) -> dict[str, str]:
    """What the ranks of a job must agree on, as it is shown when they do not."""
    settings = {name: repr(value) for name, value in order.describe().items()}
    return settings | {"view": f"{view.fingerprint} ({len(view)} samples)"}


def open_job(cluster: Cluster, job: jobs_pb2.Job | jobs_pb2.JoinRequest) -> tuple[View, Order]:
    """The view and the order that a message names, checked against each other."""
    order = Order.from_proto(job.order, cluster.array)
    view = cluster.view(job.view)
    order.check(view)
    return view, order


def offset_of(job: jobs_pb2.Job) -> Offset:
    """Where the job's epoch 0 lies."""
    return Offset(job.offset.epochs, job.offset.places)


def fetch_job(cluster: Cluster, name: str, epoch: int) -> tuple[View, Order, Offset, int]:
    """What a job reads, with the seed of one epoch."""
    job = cluster.connection.call(JobsStub, "GetJob", jobs_pb2.JobRef(name=name))
    record = cluster.connection.call(JobsStub, "GetEpoch", jobs_pb2.EpochRef(job=name, epoch=epoch))
    return *open_job(cluster, job), offset_of(job), record.seed
