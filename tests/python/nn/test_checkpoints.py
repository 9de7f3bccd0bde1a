"""Weights from quantized checkpoints, against the formats' definitions in NumPy."""

import numpy as np
import pytest

import plait as pl
from support import assert_equal, host
from support.weight_formats import assert_near, draw_scales, e2m1, for_each, on


def words_of(numbers, bits):
    """Numbers along the last axis as one stream of bits, lowest first, cut into `int32`."""
    stream = np.unpackbits(numbers[..., None], axis=-1, count=bits, bitorder="little")
    packed = np.packbits(stream.reshape(*numbers.shape[:-1], -1), axis=-1, bitorder="little")
    return np.ascontiguousarray(packed).view(np.int32)


def draw_integers(rng, shape, groups, bits):
    """Codes [..., in, out], and zeros and scales [..., groups, out]."""
    each = (*shape[:-2], groups, shape[-1])
    codes, zeros = (rng.integers(0, 2**bits, size, np.uint8) for size in (shape, each))
    return codes, zeros, draw_scales(rng, each, 0.1 / 2**bits, pl.float16)


def gptq(rng, shape, g_idx, bits):
    """The stored tensors, and the weight [..., out, in]."""
    codes, zeros, scales = draw_integers(rng, shape, g_idx.max() + 1, bits)
    chosen = np.broadcast_to(g_idx[..., None], shape)
    zero, scale = (np.take_along_axis(x.astype(np.float32), chosen, -2) for x in (zeros, scales))
    stored = words_of(codes.mT, bits).mT, words_of(zeros, bits), scales
    return stored, (scale * (codes - (zero + 1))).mT


def assert_acts_as(weight, values, rng):
    """In its values, its products and their gradients."""
    device = weight.device
    assert_equal(weight.astype(pl.float32), values)
    x = rng.standard_normal((5, values.shape[-1]), np.float32)
    if values.ndim == 2:
        assert_equal(pl.nn.embedding(*on(device, np.array([-1, 0])), weight), values[[-1, 0]])
        y, pullback = pl.vjp(lambda x: pl.nn.linear(x, weight)[:, None], *on(device, x))
        chosen = np.broadcast_to(values, (5, 1, *values.shape))
    else:
        ids = rng.integers(0, len(values), (5, 2))
        y, pullback = pl.vjp(
            lambda x: pl.nn.expert_linear(x, weight, *on(device, ids)), *on(device, x)
        )
        chosen = values[ids]
    assert_near(y, np.einsum("ti,tjoi->tjo", x, chosen), pl.float32)
    assert_near(pullback(y)[0], np.einsum("tjo,tjoi->ti", host(y), chosen), pl.float32)


@pytest.mark.parametrize(
    ("bits", "width", "group"),
    [(2, 64, 32), (3, 192, 64), (4, 256, 128), (8, 96, 96), (4, 576, 128), (4, 328, 128)],
)
def test_gptq(bits, width, group, device, rng):
    g_idx = np.arange(width, dtype=np.int32) // group
    stored, values = gptq(rng, (width, 32), g_idx, bits)
    weight = pl.quant.from_gptq(*on(device, *stored), bits=bits)
    assert_acts_as(weight, values, rng)
    told = pl.quant.from_gptq(*on(device, *stored, g_idx), bits)
    assert told.nbytes == weight.nbytes
    assert_equal(told.astype(pl.float32), values)


@pytest.mark.parametrize("order", ["shuffled", "uneven", "shared", "for each expert"])
def test_gptq_with_groups_in_any_order(order, device, rng):
    in_order = np.arange(320) // 128
    experts, g_idx = {
        "shuffled": ((), rng.permutation(in_order)),
        "uneven": ((), rng.choice([0, 1, 1, 1, 4], 320)),
        "shared": ((3,), rng.permutation(in_order)),
        "for each expert": ((3,), np.stack([in_order, in_order[::-1], rng.integers(0, 3, 320)])),
    }[order]
    stored, values = gptq(rng, (*experts, 320, 32), g_idx, 4)
    assert_acts_as(pl.quant.from_gptq(*on(device, *stored, g_idx)), values, rng)


@pytest.mark.parametrize("width", [576, 1024])
def test_gptq_takes_about_the_checkpoints_bytes(width, device, rng):
    g_idx = np.arange(width, dtype=np.int32) // 128
    for order in (g_idx, rng.permutation(g_idx)):
        stored = (*gptq(rng, (width, 1024), order, 4)[0], order)
        weight = pl.quant.from_gptq(*on(device, *stored))
        assert weight.nbytes <= 1.1 * sum(x.nbytes for x in stored)


@pytest.mark.parametrize("experts", [(), (3,)])
def test_awq(experts, device, rng):
    codes, zeros, scales = draw_integers(rng, (*experts, 256, 32), 2, 4)
    columns = np.arange(32).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
    stored = words_of(codes[..., columns], 4), words_of(zeros[..., columns], 4), scales
    values = for_each(scales.mT, 128) * (codes.mT - for_each(zeros.mT, 128))
    assert_acts_as(pl.quant.from_awq(*on(device, *stored)), values, rng)


@pytest.mark.parametrize("experts", [(), (3,)])
def test_mxfp4(experts, device, rng):
    pairs = rng.integers(0, 256, (*experts, 32, 48), np.uint8)
    scales = rng.integers(120, 124, (*experts, 32, 3), np.uint8)
    values = np.ldexp(e2m1(pairs), np.repeat(scales.astype(int) - 127, 32, -1))
    for blocks in (pairs, pairs.reshape(*scales.shape, 16)):
        assert_acts_as(pl.quant.from_mxfp4(*on(device, blocks, scales)), values, rng)


def test_nvfp4(device, rng):
    pairs = rng.integers(0, 256, (32, 24), np.uint8)
    scales = draw_scales(rng, (32, 3), 100, pl.float8_e4m3fn)
    values = e2m1(pairs) * (for_each(scales, 16) * np.float32(3e-4))
    assert_acts_as(pl.quant.from_nvfp4(*on(device, pairs, scales), 3e-4), values, rng)


@pytest.mark.parametrize("block", [None, (1, -1), (-1, 1), (16, 64), (2, 8, 24)], ids=str)
def test_what_quantize_returns(block, device, rng):
    shape = (3, 37, 100) if block and len(block) == 3 else (37, 160)
    [w] = on(device, rng.standard_normal(shape, np.float32))
    q, scale = pl.quant.quantize(w, pl.float8_e4m3fn, block)
    values = host(pl.quant.dequantize(q, scale, pl.float32, block))
    assert_acts_as(pl.quant.from_scaled(q, scale, block), values, rng)
    if block in [(1, -1), (-1, 1)]:
        assert_equal(pl.quant.from_scaled(q, scale).astype(pl.float32), values)


@pytest.mark.parametrize(("bits", "width", "group"), [(4, 72, 24), (3, 15, 5), (1, 1001, 1001)])
def test_groups_of_any_size(bits, width, group, device, rng):
    codes = rng.integers(0, 2**bits, (32, width), np.uint8)
    scales = draw_scales(rng, (32, width // group), 0.01, pl.float32)
    weight = pl.quant.from_groups(*on(device, codes, scales), 0.5, bits)
    assert_acts_as(weight, for_each(scales, group) * (codes - np.float32(0.5)), rng)


@pytest.mark.parametrize(("out", "width"), [(0, 32), (8, 0)])
def test_empty_checkpoints(out, width, device):
    def z(dtype, *shape):
        return pl.zeros(shape, dtype=dtype, device=device)

    q, groups = pl.quant, width // 32
    zeros, scales = z(pl.int32, groups, out // 8), z(pl.float16, groups, out)
    for weight in [
        q.from_gptq(z(pl.int32, width // 8, out), zeros, scales, z(pl.int32, width)),
        q.from_awq(z(pl.int32, width, out // 8), zeros, scales),
        q.from_mxfp4(z(pl.uint8, out, groups, 16), z(pl.uint8, out, groups)),
        q.from_nvfp4(z(pl.uint8, out, width // 2), z(pl.float8_e4m3fn, out, width // 16), 1.0),
        q.from_scaled(z(pl.int8, out, width), 1.0),
        q.from_groups(z(pl.uint8, out, width), scales.T),
    ]:
        assert_equal(pl.nn.linear(z(pl.float32, 2, width), weight), np.zeros((2, out)))


def test_errors(device):
    def z(dtype, *shape):
        return pl.zeros(shape, dtype=dtype, device=device)

    q = pl.quant
    words, zeros, scales = z(pl.int32, 8, 32), z(pl.int32, 2, 4), z(pl.float16, 2, 32)
    codes, fp8 = z(pl.uint8, 2, 64), z(pl.float8_e4m3fn, 2, 8)
    for error, call, message in [
        (ValueError, lambda: q.from_gptq(words, zeros, scales, bits=5), "from_gptq: bits is 5"),
        (ValueError, lambda: q.from_gptq(words, zeros, scales, bits=8), r"qzeros .* \[2, 8\]"),
        (ValueError, lambda: q.from_gptq(words, zeros[:, :3], scales, bits=3), "in threes"),
        (ValueError, lambda: q.from_gptq(words, zeros, scales.T), "scales is"),
        (ValueError, lambda: q.from_gptq(words[0], zeros, scales), "qweight .* 2 axes"),
        (TypeError, lambda: q.from_gptq(scales, zeros, scales), "qweight must be int32"),
        (TypeError, lambda: q.from_gptq(words, zeros, words), "scales must be floating"),
        (ValueError, lambda: q.from_gptq(words, zeros, scales, words[0]), r"g_idx .* \[64\]"),
        (ValueError, lambda: q.from_gptq(words, zeros, scales, codes[0] + 2), "g_idx has 2"),
        (ValueError, lambda: q.from_awq(words, zeros, scales), r"from_awq: scales .* \[2, 256\]"),
        (ValueError, lambda: q.from_mxfp4(codes, codes[:, :3]), r"blocks .* \[2, 3, 16\]"),
        (TypeError, lambda: q.from_mxfp4(codes, fp8), "scales must be uint8"),
        (ValueError, lambda: q.from_nvfp4(codes[:, :32], fp8, 1.0), r"scales .* \[2, 4\]"),
        (ValueError, lambda: q.from_nvfp4(codes, fp8, scales), "global_scale is"),
        (TypeError, lambda: q.from_nvfp4(codes, scales, 1.0), "must be float8_e4m3fn"),
        (TypeError, lambda: q.from_scaled(scales, 1.0), "from_scaled: q must be"),
        (ValueError, lambda: q.from_scaled(fp8, scales[:, :2]), "give the block"),
        (ValueError, lambda: q.from_groups(codes, scales[:, :3]), "3 groups do not divide 64"),
        (ValueError, lambda: q.from_groups(codes, scales, scales[:1]), "zeros is"),
        (ValueError, lambda: q.from_groups(codes, scales, bits=5), "bits is 5"),
        (TypeError, lambda: q.from_groups(words, scales), "codes must be uint8"),
    ]:
        with pytest.raises(error, match=message):
            call()
    with pytest.raises(ValueError, match="from_groups: a code does not fit"):
        host(q.from_groups(codes + 16, scales).astype(pl.float32))
