"""Shapes, layouts and error bounds for the tests of matrix products."""

import math

import numpy as np
import pytest

import plait as pl
from support import assert_rounded_from, host, numpy_dtype, widened

# M, N and K: a few rows, one tile and several, each whole and with odd edges.
SHAPES = [
    (1, 256, 512),
    (1, 131, 4311),
    (3, 1000, 1029),
    (16, 384, 1024),
    (17, 129, 259),
    (64, 256, 128),
    (130, 257, 2183),
    (300, 384, 640),
    (1100, 263, 131),
    (40, 1, 77),
    (5, 7, 3),
]
shapes = pytest.mark.parametrize(("m", "n", "k"), SHAPES)
EMPTY_SHAPES = [(0, 20, 8), (5, 0, 8), (5, 20, 0)]


def _inside(x, step, margin):
    sizes = [abs(step) * size + margin for size in x.shape[-2:]]
    buffer = pl.empty((*x.shape[:-2], *sizes), dtype=x.dtype, device=x.device)
    view = buffer[..., margin:, margin:][..., ::step, ::step]
    view[...] = x
    return view


# The same matrices, lying differently in memory among poison.
LAYOUTS = {
    "contiguous": lambda x: x.copy(),
    "transposed": lambda x: x.mT.copy().mT,
    "padded": lambda x: _inside(x, 1, 16),
    "unaligned": lambda x: _inside(x, 1, 1),
    "unaligned and transposed": lambda x: _inside(x.mT, 1, 1).mT,
    "strided and reversed": lambda x: _inside(x, -2, 1),
}


def exact(x):
    """The values of a tensor, as float64."""
    return widened(host(x)) * 1.0


def draw(rng, shape, dtype, device):
    """Normal numbers, or the whole range of int8."""
    values = rng.integers(-128, 128, shape) if dtype == pl.int8 else rng.normal(size=shape)
    return pl.asarray(np.asarray(values).astype(numpy_dtype(dtype)), device=device, copy=True)


def draw_small(rng, shape, dtype, device):
    """Integers so small that every device adds their products exactly."""
    return pl.asarray(rng.integers(-2, 3, shape), device=device).astype(dtype)


def roundings(terms, dtype, device, fast_accumulation=False):
    """The error of a sum, in float32 roundings of the sum of its terms' magnitudes."""
    in_float32 = 4 + math.sqrt(terms)
    if dtype not in (pl.float8_e4m3fn, pl.float8_e5m2) or not device.startswith("cuda"):
        return in_float32
    # FP8 units keep 13 bits in place of 23, through 128 terms or through all.
    return in_float32 + 2**10 * math.sqrt(terms if fast_accumulation else min(terms, 128))


def assert_product(y, a, b, ulps, bias=0):
    """y is a @ b + bias, of float64 arrays, but for `ulps` from `roundings` and its own dtype."""
    with np.errstate(invalid="ignore"):
        assert_rounded_from(y, a @ b + bias, ulps, np.abs(a) @ np.abs(b) + np.abs(bias))


def relative_error(x, expected):
    return np.linalg.norm(exact(x) - expected) / np.linalg.norm(expected)
