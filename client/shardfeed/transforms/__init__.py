"""The stages and operations of a loader's `transform=`.

Each only describes work: workers do it, except for `Normalize`, which runs on arrival so that rows travel as uint8.
"""

from shardfeed.transforms.normalize import Normalize
from shardfeed.transforms.operations import (
    CenterCrop,
    Grayscale,
    Layout,
    Plugin,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
    ToDtype,
    Truncate,
)
from shardfeed.transforms.stages import Map, On

__all__ = [
    "CenterCrop",
    "Grayscale",
    "Layout",
    "Map",
    "Normalize",
    "On",
    "Plugin",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "ToDtype",
    "Truncate",
]
