"""Products with sparse matrices of 10 million entries, work on two of them, and reading one."""

import operator
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
import torch

import plait as pl
from grids import laplacian
from timing import Call
from work import Setting, Work, owned, row


def poisson(s: Setting) -> sp.csr_array:
    return laplacian(s.size(1414, 1414))


def power_law(s: Setting) -> sp.csr_array:
    """A graph whose node of rank r has a degree in proportion to r^-0.75, in random order."""
    n, rng = s.size(10**6, 10**6), np.random.default_rng(0)
    rows, cols = rng.permutation(n)[(n * rng.random((2, 10_300_000)) ** 4).astype(int)]
    return sp.csr_array((rng.normal(size=rows.size), (rows, cols)), (n, n))


def product(kind: str, width: tuple[int, ...], s: Setting) -> Work:
    matrix = {"poisson": poisson, "power_law": power_law}[kind](s).astype(np.float32)
    # The peers too get 32-bit indices, with which they are faster.
    matrix.indptr, matrix.indices = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
    x = s.random(matrix.shape[1], *(s.size(k, k) for k in width))
    a, (own_x,) = pl.sparse.from_scipy(matrix, device=s.device), owned(x)
    peers: dict[str, Call] = {}
    if s.device == "cpu":
        peers["scipy"] = partial(matrix.dot, x.numpy())
    else:
        parts = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
        in_torch = torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=True).to(s.device)
        peers["eager"] = lambda: in_torch @ x

    def expected() -> torch.Tensor:
        return torch.from_numpy(matrix.astype(float) @ x.cpu().double().numpy()).to(s.device)

    return Work(
        f"{matrix.nnz:,} entries by {list(x.shape)} float32",
        lambda: a @ own_x,
        peers,
        expected,
        bytes_moved=8 * matrix.nnz + matrix.indptr.nbytes + 2 * x.nbytes,
    )


for _kind in ("poisson", "power_law"):
    row(f"spmv_{_kind}")(partial(product, _kind, ()))
    row(f"spmm_{_kind}")(partial(product, _kind, (32,)))


def of_two(operation: Callable[[Any, Any], Any], s: Setting) -> Work:
    """A Laplacian, and the same with its columns moved along. Each call finds a new pattern."""
    left = laplacian(s.size(447, 447))
    right = left[:, np.roll(np.arange(left.shape[1]), 3)].sorted_indices()
    a, b = pl.sparse.from_scipy(left), pl.sparse.from_scipy(right)
    x = np.random.default_rng(0).normal(size=left.shape[1])
    return Work(
        f"two of {left.nnz:,} entries, float64",
        lambda: operation(a, b).values,
        {"scipy": lambda: operation(left, right)},
        is_right=lambda _: np.allclose(operation(a, b).to_scipy() @ x, operation(left, right) @ x),
    )


row("sparse_product", only="cpu")(partial(of_two, operator.matmul))
row("sparse_sum", only="cpu")(partial(of_two, operator.add))


@row("read_mtx", only="cpu")
def read_mtx(s: Setting) -> Work:
    n, rng = s.size(10**6, 10**6), np.random.default_rng(0)
    values = rng.normal(size=2_890_000)
    folder = tempfile.TemporaryDirectory()

    def path() -> Path:
        """The calls keep the folder alive through this."""
        return Path(folder.name) / "matrix.mtx"

    scipy.io.mmwrite(path(), sp.coo_array((values, rng.integers(0, n, (2, values.size))), (n, n)))
    return Work(
        f"{path().stat().st_size / 1e6:.0f} MB",
        lambda: pl.io.load(path()).values,
        {"scipy": lambda: scipy.io.mmread(path(), spmatrix=False)},
        lambda: torch.from_numpy(values),
    )
