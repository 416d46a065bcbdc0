"""Whether the ranks of one job are out of step: a pure function of the stretches that each has read."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from shardfeed.job.wire import trains
from shardfeed.v1 import jobs_pb2 as pb

# Frameworks fetch one batch ahead, so ranks that stop together may differ by a step.
SLACK_STEPS = 1
_RANKS_NAMED = 8

_Group = list[pb.RankStatus]


def judge(name: str, ranks: Iterable[pb.RankStatus]) -> pb.Verdict | None:
    """The first fault among these ranks of the job `name`."""
    alike: defaultdict[tuple[bytes, ...], _Group] = defaultdict(list)
    # Of two equal groups the first is taken to be right, so rank 0 and those with a loader more come last.
    for status in sorted(ranks, key=lambda status: (status.loaders, -status.ticket.rank)):
        alike[tuple(stretch.SerializeToString() for stretch in status.stretches)].append(status)
    groups = list(alike.values())
    for faults in (_abandoned_epochs, _different_starts):
        for guilty, fault in faults(groups):
            if guilty:
                return pb.Verdict(reason=f"{_names(guilty)} of job {name!r} {fault}", culprit=guilty[0])
    return None


def contemporaries(one: pb.RankStatus, other: pb.RankStatus) -> bool:
    """False if either may be left over from before a restart that the other came with."""
    return all(not a.ticket.successor or b.seen >= a.ticket.joined for a, b in ((one, other), (other, one)))


def behind(world_size: int, records: Mapping[int, pb.RankEpoch]) -> list[int]:
    """The ranks that have not come as far in an epoch as the foremost."""
    lead = max((record.step for record in records.values()), default=0)
    return [rank for rank in range(world_size) if (records[rank].step if rank in records else 0) < lead]


def _abandoned_epochs(groups: Sequence[_Group]) -> Iterator[tuple[_Group, str]]:
    """Ranks that skipped the rest of an epoch while another read on."""
    skippers: defaultdict[tuple[int, int], _Group] = defaultdict(list)
    for group in groups:
        for skip in _skips(group[0].stretches):
            skippers[skip] += group
    for (epoch, step), suspects in sorted(skippers.items()):
        for group in groups:
            if reached := _read_past(group[0].stretches, epoch, step):
                witness = max(group, key=lambda status: status.seen)
                fault = (
                    f"abandoned epoch {epoch} at step {step} and went on to a later one, while rank "
                    f"{witness.ticket.rank} read on to step {reached}, so the ranks' samples overlap. Use "
                    "loader.peek() to look at a batch, or break on all ranks at the same step"
                )
                yield [each for each in suspects if contemporaries(each, witness)], fault


def _skips(stretches: Sequence[pb.Stretch]) -> Iterator[tuple[int, int]]:
    """Each epoch that was left for good to train in a later one, with the first step that no reading of it took."""
    lowest_since, trained_since = math.inf, False
    for stretch in reversed(stretches):
        if trained_since and stretch.epoch < lowest_since:
            readings = [each for each in stretches if each.first_epoch <= stretch.epoch <= each.epoch]
            if not any(each.finished or each.epoch > stretch.epoch for each in readings):
                yield stretch.epoch, max(each.step for each in readings)
        lowest_since, trained_since = min(lowest_since, stretch.first_epoch), trained_since or trains(stretch)


def _read_past(stretches: Sequence[pb.Stretch], epoch: int, step: int) -> int:
    """How far the latest loader came in an epoch, if that is clearly past `step`, and otherwise 0."""
    reached = 0
    for stretch in stretches:
        if stretch.first_epoch <= epoch <= stretch.epoch:
            stop = stretch.step if epoch == stretch.epoch else stretch.epoch_steps
            # In an epoch of two steps, a look at the first batch is within the slack of the end.
            past_a_look = stop > step == 1 and (stretch.finished or epoch < stretch.epoch)
            if abs(stop - step) <= SLACK_STEPS and not past_a_look:
                return 0  # it runs the same program, though it may since have come back to the epoch
            if stop > step and not stretch.inherited:
                reached = max(reached, stop)
    return reached


def _different_starts(groups: Sequence[_Group]) -> Iterator[tuple[_Group, str]]:
    """Ranks that came together with most others, and train from another place."""
    by_starts: defaultdict[tuple[tuple[int, int, int, bool], ...], _Group] = defaultdict(list)
    for group in groups:
        if (starts := _starts(group[0].stretches)) and starts[-1][-1]:
            by_starts[starts] += group
    if not by_starts:
        return
    (usual, most), *others = sorted(by_starts.items(), key=lambda item: -len(item[1]))
    witness = max(most, key=lambda status: status.ticket.joined)
    for starts, group in others:
        guilty = [each for each in group if _came_together(each, witness)]
        ours, theirs = ({(e, s): places for e, s, places, trained in each if trained} for each in (usual, starts))
        if apart := max((abs(ours[start] - theirs[start]) for start in ours.keys() & theirs.keys()), default=0):
            yield (
                guilty,
                (
                    f"and rank {witness.ticket.rank} read one epoch {apart} samples apart, because their last loaders "
                    "stopped at different steps and a new loader goes on from there. Break on all ranks at the same "
                    "step, or give the new loader an epoch or a state"
                ),
            )
        elif not (any(start[:2] in ours for start in starts) or any(start[:2] in theirs for start in usual)):
            yield (
                guilty,
                (
                    f"started at step {starts[-1][1]} of epoch {starts[-1][0]} and rank {witness.ticket.rank} at step "
                    f"{usual[-1][1]} of epoch {usual[-1][0]}, so the ranks do not share out one epoch. Load the same "
                    "state, or set the same epoch, on every rank. To look at a batch use loader.peek(), since a new "
                    "loader goes on from the last one, whose epochs are counted here too"
                ),
            )


def _starts(stretches: Sequence[pb.Stretch]) -> tuple[tuple[int, int, int, bool], ...]:
    """Where a rank began other than by going on to the next epoch: epoch, step, places, and whether it trained."""
    starts: list[tuple[int, int, int, bool]] = []
    onward = None
    for stretch in stretches:
        # With the slack, so that a rank which stops a step later than one that only looked has not trained.
        start, trained = (stretch.first_epoch, stretch.first_step, stretch.places), trains(stretch, SLACK_STEPS)
        if start != onward and (trained or not stretch.inherited):
            starts.append((*start, trained))
        goes_on = (trained or start == onward) and not stretch.inherited
        onward = (stretch.epoch + 1, 0, stretch.places) if goes_on else None
    return tuple(starts)


def _came_together(one: pb.RankStatus, other: pb.RankStatus) -> bool:
    """Whether they ran at one time, and both are the first of their ranks or came with the same restart."""
    return bool(one.ticket.follows) == bool(other.ticket.follows) and all(
        a.ticket.follows < b.ticket.joined <= a.seen for a, b in ((one, other), (other, one))
    )


def _names(ranks: _Group) -> str:
    numbers = sorted(each.ticket.rank for each in ranks)
    who = ", ".join(f"rank {number}" for number in numbers[:_RANKS_NAMED])
    return who + (f" and {len(numbers) - _RANKS_NAMED} more" if len(numbers) > _RANKS_NAMED else "")
