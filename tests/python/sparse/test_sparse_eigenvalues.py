import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import plait as pl
from support import assert_close, host, widened
from support.solver_checks import (
    accuracy,
    draw,
    laplacian,
    on,
    require_suitesparse,
    scrambled,
    twisted,
)
from support.sparse_matrices import KINDS, convection_diffusion, poisson

la = pl.sparse.linalg
SCORES = {
    "LM": np.abs,
    "LA": np.real,
    "LR": np.real,
    "LI": lambda values: np.abs(values.imag),
    "SM": lambda values: -np.abs(values),
    "SA": lambda values: -values.real,
    "SR": lambda values: -values.real,
}


def best(values, k, score):
    return values[np.argsort(-score(values))[:k]]


def check_pairs(matrix, values, vectors, tolerance):
    values, vectors = widened(host(values)), widened(host(vectors))
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=tolerance)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=0), 1, atol=tolerance)


def check_hermitian(matrix, found, expected, tolerance):
    values, vectors = found
    assert_close(values, np.sort(expected), rtol=0, atol=tolerance)
    check_pairs(matrix, values, vectors, tolerance)
    assert_close(pl.conj(vectors).T @ vectors, np.eye(len(expected)), rtol=0, atol=tolerance)


@pytest.mark.parametrize("which", ["LM", "SM", "LA", "SA"])
def test_eigsh_finds_repeated_eigenvalues(which, rng):
    matrix = poisson(14) - 0.3 * sp.eye_array(196)
    expected = best(np.linalg.eigvalsh(matrix.toarray()), 6, SCORES[which])
    found = pl.sparse.linalg.eigsh(on("cpu", scrambled(matrix, rng)), which=which)
    check_hermitian(matrix, found, expected, 1e-12)


@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
def test_on_each_device(is_complex, device, rng):
    matrix = twisted(poisson(6), rng) if is_complex else poisson(6)
    tolerance = accuracy(device)
    expected = np.linalg.eigvalsh(matrix.toarray())[-3:]
    a = on(device, matrix)
    check_hermitian(matrix, la.eigsh(a, 3), expected, tolerance)
    assert_close(la.svds(a, 3)[1], expected, rtol=tolerance)
    values, vectors = la.eigs(a, 3)
    assert values.device == vectors.device == device
    assert_close(values, expected[::-1], rtol=tolerance)
    check_pairs(matrix, values, vectors, tolerance)


def test_a_graphs_components_and_hubs(rng):
    matrix = laplacian(200, rng)
    exact = np.linalg.eigvalsh(matrix.toarray())
    check_hermitian(matrix, la.eigsh(on("cpu", matrix), 4), exact[-4:], 1e-11)
    grids = sp.block_diag([poisson(5) - sp.diags_array(poisson(5).sum(axis=1))] * 4, format="csr")
    exact = np.linalg.eigvalsh(grids.toarray())
    check_hermitian(grids, la.eigsh(on("cpu", grids), 5, which="SA"), exact[:5], 1e-12)


@pytest.mark.parametrize(
    "diagonal", [np.ones(50), np.zeros(50), np.r_[2.0, np.zeros(49)], np.arange(3.0)], ids=len
)
def test_spaces_that_are_soon_exhausted(diagonal):
    matrix = sp.diags_array(diagonal, format="csr")
    check_hermitian(matrix, la.eigsh(on("cpu", matrix), 3), np.sort(diagonal)[-3:], 1e-14)
    check_pairs(matrix, *la.eigs(on("cpu", matrix), 3), 1e-14)


@pytest.mark.parametrize("which", ["LM", "LR", "SR", "LI"])
@pytest.mark.parametrize("k", [1, 5])
def test_eigs_matches_dense_eigenvalues(which, k, rng):
    noise = sp.random_array((120, 120), density=0.05, rng=rng, data_sampler=rng.standard_normal)
    for matrix in [noise, convection_diffusion(10, 3.0)][: 1 if which == "LI" else 2]:
        values, vectors = pl.sparse.linalg.eigs(on("cpu", matrix), k, which=which, ncv=30)
        expected = best(np.linalg.eigvals(matrix.toarray()), k, SCORES[which])
        np.testing.assert_allclose(SCORES[which](host(values)), SCORES[which](expected), atol=1e-10)
        check_pairs(matrix, values, vectors, 1e-11)


def test_sigma_finds_inner_eigenvalues():
    require_suitesparse()
    matrix = poisson(15)
    exact = best(np.linalg.eigvalsh(matrix.toarray()), 5, lambda values: -abs(values - 2.1))
    check_hermitian(matrix, la.eigsh(on("cpu", matrix), 5, sigma=2.1), exact, 1e-10)
    assert_close(la.eigs(on("cpu", matrix), 5, sigma=2.1)[0], exact, rtol=1e-10)


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
def test_sigma_may_be_an_eigenvalue(dtype, rng):
    require_suitesparse()
    weights = sp.triu(poisson(12), 1).multiply(-rng.random((144, 144)))
    graph = sp.csr_array(sp.diags_array((weights + weights.T).sum(axis=1)) - weights - weights.T)
    for matrix in (graph, sp.diags_array(np.arange(60.0) / 8, format="csr")):
        found = la.eigsh(on("cpu", matrix).astype(dtype), 4, sigma=0)
        exact = np.linalg.eigvalsh(matrix.toarray())[:4]
        check_hermitian(matrix, found, exact, 4 * pl.finfo(dtype).eps ** (2 / 3))


def test_real_matrices_have_real_eigenvalues_and_conjugates(rng):
    values = host(la.eigs(pl.asarray(draw(rng, (30, 30))), 30)[0])
    np.testing.assert_array_equal(np.sort(values), np.sort(values.conj()))


@pytest.mark.parametrize("kind", ["convection_diffusion", "empty_rows", "unsorted_duplicates"])
def test_svds_matches_dense_singular_values(kind, rng):
    matrix = KINDS[kind](rng) * (1j if kind == "unsorted_duplicates" else 1)
    exact = np.linalg.svd(matrix.toarray(), compute_uv=False)
    for a in (matrix, matrix.T):
        u, s, vh = map(host, pl.sparse.linalg.svds(on("cpu", a), 4))
        np.testing.assert_allclose(s, exact[3::-1], rtol=1e-12)
        np.testing.assert_allclose(a @ vh.conj().T, u * s, atol=1e-11)
        np.testing.assert_allclose(u.conj().T @ a, s[:, None] * vh, atol=1e-11)


def test_the_smallest_singular_values_may_be_zero(rng):
    dense = draw(rng, (30, 8))
    dense[:, :2] = 0
    u, s, _ = la.svds(pl.asarray(dense), 3, which="SM")
    assert_close(s, np.linalg.svd(dense, compute_uv=False)[:-4:-1], atol=1e-13)
    assert_close(u.T @ u, np.eye(3), atol=1e-14)


def test_functions(rng):
    dense = pl.asarray(draw(rng, (40, 25)))
    exact = host(pl.linalg.svdvals(dense))[1::-1]
    operator = la.LinearOperator((40, 25), lambda x: dense @ x, dtype=pl.float64)
    assert_close(operator.rmatvec(operator @ dense[0]), host(dense @ dense[0] @ dense), rtol=1e-12)
    assert_close(la.svds(operator, 2)[1], exact, rtol=1e-12)
    assert_close(la.eigsh(lambda x: dense @ x @ dense, 2, v0=pl.ones(25))[0], exact**2, rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: la.eigsh(a, 101), "k must be from 1 to 100"),
        (lambda a: la.eigsh(a, which="LR"), "which must be LM, SM, LA or SA"),
        (lambda a: la.eigsh(a, which="SA", maxiter=1), "eigsh: did not converge in 1 restarts"),
        (lambda a: la.eigsh(pl.triu(a.to_dense())), "eigsh: A must be Hermitian"),
        (lambda a: la.eigs(a * np.nan), "eigs: A or v0 is not finite"),
        (lambda a: la.eigs(a, v0=pl.ones(3)), "as long as v0"),
        (lambda a: la.eigs(pl.ones((3, 4)), 1), "must be square"),
        (lambda a: la.svds(lambda x: x), "a function of unknown size"),
        (lambda a: la.eigsh(lambda x: x, v0=pl.ones(9), sigma=2), "sigma is only for matrices"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(on("cpu", poisson(10)))


@pytest.mark.float64
@pytest.mark.parametrize("n", [500, 1000])
def test_the_default_tolerance_is_reached_in_a_tight_cluster(n, device):
    line = sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))
    a = pl.sparse.from_scipy(line, device=device)
    expected = -2 - 2 * np.cos(np.arange(1, 5) * np.pi / (n + 1))
    assert_close(la.eigsh(a, 4)[0], expected, 1e-12)
    assert_close(la.eigs(a, 4)[0], expected, 1e-12)
    assert_close(la.svds(a, 4)[1], -expected[::-1], 1e-12)


@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_singular_values_whose_squares_leave_the_range(scale, tensor):
    values = tensor(np.arange(1, 31) * scale, pl.float32, grad=True)
    s = la.svds(pl.sparse.from_diagonal(values), 2)[1]
    assert_close(s, [29 * scale, 30 * scale], 1e-5)
    s.sum().backward()
    assert_close(values.grad, [0] * 28 + [1, 1], atol=1e-4)


def stiffness_and_mass(n, rng):
    """Of linear elements on an uneven mesh."""
    h = rng.uniform(0.5, 1.5, n + 1)
    stiffness = sp.diags_array(
        [-1 / h[1:-1], 1 / h[:-1] + 1 / h[1:], -1 / h[1:-1]], offsets=[-1, 0, 1]
    )
    return stiffness, sp.diags_array(
        [h[1:-1], 2 * (h[:-1] + h[1:]), h[1:-1]], offsets=[-1, 0, 1]
    ) / 6


@pytest.mark.parametrize("sigma", [None, 0.0])
def test_eigsh_solves_the_generalized_problem(sigma, device, rng):
    require_suitesparse()
    a, m = stiffness_and_mass(30, rng)
    given, mass = (pl.sparse.from_scipy(x.tocsr(), dtype=pl.float32, device=device) for x in (a, m))
    values, vectors = map(host, la.eigsh(given, 3, sigma=sigma, M=mass))
    every = scipy.linalg.eigvalsh(a.toarray(), m.toarray())
    np.testing.assert_allclose(values, every[-3:] if sigma is None else every[:3], rtol=1e-4)
    np.testing.assert_allclose(a @ vectors, m @ vectors * values, atol=1e-4)
    np.testing.assert_allclose(vectors.T @ m @ vectors, np.eye(3), atol=1e-5)


@pytest.mark.parametrize("search", [la.eigsh, la.eigs])
@pytest.mark.parametrize("scale", [1, 1e-6])
def test_generalized_eigenpairs_have_the_dense_gradients(search, scale, rng):
    require_suitesparse()
    a, m = (pl.asarray(x.toarray()) for x in stiffness_and_mass(30, rng))

    def gradients(solve):
        def f(a, m):
            values, vectors = solve((a + a.T) / 2, (m + m.T) * (scale / 2))
            return (pl.real(values).sum() + (abs(vectors) ** 2).sum(axis=1) @ a[3]) * scale

        return pl.vjp(f, a, m)[1](pl.ones((), dtype=pl.float64))

    found = gradients(lambda a, m: search(a, 2, M=m))
    expected = gradients(lambda a, m: [x[..., -2:] for x in pl.linalg.eigh(a, m)])
    for x, y in zip(found, expected, strict=True):
        assert_close(x, y, rtol=0, atol=1e-7)


def test_a_mass_matrix_is_checked():
    require_suitesparse()
    a = pl.eye(2)
    for m, message in [
        (pl.asarray([[1.0, 2], [2, 1]]), "not positive definite"),
        (pl.asarray([[0.0, 1], [1, 0]]), "not positive definite"),
        (pl.asarray([[1.0, 0.5], [0, 1]]), "M must be Hermitian"),
        (pl.eye(3), r"M is \[3, 3\]"),
        (lambda x: x, "M must be a matrix"),
    ]:
        with pytest.raises(ValueError, match=message):
            la.eigsh(a, 1, M=m)
