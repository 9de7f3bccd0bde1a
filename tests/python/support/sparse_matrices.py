"""SciPy matrices of the kinds that users bring."""

import numpy as np
import scipy.sparse as sp


def poisson(n):
    """The five-point Laplacian on an n x n grid."""
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    return sp.csr_array(sp.kronsum(line, line))


def convection_diffusion(n, speed=30.0):
    """The same with an upwind flow along both axes, which is not symmetric."""
    flow = sp.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(n, n)) * (speed / n)
    return sp.csr_array(poisson(n) + sp.kronsum(flow, flow / 2))


def power_law(n, entries, rng):
    """A graph whose first rows are very long, and whose last are short or empty."""
    rows, cols = (n ** rng.random((2, entries))).astype(int) - 1
    return sp.coo_array((rng.normal(size=entries), (rows, rng.permutation(n)[cols])), (n, n))


def empty_rows(rng):
    """Long runs of empty rows and columns, at both ends too."""
    rows = rng.choice([700, 701, 2048, 9000], 300)
    return sp.csr_array((rng.normal(size=300), (rows, rng.integers(5, 60, 300))), (12000, 70))


def unsorted_duplicates(rng):
    """CSR with more entries than elements."""
    starts = np.sort(np.r_[0, rng.integers(0, 900, 12), 900])
    return sp.csr_array((rng.normal(size=900), rng.integers(0, 17, 900), starts), (13, 17))


KINDS = {
    "poisson": lambda _: poisson(45),
    "convection_diffusion": lambda _: convection_diffusion(20).tocsc(),
    "power_law": lambda rng: power_law(1200, 90_000, rng),
    "power_law_csr": lambda rng: power_law(1200, 20_000, rng).tocsr(),
    "empty_rows": empty_rows,
    "unsorted_duplicates": unsorted_duplicates,
    "nothing_stored": lambda _: sp.csr_array((4, 6)),
    "no_rows": lambda _: sp.coo_array((0, 3)),
}
