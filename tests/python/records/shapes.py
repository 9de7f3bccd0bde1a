"""Windows, padding, diagonals, einsum and combining scatters."""

import numpy as np
from numpy.lib import stride_tricks

import plait as pl
from records.arrays import CUBE, moves
from support import ALL, INTEGERS, NUMERIC, ORDERED
from support.harness import Case, Record, T, accumulated, always


def as_strided(x, shape, strides, offset=0):
    steps = [stride * x.itemsize for stride in strides]
    return stride_tricks.as_strided(x.flatten()[offset:], shape, steps).copy()


def sliding_window(x, window_shape, axis=None, step=1):
    axes = np.atleast_1d(np.arange(x.ndim) if axis is None else axis)
    windows = stride_tricks.sliding_window_view(x, window_shape, axis)
    for one, distance in zip(axes % max(x.ndim, 1), np.broadcast_to(step, axes.shape), strict=True):
        windows = windows[(slice(None),) * one + (slice(None, None, distance),)]
    return windows


def pad(x, *args, **kwargs):
    return np.pad(x, *args, **kwargs) if x.ndim else x


def scatter_reduce(x, indices, values, axis, reduce, include_self=True):
    shape = np.take_along_axis(x, indices, axis).shape
    targets = np.take_along_axis(np.arange(x.size).reshape(x.shape), indices, axis)
    values = np.broadcast_to(np.asarray(values, x.dtype), shape)
    result = x.flatten()
    for target in np.unique(targets):
        group = np.append(result[target : target + include_self], values[targets == target])
        if reduce == "mean" and x.dtype.kind in "iu":
            result[target] = sum(group.tolist()) // len(group)
        else:
            result[target] = getattr(np, reduce)(group).astype(x.dtype)
    return result.reshape(x.shape)


def scatters(reduce, dtypes, domain=None, **more):
    def x(*shape):
        return T(*shape, **(domain or {}))

    indices = np.array([[1, 0, -3, 1, 1], [2, 2, 0, 2, -2]], dtype=np.int32)
    arguments = [
        (x(2, 4), indices, x(2, 5), 1),
        (x(4, 5), indices, x(2, 5), 0),
        (x(1, 4), indices, x(2, 5), -1),
        (x(2, 4), indices[:, :0], x(), 1),
        (x(0, 4), indices[:1], x(5), 1),
    ]
    cases = [Case(*given, reduce, include_self=own) for given in arguments for own in (True, False)]
    return Record(f"scatter_reduce {reduce}", scatter_reduce, cases, dtypes, **more)


def einsum(subscripts, *operands):
    return np.einsum(subscripts, *operands)


def contraction(subscripts, *shapes):
    return Case(subscripts, *(T(*shape) for shape in shapes))


COUNTED = np.array([3, 0, 3, 1, 3, 6])

RECORDS = [
    Record(
        "as_strided",
        as_strided,
        [
            Case(CUBE, (4, 3), (2, 7)),
            Case(CUBE, (3, 3), (1, 1), 5),
            Case(CUBE, (2, 4, 3), (0, -5, 1), 30),
            Case(T(), (2,), (0,)),
            Case(T(3), (), (), 2),
            Case(T(0), (0, 2), (9, 9)),
        ],
        call=lambda x, *args: pl.as_strided(x.copy(), *args),
    ),
    Record(
        "sliding_window",
        sliding_window,
        [
            Case(T(9), 3),
            Case(T(9), 2, step=3),
            Case(CUBE, (2, 3), axis=(1, -1), step=(1, 2)),
            Case(CUBE, (3, 1, 2)),
            Case(T(6), (2, 3), axis=(0, 0)),
            Case(T(0, 3), 2, axis=1),
            Case(T(3), 0),
            Case(T(), ()),
        ],
    ),
    moves(
        "pad",
        Case(CUBE, 1),
        Case(T(2, 3), (1, 2), constant_values=1),
        Case(T(2, 3), ((0, 1), (2, 1)), constant_values=((1, 0), (0, 1))),
        Case(T(2, 3), [[1], [2]], constant_values=(0, 1)),
        Case(T(2, 3), {-1: (1, 2)}),
        Case(T(0, 2), 1),
        Case(T(), 1),
        reference=pad,
    ),
    moves(
        "pad modes",
        *(
            Case(x, widths, mode)
            for mode in ["edge", "reflect", "symmetric", "wrap"]
            for x, widths in [
                (CUBE, ((1, 2), (0, 0), (3, 1))),
                (T(3), (8, 11)),
                (T(1, 2), 3),
                (T(0, 2), ((0, 0), (1, 1))),
                (T(2), 0),
            ]
        ),
    ),
    moves(
        "diag",
        *(Case(x, k) for x in [T(3), T(3, 5), T(0), T(0, 2)] for k in [0, 1, -2, 7]),
    ),
    moves("diagflat", Case(T(2, 2)), Case(T(3), -1), Case(T()), Case(T(0), 2)),
    moves(
        "kron",
        Case(T(2, 3), T(4, 2)),
        Case(T(3), T(2, 1, 2)),
        Case(T(), T(2)),
        Case(T(), T()),
        Case(T(2, 0), T(2, 2)),
        ulps=1,
        terms=2,
    ),
    Record(
        "einsum",
        einsum,
        [
            contraction("ij,jk", (3, 4), (4, 5)),
            contraction("bij, bkj -> kbi", (2, 3, 4), (2, 5, 4)),
            contraction("ba", (2, 3)),
            contraction("aB", (2, 3)),
            contraction("ii", (4, 4)),
            contraction("iji->ji", (3, 2, 3)),
            contraction("i...i,...", (3, 2, 3), (4, 1)),
            contraction("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
            contraction("ij,ij->i", (3, 4), (3, 4)),
            contraction("ij,jk->ik", (3, 1), (4, 2)),
            contraction("i,j->ji", (3,), (2,)),
            contraction("ijk,jl->l", (2, 3, 2), (3, 4)),
            contraction("ij,jk,kl->li", (2, 3), (3, 4), (4, 2)),
            contraction("bi,bi,bi->b", (2, 3), (2, 3), (2, 3)),
            contraction(",i", (), (3,)),
            contraction("", ()),
            contraction("ij,jk", (2, 0), (0, 3)),
            contraction("i,i", (0,), (1,)),
            contraction("ij,j", (0, 2), (2,)),
        ],
        ulps=2,
        terms=12,
    ),
    scatters("sum", ALL, terms=6),
    scatters("mean", NUMERIC, terms=6),
    scatters("prod", ALL, {"low": 0.6, "high": 1.7}, ulps=4),
    scatters("min", ORDERED),
    scatters("max", ORDERED),
    moves(
        "bincount",
        Case(T(67, low=0, high=9)),
        Case(T(5, low=0), minlength=8),
        Case(T(0), minlength=2),
        Case(T(0)),
        dtypes=[*INTEGERS, pl.bool],
        result=always(pl.int64),
        reference=lambda x, **options: np.bincount(x.astype(np.int64), **options),
    ),
    Record(
        "bincount weights",
        lambda x, weights: (np.arange(x.max(initial=-1) + 1)[:, None] == x) * 1 @ weights,
        [Case(COUNTED, T(6)), Case(COUNTED[:0], T(0))],
        result=accumulated,
        terms=3,
    ),
]
