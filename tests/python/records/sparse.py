"""Functions of a sparse matrix's values, on patterns with duplicates, disorder and an empty row."""

import numpy as np

import plait as pl
from support.harness import Case, Record, T, accumulated, inexact, real, same

SHAPE = (4, 5)
ROWS, COLS = np.array([3, 0, 1, 0, 3, 1, 0]), np.array([4, 2, 1, 0, 4, 3, 4])
OTHER = np.array([0, 2, 3, 1, 1]), np.array([2, 2, 4, 0, 3])
INDPTR = np.array([0, 3, 3, 5, 7])
WIDE = [pl.float32, pl.float64, pl.complex64, pl.complex128]
MANY = [*WIDE, pl.bfloat16, pl.int8]


def dense(values, rows=ROWS, cols=COLS, shape=SHAPE):
    result = np.zeros(shape, values.dtype)
    np.add.at(result, (rows, cols), values)
    return result


def from_rows(values, indices, indptr, shape):
    return dense(values, np.repeat(np.arange(shape[0]), np.diff(indptr)), indices, shape)


def matrix(values, rows=ROWS, cols=COLS):
    places = (pl.asarray(x, device=values.device) for x in (rows, cols))
    return pl.sparse.coo(values, *places, SHAPE)


def as_tensors(results):
    listed = results if isinstance(results, tuple | list) else [results]
    return [x.to_dense() if isinstance(x, pl.sparse.SparseMatrix) else x for x in listed]


def record(name, call, reference, cases, dtypes=MANY, **options):
    def densified(*args):
        return as_tensors(call(*args))

    return Record(name, reference, cases, dtypes, call=densified, ulps=4, terms=4, **options)


def method(name, call, reference, *cases, dtypes=WIDE, result=same):
    """Both functions take the matrix, and then a case's arguments."""
    return record(
        f"sparse.SparseMatrix.{name}",
        lambda values, *rest: call(matrix(values), *rest),
        lambda values, *rest: reference(dense(values), *rest),
        [Case(T(7), *arguments) for arguments in cases or [()]],
        dtypes,
        result=result,
    )


def pair(name, call, reference):
    return method(
        name,
        lambda a, values: call(a, matrix(values, *OTHER)),
        lambda a, values: reference(a, dense(values, *OTHER)),
        [T(5, low=1)],
    )


def ruiz(a):
    rows, cols = np.ones(4), np.ones(5)
    for _ in range(2):
        scaled = np.abs(rows[:, None] * a * cols)
        rows = rows / np.sqrt(np.where(scaled.any(1), scaled.max(1), 1))
        cols = cols / np.sqrt(scaled.max(0))
    return rows[:, None] * a * cols


def above(a, threshold):
    return np.where(np.abs(a) > threshold, a, 0)


def norms(a, order):
    return [np.linalg.norm(a, order, axis=axis) for axis in (1, 0)]


PRODUCTS = [Case(T(7), T(5)), Case(T(7), T(5, 18)), Case(T(7), T(2, 5, 3)), Case(T(7), T(5, 0))]

RECORDS = [
    record("sparse.coo", pl.sparse.coo, dense, [Case(T(7), ROWS, COLS, SHAPE)]),
    record("sparse.csr", pl.sparse.csr, from_rows, [Case(T(7), COLS, INDPTR, SHAPE)], WIDE),
    record(
        "sparse.csc",
        pl.sparse.csc,
        lambda *parts: from_rows(*parts[:3], SHAPE).T,
        [Case(T(7), COLS, INDPTR, SHAPE[::-1])],
        WIDE,
    ),
    record(
        "sparse.from_dense",
        pl.sparse.from_dense,
        lambda x, _, threshold: above(x, threshold),
        [Case(T(4, 5), "csr", 1.5), Case(T(3, 2), "csc", 0), Case(T(0, 2), "coo", 0)],
    ),
    record(
        "sparse.from_diagonal", pl.sparse.from_diagonal, np.diag, [Case(T(3)), Case(T(0))], WIDE
    ),
    record(
        "sparse.sampled_matmul",
        lambda a, b: pl.sparse.sampled_matmul(a, b, matrix(pl.ones(7, device=a.device))).values,
        lambda a, b: (a @ b)[ROWS, COLS],
        [Case(T(4, 18), T(18, 5)), Case(T(4, 0), T(0, 5))],
    ),
    record(
        "sparse.SparseMatrix @ tensor",
        lambda values, x: matrix(values) @ x,
        lambda values, x: dense(values) @ x,
        PRODUCTS,
        [*MANY, pl.bool],
    ),
    method("__rmatmul__", lambda a, x: x @ a, lambda a, x: x @ a, [T(4)], [T(2, 3, 4)]),
    method(
        "__getitem__", lambda a: a[[3, 0, 3], 1::2], lambda a: a[[3, 0, 3], 1::2], dtypes=WIDE[:2]
    ),
    pair("__matmul__", lambda a, b: [a @ b.T, a.T @ b], lambda a, b: [a @ b.T, a.T @ b]),
    pair("__add__", lambda a, b: [a + b, a - b], lambda a, b: [a + b, a - b]),
    pair("__mul__", lambda a, b: a * b, lambda a, b: a * b),
    pair("__truediv__", lambda a, b: a * b / b, lambda a, b: a * (b != 0)),
    method(
        "__rmul__",
        lambda a, x: [x * a, a / x, x - a, a + x],
        lambda a, x: [x * a, a / x, x - a, a + x],
        *([T(*shape, low=1)] for shape in [SHAPE, (4, 1), ()]),
    ),
    method("to_csr", lambda a: [a.to_csr(), a.to_csc().conj()], lambda a: [a, a.conj()]),
    method("prune", lambda a: a.prune(1.5), lambda a: above(a, 1.5)),
    method("diagonal", pl.sparse.SparseMatrix.diagonal, np.diagonal, [1], [0], dtypes=MANY),
    method("sum", pl.sparse.SparseMatrix.sum, np.sum, [0], [None], dtypes=MANY, result=accumulated),
    method(
        "row_norms",
        lambda a, order: [a.row_norms(order), a.col_norms(order)],
        norms,
        *([order] for order in (2, 1, np.inf)),
        dtypes=[*WIDE, pl.int8],
        result=lambda dtype: real(inexact(dtype)),
    ),
    method(
        "scale_rows",
        lambda a, rows, cols: a.scale_rows(rows).scale_cols(cols),
        lambda a, rows, cols: rows[:, None] * a * cols,
        [T(4), T(5)],
    ),
    method("equilibrate", lambda a: a.equilibrate(iterations=2)[0], ruiz),
]
