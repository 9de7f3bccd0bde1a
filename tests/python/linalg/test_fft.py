"""Fourier transforms at the lengths and layouts that take different paths."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as pl
from support import assert_equal, host, num_threads, numpy_dtype

PRECISIONS = pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)


def draw(rng, shape, dtype, name="fft"):
    real = rng.normal(size=shape).astype(numpy_dtype(dtype))
    if name.startswith("rfft"):
        return real
    return real + 1j * rng.normal(size=shape).astype(real.dtype)


def check(name, x, **options):
    """The root mean square error is a few roundings, against NumPy in extended precision."""
    values = host(x).copy()
    exact = getattr(np.fft, name)(values.astype(np.result_type(values, np.longdouble)), **options)
    found = host(getattr(pl.fft, name)(x, **options))
    assert found.shape == exact.shape
    error = np.linalg.norm((found - exact).ravel()) / np.linalg.norm(exact.ravel())
    assert error < 8 * pl.finfo(x.dtype).eps, (name, x.shape, options)
    assert_equal(x, values)


def check_one_axis(tensor, rng, dtype, rows, n):
    for name in ("fft", "ifft", "rfft"):
        check(name, tensor(draw(rng, (rows, n), dtype, name)))
    check("irfft", tensor(draw(rng, (rows, n // 2 + 1), dtype)), n=n)


@PRECISIONS
def test_every_short_length(dtype, tensor, rng):
    for n in range(1, 71):
        check_one_axis(tensor, rng, dtype, 19, n)


@PRECISIONS
@pytest.mark.parametrize(
    ("rows", "n"),
    [
        (1, 256),
        (1, 1001),
        (33, 1000),
        (19, 10 * 131),
        (8, 2039),
        (9, 2 * 2027),
        (8, 67 * 61),
        (17, 4096),
        (5, 8192),
        (3, 61 * 59 * 2),
        (2, 3**9),
        (2, 2 * 5003),
        (1, 65537),
        (1, 2**18),
    ],
)
def test_long_lengths(rows, n, dtype, tensor, rng):
    check_one_axis(tensor, rng, dtype, rows, n)


@PRECISIONS
@pytest.mark.parametrize(
    "shape",
    [(48, 50), (300, 2), (5000, 3), (67, 6), (4, 71), (1, 1), (3, 1, 8), (6, 5, 7)],
    ids=str,
)
def test_several_axes(shape, dtype, tensor, rng):
    axes = tuple(range(1, len(shape) + 1))
    for name in ("fftn", "ifftn", "rfftn"):
        check(name, tensor(draw(rng, (1, *shape), dtype, name)), axes=axes)
    halved = (2, *shape[:-1], shape[-1] // 2 + 1)
    check("irfftn", tensor(draw(rng, halved, dtype)), s=shape, axes=axes)


def test_a_real_signal_at_an_odd_offset(tensor, rng):
    check("rfft", tensor(draw(rng, 65, pl.float32, "rfft"))[1:])


def test_more_rows_than_a_grid_has(tensor, rng):
    check("fft", tensor(draw(rng, (70_001, 4), pl.float32)))


@pytest.mark.parametrize("n", [16, 15, 67, 1024])
def test_nan_stays_in_its_row(n, tensor):
    values = np.ones((3, n), np.float32)
    values[1, 2] = np.nan
    for transform in (pl.fft.fft, pl.fft.rfft, pl.fft.irfft):
        is_nan = np.isnan(host(transform(tensor(values))))
        assert is_nan[1].all()
        assert not is_nan[::2].any()


def test_lengths_choose_the_last_axes(tensor):
    x = tensor(np.ones((2, 3, 4), np.float32))
    assert pl.fft.fftn(x, s=(-1, 6)).shape == (2, 3, 6)
    assert pl.fft.irfftn(x, s=(5, -1)).shape == (2, 5, 6)
    assert_equal(pl.fft.fftn(x, axes=()), host(x))
    assert_equal(pl.fft.fft(x[..., :0], n=2), np.zeros((2, 3, 2)))


@pytest.mark.parametrize("n", [24, 67])
def test_replays_outlive_other_plans(n, tensor, rng):
    x = tensor(np.zeros((3, n), np.float32))
    out = pl.empty_like(x)

    def f():
        out[...] = pl.fft.irfft2(pl.fft.rfft2(x + 1) * 2, s=x.shape) - 2

    graph = pl.capture(f)
    for turn in range(4):
        values = draw(rng, x.shape, pl.float32, "rfft")
        x[...] = tensor(values)
        graph.replay()
        np.testing.assert_allclose(host(out), 2 * values, atol=2e-5)
        for rows in range(1, 70 if turn == 2 else 0):
            pl.fft.fft(pl.ones((rows, 4), device=x.device))


def test_threads_share_plans(tensor, rng):
    signals = [tensor(draw(rng, (2, n), pl.float32)) for n in (67, 512, 30)] * 8
    alone = [host(pl.fft.fft(x)) for x in signals]
    with ThreadPoolExecutor(4) as pool:
        for found, expected in zip(pool.map(pl.fft.fft, signals), alone, strict=True):
            assert_equal(found, expected)


@pytest.mark.parametrize("shape", [(2**16,), (200, 300), (10007,)], ids=str)
def test_the_thread_count_changes_no_bit(shape, rng):
    x = pl.asarray(draw(rng, shape, pl.float32))
    with num_threads(1):
        alone = host(pl.fft.fftn(x))
    with num_threads(3):
        assert_equal(pl.fft.fftn(x), alone)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: pl.fft.fft(x, n=0), ValueError, "fft: the length along axis 1 is 0"),
        (lambda x: pl.fft.fft(x, n=2**62), ValueError, "fft: "),
        (lambda x: pl.fft.irfft(x[:, :1]), ValueError, "irfft: the length"),
        (lambda x: pl.fft.ifft(x, norm="none"), ValueError, "ifft: norm is 'none'"),
        (lambda x: pl.fft.fft(x, axis=2), IndexError, "fft: "),
        (lambda x: pl.fft.fft2(x[0]), IndexError, "fft2: "),
        (lambda x: pl.fft.fftn(x, axes=(0, -2)), ValueError, "fftn: "),
        (lambda x: pl.fft.fftn(x, s=(2, 2), axes=0), ValueError, "does not match the axes"),
        (lambda x: pl.fft.rfftn(x, axes=()), ValueError, "at least one axis"),
        (lambda x: pl.fft.rfft(x * 1j), TypeError, "rfft: x must be real"),
        (lambda _: pl.fft.fftfreq(0), ValueError, "fftfreq: n is 0"),
        (lambda _: pl.fft.rfftfreq(4, d=0), ValueError, "d cannot be 0"),
        (lambda _: pl.fft.fftfreq(4, dtype=pl.int32), TypeError, "not a real float"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(pl.ones((2, 3)))
