import warnings

import numpy as np
import scipy.special

import plait as pl
from support import ALL, FLOATS, INEXACT, NUMERIC, ORDERED, REAL
from support.harness import Case, Record, T, accumulated, always, inexact, real

CUBE = T(3, 4, 5)
INDICES = np.array([2, 0, -1, 2])
ALONG = np.array([[1, 0, -1], [2, 2, 0]], dtype=np.int32)


def quietly(function):
    """NumPy warns where it gives NaN for too few elements."""

    def call(*args, **kwargs):
        with warnings.catch_warnings(action="ignore"):
            return function(*args, **kwargs)

    return call


def reduction(name, reference=None, dtypes=ALL, *, empty=True, more_cases=(), domain=None, **more):
    def x(*shape):
        return T(*shape, **(domain or {}))

    cases = [
        Case(x(3, 4, 5), axis=1),
        Case(x(67)),
        Case(x(3, 4, 5), axis=-1, keepdims=True),
        Case(x(3, 4), keepdims=True),
        Case(x()),
        Case(x(0, 3), axis=1),
        *more_cases,
    ]
    if not name.startswith("arg"):
        cases += [Case(x(3, 4, 5), axis=(0, 2)), Case(x(3, 2), axis=())]
    if empty:
        cases.append(Case(x(0, 3), axis=0))
    return Record(name, quietly(reference or getattr(np, name)), cases, dtypes, **more)


def moves(name, *cases, reference=None, **more):
    return Record(name, reference or getattr(np, name.split()[0]), list(cases), **more)


def creates(name, *cases, **more):
    return moves(name, *cases, creates=True, **more)


def narrow(x, axis, start, length):
    return np.take(x, np.arange(start, start + length), axis)


def chunk(x, chunks, axis=0):
    length = -(-x.shape[axis] // chunks)
    return np.split(x, range(length, x.shape[axis], length), axis)


def flatten(x, start_axis=0, end_axis=-1):
    return x.reshape(*x.shape[:start_axis], -1, *x.shape[end_axis:][1:])


def put_along_axis(x, indices, values, axis):
    result = x.copy()
    np.put_along_axis(result, indices, values, axis)
    return result


def slice_assign(x, values, axis, start):
    result = x.copy()
    np.moveaxis(result, axis, 0)[start:][: values.shape[axis]] = np.moveaxis(values, axis, 0)
    return result


def written(x, key, values):
    result = x.copy()
    result[key] = values
    return result


def updated_in_place(x, y):
    result = x.copy()
    rows = result[1:]
    rows *= y
    result[0] += rows[-1]
    return result, rows


S = np.s_
BASIC_KEYS = [
    S[1],
    S[-1, ::2],
    S[..., ::-2],
    S[None, 1:, None, 0],
    S[2:1],
    S[1, 2, 3],
    S[9:-9:-1],
    (),
]
ADVANCED_KEYS = [
    (INDICES,),
    S[:, INDICES],
    S[INDICES, :, INDICES],
    S[1:, INDICES[:, None], ALONG[0]],
    S[1, :, INDICES],
    S[None, INDICES, ..., None, 0],
    S[::-1, np.array(1)],
    S[:, INDICES[:0]],
]
DISTINCT = np.array([2, 0])
MASK = np.arange(60).reshape(3, 4, 5) % 7 < 3
MASK_KEYS = [
    MASK,
    MASK[..., 0],
    S[:, MASK[0]],
    S[MASK[:, 0, 0], 1:, DISTINCT],
    np.array(True),
    S[1, np.array(False)],
]

CREATION = [
    *(creates(name, Case((2, 3)), Case(()), Case(0), Case(67)) for name in ["zeros", "ones"]),
    creates("full", Case((2, 3), 7), Case((), True)),
    creates("arange", Case(7), Case(2, 9, 3), Case(9, 2, -2), Case(3, 3), dtypes=REAL),
    creates("arange fractions", Case(0.5, 3, 0.3), Case(1, 0, 0.5), dtypes=FLOATS, ulps=1),
    creates(
        "linspace",
        Case(-1, 2, 7),
        Case(3, 1, 5, endpoint=False),
        Case(1, 2, 1),
        Case(1, 2, 0),
        dtypes=INEXACT,
        ulps=1,
    ),
    creates("eye", Case(3), Case(2, 4, k=1), Case(4, 3, k=-2), Case(0)),
    *(
        moves(name, Case(CUBE), Case(T()), differentiable=False)
        for name in ["zeros_like", "ones_like"]
    ),
    moves("full_like", Case(CUBE, 3), dtypes=NUMERIC, differentiable=False),
]

MANIPULATION = [
    moves(
        "reshape",
        Case(CUBE, (6, -1)),
        Case(CUBE, (3, 2, 2, 5)),
        Case(T(), (1, 1)),
        Case(T(0, 3), (3, 0)),
    ),
    moves("flatten", Case(CUBE), Case(CUBE, 1), Case(CUBE, 0, 1), Case(T()), reference=flatten),
    moves("expand_dims", Case(CUBE, axis=1), Case(T(3), axis=(0, -1)), Case(T(), axis=0)),
    moves("squeeze", Case(T(1, 3, 1), axis=-1), Case(T(1, 3, 1))),
    moves("permute_dims", Case(CUBE, (2, 0, 1)), Case(T(), ())),
    moves("transpose", Case(CUBE), Case(CUBE, (1, -1, 0))),
    moves("transpose two", Case(CUBE, 0, -1), reference=np.swapaxes),
    moves("matrix_transpose", Case(CUBE)),
    moves("moveaxis", Case(CUBE, 0, -1), Case(CUBE, (2, 0), (0, 1))),
    moves("flip", Case(CUBE, axis=(0, 2)), Case(CUBE), Case(T(0, 2))),
    moves("broadcast_to", Case(T(3, 1), (2, 3, 4)), Case(T(), (2,)), Case(T(1), (0,))),
    moves("broadcast_arrays", Case(T(3, 1), T(4), T())),
    moves(
        "narrow", Case(CUBE, 1, 1, 2), Case(CUBE, -1, -2, 2), Case(CUBE, 0, 3, 0), reference=narrow
    ),
    moves("split", Case(CUBE, 2, axis=1), Case(CUBE, [1, 3, 9], axis=-1), Case(T(4), [2])),
    moves("chunk", Case(CUBE, 2, axis=2), Case(CUBE, 5), reference=chunk),
    moves("unstack", Case(CUBE, axis=1), Case(T(2))),
    moves(
        "concat",
        Case([T(2, 3), T(2, 0), T(2, 1)], axis=1),
        Case([T(2, 3), T()], axis=None),
        Case([T(3)]),
    ),
    moves("stack", Case([T(2, 3), T(2, 3)], axis=-1), Case([T(), T()])),
    *(moves(name, Case(CUBE), Case(T()), reference=np.copy) for name in ["contiguous", "copy"]),
    *(
        moves(name, Case(CUBE), Case(CUBE, k=1), Case(T(4, 2), k=-1), Case(T(0, 2)))
        for name in ["tril", "triu"]
    ),
    moves(
        "repeat",
        Case(CUBE, 2, axis=1),
        Case(T(2, 2), 3),
        Case(T(2, 3), np.array([2, 0, 1]), axis=-1),
        Case(T(2), 0),
    ),
    moves("tile", Case(CUBE, (2, 1)), Case(T(3), (2, 2)), Case(T(), ()), Case(T(2), (0,))),
    moves(
        "roll",
        Case(CUBE, 7),
        Case(CUBE, (1, -6), axis=(0, 2)),
        Case(CUBE, 0, axis=1),
        Case(T(0), 1),
    ),
    moves("meshgrid", Case(T(2), T(3), T(4)), Case(T(2), T(3), indexing="ij"), Case(T(2))),
]

INDEXING = [
    moves(
        "take",
        Case(CUBE, ALONG, axis=1),
        Case(T(3), INDICES),
        Case(CUBE, np.array(1, np.uint64), axis=0),
        Case(CUBE, INDICES[:0], axis=2),
    ),
    moves(
        "take_along_axis",
        Case(T(2, 4), ALONG),
        Case(T(3, 1), ALONG, axis=0),
        Case(T(2, 5), ALONG[:1], axis=1),
    ),
    moves(
        "put_along_axis",
        Case(T(2, 4), DISTINCT[None], T(2, 2), 1),
        Case(T(2, 4), ALONG, True, 1),
        reference=put_along_axis,
    ),
    moves(
        "slice_assign",
        Case(CUBE, T(3, 2, 5), 1, 1),
        Case(CUBE, T(1, 4, 2), -1, -2),
        reference=slice_assign,
    ),
    moves(
        "masked_fill",
        Case(CUBE, np.arange(5) > 2, T()),
        Case(T(2), np.array(True), True),
        reference=lambda x, mask, value: np.where(mask, value, x),
    ),
    moves(
        "Tensor.__getitem__",
        *(Case(CUBE, key) for key in BASIC_KEYS + ADVANCED_KEYS + MASK_KEYS),
        reference=np.ndarray.__getitem__,
    ),
    moves(
        "Tensor.__setitem__",
        Case(CUBE, S[1:, ::-2], T(2, 5)),
        Case(CUBE, S[...], T(1, 1, 1, 5)),
        Case(CUBE, S[0, 1, 2], True),
        Case(CUBE, S[::-1, DISTINCT], T(2, 1)),
        Case(CUBE, S[DISTINCT, :, DISTINCT], T(2, 4)),
        Case(CUBE, S[:, INDICES[:0]], T()),
        Case(CUBE, MASK, True),
        Case(CUBE, MASK, T(MASK.sum())),
        Case(CUBE, MASK[..., 0], T(5)),
        reference=written,
        call=written,
    ),
    moves(
        "Tensor.__imul__",
        Case(CUBE, T(5)),
        reference=updated_in_place,
        call=updated_in_place,
        dtypes=[pl.float64, pl.complex128, pl.int8],
        ulps=2,
        terms=2,
    ),
]

REDUCTIONS = [
    reduction("sum", result=accumulated, terms=67),
    reduction("prod", result=accumulated, ulps=34, domain={"low": 0.6, "high": 1.3}),
    reduction("mean", result=inexact, terms=67),
    *(
        reduction(
            name,
            result=lambda dtype: real(inexact(dtype)),
            terms=67,
            more_cases=[Case(CUBE, axis=0, correction=1)],
        )
        for name in ["var", "std"]
    ),
    reduction("logsumexp", scipy.special.logsumexp, ORDERED, result=inexact, terms=67),
    *(reduction(name, None, ORDERED, empty=False) for name in ["max", "min"]),
    *(
        reduction(name, None, ORDERED, empty=False, result=always(pl.int64))
        for name in ["argmax", "argmin"]
    ),
    *(reduction(name, result=always(pl.bool)) for name in ["all", "any"]),
    reduction("count_nonzero", result=always(pl.int64)),
    moves(
        "matmul",
        *(
            Case(T(*a), T(*b))
            for a, b in [
                ((7, 19), (19, 21)),
                ((2, 1, 3, 4), (3, 4, 5)),
                ((2, 3, 4), (4, 5)),
                ((3, 4), (2, 4, 5)),
                ((19,), (19,)),
                ((19,), (2, 19, 3)),
                ((2, 7, 19), (19,)),
                ((2, 0), (0, 3)),
                ((0, 2), (2, 3)),
            ]
        ),
        ulps=1,
        largest_term=3 * 3,
        terms=19,
    ),
    moves(
        "vecdot",
        Case(CUBE, T(5)),
        Case(CUBE, T(4, 1), axis=-2),
        Case(T(2, 0), T(0)),
        ulps=1,
        terms=5,
    ),
    moves(
        "tensordot",
        Case(CUBE, T(4, 5, 2)),
        Case(CUBE, T(5, 3), axes=((0, 2), (1, 0))),
        Case(T(2), T(3), axes=0),
        ulps=1,
        terms=20,
    ),
]

RECORDS = CREATION + MANIPULATION + INDEXING + REDUCTIONS
