"""A rank's membership of a job: its name, its seeds and its reports."""

from shardfeed.job.ledger import Tally
from shardfeed.job.member import Job
from shardfeed.job.wire import fetch_job

__all__ = ["Job", "Tally", "fetch_job"]
