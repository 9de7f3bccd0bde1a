import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc

import plait as pl
from support import FLOATS, assert_close, assert_equal, dtypes_on, host, widest

METHODS = [pl.random.sobol, pl.random.halton, pl.random.latin_hypercube]


def assert_rounds_to(x, expected):
    """Within the roundings of Halton's sum of ten digits, which may be added in any order."""
    assert_close(x, expected, 10 * pl.finfo(x.dtype).eps)


@pytest.fixture
def points(device):
    return lambda method, n, d, **options: method(
        n,
        d,
        **{"dtype": widest(device), "device": device, "generator": pl.random.Generator(3)}
        | options,
    )


def assert_one_in_each_slice(x):
    """Of every axis of points [..., n, d]."""
    n = x.shape[-2]
    cells = np.sort(np.floor(x.astype(np.float64) * n), axis=-2)
    assert (cells == np.arange(n)[:, None]).all()


def test_sobol_matches_scipy(points):
    expected = qmc.Sobol(40, scramble=False).random(1024)
    assert_equal(points(pl.random.sobol, 1024, 40, scramble=False, dtype=None), expected)
    assert_equal(points(pl.random.sobol, 7, 40, scramble=False, skip=500), expected[500:507])


@pytest.mark.float64
def test_every_direction_number_matches_scipy(device):
    # Point 2^(k+1) - 1 is direction number k, which SciPy cannot skip to in reasonable time.
    directions = qmc.Sobol(21_201, scramble=False, bits=32)._sv / 2**32
    for k in range(32):
        x = pl.random.sobol(
            1, 21_201, scramble=False, skip=2 ** (k + 1) - 1, dtype=pl.float64, device=device
        )
        assert_equal(x[0], directions[:, k])


def test_halton_matches_scipy(points):
    expected = qmc.Halton(200, scramble=False).random(600)
    assert_rounds_to(points(pl.random.halton, 600, 200, scramble=False), expected)
    assert_rounds_to(points(pl.random.halton, 9, 200, scramble=False, skip=591), expected[591:])
    last = points(pl.random.halton, 1, 1, scramble=False, skip=2**32 - 1)
    assert last.item() == 1 - max(2**-32, pl.finfo(last.dtype).eps / 2)


def test_scrambling_keeps_the_points_even(points):
    x = host(points(pl.random.sobol, 256, 30, shape=3, dtype=pl.float32))
    assert_one_in_each_slice(x)
    for rows in (2, 16, 64):
        boxes = np.floor(x[..., 0] * rows) * (256 // rows) + np.floor(x[..., 1] * (256 // rows))
        assert (np.sort(boxes) == np.arange(256)).all()
    x = host(points(pl.random.halton, 256, 4, shape=3))
    for axis, n in enumerate([256, 243, 125, 49]):
        assert_one_in_each_slice(x[:, :n, axis, None])


@pytest.mark.parametrize("method", METHODS)
def test_scrambled_points_are_uniform_and_integrate_well(method, points):
    x = host(points(method, 128, 3, shape=500))
    for point, axis in [(0, 0), (0, 2), (77, 1)]:
        assert stats.kstest(x[:, point, axis], stats.uniform.cdf).pvalue > 1e-4
    integrand = np.exp(x.sum(axis=-1))
    estimates = integrand.mean(axis=-1)
    assert abs(estimates.mean() - (np.e - 1) ** 3) < 4 * estimates.std() / np.sqrt(500)
    assert estimates.std() < integrand.std() / np.sqrt(128) / 3


@pytest.mark.parametrize("method", [pl.random.sobol, pl.random.halton])
def test_skipping_continues_a_scrambled_sequence(method, points):
    whole = host(points(method, 600, 5))
    assert_rounds_to(points(method, 10, 5), whole[:10])
    assert_rounds_to(points(method, 300, 5, skip=300), whole[300:])


def test_latin_hypercube(device, points):
    for dtype, n in [(widest(device), 999), (pl.float32, 30_001), (pl.float16, 999)]:
        assert_one_in_each_slice(host(points(pl.random.latin_hypercube, n, 4, dtype=dtype)))
    centres = points(pl.random.latin_hypercube, 8, 2, scramble=False)
    assert_equal(pl.sort(centres, axis=0), np.tile(np.arange(0.5, 8)[:, None] / 8, 2))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.float64
def test_a_seed_gives_the_same_points_on_every_device(method, points):
    for engine in ("philox", "pcg64"):
        x, y = (
            points(method, 300, 7, generator=pl.random.Generator(1, engine), **place)
            for place in ({}, {"device": "cpu"})
        )
        assert_rounds_to(x, host(y))


@pytest.mark.parametrize("method", METHODS)
def test_points_never_reach_one(method, device, points):
    for dtype in dtypes_on(device, FLOATS):
        x = points(method, 4096, 2, dtype=dtype)
        assert x.dtype == dtype
        assert 0 <= x.min().item() <= x.max().item() < 1


@pytest.mark.parametrize("method", METHODS)
def test_no_points_and_bad_arguments(method, points):
    for shape in [(0, 3), (3, 0), (1, 1)]:
        assert points(method, *shape).shape == shape
    assert points(method, 3, 2, scramble=False, shape=4).shape == (4, 3, 2)
    for n, d in [(-1, 2), (2, -1)]:
        with pytest.raises(ValueError, match=method.__name__):
            method(n, d)
    with pytest.raises(TypeError, match="int32"):
        method(2, 2, dtype=pl.int32)


def test_the_limits_of_the_sequences():
    with pytest.raises(ValueError, match="21201"):
        pl.random.sobol(2, 21_202)
    for skip in (-1, 2**32 - 1):
        with pytest.raises(ValueError, match="skip"):
            pl.random.halton(2, 2, skip=skip)
