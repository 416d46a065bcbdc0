"""A stand-in for training on a device, which tells how long the device had nothing to do."""

import time
from dataclasses import dataclass

import torch

from benchmarks import timing
from benchmarks.timing import Batches, Figures

_WIDTH = 1024


@dataclass(frozen=True)
class Trainer:
    """A round in two halves: batches as fast as they come, and then with `step_seconds` of work on each."""

    device: str
    step_seconds: float

    def __call__(self, batches: Batches, seconds: float) -> Figures:
        weights = torch.ones((_WIDTH * (1 if self.device == "cpu" else 4),) * 2, device=self.device)
        self._run(batches, seconds / 3, weights, 0)
        rate, _ = self._run(batches, seconds, weights, 0)
        self._work(weights, 2)
        self._finish()
        each = timing.elapsed(lambda: (self._work(weights, 4), self._finish())) / 4
        _, stall = self._run(batches, seconds, weights, max(round(self.step_seconds / each), 1))
        return {"rate": rate, "stall": stall}

    def _run(self, batches: Batches, seconds: float, weights: torch.Tensor, products: int) -> tuple[float, float]:
        """Samples/s, and the share of the device's time that lay between steps."""
        self._finish()
        start, total, marks = time.perf_counter(), 0, []
        for count, values, _ in batches:
            if products:
                before = self._mark()
                values.max()
                self._work(weights, products)
                marks.append((before, self._mark()))
                # A real loop reads its loss, so the host cannot run far ahead.
                if self.device != "cpu" and len(marks) > 2:
                    marks[-3][1].synchronize()
            total += count
            if time.perf_counter() - start >= seconds:
                break
        self._finish()
        rate = total / (time.perf_counter() - start)
        if not marks:
            return rate, 0.0
        return rate, 1 - sum(self._between(*pair) for pair in marks) / self._between(marks[0][0], marks[-1][1])

    def _work(self, weights: torch.Tensor, products: int) -> None:
        for _ in range(products):
            weights @ weights

    def _mark(self):
        if self.device == "cpu":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event

    def _between(self, first, second) -> float:
        return second - first if self.device == "cpu" else first.elapsed_time(second) / 1000

    def _finish(self) -> None:
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)
