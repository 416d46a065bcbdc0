"""Jobs: their seeds, the checks that keep ranks in step, and the record of what they read."""

from shardfeed_services.coordinator.jobs.api import Jobs
from shardfeed_services.coordinator.jobs.models import JobInfo, RankInfo

__all__ = ["JobInfo", "Jobs", "RankInfo"]
