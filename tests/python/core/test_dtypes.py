import itertools
from fractions import Fraction

import numpy as np
import pytest

import plait as pl
from support import (
    ALL,
    COMPLEX,
    FLOAT8,
    FLOATS,
    INTEGERS,
    NARROW_FLOATS,
    assert_equal,
    dtypes_on,
    host,
    keeps_subnormals,
    numpy_dtype,
    widened,
)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("bool", "uint8", "uint8"),
        ("int8", "uint8", "int16"),
        ("int64", "uint32", "int64"),
        ("int32", "uint32", "int64"),
        ("int64", "float16", "float16"),
        ("float64", "complex64", "complex128"),
        ("bfloat16", "complex64", "complex64"),
        ("float16", "bfloat16", "float32"),
        ("float8_e4m3fn", "float8_e5m2", "float32"),
        ("float8_e5m2", "bfloat16", "bfloat16"),
    ],
)
def test_promotion(a, b, expected, tensor):
    a, b, expected = map(pl.DType, (a, b, expected))
    assert pl.result_type(a, b) == pl.result_type(b, a) == expected
    total = tensor([1], a) + tensor([1], b)
    assert (total.dtype, total.tolist()) == (expected, [2])
    assert pl.can_cast(a, expected)


def test_uint64_and_a_signed_integer_have_no_common_type(tensor):
    assert not pl.can_cast(pl.int8, pl.uint64)
    with pytest.raises(TypeError, match="add: no integer holds both uint64 and int8"):
        tensor([1], pl.uint64) + tensor([1], pl.int8)


def test_scalars_keep_the_dtype_unless_of_a_higher_kind(tensor):
    assert (tensor([1], pl.int8) + 1).dtype == pl.int8
    assert (2.5 * tensor([1], pl.bfloat16)).dtype == pl.bfloat16
    assert (tensor([1]) * 0.5).dtype == (tensor([1]) / 2).dtype == pl.float32
    assert (tensor([1.0]) * 1j).dtype == pl.complex64
    assert (tensor([1.0], pl.float64) * 1j).dtype == pl.result_type(pl.float64, 1j) == pl.complex128
    assert (tensor([True]) + 1).dtype == pl.int64
    assert (np.float64(2) * tensor([1], pl.float16)).dtype == pl.float16


def test_scalars_are_not_narrowed(tensor):
    assert (tensor([0]) + (2**53 + 1)).item() == 9007199254740993
    assert (tensor([3], pl.float64) * 0.7).item() == 2.0999999999999996
    assert (tensor([0], pl.uint64) + (2**64 - 1)).item() == 2**64 - 1
    assert (tensor([2**-10], pl.float16) * 2**20).item() == 1024
    assert (tensor([1], pl.float64) * 10**30).item() == 1e30


@pytest.mark.parametrize(
    ("dtype", "number"), [(pl.int8, 128), (pl.uint32, -1), (pl.int64, 2**63), (pl.int64, 10**30)]
)
def test_an_integer_that_does_not_fit_is_an_error(dtype, number, tensor):
    for use in (
        lambda: tensor([1], dtype) + number,
        lambda: tensor([number], dtype),
        lambda: pl.full(1, number, dtype=dtype),
    ):
        with pytest.raises(ValueError, match=f"does not fit {dtype}"):
            use()


def test_limits():
    import ml_dtypes

    for dtype in FLOATS + COMPLEX:
        ours, theirs = pl.finfo(dtype), ml_dtypes.finfo(numpy_dtype(dtype))
        for name in ("bits", "eps", "max", "min", "smallest_normal"):
            assert getattr(ours, name) == float(getattr(theirs, name))
    for dtype in INTEGERS:
        assert (pl.iinfo(dtype).min, pl.iinfo(dtype).max) == (
            np.iinfo(dtype.name).min,
            np.iinfo(dtype.name).max,
        )
        assert pl.isdtype(dtype, ("integral", pl.bool))
        assert not pl.isdtype(dtype, "real floating")


def test_every_cast_keeps_small_numbers(device, tensor):
    for source, target in itertools.product(dtypes_on(device, ALL), repeat=2):
        values = [0, 1, 1] if pl.bool in (source, target) else [0, 1, 7]
        if source in COMPLEX and target not in [*COMPLEX, pl.bool]:
            with pytest.raises(TypeError, match="imaginary"):
                pl.astype(tensor(values, source), target)
        else:
            assert pl.astype(tensor(values, source), target).tolist() == values


def every_code(dtype):
    return np.arange(256**dtype.itemsize).astype(f"uint{8 * dtype.itemsize}")


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_every_code_converts_and_returns(dtype, tensor):
    codes = every_code(dtype)
    expected = widened(codes.view(numpy_dtype(dtype)))
    x = pl.bitcast(tensor(codes), dtype)
    assert_equal(x.astype(pl.float32), expected)
    np.testing.assert_array_equal(x.tolist(), expected)
    is_number = ~np.isnan(expected)
    for back in (x.astype(pl.float32).astype(dtype), tensor(expected.tolist(), dtype)):
        assert_equal(back, expected)
        np.testing.assert_array_equal(host(back).view(codes.dtype)[is_number], codes[is_number])
    assert x[::-1].copy()[::-1].tobytes() == codes.tobytes()


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
@pytest.mark.parametrize("source", [pl.float32, pl.float64], ids=str)
def test_casts_round_once_to_nearest_even(dtype, source, tensor):
    values = widened(every_code(dtype)[: 256**dtype.itemsize // 2].view(numpy_dtype(dtype)))
    values = values[np.isfinite(values)]
    low, high = values[:-1], values[1:]
    ties = ((low + high) / 2).astype(source.name)
    to_even = np.where(np.arange(len(ties)) % 2 == 0, low, high)
    for given, expected in [
        (ties, to_even),
        (np.nextafter(ties, 0), low),
        (np.nextafter(ties, np.inf), high),
    ]:
        assert_equal(tensor(given).astype(dtype), expected)
        assert_equal(tensor(-given).astype(dtype), -expected)
        assert_equal(tensor(given.tolist(), dtype), expected)


def test_no_double_rounding(tensor):
    assert tensor([17 + 2**-30], pl.float64).astype(pl.float8_e4m3fn).item() == 18
    assert pl.full((), 17 + 2**-30, dtype=pl.float8_e4m3fn, device=tensor(0).device).item() == 18
    assert tensor([2**30 + 2**22 + 1], pl.int32).astype(pl.bfloat16).item() == 2**30 + 2**23
    for sign in (1, -1):
        assert tensor([sign * (2**62 + 2**54 + 1)]).astype(pl.bfloat16).item() == sign * (
            2**62 + 2**55
        )


def test_float8_overflow(tensor):
    x = tensor([1e6, np.inf, -np.inf, np.nan, 61439, 61440])
    e4m3, e5m2 = FLOAT8
    assert_equal(x.astype(e4m3), [448, 448, -448, np.nan, 448, 448])
    assert_equal(x.astype(e5m2), [np.inf, np.inf, -np.inf, np.nan, 57344, np.inf])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_floats_truncate_and_saturate(dtype, tensor):
    limits = pl.iinfo(dtype)
    values = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2.9, -2.9, float(limits.max + 1)] * 9
    expected = [
        0,
        limits.max,
        limits.min,
        limits.max,
        limits.min,
        2,
        max(-2, limits.min),
        limits.max,
    ] * 9
    for source in (pl.float32, pl.float64):
        assert tensor(values, source).astype(dtype).tolist() == expected


def test_integers_wrap(tensor):
    assert tensor([257, -1, 128]).astype(pl.int8).tolist() == [1, -1, -128]
    assert tensor([-1], pl.int8).astype(pl.uint64).item() == 2**64 - 1
    assert (tensor([2**31 - 1], pl.int32) + 1).item() == -(2**31)
    assert pl.sum(tensor([100, 100], pl.int8), dtype=pl.int8).item() == -56


def test_integer_division(tensor):
    x, y = tensor([-11, 11, -12, -(2**31), 7], pl.int32), tensor([4, -4, 4, -1, 0], pl.int32)
    assert (x // y).tolist() == [-3, -3, -3, -(2**31), 0]
    assert (x % y).tolist() == [1, -1, 0, 0, 0]
    assert (tensor([-(2**63)]) // -1).item() == -(2**63)
    assert (tensor([2, 1, -1, -1, 0]) ** tensor([-1, -5, -3, -2, 0])).tolist() == [0, 1, -1, 1, 1]


def test_shift_counts_do_not_wrap(tensor):
    x = tensor([5, -20, -20, 5, -5], pl.int32)
    counts = tensor([32, 2, 40, -1, -1], pl.int32)
    assert (x >> counts).tolist() == [0, -5, -1, 0, -1]
    assert (x << counts).tolist() == [0, -80, 0, 0, 0]


@pytest.mark.parametrize("dtype", [*NARROW_FLOATS, pl.float32], ids=str)
def test_nextafter_steps_in_its_own_dtype(dtype, device, tensor):
    values = (
        np.array([0, 1e-45, 1e-38, 1, 3e38], np.float32)
        if dtype == pl.float32
        else every_code(dtype).view(numpy_dtype(dtype))
    )
    values = values[np.isfinite(widened(values))]
    if dtype == pl.bfloat16 and not keeps_subnormals(device):
        values = values[np.abs(widened(values)) > pl.finfo(dtype).smallest_normal]
    for target in (pl.finfo(dtype).max, pl.finfo(dtype).min):
        towards = np.full_like(values, target)
        with np.errstate(all="ignore"):
            assert_equal(
                pl.nextafter(tensor(values), tensor(towards)), np.nextafter(values, towards)
            )


def test_bitcast_rescales_the_last_axis(tensor):
    x = tensor([[1, 2, 3], [4, 5, 6]], pl.uint16)
    assert pl.bitcast(x, pl.uint8).tolist() == [[1, 0, 2, 0, 3, 0], [4, 0, 5, 0, 6, 0]]
    assert pl.bitcast(x[:, 1:], pl.uint32).tolist() == [[2 + (3 << 16)], [5 + (6 << 16)]]
    with pytest.raises(ValueError, match="whole number"):
        pl.bitcast(x, pl.uint32)


def test_narrow_accumulators_are_not_used(device):
    assert pl.ones((3000, 2), dtype=pl.float16, device=device).sum(axis=0).tolist() == [3000, 3000]
    assert pl.ones(600, dtype=pl.bfloat16, device=device).sum().item() == 600
    assert pl.full(70000, 60000, dtype=pl.float16, device=device).mean().item() == 60000
    tenth = Fraction(float(np.float32(0.1)))
    for shape, axis in [((2**24,), 0), ((2**22, 4), 0), ((2**18, 64), 0), ((4, 2**22), 1)]:
        totals = host(pl.full(shape, 0.1, device=device).sum(axis=axis))
        np.testing.assert_allclose(totals, float(tenth * shape[axis]), rtol=1e-6)
