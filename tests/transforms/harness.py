"""Runs transforms as a worker does, over values held in memory."""

import io

import numpy as np
from PIL import Image

from shardfeed.transforms.sample import Sample
from shardfeed.transforms.stages import CompiledStages
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed_services.worker.transforms.processor import Input, Processor


def photo(height, width, seed=0):
    """Gradients with noise on them, so that a shift by one pixel or a missing filter shows."""
    y, x = np.mgrid[:height, :width]
    smooth = np.stack([y * 190 / height, x * 190 / width, (x + y) % 64 * 3], axis=2)
    return (smooth + np.random.default_rng(seed).integers(0, 64, smooth.shape)).astype(np.uint8)


def grid(height, width):
    """Each pixel holds its own row and column."""
    y, x = np.mgrid[:height, :width]
    return np.stack([y, x, np.full_like(y, 7)], axis=2).astype(np.uint8)


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **options)
    return file.getvalue()


def compile_transforms(transform, fields, index=()):
    """What workers are sent, and what is done on arrival."""
    stages = CompiledStages(transform, Sample(fields, [worker_pb2.Column(name=name, form="INDEX") for name in index]))
    return stages.messages, stages.normalize


def process(operations, *, index=(), seeds=None, processor=None, schema=None, dataset="data", reads=None, **columns):
    """Each keyword is a field of one group, with its samples: image files as bytes, or arrays."""
    fields = {name: _field(name, values[0], schema or {}) for name, values in columns.items()}
    messages, _ = compile_transforms({tuple(columns): operations}, fields, index)
    forms = {name: worker_pb2.INDEX if name in index else worker_pb2.VALUES for name in fields}
    inputs = [Input(dataset, name, field, forms[name]) for name, field in fields.items()]
    stored = list(columns.values())
    count = len(stored[0])

    def read(number, row):
        if reads is not None:
            reads.append(row)
        value = stored[number][row]
        value = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value.view()
        value.flags.writeable = False
        return value

    with Processor(threads=2, cache_bytes=0) as default:
        pipeline = (processor or default).compile(inputs, messages[0].operations if messages else [])
        seeds = np.array(range(count) if seeds is None else seeds, np.uint64)
        return pipeline.run([np.arange(count)] * len(inputs), read, seeds, range(count), lambda: True)


def rows(operations, **options):
    """For each field, its rows in order. There must be no bad sample."""
    result = process(operations, **options)
    assert result.bad == {}
    assert all(value.flags.c_contiguous for column in result.values for value in column.values())
    return [[column[row] for row in sorted(column)] for column in result.values]


def one(operations, image, **options):
    return rows(operations, image=[image], **options)[0][0]


def _field(name, value, schema):
    if isinstance(value, bytes):
        return Field(name=name, kind=Field.IMAGE)
    return Field(name=name, kind=Field.ARRAY, dtype=value.dtype.name, shape=value.shape, **schema)
