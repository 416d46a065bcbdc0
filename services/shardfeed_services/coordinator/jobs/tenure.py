"""Who may join a job, and whether it still runs, as pure functions of the clock and the state."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from enum import Enum

from shardfeed.v1 import jobs_pb2 as pb
from shardfeed.views.wire import references

# Ranks report once a second, so one that says nothing for three is taken for dead.
TAKEOVER_SECONDS = 3.0
CHANGEOVER_SECONDS = 10.0
# How long a job counts as running after its last sign of life: if its ranks report, and if they do not.
QUIET_SECONDS = 15.0
SILENT_SECONDS = 3600.0


class Contest(Enum):
    """What becomes of a rank that asks to join with other settings."""

    REFUSE = "refuse"
    WAIT = "wait"
    TAKE_OVER = "take over"


def mismatch(job: pb.Job, settings: Mapping[str, str], rank: int, held_seed: int | None) -> str | None:
    """How a rank's settings differ from the job's, or None."""
    ours, theirs = dict(job.settings), dict(settings)
    if ours == theirs and held_seed is not None:
        ours["seed"], theirs["seed"] = str(job.seed), str(held_seed)
    differences = [
        f"{name} is {theirs.get(name)} on rank {rank} and {ours.get(name)} in the job"
        for name in sorted(ours.keys() | theirs.keys())
        if ours.get(name) != theirs.get(name)
    ]
    return "; ".join(differences) or None


def other_data(job: pb.Job, request: pb.JoinRequest) -> str | None:
    """How a rank's datasets differ from the job's, or None. A large source's fingerprint only samples its bytes."""
    ours, theirs = references(job.view)[0], references(request.view)[0]
    if ours == theirs:
        return None
    return (
        f"the dataset's id is {', '.join(sorted(theirs - ours or theirs))} on rank {request.rank} and "
        f"{', '.join(sorted(ours - theirs or ours))} in the job, and equal fingerprints do not prove equal content. "
        "Register the data by the same path and name on every rank"
    )


def contest(
    now: float,
    asked: float,
    newcomer: int,
    ranks: Mapping[int, pb.RankStatus],
    silent_seen: float | None,
    grows: bool = False,
) -> Contest:
    """Decides for the rank `newcomer`, which first asked at `asked`.

    Only a report made since then proves that the job lives: one from just before may be the last of a program that was
    killed and restarted at once. `silent_seen` is the last sign of life of a job whose ranks do not all report.
    `grows` says that the job has one rank and the newcomer is one of several: before their process group exists, all
    the processes of a launch may be that one rank.
    """
    if is_running(now, [], silent_seen):
        return Contest.REFUSE
    present = [rank for rank in ranks.values() if not rank.left]
    if not present:
        return Contest.TAKE_OVER
    # A rank that closed its loader to make one with other settings may just be the first of all to do so.
    since = asked + (CHANGEOVER_SECONDS if grows or (newcomer in ranks and ranks[newcomer].left) else 0)
    if any(rank.seen > since for rank in present):
        return Contest.REFUSE
    return Contest.WAIT if now - since < TAKEOVER_SECONDS else Contest.TAKE_OVER


def is_spent(now: float, world_size: int, ranks: Collection[pb.RankStatus]) -> bool:
    """Whether every rank has joined and is gone, so that a newcomer belongs to a later launch."""
    return len(ranks) == world_size and all(rank.left or now - rank.seen > SILENT_SECONDS for rank in ranks)


def is_running(now: float, ranks: Collection[pb.RankStatus], silent_seen: float | None) -> bool:
    """Whether some rank seems to be there still."""
    if silent_seen is not None and now - silent_seen < SILENT_SECONDS:
        return True
    return any(not rank.left and now - rank.seen < QUIET_SECONDS for rank in ranks)
