"""Integers are not compared, binned or averaged through a float that cannot hold them."""

import operator
from fractions import Fraction
from statistics import mean

import numpy as np
import pytest
import scipy.spatial.distance
import scipy.stats

import plait as pl
from support import assert_close, assert_equal, dtypes_on, has_dtype, host

NAN, INF = np.nan, np.inf
NOW = 1_700_000_000
WIDE = [pl.int32, pl.uint32, pl.int64, pl.uint64]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
FLOATS = [NAN, INF, -INF, 0.0, -0.5, 0.5, 1e-50, 1.7e9, 2.0**24, 2.0**53, 2.0**62]
FLOATS += [sign * 2.0**bits for bits in (31, 32, 63, 64) for sign in (1, -1)]
# Seconds, and nanoseconds, which `float64` cannot hold either.
EPOCHS = [(NOW, pl.int32), (NOW, pl.int64), (-NOW * 10**9, pl.int64), (2**64 - 2000, pl.uint64)]


def awkward(dtype):
    limits = pl.iinfo(dtype)
    centres = [0, NOW, 2**24, 2**53, 2**62, limits.min, limits.max]
    return sorted({c + d for c in centres for d in (-1, 0, 1) if limits.min <= c + d <= limits.max})


@pytest.mark.parametrize("dtype", WIDE, ids=str)
def test_comparisons_with_tensors(dtype, tensor, device):
    integers = awkward(dtype)
    x = tensor(integers, dtype)[:, None]
    others = [tensor(FLOATS, real) for real in dtypes_on(device, [pl.float32, pl.float64])]
    others += [tensor(FLOATS, pl.bfloat16), tensor(awkward(pl.int64), pl.int64)]
    for y in others:
        for compare in COMPARISONS:
            assert_equal(compare(x, y), [[compare(a, b) for b in y.tolist()] for a in integers])
            assert_equal(compare(y, x), [[compare(b, a) for b in y.tolist()] for a in integers])
    assert_equal(x == tensor([1.7e9, 1.7e9 + 1j]), [[a == NOW, False] for a in integers])


@pytest.mark.parametrize("dtype", [*WIDE, pl.int8], ids=str)
def test_comparisons_with_numbers(dtype, tensor):
    integers = awkward(dtype)
    x = tensor(integers, dtype)
    names = [pl.equal, pl.not_equal, pl.less, pl.less_equal, pl.greater, pl.greater_equal]
    for number in [*FLOATS, NOW + 0.5, NOW + 1.0, 1 + 1e-12]:
        for compare, function in zip(COMPARISONS, names, strict=True):
            assert_equal(compare(x, number), [compare(a, number) for a in integers])
            assert_equal(function(number, x), [compare(number, a) for a in integers])
    assert_equal(x == 1 + 0j, [a == 1 for a in integers])
    assert (x != 1 + 1j).all()


@pytest.mark.parametrize("transform", [pl.fuse, pl.compile])
def test_comparisons_in_transforms(transform, tensor):
    later = transform(lambda t, limit: (t > 1.7e9) & (t > limit))
    assert_equal(later(tensor([NOW, NOW + 1]), tensor([1.7e9])), [False, True])


def test_clip_search_and_membership(tensor):
    x = tensor([NOW - 1, NOW, NOW + 1])
    assert_equal(pl.clip(x, 0.0, 2e9), host(x))
    assert_equal(pl.clip(x, tensor([1.7e9]), INF), [NOW, NOW, NOW + 1])
    for sought in (1.7e9, tensor(1.7e9)):
        assert pl.searchsorted(x, sought).item() == 1
        assert pl.searchsorted(x, sought, side="right").item() == 2
        assert_equal(pl.isin(x, sought), [False, True, False])
        assert not pl.isin(sought, x[::2]).item()
        assert not pl.isin(sought, x, invert=True).item()
    assert pl.searchsorted(x, NOW + 0.5).item() == 2
    assert pl.searchsorted(x, tensor([NAN, -INF])).tolist() == [3, 0]
    assert pl.searchsorted(tensor([1.7e9, NAN]), x).tolist() == [0, 0, 1]
    assert_equal(pl.isin(tensor([0, 1, 2]), tensor([NAN, 1.5, 2])), [False, False, True])
    assert_equal(pl.isin(tensor([NAN, 1.5, 2]), tensor([0, 1, 2])), [False, False, True])
    huge = tensor([1, 2**64 - 1], pl.uint64)
    assert_equal(pl.isin(huge, tensor([-1, 1])), [True, False])
    assert pl.searchsorted(huge, tensor([-1, 2])).tolist() == [0, 1]


@pytest.mark.parametrize(("start", "dtype"), EPOCHS, ids=str)
def test_statistics_of_timestamps(start, dtype, tensor):
    steps = np.stack([np.arange(100), np.arange(100) ** 3 // 1000])
    x = tensor([[start + int(step) for step in row] for row in steps], dtype)
    assert_close(pl.var(x[0]), 833.25)
    assert_close(pl.std(x, axis=1), steps.std(1))
    assert_close(pl.cov(x), np.cov(steps), 2e-6)
    assert_close(pl.cov(x[0], tensor(steps[1], pl.float32)), np.cov(steps), 2e-6)
    assert_close(pl.corrcoef(x), np.corrcoef(steps), 2e-6)
    assert_close(pl.skew(x[1]), scipy.stats.skew(steps[1]), 1e-5)
    for metric in ("euclidean", "cityblock", "correlation"):
        expected = scipy.spatial.distance.pdist(steps, metric)
        assert_close(pl.spatial.pdist(x, metric), expected, 1e-5)


def test_distances_between_neighbours_that_round_apart(tensor):
    for middle in (2**30 + 2**6, 2**60 + 2**36, 2**63 - 2**38):
        assert pl.spatial.pdist(tensor([[middle - 1], [middle + 1]])).tolist() == [2]


@pytest.mark.parametrize("dtype", WIDE, ids=str)
def test_means_and_medians_neither_cancel_nor_wrap(dtype, tensor):
    limits = pl.iinfo(dtype)
    rows = [[limits.max] * 2, [limits.min] * 2, [limits.min, limits.max], [NOW, NOW + 3]]
    if limits.min < 0:
        rows += [[limits.min + 1, limits.max - 6], [-NOW - 1, NOW + 3]]
    expected = [float(mean(map(Fraction, row))) for row in rows]
    assert_close(pl.mean(tensor(rows, dtype), axis=1), expected, 2e-7)
    assert_close(pl.median(tensor(rows, dtype), 1), expected, 2e-7)
    assert_close(pl.std(tensor(rows[2], dtype)), (limits.max - limits.min) / 2)


def test_quantile_keeps_the_fraction_of_a_far_position(tensor):
    q, x = np.float32([0.7, 1]), np.arange(-70_000, 30_001)
    assert_close(
        pl.quantile(tensor(x, pl.float32), tensor(q)), np.quantile(x, q.astype(float)), 1e-4
    )


@pytest.mark.parametrize(("start", "dtype"), EPOCHS, ids=str)
def test_histogram_of_timestamps(start, dtype, tensor):
    x = tensor([start + i for i in range(1000)], dtype)
    assert pl.histogram(x, 4).hist.tolist() == [250] * 4
    assert_close(pl.histogram(x, 4, density=True).hist, [1 / 999] * 4)
    assert pl.histogram(x[:1], 4).hist.tolist() == [0, 0, 1, 0]
    edges = [start + 1, start + 10, start + 500]
    for bins in (edges, tensor(edges, dtype)):
        assert pl.histogram(x, bins).hist.tolist() == [9, 491]
        assert_close(pl.histogram(x, bins, density=True).hist, [1 / 500, 491 / 490 / 500])


def test_histogram_of_integers_beside_its_edges(tensor, device):
    width = 2**60 + 3
    x = tensor([0, width - 1, width, 2 * width - 1, 2 * width, 3 * width]) - 2**61
    assert pl.histogram(x, 3).hist.tolist() == [2, 2, 2]
    stamps = np.arange(NOW, NOW + 1000)
    for limits in [(NOW + 0.5, NOW + 700.5), (NOW - 3, NOW + 4), (-5, -1), (0, 2e9)]:
        for dtype in (pl.int32, pl.uint64):
            result = pl.histogram(tensor(stamps, dtype), 7, limits)
            assert_equal(result.hist, np.histogram(stamps, 7, limits)[0])
    assert pl.histogram(tensor([0], pl.uint64), 2, (-5, -1)).hist.tolist() == [0, 0]
    edges = [NOW + 0.5, NOW + 9.5]
    if has_dtype(device, pl.float64):
        assert pl.histogram(tensor(stamps), edges).hist.tolist() == [9]
    else:
        with pytest.raises(ValueError, match="make them whole numbers"):
            pl.histogram(tensor(stamps), edges)


@pytest.mark.parametrize("dtype", [pl.int32, pl.int64], ids=str)
def test_rope_beyond_the_integers_of_float32(dtype, tensor, rng):
    x = rng.normal(size=(3, 1, 16)).astype(np.float32)
    positions = np.array([2**24 + 1, 123_456_789, 2**31 - 1])
    angles = positions[:, None, None] * 10000.0 ** (-np.arange(8) / 8)
    turned = (x[..., :8] + 1j * x[..., 8:]) * np.exp(1j * angles)
    result = pl.nn.rope(tensor(x), tensor(positions, dtype), 10000.0)
    assert_close(result, np.concat([turned.real, turned.imag], -1), atol=5e-5)
