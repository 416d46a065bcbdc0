"""Whether a contestant delivered what the workload holds. Nothing here reads the files that it read."""

import io

import numpy as np
from PIL import Image

from benchmarks.workloads import MAX_LENGTH, PINNED, SIDE, Workload, lengths

# Decoders and filters differ from Pillow's by less than this, in mean levels. No antialiasing differs by more.
_PIXEL_TOLERANCE = 1.5


class WrongBatchError(Exception):
    pass


def check(workload: Workload, count: int, values: np.ndarray, labels: np.ndarray, in_tokens: bool = False) -> None:
    """`count` is what the batch was credited with: its rows, or its real tokens. A sequence's label is its length."""
    labels = labels.reshape(-1)
    _expect(len(values) == len(labels), f"{len(values)} rows have {len(labels)} labels")
    held = np.count_nonzero(values) if in_tokens else len(values)
    _expect(count == held, f"it was counted as {count}, but holds {held}")
    if workload.name == "tokens":
        ids = _sequences(workload, values, labels, packed=in_tokens)
    else:
        expected = (count, *workload.shape)
        values = values.transpose(0, 3, 1, 2) if workload.name == "jpeg" and values.shape[-1] == 3 else values
        _expect((values.shape, values.dtype) == (expected, np.uint8), f"images are {values.dtype}{values.shape}")
        ids = (_photos if workload.name == "jpeg" else _raw_images)(workload, values, labels)
    _expect(len(ids) < 10 or ids != sorted(ids), "the samples are not shuffled")


def _sequences(workload: Workload, values: np.ndarray, sizes: np.ndarray, packed: bool) -> list[int]:
    _expect(values.dtype == np.int32, f"tokens are {values.dtype}")
    real = np.arange(values.shape[1]) < sizes[:, None]
    _expect(np.array_equal(values != 0, real), "the padding is not where the lengths say")
    ids, places = np.divmod(values[real] - 1, MAX_LENGTH)
    last = places == lengths(workload.count)[ids] - 1
    follows = np.where(last[:-1], places[1:] == 0, np.diff(values[real]) == 1)
    _expect(follows.all(), "a sequence has wrong or missing tokens")
    if not packed:
        _expect(np.array_equal(lengths(workload.count)[values[:, 0] // MAX_LENGTH], sizes), "a row is not one sample")
        _expect(values.shape[1] == sizes.max(), "the batch is wider than its longest row")
    return ids[places == 0].tolist()


def _raw_images(workload: Workload, values: np.ndarray, labels: np.ndarray) -> list[int]:
    rows = [image.tobytes() for image in values]
    ids = [int.from_bytes(row[:4], "little") for row in rows]
    for id, row, label in zip(ids, rows, labels, strict=True):
        _expect(workload.sample(id) == (row, label), f"sample {id} has wrong pixels or a wrong label")
    return ids


def _photos(workload: Workload, values: np.ndarray, ids: np.ndarray) -> list[int]:
    _expect(0 <= ids.min() <= ids.max() < workload.count, "a label is out of range")
    if workload.crop == PINNED:
        wanted = []
        for id in ids[:16].tolist():
            with Image.open(io.BytesIO(workload.sample(id)[0])) as photo:
                wanted.append(np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR))[:, ::-1])
        error = np.abs(np.array(wanted, np.int16) - values[:16].transpose(0, 2, 3, 1)).mean()
        _expect(error < _PIXEL_TOLERANCE, f"pixels are {error:.2f} levels from Pillow's antialiased resize")
    return ids.tolist()


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise WrongBatchError(otherwise)
