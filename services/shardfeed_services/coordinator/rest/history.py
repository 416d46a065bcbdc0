"""The last few minutes of each running job's throughput, so that a dashboard has a plot as soon as it opens."""

from __future__ import annotations

import json
from collections import defaultdict

from shardfeed_services.coordinator.jobs.service import Jobs
from shardfeed_services.coordinator.rest.describe import current_jobs
from shardfeed_services.coordinator.store.clock import read_clock
from shardfeed_services.coordinator.store.database import Database

PERIOD_SECONDS = 2.0
SPAN_SECONDS = 300.0
_POINTS = "shardfeed:history"  # newest first: [time, {job: samples a second}]
_TURN = "shardfeed:history:turn"


def record_throughput(db: Database, jobs: Jobs) -> None:
    """Adds a point, unless another coordinator just has."""
    if db.set(_TURN, 1, nx=True, px=round(900 * PERIOD_SECONDS)) and (
        rates := {job.name: round(job.samples_per_second, 2) for job in current_jobs(jobs) if job.running}
    ):
        point = json.dumps([read_clock(db).wall, rates])
        db.pipeline().lpush(_POINTS, point).ltrim(_POINTS, 0, round(SPAN_SECONDS / PERIOD_SECONDS)).execute()


def throughput(db: Database) -> dict[str, list[tuple[float, float]]]:
    """By job, pairs of (seconds ago, samples a second), oldest first."""
    points, now = db.lrange(_POINTS, 0, -1), read_clock(db).wall
    series = defaultdict(list)
    for when, rates in map(json.loads, reversed(points)):
        if now - when <= SPAN_SECONDS:
            for name, rate in rates.items():
                series[name].append((round(now - when, 1), rate))
    return dict(series)
