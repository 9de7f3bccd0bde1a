"""Linear algebra where no result exists, or where the plain formula would fail."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

import plait as pl
from plait import linalg
from support import assert_close, assert_equal, gradient, host


def finish(results):
    for x in results if isinstance(results, tuple) else [results]:
        host(x)


def spoiled(n, element):
    """Identity matrices, of which the fifth and sixth have another last element."""
    stack = np.tile(np.eye(n, dtype=np.float32), (2, 3, 1, 1))
    stack[1, 1:, -1, -1] = element
    return stack


REFUSING = "inv cholesky lu lu_factor eigh eigvalsh svd svdvals pinv matrix_rank polar cond eig "
REFUSING += "eigvals schur expm sqrtm logm signm"


@pytest.mark.parametrize("name", REFUSING.split())
def test_a_matrix_that_is_not_finite_is_named(name, tensor):
    for element in (np.nan, np.inf):
        with pytest.raises(pl.linalg.LinAlgError, match=f"^{name}: the matrix at batch entry 4 "):
            finish(getattr(linalg, name)(tensor(spoiled(3, element))))


@pytest.mark.parametrize("name", ["inv", "cholesky", "eigh", "svd"])
def test_a_large_matrix_that_is_not_finite(name, tensor):
    with pytest.raises(linalg.LinAlgError, match=f"^{name}: the matrix is not"):
        finish(getattr(linalg, name)(tensor(spoiled(66, np.nan)[1, 1])))


def test_singular_and_indefinite_matrices(tensor):
    a, b = tensor(spoiled(3, 0)), tensor([1.0, 2.0, 3.0])
    for call in (
        lambda: linalg.solve(a, b),
        lambda: linalg.solve_triangular(a, b),
        lambda: linalg.lu_solve(linalg.lu_factor(a), b),
        lambda: linalg.solve_banded((0, 0), linalg.diagonal(a)[..., None, :], b),
        lambda: linalg.matrix_power(a, -2),
        lambda: linalg.logm(a),
    ):
        with pytest.raises(linalg.LinAlgError, match="batch entry 4 is singular"):
            finish(call())
    for indefinite in ([[2.0, 3.0], [3.0, 1.0]], spoiled(70, -1)[1, 1]):
        with pytest.raises(ValueError, match=r"^cholesky: the matrix is not positive definite$"):
            finish(linalg.cholesky(tensor(indefinite)))
    assert_equal(linalg.det(a), [[1, 1, 1], [1, 0, 0]])
    assert [x.item() for x in linalg.slogdet(a[1, 1])] == [0, -np.inf]
    assert [linalg.cond(a[1, 1], p).item() for p in (None, 1, "nuc")] == [np.inf] * 3


def test_nan_propagates_where_nothing_is_refused(tensor):
    a = tensor([[1.0, np.nan], [0.0, 1.0]])
    for result in (linalg.det(a), linalg.qr(a).R[0, 1], linalg.matrix_norm(a), linalg.norm(a, 1)):
        assert np.isnan(result.item())


def test_wrong_arguments(tensor):
    square, oblong, vector = (
        tensor(np.eye(3, dtype="f")),
        tensor(np.ones((2, 3), "f")),
        tensor([1.0]),
    )
    for message, call in {
        "inv: needs square": lambda: linalg.inv(oblong),
        "svd: .* fewer than two": lambda: linalg.svd(vector),
        "solve: .* do not fit": lambda: linalg.solve(square, oblong),
        'qr: "r" is neither': lambda: linalg.qr(square, mode="r"),
        "matrix_norm: .* order 3": lambda: linalg.matrix_norm(square, ord=3),
        "norm: an order needs": lambda: linalg.norm(vector, "fro"),
        "solve_triangular: trans": lambda: linalg.solve_triangular(square, square, "X"),
        "solve_banded: .* no band": lambda: linalg.solve_banded((1, 1), oblong, square),
        "lu_solve: a pivot": lambda: linalg.lu_solve((square, tensor([0, 3, 2])), square),
        "cross: axis": lambda: linalg.cross(vector, vector),
        "polymul: coefficients": lambda: pl.polynomial.polymul(square, vector),
    }.items():
        with pytest.raises(ValueError, match=message):
            finish(call())


def test_extreme_scales(tensor):
    one = np.eye(3, dtype=np.float32)
    assert_close(linalg.inv(tensor(one * 1e-20)), one * 1e20)
    assert_close(linalg.det(tensor(np.diag(np.float32([1e30, 1e30, 1e-30, 1e-30])))), 1, 1e-4)
    for scale in (1e-30, 1e30):
        x = tensor([3 * scale, 4 * scale])
        assert_close(linalg.vector_norm(x), 5 * scale)
        assert_close(linalg.vector_norm(x, ord=3), 91 ** (1 / 3) * scale)
        assert_close(linalg.vector_norm(x, ord=-2), 2.4 * scale)
    assert linalg.vector_norm(tensor([np.inf, 1.0])).item() == np.inf
    assert linalg.vector_norm(tensor([0.0, 1.0]), ord=-1).item() == 0


def test_gradients_where_the_plain_formula_divides_by_zero(tensor):
    one = np.eye(3, dtype=np.float32)
    for order in (2, 1, 3, np.inf):
        zeros = tensor([0.0, 0.0, 0.0])
        assert_equal(gradient(lambda x, p=order: linalg.vector_norm(x, ord=p), zeros), [0, 0, 0])
    assert_close(gradient(linalg.det, tensor([[1.0, 2.0], [2.0, 4.0]])), [[4, -2], [-2, 1]], 1e-5)
    for f, expected in [
        (linalg.eigvalsh, one),
        (lambda x: linalg.eigh(x).eigenvalues, one),
        (linalg.svdvals, one),
        (lambda x: linalg.svd(x).S, one),
        (linalg.pinv, -np.ones((3, 3))),
        (lambda x: linalg.polar(x).u, 0 * one),
        (linalg.sqrtm, np.full((3, 3), 0.5)),
        (linalg.logm, np.ones((3, 3))),
    ]:
        assert_close(gradient(f, tensor(one)), expected, atol=1e-5)


def test_a_missing_derivative_is_an_error(tensor):
    x = tensor([[1.0, 2.0], [3.0, 4.0]], grad=True)
    with pytest.raises(ValueError, match="schur: has no reverse-mode derivative"):
        linalg.schur(x).T.sum().backward()


@pytest.mark.parametrize("dtype", [pl.float16, pl.bfloat16], ids=str)
def test_narrow_floats_compute_in_float32(dtype, tensor):
    x = tensor([[300.0, 100.0], [100.0, 400.0]], dtype)
    for name in ("qr", "eigh", "svd", "schur"):
        function = getattr(linalg, name)
        for narrow, wide in zip(function(x), function(x.astype(pl.float32)), strict=True):
            assert narrow.dtype == dtype
            assert_equal(narrow, host(wide.astype(dtype)))


@pytest.mark.parametrize("dtype", [pl.float64], ids=str)
def test_expm_of_hard_matrices(dtype, tensor):
    stack = np.array(
        [[[-49, 24], [-64, 31]], [[1, 1e8], [0, -1]], [[0, 40], [-40, 0]], [[0, 0], [0, 0]]], "d"
    )
    assert_close(linalg.expm(tensor(stack, dtype)), scipy.linalg.expm(stack), 1e-11, 1e-15)
    with pytest.raises(linalg.LinAlgError, match="too large a norm"):
        finish(linalg.expm(tensor([[-1e12]])))


@pytest.mark.parametrize("dtype", [pl.float64], ids=str)
def test_functions_of_defective_matrices(dtype, tensor):
    jordan = 4 * np.eye(3) + np.eye(3, k=1)
    for name in ("sqrtm", "logm"):
        expected = getattr(scipy.linalg, name)(jordan)
        assert_close(getattr(linalg, name)(tensor(jordan, dtype)), expected, 1e-13, 1e-15)
    root = linalg.fractional_matrix_power(tensor(jordan), 1 / 3)
    assert_close(root @ root @ root, jordan, 1e-13, 1e-14)
    assert_close(linalg.funm(tensor(np.eye(3)), pl.exp), np.e * np.eye(3), 1e-15)
    with pytest.raises(linalg.LinAlgError, match="funm: the matrix is defective"):
        linalg.funm(tensor(jordan), pl.exp)
    with pytest.raises(linalg.LinAlgError, match="sqrtm: the matrix is outside"):
        linalg.sqrtm(tensor(np.eye(2, k=1)))


def test_a_real_matrix_gives_a_real_function_if_it_has_one(tensor):
    turn, flip = np.float32([[0, -1], [1, 0]]), np.float32([[-4, 1], [0, 1]])
    assert linalg.logm(tensor(turn)).dtype == pl.float32
    assert_close(linalg.logm(tensor(turn)), turn * np.pi / 2, atol=1e-6)
    assert_close(linalg.sqrtm(tensor(flip)), scipy.linalg.sqrtm(flip), atol=1e-6)
    assert_close(linalg.funm(tensor(turn), lambda z: 1j * z), 1j * turn, atol=1e-6)


def test_polyroots_ignores_leading_zeros(tensor):
    assert_close(pl.polynomial.polyroots(tensor([2.0, 0.0, 2.0, 0.0])), [-1j, 1j], atol=1e-6)
    assert pl.polynomial.polyroots(tensor([5.0, 0.0])).shape == (0,)


def test_the_standards_aliases():
    assert (pl.linalg.matmul, pl.linalg.vecdot) == (pl.matmul, pl.vecdot)
    assert (pl.linalg.tensordot, pl.linalg.matrix_transpose) == (pl.tensordot, pl.matrix_transpose)


def test_from_several_threads_and_streams(device, rng):
    a = (rng.normal(size=(140, 140)) + 30 * np.eye(140)).astype(np.float32)

    def invert(count):
        with pl.Stream(device):
            return host(linalg.inv(pl.asarray(np.stack([a] * count), device=device)))

    with ThreadPoolExecutor(3) as pool:
        for inverses in pool.map(invert, [1, 2, 9]):
            np.testing.assert_allclose(inverses[-1] @ a, np.eye(140), atol=1e-5)


@pytest.mark.parametrize("transform", [lambda f: f, pl.compile], ids=["eager", "compiled"])
def test_expm_keeps_slow_modes_beside_fast_ones(transform, tensor):
    stack = np.array(
        [np.diag([-1e7, -1, -30]), [[-1e7, 1e7, 0], [0, -1, 1], [0, 0, 2]], np.diag([0, 1e-3, 1])]
    )
    expected = scipy.linalg.expm(stack)
    assert_close(transform(linalg.expm)(tensor(stack, pl.float32)), expected, 2e-5, 1e-30)
    slopes = transform(pl.grad(lambda a: linalg.expm(a)[1, 1]))(tensor(stack[0], pl.float32))
    assert_close(slopes[1, 1], np.exp(-1), 2e-6)
