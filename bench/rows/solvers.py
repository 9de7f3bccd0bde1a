"""Sparse equations of the five-point Laplacian on a square grid, in `float64`."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
import torch

import plait as pl
from grids import laplacian
from work import Setting, Work, owned, row

ITERATIONS = 100


def equations(n: int, s: Setting) -> tuple[sp.csr_array, torch.Tensor]:
    return laplacian(n), s.random(n * n, dtype=torch.float64)


def is_near(x: torch.Tensor, expected: np.ndarray) -> bool:
    return bool(np.linalg.norm(x.numpy() - expected) < 1e-10 * np.linalg.norm(expected))


@row("cg", only="cpu")
def cg(s: Setting) -> Work:
    """Both libraries make the same iterations, so some of them stand for all."""
    n = s.size(1000, 1000)
    matrix, b = equations(n, s)
    a, (own_b,) = pl.sparse.from_scipy(matrix), owned(b)

    def in_scipy() -> np.ndarray:
        return np.asarray(scipy.sparse.linalg.cg(matrix, b.numpy(), maxiter=ITERATIONS)[0])

    return Work(
        f"{n} × {n} grid, {ITERATIONS} iterations",
        lambda: pl.sparse.linalg.cg(a, own_b, maxiter=ITERATIONS).x,
        {"scipy": in_scipy},
        is_right=lambda x: is_near(x, in_scipy()),
        # The matrix once, and a vector read or written 13 times.
        bytes_moved=ITERATIONS * (12 * matrix.nnz + 4 * n * n + 13 * b.nbytes),
    )


@row("splu", only="cpu")
def splu(s: Setting) -> Work:
    n = s.size(300, 300)
    matrix, b = equations(n, s)
    columns = matrix.tocsc()
    a, (own_b,) = pl.sparse.from_scipy(columns), owned(b)

    def in_scipy() -> np.ndarray:
        return np.asarray(scipy.sparse.linalg.splu(columns).solve(b.numpy()))

    return Work(
        f"{n} × {n} grid, factored and solved",
        lambda: pl.sparse.linalg.splu(a).solve(own_b),
        {"scipy": in_scipy},
        is_right=lambda x: is_near(x, in_scipy()),
    )
