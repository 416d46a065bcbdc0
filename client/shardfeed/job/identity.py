"""Which job a loader belongs to, and whether its ranks are sure to meet at one coordinator."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardfeed.cluster.connection import is_loopback
from shardfeed.job.ledger import Ledger
from shardfeed.job.ranks import Placement
from shardfeed.v1 import jobs_pb2

_UNTRAINED_KEPT = 8


@dataclass
class Member:
    """What a rank remembers of one loader's time in a job."""

    job: str
    settings: dict[str, str]
    seed: int
    ledger: Ledger
    status: jobs_pb2.RankStatus
    """As it was last reported."""


@dataclass
class Lineage:
    """The loaders that this process has used on one view as one rank, in a launch or under a name."""

    count: int = 0
    members: list[Member] = field(default_factory=list)
    """The latest, after the few in other jobs that had not trained by then."""
    accompanied: dict[str, str] | None = None
    """Settings under which other ranks were last seen reading this view."""

    def add(self, member: Member) -> None:
        """Notes the latest loader."""
        untrained = [each for each in self.members if each.job != member.job and not each.ledger.trained]
        self.members = [*untrained[-_UNTRAINED_KEPT:], member]


_lineages: dict[tuple[str | None, str | None, str, int], Lineage] = {}


def identify(fingerprint: str, placement: Placement, name: str | None) -> tuple[str, Lineage]:
    """The name of the job that the next loader on this view joins."""
    if name is None and (placement.launch is None or placement.world_size == 1):
        return f"{fingerprint[:12]}-{secrets.token_hex(8)}", Lineage()
    lineage = _lineages.setdefault((name, placement.launch, fingerprint, placement.rank), Lineage())
    lineage.count += 1
    return name or f"{fingerprint[:12]}-{placement.launch}-{lineage.count - 1}", lineage


def why_apart(placement: Placement, name: str | None, private: bool, coordinators: Sequence[str]) -> str | None:
    """Why the ranks may not all meet in one job at one coordinator, or None if they will."""
    if placement.world_size == 1:
        return None
    if name is None and placement.launch is None:
        return "no launcher was found, so each rank's loader is a job of its own"
    local, total = placement.local_size, placement.launch_size
    if private and not (placement.launch and local == total and placement.world_size <= (total or 0)):
        return "a local() cluster is shared only by the ranks that one launcher started on one host"
    if local and total and local < total and all(is_loopback(each.rpartition(":")[0]) for each in coordinators):
        return "the ranks are on several hosts and the coordinator's address is each host's own"
    return None


def expects_company(placement: Placement, together: bool) -> bool:
    """Whether a rank that was detected is sure to be joined by another, if the program is right."""
    if not placement.detected or placement.world_size == 1:
        return False
    # With model parallelism, the other processes on this host may all be replicas of this rank.
    neighbours = (placement.local_size or 0) > 1 and placement.world_size == placement.launch_size
    return together or (neighbours and placement.launch is not None)
