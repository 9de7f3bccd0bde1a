"""What the CPU's kernels of packed weights promise beyond the other devices', and their corners."""

import numpy as np
import pytest

import plait as pl
from support import assert_equal, host, num_threads
from support.solver_checks import assert_near
from support.weight_formats import BY_NAME, GGUF_HALVES, gguf_values


def numbers(encoding="unsigned_integer", offset=0, **field):
    return pl.BlockNumbers([pl.BitField(**field)], encoding, offset)


def brain_float(byte):
    return numbers("bfloat16", byte=byte, bits=16)


def two_planes(low, high, size):
    fields = [pl.BitField(byte=4, bits=low, run=2), pl.BitField(byte=4 + size, bits=high)]
    return pl.BlockNumbers(fields, "signed_integer")


def layout(codes, **parts):
    return pl.BlockLayout(codes, brain_float(0), **parts)


# A block's size, bytes and layout.
UNUSUAL = {
    "one_bit": (16, 7, layout(numbers(byte=4, bits=1), minimum=brain_float(2))),
    "three_bits": (48, 59, layout(two_planes(1, 2, 43))),
    "six_bits": (80, 124, layout(two_planes(3, 3, 80))),
    "zero_point": (
        96,
        53,
        layout(
            numbers(byte=5, bits=4, run=3),
            minimum=numbers(byte=4, bits=3, shift=2),
            minimum_rule="zero_point",
        ),
    ),
    "long_groups": (
        1152,
        1171,
        layout(
            numbers(byte=19, offset=3),
            minimum=brain_float(2),
            group=96,
            group_scales=numbers(byte=4, bits=5, offset=7),
            group_minimums=numbers(byte=16, bits=2),
            minimum_rule="added",
        ),
    ),
    "small_table": (
        48,
        31,
        layout(
            numbers("table", byte=7, bits=4),
            group=16,
            group_scales=numbers("float8_e4m3fn", byte=4),
            table=[3 * i - 20 for i in range(16)],
        ),
    ),
    "e4m3": (48, 53, layout(numbers("float8_e4m3fn", byte=5))),
    "e5m2": (16, 21, layout(numbers("float8_e5m2", byte=5))),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_layouts(name, rng):
    size, count, described = UNUSUAL[name]
    dtype = pl.register_dtype(f"test_cpu_{name}", size, count, layout=described)
    for blocks in (1, 1100 // size | 1, 1100 // size + 2):
        stored = rng.integers(0, 256, (269, blocks, count), np.uint8)
        stored[..., [1, 3]] = 0x3C
        if name in ("small_table", "e4m3", "e5m2"):
            stored[..., 4:] &= 0xBF  # No FP8 code is then NaN or infinite.
        weight = pl.from_blocks(pl.asarray(stored), dtype)
        values, packed = host(weight.astype(pl.float32)), pl.nn.pack(weight)
        assert_equal(packed.astype(pl.float32), values)
        x = rng.standard_normal((35, blocks * size), np.float32)
        for rows in (35, 7):
            y = pl.nn.linear(pl.asarray(x[:rows]), packed)
            assert_near(y, x[:rows].astype(np.float64) @ values.T, 0.01)
        assert_equal(pl.nn.linear(pl.asarray(x[6]), packed), host(y)[6])


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "q6_k", "q8_0", "nf4"])
def test_a_row_depends_on_neither_the_others_nor_the_threads(name, rng):
    weight = pl.nn.pack(BY_NAME[name].draw(rng, (3, 93, 2304), "cpu")[0])
    x = pl.asarray(rng.standard_normal((290, 2304), np.float32))
    ids = pl.asarray(rng.choice([0, 0, 0, 1, 2], (290, 1)))
    with num_threads(1):
        many = host(pl.nn.expert_linear(x, weight, ids))
        # AMX, which rounds otherwise, takes 24 rows or more for each expert.
        expected = host(pl.nn.expert_linear(x[-71:], weight, ids[-71:]))
    with num_threads(7):
        assert_equal(pl.nn.expert_linear(x, weight, ids), many)
        for rows in (1, 2, 7, 71):
            assert_equal(pl.nn.expert_linear(x[-rows:], weight, ids[-rows:]), expected[-rows:])


@pytest.mark.parametrize("name", ["q4_0", "q5_0", "q6_k", "q8_0", "iq4_nl"])
def test_the_largest_codes_do_not_saturate(name):
    format = BY_NAME[name]
    stored = np.empty((4, 256 // format.block, format.bytes), np.uint8)
    stored[...] = np.array([0x00, 0x7F, 0x80, 0xFF])[:, None, None]
    for byte in GGUF_HALVES[name]:
        stored[..., byte : byte + 2] = np.ones(1, np.float16).view(np.uint8)
    weight = pl.from_blocks(pl.asarray(stored), format.dtype)
    x = np.array([[127], [-127]], np.float32).repeat(256, axis=1)
    expected = x.astype(np.float64) @ gguf_values(name, stored).T
    for rows in (0, 1, slice(None)):
        y = pl.nn.linear(pl.asarray(x[rows]), weight)
        np.testing.assert_allclose(host(y), expected[rows], rtol=1e-6)


@pytest.mark.parametrize("name", ["q4_k", "q8_0", "nf4"])
def test_each_row_keeps_its_accuracy_at_any_magnitude(name, rng):
    weight, values = BY_NAME[name].draw(rng, (64, 256), "cpu")
    sizes = np.array([1e-41, 1e-37, 1e-12, 1, 1e19, 2e37])[:, None]
    x = (rng.standard_normal((len(sizes), 256)) * sizes).astype(np.float32)
    for rows in (x, x.repeat(5, axis=0)):
        for row, y in zip(rows, pl.nn.linear(pl.asarray(rows), weight), strict=True):
            assert_near(y, row.astype(np.float64) @ values.T, 0.01)


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "q6_k", "q8_0"])
def test_outliers_keep_the_rounding_within_one_percent(name, rng):
    weight, values = BY_NAME[name].draw(rng, (512, 1280), "cpu")
    x = rng.standard_normal((23, 1280), np.float32)
    x[:8, 5::32] = 30
    x[8:16] **= 3
    # The worst case: all but the outliers are almost half a step, and so round to 0.
    x[16:20] = rng.choice([-0.49, 0.49], (4, 1280))
    x[16:20, ::32] = 127
    together = pl.nn.linear(pl.asarray(x), weight)
    for row, y in zip(x, together, strict=True):
        assert_near(y, row.astype(np.float64) @ values.T, 0.01)
        assert_equal(pl.nn.linear(pl.asarray(row), weight), host(y))


@pytest.mark.parametrize("size", [60, 1e3, 1e5])
def test_outliers_that_the_weights_ignore_keep_it_too(size, rng):
    dense = rng.standard_normal((512, 1024), np.float32)
    dense[:, [7, 900]] = 0
    weight = pl.asarray(dense).astype(pl.quant.q8_0)
    values = host(weight.astype(pl.float32))
    x = rng.standard_normal((5, 1024), np.float32)
    x[:, [7, 900]] = size
    for rows in (x[0], x):
        assert_near(
            pl.nn.linear(pl.asarray(rows), weight), rows.astype(np.float64) @ values.T, 0.01
        )


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "mxfp4"])
def test_few_rows_take_at_most_a_tenth_more(name, rng):
    x = rng.standard_normal((3, 256), np.float32)
    for rows in (1, 17, 63, 129, 161):
        weight, _ = BY_NAME[name].draw(rng, (rows, 256), "cpu")
        packed = pl.nn.pack(weight)
        assert packed.nbytes <= 1.1 * rows * 256 / BY_NAME[name].block * BY_NAME[name].bytes
        assert_equal(pl.nn.linear(pl.asarray(x), packed), host(pl.nn.linear(pl.asarray(x), weight)))
