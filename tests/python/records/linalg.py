"""Linear algebra, polynomials and tensor decompositions.

Factors that are not unique are compared through products that are.
"""

import numpy as np
import scipy.linalg
from numpy.polynomial import polynomial

import plait as pl
from support import COMPLEX, NUMERIC, numpy_dtype, widened
from support.harness import Case, Record, T, accumulated, always, inexact, real

WIDE = [pl.float32, pl.float64, *COMPLEX]
MOST = [*WIDE, pl.bfloat16, pl.float16]


class M(T):
    """Well-conditioned matrices whose eigenvalues are apart, with positive real parts."""

    def draw(self, dtype, rng):
        noise = widened(T(*self.shape, low=-0.3, high=0.3).draw(dtype, rng))
        rows, columns = self.shape[-2:]
        return (noise + np.eye(rows, columns) * np.arange(2, 2 + columns)).astype(
            numpy_dtype(dtype)
        )


class Pivoting(M):
    def draw(self, dtype, rng):
        return np.roll(super().draw(dtype, rng), 1, -2)


class Indefinite(M):
    def draw(self, dtype, rng):
        matrices = super().draw(dtype, rng)
        matrices[..., 1, :] *= -1
        return matrices


class Band(T):
    """A dominant diagonal in row 1."""

    def draw(self, dtype, rng):
        band = super().draw(dtype, rng)
        band[..., 1, :] += 16
        return band


def adjoint(x):
    return (pl if isinstance(x, pl.Tensor) else np).conj(x).mT


def each(function):
    """A function of one matrix, on stacks of them."""

    def mapped(x, *args, **kwargs):
        found = [function(x[i], *args, **kwargs) for i in np.ndindex(x.shape[:-2])]
        return np.reshape(found, x.shape[:-2] + np.shape(found[0]))

    return mapped


def complex_of(dtype):
    return pl.complex128 if dtype in (pl.float64, pl.complex128) else pl.complex64


def record(name, reference, cases, dtypes=MOST, ulps=16, **options):
    name = name if "." in name else f"linalg.{name}"
    return Record(name, reference, cases, dtypes, ulps=ulps, terms=4, **options)


def both(name, use, cases, **options):
    """`use(function, ...)` on Plait's function and on NumPy's."""

    def applied(module):
        return lambda *args, **kwargs: use(getattr(module, name), *args, **kwargs)

    return record(name, applied(np.linalg), cases, WIDE, 32, call=applied(pl.linalg), **options)


def on_hermitian(function, x, **options):
    return function((x + adjoint(x)) / 2, **options)


def projectors(vectors):
    """For each column v, v vᴴ."""
    return vectors.mT[..., None] * adjoint(vectors)[..., None, :]


def eigh(function, x):
    values, vectors = on_hermitian(function, x)
    return projectors(vectors) * values[..., None, None]


def generalized(function):
    # With b's diagonal in the opposite order, the eigenvalues are far apart.
    return lambda a, b: eigh(
        lambda x: on_hermitian(lambda y: function(x, y), b[..., ::-1, ::-1]), a
    )


def eig(function, x):
    values, vectors = function(x)
    return (projectors(vectors) * values[..., None, None] ** 2).sum(axis=-3) + 0j


def svd(function, x, **options):
    u, s, vh = function(x, **options)
    k = s.shape[-1]
    terms = u.mT[..., :k, :, None] * vh[..., :k, None, :] * s[..., None, None]
    return (
        terms,
        projectors(u)[..., k:, :, :].sum(axis=-3),
        adjoint(vh[..., k:, :]) @ vh[..., k:, :],
    )


def qr(function, x, **options):
    q, r = function(x, **options)
    k = min(x.shape[-2:])
    return q[..., :k], r, q[..., k:] @ adjoint(q[..., k:])


def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False):
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(a.shape[-1]) * unit_diagonal, 1, a)
    return np.linalg.solve({0: a, "T": a.mT, 2: adjoint(a)}[trans], b)


def lu_solve(factors, b, trans=0):
    packed, pivots = factors
    a = (np.tril(packed, -1) + np.eye(packed.shape[-1])) @ np.triu(packed)
    for matrix, steps in zip(a, pivots, strict=True):
        for i, other in reversed(list(enumerate(steps))):
            matrix[[i, other]] = matrix[[other, i]]
    return np.linalg.solve([a, a.mT, adjoint(a)][trans], b)


def lstsq(a, b):
    x = np.linalg.pinv(a) @ b
    misfit = b - np.matvec(a, x) if b.ndim == 1 else b - a @ x
    residuals = (abs(misfit) ** 2).sum(-1 if b.ndim == 1 else -2)
    return x, residuals, np.linalg.matrix_rank(a), np.linalg.svdvals(a)


def polar(a, side="right"):
    return [each(lambda x, i=i: scipy.linalg.polar(x, side)[i])(a) for i in range(2)]


def expm(a):
    """The series in extended precision, since SciPy's errors exceed the bound."""
    term = total = np.eye(a.shape[-1], dtype=np.longdouble)
    for k in range(1, 60):
        term = term @ a / k
        total = total + term
    return total.astype(a.dtype)


def schur(a, **options):
    t, z = pl.linalg.schur(a, **options)
    return z @ pl.triu(t, k=-1) @ adjoint(z)


def rsf2csf(a):
    t, z = pl.linalg.rsf2csf(*pl.linalg.schur(a))
    return z @ pl.triu(t) @ adjoint(z)


def qz(a, b):
    aa, bb, q, z = pl.linalg.qz(a, b)
    return q @ pl.triu(aa, k=-1) @ adjoint(z), q @ pl.triu(bb) @ adjoint(z)


def unfold(x, mode):
    return np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1)


def mode_product(x, matrix, mode):
    return np.moveaxis(np.tensordot(matrix, x, (1, mode)), 0, mode)


def leading_part(x, rank):
    """The matrix of this rank that is nearest to x."""
    u, s, vh = np.linalg.svd(x)
    return u[:, :rank] * s[:rank] @ vh[:rank]


def rebuilt(name, **options):
    """A decomposition of one matrix of a stack, where each method has the SVD's result."""
    function = getattr(pl.decompose, name)
    return record(
        f"decompose.{name}",
        lambda x, rank: leading_part(x[0], rank),
        [Case(M(1, 4, 3), 2)],
        WIDE,
        64,
        call=lambda x, rank: function(x[0], rank, **options).to_tensor(),
    )


def roots_of(c):
    return pl.polynomial.polyroots(c / 64 + pl.asarray([6, -7, 0, 1], device=c.device))


SQUARE = [Case(M(2, 3, 3)), Case(M(1, 1, 1))]
PIVOTED = [Case(Pivoting(2, 4, 4)), Case(M(1, 1, 1)), Case(M(2, 0, 0)), Case(M(0, 2, 2))]
OBLONG = [Case(M(2, 3, 3)), Case(M(2, 5, 3)), Case(M(2, 3, 4))]
OBLONG_PIVOTED = [Case(Pivoting(2, 4, 4)), Case(Pivoting(2, 5, 3)), Case(Pivoting(2, 3, 4))]
PIVOTS = np.array([[2, 1, 2], [1, 2, 2]])
ORDERS = ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]

RECORDS = [
    record(
        "cross",
        np.linalg.cross,
        [Case(T(2, 3), T(3)), Case(T(3, 2), T(3, 1), axis=-2)],
        [*MOST, pl.int32],
        largest_term=9,
    ),
    record("outer", np.linalg.outer, [Case(T(2), T(3))], NUMERIC),
    record("khatri_rao", scipy.linalg.khatri_rao, [Case(T(2, 2, 3), T(2, 4, 3))]),
    record(
        "diagonal",
        np.linalg.diagonal,
        [Case(T(2, 3, 4), offset=k) for k in (0, 2, -1, 9)],
        NUMERIC,
    ),
    record(
        "trace",
        np.linalg.trace,
        [Case(T(2, 3, 4), offset=k) for k in (0, 2, 9)],
        [*MOST, pl.int8],
        result=accumulated,
    ),
    record("matrix_power", np.linalg.matrix_power, [Case(M(2, 3, 3), n) for n in (0, 1, 5, -3)]),
    record(
        "solve",
        np.linalg.solve,
        [
            Case(Pivoting(2, 4, 4), T(2, 4, 3)),
            Case(Pivoting(2, 3, 3), T(3)),
            Case(Pivoting(1, 3, 3), T(2, 3, 2)),
            Case(Pivoting(2, 1, 3, 3), T(3, 3, 1)),
            Case(M(2, 3, 3), T(2, 3, 0)),
            Case(M(2, 0, 0), T(2, 0, 2)),
        ],
    ),
    record("inv", np.linalg.inv, PIVOTED, [*MOST, pl.int32], result=inexact),
    record(
        "solve_triangular",
        solve_triangular,
        [
            Case(M(2, 3, 3), T(2, 3, 2)),
            Case(M(2, 3, 3), T(3), lower=True),
            Case(M(1, 3, 3), T(2, 3, 4), trans="T", unit_diagonal=True),
            Case(M(2, 3, 3), T(3, 2), trans=2, lower=True),
        ],
    ),
    record(
        "solve_banded",
        lambda band, ab, b: each(lambda x: scipy.linalg.solve_banded(band, x, b))(ab),
        [Case((2, 1), Band(2, 4, 6), T(6, 2)), Case((0, 1), Band(1, 2, 3), T(3))],
    ),
    record("det", np.linalg.det, PIVOTED),
    record("slogdet", np.linalg.slogdet, PIVOTED, result=lambda d: [d, real(d)]),
    record("lu", scipy.linalg.lu, OBLONG_PIVOTED),
    record("lu_factor", scipy.linalg.lu_factor, OBLONG_PIVOTED, result=lambda d: [d, pl.int64]),
    record("lu_solve", lu_solve, [Case((M(2, 3, 3), PIVOTS), T(2, 3, 2), k) for k in range(3)]),
    both("cholesky", on_hermitian, [*SQUARE, Case(M(2, 3, 3), upper=True), Case(M(2, 0, 0))]),
    both("qr", qr, [*OBLONG, Case(M(2, 5, 3), mode="complete"), Case(M(2, 3, 0), mode="complete")]),
    both("eigh", eigh, SQUARE),
    record(
        "eigh generalized",
        generalized(scipy.linalg.eigh),
        [Case(M(2, 3, 3), M(2, 3, 3))],
        WIDE,
        64,
        call=generalized(pl.linalg.eigh),
    ),
    record(
        "cho_solve",
        scipy.linalg.cho_solve,
        [Case((M(2, 3, 3), is_lower), T(2, 3, 2)) for is_lower in (True, False)],
        WIDE,
    ),
    both("eigvalsh", on_hermitian, [*SQUARE, Case(M(2, 0, 0))], result=real),
    both("svd", svd, [*OBLONG, Case(M(2, 5, 3), full_matrices=False), Case(M(2, 0, 3))]),
    record("svdvals", np.linalg.svdvals, [*OBLONG, Case(M(0, 2, 3))], result=real),
    both("eig", eig, SQUARE, result=complex_of),
    both("eigvals", lambda f, x: (f(x) ** 2).sum(axis=-1) + 0j, SQUARE, result=complex_of),
    record("polar", polar, [*OBLONG, Case(M(2, 3, 4), "left")]),
    record("schur", lambda a: a, [Case(T(2, 4, 4))], WIDE, 64, differentiable=False, call=schur),
    record(
        "rsf2csf",
        lambda a: a + 0j,
        [Case(T(3, 5, 5))],
        WIDE,
        64,
        result=complex_of,
        differentiable=False,
        call=rsf2csf,
    ),
    record(
        "qz",
        np.broadcast_arrays,
        [Case(T(2, 4, 4), T(4, 4))],
        WIDE,
        64,
        differentiable=False,
        call=qz,
    ),
    record(
        "matrix_rank",
        np.linalg.matrix_rank,
        [*OBLONG, Case(M(2, 2, 2), rtol=np.array([0.1, 0.99]))],
        result=always(pl.int64),
    ),
    record("pinv", np.linalg.pinv, [*OBLONG, Case(M(2, 0, 3))]),
    record(
        "lstsq",
        lstsq,
        [Case(M(2, 5, 3), T(2, 5, 2)), Case(M(2, 3, 4), T(3)), Case(M(1, 4, 2), T(2, 4, 1))],
        result=lambda d: [d, real(d), pl.int64, real(d)],
    ),
    record(
        "vector_norm",
        np.linalg.vector_norm,
        [
            Case(T(2, 3, 4)),
            Case(T(2, 3, 4), axis=(0, 2), keepdims=True),
            Case(T(2, 0), axis=1),
            *(Case(T(2, 5), axis=1, ord=p) for p in (0, 1, 3, 0.5, -2, np.inf, -np.inf)),
        ],
        result=real,
    ),
    record(
        "matrix_norm",
        np.linalg.matrix_norm,
        [Case(M(2, 3, 4), ord=p, keepdims=p == 1) for p in ORDERS],
        result=real,
    ),
    record(
        "norm",
        np.linalg.norm,
        [Case(T(2, 3, 4)), Case(T(5), 1), Case(T(2, 3, 4), 1, (2, 0), True), Case(T(3, 4), np.inf)],
        result=real,
    ),
    record(
        "cond",
        np.linalg.cond,
        [Case(M(2, 4, 3)), *(Case(M(2, 3, 3), p) for p in ORDERS)],
        result=real,
    ),
    record("expm", expm, [*SQUARE, Case(T(2, 3, 3, low=-0.2, high=0.2))]),
    record("sqrtm", each(scipy.linalg.sqrtm), SQUARE),
    record("logm", each(scipy.linalg.logm), SQUARE),
    record("signm", each(scipy.linalg.signm), [Case(Indefinite(2, 3, 3))]),
    record(
        "fractional_matrix_power",
        each(scipy.linalg.fractional_matrix_power),
        [Case(M(2, 3, 3), t) for t in (0.3, -1.6, 2)],
    ),
    record(
        "funm",
        each(scipy.linalg.cosm),
        SQUARE,
        differentiable=False,
        call=lambda a: pl.linalg.funm(a, pl.cos),
    ),
    record(
        "polynomial.polyval",
        polynomial.polyval,
        [
            Case(T(2, 3, low=-1, high=1), T(4)),
            Case(0.5, T(3, 2)),
            Case(T(3, low=-1, high=1), T(3, 2)),
            Case(T(2, low=-1, high=1), T(3, 2), False),
            Case(T(3), T(1)),
        ],
    ),
    record("polynomial.polymul", np.convolve, [Case(T(3), T(5)), Case(T(2), T(1))]),
    record("polynomial.polyfromroots", polynomial.polyfromroots, [Case(T(4)), Case(T(0))]),
    record(
        "polynomial.polyroots",
        lambda c: polynomial.polyroots(c / 64 + [6, -7, 0, 1]) + 0j,
        [Case(T(4))],
        WIDE,
        result=complex_of,
        call=roots_of,
    ),
    record("decompose.unfold", unfold, [Case(T(2, 3, 4), 1), Case(T(2, 3, 4), -1)], NUMERIC),
    record(
        "decompose.fold",
        lambda x, *_: np.moveaxis(x.reshape(3, 2, 4), 0, 1),
        [Case(T(3, 8), 1, (2, 3, 4))],
        NUMERIC,
    ),
    record("decompose.mode_product", mode_product, [Case(T(2, 3, 4), T(5, 3), 1)]),
    rebuilt("hosvd"),
    rebuilt("tucker", iterations=1),
    rebuilt("cp", iterations=1),
    rebuilt("tensor_train"),
]
