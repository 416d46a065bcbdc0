"""A rank's account of its epochs. It does no I/O."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardfeed.job.wire import BAD_LISTED, BAD_TEXT_LENGTH, SKIPS_LISTED, STARTS_LISTED, STOPS_LISTED
from shardfeed.v1 import jobs_pb2

# A look at one batch, with one more prefetched by a framework, is not training.
_TRAINING_STEPS = 3


@dataclass(slots=True)
class Tally:
    """One reading of an epoch. The loader writes it at each step, with no lock, and the reporter reads it."""

    step: int = 0
    delivered: int = 0
    filler: int = 0
    bad: list[str] = field(default_factory=list)


class Ledger:
    """Keeps the last `kept` epochs, in the same ring as the coordinator, so that it can tell them all again.

    An epoch that was left unfinished becomes a skip once the rank trains in a later one, and stops being one when the
    rank goes back to it. `inherited` is one that the loader before this one left unfinished, and `starts` are those of
    this rank's earlier loaders in the same job.
    """

    def __init__(
        self, kept: int, inherited: jobs_pb2.Skip | None = None, starts: Iterable[jobs_pb2.Start] = ()
    ) -> None:
        self._trained = False
        self._kept = kept
        self._lock = threading.Lock()
        self._ring: dict[int, jobs_pb2.RankEpoch] = {}
        self._unsent: set[int] = set()
        self._before = jobs_pb2.RankEpoch()
        self._tally: Tally | None = None
        self._first_step = 0
        self._totals = jobs_pb2.RankStatus()
        self._unfinished = {inherited.epoch: inherited.step} if inherited else {}
        self._trained_in = 0
        self._starts = list(starts)

    @property
    def trained(self) -> bool:
        """Whether any reading has been more than a look."""
        with self._lock:
            self._note_training()
            return self._trained

    def starts(self) -> list[jobs_pb2.Start]:
        """Those that the next loader in this job goes on from. A mere look is not one."""
        trained = self.trained
        with self._lock:
            return [start for start in self._starts if trained or start.trained]

    def begin(self, epoch: int, step: int, places: int = 0) -> Tally:
        """Ends the reading in progress, and starts one. `places` is that of the loader's offset."""
        with self._lock:
            if self._tally is not None:
                self._end_reading(self._tally)
            last = self._starts[-1] if self._tally else None
            if not (last and last.trained and (epoch, step, places) == (self._before.epoch + 1, 0, last.places)):
                self._starts.append(jobs_pb2.Start(epoch=epoch, step=step, places=places))
                if len(self._starts) > STARTS_LISTED:
                    del self._starts[STARTS_LISTED // 2]
            self._unfinished = {number: stop for number, stop in self._unfinished.items() if number < epoch}
            self._trained_in = min(self._trained_in, epoch)
            self._before = self._carried(epoch, step)
            self._first_step = step
            self._tally = Tally(step)
            return self._tally

    def finish(self, dropped: int) -> None:
        """Notes that the reading in progress reached the epoch's end."""
        with self._lock:
            self._before.finished = True
            self._before.dropped = dropped
            self._totals.steps = self._tally.step if self._tally else 0

    def skips(self) -> dict[int, int]:
        """The first step not taken of each epoch that was skipped."""
        with self._lock:
            self._note_training()
            return {epoch: step for epoch, step in self._unfinished.items() if epoch < self._trained_in}

    def take(self) -> jobs_pb2.ReportRequest:
        """The totals, and the epochs that changed since the last call. The one in progress comes last."""
        skips = [jobs_pb2.Skip(epoch=epoch, step=step) for epoch, step in self.skips().items()]
        with self._lock:
            report = jobs_pb2.ReportRequest(status=self._totals)
            report.status.skips.extend(skips)
            if self._tally is not None:
                report.status.starts.extend(self._starts)
                now = self._record(self._tally)
                report.epochs.extend(self._ring[slot] for slot in self._unsent - {now.epoch % self._kept})
                report.epochs.append(now)
                report.status.epoch, report.status.step = now.epoch, now.step
                _add(report.status, self._tally)
            self._unsent = set()
            return report

    def resend(self) -> None:
        """Has the next report tell every epoch that is kept."""
        with self._lock:
            self._unsent = set(self._ring)

    def _carried(self, epoch: int, step: int) -> jobs_pb2.RankEpoch:
        """What earlier readings of an epoch contribute to one that starts at `step`."""
        record = jobs_pb2.RankEpoch(epoch=epoch, first_step=step)
        earlier = self._ring.get(epoch % self._kept)
        if earlier is None or earlier.epoch != epoch:
            return record
        if earlier.step == step:
            record.CopyFrom(earlier)
            record.finished = False
        stops = [*earlier.stops, earlier.step]
        record.stops[:] = dict.fromkeys([max(stops), *stops[1 - STOPS_LISTED :]])
        return record

    def _end_reading(self, tally: Tally) -> None:
        self._note_training()
        record = self._record(tally)
        slot = record.epoch % self._kept
        self._ring[slot] = record
        self._unsent.add(slot)
        _add(self._totals, tally)
        if not record.finished:
            self._unfinished[record.epoch] = furthest(record)
        if len(self._unfinished) > SKIPS_LISTED:
            # The shortest readings stay: among epochs that all ranks cut short, they are the suspects.
            del self._unfinished[max(self._unfinished, key=self._unfinished.__getitem__)]

    def _note_training(self) -> None:
        taken = self._tally.step - self._first_step if self._tally else 0
        if self._before.finished or taken >= _TRAINING_STEPS:
            self._trained_in = self._before.epoch
            self._trained = True
        # One step more, so that a rank which stops a step later than one that only looked has not trained.
        if self._before.finished or taken > _TRAINING_STEPS:
            self._starts[-1].trained = True

    def _record(self, tally: Tally) -> jobs_pb2.RankEpoch:
        record = jobs_pb2.RankEpoch()
        record.CopyFrom(self._before)
        record.step = tally.step
        record.delivered += tally.delivered
        record.filler += tally.filler
        record.bad_count += len(tally.bad)
        # A file's name may hold bytes that are not UTF-8, which a proto string cannot.
        listed = tally.bad[: BAD_LISTED - len(record.bad)]
        record.bad.extend(cause[:BAD_TEXT_LENGTH].encode(errors="replace").decode() for cause in listed)
        return record


def furthest(record: jobs_pb2.RankEpoch) -> int:
    """The first step that no reading of the epoch has taken."""
    return max([record.step, *record.stops])


def _add(totals: jobs_pb2.RankStatus, tally: Tally) -> None:
    totals.delivered += tally.delivered
    totals.bad += len(tally.bad)
