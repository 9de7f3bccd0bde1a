"""Scans, sorts and searches at sizes and on values where they commonly go wrong."""

import numpy as np
import pytest

import plait as pl
from records import ordering as reference
from support import FLOATS, assert_close, assert_equal, host, numpy_dtype, widened

SHAPES = [
    (3, 33),
    (70, 257),
    (5, 1024),
    (3, 4097),
    (2, 40_000),
    (2_200_003,),
    (1 << 22,),
    (70_001, 3),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [pl.float32, pl.int32, pl.int64, pl.float64], ids=str)
def test_scans(shape, dtype, tensor, rng):
    values = rng.integers(-3, 4, shape)
    totals = np.cumsum(values, -1)
    assert_equal(pl.cumulative_sum(tensor(values, dtype), -1, dtype=dtype), totals)
    assert_equal(pl.cumulative_sum(tensor(values, dtype), 0, dtype=dtype), np.cumsum(values, 0))
    assert_equal(pl.cumulative_max(tensor(totals, dtype), -1), np.maximum.accumulate(totals, -1))


def test_scan_options_and_views(tensor, device):
    x = tensor([1, 2, 3, 4])
    assert pl.cumulative_sum(x, exclusive=True).tolist() == [0, 1, 3, 6]
    assert pl.cumulative_sum(x, exclusive=True, reverse=True).tolist() == [9, 7, 4, 0]
    assert pl.cumulative_max(x, exclusive=True).tolist() == [-(2**63), 1, 2, 3]
    assert pl.cumulative_max(x > 1, exclusive=True).tolist() == [False, False, True, True]
    assert_equal(
        pl.cumulative_min(tensor([2, np.nan, 1]), include_initial=True), [np.inf, 2, np.nan, np.nan]
    )
    a = pl.arange(12, device=device).reshape(4, 3)
    assert pl.cumulative_sum(a[2:, 1:], axis=1).tolist() == [[7, 15], [10, 21]]


def test_a_long_running_sum_does_not_drift(device):
    expected = np.arange(1, 2**22 + 1) * float(np.float32(0.1))
    assert_close(pl.cumulative_sum(pl.full(2**22, 0.1, device=device)), expected, 1e-6)


@pytest.mark.parametrize("shape", [*SHAPES[:-3], (300_001,), SHAPES[-1]], ids=str)
@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16, pl.int8, pl.int64, pl.float64], ids=str)
def test_sorts_are_stable_at_any_length(shape, dtype, tensor, rng):
    values = np.round(rng.normal(size=shape) * 30).clip(-128, 127) * (
        1 if dtype == pl.int8 else 2**40 / 3
    )
    values = values.astype(numpy_dtype(dtype))
    for descending in (False, True):
        expected = reference.argsort(widened(values), descending=descending)
        assert_equal(pl.argsort(tensor(values), descending=descending), expected)
        ordered = pl.sort(tensor(values), descending=descending)
        assert ordered.tobytes() == np.take_along_axis(values, expected, -1).tobytes()
        leading = pl.topk(tensor(values), min(shape[-1], 37), largest=descending)
        assert_equal(leading.indices, expected[..., :37])


@pytest.mark.parametrize("length", [9, 700, 70_000])
def test_sorts_keep_every_bit_of_zeros_and_nans(length, tensor, rng):
    values = rng.choice(np.float32([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1]), length)
    for descending in (False, True):
        expected = reference.argsort(values, descending=descending)
        assert (
            pl.sort(tensor(values), descending=descending).tobytes() == values[expected].tobytes()
        )
        assert_equal(pl.topk(tensor(values), 5, largest=descending).indices, expected[:5])


def test_sorts_are_not_limited_to_a_block_or_a_grid(tensor, device):
    assert pl.argsort(pl.arange(20011, device=device) * 7919 % 20011)[:3].tolist() == [
        0,
        1031,
        2062,
    ]
    assert_equal(pl.argsort(tensor([[3, 1, 2]] * 70_001)), [[1, 2, 0]] * 70_001)


@pytest.mark.parametrize("dtype", [dtype for dtype in FLOATS if dtype != pl.float8_e4m3fn], ids=str)
def test_nan_ranks_above_every_number(dtype, tensor):
    x = tensor([4, np.nan, -np.inf, -np.nan, 0, np.inf, -0.0, -1], dtype)
    assert pl.argsort(x).tolist() == [2, 7, 4, 6, 0, 5, 1, 3]
    assert pl.topk(x, 3).indices.tolist() == [1, 3, 5]
    assert np.signbit(widened(host(pl.sort(x)[2:4]))).tolist() == [False, True]
    assert pl.searchsorted(pl.sort(x), x).tolist() == [4, 6, 0, 6, 2, 5, 2, 1]
    assert pl.unique_counts(x).counts.tolist() == [1, 1, 2, 1, 1, 1, 1]
    assert pl.isin(x, x).tolist() == [True, False, True, False, True, True, True, True]


@pytest.mark.parametrize("descending", [False, True])
def test_argsort_of_keys_that_differ_only_in_their_last_bits(descending, tensor, rng):
    values = (rng.integers(-20, 20, 150_001) << 57) + rng.integers(3000, size=150_001)
    expected = np.argsort(-values if descending else values, stable=True)
    assert_equal(pl.argsort(tensor(values), descending=descending), expected)


@pytest.mark.parametrize("dtype", [pl.bool, pl.uint8, pl.int16, pl.uint16, pl.int32], ids=str)
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_of_a_long_row_of_small_integers(dtype, descending, tensor, rng):
    values = (rng.integers(-300, 300, 150_001) * 3 % 401 - 200).astype(dtype.name)
    order = np.argsort(values.astype(int) * (-1 if descending else 1), stable=True)
    assert_equal(pl.argsort(tensor(values), descending=descending), order)
    assert_equal(pl.sort(tensor(values), descending=descending), values[order])


def test_integer_extremes_sort(tensor):
    assert pl.sort(tensor([0, 2**63 - 1, -(2**63), -1])).tolist() == [-(2**63), -1, 0, 2**63 - 1]
    assert pl.sort(tensor([2**64 - 1, 0, 2**63], pl.uint64)).tolist() == [0, 2**63, 2**64 - 1]


@pytest.mark.parametrize("span", [2**20, 2**54 - 1, 2**54, 2**62])
def test_argsort_of_long_integers_over_any_range(span, tensor, rng):
    values = rng.choice([0, 1, span // 3, span - 1, span], 1000) - 2**61
    assert_equal(pl.argsort(tensor(values)), np.argsort(values, kind="stable"))
    assert_equal(pl.argsort(tensor(values), descending=True), np.argsort(-values, kind="stable"))


def test_argwhere(tensor, device, rng):
    assert pl.argwhere(pl.zeros((2, 3), device=device)).shape == (0, 2)
    for shape, share in [((301, 1003), 0.16), ((100_001,), 1), ((41, 50, 7), 0.5), ((9000, 2), 0)]:
        mask = rng.random(shape) < share
        assert_equal(pl.argwhere(tensor(mask)), np.argwhere(mask))
        assert_equal(pl.argwhere(tensor(mask)[1:]), np.argwhere(mask[1:]))


def test_bad_arguments_are_named(tensor):
    x = tensor([[1, 2], [3, 4]])
    for call, error, message in [
        (lambda: pl.cumulative_sum(x), ValueError, "an axis is needed"),
        (lambda: pl.topk(x, 3), ValueError, "cannot take 3"),
        (lambda: pl.sort(x * 1j), TypeError, "no order"),
        (lambda: pl.searchsorted(x, x), ValueError, "must be a vector"),
        (
            lambda: x[tensor([True] * 3)],
            IndexError,
            r"mask of the shape \[3\] does not match \[2\]",
        ),
        (lambda: pl.repeat(x, tensor([1, -1]), axis=0), ValueError, "negative"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("dtype", [pl.float32, pl.float16, pl.int8, pl.int64, pl.bool], ids=str)
@pytest.mark.parametrize("shape", [(70_001,), (3, 20_000), (300, 67)], ids=str)
def test_the_first_of_several_extremes_is_found(shape, dtype, tensor, rng):
    x = np.round(rng.normal(size=shape) * (1 if dtype.name != "bool" else 0.13)).astype(dtype.name)
    assert_equal(pl.argmax(tensor(x), axis=-1), x.argmax(-1))
    assert_equal(pl.argmin(tensor(x), axis=-1, keepdims=True), x.argmin(-1, keepdims=True))
    if x.dtype.kind == "f":
        x[..., [-1, -shape[-1] // 3]] = np.nan
        assert_equal(pl.argmax(tensor(x), axis=-1), x.argmax(-1))
        assert_equal(pl.argmin(tensor(x), axis=-1), x.argmin(-1))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [pl.int8, pl.int32, pl.uint64], ids=str)
def test_sorts_of_few_distinct_integers(dtype, descending, tensor, rng):
    limits = np.iinfo(dtype.name)
    for least in (limits.min, limits.max - 99):
        offsets = rng.integers(100, size=(3, 700))
        x = offsets.astype(dtype.name) + np.array(least, dtype.name)
        order = np.argsort(-offsets if descending else offsets, stable=True)
        assert_equal(pl.argsort(tensor(x), descending=descending), order)
        assert_equal(pl.sort(tensor(x), descending=descending), np.take_along_axis(x, order, 1))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", [pl.float32, pl.uint32, pl.int64], ids=str)
@pytest.mark.parametrize("size", [1, 2, 1000])
def test_searches_with_repeats_and_the_greatest_keys(size, dtype, side, tensor, rng):
    last = np.nan if dtype == pl.float32 else np.iinfo(dtype.name).max
    known, sought = (rng.integers(300, size=(3, n)).astype(dtype.name) for n in (size, 5001))
    known[1:, 0] = sought[:, 7] = last
    known.sort()
    expected = [np.searchsorted(row, own, side) for row, own in zip(known, sought, strict=True)]

    def search(row, own):
        return pl.searchsorted(row, own, side=side)

    assert_equal(pl.vmap(search)(tensor(known), tensor(sought)), expected)
    shared = pl.vmap(lambda own: search(tensor(known[1]), own))(tensor(sought))
    assert_equal(shared, np.searchsorted(known[1], sought, side))
    assert_equal(pl.isin(tensor(sought), tensor(known[1])), np.isin(sought, known[1]))


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64, pl.bfloat16, pl.int64], ids=str)
@pytest.mark.parametrize(("length", "k"), [(64, 4), (1001, 1), (9001, 50), (300_001, 7)])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_is_the_start_of_a_stable_sort(length, k, largest, dtype, tensor, rng):
    values = np.stack([rng.integers(0, high, length) for high in (1, 3, 250, 250)]).astype(float)
    if dtype != pl.int64:
        values[3, rng.random(length) < 0.01] = np.nan
    ranks = np.nan_to_num(values, nan=np.inf)
    expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
    assert_equal(pl.topk(tensor(values).astype(dtype), k, largest=largest).indices, expected)


@pytest.mark.parametrize("length", [33, 100, 257])
def test_gradients_of_long_running_products_with_a_zero(length, tensor, rng):
    values = rng.uniform(0.9, 1.1, length).astype(np.float32)
    values[length // 2] = 0
    others = np.where(np.eye(length, dtype=bool), 1, values.astype(np.float64))
    gradient = pl.grad(lambda x: pl.cumulative_prod(x).sum())(tensor(values))
    assert_close(gradient, np.triu(others.cumprod(1)).sum(1), 1e-5, 1e-5)
