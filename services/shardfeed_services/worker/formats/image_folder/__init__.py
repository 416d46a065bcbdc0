"""A folder of images: with class folders as torchvision reads it, with metadata as `datasets` does, or with neither."""

from shardfeed_services.worker.formats.image_folder.source import ImageFolder
from shardfeed_services.worker.formats.image_folder.tree import add_image

__all__ = ["FORMATS", "add_image"]

FORMATS = [ImageFolder()]
