"""NumPy's everyday functions, on the options and the odd values that their records leave out."""

import itertools

import numpy as np
import pytest
import scipy.special
import scipy.stats

import plait as pl
from records.arrays import quietly
from support import assert_close, assert_equal, gradient, host
from support.harness import as_list
from support.memory import peak_bytes

RNG = np.random.default_rng(0)
ODD = np.array([np.nan, np.inf, -np.inf, 0, 1, 1 + 1e-6, 1e-9, -1e300])
CUBE, LINE = RNG.normal(size=(3, 4, 5)), RNG.normal(size=9)
GAPS = np.where(RNG.random((6, 3)) < 0.5, np.nan, RNG.normal(size=(6, 3)))
GAPS[0], GAPS[1] = np.nan, [np.nan, np.inf, np.nan]
POINTS = np.array([-1, 0, 0, 1, 2.5])
INTEGERS = np.array([2**62, 2**62 + 3, 2**62 + 4, 2**62 + 9])
CALLS = [
    ("isclose", (ODD[:, None], ODD), {"equal_nan": False}),
    ("isclose", (ODD[:, None], ODD), {"equal_nan": True, "rtol": 0, "atol": 2}),
    ("isclose", (ODD + 0j, 1), {}),
    ("isclose", (np.array([0, 255], np.uint8), 0.5), {"atol": 1}),
    ("nan_to_num", (ODD,), {"nan": 5}),
    ("nan_to_num", (ODD[:4].astype(np.float16),), {}),
    ("nan_to_num", (INTEGERS,), {}),
    *(
        (name, (x,), options)
        for name in ["nansum", "nanmean", "nanmax", "nanmin"]
        for x in (GAPS, -GAPS, np.arange(6).reshape(2, 3))
        for options in ({}, {"axis": 1, "keepdims": True})
    ),
    ("dot", (CUBE * 1j, CUBE.mT + 1j), {}),
    ("dot", (CUBE, np.array(2.0)), {}),
    ("average", (CUBE,), {}),
    ("average", (CUBE, (2, 0), RNG.random((5, 3))), {"keepdims": True}),
    ("average", (CUBE, None, CUBE**2), {}),
    *(
        ("convolve", (x[:n], x[-m:], mode), {})
        for x in (LINE, LINE + 1j * LINE[::-1], np.arange(9))
        for n, m in [(9, 4), (3, 8), (4, 4), (1, 1)]
        for mode in ["full", "same", "valid"]
    ),
    ("interp", (ODD, POINTS, LINE[:5]), {}),
    ("interp", (POINTS, POINTS, np.array([np.inf, np.inf, 1, 2, np.nan])), {"right": 3}),
    ("interp", (LINE * 3, POINTS, LINE[:5] * 1j), {"left": 0, "right": 1j}),
    ("interp", (LINE * 9, LINE, LINE**2), {"period": -2.0}),
    ("interp", (0.1, POINTS, LINE[:5]), {}),
    ("interp", (LINE, POINTS[:1], LINE[:1]), {}),
    ("gradient", (CUBE,), {}),
    ("gradient", (CUBE, 0.5), {"axis": (2, 0), "edge_order": 2}),
    ("gradient", (np.array([1, np.nan, 3, 4, 8]),), {}),
    ("gradient", (np.array([4, 1], np.uint8),), {}),
    ("gradient", (LINE * 1j, np.sort(LINE)), {}),
    ("trapezoid", (CUBE, CUBE**2), {"axis": 1}),
    ("trapezoid", (CUBE[:1],), {"dx": 0.1, "axis": 0}),
    ("trapezoid", (np.array([100, 101], np.uint8),), {}),
    *(
        ("triu_indices", sizes, {})
        for sizes in itertools.product([0, 1, 4], [-9, -2, 0, 1, 3, 9], [None, 0, 2, 7])
    ),
]


def test_results_are_numpys():
    for name, arguments, options in CALLS:
        given = [pl.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
        expected = quietly(getattr(np, name))(*arguments, **options)
        for x, y in zip(
            as_list(getattr(pl, name)(*given, **options)), as_list(expected), strict=True
        ):
            assert x.shape == np.shape(y), name
            np.testing.assert_allclose(host(x), y, 1e-7, 1e-12, err_msg=f"{name} {arguments}")


def test_whole_tensors_are_compared(tensor):
    x = tensor([1.0, np.nan])
    assert pl.allclose(x + 1e-6, x, equal_nan=True) is True
    assert pl.allclose(x, x) is False
    assert pl.array_equal(x, x, equal_nan=True)
    assert not pl.array_equal(x, x)
    assert not pl.array_equal(x[:1], x[0])


def test_triangle_indices_are_made_on_the_device(device):
    rows, columns = pl.triu_indices(3, 1, device=device)
    assert (rows.device, rows.tolist(), columns.tolist()) == (device, [0, 0, 1], [1, 2, 2])


def test_large_integers_are_subtracted_exactly():
    times = pl.asarray(INTEGERS)
    assert_equal(pl.isclose(times, times[1], rtol=0, atol=1), [False, True, True, False])
    assert_equal(pl.gradient(times), [3, 2, 3, 5])
    assert_equal(pl.trapezoid(pl.ones(4), times), 9)
    assert_close(pl.interp(times[:1] + 1, times, pl.arange(4.0)), [1 / 3])


def test_logcumsumexp_spans_any_range():
    x = np.array([-np.inf, -np.inf, -1e4, -1e4, 0, 1e4, 3, np.inf, 1])
    for n in range(len(x) + 1):
        assert_close(pl.logcumsumexp(pl.asarray(x[:n])), np.logaddexp.accumulate(x[:n]))
    assert_close(gradient(lambda y: pl.logcumsumexp(y)[2:], pl.asarray(x[:4])), [0, 0, 1.5, 0.5])


@pytest.mark.parametrize("name", ["ndtr", "ndtri", "expit", "logit"])
def test_probabilities_keep_their_digits_in_the_tails(name):
    shares = np.concatenate(
        [np.logspace(-320, -0.01, 200), 0.5 + np.logspace(-15, -1, 9), [1 - 1e-15]]
    )
    x = np.concatenate([shares, np.linspace(-37, 9, 50), ODD])
    assert_close(
        getattr(pl.special, name)(pl.asarray(x)), getattr(scipy.special, name)(x), 1e-12, 1e-307
    )


def test_xlogy_is_0_where_x_is():
    x = pl.asarray(ODD)
    assert_close(pl.special.xlogy(x[:, None], x), scipy.special.xlogy(ODD[:, None], ODD))
    assert_close(gradient(lambda y: pl.special.xlogy(y, 2), pl.zeros(1)), [np.log(2)])


def test_choices_follow_their_probabilities(device):
    generator, shares = pl.random.Generator(0), np.array([0.1, 0, 0.6, 0.3], np.float32)
    drawn = host(
        pl.random.choice(4, p=pl.asarray(shares, device=device), shape=4000, generator=generator)
    )
    assert np.abs(np.bincount(drawn) / 4000 - shares).max() < 0.03
    assert 1 not in drawn


@pytest.mark.parametrize("shares", [None, [0.1, 0.6, 0.3]])
def test_choices_without_replacement_are_successive_draws(shares):
    options = {"p": shares and pl.asarray(shares), "generator": pl.random.Generator(0)}
    pairs = [pl.random.choice(3, replace=False, shape=2, **options).tolist() for _ in range(1500)]
    p = np.array(shares or [1 / 3] * 3)
    orders = [[i, j] for i, j in itertools.permutations(range(3), 2)]
    expected = [1500 * p[i] * p[j] / (1 - p[i]) for i, j in orders]
    assert scipy.stats.chisquare([*map(pairs.count, orders)], expected).pvalue > 1e-3


def test_a_few_distinct_choices_of_many_take_little_memory():
    options = {"replace": False, "generator": pl.random.Generator(0)}
    drawn = host(pl.random.choice(70_000, shape=1000, **options))
    assert len(set(drawn)) == 1000
    assert scipy.stats.kstest(drawn / 70_000, "uniform").pvalue > 1e-3
    assert peak_bytes("cpu", lambda: pl.random.choice(10**15, shape=5, **options)) < 100_000


def test_a_choice_takes_the_place_of_an_axis():
    x = pl.arange(6.0).reshape(2, 3)
    drawn = pl.random.choice(x, axis=1, shape=(4, 5))
    assert_equal(drawn[1] - drawn[0], np.full((4, 5), 3))
    assert pl.random.choice(x).shape == (3,)
    assert pl.random.choice(0, shape=0).shape == (0,)


X = pl.asarray([0.5, 0.5, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pl.dot(X, X[1:]), "dot: inner sizes differ"),
        (lambda: pl.average(X, weights=X[1:]), r"the weights are \[2\]"),
        (lambda: pl.average(X, weights=X * 0), "weights sum to 0"),
        (lambda: pl.logcumsumexp(X[None]), "an axis is needed"),
        (lambda: pl.convolve(X, X[:0]), "vectors with elements"),
        (lambda: pl.convolve(X, X, "wrap"), 'unknown mode "wrap"'),
        (lambda: pl.interp(X, X, X), "xp decreases"),
        (lambda: pl.interp(X, X, X[1:]), "vectors of one length"),
        (lambda: pl.interp(X, X, X, period=0), "period is 0"),
        (lambda: pl.gradient(X[1:], edge_order=2), "at least 3 samples"),
        (lambda: pl.gradient(X, 1, 2), "2 spacings for 1 axes"),
        (lambda: pl.gradient(X, X[1:]), r"coordinates are \[2\]"),
        (lambda: pl.trapezoid(X, X[1:]), "does not fit axis 0"),
        (lambda: pl.partition(X, 3), "kth is 3"),
        (lambda: pl.unravel_index(pl.asarray(6), (2, 3)), "outside the shape"),
        (lambda: pl.triu_indices(-1), "triu_indices"),
        (lambda: pl.random.choice(0), "cannot draw 1 of 0"),
        (lambda: pl.random.choice(2, replace=False, shape=3), "3 of 2 entries without"),
        (lambda: pl.random.choice(2, p=X), r"p is \[3\]"),
        (lambda: pl.random.choice(3, p=X * 2), "sum to 1"),
        (lambda: pl.random.choice(3, p=X, replace=False, shape=3), "fewer shares above 0"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
