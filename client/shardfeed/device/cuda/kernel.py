"""The one CUDA kernel: it reads a field at any strides, and normalizes, casts and lays it out in C order.

Its arithmetic is the host's (normalize.py and casts.py), rounding for rounding, so the two give equal bits.
"""

from __future__ import annotations

from string import Template
from typing import Any

import numpy as np

from shardfeed.arrays import Array

NAME = "shardfeed_unpack"
_THREADS = 256
_MAX_GRID = 65_535

_C_TYPES = {
    "bool": "bool",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "float16": "__half",
    "bfloat16": "unsigned short",
    "float32": "float",
    "float64": "double",
}
_STORES = {"float16": "__double2half((double)value)", "bfloat16": "to_bfloat16((float)value)"}

_SOURCE = Template("""
#include <cuda_fp16.h>
$constants

__device__ inline unsigned short to_bfloat16(float value) {
    unsigned bits = __float_as_uint(value);
    return value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Strides count elements. `sizes` is null, or each row's dimensions before padding, ending in height and width.
extern "C" __global__ void $name(
    const $source* source, $target* target, const long long* sizes,
    long long rows, unsigned channels, unsigned height, unsigned width,
    long long row_stride, long long channel_stride, long long y_stride, long long x_stride,
    int dimensions, int left, float pad_value
) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x, count = channels * height * width;
    if (at >= count) return;
    unsigned x = at % width, y = at / width % height, channel = at / width / height;
    for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
        $source stored = source[row * row_stride + channel * channel_stride + y * y_stride + x * x_stride];
        $compute
        target[row * count + at] = $store;
    }
}
""")

# The intrinsics keep the compiler from fusing the multiply and the add, which would round once and not twice.
_NORMALIZE = Template("""
        float value = __fadd_rn(
            __fmul_rn((float)$load, __uint_as_float(MULTIPLY[channel])), __uint_as_float(ADD[channel]));
        if (sizes) {
            const long long* size = sizes + (row + 1) * dimensions - 2;
            if ((left ? height - 1 - y : y) >= size[0] || (left ? width - 1 - x : x) >= size[1]) value = pad_value;
        }
""")


def source_code(source: str, target: str, coefficients: tuple[Array, Array] | None = None) -> str:
    """The kernel for these dtypes. Normalize's coefficients are compiled in, by their bits."""
    load = "__half2float(stored)" if source == "float16" else "stored"
    constants, compute = "", f"auto value = {load};"
    if coefficients:
        compute = _NORMALIZE.substitute(load=load)
        constants = "\n".join(
            f"__constant__ unsigned {name}[] = {{{', '.join(map(hex, values.view(np.uint32).tolist()))}}};"
            for name, values in zip(("MULTIPLY", "ADD"), coefficients, strict=True)
        )
    # Only a double needs the slow conversion: every other value that a half can hold is exact as a float.
    store = _STORES.get(target, f"({_C_TYPES[target]})value")
    if target == "float16" and (coefficients or source != "float64"):
        store = "__float2half_rn((float)value)"
    return _SOURCE.substitute(
        name=NAME, source=_C_TYPES[source], target=_C_TYPES[target], constants=constants, compute=compute, store=store
    )


def launch(kernel: Any, layout: Array, source: int, target: int, sizes: int, pad_value: float, left: bool) -> None:
    """Queues the kernel on the current stream. `layout` is the host's array, of which `source` is a copy."""
    dimensions = layout.ndim - 1
    if layout.ndim > 4:
        layout = layout.reshape(len(layout), -1)  # These were staged in C order.
    while layout.ndim < 4:
        layout = layout[:, None]
    rows, *row_shape = layout.shape
    kernel(
        (-(-(layout.size // rows) // _THREADS), min(rows, _MAX_GRID)),
        (_THREADS,),
        (
            *(np.uint64(address) for address in (source, target, sizes)),
            np.int64(rows),
            *(np.uint32(size) for size in row_shape),
            *(np.int64(stride // layout.itemsize) for stride in layout.strides),
            np.int32(dimensions),
            np.int32(left),
            np.float32(pad_value),
        ),
    )
