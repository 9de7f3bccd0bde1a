"""The edges of the CPU's products: dot-product instructions, AMX, and the work of each thread."""

import numpy as np
import pytest

import plait as pl
from support import assert_equal, gradients, host, num_threads
from support.solver_checks import assert_near

# M, K and N: whole and partial tiles, several blocks of K and of N, and few rows.
SIZES = [(32, 64, 32), (48, 128, 80), (17, 33, 49), (70, 2200, 37), (9, 1100, 530), (97, 70, 530)]


def small_integers(rng, *shape):
    """Their products and sums are exact in any order."""
    return rng.integers(-3, 4, shape).astype(np.float32)


def layouts(values, dtype):
    x = pl.asarray(values).astype(dtype)
    return [x, x.T.contiguous().T, pl.repeat(x, 2, axis=1)[:, ::2]]


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("dtype", [pl.bfloat16, pl.int8, pl.float8_e4m3fn], ids=str)
def test_every_layout_is_exact(sizes, dtype, rng):
    m, k, n = sizes
    a, b = small_integers(rng, m, k), small_integers(rng, k, n)
    multiply = {pl.bfloat16: pl.matmul, pl.int8: pl.quant.int8_matmul}.get(
        dtype, pl.quant.fp8_matmul
    )
    for x in layouts(a, dtype):
        for y in layouts(b, dtype):
            result = multiply(x, y)
            assert_equal(result, host(pl.asarray(a @ b).astype(result.dtype)))


def test_int8_takes_its_whole_range(rng):
    a, b = rng.integers(-128, 128, (2, 80, 192), np.int8)
    a[0], b[0] = -128, -128
    assert_equal(pl.quant.int8_matmul(pl.asarray(a), pl.asarray(b).T), a.astype(np.int32) @ b.T)


def test_a_nan_stays_in_its_row_and_column(rng):
    a, b = small_integers(rng, 37, 45), small_integers(rng, 45, 41)
    a[20, 0] = b[0, 40] = np.nan
    for x in layouts(a, pl.bfloat16):
        for y in layouts(b, pl.bfloat16):
            assert_equal(pl.isnan(x @ y), np.isnan(a @ b))


@pytest.mark.parametrize(("channels", "stride"), [(1, 3), (3, 1), (17, 2), (130, 1), (1031, 1)])
@pytest.mark.parametrize(("filters", "taps"), [(35, 3), (64, 3), (7, 2), (35, 1)])
@pytest.mark.parametrize("groups", [1, 2])
def test_bfloat16_convolutions_are_exact(channels, stride, filters, taps, groups, rng):
    x = pl.asarray(small_integers(rng, 2, groups * channels, 9, 11))
    weight = pl.asarray(small_integers(rng, groups * filters, channels, taps, taps))
    how = {"stride": stride, "padding": 1, "groups": groups}
    expected = pl.nn.conv2d(x, weight, **how).astype(pl.bfloat16)
    y = pl.nn.conv2d(x.astype(pl.bfloat16), weight.astype(pl.bfloat16), **how)
    assert_equal(y, host(expected))


@pytest.mark.parametrize(("size", "queries", "keys"), [(64, 70, 130), (40, 9, 97), (256, 64, 96)])
def test_bfloat16_attention_does_not_round_its_scores(size, queries, keys, rng):
    # Scores this large would move by several tenths if the scaled queries were rounded.
    shapes = [(4, 2, queries, size), (4, 1, keys, size), (4, 1, keys, size)]
    q, k, v = (pl.asarray(rng.standard_normal(shape, np.float32)) for shape in shapes)
    narrow = [x.astype(pl.bfloat16) for x in (8 * q, 8 * k, v)]
    wide = [x.astype(pl.float32) for x in narrow]

    def attend(*inputs):
        return pl.nn.attention(*inputs, causal=True)

    assert_near(attend(*narrow).astype(pl.float32), host(attend(*wide)), 0.004)
    for got, expected in zip(gradients(attend, narrow), gradients(attend, wide), strict=True):
        assert_near(got.astype(pl.float32), host(expected), 0.03)


@pytest.mark.parametrize("sizes", [(1, 300_001, 1), (3, 70_000, 5), (40, 9_000, 33)], ids=str)
@pytest.mark.parametrize("dtype", [pl.float32, pl.float64, pl.bfloat16], ids=str)
def test_a_long_sum_is_split(sizes, dtype, rng):
    m, k, n = sizes
    a, b = small_integers(rng, m, k), small_integers(rng, k, n)
    expected = host(pl.asarray(a @ b).astype(dtype))
    for x, y in zip(layouts(a, dtype), layouts(b, dtype)[::-1], strict=True):
        assert_equal(x @ y, expected)


@pytest.mark.parametrize(
    "sizes", [(1, 576, 961), (3, 4100, 1), (1, 90_000, 2), (40, 300, 700), (257, 130, 770)], ids=str
)
@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16], ids=str)
def test_results_do_not_depend_on_the_threads(sizes, dtype, rng):
    m, k, n = sizes
    x, weight, bias = (
        pl.asarray(rng.standard_normal(shape, np.float32)).astype(dtype)
        for shape in [(m, k), (n, k), n]
    )

    def products():
        return [x @ weight.T, pl.nn.linear(x, weight, bias, activation="relu")]

    with num_threads(1):
        expected = [host(y) for y in products()]
    for threads in (3, 16):
        with num_threads(threads):
            # The second call reads ahead.
            for y, same in zip(products() + products(), expected * 2, strict=True):
                assert_equal(y, same)


def test_packed_shares_do_not_depend_on_the_threads(rng):
    dense = pl.asarray(rng.standard_normal((1001, 512), np.float32))
    weight = pl.nn.pack(dense.astype(pl.quant.q4_k))
    x = pl.asarray(rng.standard_normal((7, 512), np.float32))
    with num_threads(1):
        expected = host(pl.nn.linear(x, weight))
    with num_threads(16):
        for rows in (1, 1, 4, 7):
            assert_equal(pl.nn.linear(x[:rows], weight), expected[:rows])


def test_experts_side_by_side_give_what_one_thread_does(rng):
    x = pl.asarray(rng.standard_normal((200, 48), np.float32))
    weight = pl.asarray(rng.standard_normal((13, 40, 48), np.float32))
    ids = pl.asarray(rng.integers(0, 12, (200, 2)))

    def results():
        def mix(x, weight):
            return pl.nn.expert_linear(x, weight, ids)

        return [mix(x, weight), *gradients(mix, [x, weight])]

    with num_threads(1):
        expected = [host(y) for y in results()]
    with num_threads(3):
        for y, same in zip(results(), expected, strict=True):
            assert_equal(y, same)
