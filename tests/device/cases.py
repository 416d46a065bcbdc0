"""Batches and options on which the GPU path must give the CPU path's bits."""

import numpy as np

from shardfeed.transforms.normalize import Normalize

_random = np.random.default_rng(0)
PLANAR = _random.integers(0, 256, (4, 3, 17, 19), dtype=np.uint8)
INTERLEAVED = _random.integers(0, 256, (4, 17, 19, 3), dtype=np.uint8).transpose(0, 3, 1, 2)
SHAPES = np.array([[3, 17, 19], [3, 1, 19], [3, 17, 2], [3, 5, 6]])
REALS = np.append(_random.normal(size=60) * 300, [np.inf, 1e30, 1 + 2**-8, 1 + 2**-11 + 2**-40]).reshape(8, 8)
IMAGENET = {"normalize": {"x": Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))}}
PADDED = IMAGENET | {"pad_values": {"x": -2.5}}

# name: (arguments of batch_of, options of the delivery)
CASES = {
    "layout alone": ({"x": INTERLEAVED}, {}),
    "planar": ({"x": PLANAR}, IMAGENET),
    "interleaved": ({"x": INTERLEAVED}, IMAGENET),
    "float16": ({"x": INTERLEAVED}, IMAGENET | {"cast": {"x": "float16"}}),
    "padded": ({"x": INTERLEAVED, "shapes": {"x": SHAPES}}, PADDED),
    "padded on the left": ({"x": PLANAR, "shapes": {"x": SHAPES}, "left": True}, PADDED),
    "no channel axis": ({"x": PLANAR[:, 0], "shapes": {"x": SHAPES[:, 1:]}}, {"normalize": {"x": Normalize(0.1, 0.3)}}),
    "tokens widened": ({"x": PLANAR.reshape(4, -1).astype(np.uint16) * 257}, {"cast": {"x": "int64"}}),
    "narrowed": ({"x": np.arange(5)}, {"cast": {"x": "uint8"}}),
    "doubles": ({"x": REALS}, {"cast": {"x": "float16"}}),
    "halves": ({"x": REALS[:7].astype(np.float16)}, {"cast": {"x": "float32"}}),
    "reversed": ({"x": PLANAR[::-1, :, ::2]}, {}),
    "five dimensions": ({"x": PLANAR.reshape(2, 2, 3, 17, 19).swapaxes(1, 3)}, {}),
    "more rows than a grid has": ({"x": np.arange(66_000).astype(np.uint8)}, {}),
    "empty": ({"x": np.zeros((3, 0), np.int32)}, {}),
}
