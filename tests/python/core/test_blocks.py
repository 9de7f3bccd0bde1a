"""Decoding block dtypes, and describing one's own."""

import functools
import pickle

import numpy as np
import pytest

import plait as pl
from support import assert_equal, host, keeps_subnormals, numpy_dtype
from support.weight_formats import BY_NAME, GGUF, assert_near, exact, gguf_values, normal


@pytest.mark.parametrize("format", GGUF, ids=lambda format: format.name)
def test_any_bytes_decode_as_in_the_gguf_package(format, device, rng):
    blocks = format.random_bytes(rng, (2, 150, 2 * format.block))
    blocks[0, :4, 0, 0] = [0, 1, 2, 255]  # The ends of MXFP4's scales.
    x = pl.from_blocks(pl.asarray(blocks, device=device), format.dtype)
    assert x.dtype is format.dtype
    assert_equal(pl.to_blocks(x), blocks)
    expected = gguf_values(format.name, blocks)
    if keeps_subnormals(device):
        assert_equal(x.astype(pl.float32), expected)
        assert_equal(
            x[1, ::-3, format.block :].astype(pl.float32), expected[1, ::-3, format.block :]
        )
    else:
        np.testing.assert_allclose(host(x.astype(pl.float32)), expected, rtol=0, atol=2e-37)


def test_the_dtypes_have_names(device):
    assert repr(pl.quant.q4_k) == "plait.quant.q4_k"
    x = pl.ones((2, 32), device=device).astype(pl.quant.q8_0)
    again = pickle.loads(pickle.dumps(x))
    assert (again.dtype, again.device, again.tobytes()) == (x.dtype, x.device, x.tobytes())


def test_compiled_functions_take_write_and_return_block_tensors(device, rng):
    @pl.compile
    def f(w):
        w[0] = w[1]
        return w.astype(pl.float32), w[2:], w.copy()

    # The bytes of the first two have one shape.
    for name, start in [("q4_0", 0), ("iq4_nl", 0), ("q4_0", 32), ("q4_0", 0)]:
        weight, values = BY_NAME[name].draw(rng, (3, 96), device)
        part = values[:, start : start + 64]
        part[0] = part[1]
        decoded, view, copied = f(weight[:, start : start + 64])
        assert_equal(decoded, part)
        assert_equal(view.astype(pl.float32), part[2:])
        assert_equal(copied.astype(pl.float32), part)
        assert_equal(weight.astype(pl.float32), values)


@functools.cache
def odd_dtype():
    """Six signed codes of 3 bits, whose fields end in the middle of a byte; then a gap, a
    `bfloat16` scale whose high byte comes first, and an integer that is added."""
    field = pl.BitField
    layout = pl.BlockLayout(
        codes=pl.BlockNumbers([field(0, 2), field(2, 1, run=2, shift=3)], "signed_integer"),
        scale=pl.BlockNumbers([field(6), field(5)], "bfloat16"),
        minimum=pl.BlockNumbers([field(1, 4, shift=4)], offset=3),
        minimum_rule="added",
    )
    return pl.register_dtype("test_odd", 6, 7, layout=layout)


def test_a_layout_of_ones_own(device, rng):
    blocks = rng.integers(0, 256, (40, 3, 7), np.uint8)
    blocks[..., 5] = 0x3E
    j = np.arange(6)
    low, high = blocks[..., j // 4] >> j % 4 * 2 & 3, blocks[..., 2 + j % 2] >> 3 + j // 2 & 1
    scales = blocks[..., [6, 5]].copy().view(numpy_dtype(pl.bfloat16)).astype(np.float32)
    values = scales * (low - 4 * high).astype(np.float32) + (
        (blocks[..., 1:2] >> 4) - np.float32(3)
    )
    weight = pl.from_blocks(pl.asarray(blocks, device=device), odd_dtype())
    assert repr(weight.dtype) == "plait.DType('test_odd')"
    assert_equal(weight.astype(pl.float32), values.reshape(40, 18))
    x = normal(rng, (3, 18), pl.float32, device)
    assert_near(pl.nn.linear(x, pl.nn.pack(weight)), exact(x) @ values.reshape(40, 18).T, x.dtype)


def test_wrong_layouts():
    field, numbers = pl.BitField, pl.BlockNumbers
    nibbles, half = numbers([field(2, 4)]), numbers([field(0, 16)], "float16")
    for layout, message in [
        (None, "a layout or else encode and decode"),
        (pl.BlockLayout(numbers([field(3, 4)]), half), "codes .* outside the block's 18 bytes"),
        (pl.BlockLayout(nibbles, numbers([field(0)], "float16")), "scale .* does not take 8 bits"),
        (pl.BlockLayout(nibbles, half, group=5), "group of 5 does not divide"),
    ]:
        with pytest.raises(ValueError, match=f"register_dtype: .*{message}"):
            pl.register_dtype("test_wrong", 32, 18, layout=layout)
    with pytest.raises(ValueError, match='encoding is "half"'):
        numbers([], "half")
    with pytest.raises(ValueError, match="at most 16"):
        pl.BlockLayout(nibbles, half, table=range(17))
