"""What the tests of sparse solvers share."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp

import plait as pl
from support import has_dtype, held_on, host, widened
from support.sparse_matrices import power_law


def on(device, matrix):
    """A SciPy matrix in the widest dtype of its kind that the device has."""
    matrix = matrix.copy()
    matrix.data = held_on(device, matrix.data)
    return pl.sparse.from_scipy(matrix, device=device)


def accuracy(device):
    """A relative residual that any method reaches on a well-conditioned matrix."""
    return 1e-10 if has_dtype(device, pl.float64) else 2e-5


def assert_near(x, expected, tolerance):
    actual = widened(host(x))
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


def draw(rng, shape, is_complex=False):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)


def laplacian(n, rng):
    """Of a graph with hubs and with nodes that have no edge."""
    edges = abs(power_law(n, 3 * n, rng))
    edges = sp.csr_array(edges + edges.T)
    return sp.csr_array(sp.diags_array(edges.sum(axis=1)) - edges)


def twisted(matrix, rng):
    """A complex matrix with the same eigenvalues, which is Hermitian if this one is."""
    phases = sp.diags_array(np.exp(2j * np.pi * rng.random(matrix.shape[0])))
    return sp.csr_array(phases @ matrix @ phases.conj())


def scrambled(matrix, rng):
    """The same matrix, with each entry in two parts, in any order."""
    coo = matrix.tocoo()
    order = rng.permutation(2 * coo.nnz)
    values = np.r_[coo.data / 4, coo.data * 3 / 4]
    return sp.coo_array(
        (values[order], (np.tile(coo.row, 2)[order], np.tile(coo.col, 2)[order])), coo.shape
    )


@functools.cache
def has_suitesparse():
    try:
        pl.sparse.linalg.colamd(pl.sparse.from_diagonal(pl.ones(1)))
    except ValueError:
        return False
    return True


def require_suitesparse():
    if not has_suitesparse():
        pytest.skip("SuiteSparse is not installed")


def any_order():
    """The default ordering of a factorization, or the one that needs no library."""
    return {} if has_suitesparse() else {"permc_spec": "NATURAL"}
