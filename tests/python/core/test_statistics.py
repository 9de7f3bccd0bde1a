"""Errors and edge cases of statistics and distances."""

import numpy as np
import pytest
import scipy.spatial.distance
import scipy.stats

import plait as pl
from records.statistics import INTERPOLATING, METRICS, PICKING
from support import assert_close, assert_equal, has_dtype
from support.memory import peak_bytes

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("method", INTERPOLATING + PICKING)
def test_quantile_positions_and_nan(method, tensor):
    q = np.arange(41) / 40
    for n in [2, 4, 10, 21]:
        x = np.arange(n) ** 2.0
        assert_close(pl.quantile(tensor(x), q, method=method), np.quantile(x, q, method=method))
    assert_equal(pl.quantile(tensor([[1, NAN, 2], [3, 3, 3]]), 0.1, 1, method=method), [NAN, 3])
    assert_equal(pl.quantile(tensor(np.zeros((0, 2))), [0.5], 0, method=method), [[NAN, NAN]])


def test_medians_of_extreme_values(tensor):
    rows = [[1, INF], [-INF, 1], [INF, INF], [-INF, INF], [-3e38, 3e38], [2.0**127, 2.0**127]]
    assert_equal(pl.median(tensor(rows), 1), [INF, -INF, INF, NAN, 0, 2.0**127])
    assert pl.median(tensor([1, 2, INF])).item() == 2
    assert pl.median(tensor([-128, 127], pl.int8)).item() == -0.5
    assert pl.quantile(tensor([2**53 + 1, 2**60]), 0.5, method="lower").item() == 2**53 + 1


def test_gradient_by_q(tensor):
    q = tensor([25.0, 75.0], grad=True)
    pl.percentile(tensor([0.0, 500, 100]), q).sum().backward()
    assert_close(q.grad, [2, 8])


def test_mode(tensor):
    x = tensor([[3, NAN, NAN, 1, -0.0], [2, 2, 0.0, -0.0, NAN], [NAN] * 5])
    result = pl.mode(x, 1)
    assert_equal(result.mode, [NAN, 0, NAN])
    assert result.count.tolist() == [2, 2, 5]
    result = pl.mode(x, 1, nan_policy="omit")
    assert_equal(result.mode, [0, 0, NAN])
    assert result.count.tolist() == [1, 2, 0]
    assert_equal(pl.mode(x[:0, :1]).mode, [NAN])
    assert pl.mode(x[:0, :1]).count.tolist() == [0]


@pytest.mark.parametrize("name", ["skew", "kurtosis"])
def test_moments_of_awkward_samples(name, tensor):
    ours, theirs = getattr(pl, name), getattr(scipy.stats, name)
    x = np.array([0, 1, 3, 8, 2, 2, 41.0])
    for moved in [x + 3e6, x * 2.0**50, x * 2.0**-50]:
        assert_close(ours(tensor(moved, pl.float32)), theirs(x), rtol=1e-5)
    for n in [2, 3, 4]:
        assert_close(ours(tensor(x[:n]), bias=False), theirs(x[:n], bias=False), atol=1e-14)
    assert_equal(ours(tensor([0.1] * 7)), NAN)

    holed = tensor([NAN, *x], pl.float64, grad=True)
    assert_equal(ours(holed), NAN)
    omitting = ours(holed, bias=False, nan_policy="omit")
    assert_close(omitting, theirs(x, bias=False))
    omitting.backward()
    whole = tensor(x, grad=True)
    ours(whole, bias=False, nan_policy="raise").backward()
    assert_close(holed.grad, [0, *whole.grad.tolist()])


def test_covariance_does_not_cancel(tensor, rng):
    assert_close(pl.cov(tensor([30000.0, 30001, 30003, 30008])), 38 / 3)
    x = tensor(rng.normal(size=50), pl.float32)
    assert abs(pl.corrcoef(x * pl.arange(1, 20, device=x.device)[:, None])).max().item() <= 1
    assert_equal(pl.corrcoef(tensor([[1, 1], [1, 2]])), [[NAN, NAN], [NAN, 1]])


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
@pytest.mark.parametrize("bins", [1, 7, 10, 333])
def test_histogram_of_values_on_edges(dtype, bins, tensor):
    edges = np.linspace(-0.3, 1.1, bins + 1).astype(dtype.name)
    x = np.concat([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])
    wild = np.concat([x, np.array([NAN, INF, -INF], dtype.name)])
    for values, arguments in [(x, (bins,)), (edges, (bins,)), (wild, (bins, (-0.3, 1.1)))]:
        result, expected = (
            pl.histogram(tensor(values), *arguments),
            np.histogram(values, *arguments),
        )
        assert_equal(result.hist, expected[0])
        assert_equal(result.bin_edges, expected[1])
    assert_equal(pl.histogram(tensor(wild), edges).hist, np.histogram(x, edges)[0])


def test_histogram_forms(device, tensor):
    far = 2**40 if has_dtype(device, pl.float64) else 2**20
    x = tensor([1, 2, 2, 5]) + far
    assert pl.histogram(x, np.int32(4)).hist.tolist() == [1, 2, 0, 1]
    assert pl.histogram(x, [far, far + 2, far + 2, INF]).hist.tolist() == [1, 0, 3]
    assert pl.histogram(x, 2, weights=tensor([1, 2, 4, 8])).hist.tolist() == [7, 8]
    assert_close(pl.histogram(x - far, [0, 2, 6], density=True).hist, [1 / 8, 3 / 16])


@pytest.mark.parametrize("metric", ["euclidean", "minkowski", "cosine", "correlation"])
def test_nearby_points(metric, tensor):
    x = np.array([[1000, 2000, -3000], [1000.5, 2000, -3000]])
    more = {"p": 200} if metric == "minkowski" else {}
    expected = scipy.spatial.distance.pdist(x, metric, **more)
    assert_close(pl.spatial.pdist(tensor(x, pl.float32), metric, **more), expected, rtol=2e-3)
    assert pl.spatial.pdist(tensor([[2**40], [2**40 + 3]])).tolist() == [3]


@pytest.mark.parametrize(
    ("metric", "more"),
    [*((metric, {}) for metric in METRICS), ("minkowski", {"p": 3}), ("minkowski", {"p": 0.5})],
    ids=str,
)
def test_distance_gradients(metric, more, tensor, device, rng):
    x = tensor([[1.0, -2, 4]] * 2, grad=True)
    distances = pl.spatial.cdist(x, x, metric, **more)
    distances.sum().backward()
    assert_equal(distances, np.zeros((2, 2)))
    assert_equal(x.grad, np.zeros((2, 3)))

    points = tensor(rng.normal(size=(64, 128)), pl.float32, grad=True)
    peak = peak_bytes(device, lambda: pl.spatial.pdist(points, metric, **more).sum().backward())
    assert peak < 64 * 64 * 128  # A byte for each term.


def test_distances_of_special_values(tensor):
    x = tensor([[0.0, 0], [NAN, 1], [INF, 1], [3, -3]], grad=True)
    for metric, more in [*((metric, {}) for metric in METRICS[:4]), ("minkowski", {"p": 3})]:
        assert_equal(pl.spatial.cdist(x[:1], x[:3], metric, **more), [[0, NAN, INF]])
    assert_equal(pl.spatial.cdist(x[:1], x[3:], "cosine"), [[NAN]])
    pl.spatial.cdist(x[:1], x[3:], "chebyshev").sum().backward()
    assert x.grad[3].tolist() == [0.5, -0.5]


def test_squareform_of_many_points(device):
    pairs = pl.arange(1, 1 + 700 * 699 // 2, device=device)
    matrix = pl.spatial.squareform(pairs)
    assert_equal(matrix, scipy.spatial.distance.squareform(np.arange(1, 1 + pairs.size)))
    assert (pl.spatial.squareform(matrix) == pairs).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: pl.median(x * 1j), TypeError, "median: not defined for complex64"),
        (lambda x: pl.median(x, 2), IndexError, "median: axis 2"),
        (lambda x: pl.quantile(x, 1.5), ValueError, "quantile: q is 1.5 but must be from 0 to 1"),
        (lambda x: pl.quantile(x, [0, NAN]), ValueError, "quantile: q is nan"),
        (lambda x: pl.percentile(x, -1), ValueError, "percentile: q is -1 .* 0 to 100"),
        (lambda x: pl.quantile(x, 0, method="up"), ValueError, '"up" is unknown.* hazen'),
        (lambda x: pl.quantile(x[:0], 0, method="lower"), ValueError, "quantile: .*empty"),
        (lambda x: pl.mode(x[:0]), ValueError, "mode: .*empty"),
        (lambda x: pl.mode(x, nan_policy="skip"), ValueError, 'mode: the nan_policy "skip"'),
        (lambda x: pl.kurtosis(x * 1j), TypeError, "kurtosis: not defined"),
        (lambda x: pl.cov(x[None]), ValueError, "cov: .*more than two axes"),
        (lambda x: pl.corrcoef(x, x.T), ValueError, "corrcoef: x has 3 observations but y has 2"),
        (lambda x: pl.cov(x, aweights=x), ValueError, r"cov: aweights is \[2, 3\]"),
        (lambda x: pl.cov(x, fweights=x[0] / 2), TypeError, "cov: fweights must be integers"),
        (lambda x: pl.histogram(x, 0), ValueError, "histogram: bins is 0"),
        (lambda x: pl.histogram(x, "auto"), TypeError, "histogram: bins is 'auto'"),
        (lambda x: pl.histogram(x, x), ValueError, "histogram: the edges are"),
        (lambda x: pl.histogram(x, 2, (1, 0)), ValueError, "histogram: the range from 1 to 0"),
        (lambda x: pl.histogram(x, 2, (0, INF)), ValueError, "not finite"),
        (lambda x: pl.histogram(x, weights=x[0]), ValueError, "histogram: .*weights"),
        (lambda x: pl.spatial.cdist(x, x.T), ValueError, "cdist: .*equally many columns"),
        (lambda x: pl.spatial.cdist(x, x, "l2"), ValueError, 'cdist: the metric "l2" is unknown'),
        (lambda x: pl.spatial.cdist(x, x * 1j), TypeError, "cdist: not defined for complex"),
        (lambda x: pl.spatial.pdist(x[0]), ValueError, "pdist: .*must be a matrix"),
        (lambda x: pl.spatial.pdist(x, p=3), ValueError, "pdist: .*takes no p"),
        (lambda x: pl.spatial.pdist(x, "minkowski", p=0), ValueError, "pdist: p is 0"),
        (lambda x: pl.spatial.pdist(x, w=x), ValueError, "pdist: w is"),
        (pl.spatial.squareform, ValueError, "squareform: .*square matrix"),
        (lambda x: pl.spatial.squareform(x[:, 0]), ValueError, "squareform: .* 2 pairs"),
        (lambda x: pl.spatial.squareform(x[0], "tovector"), ValueError, "squareform: force"),
    ],
)
def test_errors(call, error, message, tensor):
    with pytest.raises(error, match=message):
        call(tensor([[0, 1, 2], [3, 4, 5]]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pl.quantile(x, x), "quantile: q must be from 0 to 1"),
        (lambda x: pl.percentile(x, x * NAN), "percentile: q must be from 0 to 100"),
        (lambda x: pl.mode(x / x, nan_policy="raise"), "mode: x holds a NaN"),
        (lambda x: pl.skew(x / x, nan_policy="raise"), "skew: x holds a NaN"),
        (lambda x: pl.cov(x, aweights=-x[0]), "cov: weights cannot be negative"),
        (lambda x: pl.histogram(x / x), "histogram: the range is not finite"),
        (lambda x: pl.histogram(1 / x, 1), "histogram: the range is not finite"),
        (lambda x: pl.histogram(x + 1e7, 100), "too narrow"),
        (lambda x: pl.histogram(x, [2, 1]), "histogram: the edges cannot decrease"),
        (lambda x: pl.spatial.pdist(x, w=-x[0]), "pdist: weights cannot be negative"),
        (lambda x: pl.spatial.squareform(pl.triu(x, k=1)), "squareform: .*not symmetric"),
        (lambda x: pl.spatial.squareform(x + x.T), "squareform: .*nonzero diagonal"),
    ],
)
def test_wrong_values(call, message, tensor, device):
    def call_and_wait():
        call(tensor([[0.0, 1], [2, 3]]))
        pl.synchronize(device)

    with pytest.raises(ValueError, match=message):
        call_and_wait()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev"])
@pytest.mark.parametrize("scale", [1, 2.0**-50, 2.0**50])
def test_distances_between_many_nearby_points(metric, scale, tensor, rng):
    x, y = ((1000 + rng.normal(size=(n, 37))).astype(np.float32) * scale for n in (150, 70))
    expected = scipy.spatial.distance.cdist(x, y, metric)
    assert_close(pl.spatial.cdist(tensor(x), tensor(y), metric), expected, rtol=2e-6)


def test_derivatives_of_distances_between_many_nearby_points(tensor, rng):
    x, y = ((1000 + rng.normal(size=s) / 100).astype(np.float32) for s in [(2, 20, 5), (9, 5)])
    dx, dy, shares = (rng.normal(size=s).astype(np.float32) for s in [x.shape, y.shape, (2, 20, 9)])
    gaps = x[:, :, None].astype(np.float64) - y
    directions = gaps / np.linalg.norm(gaps, axis=-1, keepdims=True)
    by_x, by_y = pl.vjp(pl.spatial.cdist, tensor(x), tensor(y))[1](tensor(shares))
    assert_close(by_x, np.einsum("bij,bijk->bik", shares, directions), atol=1e-5)
    assert_close(by_y, -np.einsum("bij,bijk->jk", shares, directions), atol=1e-5)
    tangent = pl.jvp(pl.spatial.cdist, (tensor(x), tensor(y)), (tensor(dx), tensor(dy)))[1]
    assert_close(tangent, (directions * (dx[:, :, None] - dy)).sum(-1), atol=1e-5)


def test_counts_of_many_elements_in_few_bins(tensor, rng):
    x = rng.integers(7, size=100_003)
    assert_equal(pl.bincount(tensor(x)), np.bincount(x))
    assert_equal(pl.bincount(tensor(x), tensor(x + 1)), np.bincount(x, x + 1))
    assert_equal(pl.histogram(tensor(x), 3).hist, np.histogram(x, 3)[0])
