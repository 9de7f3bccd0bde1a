import numpy as np

import plait as pl
from records.arrays import CUBE, moves
from support import ALL, NUMERIC, ORDERED
from support.harness import Case, Record, T, accumulated, always

INDEX = always(pl.int64)


def scan(name, ufunc, initial, dtypes, domain, **more):
    def reference(x, axis=0, include_initial=False, exclusive=False, reverse=False):
        rows = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        totals = ufunc.accumulate(rows)
        if include_initial or exclusive:
            totals = np.concat([np.full((1, *rows.shape[1:]), initial, totals.dtype), totals])
        return np.moveaxis(
            totals[: len(rows) if exclusive else None][:: -1 if reverse else 1], 0, axis
        )

    cube = T(3, 4, 5, **domain)
    cases = [
        Case(T(67, **domain)),
        Case(cube, axis=1),
        Case(cube, axis=-1, reverse=True),
        Case(T(0, 2), axis=0),
    ]
    if initial is not None:
        cases += [
            Case(cube, axis=0, include_initial=True),
            Case(cube, axis=2, exclusive=True, reverse=True),
            Case(T(0), exclusive=True),
        ]
    return Record(name, reference, cases, dtypes, **more)


def argsort(x, axis=-1, descending=False):
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def topk(x, k, axis=-1, largest=True):
    indices = argsort(x, axis, largest).take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def search_after_sorting(library):
    return lambda x, *args, **kwargs: library.searchsorted(library.sort(x), *args, **kwargs)


def unique(name, extras):
    def reference(x):
        everything = np.unique_all(x)
        return [everything.values, *(getattr(everything, field) for field in extras)]

    cases = [Case(CUBE), Case(T()), Case(T(0, 2))]
    return Record(name, reference, cases, result=lambda dtype: [dtype] + [pl.int64] * len(extras))


SORTS = [
    Case(T(67)),
    Case(CUBE, axis=1),
    Case(CUBE, axis=0, descending=True),
    Case(T(2, 0)),
    Case(T(2, 1)),
]

RECORDS = [
    scan("cumulative_sum", np.add, 0, ALL, {}, result=accumulated, terms=67),
    scan(
        "cumulative_prod",
        np.multiply,
        1,
        ALL,
        {"low": 0.6, "high": 1.3},
        result=accumulated,
        ulps=34,
    ),
    scan("cumulative_max", np.maximum, None, ORDERED, {}),
    scan("cumulative_min", np.minimum, None, ORDERED, {}),
    moves(
        "diff",
        Case(CUBE),
        Case(CUBE, axis=0, prepend=T(1, 4, 5), append=T(2, 4, 5)),
        Case(T(3), n=0),
        Case(T(1)),
        ulps=1,
    ),
    moves(
        "diff repeated",
        Case(CUBE, n=2),
        Case(T(2), n=5),
        dtypes=[pl.float64, pl.int8],
        ulps=2,
        terms=4,
    ),
    Record("sort", sort, SORTS, ORDERED),
    Record("argsort", argsort, SORTS, ORDERED, INDEX),
    Record(
        "topk",
        topk,
        [Case(T(67), 5), Case(CUBE, 2, axis=1, largest=False), Case(T(3), 0)],
        ORDERED,
        lambda dtype: [dtype, pl.int64],
    ),
    Record(
        "searchsorted",
        search_after_sorting(np),
        [Case(T(67), CUBE), Case(T(8), T(67), side="right"), Case(T(0), T(2)), Case(T(5), True)],
        ORDERED,
        INDEX,
        call=search_after_sorting(pl),
    ),
    moves("argwhere", Case(CUBE), Case(T(67)), Case(T()), Case(T(2, 0)), result=INDEX),
    moves("nonzero", Case(CUBE), Case(T(67)), Case(T(0)), result=INDEX),
    unique("unique_values", []),
    unique("unique_counts", ["counts"]),
    unique("unique_inverse", ["inverse_indices"]),
    unique("unique_all", ["indices", "inverse_indices", "counts"]),
    moves(
        "isin",
        Case(CUBE, T(3)),
        Case(T(9), T(2, 2), invert=True),
        Case(T(9), 1),
        Case(2, T(9)),
        Case(T(2), T(0)),
        dtypes=NUMERIC,
        result=always(pl.bool),
    ),
]
