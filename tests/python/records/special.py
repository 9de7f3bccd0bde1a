import numpy as np
import scipy.special

import plait as pl
from support.harness import Case, Record, T, inexact

POSITIVE = {"low": 0.2, "high": 9}
WIDE = {"low": -9, "high": 9}
INSIDE_ONE = {"low": -0.9, "high": 0.9}
PROBABILITY = {"low": 0.05, "high": 0.95}
SHAPES = np.array([[0.1], [1.0], [2.5], [14.0]], np.float32)
DEGREES = np.array([[0], [1], [4], [9]])


def formula(name, *cases, ulps=32, **domain):
    cases = list(cases) or [Case(T(*shape, **domain)) for shape in [(67,), (), (0, 3)]]
    dtypes = [pl.float32, pl.float64, pl.bfloat16]
    reference = getattr(scipy.special, name)
    return Record(f"special.{name}", reference, cases, dtypes, inexact, ulps, terms=1)


def as_complex(dtype):
    return pl.result_type(dtype, pl.complex64)


def routine(name, *fixed, result=inexact, arguments=1, **domain):
    cases = [Case(*fixed, *[T(*shape, **domain)] * arguments) for shape in [(7,), (), (0,)]]
    reference = getattr(scipy.special, name)
    dtypes = [pl.float32, pl.float64]
    return Record(f"special.{name}", reference, cases, dtypes, result, 256, terms=1)


RECORDS = [
    *(formula(name, **WIDE) for name in ["erf", "erfc", "j0", "j1", "i0", "i1", "fresnel"]),
    *(formula(name, **POSITIVE) for name in ["gamma", "gammaln", "digamma"]),
    *(formula(name, **POSITIVE) for name in ["y0", "y1", "k0", "k1"]),
    *(formula(name, low=-5, high=0.9) for name in ["ellipk", "ellipe"]),
    formula("erfinv", **INSIDE_ONE),
    *(formula(name, Case(T(67, **WIDE))) for name in ["ndtr", "expit"]),
    *(formula(name, Case(T(67, **PROBABILITY))) for name in ["ndtri", "logit"]),
    formula("xlogy", Case(T(3, 1), T(5, **POSITIVE))),
    formula("airy", ulps=128, low=-9, high=6),
    formula("beta", Case(T(3, 1, **POSITIVE), T(5, **POSITIVE)), Case(T(5, **POSITIVE), 2.5)),
    routine("gammainc", SHAPES, **POSITIVE),
    routine("gammaincc", SHAPES, **POSITIVE),
    routine("gammaincinv", SHAPES, **PROBABILITY),
    routine("betainc", SHAPES, 3.5, **PROBABILITY),
    routine("betaincinv", 3.5, SHAPES + 0.5, **PROBABILITY),
    routine("hyp1f1", -SHAPES, 1.5, **WIDE),
    routine("hyp2f1", SHAPES / 4, -1.5, 2.25, low=-4, high=0.9),
    routine("eval_legendre", DEGREES, **INSIDE_ONE),
    routine("lpmv", np.array([[0], [1], [-2], [3]]), DEGREES, **INSIDE_ONE),
    routine("sph_harm_y", DEGREES, -DEGREES // 3, result=as_complex, arguments=2, **WIDE),
]
