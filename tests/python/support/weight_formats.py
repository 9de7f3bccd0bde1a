"""Seeded weights in each compressed format, with their values by the format's own definition."""

import gguf
import numpy as np
import scipy.special

import plait as pl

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


GGUF = [Gguf(name) for name in GGUF_HALVES]
FORMATS = [*GGUF, NormalFloat()]
BY_NAME = {format.name: format for format in FORMATS}


def packed(weight):
    return weight if isinstance(weight, pl.nn.PackedWeight) else pl.nn.pack(weight)
