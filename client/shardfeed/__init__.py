"""Shardfeed serves the datasets that you already have to your training jobs."""

from shardfeed import lightning, transforms
from shardfeed.batch import Batch
from shardfeed.dataset import Dataset, concat, mix, zip
from shardfeed.errors import (
    AccessError,
    AuthError,
    ConflictError,
    DataError,
    DeviceError,
    LimitError,
    NotFoundError,
    ShardfeedError,
    UnavailableError,
)
from shardfeed.feed import Feed, connect
from shardfeed.job.stats import Stats
from shardfeed.loader.loader import ITERATION_HOOKS as _ITERATION_HOOKS
from shardfeed.loader.loader import Loader
from shardfeed.local import local

_ITERATION_HOOKS.append(lightning.follow_calling_trainer)

__all__ = [
    "AccessError",
    "AuthError",
    "Batch",
    "ConflictError",
    "DataError",
    "Dataset",
    "DeviceError",
    "Feed",
    "LimitError",
    "Loader",
    "NotFoundError",
    "ShardfeedError",
    "Stats",
    "UnavailableError",
    "concat",
    "connect",
    "local",
    "mix",
    "transforms",
    "zip",
]
