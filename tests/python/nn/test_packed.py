"""The kernels of packed weights: each format is packed, unpacked and multiplied on each device.

A format meets only some of the sizes and dtypes, in turn, so that together they cover all of them.
"""

import itertools

import numpy as np
import pytest

import plait as pl
from support import assert_equal, host
from support.weight_formats import BY_NAME, FORMATS, assert_near, exact, normal, packed

ROWS = [1, 3, 8, 17, 70, 300]
OUTS = [37, 1, 131, 64, 259]
WIDTHS = [576, 32, 2880]
DTYPES = [pl.float32, pl.bfloat16, pl.float16]
VIEWS = [
    lambda x: x,
    lambda x: pl.concat([x[..., :1], x], axis=-1)[..., 1:],
    lambda x: x.mT.contiguous().mT,
    lambda x: pl.flip(pl.flip(x).contiguous()),
]
ACTIVATIONS = {None: lambda z: z, "relu": lambda z: np.maximum(z, 0), "tanh": np.tanh}

formats = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)


def some_formats(*names):
    return pytest.mark.parametrize("format", [BY_NAME[name] for name in names], ids=names)


def turns(format, device, cpu, webgpu):
    """Numbers that choose a format's cases. A GPU takes about a second to compile each one."""
    count = {"cpu": cpu, "webgpu": webgpu}.get(pl.Device(device).type, -(-2 * cpu // 3))
    return range(FORMATS.index(format) * count, (FORMATS.index(format) + 1) * count)


def pick(choices, turn):
    return choices[turn % len(choices)]


def width_for(format, width):
    return -(-width // format.block) * format.block


@formats
def test_packing_keeps_the_values(format, device, rng):
    for turn in turns(format, device, cpu=3, webgpu=1):
        shape = (*pick([(), (3,)], turn), pick(OUTS, turn), width_for(format, pick(WIDTHS, turn)))
        weight, values = format.draw(rng, shape, device)
        w = packed(weight)
        assert (w.shape, w.device) == (shape, device)
        assert_equal(w.astype(pl.float32), values)
        if isinstance(weight, pl.Tensor):
            assert w.astype(weight.dtype).tobytes() == weight.tobytes()


@formats
def test_packing_adds_at_most_a_tenth(format, device, rng):
    shape = (256, width_for(format, 2880))
    weight, _ = format.draw(rng, shape, device)
    assert packed(weight).nbytes <= 1.1 * 256 * shape[1] / format.block * format.bytes


@formats
def test_linear(format, device, rng):
    for turn in turns(format, device, cpu=12, webgpu=2):
        rows, out = pick(ROWS, turn), pick(OUTS, turn)
        width = width_for(format, pick(WIDTHS, turn // 2 + turn // 6))
        dtype = pick(DTYPES, turn + turn // 6)
        out = max(out, 32 // rows)  # The bound is on a norm, which a few sums may miss by chance.
        weight, values = format.draw(rng, (out, width), device)
        x = pick(VIEWS, turn // 3)(normal(rng, (rows, width), dtype, device))
        y = pl.nn.linear(x, packed(weight))
        assert_near(y, exact(x) @ values.T, dtype, (rows, out, width, dtype))


@some_formats("q4_0", "q4_k", "q6_k", "mxfp4")
def test_epilogues(format, device, rng):
    for turn in turns(format, device, cpu=6, webgpu=1):
        rows, dtype, activation = (
            pick(ROWS, turn),
            pick(DTYPES, turn // 2),
            pick([*ACTIVATIONS], turn),
        )
        weight, values = format.draw(rng, (75, 256), device)
        x, bias = normal(rng, (1, rows, 256), dtype, device), normal(rng, 75, pl.float32, device)
        residual = normal(rng, pick([(rows, 75), (rows, 1), (75,)], turn // 2), dtype, device)
        y = pl.nn.linear(x, packed(weight), bias, activation, residual)
        expected = ACTIVATIONS[activation](exact(x) @ values.T + exact(bias)) + exact(residual)
        assert_near(y, expected, dtype, (rows, dtype, activation))


@formats
def test_experts(format, device, rng):
    for turn in turns(format, device, cpu=4, webgpu=1):
        tokens, slots = pick([(1, 2), (70, 3), (3, 4), (300, 1)], turn)
        out, dtype = pick([37, 131, 64], turn), pick(DTYPES, turn // 2)
        width = width_for(format, pick([576, 32, 576, 64, 2880], turn))
        weight, values = format.draw(rng, (6, out, width), device)
        # Expert 4 gets no row.
        ids = rng.choice([0, 1, 2, 3, 5, 5, 5, -1, -6], (tokens, slots))
        x = normal(rng, (tokens, *pick([(), (slots,)], turn // 3), width), dtype, device)
        bias, activation = normal(rng, (6, out), dtype, device), "relu"
        sums = np.einsum(
            "tji,eoi->tjeo", exact(x).reshape(tokens, -1, width), values, optimize=True
        )
        expected = np.take_along_axis(sums, ids[..., None, None], 2)[:, :, 0]
        if turn % 5 < 2:
            bias = activation = None
        else:
            expected = np.maximum(expected + exact(bias)[ids], 0)
        y = pl.nn.expert_linear(x, packed(weight), pl.asarray(ids, device=device), bias, activation)
        assert_near(y, expected, dtype, (tokens, slots, out, width, dtype, activation))


@some_formats("q4_0", "q6_k")
def test_embedding(format, device, rng):
    weight, values = format.draw(rng, (45, 512), device)
    ids = np.array([[44, 0, -1], [17, -45, 17]])
    for table in (weight, packed(weight)):
        assert_equal(pl.nn.embedding(pl.asarray(ids, device=device), table), values[ids])
    rounded = pl.nn.embedding(pl.asarray(3, dtype=pl.int32, device=device), table, dtype=pl.float16)
    assert_equal(rounded, values[3].astype(np.float16))


def test_ids_out_of_range(device, rng):
    experts, _ = BY_NAME["q4_0"].draw(rng, (3, 40, 64), device)
    for prepare, tokens, wrong in itertools.product([packed, lambda w: w], [1, 70], [3, -4]):
        ids = pl.asarray([[0]] * (tokens - 1) + [[wrong]], device=device)
        with pytest.raises(IndexError, match="expert_linear"):
            host(pl.nn.expert_linear(pl.ones((tokens, 64), device=device), prepare(experts), ids))
        with pytest.raises(IndexError, match="embedding"):
            host(pl.nn.embedding(ids * 14, prepare(experts[0])))


@some_formats("q4_0", "q4_k")
@pytest.mark.parametrize("rows", [4, 70])
def test_a_row_that_is_not_finite_spoils_only_itself(format, rows, device, rng):
    weight, values = format.draw(rng, (37, 256), device)
    x = rng.standard_normal((rows, 256), np.float32)
    x[0, 200], x[2, 5], x[3] = np.nan, -np.inf, 0
    y = pl.nn.linear(pl.asarray(x, device=device), packed(weight))
    assert not np.isfinite(host(y)[[0, 2]]).any()
    assert not host(y)[3].any()
    assert_near(y[1], x[1] @ values.T, pl.float32)


@some_formats("q8_0", "mxfp4")
@pytest.mark.parametrize("size", [1e-20, 1e20])
def test_activations_beyond_the_range_of_float16(format, size, device, rng):
    weight, values = format.draw(rng, (37, 64), device)
    for rows in (1, 70):
        x = normal(rng, (rows, 64), pl.float32, device) * size
        assert_near(pl.nn.linear(x, packed(weight)), exact(x) @ values.T, pl.float32)


@pytest.mark.parametrize("rows", [1, 70])
def test_compiling_fuses_what_follows_a_product(rows, device, rng):
    gate, up = (packed(BY_NAME[n].draw(rng, (75, 256), device)[0]) for n in ("q4_k", "q8_0"))

    def layer(x, residual):
        y = pl.tanh(pl.nn.linear(x, gate)) * pl.nn.linear(x, up)
        return y, y.astype(pl.bfloat16) + residual

    compiled = pl.compile(layer)
    for _ in range(3):
        x, residual = (normal(rng, (rows, n), pl.float32, device) for n in (256, 75))
        for actual, eager in zip(compiled(x, residual), layer(x, residual), strict=True):
            assert_near(actual, exact(eager), pl.float32)
    steps = compiled.explain()
    assert steps.count("FusedMatmul") == 2, steps
    assert "Map" not in steps, steps
