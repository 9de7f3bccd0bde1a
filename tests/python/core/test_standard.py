"""Cases of the array API standard that are easy to miss."""

import inspect
import math
from math import inf, nan, pi

import numpy as np
import pytest

import plait as pl
from support import COMPLEX, FLOATS, host, numpy_dtype, widened


def assert_same_bits(x, expected):
    actual = widened(host(x))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_real_functions_are_exact_at_zero(dtype, tensor):
    zeros = [0.0, -0.0] * 33
    x = tensor(zeros, dtype)
    assert_same_bits(pl.sin(x), zeros)
    assert_same_bits(pl.cos(x), [1.0] * 66)
    assert_same_bits(pl.sign(x), [0.0] * 66)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_complex_functions_are_exact_at_zero(dtype, tensor):
    z = tensor([complex(0.0, 0.0), complex(-0.0, 0.0)], dtype)
    for function, real_part in [(pl.exp, 1.0), (pl.expm1, 0.0), (pl.sign, 0.0)]:
        assert_same_bits(function(z).real, [real_part] * 2)
        assert_same_bits(function(z).imag, [0.0] * 2)
    assert_same_bits(pl.sign(-z).imag, [0.0] * 2)
    assert_same_bits(pl.cosh(z).real, [1.0] * 2)


class EitherSign(float):
    """A part whose sign the standard leaves open."""


ZERO, INF, RIGHT_ANGLE = EitherSign(0), EitherSign(inf), EitherSign(pi / 2)
# Finite, but its square and its exponential overflow complex64.
HUGE = 1e30

# Rows of the argument's parts, then the result's.
SPECIAL_VALUES = {
    "sqrt": [(HUGE, nan, nan, nan), (-HUGE, nan, nan, nan), (inf, nan, inf, nan)],
    "exp": [
        (-inf, inf, ZERO, ZERO),
        (-inf, nan, ZERO, ZERO),
        (inf, inf, INF, nan),
        (inf, nan, INF, nan),
        (HUGE, inf, nan, nan),
        (-HUGE, nan, nan, nan),
    ],
    "expm1": [
        (-inf, 1, -1, 0),
        (-inf, inf, -1, ZERO),
        (-inf, nan, -1, ZERO),
        (inf, inf, INF, nan),
        (inf, nan, INF, nan),
    ],
    "sinh": [
        (0, inf, ZERO, nan),
        (0, nan, ZERO, nan),
        (inf, inf, INF, nan),
        (inf, nan, INF, nan),
        (HUGE, inf, nan, nan),
    ],
    "cosh": [
        (0, inf, nan, ZERO),
        (0, nan, nan, ZERO),
        (inf, inf, INF, nan),
        (inf, nan, inf, nan),
        (nan, 0, nan, ZERO),
        (HUGE, inf, nan, nan),
    ],
    "tanh": [
        (30, inf, nan, nan),
        (-30, nan, nan, nan),
        (0, inf, 0, nan),
        (0, nan, 0, nan),
        (inf, 2, 1, 0),
        (inf, inf, 1, ZERO),
        (inf, nan, 1, ZERO),
        (nan, 0, nan, 0),
    ],
    "acos": [
        (0, nan, pi / 2, nan),
        (-0.0, nan, pi / 2, nan),
        (inf, nan, nan, INF),
        (-inf, nan, nan, INF),
        (nan, inf, nan, -inf),
        (nan, HUGE, nan, nan),
    ],
    "acosh": [(0, nan, nan, RIGHT_ANGLE), (-inf, nan, inf, nan), (nan, inf, inf, nan)],
    "asinh": [(nan, 0, nan, 0), (nan, inf, INF, nan), (inf, nan, inf, nan)],
    "atanh": [
        (0, nan, 0, nan),
        (nan, inf, ZERO, pi / 2),
        (inf, nan, 0, nan),
        (nan, HUGE, nan, nan),
    ],
}


def matches(actual, expected, dtype):
    rounded = numpy_dtype(dtype).type(expected).real
    if math.isnan(expected):
        return math.isnan(actual)
    if isinstance(expected, EitherSign):
        return abs(actual) == rounded
    return actual == rounded and np.signbit(actual) == np.signbit(rounded)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
@pytest.mark.parametrize("name", SPECIAL_VALUES)
def test_complex_special_values(name, dtype, tensor):
    rows = SPECIAL_VALUES[name]
    results = getattr(pl, name)(tensor([complex(*row[:2]) for row in rows], dtype)).tolist()
    wrong = [
        (row, result)
        for row, result in zip(rows, results, strict=True)
        if not (matches(result.real, row[2], dtype) and matches(result.imag, row[3], dtype))
    ]
    assert wrong == []


def test_eye_takes_any_integer_as_its_diagonal(device):
    for k in [2**63, -(2**63), 10**30, -(10**30)]:
        assert pl.eye(2, k=k, device=device).tolist() == [[0, 0], [0, 0]]
    assert pl.eye(2, k=np.int8(-1), device=device).tolist() == [[0, 0], [1, 0]]
    with pytest.raises(TypeError, match="integer"):
        pl.eye(2, k=1.0)


def test_functions_and_methods_have_signatures():
    parameters = inspect.signature(pl.sum).parameters
    assert list(parameters) == ["x", "axis", "dtype", "keepdims"]
    assert parameters["keepdims"].kind == inspect.Parameter.KEYWORD_ONLY
    assert parameters["keepdims"].default is False
    assert list(inspect.signature(pl.ones(1).reshape).parameters) == ["shape", "copy"]


def test_products_in_place_divmod_and_membership(tensor):
    x = alias = tensor([[1, 2], [3, -4]])
    x @= tensor([[0, 1], [1, 0]])
    assert alias.tolist() == [[2, 1], [-4, 3]]
    with pytest.raises(ValueError, match="shape of x"):
        x @= x[:, :1]
    flags = tensor([[True, False], [False, True]])
    with pytest.raises(TypeError, match="kind of x"):
        flags @= x
    assert [part.tolist() for part in divmod(x[1], 3)] == [[-2, 1], [2, 0]]
    assert (3 in x, 5 in x, "3" in x) == (True, False, False)
