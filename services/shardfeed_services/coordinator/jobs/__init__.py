"""Jobs: their seeds, the checks that keep ranks in step, and the record of what they read."""

from shardfeed_services.coordinator.jobs.models import JobInfo, RankInfo
from shardfeed_services.coordinator.jobs.service import Jobs

__all__ = ["JobInfo", "Jobs", "RankInfo"]
