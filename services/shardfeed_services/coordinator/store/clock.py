"""The cluster's time, which all coordinators take from Redis."""

from __future__ import annotations

from dataclasses import dataclass

from shardfeed.errors import ConflictError
from shardfeed_services.coordinator.store.database import Database

FORMAT_VERSION = 1
# A running coordinator reads the clock at least this often.
TICK_SECONDS = 0.25

_READ = """
local format, last, awake = unpack(redis.call('HMGET', KEYS[1], 'format', 'wall', 'awake'))
if format and format ~= ARGV[1] then return {format, 0, 0} end
local time = redis.call('TIME')
local wall = time[1] * 1000 + math.floor(time[2] / 1000)
awake = (awake or 0) + math.max(0, math.min(wall - (last or wall), ARGV[2] + 0))
redis.call('HSET', KEYS[1], 'format', ARGV[1], 'wall', wall, 'awake', awake)
return {ARGV[1], wall, awake}
"""


@dataclass(frozen=True)
class Now:
    """A moment, in seconds."""

    wall: float
    # Counts from when Redis was empty, and stands still while Redis or every coordinator is away. Leases run on it,
    # so that no worker loses its lease at a time when it could not have renewed it.
    awake: float


@dataclass(frozen=True)
class Timing:
    """How long the coordinator waits for things and keeps them, in seconds."""

    # A worker is live for this long after a heartbeat.
    lease: float = 5.0
    # A registration waits this long for a first worker, or for one that it needs and that has just gone.
    patience: float = 20.0
    # After Redis has lost its data, every live worker has reported again within this time.
    recovery: float = 3.0
    # Idle connections to Redis are closed this often, so that a burst of requests does not leave its own for good.
    idle_connection: float = 10.0
    # The pause between sweeps, which drop the following unless a saved view or a running job uses them.
    sweep: float = 60.0
    # An array, this long after it was last put or asked for.
    idle_array: float = 24 * 3600.0
    # A version of a dataset, this long after a newer one was registered.
    superseded_version: float = 7 * 24 * 3600.0
    # A worker whose files others see, this long after its last heartbeat.
    replaced_worker: float = 600.0


def read_clock(db: Database) -> Now:
    """Advances the clock and gives the time. ConflictError if Redis holds state in another format."""
    found, wall, awake = db.eval(_READ, 1, "shardfeed:cluster", FORMAT_VERSION, round(2000 * TICK_SECONDS))
    if found != b"%d" % FORMAT_VERSION:
        raise ConflictError(
            f"Redis holds Shardfeed's state in format {found.decode()}, but this release uses format "
            f"{FORMAT_VERSION}; run the release that wrote it, or point --redis at an empty database"
        )
    return Now(wall / 1000, awake / 1000)
