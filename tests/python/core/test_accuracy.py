"""The real elementary functions are within 4 ULP over their whole domain."""

import mpmath
import numpy as np
import pytest

import plait as pl
from support import has_dtype, host, keeps_subnormals

UNARY = ["sqrt", "rsqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"]
UNARY += [f"{a}{name}{h}" for h in ("", "h") for a in ("", "a") for name in ("sin", "cos", "tan")]
BINARY = ["pow", "atan2", "hypot"]


def sample(dtype, count, rng):
    """Every magnitude, the ranges where functions bend, and points near 1 and near zeros."""
    bits = rng.integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    signs = rng.choice([-1, 1], (4, count))
    parts = [
        bits[np.isfinite(bits)],
        rng.uniform(-1, 1, count),
        rng.uniform(-10, 10, count),
        rng.uniform(-1, 1, count) * (110 if dtype == "float32" else 760),
        signs[0] * 2 ** rng.uniform(-30, 20, count),
        signs[1] * (1 + signs[2] * 2 ** rng.uniform(-50, -1, count)),
        signs[3] * np.round(2 ** rng.uniform(0, 16, count)) * (np.pi / 2),
    ]
    return np.concatenate([part.astype(dtype) for part in parts])


def worst_error(name, dtype, device, count):
    """The largest error in ULP against long double, and the operands where it is."""
    rng = np.random.default_rng(1)
    operands = [sample(dtype, count, rng)]
    if name in BINARY:
        operands.append(rng.permutation(operands[0]))
    reference = (lambda x: 1 / np.sqrt(x)) if name == "rsqrt" else getattr(np, name)
    actual = host(getattr(pl, name)(*(pl.asarray(x, device=device) for x in operands)))
    with np.errstate(all="ignore"):
        exact = reference(*(x.astype(np.longdouble) for x in operands))
        rounded = exact.astype(dtype)
        ulp = np.spacing(np.minimum(np.abs(rounded), np.finfo(dtype).max / 2))
        errors = np.nan_to_num(np.abs(actual - exact) / ulp, nan=np.inf)
    errors[(actual == rounded) & np.isinf(rounded) | np.isnan(actual) & np.isnan(exact)] = 0
    errors[(actual == 0) & (exact == 0) & (np.signbit(actual) != np.signbit(exact))] = np.inf
    if not keeps_subnormals(device):
        for x in (*operands, exact):
            errors[(x != 0) & (np.abs(x) < np.finfo(dtype).smallest_normal)] = 0
    at = errors.argmax()
    return float(errors[at]), [x[at] for x in operands]


@pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="needs a long double wider than double"
)
@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
@pytest.mark.parametrize("name", UNARY + BINARY)
def test_within_four_ulp(name, dtype, device):
    error, operands = worst_error(name, dtype.name, device, 20_000)
    assert error <= 4, operands


def test_erf_in_float64_is_within_two_ulp(rng):
    x = np.concatenate([rng.uniform(-6.5, 6.5, 3000), 2 ** rng.uniform(-1000, 0, 300)])
    found = host(pl.special.erf(pl.asarray(x)))
    with mpmath.workdps(30):
        errors = [float(abs(mpmath.erf(at) - value)) for at, value in zip(x, found, strict=True)]
    assert (errors / np.spacing(np.abs(found))).max() <= 2


def test_vectors_and_remainders_agree_on_special_values(device):
    cases = [
        (pl.log, -1, np.nan),
        (pl.log, 0, -np.inf),
        (pl.exp, np.nan, np.nan),
        (pl.exp, 100, np.inf),
        (pl.sin, 1e9, 0.5458434),
    ]
    for function, x, expected in cases:
        for count in (1, 64, 67):
            np.testing.assert_allclose(
                host(function(pl.full(count, float(x), device=device))), expected, rtol=1e-6
            )


if __name__ == "__main__":
    columns = [
        (str(device), dtype)
        for device in pl.devices(software=True)
        for dtype in ("float32", "float64")
        if has_dtype(device, pl.DType(dtype))
    ]
    print("| function |", " | ".join(f"{device} {dtype}" for device, dtype in columns), "|")
    print("|---|" + "--:|" * len(columns))
    for function in UNARY + BINARY:
        errors = (worst_error(function, dtype, device, 300_000)[0] for device, dtype in columns)
        print(f"| {function} |", " | ".join(f"{error:.1f}" for error in errors), "|")


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
@pytest.mark.parametrize("name", [*BINARY, "remainder"])
def test_every_pair_of_special_values(name, dtype, device):
    sizes = np.array([0, 1e-25, 0.5, 1, 2, 3, 2.5, 7e9, 1e25, np.inf, np.nan], dtype.name)
    x, y = np.meshgrid(*[np.concat([sizes, -sizes])] * 2)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x, y)
    found = host(getattr(pl, name)(pl.asarray(x, device=device), pl.asarray(y, device=device)))
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(x.dtype).eps, atol=1e-37)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
def test_remainders_are_exact(dtype, device, rng):
    y = rng.uniform(0.1, 9, 3000).astype(dtype.name)
    multiples = y * np.round(2 ** rng.uniform(0, 30, 3000)).astype(dtype.name)
    for x in (multiples, np.nextafter(multiples, 0), rng.permutation(multiples)):
        found = pl.asarray(x, device=device) % pl.asarray(y, device=device)
        np.testing.assert_array_equal(host(found), x % y)
