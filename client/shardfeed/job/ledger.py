"""A rank's account of its epochs. It does no I/O."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardfeed.job.wire import BAD_LISTED, BAD_TEXT_LENGTH, bounded, trains
from shardfeed.v1 import jobs_pb2


@dataclass(slots=True)
class Tally:
    """One reading of an epoch. The loader writes it at each step, with no lock, and the reporter reads it."""

    step: int = 0
    delivered: int = 0
    filler: int = 0
    bad: list[str] = field(default_factory=list)


class Ledger:
    """Keeps the last `kept` epochs, in the same ring as the coordinator, so that it can tell them all again.

    It also keeps the stretches that the rank has read, after those `inherited` from its earlier loaders in the job.
    """

    def __init__(self, kept: int, inherited: Iterable[jobs_pb2.Stretch] = ()) -> None:
        self.breaks = 0
        """How many readings were left unfinished."""
        self._kept = kept
        self._lock = threading.Lock()
        self._ring: dict[int, jobs_pb2.RankEpoch] = {}
        self._unsent: set[int] = set()
        self._before = jobs_pb2.RankEpoch()
        self._tally: Tally | None = None
        self._totals = jobs_pb2.RankStatus()
        self._stretches = list(inherited)
        for stretch in self._stretches:
            stretch.inherited = True

    @property
    def trained(self) -> bool:
        """Whether this loader has done more than look."""
        return any(trains(stretch) and not stretch.inherited for stretch in self.stretches())

    def stretches(self) -> list[jobs_pb2.Stretch]:
        """A copy of them, up to the step that the rank is at."""
        with self._lock:
            if self._tally is not None:
                self._stretches[-1].step = self._tally.step
            return [copy.copy(stretch) for stretch in self._stretches]

    def begin(self, epoch: int, step: int, places: int = 0) -> Tally:
        """Ends the reading in progress, and starts one. `places` is that of the loader's offset."""
        with self._lock:
            last = self._end_reading(self._tally) if self._tally else None
            if last and last.finished and (epoch, step, places) == (last.epoch + 1, 0, last.places):
                last.epoch_steps = min(last.epoch_steps or last.step, last.step)
                last.epoch, last.finished = epoch, False
            else:
                stretch = jobs_pb2.Stretch(first_epoch=epoch, first_step=step, epoch=epoch, places=places)
                self._stretches = bounded([*self._stretches, stretch])
            self._before = self._carried(epoch, step)
            self._tally = Tally(step)
            return self._tally

    def finish(self, dropped: int) -> None:
        """Notes that the reading in progress reached the epoch's end."""
        with self._lock:
            if self._tally is not None:
                self._before.finished = self._stretches[-1].finished = True
                self._before.dropped = dropped
                self._totals.steps = self._tally.step

    def take(self) -> jobs_pb2.ReportRequest:
        """The totals, and the epochs that changed since the last call. The one in progress comes last."""
        stretches = self.stretches()
        with self._lock:
            report = jobs_pb2.ReportRequest(status=self._totals)
            if self._tally is not None:
                report.status.stretches.extend(stretches)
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
        if earlier is not None and (earlier.epoch, earlier.step) == (epoch, step):
            record.CopyFrom(earlier)
            record.finished = False
        return record

    def _end_reading(self, tally: Tally) -> jobs_pb2.Stretch:
        record = self._record(tally)
        slot = record.epoch % self._kept
        self._ring[slot] = record
        self._unsent.add(slot)
        _add(self._totals, tally)
        self.breaks += not record.finished
        self._stretches[-1].step = record.step
        return self._stretches[-1]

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


def _add(totals: jobs_pb2.RankStatus, tally: Tally) -> None:
    totals.delivered += tally.delivered
    totals.bad += len(tally.bad)
