import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.csgraph
import scipy.sparse.linalg

import plait as pl
from support import assert_close, assert_equal, host, processes
from support.solver_checks import (
    accuracy,
    any_order,
    assert_near,
    draw,
    laplacian,
    on,
    require_suitesparse,
    scrambled,
    twisted,
)
from support.sparse_matrices import KINDS, convection_diffusion, poisson, power_law

la = pl.sparse.linalg
LinAlgError = pl.linalg.LinAlgError


def saddle(rng):
    constraints = sp.random_array((20, 64), density=0.05, rng=rng) + sp.eye_array(20, 64)
    return sp.block_array([[poisson(8), constraints.T], [constraints, None]], format="csc")


def shuffled_rows(rng):
    noise = sp.random_array((150, 150), density=0.03, rng=rng)
    return sp.csr_array(noise + 3 * sp.eye_array(150))[rng.permutation(150)]


REGULAR = {
    "poisson": lambda rng: scrambled(poisson(20), rng),
    "complex_convection": lambda rng: twisted(convection_diffusion(9), rng) * (1 + 1j),
    "power_law": lambda rng: laplacian(300, rng) + sp.eye_array(300),
    "saddle": saddle,
    "shuffled_rows": shuffled_rows,
    "dense": lambda rng: sp.csr_array(draw(rng, (150, 150)) + 30 * np.eye(150)[::-1]),
}


@pytest.mark.parametrize("kind", REGULAR)
def test_direct_solutions_match_scipy(kind, device, tensor, rng):
    matrix = sp.csc_array(REGULAR[kind](rng))
    a, b = on(device, matrix), draw(rng, (matrix.shape[0], 2))
    expected = scipy.sparse.linalg.splu(matrix)
    x = pl.sparse.linalg.spsolve(a, tensor(b)[:, 1], **any_order())
    assert_near(x, expected.solve(b[:, 1]), accuracy(device))
    lu = pl.sparse.linalg.splu(a, **any_order())
    for trans in "NTH":
        assert_near(lu.solve(tensor(b), trans), expected.solve(b, trans), accuracy(device))


@pytest.mark.parametrize("kind", REGULAR)
@pytest.mark.parametrize("order", ["AMD", "COLAMD", "NATURAL"])
def test_factors_multiply_to_the_matrix(kind, order, rng):
    if order != "NATURAL":
        require_suitesparse()
    matrix = REGULAR[kind](rng)
    lu = la.splu(on("cpu", matrix), permc_spec=order)
    assert isinstance(lu, pl.sparse.linalg.SparseLU)
    lower, upper = host(lu.L.to_dense()), host(lu.U.to_dense())
    np.testing.assert_array_equal(np.triu(lower), np.eye(len(lower)))
    assert not np.tril(upper, -1).any()
    product = (lower @ upper)[host(lu.perm_r)][:, host(lu.perm_c)]
    np.testing.assert_allclose(product, matrix.toarray(), atol=1e-11)


def test_orderings_keep_factors_sparse():
    require_suitesparse()
    matrix = poisson(50).tocsc()
    a = on("cpu", matrix)
    assert la.splu(a).nnz < 0.7 * scipy.sparse.linalg.splu(matrix).nnz
    assert la.spqr(a).nnz < 0.7 * la.spqr(a, permc_spec="NATURAL").nnz
    order = host(pl.sparse.linalg.colamd(a))
    np.testing.assert_array_equal(np.sort(order), np.arange(2500))
    sizes = [la.splu(on("cpu", m), permc_spec="NATURAL").nnz for m in (matrix[:, order], matrix)]
    assert sizes[0] < 0.6 * sizes[1]


def test_pivots_ignore_the_scale_of_rows(rng):
    matrix = sp.diags_array(10.0 ** rng.integers(-40, 40, 150)) @ shuffled_rows(rng)
    x = draw(rng, 150)
    assert_near(la.splu(on("cpu", matrix), **any_order()).solve(pl.asarray(matrix @ x)), x, 1e-12)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("unit_diagonal", [True, False])
def test_solve_triangular_reads_one_triangle(lower, unit_diagonal, device, tensor, rng):
    # Its levels are wide and narrow, and its rows empty and long.
    noise = power_law(3000, 12_000, rng)
    matrix = sp.csr_array((noise + noise.T) / 100 + sp.diags_array(1 + rng.random(3000)))
    read = sp.csr_array(sp.tril(matrix) if lower else sp.triu(matrix))
    b = draw(rng, (3000, 5), is_complex=lower)
    x = pl.sparse.linalg.solve_triangular(
        on(device, scrambled(matrix, rng)), tensor(b), lower, unit_diagonal=unit_diagonal
    )
    expected = scipy.sparse.linalg.spsolve_triangular(read, b, lower, unit_diagonal=unit_diagonal)
    assert_near(x, expected, accuracy(device))


def test_a_chain_of_many_levels(device):
    n = 70_000
    a = on(device, sp.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(n, n)))
    assert_equal(la.solve_triangular(a, pl.ones(n, device=device)), np.arange(1, n + 1))


@pytest.mark.parametrize("shape", [(90, 40), (40, 90), (50, 50)], ids=str)
@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
def test_least_squares_match_numpy(shape, is_complex, device, tensor, rng):
    dense = draw(rng, shape, is_complex) * (rng.random(shape) < 0.06) + 4 * np.eye(*shape)
    qr = pl.sparse.linalg.spqr(on(device, scrambled(sp.coo_array(dense), rng)), **any_order())
    assert isinstance(qr, pl.sparse.linalg.SparseQR)
    assert (qr.shape, qr.rank) == (shape, min(shape))
    b, c = draw(rng, (shape[0], 2)), draw(rng, shape[1])
    assert_near(qr.solve(tensor(b)), np.linalg.pinv(dense) @ b, accuracy(device))
    assert_near(qr.solve(tensor(c), "T"), np.linalg.pinv(dense.T) @ c, accuracy(device))


@pytest.mark.parametrize("kind", ["empty_rows", "unsorted_duplicates", "nothing_stored", "no_rows"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_least_squares_of_any_rank(kind, is_transposed, rng):
    matrix = sp.csr_array(KINDS[kind](rng))
    matrix = sp.hstack([matrix, matrix[:, 1:3] * 3], format="csr")
    matrix = sp.vstack([matrix, matrix[:2] / 7], format="csr")
    dense = matrix.T.toarray() if is_transposed else matrix.toarray()
    qr, b = la.spqr(on("cpu", sp.csr_array(dense)), **any_order()), draw(rng, len(dense))
    best, _, rank, _ = np.linalg.lstsq(dense, b)
    x = host(qr.solve(pl.asarray(b)))
    assert qr.rank == rank >= np.count_nonzero(x)
    np.testing.assert_allclose(dense @ x, dense @ best, atol=1e-9)


def test_least_squares_do_not_square_the_condition(rng):
    u, v = (np.linalg.qr(draw(rng, shape))[0] for shape in [(60, 20), (20, 20)])
    dense, x = u * np.logspace(0, -10, 20) @ v, draw(rng, 20)
    qr = la.spqr(on("cpu", sp.csr_array(dense)), **any_order())
    assert_near(qr.solve(pl.asarray(dense @ x)), x, 1e10 * np.finfo(float).eps)


def incomplete_product(dense, level):
    """L @ U of the textbook's ILU(k)."""
    a, levels = dense.copy(), np.where(dense != 0, 0, np.inf)
    for k in range(len(a)):
        levels[k, levels[k] > level] = levels[levels[:, k] > level, k] = np.inf
        rest = np.s_[k + 1 :]
        levels[rest, rest] = np.minimum(
            levels[rest, rest], levels[rest, k, None] + levels[k, rest] + 1
        )
    for k in range(len(a)):
        rest = np.s_[k + 1 :]
        a[rest, k] /= a[k, k]
        a[rest, rest] -= np.outer(a[rest, k], a[k, rest]) * (levels[rest, rest] <= level)
    return (np.tril(a, -1) + np.eye(len(a))) @ np.triu(a)


@pytest.mark.parametrize("level", [0, 1, 3])
def test_incomplete_factors_are_the_textbooks(level, device, tensor, rng):
    b = draw(rng, 49)
    for factor, matrix in [
        (pl.sparse.linalg.ilu, convection_diffusion(7)),
        (pl.sparse.linalg.ic, twisted(poisson(7), rng)),
    ]:
        inverse = factor(on(device, scrambled(matrix, rng)), level, shift=0.5)
        product = incomplete_product(matrix.toarray() + np.eye(49) / 2, level)
        assert_near(inverse @ tensor(b), np.linalg.solve(product, b), accuracy(device))


def test_small_entries_are_dropped():
    a = on("cpu", poisson(15))
    sizes = [la.ilu(a, 99, drop_tol).nnz for drop_tol in (0, 1e-3, 1e-2, 1)]
    assert sizes[0] > sizes[1] > sizes[2] > sizes[3] == 225


def test_jacobi_divides_by_the_diagonal(device, tensor):
    inverse = pl.sparse.linalg.jacobi_preconditioner(on(device, poisson(2)))
    assert isinstance(inverse, pl.sparse.linalg.Inverse)
    assert_equal(inverse(tensor([4.0, 8, 2, 0])), [1, 2, 0.5, 0])


def test_a_cycle_is_definite_and_has_its_adjoint(device, tensor):
    identity = tensor(np.eye(100))
    cycle = host(pl.sparse.linalg.amg(on(device, poisson(10)), max_coarse=2) @ identity)
    np.testing.assert_allclose(cycle, cycle.T, atol=accuracy(device))
    spectrum = np.linalg.eigvals(cycle @ poisson(10).toarray())
    assert 0.6 < spectrum.real.min() < spectrum.real.max() < 1.001
    inverse = la.amg(on(device, convection_diffusion(10) * (2 + 1j)), max_coarse=5)
    assert_near(inverse.solve(identity, "H"), host(inverse @ identity).conj().T, accuracy(device))


def test_multigrid_does_not_slow_down_as_the_grid_grows():
    counts, densities = [], []
    for n in (50, 300):
        a = on("cpu", poisson(n))
        inverse = la.amg(a)
        counts.append(la.cg(a, pl.ones(n * n), M=inverse, rtol=1e-8).iterations)
        densities.append(inverse.nnz / a.nnz)
    assert counts[1] <= counts[0] + 2 <= 14
    assert densities[1] < 1.1 * densities[0]


def anisotropic(n):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    return sp.kronsum(line, line / 1000)


@pytest.mark.parametrize(
    "make",
    [
        lambda _: anisotropic(70),
        lambda _: -poisson(70),
        lambda _: convection_diffusion(70, 200.0),
        lambda rng: laplacian(5000, rng) + sp.eye_array(5000) / 1000,
        lambda rng: sp.diags_array(1 + rng.random(5000)),
    ],
    ids=["anisotropic", "negative", "convection", "power_law", "diagonal"],
)
def test_multigrid_on_other_matrices(make, rng):
    a = on("cpu", sp.csr_array(make(rng)))
    inverse = la.amg(a)
    assert inverse.nnz < 4 * a.nnz
    assert la.gmres(
        a, pl.asarray(draw(rng, a.shape[0])), M=inverse, rtol=1e-8, maxiter=25
    ).converged


FACTORIZATIONS = {
    "splu": lambda a: la.splu(a, **any_order()),
    "spqr": lambda a: la.spqr(a, **any_order()),
    "ilu": la.ilu,
    "ic": la.ic,
    "amg": lambda a: la.amg(a, max_coarse=5),
    "jacobi_preconditioner": la.jacobi_preconditioner,
}


@pytest.mark.parametrize("name", FACTORIZATIONS)
def test_refactor(name, device, tensor, rng):
    a, b = on(device, poisson(6)), tensor(draw(rng, 36))
    # Multigrid keeps its aggregates, which a fresh start would find again only for a multiple.
    change = poisson(6) if name == "amg" else sp.diags_array(rng.random(36))
    other = on(device, scrambled(poisson(6) + change, rng))
    inverse = FACTORIZATIONS[name](a)
    first = host(inverse.solve(b))
    a.values[...] = 0
    with pytest.raises(ValueError, match=f"{name}: refactor needs the pattern"):
        inverse.refactor(pl.sparse.from_diagonal(b))
    with pytest.raises(LinAlgError, match="not finite"):
        inverse.refactor(other * np.inf)
    assert_equal(inverse.solve(b), first)
    assert inverse.refactor(other) is inverse
    assert_near(inverse.solve(b), host(FACTORIZATIONS[name](other).solve(b)), accuracy(device))


def test_refactoring_chooses_new_pivots():
    a = pl.sparse.from_dense(pl.asarray([[2.0, 1], [1, 2]]))
    lu = la.splu(a, **any_order()).refactor(a.with_values(pl.asarray([0.0, 1, 1, 1e-20])))
    assert_close(lu.solve(pl.asarray([1.0, 2])), [2, 1])


@pytest.mark.parametrize("name", FACTORIZATIONS)
def test_solving_compiles(name, device, tensor, rng):
    inverse, b = FACTORIZATIONS[name](on(device, poisson(5))), tensor(draw(rng, (2, 25)))

    def solve(x):
        return inverse.solve(x.T * 2, "H")

    compiled = pl.compile(solve)
    for _ in range(3):
        assert_near(compiled(b), host(solve(b)), accuracy(device))


@pytest.mark.parametrize("name", FACTORIZATIONS)
def test_nothing_to_solve(name):
    assert FACTORIZATIONS[name](on("cpu", sp.csr_array((0, 0)))).solve(pl.ones(0)).shape == (0,)
    assert FACTORIZATIONS[name](on("cpu", poisson(3))).solve(pl.ones((9, 0))).shape == (9, 0)


@pytest.mark.parametrize("kind", KINDS)
def test_matchings_are_as_large_as_scipys(kind, rng):
    require_suitesparse()
    matrix = KINDS[kind](rng)
    a, pattern = on("cpu", matrix), sp.csr_array(matrix)
    rows = host(pl.sparse.linalg.maximum_transversal(a))
    (columns,) = np.nonzero(rows >= 0)
    rank = scipy.sparse.csgraph.structural_rank(pattern) if pattern.nnz else 0
    assert pl.sparse.linalg.structural_rank(a) == len(columns) == len(set(rows[columns])) == rank
    assert pattern.toarray()[rows[columns], columns].all()


def test_without_suitesparse(tmp_path):
    program = (
        "import plait as pl; a = pl.sparse.from_diagonal(pl.ones(2));"
        "print(pl.sparse.linalg.splu(a, permc_spec='NATURAL').nnz); pl.sparse.linalg.splu(a)"
    )
    result = processes.python("-c", program, PLAIT_SUITESPARSE=str(tmp_path))
    assert result.stdout == "2\n"
    assert "ValueError: splu: needs SuiteSparse's libamd" in result.stderr


def matrix_of(rows):
    return pl.sparse.from_dense(pl.asarray(rows, dtype=pl.float32))


@pytest.mark.parametrize(
    ("call", "rows", "message"),
    [
        (FACTORIZATIONS["splu"], [[1, 2], [2, 4]], "splu: the matrix is singular"),
        (FACTORIZATIONS["splu"], [[1, 2], [0, 0]], "splu: the matrix is singular"),
        (FACTORIZATIONS["splu"], [[3e38, 3e38], [-3e38, 3e38]], "outside the range of float32"),
        (FACTORIZATIONS["splu"], [[1, 2]], r"must be square, but is \[1, 2\]"),
        (lambda a: la.splu(a, permc_spec="best"), [[1]], "permc_spec must be"),
        (lambda a: la.splu(a, diag_pivot_thresh=2), [[1]], "must be from 0 to 1"),
        (la.ilu, [[0, 1], [1, 1]], "ilu: the pivot in row 0 is 0; a larger shift"),
        (la.ic, [[1, 2], [2, 1]], "ic: the pivot in row 1 is -3"),
        (la.ic, [[1, 0], [2, 9]], "must be Hermitian"),
        (lambda a: la.ic(a, -1), [[1]], "level must be"),
        (la.amg, [[1, 1], [1, 0]], "amg: the diagonal is zero in row 1"),
        (lambda a: la.solve_triangular(a, pl.ones(2)), [[1, 0], [1, 0]], "zero in row 1"),
        (lambda a: la.ilu(a).solve(pl.ones(2)), [[1]], "a row for each equation"),
        (lambda a: la.ilu(a).solve(pl.ones(1), "X"), [[1]], "trans must be"),
    ],
)
def test_errors(call, rows, message):
    with pytest.raises(ValueError, match=message):
        call(matrix_of(rows))
