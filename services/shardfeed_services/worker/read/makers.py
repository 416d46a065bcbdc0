"""Says which code makes a request's values, so that a loader can tell if another worker's might differ."""

from __future__ import annotations

import importlib.metadata
import sys

import imagecodecs
import PIL
import simplejpeg
import tifffile

from shardfeed.schema.fields import decodes
from shardfeed.v1.worker_pb2 import BatchSpec
from shardfeed_services.worker.code_version import code_version
from shardfeed_services.worker.read.spec import CompiledSpec
from shardfeed_services.worker.transforms.image.resizer import LIBRARY
from shardfeed_services.worker.transforms.processor import Processor

# Read as the worker starts: an upgrade that comes later does not change the code that it runs.
_DECODERS = {"Pillow": PIL.__version__} | {
    library.__name__: library.__version__ for library in (simplejpeg, tifffile, imagecodecs)
}
_RESIZERS = {"the resizer": f"{LIBRARY} {importlib.metadata.version(LIBRARY)}"}
# The other operations only move values, or do arithmetic of our own.
_RESIZING = ("resize", "random_resized_crop")


def makers_of(spec: BatchSpec, compiled: CompiledSpec, processor: Processor) -> dict[str, str]:
    """The version of each library and plugin that `spec` uses. Stored values that are only copied have none."""
    makers: dict[str, str] = {}
    pairs = zip([*spec.columns, *spec.others], [*compiled.columns, *compiled.others], strict=True)
    if any(wanted.field is not None and decodes(column, wanted.field) for column, wanted in pairs):
        makers |= _DECODERS
    for operation in (operation for transform in spec.transforms for operation in transform.operations):
        if any(map(operation.HasField, _RESIZING)):
            makers |= _RESIZERS
        elif operation.HasField("plugin"):
            module = sys.modules[processor.find_plugin(operation.plugin.name).rpartition(":")[0]]
            makers[f"plugin {operation.plugin.name!r}"] = code_version(module)[:12]
    return makers
