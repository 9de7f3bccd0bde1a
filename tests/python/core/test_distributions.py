import itertools

import numpy as np
import pytest
from scipy import special, stats

import plait as pl
from support import (
    NARROW_FLOATS,
    assert_close,
    assert_equal,
    assert_rounded_from,
    host,
    num_threads,
    widened,
)
from support.memory import peak_bytes

# A right sampler fails a test at this level for one seed in ten thousand, and the seeds are fixed.
LEVEL = 1e-4
COUNT = 50_000
INVALID = -(2**63)
COVARIANCE = np.array([[4, -1.5, 1], [-1.5, 1, 0.2], [1, 0.2, 9]])


@pytest.fixture
def draw(device):
    generator = pl.random.Generator(11)
    return lambda function, *args, **kwargs: function(
        *args, **{"shape": COUNT, "device": device, "generator": generator} | kwargs
    )


def assert_follows(x, cdf):
    assert stats.kstest(np.asarray(x, np.float64), cdf).pvalue > LEVEL


def assert_counts_follow(counts, distribution):
    edges = np.unique(distribution.ppf([0.001, 0.01, *np.linspace(0.05, 0.95, 19), 0.99, 0.999]))
    edges = edges[distribution.sf(edges) * len(counts) > 5]
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(counts)
    observed = np.bincount(np.searchsorted(edges, counts), minlength=len(expected))
    assert counts.min() >= 0
    assert stats.chisquare(observed, expected).pvalue > LEVEL


def assert_mean(samples, expected):
    error = samples.std(axis=0) / np.sqrt(len(samples))
    assert (np.abs(samples.mean(axis=0) - expected) <= 4.5 * error).all()


CONTINUOUS = [
    (pl.random.exponential, [2.5], stats.expon(scale=2.5)),
    (pl.random.laplace, [-1, 3], stats.laplace(-1, 3)),
    *[(pl.random.gamma, [a, 2], stats.gamma(a, scale=2)) for a in (0.1, 0.999, 1, 2.5, 300, 1e6)],
    *[(pl.random.beta, ab, stats.beta(*ab)) for ab in ([0.1, 0.5], [1, 1], [2, 5], [1e4, 3e4])],
    *[(pl.random.chisquare, [df], stats.chi2(df)) for df in (0.5, 7)],
    *[(pl.random.standard_t, [df], stats.t(df)) for df in (0.3, 1, 5, 1e300)],
    *[(pl.random.f, dfs, stats.f(*dfs)) for dfs in ([0.5, 0.7], [5, 20])],
]
DISCRETE = [
    (pl.random.bernoulli, [0.3], stats.bernoulli(0.3)),
    *[(pl.random.poisson, [lam], stats.poisson(lam)) for lam in (0.01, 3, 9.99, 10, 47.3, 1e5)],
    *[
        (pl.random.binomial, np_, stats.binom(*np_))
        for np_ in ([1, 0.5], [19, 0.5], [20, 0.5], [40, 0.9], [1000, 0.71], [10**9, 1.05e-8])
    ],
]


def named(cases):
    return [pytest.param(*case, id=f"{case[0].__name__}{case[1]}") for case in cases]


@pytest.mark.parametrize(("function", "parameters", "distribution"), named(CONTINUOUS))
def test_continuous_distributions(function, parameters, distribution, draw):
    x = draw(function, *parameters, shape=20_000)
    assert x.dtype == pl.float32
    assert_follows(host(x), distribution.cdf)


@pytest.mark.parametrize(("function", "parameters", "distribution"), named(DISCRETE))
def test_discrete_distributions(function, parameters, distribution, draw):
    x = draw(function, *parameters)
    assert x.dtype == pl.int64
    assert_counts_follow(host(x), distribution)


def every_distribution(tensor):
    covariance, shares = tensor(COVARIANCE), tensor([0.2, 0.5, 0.3], pl.float64)
    return {
        pl.random.uniform: [-1, 2],
        pl.random.normal: [1, 2],
        pl.random.exponential: [2],
        pl.random.laplace: [1, 2],
        pl.random.gamma: [0.7, 2],
        pl.random.beta: [0.5, 3],
        pl.random.chisquare: [3],
        pl.random.standard_t: [4],
        pl.random.f: [3, 8],
        pl.random.dirichlet: [shares],
        pl.random.multivariate_normal: [shares, covariance],
        pl.random.wishart: [4.5, covariance],
        pl.random.integers: [100],
        pl.random.permutation: [4],
        pl.random.categorical: [shares],
        pl.random.bernoulli: [0.4],
        pl.random.poisson: [30],
        pl.random.binomial: [90, 0.6],
        pl.random.multinomial: [50, shares],
    }


@pytest.mark.parametrize("engine", ["threefry", "pcg64", "xoshiro256"])
def test_every_engine_gives_every_distribution(engine, draw, tensor):
    for function, parameters in every_distribution(tensor).items():
        x, y = (
            host(draw(function, *parameters, shape=5000, generator=pl.random.Generator(5, name)))
            for name in (engine, "philox")
        )
        x, y = x.reshape(5000, -1)[:, 0], y.reshape(5000, -1)[:, 0]
        assert (x != y).any()
        assert stats.ks_2samp(x, y, method="asymp").pvalue > LEVEL, function.__name__


@pytest.mark.parametrize("engine", ["philox", "xoshiro256"])
def test_draws_depend_on_neither_device_nor_threads(engine, device, tensor):
    def draws(make, on):
        generator = pl.random.Generator(9, engine)
        return [
            function(*parameters, shape=20_001, device=on, generator=generator)
            for function, parameters in every_distribution(make).items()
        ]

    with num_threads(1):
        expected = draws(lambda x, dtype=None: pl.asarray(x, dtype=dtype), "cpu")
    with num_threads(3):
        actual = draws(tensor, device)
    for x, y in zip(actual, expected, strict=True):
        if device == "cpu" or x.dtype == pl.int64:
            assert_equal(x, host(y))
        else:
            assert_close(x, host(y), 1e-5, 1e-5)


def test_empty_and_single_draws(draw, tensor):
    for function, parameters in every_distribution(tensor).items():
        own = draw(function, *parameters, shape=None).shape
        assert draw(function, *parameters, shape=(2, 0)).shape == (2, 0, *own)


def test_each_element_keeps_its_own_parameters_through_rejection(draw, tensor):
    means = [0.5, 10, 1000, 12, 9]
    counts = host(draw(pl.random.poisson, tensor(means), shape=(20_000, 5)))
    trials = tensor([[3], [25], [4000]], pl.int32)
    successes = host(draw(pl.random.binomial, trials, tensor([0.5, 0.875]), shape=(10_000, 3, 2)))
    gammas = host(draw(pl.random.gamma, tensor(means)[::-1], shape=(10_000, 5)))
    for i, mean in enumerate(means):
        assert_counts_follow(counts[:, i], stats.poisson(mean))
        assert_follows(gammas[:, 4 - i], stats.gamma(mean).cdf)
    for (i, n), (j, p) in itertools.product(enumerate([3, 25, 4000]), enumerate([0.5, 0.875])):
        assert_counts_follow(successes[:, i, j], stats.binom(n, p))


def test_few_elements_at_a_time(draw):
    counts = [host(draw(pl.random.binomial, 20, 0.5, shape=400)) for _ in range(20)]
    assert_counts_follow(np.concatenate(counts), stats.binom(20, 0.5))


@pytest.mark.float64
def test_huge_parameters(draw):
    n = 2**63 - 1
    for counts, mean, variance in [
        (draw(pl.random.poisson, 9e18), 9 * 10**18, 9e18),
        (draw(pl.random.binomial, n, 0.75), 3 * n // 4, n * 3 / 16),
    ]:
        assert_follows((host(counts) - mean) / np.sqrt(variance), stats.norm.cdf)
        assert stats.chisquare(np.bincount(host(counts) % 8)).pvalue > LEVEL
    assert_counts_follow(host(draw(pl.random.binomial, 10**18, 3e-18)), stats.poisson(3))
    assert_follows(
        (host(draw(pl.random.gamma, 1e20, dtype=pl.float64)) - 1e20) / 1e10, stats.norm.cdf
    )


@pytest.mark.float64
@pytest.mark.parametrize("tiny", [1e-3, 1e-30, 1e-320])
def test_tiny_concentrations(tiny, draw, tensor):
    def assert_share(hits, p):
        assert stats.binomtest(int(hits.sum()), len(hits), p).pvalue > LEVEL

    x = host(draw(pl.random.gamma, tiny, dtype=pl.float64))
    assert 0 <= x.min() <= x.max() < 100
    assert_share(x > 1e-100, np.clip(special.gammaincc(max(tiny, 1e-300), 1e-100), 0, 1))
    x = host(draw(pl.random.beta, tiny, 3 * tiny))
    assert 0 <= x.min() <= x.max() <= 1
    assert_share(x > 0.5, 0.25)
    x = host(draw(pl.random.dirichlet, tensor([tiny, 0, 3 * tiny, tiny], pl.float64)))
    np.testing.assert_allclose(x.sum(axis=1), 1, rtol=1e-14)
    assert not x[:, 1].any()
    assert_share(x[:, 2] > 0.5, 0.6)


def test_certain_outcomes(draw, tensor):
    ends = tensor([0.0, 1.0])
    assert_equal(
        draw(pl.random.bernoulli, ends, shape=(999, 2), dtype=pl.bool), [[False, True]] * 999
    )
    assert_equal(draw(pl.random.binomial, 2**63 - 1, ends, shape=(999, 2)), [[0, 2**63 - 1]] * 999)
    assert_equal(draw(pl.random.multinomial, 7, ends, shape=999), [[0, 7]] * 999)
    assert_equal(draw(pl.random.multinomial, 7, ends[1:], shape=2), [[7]] * 2)
    for function, *parameters in [
        (pl.random.poisson, 0),
        (pl.random.binomial, 0, 0.5),
        (pl.random.gamma, 0),
        (pl.random.exponential, 0),
    ]:
        assert_equal(draw(function, *parameters, shape=999), np.zeros(999))


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_narrow_floats_are_rounded_once(dtype, draw):
    for function, *parameters in [
        (pl.random.beta, 0.5, 2),
        (pl.random.laplace,),
        (pl.random.poisson, 30),
    ]:
        x, exact = (
            draw(function, *parameters, shape=400, dtype=wanted, generator=pl.random.Generator(1))
            for wanted in (dtype, pl.float32)
        )
        assert x.dtype == dtype
        assert_rounded_from(x, host(exact), 1)


@pytest.mark.float64
def test_exponential_and_laplace_in_float64(draw):
    assert_follows(host(draw(pl.random.exponential, dtype=pl.float64)), stats.expon.cdf)
    assert_follows(host(draw(pl.random.laplace, dtype=pl.float64)), stats.laplace.cdf)


def test_permutations(draw, tensor):
    orders = host(draw(pl.random.permutation, 4, shape=12_000))
    kinds, counts = np.unique(orders, axis=0, return_counts=True)
    assert kinds.tolist() == [list(order) for order in itertools.permutations(range(4))]
    assert stats.chisquare(counts).pvalue > LEVEL
    assert draw(pl.random.permutation, 0, shape=None).shape == (0,)

    x = tensor(np.arange(60.0).reshape(3, 20), grad=True)
    shuffled = draw(pl.random.permutation, x, axis=1, shape=None)
    assert_equal(pl.sort(shuffled.detach()), host(x.detach()))
    assert_equal(shuffled.detach()[2] - shuffled.detach()[0], [40] * 20)
    (shuffled * shuffled).sum().backward()
    assert_equal(x.grad, 2 * host(x.detach()))


def test_categorical_ignores_a_large_common_logit(draw, tensor):
    counts = np.bincount(host(draw(pl.random.categorical, tensor([1e30, 1e30, 0, 1e30]))))
    assert counts[2] == 0
    assert stats.chisquare(counts[[0, 1, 3]]).pvalue > LEVEL


def test_multinomial(draw, tensor):
    p = np.array([0.1, 0, 0.55, 0.05, 0.3])
    counts = host(draw(pl.random.multinomial, tensor([6, 1000]), tensor(p), shape=(10_000, 2)))
    assert_equal(pl.asarray(counts.sum(axis=-1)), [[6, 1000]] * 10_000)
    assert not counts[..., 1].any()
    for i, n in enumerate([6, 1000]):
        for classes in ([0], [2], [3], [4], [0, 4]):
            total = counts[:, i, classes].sum(axis=-1)
            assert_counts_follow(total, stats.binom(n, p[classes].sum()))
    rest = host(draw(pl.random.multinomial, 10, tensor([0.25, 0.0]), shape=5000))[:, 1]
    assert_counts_follow(rest, stats.binom(10, 0.75))


def test_dirichlet(draw, tensor):
    alpha = np.array([[0.3, 2, 5], [40, 1, 1]])
    x = host(draw(pl.random.dirichlet, tensor(alpha), shape=(10_000, 2)))
    for row, column in np.ndindex(alpha.shape):
        a = alpha[row, column]
        assert_follows(x[:, row, column], stats.beta(a, alpha[row].sum() - a).cdf)


def test_multivariate_normal(draw, tensor):
    mean, covariances = np.array([1.0, -2, 30]), np.stack([COVARIANCE, np.diag([1e-12, 1, 1e12])])
    x = host(
        draw(pl.random.multivariate_normal, tensor(mean), tensor(covariances), shape=(20_000, 2))
    )
    for i, covariance in enumerate(covariances):
        white = np.linalg.solve(np.linalg.cholesky(covariance), (x[:, i] - mean).T).T
        assert_mean(white[:, :, None] * white[:, None], np.eye(3))
        assert_follows(white.ravel(), stats.norm.cdf)


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
def test_singular_covariances(dtype, draw, tensor, rng):
    factor, places = rng.normal(size=(40, 7)), np.linspace(0, 1, 40)
    factor[3] = 0
    for covariance in (factor @ factor.T, np.exp(-20 * (places - places[:, None]) ** 2)):
        mean = tensor(np.zeros(40), dtype)
        x = host(draw(pl.random.multivariate_normal, mean, tensor(covariance, dtype), shape=4000))
        assert_mean(x[:, 3:7, None] * x[:, None], covariance[3:7])
        null_direction = np.linalg.eigh(covariance).eigenvectors[:, 0]
        assert np.abs(x @ null_direction).max() < 20 * np.sqrt(pl.finfo(dtype).eps)


def test_wishart(draw, tensor):
    w = host(draw(pl.random.wishart, tensor([2.5, 30]), tensor(COVARIANCE), shape=(10_000, 2)))
    np.testing.assert_array_equal(w, w.swapaxes(-1, -2))
    v = np.array([1, 2, -0.5])
    for i, df in enumerate([2.5, 30]):
        assert_mean(w[:, i], df * COVARIANCE)
        assert_follows(v @ w[:, i] @ v / (v @ COVARIANCE @ v), stats.chi2(df).cdf)
    precision = v @ np.linalg.inv(w[:, 1]) @ v
    assert_follows(v @ np.linalg.inv(COVARIANCE) @ v / precision, stats.chi2(28).cdf)


def test_gamma_differentiates_as_its_quantile_does(draw, tensor):
    a = np.repeat([1.01, 1.7, 6, 80, 5000], 200)
    concentration = tensor(a, grad=True)
    x = draw(pl.random.gamma, concentration, shape=None)
    x.sum().backward(create_graph=True)
    slope, concentration.grad = concentration.grad, None
    slope.sum().backward()

    a = widened(host(concentration.detach()))
    level, h = special.gammainc(a, host(x.detach())), 0.005 * np.sqrt(a)
    q = [special.gammaincinv(a + i * h, level) for i in range(-2, 3)]
    error = 1e-7 if x.dtype == pl.float64 else 1e-4
    assert_close(slope.detach(), (q[0] - 8 * q[1] + 8 * q[3] - q[4]) / (12 * h), error)
    curvature = (16 * (q[1] + q[3]) - q[0] - q[4] - 30 * q[2]) / (12 * h * h)
    assert_close(concentration.grad, curvature, 100 * error, error / 10)


@pytest.mark.parametrize(
    ("function", "at", "slope_of_mean"),
    [
        (pl.random.exponential, 2, 1),
        (lambda s: abs(pl.random.laplace(0, s)), 2, 1),
        (lambda s: pl.random.gamma(3, s), 2, 3),
        (pl.random.gamma, 0.2, 1),
        (pl.random.gamma, 1e12, 1),
        (pl.random.chisquare, 3, 1),
        (lambda a: pl.random.beta(a, 2), 0.5, 2 / 2.5**2),
        (lambda df: pl.random.standard_t(df) ** 2, 12, -2 / 10**2),
        (lambda df: pl.random.f(3, df), 12, -2 / 10**2),
        (lambda a: pl.random.dirichlet(pl.stack([a, a * a], axis=1))[:, 0], 2, -1 / 9),
    ],
)
def test_gradients_are_unbiased_in_both_modes(function, at, slope_of_mean, tensor):
    def sample(parameter):
        pl.random.seed(4)
        return function(parameter)

    x = tensor(np.full(10_000, at), pl.float64, grad=True)
    sample(x).sum().backward()
    assert_mean(host(x.grad), slope_of_mean)
    assert_close(pl.jvp(sample, (x.detach(),), (pl.ones_like(x),))[1], host(x.grad), 1e-9, 1e-12)


def test_gradients_of_covariances(draw, tensor):
    def gradient_of(function, first, measure, matrix=COVARIANCE):
        matrices = tensor(np.tile(matrix, (5000, 1, 1)), grad=True)
        measure(draw(function, first, matrices, shape=None)).sum().backward()
        return host(matrices.grad)

    corners = np.array([[0, 0, 0.5], [0, 0, 0], [0.5, 0, 0]])
    mean, df = tensor(np.zeros(3), grad=True), tensor(np.full(5000, 4.0), grad=True)
    slopes = gradient_of(pl.random.multivariate_normal, mean, lambda x: x[:, 0] * x[:, 2])
    assert_mean(slopes, corners)
    assert_mean(gradient_of(pl.random.wishart, df, lambda w: w[:, 0, 2]), 4 * corners)
    assert_mean(host(df.grad), COVARIANCE[0, 2])
    mean.grad = None
    singular = gradient_of(pl.random.multivariate_normal, mean, lambda x: x, np.ones((3, 3)))
    assert np.isnan(singular).any(axis=(1, 2)).all()
    assert_equal(mean.grad, [5000] * 3)


def test_counts_refuse_a_gradient(tensor):
    p = tensor([0.5, 0.5], grad=True)
    for function, *first in [
        (pl.random.bernoulli,),
        (pl.random.poisson,),
        (pl.random.binomial, 3),
        (pl.random.multinomial, 3),
    ]:
        assert not function(*first, p).requires_grad
        with pytest.raises(ValueError, match="no gradient"):
            function(*first, p, dtype=pl.float32)


def test_invalid_elements_are_marked(draw, tensor):
    bad = tensor([0.5, -1, np.nan, np.inf], pl.float64)
    for function, *parameters in [
        (pl.random.uniform, 0, bad),
        (pl.random.normal, 0, bad),
        (pl.random.exponential, bad),
        (pl.random.gamma, bad),
        (pl.random.gamma, 1, bad),
        (pl.random.beta, 1, bad),
        (pl.random.standard_t, bad),
        (pl.random.f, bad, 1),
    ]:
        x = draw(function, *parameters, shape=(200, 4))
        assert_equal(pl.isnan(x), [[False, True, True, True]] * 200)
    for function, *parameters in [
        (pl.random.bernoulli, bad),
        (pl.random.poisson, bad * 100),
        (pl.random.binomial, 100, bad),
        (pl.random.binomial, bad * 100, 0.5),
    ]:
        x = draw(function, *parameters, shape=(200, 4))
        assert_equal(x == INVALID, [[False, True, True, True]] * 200)
    assert_equal(pl.random.binomial(tensor([2.5]), 0.5), [INVALID])
    assert_equal(pl.random.poisson(tensor([1e4, -1]), dtype=pl.uint8), [255, 255])
    assert_equal(pl.random.poisson(tensor([-1]), dtype=pl.float32), [np.nan])
    with pytest.raises(ValueError, match="p must be from 0 to 1"):
        pl.random.bernoulli(bad, dtype=pl.bool).tolist()


def test_invalid_rows_are_marked(tensor):
    rows = tensor([[0.2, 0.3, 0.5], [0.7, 0.7, 0.1], [0.5, -0.1, 0.6], [0.5, 0.5, np.nan]])
    assert_equal(pl.random.multinomial(5, rows) == INVALID, [[False] * 3] + [[True] * 3] * 3)
    assert_equal(pl.isnan(pl.random.dirichlet(rows)), [[False] * 3] * 2 + [[True] * 3] * 2)
    logits = tensor([[0, -np.inf], [-np.inf, -np.inf], [0, np.nan], [np.inf, 0]])
    assert_equal(pl.random.categorical(logits), [0, INVALID, INVALID, INVALID])

    indefinite, asymmetric = [[2, 3], [3, 1]], [[2, 1], [0, 2]]
    matrices = tensor([np.eye(2), indefinite, asymmetric, [[0, 1], [1, 0]], -np.eye(2)], pl.float32)
    x = pl.random.multivariate_normal(tensor([0.0, 0.0]), matrices)
    assert_equal(pl.isnan(x), [[False] * 2] + [[True] * 2] * 4)
    assert pl.isnan(pl.random.wishart(3, matrices[1:])).all().item()
    assert pl.isnan(pl.random.wishart(tensor(1.0), matrices[0])).all().item()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pl.random.uniform(2, 1), ValueError, "reversed"),
        (lambda: pl.random.uniform(-3e38, 3e38), ValueError, "not finite in float32"),
        (lambda: pl.random.exponential(-1), ValueError, "exponential: scale is -1"),
        (lambda: pl.random.laplace(0, np.nan), ValueError, "scale is nan"),
        (lambda: pl.random.gamma(-1), ValueError, "concentration is -1"),
        (lambda: pl.random.gamma(1j), TypeError, "gamma"),
        (lambda: pl.random.gamma(pl.asarray(1j)), TypeError, "complex64"),
        (lambda: pl.random.gamma(1, dtype=pl.int32), TypeError, "int32"),
        (lambda: pl.random.gamma(pl.ones(3), shape=(3, 2)), ValueError, "does not broadcast"),
        (lambda: pl.random.gamma(1, shape=-1), ValueError, "negative size"),
        (lambda: pl.random.beta(1, 0), ValueError, "b is 0"),
        (lambda: pl.random.chisquare(np.inf), ValueError, "df is inf"),
        (lambda: pl.random.f(1, -2), ValueError, "dfden is -2"),
        (lambda: pl.random.bernoulli(1.5), ValueError, "p is 1.5"),
        (lambda: pl.random.poisson(1e19), ValueError, "from 0 to 9e18"),
        (lambda: pl.random.poisson(1, dtype=pl.bool), TypeError, "bool"),
        (lambda: pl.random.binomial(2.5, 0.5), ValueError, "n is 2.5"),
        (lambda: pl.random.binomial(2**63, 0.5), ValueError, "n is 9223372036854775808"),
        (lambda: pl.random.binomial(300, 0.5, dtype=pl.uint8), ValueError, "uint8"),
        (lambda: pl.random.multinomial(-1, pl.ones(1)), ValueError, "n is -1"),
        (lambda: pl.random.multinomial(1, pl.ones(0)), ValueError, "no class"),
        (lambda: pl.random.categorical(pl.ones(300), dtype=pl.int8), ValueError, "int8"),
        (lambda: pl.random.dirichlet(pl.ones(())), ValueError, "no concentration"),
        (lambda: pl.random.permutation(-1), ValueError, "negative"),
        (lambda: pl.random.permutation(pl.ones(())), IndexError, "permutation"),
        (lambda: pl.random.multivariate_normal(pl.ones(2), pl.eye(3)), ValueError, "sizes differ"),
        (lambda: pl.random.wishart(3, pl.ones((2, 3))), ValueError, r"scale is \[2, 3\]"),
        (lambda: pl.random.wishart(2, pl.eye(3)), ValueError, "above 2"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_many_draws_from_few_rows_of_logits(draw, tensor, device):
    logits = np.full((3, 5000), -np.inf, np.float32)
    logits[0, [0, 17, 4999]] = 1000 + np.log([0.2, 0.3, 0.5])
    logits[1] = 0
    x = tensor(logits)
    drawn = host(draw(pl.random.categorical, x, shape=(20_000, 3)))
    classes, counts = np.unique(drawn[:, 0], return_counts=True)
    assert classes.tolist() == [0, 17, 4999]
    np.testing.assert_allclose(counts / 20_000, [0.2, 0.3, 0.5], atol=0.02)
    np.testing.assert_allclose(np.bincount(drawn[:, 1] // 500) / 20_000, [0.1] * 10, atol=0.01)
    assert (drawn[:, 2] == INVALID).all()
    assert peak_bytes(device, lambda: pl.random.categorical(x[1], shape=10_000)) < 10**6
