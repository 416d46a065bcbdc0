"""The coordinator's decisions about jobs, as pure functions of the clock and the state."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from enum import Enum

from shardfeed.job.ledger import furthest
from shardfeed.v1 import jobs_pb2 as pb
from shardfeed.views.wire import references

# Ranks report once a second, so one that says nothing for three is taken for dead.
TAKEOVER_SECONDS = 3.0
CHANGEOVER_SECONDS = 10.0
# How long a job counts as running after its last sign of life: if its ranks report, and if they do not.
QUIET_SECONDS = 15.0
SILENT_SECONDS = 3600.0
# Frameworks fetch one batch ahead, so ranks that stop together may differ by a step.
_SLACK_STEPS = 1
_RANKS_NAMED = 8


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


def contemporaries(one: pb.RankStatus, other: pb.RankStatus) -> bool:
    """False if either may be left over from before a restart that the other came with."""
    return all(not a.ticket.successor or b.seen >= a.ticket.joined for a, b in ((one, other), (other, one)))


def abandonment(
    name: str, ranks: Mapping[int, pb.RankStatus], epochs: Mapping[int, Mapping[int, pb.RankEpoch]]
) -> pb.Verdict | None:
    """Finds an epoch that some ranks skipped the rest of while another read on. `epochs` has each rank's record."""
    skippers: dict[tuple[int, int], list[pb.RankStatus]] = {}
    for status in ranks.values():
        for skip in status.skips:
            skippers.setdefault((skip.epoch, skip.step), []).append(status)
    for (epoch, step), culprits in sorted(skippers.items()):
        for rank, record in epochs.get(epoch, {}).items():
            witness = ranks.get(rank)
            if witness is None or witness.ticket.member != record.member or not _read_past(record, step):
                continue
            guilty = [each for each in culprits if each.ticket.rank != rank and contemporaries(each, witness)]
            if guilty:
                return pb.Verdict(reason=_accusation(name, guilty, epoch, step, rank, record), culprit=guilty[0])
    return None


def false_start(
    name: str, ranks: Collection[pb.RankStatus], strays: Collection[pb.RankStatus] = ()
) -> pb.Verdict | None:
    """Finds ranks that came together and train from different places. `strays` read the same in another job."""
    groups: dict[tuple[tuple[int, int, int, bool], ...], list[pb.RankStatus]] = {}
    # Strays come first and rank 0 last, since of two equal groups the first is taken to be right.
    for status in (*strays, *sorted(ranks, key=lambda status: -status.ticket.rank)):
        if status.starts and status.starts[-1].trained:
            starts = tuple((each.epoch, each.step, each.places, each.trained) for each in status.starts)
            groups.setdefault(starts, []).append(status)
    if len(groups) < 2:
        return None
    usual, *others = sorted(groups.values(), key=len, reverse=True)
    witness = max(usual, key=lambda status: status.ticket.joined)
    for group in others:
        apart = _samples_apart(group[0], witness)
        if not apart and (_has_been_where(group[0], witness) or _has_been_where(witness, group[0])):
            continue
        if guilty := [each for each in group if _came_together(each, witness)]:
            theirs, ours = guilty[0].starts[-1], witness.starts[-1]
            reason = (
                f"{_names(guilty)} of job {name!r} started at step {theirs.step} of epoch {theirs.epoch} and rank "
                f"{witness.ticket.rank} at step {ours.step} of epoch {ours.epoch}, so the ranks do not share out one "
                "epoch. Load the same state, or set the same epoch, on every rank. To look at a batch use "
                "loader.peek(), since a new loader goes on from the last one, whose epochs are counted here too"
            )
            if apart:
                reason = (
                    f"{_names(guilty)} of job {name!r} and rank {witness.ticket.rank} read one epoch {apart} samples "
                    "apart, because their last loaders stopped at different steps and a new loader goes on from there. "
                    "Break on all ranks at the same step, or give the new loader an epoch or a state"
                )
            return pb.Verdict(reason=reason, culprit=guilty[0])
    return None


def behind(world_size: int, records: Mapping[int, pb.RankEpoch]) -> list[int]:
    """The ranks that have not come as far in an epoch as the foremost."""
    lead = max((record.step for record in records.values()), default=0)
    return [rank for rank in range(world_size) if (records[rank].step if rank in records else 0) < lead]


def _has_been_where(one: pb.RankStatus, other: pb.RankStatus) -> bool:
    """Whether `one` has begun at some place from which `other` trained."""
    begun = {(start.epoch, start.step) for start in one.starts}
    return any(start.trained and (start.epoch, start.step) in begun for start in other.starts)


def _samples_apart(one: pb.RankStatus, other: pb.RankStatus) -> int:
    """How far apart in the stream the two last began an epoch that both trained in from the same step."""
    ours, theirs = ({(it.epoch, it.step): it.places for it in each.starts if it.trained} for each in (one, other))
    return max((abs(ours[start] - theirs[start]) for start in ours.keys() & theirs.keys()), default=0)


def _came_together(one: pb.RankStatus, other: pb.RankStatus) -> bool:
    """Whether they ran at one time, and both are the first of their ranks or came with the same restart."""
    return bool(one.ticket.follows) == bool(other.ticket.follows) and all(
        a.ticket.follows < b.ticket.joined <= a.seen for a, b in ((one, other), (other, one))
    )


def _read_past(record: pb.RankEpoch, step: int) -> bool:
    # A rank that once stopped at the same place runs the same program, and has since come back to the epoch.
    if any(abs(stop - step) <= _SLACK_STEPS for stop in record.stops):
        return False
    # In an epoch of two steps, a look at the first batch is within the slack of the end.
    return furthest(record) > step + _SLACK_STEPS or (record.finished and record.step > step == 1)


def _names(ranks: list[pb.RankStatus]) -> str:
    numbers = sorted(each.ticket.rank for each in ranks)
    who = ", ".join(f"rank {number}" for number in numbers[:_RANKS_NAMED])
    return who + (f" and {len(numbers) - _RANKS_NAMED} more" if len(numbers) > _RANKS_NAMED else "")


def _accusation(
    name: str, guilty: list[pb.RankStatus], epoch: int, step: int, witness: int, record: pb.RankEpoch
) -> str:
    return (
        f"{_names(guilty)} of job {name!r} abandoned epoch {epoch} at step {step} and went on to a later one, while "
        f"rank {witness} read on to step {furthest(record)}, so the ranks' samples overlap. Use loader.peek() to look "
        "at a batch, or break on all ranks at the same step"
    )
