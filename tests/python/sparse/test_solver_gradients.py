"""Derivatives of sparse solutions, against those of the dense functions."""

import threading

import numpy as np
import pytest
import scipy.sparse as sp

import plait as pl
from support import assert_close, host, widened
from support.solver_checks import accuracy, any_order, assert_near, draw, on, scrambled, twisted
from support.sparse_matrices import convection_diffusion, poisson

la = pl.sparse.linalg


def compare(f, dense_f, point, rng, tolerance):
    """Both modes of a real loss, and both ways to its Hessian's product."""
    direction = [pl.asarray(draw(rng, x.shape), dtype=x.dtype, device=x.device) for x in point]
    positions = tuple(range(len(point)))

    def derivatives(g):
        def loss(*inputs):
            return pl.sum(pl.abs(g(*inputs) + 0.5) ** 3)

        def slope(*inputs):
            return pl.jvp(loss, inputs, direction)[1]

        first = [*pl.grad(loss, positions)(*point), slope(*point)]
        return [*first, *pl.hvp(loss, point, direction), *pl.grad(slope, positions)(*point)]

    for actual, expected in zip(derivatives(f), derivatives(dense_f), strict=True):
        assert_near(actual, widened(host(expected)), tolerance)


def iterated(name, **options):
    return lambda a, b: getattr(la, name)(a, b, rtol=accuracy(b.device) / 10, **options).x


SOLVES = {
    **{name: iterated(name) for name in ["cg", "minres", "bicgstab", "cgs", "qmr", "gmres", "sor"]},
    "lgmres": iterated("lgmres", restart=3),
    "ilu": lambda a, b: iterated("bicgstab", M=la.ilu(a))(a, b),
    "function": lambda a, b: iterated("gmres")(lambda x: a @ x, b),
    "spsolve": lambda a, b: la.spsolve(a, b, **any_order()),
    "splu": lambda a, b: la.splu(a.T, **any_order()).solve(b[:, None], "T")[:, 0],
    "spqr": lambda a, b: la.spqr(a, **any_order()).solve(b),
}


def check_solve(name, is_complex, device, tensor, rng):
    matrix = poisson(3) if name in ("cg", "minres") else convection_diffusion(3, 2.0)
    a = on(device, scrambled(twisted(matrix, rng) if is_complex else matrix, rng))
    compare(
        lambda values, b: SOLVES[name](a.with_values(values), b),
        lambda values, b: pl.linalg.solve(a.with_values(values).to_dense(), b),
        [a.values, tensor(draw(rng, 9, is_complex))],
        rng,
        10 * accuracy(device),
    )


@pytest.mark.parametrize("name", SOLVES)
@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
def test_solves(name, is_complex, rng):
    check_solve(name, is_complex, "cpu", pl.asarray, rng)


@pytest.mark.parametrize("name", ["cg", "function", "spsolve"])
def test_solves_on_each_device(name, device, tensor, rng):
    check_solve(name, False, device, tensor, rng)


@pytest.mark.parametrize("shape", [(7, 4), (4, 7)], ids=str)
def test_least_squares(shape, rng):
    a = on("cpu", sp.csr_array(draw(rng, shape, is_complex=True)))
    compare(
        lambda values, b: la.spqr(a.with_values(values), **any_order()).solve(b),
        lambda values, b: pl.linalg.pinv(a.with_values(values).to_dense()) @ b,
        [a.values, pl.asarray(draw(rng, (shape[0], 2)))],
        rng,
        1e-11,
    )


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("unit", [True, False])
def test_triangles(lower, unit, rng):
    a, options = on("cpu", convection_diffusion(3, 2.0)), {"lower": lower, "unit_diagonal": unit}
    compare(
        lambda values, b: la.solve_triangular(a.with_values(values), b, **options),
        lambda values, b: pl.linalg.solve_triangular(
            a.with_values(values).to_dense(), b, **options
        ),
        [a.values, pl.asarray(draw(rng, (9, 2)))],
        rng,
        1e-12,
    )


@pytest.mark.parametrize("make", [la.ilu, lambda a: la.amg(a, max_coarse=2)], ids=["ilu", "amg"])
def test_a_preconditioner_is_linear_in_b(make, rng):
    inverse = make(on("cpu", convection_diffusion(4)))
    dense = inverse @ pl.eye(16)
    compare(inverse, lambda b: dense @ b, [pl.asarray(draw(rng, 16))], rng, 1e-12)


def test_an_operator_may_capture_anything(rng):
    a = on("cpu", poisson(4))

    def solve(weights, shift):
        scale = pl.exp(weights)[::-1]  # It is a view, and b as well.
        return la.cg(lambda x: a @ x + (scale + shift * shift) * x, scale, rtol=1e-12).x

    def dense(weights, shift):
        scale = pl.exp(weights)[::-1]
        return pl.linalg.solve(a.to_dense() + pl.diag(scale + shift * shift), scale)

    compare(solve, dense, [pl.asarray(draw(rng, shape)) for shape in (16, ())], rng, 1e-9)


def test_factors_serve_many_backward_passes_and_outlive_a_refactor():
    values = pl.asarray([2.0, 4.0])
    values.requires_grad = True
    a = pl.sparse.from_diagonal(values)
    lu = la.splu(a, **any_order())
    losses = [lu.solve(pl.ones(2)).sum() for _ in range(2)]
    with pl.no_grad():
        values *= 3
    lu.refactor(a)
    for loss in losses:
        loss.backward()
    assert_close(values.grad, [-2 / 4, -2 / 16])


def test_a_gradient_is_right_or_refused():
    a, weight = on("cpu", poisson(5)), pl.ones(25, dtype=pl.float64)
    weight.requires_grad = True
    with pytest.raises(ValueError, match=r"cg: x has no gradient.*\(maxiter\)"):
        la.cg(a, weight, maxiter=2).x.sum().backward()

    x = la.cg(a, weight).x
    a.values[...] *= 2
    with pytest.raises(ValueError, match="has been written since"):
        x.sum().backward()

    shift = weight * 2
    x = la.cg(lambda v: a @ v + shift * v, pl.ones(25)).x
    shift = weight * 3
    with pytest.raises(ValueError, match="used other tensors"):
        x.sum().backward()

    x = la.gmres(lambda v: pl.asarray(poisson(5) @ host(v.detach())), weight).x
    with pytest.raises(ValueError, match="the equations of a derivative were not solved"):
        x.sum().backward()

    (la.cg(a, weight).x.sum() * np.nan).backward()
    assert np.isnan(host(weight.grad)).all()


def test_a_long_chain_of_solves_is_freed_without_recursion():
    def chain():
        x = pl.ones(1)
        x.requires_grad = True
        a = pl.sparse.from_diagonal(x)
        for _ in range(3000):
            x = la.cg(a.with_values(x), x).x
        lasts.append(x.item())

    lasts, usual = [], threading.stack_size(2**18)
    thread = threading.Thread(target=chain)
    thread.start()
    threading.stack_size(usual)
    thread.join()
    assert lasts == [1]


def with_projectors(values, vectors):
    """What does not depend on the phases of the vectors."""
    return pl.concat([values[None], pl.abs(vectors) ** 2])


@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
def test_eigenpairs(is_complex, rng):
    point = [pl.asarray(draw(rng, (7, 7), is_complex))]

    def hermitian(x):
        return x + pl.conj(x).T

    def dense_eigsh(x):
        values, vectors = pl.linalg.eigh(hermitian(x))
        return with_projectors(values[:2], vectors[:, :2])

    def dense_eigs(x):
        values, vectors = pl.linalg.eig(x)
        order = pl.argsort(-pl.abs(values))[:2]
        return with_projectors(values[order], vectors[:, order])

    def dense_svds(x):
        u, s, vh = pl.linalg.svd(x[:5], full_matrices=False)
        return with_projectors(s, pl.concat([u, vh.T]))[:, 1::-1]

    def svds(x):
        u, s, vh = la.svds(pl.sparse.from_dense(x[:5]), 2)
        return with_projectors(s, pl.concat([u, vh.T]))

    def eigsh(x):
        return with_projectors(*la.eigsh(pl.sparse.from_dense(hermitian(x)), 2, which="SA"))

    compare(eigsh, dense_eigsh, point, rng, 1e-8)
    compare(lambda x: with_projectors(*la.eigs(x, 2)), dense_eigs, point, rng, 1e-8)
    compare(svds, dense_svds, point, rng, 1e-8)


def test_repeated_eigenvalues_have_a_gradient(device):
    a = on(device, poisson(5))
    for f in (lambda m: la.eigsh(m, 3)[0], lambda m: la.svds(m, 3)[1]):
        gradient = pl.grad(lambda values, f=f: f(a.with_values(values)).sum())(a.values)
        vectors = np.linalg.eigh(poisson(5).toarray())[1][:, -3:]
        expected = (vectors @ vectors.T)[host(a.rows), host(a.cols)]
        assert_near(gradient, expected, accuracy(device))
