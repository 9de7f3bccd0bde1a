"""Seeded weights in each compressed format, with their values by the format's own definition."""

import gguf
import numpy as np
import scipy.special

import plait as pl
from support import host, numpy_dtype, widened

# Where a block of each GGUF type has a `float16` scale or minimum.
GGUF_HALVES = {
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q8_0": [0],
    "q2_k": [80, 82],
    "q3_k": [108],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
    "iq4_nl": [0],
    "iq4_xs": [0],
    "mxfp4": [],
}


def gguf_values(name, blocks):
    """What the `gguf` package makes of bytes [..., blocks, bytes]."""
    rows = blocks.reshape(*blocks.shape[:-2], -1)
    with np.errstate(all="ignore"):
        return gguf.quants.dequantize(rows, gguf.GGMLQuantizationType[name.upper()])


class Gguf:
    """`draw` gives a block tensor."""

    def __init__(self, name):
        self.name, self.dtype = name, getattr(pl.quant, name)
        self.block, self.bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]

    def random_bytes(self, rng, shape):
        return rng.integers(0, 256, (*shape[:-1], shape[-1] // self.block, self.bytes), np.uint8)

    def draw(self, rng, shape, device):
        blocks = self.random_bytes(rng, shape)
        each = (*blocks.shape[:-1], 1)

        def set_scales(size):
            for byte in GGUF_HALVES[self.name]:
                halves = size * rng.uniform(0.5, 1.5, each) * rng.choice([-1, 1], each)
                blocks[..., byte : byte + 2] = halves.astype(np.float16).view(np.uint8)

        if self.name == "mxfp4":
            blocks[..., :1] = rng.integers(120, 123, each)
        else:
            set_scales(1)
            set_scales(0.05 / gguf_values(self.name, blocks).std())
        weight = pl.from_blocks(pl.asarray(blocks, device=device, copy=True), self.dtype)
        return weight, gguf_values(self.name, blocks)


class NormalFloat:
    """A user's dtype: 64 nibbles into a table of a normal's quantiles, then a `float32` scale."""

    name, block, bytes = "nf4", 64, 36
    table = scipy.special.ndtri(np.linspace(0.03, 0.97, 16)).astype(np.float32)
    layout = pl.BlockLayout(
        codes=pl.BlockNumbers([pl.BitField(byte=0, bits=4)], "table"),
        scale=pl.BlockNumbers([pl.BitField(byte=32, bits=32)], "float32"),
        table=table.tolist(),
    )
    dtype = pl.register_dtype("test_nf4", block, bytes, layout=layout)

    def draw(self, rng, shape, device):
        codes = rng.integers(0, 16, (*shape[:-1], shape[-1] // 64, 64), np.uint8)
        scales = rng.uniform(0.02, 0.08, (*codes.shape[:-1], 1)).astype(np.float32)
        blocks = np.concat([codes[..., ::2] | codes[..., 1::2] << 4, scales.view(np.uint8)], -1)
        weight = pl.from_blocks(pl.asarray(blocks, device=device), self.dtype)
        return weight, (scales * self.table[codes]).reshape(shape)


def on(device, *arrays):
    return [None if x is None else pl.asarray(x, device=device, copy=True) for x in arrays]


def draw_scales(rng, shape, size, dtype):
    return (size * rng.uniform(0.5, 1.5, shape)).astype(numpy_dtype(dtype))


def for_each(numbers, group):
    return np.repeat(numbers.astype(np.float32), group, axis=-1)


class Groups:
    """For `from_groups`. A group of 0 is a whole row, and `zeros` is a dtype or one number."""

    def __init__(self, bits, group, scales, zeros):
        self.name = f"int{bits}_in_{group or 'rows'}"
        self.bits, self.group, self.scales, self.zeros = bits, group, scales, zeros
        self.block = group or 16
        header = scales.itemsize + getattr(zeros, "itemsize", 0)
        self.bytes = self.block * bits / 8 + (header if group else 0)

    def draw(self, rng, shape, device):
        group, count = self.group or shape[-1], 2**self.bits
        each = (*shape[:-1], shape[-1] // group)
        codes = rng.integers(0, count, shape, np.uint8)
        scales = draw_scales(rng, each, 0.15 / count, self.scales)
        if isinstance(self.zeros, pl.DType):
            zeros = rng.uniform(0.2 * count, 0.8 * count, each).astype(numpy_dtype(self.zeros))
            [given], zeros = on(device, zeros), for_each(zeros, group)
        else:
            given, zeros = self.zeros, np.float32(self.zeros)
        weight = pl.quant.from_groups(*on(device, codes, scales), given, self.bits)
        return weight, for_each(scales, group) * (codes - zeros)


class Scaled:
    """For `from_scaled`, with a `float32` scale for each group of a row."""

    def __init__(self, dtype, group):
        self.name, self.dtype, self.group = f"{dtype}_in_{group or 'rows'}_scaled", dtype, group
        self.block = group or 16
        self.bytes = self.block + (4 if group else 0)

    def draw(self, rng, shape, device):
        group = self.group or shape[-1]
        q = np.clip(40 * rng.standard_normal(shape), -128, 127).astype(numpy_dtype(self.dtype))
        q[..., 1] = (0.01 * rng.standard_normal(shape[:-1])).astype(q.dtype)  # E4M3's subnormals.
        scales = draw_scales(rng, (*shape[:-1], shape[-1] // group), 0.001, pl.float32)
        weight = pl.quant.from_scaled(*on(device, q, scales), (1, group))
        return weight, for_each(scales, group) * q.astype(np.float32)


def e2m1(pairs):
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
    codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], -1)
    return np.concat([magnitudes, -magnitudes])[codes]


class Nvfp4:
    name, block, bytes = "nvfp4", 16, 9

    def draw(self, rng, shape, device):
        pairs = rng.integers(0, 256, (*shape[:-1], shape[-1] // 2), np.uint8)
        scales = draw_scales(rng, (*shape[:-1], shape[-1] // 16), 200, pl.float8_e4m3fn)
        whole = np.asarray(draw_scales(rng, shape[:-2], 1e-4, pl.float32))
        weight = pl.quant.from_nvfp4(*on(device, pairs, scales, whole))
        return weight, e2m1(pairs) * (for_each(scales, 16) * whole[..., None, None])


GGUF = [Gguf(name) for name in GGUF_HALVES]
FORMATS = [
    *GGUF,
    NormalFloat(),
    Nvfp4(),
    Groups(4, 128, pl.float16, pl.uint8),
    Groups(4, 64, pl.float32, pl.float32),
    Groups(4, 48, pl.bfloat16, 8),
    Groups(4, 0, pl.float16, pl.int8),
    Groups(3, 64, pl.float16, pl.float16),
    Groups(2, 16, pl.bfloat16, pl.bfloat16),
    Groups(1, 32, pl.float16, pl.float16),
    Groups(8, 128, pl.float16, pl.uint8),
    Groups(8, 0, pl.float32, 0),
    Scaled(pl.float8_e4m3fn, 128),
    Scaled(pl.float8_e5m2, 0),
    Scaled(pl.int8, 0),
]
BY_NAME = {format.name: format for format in FORMATS}


def packed(weight):
    return weight if isinstance(weight, pl.nn.PackedWeight) else pl.nn.pack(weight)


def normal(rng, shape, dtype, device):
    return pl.asarray(rng.standard_normal(shape, np.float32), dtype=dtype, device=device)


def exact(x):
    return widened(host(x))


def assert_near(y, expected, dtype, case=None):
    """Within 1% of the norm. A row or column of many elements may not hide in the rest."""
    assert (y.shape, y.dtype) == (expected.shape, dtype), case
    error = np.abs(exact(y) - expected)
    size = np.sqrt(np.mean(expected**2))
    assert np.sqrt(np.mean(error**2)) <= 0.01 * size, case
    assert error.max() <= 0.1 * size, case
