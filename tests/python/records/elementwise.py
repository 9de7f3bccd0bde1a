import numpy as np
import scipy.special

import plait as pl
from support import ALL, BOOL, FLOATS, INEXACT, INTEGERS, NUMERIC, ORDERED, REAL
from support.harness import Case, Record, T, always, inexact, real, same

boolean = always(pl.bool)


def unary(name, reference=None, dtypes=ALL, result=inexact, ulps=4, terms=0, **domain):
    # 67 is several whole vectors and a remainder at every SIMD width.
    cases = [Case(T(*shape, **domain)) for shape in [(67,), (2, 3, 5), (), (0, 3)]]
    reference = reference or getattr(np, name)
    return Record(name, reference, cases, dtypes, result, ulps, terms, elementwise=True)


def binary(name, reference=None, dtypes=ALL, result=same, ulps=0, terms=0, x=None, y=None, **more):
    shapes = [((67,), (67,)), ((3, 1, 5), (4, 1)), ((), ()), ((2, 0), (1,))]
    cases = [Case(T(*a, **(x or {})), T(*b, **(y or {}))) for a, b in shapes]
    reference = reference or getattr(np, name)
    return Record(name, reference, cases, dtypes, result, ulps, terms, elementwise=True, **more)


def ternary(name, reference, dtypes=NUMERIC, **more):
    cases = [
        Case(T(67), T(67), T(67)),
        Case(T(3, 1), T(4), T()),
        Case(T(5), 2, T(5)),
        Case(T(0), 1, 2),
    ]
    return Record(name, reference, cases, dtypes, elementwise=True, **more)


def keeping_integers(function):
    return lambda x: x if x.dtype.kind in "biu" else function(x)


def floor_divide(x, y):
    if x.dtype.kind in "iu":
        return x // y
    # At infinities the standard floors the quotient, where NumPy follows Python.
    return np.where(np.isinf(x) | np.isinf(y), np.floor(x / y), x // y)


def floored(x):
    """x as the factor of a gate, which has the limit 0 at -inf."""
    return np.maximum(x, -1e3)


def gelu_tanh(x):
    return floored(x) * scipy.special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


POSITIVE = {"low": 0.1, "high": 5}
NEGATIVE = {"low": -5, "high": -1}
INSIDE_ONE = {"low": -0.9, "high": 0.9}
COUNTS = {"low": 0, "high": 70}
WIDE = {"low": -120, "high": 120}
FEW = [pl.float32, pl.float64, pl.bfloat16]
BITS = INTEGERS + BOOL

RECORDS = [
    unary("abs", result=real),
    unary("negative", dtypes=NUMERIC, result=same, ulps=0),
    unary("positive", lambda x: x, result=same, ulps=0),
    unary("sign", dtypes=NUMERIC, result=same),
    unary("square", dtypes=NUMERIC, result=same, ulps=1),
    unary("reciprocal", ulps=2, **POSITIVE),
    *(unary(name, **POSITIVE) for name in ["sqrt", "log", "log2", "log10", "log1p"]),
    unary("rsqrt", lambda x: 1 / np.sqrt(x), **POSITIVE),
    unary("cbrt", dtypes=ORDERED, **POSITIVE),
    *(unary(name) for name in ["exp", "exp2", "expm1", "sin", "cos", "atan"]),
    *(unary(name) for name in ["sinh", "cosh", "tanh", "asinh"]),
    *(unary(name, **INSIDE_ONE) for name in ["tan", "asin", "acos", "atanh"]),
    unary("acosh", low=1.1, high=5),
    *(
        unary(name, keeping_integers(getattr(np, name)), ORDERED, same, 0)
        for name in ["floor", "ceil", "trunc"]
    ),
    unary("round", keeping_integers(np.round), result=same, ulps=0),
    unary("real", result=real, ulps=0),
    unary("imag", result=real, ulps=0),
    unary("conj", keeping_integers(np.conj), result=same, ulps=0),
    unary("angle", result=lambda dtype: real(inexact(dtype))),
    *(unary(name, result=boolean) for name in ["isnan", "isinf", "isfinite", "logical_not"]),
    unary("signbit", dtypes=ORDERED, result=boolean),
    unary("bitwise_invert", dtypes=BITS, result=same, **WIDE),
    binary("add", ulps=0.5, x=WIDE, y=WIDE),
    binary("subtract", dtypes=NUMERIC, ulps=0.5, x=WIDE, y=WIDE),
    binary("multiply", ulps=1, x=WIDE, y=WIDE),
    binary("divide", result=inexact, ulps=2, y=POSITIVE),
    # Near a divisor of 0, a finite difference would cross their jumps.
    binary("floor_divide", floor_divide, FLOATS, ulps=1, x=WIDE, y=NEGATIVE),
    binary("remainder", dtypes=FLOATS, ulps=0.5, x=WIDE, y=NEGATIVE),
    binary("floor_divide integers", floor_divide, INTEGERS, x=WIDE),
    binary("remainder integers", np.remainder, INTEGERS, x=WIDE),
    binary("pow", dtypes=REAL, ulps=4, x=POSITIVE, y={"low": 0, "high": 9}),
    binary("pow complex", np.pow, [pl.complex128, pl.complex64], ulps=8, x=POSITIVE, y=INSIDE_ONE),
    Record("pow scalar", np.pow, [Case(T(9), n) for n in (0, 1, 2, 3, 4)], INEXACT, ulps=8),
    binary("maximum", dtypes=ORDERED),
    binary("minimum", dtypes=ORDERED),
    *(binary(name, None, ORDERED, inexact, 4) for name in ["atan2", "hypot"]),
    binary("logaddexp", None, ORDERED, inexact, 4, terms=2),
    binary("copysign", None, ORDERED, inexact),
    binary("nextafter", dtypes=[pl.float64]),
    *(binary(name, result=boolean) for name in ["equal", "not_equal"]),
    *(
        binary(name, None, ORDERED, boolean)
        for name in ["less", "less_equal", "greater", "greater_equal"]
    ),
    *(binary(name, result=boolean) for name in ["logical_and", "logical_or", "logical_xor"]),
    *(
        binary(name, None, BITS, x=WIDE, y=WIDE)
        for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]
    ),
    *(
        binary(name, None, INTEGERS, x=WIDE, y=COUNTS)
        for name in ["bitwise_left_shift", "bitwise_right_shift"]
    ),
    ternary("mul_add", lambda a, b, c: a * b + c, ulps=1, terms=2),
    ternary("add_mul", lambda a, b, c: (a + b) * c, ulps=2),
    Record(
        "clip",
        np.clip,
        [
            Case(T(67), T(67, high=0), T(67, low=0)),
            Case(T(3, 4), 1, 2),
            Case(T(9), min=1),
            Case(T(9), max=T()),
        ],
        REAL,
    ),
    Record(
        "where",
        np.where,
        [
            Case(np.arange(67) % 3 == 0, T(67), T(67)),
            Case(np.array([[True], [False]]), T(3), T()),
            Case(np.array(False), True, T(2)),
        ],
    ),
    unary("nn.relu", lambda x: np.maximum(x, 0), REAL, same, 0),
    unary("nn.sigmoid", scipy.special.expit, ORDERED),
    unary("nn.silu", lambda x: floored(x) * scipy.special.expit(x), FLOATS),
    unary("nn.log_sigmoid", scipy.special.log_expit, FEW),
    unary("nn.hardswish", lambda x: floored(x) * np.clip(x + 3, 0, 6) / 6, FEW, low=-5, high=5),
    unary("nn.mish", lambda x: floored(x) * np.tanh(np.logaddexp(0, x)), FEW, ulps=8),
    unary("nn.gelu", lambda x: floored(x) * scipy.special.ndtr(x), FLOATS, ulps=2, terms=2),
    Record(
        "nn.gelu tanh",
        gelu_tanh,
        [Case(T(67)), Case(T())],
        FLOATS,
        ulps=2,
        terms=2,
        elementwise=True,
        call=lambda x: pl.nn.gelu(x, approximate=True),
    ),
]
