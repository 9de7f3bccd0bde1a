"""NumPy's everyday functions."""

import numpy as np

import plait as pl
from records.arrays import CUBE, quietly
from support.harness import Case, Record, T, always, inexact

WIDE = [pl.float32, pl.float64]
GAPS = np.array([0, np.nan, 0, 0, np.nan], np.float32)
POINTS = np.array([-2, -1, 0.5, 1, 2.5], np.float32)


def numpy(name, *cases, dtypes=WIDE, reference=None, **options):
    return Record(name, reference or getattr(np, name), list(cases), dtypes, **options)


def with_gaps(name):
    def applied(module):
        return quietly(lambda x, gaps, axis: getattr(module, name)(x + gaps, axis))

    return Record(name, applied(np), [Case(CUBE, GAPS, 2)], WIDE, terms=5, call=applied(pl))


def interp(module):
    return lambda x, points, moves, values: module.interp(x, points + moves, values, left=7)


RECORDS = [
    numpy("isclose", Case(T(67), T(67), 0.5, 0.3), result=always(pl.bool), elementwise=True),
    numpy(
        "nan_to_num",
        Case(T(67), posinf=9, neginf=-8),
        dtypes=[*WIDE, pl.bfloat16, pl.complex64],
        elementwise=True,
    ),
    *map(with_gaps, ["nansum", "nanmean", "nanmax", "nanmin"]),
    numpy("dot", Case(T(2, 4), CUBE), Case(T(5), T(5)), terms=5, largest_term=9),
    numpy("average", Case(CUBE, 1, T(4, low=0.5)), result=inexact, terms=4),
    numpy(
        "logcumsumexp",
        Case(T(3, 6), 1),
        reference=np.logaddexp.accumulate,
        dtypes=[*WIDE, pl.bfloat16],
        terms=16,
    ),
    numpy("convolve", Case(T(9), T(4), "same"), terms=4, largest_term=9),
    numpy(
        "interp",
        Case(T(19), POINTS, T(5, low=0, high=0.2), T(5)),
        reference=interp(np),
        call=interp(pl),
        terms=16,
    ),
    numpy("gradient", Case(T(3, 5), 0.5, POINTS, edge_order=2), ulps=4, terms=9),
    numpy("trapezoid", Case(CUBE, T(5)), terms=9, largest_term=9),
    numpy("logspace", Case(-1, 2, 7, base=3), ulps=8, creates=True),
    numpy("atleast_2d", Case(T(3)), Case(T()), Case(CUBE)),
    numpy("hstack", Case([T(2, 3), T(2, 1)]), Case([T(2), T()])),
    numpy("vstack", Case([T(2, 3), T(3)])),
    numpy("partition", Case(T(3, 5), (1, -1)), reference=lambda x, _: np.sort(x)),
    numpy(
        "unravel_index",
        Case(T(7, low=0, high=59), (3, 4, 5)),
        dtypes=[pl.int32],
        result=always(pl.int64),
    ),
]
