import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

import plait as pl
from support import assert_equal, host, widened
from support.solver_checks import (
    accuracy,
    any_order,
    assert_near,
    draw,
    laplacian,
    on,
    scrambled,
    twisted,
)
from support.sparse_matrices import convection_diffusion, poisson

la = pl.sparse.linalg
HERMITIAN = [pl.sparse.linalg.cg, pl.sparse.linalg.minres]
GENERAL = [
    pl.sparse.linalg.bicgstab,
    pl.sparse.linalg.cgs,
    pl.sparse.linalg.qmr,
    pl.sparse.linalg.gmres,
    pl.sparse.linalg.lgmres,
    pl.sparse.linalg.adaptive_gmres,
]
STATIONARY = [pl.sparse.linalg.jacobi, pl.sparse.linalg.sor]
SOLVERS = HERMITIAN + GENERAL + STATIONARY


def each(solvers):
    return pytest.mark.parametrize("solve", solvers, ids=lambda solve: solve.__name__)


def model(solve, n):
    return poisson(n) if solve in HERMITIAN else convection_diffusion(n)


def check(result, matrix, b, rtol):
    assert isinstance(result, pl.sparse.linalg.SolveResult)
    assert (result.converged, result.reason) == (True, "converged")
    assert result.residual <= rtol * np.linalg.norm(b)
    rounding = pl.finfo(result.x.dtype).eps * np.linalg.norm(abs(matrix) @ abs(host(result.x)))
    residual = np.linalg.norm(b - matrix @ widened(host(result.x)))
    assert result.residual == pytest.approx(residual, abs=2 * rounding)
    assert len(result.history) == result.iterations


@each(SOLVERS)
@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
def test_solutions_match_scipy(solve, is_complex, device, tensor, rng):
    matrix = twisted(model(solve, 6), rng) if is_complex else model(solve, 6)
    b, rtol = draw(rng, 36, is_complex), accuracy(device)
    result = solve(on(device, scrambled(matrix, rng)), tensor(b), rtol=rtol)
    check(result, matrix, b, rtol)
    assert result.x.device == device
    assert_near(result.x, scipy.sparse.linalg.spsolve(matrix, b), 30 * rtol)


@each([la.cg, la.bicgstab, la.cgs, la.qmr, la.gmres])
def test_iterations_are_scipys(solve, rng):
    matrix, b, seen = model(solve, 24), draw(rng, 576), []
    extra = {"callback_type": "pr_norm"} if solve is la.gmres else {}
    getattr(scipy.sparse.linalg, solve.__name__)(matrix, b, callback=seen.append, **extra)
    assert solve(on("cpu", matrix), pl.asarray(b)).iterations == pytest.approx(len(seen), abs=2)


@each(HERMITIAN + GENERAL)
def test_a_singular_graph_with_empty_rows(solve, rng):
    matrix = laplacian(150, rng)
    assert (matrix.diagonal() == 0).any()
    b = matrix @ draw(rng, 150)
    a = on("cpu", matrix)
    for inverse in (None, la.amg(a, max_coarse=10)):
        check(solve(a, pl.asarray(b), rtol=1e-8, M=inverse, maxiter=5000), matrix, b, 1e-8)


def test_minres_solves_indefinite_systems(rng):
    matrix, b = poisson(10) - 1.3 * sp.eye_array(100), draw(rng, 100)
    for inverse in (None, la.ic(on("cpu", poisson(10)))):
        result = la.minres(on("cpu", matrix), pl.asarray(b), rtol=1e-9, M=inverse)
        check(result, matrix, b, 1e-9)
        assert result.history[-1] == pytest.approx(result.residual, rel=1e-2)


@each(SOLVERS)
def test_any_inverse_is_a_preconditioner(solve, rng):
    matrix = poisson(16)
    a, b = on("cpu", matrix), draw(rng, 256)
    counts = []
    for inverse in (
        la.jacobi_preconditioner(a),
        la.ilu(a),
        la.ic(a, 2),
        la.splu(a, **any_order()),
    ):
        result = solve(a, pl.asarray(b), M=inverse)
        check(result, matrix, b, 1e-5)
        counts.append(result.iterations)
    assert counts[0] > counts[1] > counts[2] > counts[3] == 1
    assert solve(a, pl.asarray(b), M=la.amg(a, max_coarse=10)).iterations < counts[1]


@each(SOLVERS)
def test_functions_and_dense_matrices(solve, rng):
    matrix, b = model(solve, 5), draw(rng, 25)
    dense = pl.asarray(matrix.toarray())
    diagonal = pl.asarray(matrix.diagonal())
    check(solve(dense, pl.asarray(b)), matrix, b, 1e-5)
    check(solve(lambda x: dense @ x, pl.asarray(b), M=lambda r: r / diagonal), matrix, b, 1e-5)
    opaque = pl.sparse.linalg.LinearOperator(
        (25, 25), lambda x: pl.asarray(matrix @ host(x)), lambda x: pl.asarray(matrix.T @ host(x))
    )
    check(solve(opaque, pl.asarray(b), M=pl.diag(1 / diagonal)), matrix, b, 1e-5)


@each(SOLVERS)
def test_guesses_limits_and_callbacks(solve, rng):
    matrix, b, guess = model(solve, 8), draw(rng, 64), draw(rng, 64)
    a, x0, seen = on("cpu", matrix), pl.asarray(guess, copy=True), []
    result = solve(a, pl.asarray(b), x0=x0, maxiter=4, callback=seen.append)
    assert (result.converged, result.reason, result.iterations) == (False, "maxiter", 4)
    assert_equal(seen[-1], host(result.x))
    assert_equal(x0, guess)
    lengths = [np.linalg.norm(b - matrix @ host(x)) for x in seen]
    np.testing.assert_allclose(result.history, lengths, rtol=1e-9)

    rough = solve(a, pl.asarray(b), rtol=0, atol=0.01)
    assert rough.converged
    assert 1e-5 < rough.residual <= 0.01
    again = solve(a, pl.asarray(b), x0=rough.x, atol=0.01)
    assert (again.converged, again.iterations) == (True, 0)
    assert not again.x.shares_storage_with(rough.x)


@each(SOLVERS)
def test_trivial_systems(solve, device):
    a = pl.sparse.from_diagonal(pl.ones(5, device=device))
    b = pl.arange(5, device=device)
    result = solve(a, b)
    assert (result.converged, result.iterations, result.x.dtype) == (True, 1, pl.float32)
    result = solve(a, b * 0, x0=b)
    assert (result.converged, result.iterations) == (True, 0)
    assert_equal(result.x, np.zeros(5))
    assert solve(pl.sparse.from_diagonal(b[:0]), b[:0]).converged


@each(SOLVERS)
def test_the_scale_of_b_does_not_matter(solve, rng):
    a, b = on("cpu", model(solve, 5)).astype(pl.float32), draw(rng, 25)
    for scale in (1e-30, 1e30):
        result = solve(a, pl.asarray(b * scale, dtype=pl.float32))
        check(result, model(solve, 5), b * scale, 1e-5)


@each(SOLVERS)
def test_a_tolerance_out_of_reach_stalls(solve, rng):
    a = on("cpu", model(solve, 6)).astype(pl.float32)
    result = solve(a, pl.asarray(draw(rng, 36), dtype=pl.float32), rtol=1e-12)
    assert (result.converged, result.reason) == (False, "stalled")
    assert 1e-9 < result.residual < 1e-5


@each(SOLVERS)
def test_nan_is_reported(solve, device, tensor):
    a, b = on(device, poisson(3)), tensor(np.arange(9.0))
    poisoned = a.with_values(pl.where(a.values < 0, np.nan, a.values))
    for result in (
        solve(a, b / 0),
        solve(a, b, x0=b / 0),
        solve(poisoned, b, M=lambda r: r),
        solve(a, b, M=lambda r: r * np.nan),
    ):
        assert (result.converged, result.reason) == (False, "not_finite")


@each([la.cg, la.bicgstab, la.cgs, la.qmr])
def test_a_breakdown_is_reported(solve, tensor):
    result = solve(tensor(np.array([[0.0, 1], [1, 0]])), tensor(np.array([1.0, 0])))
    assert (result.converged, result.reason, result.residual) == (False, "breakdown", 1)
    assert_equal(result.x, [0, 0])


@each(HERMITIAN + GENERAL)
def test_a_system_without_a_solution_does_not_converge(solve):
    result = solve(pl.diag(pl.asarray([1.0, 2, 0], dtype=pl.float64)), pl.ones(3))
    assert not result.converged
    assert result.residual >= 1
    assert np.isfinite(host(result.x)).all()


@each(STATIONARY)
def test_divergence_is_reported(solve):
    result = solve(pl.asarray([[1.0, 3], [3, 1]]), pl.ones(2))
    assert (result.converged, result.reason) == (False, "diverged")


def test_restarts_stall_where_longer_cycles_do_not():
    shift = pl.roll(pl.eye(30, dtype=pl.float64), 1, axis=0)
    b = shift[0]
    assert la.gmres(shift, b, restart=8).reason == "stalled"
    assert la.adaptive_gmres(shift, b, restart=8, max_restart=16).reason == "stalled"
    assert la.adaptive_gmres(shift, b, restart=8).converged


def test_own_options_speed_methods_up(rng):
    a, b = on("cpu", poisson(20)), pl.asarray(draw(rng, 400))
    assert la.lgmres(a, b, restart=5).iterations < la.gmres(a, b, restart=8).iterations / 1.5
    assert la.sor(a, b, omega=1.74).iterations < la.sor(a, b).iterations / 4


def test_relaxations_take_the_textbook_steps(rng):
    dense, b = convection_diffusion(4).toarray(), draw(rng, 16)
    diagonal = np.diag(np.diag(dense))
    for solve, part in [(la.jacobi, diagonal / 0.8), (la.sor, diagonal / 0.8 + np.tril(dense, -1))]:
        x = np.zeros(16)
        for _ in range(3):
            x += np.linalg.solve(part, b - dense @ x)
        assert_near(solve(pl.asarray(dense), pl.asarray(b), omega=0.8, maxiter=3).x, x, 1e-14)


def test_gmres_allows_a_preconditioner_that_varies(rng):
    matrix, b = convection_diffusion(10), draw(rng, 100)
    a = on("cpu", matrix)
    result = la.gmres(a, pl.asarray(b), M=lambda r: la.bicgstab(a, r, maxiter=4).x, rtol=1e-9)
    check(result, matrix, b, 1e-9)
    assert result.iterations < 10


@pytest.mark.parametrize("result", [None, [1.0] * 3], ids=["None", "list"])
def test_a_function_must_return_a_tensor(result):
    with pytest.raises(TypeError, match="the function must return a Tensor"):
        la.cg(lambda _: result, pl.ones(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda a, b: la.cg(a, b[1:]),
            r"cg: A must be square and as long as b.*\[9, 9\] and \[8\]",
        ),
        (lambda a, b: la.cg(a, b[:, None]), "b must be a vector"),
        (lambda a, b: la.qmr(a, b, M=pl.eye(3)), "qmr: M must be square"),
        (lambda a, b: la.cgs(a, b, x0=b[1:]), "x0 must be like b"),
        (lambda a, b: la.cg(lambda x: x[1:], b), r"A must give a vector of shape \[9\]"),
        (lambda a, b: la.cg(a, b, rtol=np.nan), "rtol must be a number of at least 0"),
        (lambda a, b: la.cg(a, b, maxiter=-1), "maxiter must be"),
        (lambda a, b: la.gmres(a, b, restart=0), "gmres: restart must be"),
        (lambda a, b: la.sor(a, b, omega=2), "omega must be between 0 and 2"),
        (lambda a, b: la.jacobi(lambda x: x, b), "pass the inverse of its diagonal as M"),
        (lambda a, b: la.jacobi(a * 0, b), "jacobi: the diagonal is zero in row 0"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(on("cpu", poisson(3)), pl.ones(9))


@pytest.mark.parametrize("scale", [1e25, 1e-25])
@pytest.mark.parametrize(
    "name", ["cg", "minres", "bicgstab", "cgs", "qmr", "gmres", "lgmres", "jacobi", "sor"]
)
def test_matrices_whose_squares_leave_the_range(name, scale, tensor):
    dense = 4 * np.eye(20) - np.eye(20, k=1) - np.eye(20, k=-1)
    x = np.arange(1.0, 21)
    a = pl.sparse.from_dense(tensor(dense * scale, pl.float32))
    result = getattr(pl.sparse.linalg, name)(a, tensor(dense @ x * scale, pl.float32))
    assert result.converged, result.reason
    np.testing.assert_allclose(result.x.tolist(), x, atol=5e-3)
