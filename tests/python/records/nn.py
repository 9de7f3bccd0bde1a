import numpy as np
import scipy.special

import plait as pl
from records.elementwise import gelu_tanh
from support import FLOATS, INTEGERS
from support.harness import Case, Record, T, always

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": scipy.special.expit,
    "tanh": np.tanh,
    "silu": lambda x: x * scipy.special.expit(x),
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "gelu_tanh": gelu_tanh,
}


def linear(x, weight, bias=None, activation=None, residual=0):
    return ACTIVATIONS[activation](x @ weight.T + (0 if bias is None else bias)) + residual


def expert_linear(x, weight, ids, bias=None, activation=None):
    rows = x[:, None] if x.ndim == 2 else x
    sums = (weight[ids] @ rows[..., None])[..., 0]
    return ACTIVATIONS[activation](sums + (0 if bias is None else bias[ids]))


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def leaky_relu(x, negative_slope=0.01):
    return np.where(x > 0, x, negative_slope * x)


def softplus(x, beta=1, threshold=20):
    return np.where(beta * x > threshold, x, np.logaddexp(beta * x, 0) / beta)


def gated(gate, up, activation="silu"):
    return ACTIVATIONS[activation](gate) * up


def clamped_swiglu(gate, up, alpha=1.702, limit=7.0):
    g = np.minimum(gate, limit)
    return g * scipy.special.expit(alpha * g) * (np.clip(up, -limit, limit) + 1)


def clamped_swiglu_interleaved(x, **options):
    return clamped_swiglu(x[..., 0], x[..., 1], **options)


def rope(x, positions, base=10000.0, interleaved=False, frequencies=None, scale=1.0):
    if frequencies is None:
        frequencies = base ** (-np.arange(0, x.shape[-1], 2) / x.shape[-1])
    pairs = len(frequencies)
    angles = np.expand_dims(positions[..., None] * frequencies, -2 if x.ndim == 3 else -3)
    first = np.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turned = (x[..., first] + 1j * x[..., second]) * scale * np.exp(1j * angles)
    result = x.copy()
    result[..., first], result[..., second] = turned.real, turned.imag
    return result


def seeded_dropout(x, p):
    return pl.nn.dropout(x, p, generator=pl.random.Generator(1))


def dropout(x, p):
    """With the elements that the same seed drops from ones on the CPU."""
    return x * (np.asarray(seeded_dropout(pl.ones(x.shape), p)) != 0) / (1 - p)


def activation(name, reference, **options):
    cases = [Case(T(67)), Case(T(2, 3, 5), **options), Case(T()), Case(T(0, 3))]
    return Record(name, reference, cases, FLOATS, ulps=6, elementwise=True)


RECORDS = [
    activation("nn.elu", elu, alpha=0.3),
    activation("nn.leaky_relu", leaky_relu, negative_slope=1.5),
    activation("nn.softplus", softplus, beta=2, threshold=3.3),
    Record(
        "nn.gated",
        gated,
        [
            Case(T(67), T(67)),
            Case(T(3, 1, 5), T(4, 1)),
            Case(T(0, 3), T()),
            *(Case(T(67), T(67), name) for name in ACTIVATIONS if name),
        ],
        FLOATS,
        ulps=4,
        terms=2,
    ),
    Record(
        "nn.clamped_swiglu",
        clamped_swiglu,
        [Case(T(67, low=-9, high=9), T(67, low=-9, high=9)), Case(T(3, 1, 5), T(4, 1), 0.9, 1.3)],
        FLOATS,
        ulps=4,
        terms=2,
    ),
    Record(
        "nn.clamped_swiglu_interleaved",
        clamped_swiglu_interleaved,
        [Case(T(3, 67, 2), alpha=0.9, limit=1.3), Case(T(2)), Case(T(0, 2))],
        FLOATS,
        ulps=4,
        terms=2,
    ),
    Record(
        "nn.rope",
        rope,
        [
            Case(T(2, 3, 5, 6), np.arange(5)),
            Case(T(2, 3, 2, 38), np.array([[3, 2], [0, -3]]), 500.0, True, scale=1.2),
            Case(T(5, 3, 7), np.arange(5), frequencies=np.array([0.5, 0.1])),
            Case(T(5, 3, 7), T(5), interleaved=True, frequencies=T(3)),
            Case(T(2, 2, 3), np.arange(2), frequencies=np.zeros(0)),
            Case(T(0, 3, 4), np.arange(0)),
        ],
        FLOATS,
        ulps=4,
        terms=2,
    ),
    Record(
        "nn.dropout",
        dropout,
        [Case(T(3, 67), 0.3), Case(T(), 0.1), Case(T(0, 2), 0.5)],
        FLOATS,
        ulps=2,
        call=seeded_dropout,
    ),
    Record(
        "nn.one_hot",
        lambda ids, count: np.eye(count)[ids],
        [Case(T(3, 5), 4), Case(T(), 5), Case(T(0), 2)],
        INTEGERS,
        always(pl.int64),
    ),
    Record(
        "nn.embedding",
        lambda ids, table: table[ids],
        [Case(np.array([[1, 0, 1], [-1, 2, 1]]), T(4, 8)), Case(np.array(2), T(3, 5))],
    ),
    Record(
        "nn.linear",
        linear,
        [
            Case(T(2, 3, 9), T(5, 9)),
            Case(T(9), T(5, 9), T(5)),
            Case(T(0, 9), T(5, 9), T(5)),
            Case(T(9, low=-1, high=1), T(17, 9), None, "silu", T(17)),
            Case(T(2, 3, 9, low=-1, high=1), T(17, 9), T(17), "gelu", T(3, 1)),
            *(Case(T(7, 9, low=-1, high=1), T(5, 9), T(5), name, T(7, 5)) for name in ACTIVATIONS),
        ],
        FLOATS,
        ulps=4,
        terms=9,
    ),
    Record(
        "nn.expert_linear",
        expert_linear,
        [
            Case(T(3, 9), T(4, 17, 9), np.array([[0, 3], [3, 3], [-1, 1]]), T(4, 17)),
            Case(T(2, 3, 9), T(2, 5, 9), np.array([[0, 1, 1], [1, 1, 1]], np.uint8)),
            Case(T(2, 9, low=-1, high=1), T(2, 5, 9), np.array([[1], [0]]), T(2, 5), "silu"),
            Case(T(0, 9), T(2, 5, 9), np.zeros((0, 2), int), T(2, 5)),
            Case(T(1, 0), T(2, 5, 0), np.array([[1]]), T(2, 5)),
        ],
        FLOATS,
        ulps=4,
        terms=9,
    ),
]
