"""Errors of the special functions against mpmath. Run this for the table of docs/special.md."""

import functools
import sys

import mpmath as mp
import numpy as np
import scipy.special

import plait as pl
from support import host
from support.harness import as_list


class Draws:
    def __init__(self, count):
        self.count, self.rng = count, np.random.default_rng(0)

    def either(self, a, b):
        return np.where(self.rng.random(self.count) < 0.5, a, b)

    def between(self, low, high):
        return self.rng.uniform(low, high, self.count)

    def whole(self, low, high):
        return self.rng.integers(low, high, self.count, endpoint=True)

    def positive(self, high=100):
        return self.either(10 ** self.between(-6, np.log10(high)), self.between(1e-6, high))

    def real(self, high=100):
        return self.positive(high) * self.either(-1, 1)

    def unit(self):
        return self.either(self.positive(1), 1 - self.positive(1))

    def below_one(self):
        return self.either(self.unit(), -self.positive())

    def parameter(self):
        """Often a multiple of 1/2, where the usual transformations break down."""
        return self.either(self.between(-20, 20), self.whole(-40, 40) / 2)

    def degree_and_order(self):
        degree = self.whole(0, 50)
        return degree, self.whole(-degree, degree)


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def inverse(name, f, density):
    """Newton's method from SciPy's value, or NaN where that has rounded to an end."""

    def solve(*arguments):
        *fixed, y = arguments
        x = mp.mpf(getattr(scipy.special, name)(*map(float, arguments)))
        if x < 1e-300 or abs(x - 1) < 1e-14:
            return mp.nan
        for _ in range(3):
            x -= (f(*fixed, x) - y) / density(*fixed, x)
        return x

    return solve


def airy(x):
    return [f(x, derivative=k) for f in (mp.airyai, mp.airybi) for k in (0, 1)]


def associated_legendre(m, n, x):
    if m < 0:
        return (-1) ** m * mp.fac(n + m) / mp.fac(n - m) * associated_legendre(-m, n, x)
    factor = (-1) ** m * mp.fac2(2 * m - 1) * (1 - x * x) ** (m / 2)
    return factor * mp.gegenbauer(n - m, m + 0.5, x)


# For each function, its exact value and how its arguments are drawn.
FUNCTIONS = {
    "erf": (mp.erf, lambda d: [d.real()]),
    "erfc": (mp.erfc, lambda d: [d.real()]),
    "erfinv": (mp.erfinv, lambda d: [d.unit() * d.either(-1, 1)]),
    "ndtr": (mp.ncdf, lambda d: [d.real()]),
    "ndtri": (inverse("ndtri", mp.ncdf, mp.npdf), lambda d: [d.unit()]),
    "gamma": (mp.gamma, lambda d: [d.real()]),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), lambda d: [d.real()]),
    "digamma": (mp.digamma, lambda d: [d.real()]),
    "beta": (mp.beta, lambda d: [d.real(), d.real()]),
    "j0": (lambda x: mp.besselj(0, x), lambda d: [d.real()]),
    "j1": (lambda x: mp.besselj(1, x), lambda d: [d.real()]),
    "y0": (lambda x: mp.bessely(0, x), lambda d: [d.positive()]),
    "y1": (lambda x: mp.bessely(1, x), lambda d: [d.positive()]),
    "i0": (lambda x: mp.besseli(0, x), lambda d: [d.real()]),
    "i1": (lambda x: mp.besseli(1, x), lambda d: [d.real()]),
    "k0": (lambda x: mp.besselk(0, x), lambda d: [d.positive()]),
    "k1": (lambda x: mp.besselk(1, x), lambda d: [d.positive()]),
    "ellipk": (mp.ellipk, lambda d: [d.below_one()]),
    "ellipe": (mp.ellipe, lambda d: [d.below_one()]),
    "airy": (airy, lambda d: [d.real()]),
    "fresnel": (lambda x: [mp.fresnels(x), mp.fresnelc(x)], lambda d: [d.real()]),
}
# Those that loop.
ROUTINES = {
    "gammainc": (lower_gamma, lambda d: [d.positive(), d.positive()]),
    "gammaincc": (
        lambda a, x: mp.gammainc(a, x, mp.inf, regularized=True),
        lambda d: [d.positive(), d.positive()],
    ),
    "gammaincinv": (
        inverse("gammaincinv", lower_gamma, lambda a, x: x ** (a - 1) / mp.exp(x) / mp.gamma(a)),
        lambda d: [d.positive(), d.unit()],
    ),
    "betainc": (lower_beta, lambda d: [d.positive(), d.positive(), d.unit()]),
    "betaincinv": (
        inverse(
            "betaincinv",
            lower_beta,
            lambda a, b, x: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b),
        ),
        lambda d: [d.positive(), d.positive(), d.unit()],
    ),
    "hyp1f1": (mp.hyp1f1, lambda d: [d.parameter(), d.parameter(), d.real()]),
    "hyp2f1": (mp.hyp2f1, lambda d: [d.parameter(), d.parameter(), d.parameter(), d.below_one()]),
    "eval_legendre": (mp.legendre, lambda d: [d.whole(0, 50), d.either(d.real(1), d.real())]),
    "lpmv": (associated_legendre, lambda d: [*d.degree_and_order()[::-1], d.real(1)]),
    "sph_harm_y": (
        mp.spherharm,
        lambda d: [*d.degree_and_order(), d.positive(np.pi), d.real(2 * np.pi)],
    ),
}
FUNCTIONS |= ROUTINES


def from_scipy(name, arguments):
    wide = [x if x.dtype.kind == "i" else x.astype(np.float64) for x in arguments]
    return np.array(as_list(getattr(scipy.special, name)(*wide)))


def is_near_a_zero(name, arguments):
    """Whether the sign changes within 1% of the main argument, or within 0.01."""
    main = 2 if name == "sph_harm_y" else len(arguments) - 1
    x = arguments[main].astype(np.float64)
    signs = []
    for offset in np.linspace(-0.01, 0.01, 9):
        moved = [*arguments[:main], x + offset * np.minimum(np.abs(x), 1), *arguments[main + 1 :]]
        signs.append(from_scipy(name, moved).real)
    return (np.array(signs) > 0).any(0) & (np.array(signs) < 0).any(0)


@functools.cache
def sample(name, count):
    """Arguments that `float32` holds too, and the exact results, with NaN near zeros."""
    exact, draw = FUNCTIONS[name]
    arguments = [x if x.dtype.kind == "i" else x.astype(np.float32) for x in draw(Draws(count))]

    def evaluate(*point):
        try:
            return [complex(y) for y in as_list(exact(*(mp.mpf(x.item()) for x in point)))]
        except ZeroDivisionError:  # A pole.
            return [np.nan]

    with mp.workdps(30):
        results = np.array([evaluate(*point) for point in zip(*arguments, strict=True)]).T
    return arguments, np.where(is_near_a_zero(name, arguments), np.nan, results)


def largest_error(actual, exact, dtype, may_lose=0):
    """Relative, wherever the exact result is a normal number of the dtype.

    NaNs are left out if their share is at most `may_lose`.
    """
    limits = pl.finfo(dtype)
    counts = (np.abs(exact) > limits.smallest_normal) & (np.abs(exact) < limits.max)
    assert counts.mean() > 0.3
    if np.isnan(actual[counts]).mean() <= may_lose:
        counts &= ~np.isnan(actual)
    return np.max(np.abs(actual[counts] - exact[counts]) / np.abs(exact[counts]))


def plait_error(name, count, dtype, device, may_lose=0):
    arguments, exact = sample(name, count)
    tensors = [pl.asarray(x, dtype=dtype, device=device) for x in arguments]
    actual = np.array([host(y) for y in as_list(getattr(pl.special, name)(*tensors))])
    return largest_error(actual, exact, dtype, may_lose)


def scipy_error(name, count):
    arguments, exact = sample(name, count)
    return largest_error(from_scipy(name, arguments), exact, pl.float64)


def table_row(name, count):
    errors = [plait_error(name, count, pl.float64, "cpu"), scipy_error(name, count)]
    errors.append(plait_error(name, count, pl.float32, "cpu"))
    cells = [f"{error:.0e}" for error in errors]
    has_webgpu = any(device.type == "webgpu" for device in pl.devices(software=True))
    cells.append(
        f"{plait_error(name, count, pl.float32, 'webgpu', 0.03):.0e}" if has_webgpu else ""
    )
    return f"| `{name}` | {' | '.join(cells)} |"


if __name__ == "__main__":
    for function in FUNCTIONS:
        sys.stdout.write(table_row(function, 300) + "\n")
