"""The CPU's shortcuts, such as fusions, tables and slabs, give what the plain way gives."""

import numpy as np
import pytest

import plait as pl
from support import INTEGERS, assert_close, assert_equal, host, numpy_dtype


def bits(x):
    return host(x).tobytes()


@pytest.mark.parametrize("name", ["erfc", "erfinv", "ndtri", "gammaln", "j0", "i1", "digamma"])
@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
def test_a_result_does_not_depend_on_its_neighbours_branches(name, dtype, rng):
    ranges = [(0.3, 0.7), (0.9999, 1), (1e-9, 1e-8), (-3, -2), (30, 31)]
    sorted_values = np.concatenate([rng.uniform(*bounds, 1500) for bounds in ranges])
    order = rng.permutation(len(sorted_values))
    x, function = pl.asarray(sorted_values, dtype=dtype), getattr(pl.special, name)
    assert_equal(function(x[pl.asarray(order)]), host(function(x))[order])


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64, pl.int32, pl.uint64, pl.int8], ids=str)
@pytest.mark.parametrize("name", ["equal", "not_equal", "less", "less_equal"])
def test_choices_by_a_comparison(name, dtype, rng):
    pool = [0, 1, 2, np.nan, np.inf] if "float" in dtype.name else [0, 1, pl.iinfo(dtype).max]
    values = rng.choice(np.array(pool, numpy_dtype(dtype)), (4, 1003))
    a, b, c, d = (pl.asarray(row) for row in values)
    holds = getattr(np, name)(values[0], values[1])
    choose = pl.fuse(lambda a, b, c, d: pl.where(getattr(pl, name)(a, b), c, d))
    assert_equal(getattr(pl, name)(a, b), holds)
    assert_equal(choose(a, b, c, d), np.where(holds, values[2], values[3]))


@pytest.mark.parametrize("dtype", [pl.float16, pl.bfloat16], ids=str)
def test_a_table_has_the_results_of_every_code(dtype):
    codes = pl.asarray(np.arange(1 << 16, dtype=np.uint16).view(numpy_dtype(dtype)))
    assert bits(pl.special.ndtr(pl.tile(codes, (5,)))) == bits(pl.special.ndtr(codes)) * 5


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_quotients_and_powers_over_the_whole_range(dtype, rng):
    limits = pl.iinfo(dtype)
    x, y = rng.integers(limits.min, limits.max, (2, 5000), numpy_dtype(dtype), endpoint=True)
    y = y >> rng.integers(0, limits.bits, 5000).astype(y.dtype)
    y[(y == 0) | (y.astype(np.int64) == -1)] = 1
    assert_equal(pl.asarray(x) // pl.asarray(y), x // y)
    assert_equal(pl.asarray(x) % pl.asarray(y), x % y)
    assert_equal(pl.asarray(x) ** pl.asarray(y & limits.max), x ** (y & limits.max))


@pytest.mark.parametrize("bits", [8, 31, 51, 52, 53])
@pytest.mark.parametrize("dtype", [pl.int64, pl.uint64], ids=str)
def test_quotients_of_long_integers_next_to_a_multiple(bits, dtype, rng):
    divisors = rng.integers(1, 2 ** rng.integers(1, bits, 3000))
    multiples = (2**bits - 1) // divisors * divisors
    for dividends in (multiples, multiples - 1):
        a, b = pl.asarray(dividends, dtype=dtype), pl.asarray(divisors, dtype=dtype)
        assert (a // b).tolist() == (dividends // divisors).tolist()
        assert (a % b).tolist() == (dividends % divisors).tolist()


@pytest.mark.parametrize("dtype", [pl.float16, pl.bfloat16], ids=str)
def test_signs_of_16_bit_floats_change_no_other_bit(dtype, rng):
    codes = np.arange(2**16 - 3, dtype=np.uint16)
    others = rng.permutation(codes)
    x, y = (pl.asarray(each.view(numpy_dtype(dtype))) for each in (codes, others))
    assert (-x).tobytes() == (codes ^ 0x8000).tobytes()
    assert abs(x[::-3]).tobytes() == (codes[::-3] & 0x7FFF).tobytes()
    assert pl.copysign(x, y).tobytes() == (codes & 0x7FFF | others & 0x8000).tobytes()


@pytest.mark.parametrize("view", [np.s_[:], np.s_[:1], np.s_[:, :1], np.s_[::-1, ::-1]], ids=str)
def test_complex_arithmetic_rounds_as_that_of_the_parts(view, rng):
    x, y = (pl.asarray(rng.normal(size=(70, 203, 2)) @ [1, 1j], dtype=pl.complex64) for _ in "xy")
    y = y[view]
    a, b, c, d = (host(part(z)) for z in (x, y) for part in (pl.real, pl.imag))
    assert_equal(x * y, a * c - b * d + 1j * (a * d + b * c))
    assert_equal(-x + y, c - a + 1j * (d - b))
    assert_equal(x.T - y.T, (a - c + 1j * (b - d)).T)


def test_any_byte_but_zero_is_one_truth(rng):
    values = rng.choice(np.array([0, 2, 255], np.uint8), (300, 300), p=[0.002, 0.499, 0.499])
    flags = pl.from_dlpack(values.view(np.bool_))
    assert flags.sum().item() == np.count_nonzero(values)
    for axis in (0, 1):
        assert bits(flags.all(axis=axis)) == (values != 0).all(axis).tobytes()


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_many_images_are_resized_as_each_one_is(mode, rng):
    x = pl.asarray(rng.normal(size=(7, 30, 50, 51)), dtype=pl.float32)

    def resized(images):
        return pl.nn.interpolate(images, scale_factor=2, mode=mode)

    def gradient(images):
        return pl.grad(lambda at: pl.square(resized(at)).sum())(images)

    for function in (resized, gradient):
        assert bits(function(x)) == b"".join(bits(function(x[i : i + 1])) for i in range(7))


def test_many_rows_are_scattered_into_as_each_one_is(rng):
    x, values = rng.normal(size=(2, 1501, 1000)).astype(np.float32)
    places = rng.integers(0, 9, values.shape)
    expected = x.astype(np.float64)
    np.add.at(expected, (np.arange(1501)[:, None], places), values)
    found = pl.scatter_reduce(pl.asarray(x), pl.asarray(places), pl.asarray(values), 1, "sum")
    assert_equal(found, expected.astype(np.float32))


@pytest.mark.parametrize("engine", ["philox", "threefry", "pcg64", "xoshiro256"])
@pytest.mark.parametrize("count", [1, 512, 513, 20_000])
def test_rejection_skips_only_what_a_trace_draws_in_vain(engine, count, rng):
    means = pl.asarray(rng.uniform(5, 40, count))

    def draws(prepare):
        generator = pl.random.Generator(3, engine)
        counts = prepare(lambda lam: pl.random.poisson(lam, generator=generator))(means)
        return bits(counts), bits(pl.random.uniform(shape=4, generator=generator))

    assert draws(lambda function: function) == draws(pl.compile)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_least_squares_by_reflections_or_by_singular_vectors(dtype, rng):
    a, b = (
        rng.normal(size=(3, 40, n, 2)) @ [1, 1j if dtype is np.complex128 else 0] for n in (9, 2)
    )
    for dependent in (False, True):
        a[1, :, 3] = a[1, :, 4] if dependent else a[1, :, 3]
        x, _, rank, values = pl.linalg.lstsq(pl.asarray(a), pl.asarray(b))
        assert_close(x, np.linalg.pinv(a, 1e-12) @ b, 1e-12, 1e-12)
        assert_close(values, np.linalg.svd(a, compute_uv=False), 1e-12, 1e-12)
        assert rank.tolist() == [9, 9 - dependent, 9]
