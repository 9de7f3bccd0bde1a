import numpy as np
import scipy.special
from harness import Case, Record, T
from records.elementwise import gelu_tanh
from support import FLOATS

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": scipy.special.expit,
    "tanh": np.tanh,
    "silu": lambda x: x * scipy.special.expit(x),
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "gelu_tanh": gelu_tanh,
}


def linear(x, weight, bias=0, activation=None, residual=0):
    return ACTIVATIONS[activation](x @ weight.T + bias) + residual


RECORDS = [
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
            *(Case(T(7, 9, low=-1, high=1), T(5, 9), T(5), name, T(7, 5)) for name in ACTIVATIONS),
        ],
        FLOATS,
        ulps=4,
        terms=9,
    ),
]
