import inspect
import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import plait as pl
from support import (
    assert_close,
    assert_equal,
    assert_rounded_from,
    has_dtype,
    host,
    require_dtype,
    widest,
)
from support.harness import as_list
from support.special_reference import FUNCTIONS, ROUTINES, plait_error

COUNT = 150
INF, NAN = np.inf, np.nan
UNARY = [name for name in FUNCTIONS if name not in ROUTINES and name != "beta"]


@pytest.mark.float64
@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64_matches_mpmath(name, device):
    error = plait_error(name, COUNT, pl.float64, device)
    assert error <= (1e-9 if name.startswith("hyp") else 1e-12)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_matches_mpmath(name, device):
    # Without float64, these round an exponent or a phase of several hundred, and routines one of
    # up to 90.
    in_float32 = {"beta": 5e-4, "airy": 2e-3}.get(name, 1e-4 if name in ROUTINES else 2e-5)
    bound = 2 * pl.finfo(pl.float32).eps if has_dtype(device, pl.float64) else in_float32
    # Pairs of float32 lose some series, which is told by NaN.
    may_lose = 0.03 if name == "hyp2f1" and not has_dtype(device, pl.float64) else 0
    assert plait_error(name, COUNT, pl.float32, device, may_lose) <= bound


def assert_as_in_scipy(name, arguments, tensor, rtol):
    actual = as_list(getattr(pl.special, name)(*map(tensor, arguments)))
    expected = as_list(getattr(scipy.special, name)(*arguments))
    for x, wanted in zip(actual, expected, strict=True):
        with np.errstate(over="ignore"):
            assert_close(x, wanted.astype(host(x).dtype), rtol, pl.finfo(x.dtype).smallest_normal)


@pytest.mark.parametrize("name", UNARY)
def test_edges_are_scipys(name, device, tensor):
    x = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 2.0**-100, -(2.0**-100), 24.0, -30.0]
    if name not in ("j0", "j1", "y0", "y1", "airy"):  # SciPy loses the phase of these.
        x += [170.5, -170.5, 700.0, 2.0**30, -(2.0**30), 2.0**120, -(2.0**120)]
    rtol = 1e-12 if has_dtype(device, pl.float64) else 1e-4
    assert_as_in_scipy(name, [np.array(x)], tensor, rtol)


def grid(*axes):
    return list(itertools.product(*axes))


SHAPES = [NAN, -1, 0, 0.5, 3, INF]
PROBABILITIES = [NAN, -0.5, 0, 0.25, 1, 1.5]
EDGES = {
    "beta": [*grid(*[[-3, -1.5, -0.5, 0, 0.5, 2, 3, 4, 1e9]] * 2), *grid([NAN, INF], [1, -0.5])],
    "gammainc": grid(SHAPES, [*SHAPES, 1e300]),
    "gammaincc": [*grid(SHAPES, [*SHAPES, 1e300]), (1e8, 1.0001e8), (1e-12, 0.5)],
    "gammaincinv": [*grid(SHAPES, PROBABILITIES), (1e-6, 0.5), (1e12, 0.3), (2, 1e-300)],
    "betainc": [*grid(SHAPES, SHAPES, PROBABILITIES), (1e7, 0.5, 1 - 1e-7), (1e5, 1e5, 0.499)],
    "betaincinv": [*grid(*[SHAPES[:-1]] * 2, PROBABILITIES), (1e5, 2e5, 0.1), (2, 3, 1e-200)],
    "hyp1f1": [
        *grid([NAN, -3, -2, 0.5], [-2, 0, 1.5], [NAN, 0, 1, -2]),
        *grid([0.5, 3], [2.25], [-1e5, -2000, 650, 2000]),
    ],
    "hyp2f1": [
        *grid([0.5, 1], [1, 2.25], [-1, 0.25, 2, 6], [0, 1, -1, 1 - 2.0**-40]),
        *grid([-2, 0.5], [1.25], [3], [NAN, 2, -1e12]),
        (1, 2, 2, 3),
        (1, -2, -2, 0.5),
        (1, 1, 3, INF),
    ],
    "eval_legendre": [*grid([-3, 0, 1, 2, 3.5, 300], [-1, 0, 0.3, 1, 2]), (2, INF), (2, NAN)],
    "lpmv": [
        *grid([-2, 0, 0.5, 1, 2], [-4, 2, 2.5, 12.25], [NAN, -0.7, 0.5, 1]),
        *grid([0, 1, 2], [2], [-1, 2]),
        (3, 2, 0.5),
    ],
}


@pytest.mark.parametrize("name", EDGES)
def test_edges_of_several_arguments_are_scipys(name, device, tensor):
    arguments = np.array(EDGES[name], dtype=float).T
    if has_dtype(device, pl.float64):
        assert_as_in_scipy(name, list(arguments), tensor, 1e-9)
    elif name in ROUTINES:
        with np.errstate(over="ignore"):
            arguments = arguments.astype(np.float32).astype(float)
        assert_as_in_scipy(name, list(arguments), tensor, 1e-4)
    else:
        require_dtype(device, pl.float64)


def test_spherical_harmonics_at_their_edges(device, tensor):
    points = grid([-1, 0, 1, 4], [-5, -1, 0, 1, 2], [-1.0, 0.0, 4.0], [0.5])
    rtol = 1e-12 if has_dtype(device, pl.float64) else 1e-4
    assert_as_in_scipy("sph_harm_y", list(map(np.array, zip(*points, strict=True))), tensor, rtol)


def test_harmonics_of_a_high_degree_do_not_underflow(device, tensor):
    """Their squares add up to (2n + 1) / 4π."""
    harmonics = pl.special.sph_harm_y(3000, tensor(np.arange(-3000.0, 3001)), 0.4, 0.0)
    # In float32, the sine's rounding is raised to a power of up to 2000.
    rtol = 1e-11 if has_dtype(device, pl.float64) else 1e-3
    assert_close((abs(harmonics) ** 2).sum(), 6001 / (4 * np.pi), rtol)


@pytest.mark.float64
@pytest.mark.parametrize("name", ["j0", "j1", "y0", "y1"])
def test_large_arguments_keep_their_phase(name, tensor):
    x = [1e3, 1e9, 1e15, 1e300]
    with mp.workdps(30):
        exact = [float(FUNCTIONS[name][0](mp.mpf(at))) for at in x]
    assert_close(getattr(pl.special, name)(tensor(np.array(x))), exact, 1e-13)


@pytest.mark.float64
def test_arguments_beyond_scipys_reach(tensor):
    kummer = pl.special.hyp1f1(0.5, 2.25, tensor(np.array([-1e12, -INF, INF])))
    assert_close(kummer, [float(mp.hyp1f1(0.5, 2.25, -1e12)), 0, INF], 1e-12)
    late_growth = pl.special.hyp2f1(1e-25, 120, 1, tensor(0.5, pl.float64))
    with mp.workdps(60):
        assert_close(late_growth, float(mp.hyp2f1(1e-25, 120, 1, 0.5)), 1e-12)
    a, x = 10**6, 994_000
    with mp.workdps(30):
        tail = float(
            mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=a)
        )
    assert_close(pl.special.gammainc(a, tensor(x, pl.float64)), tail, 1e-12)
    assert_close(pl.special.gammaincinv(a, tensor(tail, pl.float64)), x, 1e-12)


@pytest.mark.float64
def test_hyp2f1_keeps_its_digits_beside_a_multiple_zero(tensor):
    x = np.array([0.9, 0.999, 1, 1.001])
    for b in (2.5, -25):
        assert_close(pl.special.hyp2f1(-20, b, b, tensor(x)), (1 - x) ** 20, 1e-12)


@pytest.mark.float64
def test_factorials_are_exact(tensor):
    n = np.arange(1.0, 24)
    assert_equal(pl.special.gamma(tensor(n)), np.cumprod(np.maximum(n - 1, 1)))


@pytest.mark.float64
@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("j1", [0, 1e-8, -5]),
        ("i1", [0, -2]),
        ("erfc", [0]),
        ("gamma", [-2.5, 1, 24]),
        ("digamma", [-7.25, 1, 12]),
        ("ellipk", [0, 1e-9]),
        ("ellipe", [0, 1e-9]),
    ],
)
def test_three_derivatives_where_formulas_branch(name, points, tensor):
    x, f = tensor(np.array(points, dtype=float)), getattr(pl.special, name)
    for order in (1, 2, 3):
        f = pl.grad(lambda at, f=f: f(at).sum())
        with mp.workdps(30):
            exact = [float(mp.diff(FUNCTIONS[name][0], at, order)) for at in points]
        assert_close(f(x), exact, 1e-11, 1e-14)


def test_legendre_polynomials_have_slopes_at_the_ends(tensor):
    slope = pl.grad(lambda x: pl.special.eval_legendre(4, x).sum())
    assert_equal(slope(tensor(np.array([-1.0, 1.0]))), [-10, 10])


@pytest.mark.float64
@pytest.mark.parametrize("name", UNARY)
def test_fused_functions_and_their_gradients_equal_eager(name, tensor):
    def f(x):
        return sum(as_list(getattr(pl.special, name)(x)))

    points = np.array([-30.5, -4.5, -0.5, 0.0, 0.25, 1.0, 2.0, 3.0, 5.0, 9.0, 30.0])
    x = tensor(points[np.isfinite(host(pl.grad(lambda at: f(at).sum())(tensor(points))))])
    x = x[pl.isfinite(f(x)) & ((x != 1) | (name != "ellipe"))]
    assert_equal(pl.fuse(f)(x), host(f(x)))
    fused, eager = (pl.grad(lambda at, g=g: g(at).sum())(x) for g in (pl.fuse(f), f))
    assert_close(fused, host(eager), 1e-9, 1e-12)


@pytest.mark.parametrize("name", ROUTINES)
def test_fixed_arguments_refuse_a_derivative(name, tensor):
    function = getattr(pl.special, name)
    x = [tensor([0.5])] * (2 if name == "sph_harm_y" else 1)
    count = len(inspect.signature(function).parameters) - len(x)
    for which in range(count):

        def f(fixed, which=which):
            return function(*[fixed if i == which else 2 for i in range(count)], *x).sum()

        two = tensor([2.0])
        with pytest.raises(ValueError, match=f"{name}: has no derivative in"):
            pl.jvp(f, [two], [two])
        with pytest.raises(ValueError, match=f"{name}: has no derivative in"):
            pl.grad(lambda at, f=f: abs(f(at)))(two)


def test_dtypes(device, tensor):
    assert_equal(pl.special.gamma(tensor([1, 5], pl.int8)), [1, 24])
    assert pl.special.gamma(tensor([True])).dtype == pl.float32
    assert pl.special.beta(tensor([2]), 0.5).dtype == pl.float32
    assert pl.special.beta(tensor([2]), tensor([2], pl.float16)).dtype == pl.float16
    assert pl.special.j0(tensor([2], widest(device))).dtype == widest(device)
    assert pl.special.gammainc(2, tensor([2], pl.bfloat16)).dtype == pl.bfloat16
    assert pl.special.sph_harm_y(2, 1, tensor([2], pl.float16), 0).dtype == pl.complex64


def test_bad_arguments(tensor):
    for name in UNARY:
        with pytest.raises(TypeError, match=f"{name}: .*complex64"):
            getattr(pl.special, name)(tensor([1j]))
    with pytest.raises(TypeError, match=r"hyp1f1: .*complex"):
        pl.special.hyp1f1(1j, 1, tensor([1.0]))
    with pytest.raises(TypeError, match="beta: one argument at least must be a tensor"):
        pl.special.beta(1, 2)
    with pytest.raises(ValueError, match=r"beta: .*broadcast"):
        pl.special.beta(tensor([1.0, 2.0]), tensor([1.0, 2.0, 3.0]))


def test_routines_end_on_any_arguments(device, tensor):
    large = 1e300 if has_dtype(device, pl.float64) else 1e30
    extremes = [NAN, INF, -INF, large, -large, 1 / large, 0.75]
    for name, count in [("gammaincinv", 2), ("betaincinv", 3), ("hyp1f1", 3), ("hyp2f1", 4)]:
        arguments = np.array(grid(*[extremes] * count)).T
        result = host(getattr(pl.special, name)(*map(tensor, arguments)))
        assert np.isnan(result[np.isnan(arguments).any(0)]).all()


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
def test_hypergeometric_series_that_cancel(dtype, tensor):
    cases = {
        "hyp1f1": [(-100, 3, 20), (-100.5, 3, 20), (-60, 1.5, 250), (103, 3, -40), (-300, 40, 90)],
        "hyp2f1": [(-100, 101, 1, 0.25), (60.5, -120, 3, 0.75), (-80.5, 90, 2.5, 0.375)],
    }
    cases["hyp1f1"] += [(-54, 126.75, 77), (-210.25, 101, 17.75)]  # Tiny, but not 0.
    if dtype == pl.float64:
        cases["hyp1f1"] += [(284, -195.75, -105.5), (-248.25, 16.5, 447)]
    cases["hyp2f1"] += [(-12, -5.625, -57.375, -33), (-12.625, -3.125, -95.25, 0.703125)]
    for name, points in cases.items():
        with mp.workdps(150):
            expected = [float(getattr(mp, name)(*point)) for point in points]
        result = getattr(pl.special, name)(*(tensor(x, dtype) for x in np.array(points).T))
        assert_rounded_from(result, expected, 1000 if dtype == pl.float64 else 20)
