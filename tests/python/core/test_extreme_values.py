"""Results survive huge, tiny, constant and infinite data, and long sums."""

import numpy as np
import pytest
import scipy.spatial.distance
import scipy.stats

import plait as pl
from support import assert_close, assert_equal, gradient, gradients
from support.memory import peak_bytes

NAN, INF = np.nan, np.inf
SCALES = [(1e20, pl.float32), (6e37, pl.float32), (1e-30, pl.float32)]
SCALES += [(1e300, pl.float64), (1e-300, pl.float64)]


def plainly(function):
    return function


@pytest.mark.parametrize("transform", [plainly, pl.compile])
@pytest.mark.parametrize(("scale", "dtype"), SCALES, ids=str)
def test_statistics_at_any_scale(scale, dtype, transform, tensor):
    plain = np.array([[1.0, -2, 4, 5], [5, 5, 4, -5]])
    x = tensor(plain * scale, dtype)
    assert_close(transform(lambda y: pl.std(y, axis=1))(x), plain.std(1) * scale)
    assert_close(transform(lambda y: pl.std(y + 1j * y))(x), plain.std() * scale * 2**0.5)
    assert_close(transform(lambda y: pl.mean(y, axis=1))(x), plain.mean(1) * scale)
    assert_close(transform(pl.corrcoef)(x), np.corrcoef(plain), 2e-6)
    assert_close(transform(pl.skew)(x[0]), scipy.stats.skew(plain[0]), 1e-5)
    slopes = (plain[0] - plain[0].mean()) / plain[0].std() / 4
    assert_close(transform(pl.grad(pl.std))(x[0]), slopes, 1e-5)

    for metric, unit in [("euclidean", scale / 4), ("cosine", 1), ("correlation", 1)]:
        distances = transform(lambda y, metric=metric: pl.spatial.pdist(y / 4, metric))(x)
        assert_close(distances, scipy.spatial.distance.pdist(plain, metric) * unit, 2e-6)
    gap = plain[0] - plain[1]
    slopes = gradient(lambda y: pl.spatial.pdist(y), x / 4)
    assert_close(slopes, np.stack([gap, -gap]) / np.linalg.norm(gap), 1e-5)


def test_each_row_has_its_own_scale(tensor):
    x = tensor([[2e19, 0], [0, 0], [0, 1e-30]])
    assert_close(pl.spatial.cdist(x[1:2], x), [[2e19, 0, 1e-30]])
    assert_close(pl.std(x, axis=1), [1e19, 0, 5e-31])
    assert_close(pl.cov(x)[0], [2e38, 0, -1e-11])
    assert_close(pl.var(tensor([1e20] + [0] * 999)), 0.999e37, 1e-5)
    assert_close(pl.cov(tensor([1e30, 1, 2, 6]), aweights=tensor([0, 1, 1, 1])), 7)


@pytest.mark.parametrize("value", [1234.567, 0.1, 3e38, 1e-37])
def test_constant_data_does_not_vary(value, tensor):
    x = tensor([[value] * 255] * 2, grad=True)
    assert_equal(pl.var(x, axis=1), [0, 0])
    assert_equal(pl.cov(x), np.zeros((2, 2)))
    assert_equal(gradient(pl.std, x), np.zeros((2, 255)))


@pytest.mark.parametrize("dtype", [pl.float32, pl.complex64], ids=str)
def test_long_sums_into_one_element(dtype, tensor, device):
    count = 10**5 if device.startswith("webgpu") else 10**6
    values = pl.full(count, 0.1, dtype=dtype, device=device)
    indices = pl.zeros(count, dtype=pl.int64, device=device)

    def combined(terms, reduce="mean"):
        return pl.scatter_reduce(
            tensor([0, 7], dtype), indices, terms, 0, reduce, include_self=False
        )

    assert_close(combined(values), [0.1, 7])
    assert_close(combined(values, "sum"), [0.1 * count, 7])
    assert_close(gradient(combined, values), np.full(count, 1 / count))


def test_counting_takes_little_memory(device):
    x = pl.arange(2**21, dtype=pl.float32, device=device) % 100
    small = x.astype(pl.int32)
    edges = pl.arange(0, 101, 50, device=device)
    for count in (
        lambda: pl.histogram(x, 10),
        lambda: pl.histogram(small, 10, weights=x),
        lambda: pl.histogram(x, edges),
        lambda: pl.bincount(small, weights=x),
    ):
        assert peak_bytes(device, count) < x.nbytes / 2
    expected = np.bincount(np.arange(2**21) % 100)
    assert_equal(pl.bincount(small, weights=x), expected * np.arange(100))
    assert_equal(pl.histogram(x, 100).hist, expected)


def test_logaddexp_and_logsumexp_at_infinities(tensor):
    def nested(x):
        return pl.logaddexp(pl.logaddexp(x[0], x[1]), x[2])

    def by_rows(x):
        return pl.logsumexp(pl.logsumexp(x.reshape((2, 2)), axis=1))

    assert_equal(gradient(nested, tensor([-INF, -INF, 2])), [0, 0, 1])
    assert_equal(gradient(nested, tensor([INF, INF, 2])), [0.5, 0.5, 0])
    assert_equal(gradient(by_rows, tensor([-INF, -INF, 2, -INF])), [0, 0, 1, 0])
    assert_equal(gradient(by_rows, tensor([INF, 100, 2, -INF])), [1, 0, 0, 0])
    x = tensor([[-INF, -INF], [INF, 1], [INF, NAN]], grad=True)
    assert_equal(pl.logsumexp(x, axis=1), [-INF, INF, NAN])


def test_other_derivatives_at_infinities(tensor):
    far, near = tensor([INF, -INF]), tensor([2.0, 2.0])
    assert_equal(pl.stack(gradients(pl.hypot, [far, near])), [[1, -1], [0, 0]])
    assert_equal(pl.stack(gradients(pl.atan2, [far, near])), np.zeros((2, 2)))
    assert_equal(pl.stack(gradients(pl.pow, [far[:1], -near[:1]])), [[0], [0]])


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64, pl.float16], ids=str)
@pytest.mark.parametrize("name", ["relu", "silu", "gelu", "gelu_tanh"])
def test_activations_at_infinities(name, dtype, tensor):
    x, one = tensor([[-INF], [INF], [NAN]], dtype), tensor([[1]], dtype)
    for activate in (
        getattr(pl.nn, name, lambda y: pl.nn.gelu(y, approximate=True)),
        lambda y: pl.nn.gated(y, pl.ones_like(y), activation=name),
        lambda y: pl.nn.linear(y, one, activation=name),
    ):
        assert_equal(activate(x), [[0], [INF], [NAN]])
        assert_equal(gradient(activate, x[:2]), [[0], [1]])


def test_other_gates_at_infinities(tensor):
    x = tensor([-INF, -INF])
    for activate in (
        lambda y: pl.nn.leaky_relu(y, negative_slope=0),
        lambda y: pl.nn.clamped_swiglu(y, pl.ones_like(y)),
    ):
        assert_equal(activate(x), [0, 0])
        assert_equal(gradient(activate, x), [0, 0])
    assert_equal(pl.stack(gradients(pl.nn.gated, [x, pl.ones_like(x)])), np.zeros((2, 2)))


def test_long_sums_in_gradients_counts_and_sparse_products(tensor, device):
    count = 10**5
    terms = pl.full(count, 0.1, device=device)
    first = pl.zeros(count, dtype=pl.int64, device=device)
    assert_close(gradient(lambda x: x[first] * terms, tensor([1.0, 2])), [count / 10, 0])
    assert_close(pl.bincount(first, weights=terms, minlength=count)[0], count / 10)
    assert_close(pl.sparse.coo(terms, first, first, (1, 1)).to_csr().values, [count / 10])
    row = pl.sparse.coo(terms, first, pl.arange(count, device=device), (1, count)).to_csr()
    assert_close((row @ row.T).values, [count / 100])
