"""Residuals and orthogonality on hard matrices, measured as LAPACK's own tests measure them."""

import itertools
import os

import numpy as np
import pytest
import scipy.linalg

import plait as pl
from support import COMPLEX, host, num_threads, numpy_dtype, processes, widened

# Of errors over size times epsilon. LAPACK's tests allow 30.
BOUND = 30
IS_COMPOSED = "PLAIT_LINALG_COMPOSED" in os.environ
KINDS = ["random", "ill-conditioned", "huge", "tiny", "graded", "deficient", "repeated", "zero"]
REGULAR = KINDS[:5]


@pytest.fixture(params=[pl.float32, pl.float64, *COMPLEX], ids=str)
def dtype(request):
    return request.param


@pytest.fixture
def sizes(device):
    if IS_COMPOSED:
        return [0, 1, 2, 7, 16, 33]
    if device.startswith("webgpu"):
        return [0, 1, 2, 7, 16, 33, 83]  # The last takes several dispatches.
    # On CUDA the first get a warp for each matrix, the next a block, and the last the libraries.
    return [0, 1, 2, 7, 16, 33, 70, 200]


def adjoint(x):
    return x.conj().mT


def diagonals(x):
    return np.diagonal(x, axis1=-2, axis2=-1)


def normal(shape, dtype, rng):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype in COMPLEX else 0)


def matrix(kind, m, n, dtype, rng):
    limits, k = pl.finfo(dtype), min(m, n)
    a = normal((m, n), dtype, rng)
    values = {
        "ill-conditioned": np.geomspace(1, 100 * limits.eps, k),
        "deficient": np.arange(k) < k // 2,
        "repeated": np.ones(k),
    }
    if kind in values:
        u, _, vh = np.linalg.svd(a, full_matrices=False)
        return u * values[kind] @ vh
    scales = {"huge": limits.max**0.7, "tiny": limits.max**-0.7, "zero": 0}
    return a * scales.get(kind, np.geomspace(1, limits.eps, n) if kind == "graded" else 1)


def stacks(kinds, m, n, dtype, rng):
    """All kinds in one stack, and each of two alone, which a GPU treats differently."""
    stack = np.stack([matrix(kind, m, n, dtype, rng) for kind in kinds]).astype(numpy_dtype(dtype))
    return [stack, stack[1], stack[-1]] if max(m, n) > 16 else [stack]


def shapes(sizes):
    return [(n, n) for n in sizes] + [
        s for n in sizes[1:-1:2] for s in [(2 * n + 3, n), (n, n + 2)]
    ]


def size(x):
    return np.abs(x).sum(-2).max(-1, initial=0)


def assert_small(error, scale, dtype):
    allowed = BOUND * max(*error.shape[-2:], 1) * pl.finfo(dtype).eps * scale
    assert (size(error) <= allowed).all(), f"{error.shape}: {size(error)} for {allowed}"


def assert_orthonormal(columns, dtype):
    error = adjoint(columns) @ columns - np.eye(columns.shape[-1])
    assert_small(error, max(columns.shape[-2], 1) / max(columns.shape[-1], 1), dtype)


def read(results):
    return [widened(host(x)) for x in results]


def test_lu(dtype, sizes, tensor, rng):
    for m, n in shapes(sizes):
        for a in stacks(KINDS, m, n, dtype, rng):
            p, lower, upper = read(pl.linalg.lu(tensor(a)))
            assert_small(p @ lower @ upper - a, size(widened(a)), dtype)
            assert np.abs(lower).max(initial=0) <= 1.5


@pytest.mark.parametrize("shape", [(401, 401), (600, 384), (2, 300, 500)], ids=str)
def test_lu_whose_columns_the_threads_share(shape, dtype, rng):
    a = normal(shape, dtype, rng).astype(numpy_dtype(dtype))
    a[..., 200] = 0
    with num_threads(3):
        p, lower, upper = read(pl.linalg.lu(pl.asarray(a, device="cpu")))
    assert_small(p @ lower @ upper - a, size(a), dtype)
    assert np.abs(lower).max() <= 1.5
    assert not upper[..., 200].any()


def test_solve(dtype, sizes, tensor, rng):
    for n, columns in itertools.product(sizes, [1, 5]):
        for a in stacks(REGULAR, n, n, dtype, rng):
            b = normal((n, columns), dtype, rng).astype(a.dtype)
            (x,) = read([pl.linalg.solve(tensor(a), tensor(b))])
            assert_small(widened(a) @ x - b, size(widened(a)) * size(x), dtype)


def test_solve_triangular(dtype, sizes, tensor, rng):
    for n, lower, trans in itertools.product(sizes[-4::3], [False, True], range(3)):
        a = (normal((n, n), dtype, rng) + n * np.eye(n)).astype(numpy_dtype(dtype))
        a[np.triu_indices(n, 1) if lower else np.tril_indices(n, -1)] = np.nan
        used = widened(np.nan_to_num([a, a.T, adjoint(a)][trans]))
        for columns in (1, 3):
            b = normal((n, columns), dtype, rng).astype(a.dtype)
            (x,) = read([pl.linalg.solve_triangular(tensor(a), tensor(b), trans, lower)])
            assert_small(used @ x - b, size(used) * size(x), dtype)


def test_solve_banded(dtype, tensor, rng):
    for n, (below, above) in itertools.product([1, 40, 400], [(1, 1), (3, 0), (12, 7)]):
        band = normal((below + above + 1, n), dtype, rng).astype(numpy_dtype(dtype))
        band[above] += 4 * (above == 0)
        rows = np.arange(n)[:, None] - np.arange(n) + above
        inside = np.clip(rows, 0, below + above)
        a = widened(np.where(rows == inside, np.take_along_axis(band, inside, 0), 0))
        b = normal((n, 2), dtype, rng).astype(band.dtype)
        (x,) = read([pl.linalg.solve_banded((below, above), tensor(band), tensor(b))])
        assert_small(a @ x - b, size(a) * size(x), dtype)


def test_cholesky(dtype, sizes, tensor, rng):
    for n, upper in itertools.product(sizes, [False, True]):
        for root in stacks(REGULAR, n, n, dtype, rng):
            u, s, _ = np.linalg.svd(widened(root))
            s = np.maximum(s, s[..., :1] * 100 * pl.finfo(dtype).eps)
            a = u * s[..., None, :] @ adjoint(u)
            given = np.where(np.tri(n).T if upper else np.tri(n), a, np.nan).astype(root.dtype)
            (factor,) = read([pl.linalg.cholesky(tensor(given), upper=upper)])
            lower = adjoint(factor) if upper else factor
            assert not diagonals(lower).imag.any()
            assert_small(lower @ adjoint(lower) - a, size(a), dtype)
            assert not np.triu(lower, 1).any()


@pytest.mark.parametrize("shape", [(401, 401), (3, 250, 250), (2050, 2050)], ids=str)
@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
def test_cholesky_whose_rows_the_threads_share(shape, dtype, rng):
    n = shape[-1]
    noise = normal(shape, dtype, rng)
    a = (noise + noise.mT + 4 * n**0.5 * np.eye(n)).astype(numpy_dtype(dtype))
    with num_threads(4):
        (lower,) = read([pl.linalg.cholesky(pl.asarray(a, device="cpu"))])
        assert_small(lower @ lower.mT - a, size(a), dtype)
        for spoiled in (np.nan, np.inf, n):
            a[..., n - 2, n // 2] = spoiled
            with pytest.raises(ValueError, match="not positive definite"):
                pl.linalg.cholesky(pl.asarray(a, device="cpu"))


def test_qr(dtype, sizes, tensor, rng):
    for m, n in shapes(sizes):
        modes = ["reduced", "complete"] if m > n else ["reduced"]
        for a, mode in itertools.product(stacks(KINDS, m, n, dtype, rng), modes):
            q, r = read(pl.linalg.qr(tensor(a), mode=mode))
            assert_small(q @ r - a, size(widened(a)), dtype)
            assert_orthonormal(q, dtype)
            assert not np.tril(r, -1).any()
            assert not diagonals(r).imag.any()


def test_qr_of_large_oblong_matrices(dtype, tensor, rng):
    for shape in [(260, 200), (200, 230)]:
        a = normal(shape, dtype, rng).astype(numpy_dtype(dtype))
        q, r = read(pl.linalg.qr(tensor(a), mode="complete"))
        assert_small(q @ r - a, size(a), dtype)
        assert_orthonormal(q, dtype)


@pytest.mark.parametrize("shape", [(500, 401), (395, 600), (2, 400, 390)], ids=str)
def test_qr_whose_columns_the_threads_share(shape, dtype, rng):
    a = normal(shape, dtype, rng).astype(numpy_dtype(dtype))
    with num_threads(2):
        q, r = read(pl.linalg.qr(pl.asarray(a, device="cpu"), mode="complete"))
    assert_small(q @ r - a, size(a), dtype)
    assert_orthonormal(q, dtype)


def test_eigh(dtype, sizes, tensor, rng):
    for n in sizes:
        for root in stacks(KINDS, n, n, dtype, rng):
            u, s, _ = np.linalg.svd(widened(root))
            a = u * (s * (-1) ** np.arange(n))[..., None, :] @ adjoint(u)
            given = tensor(np.where(np.tri(n), a, np.nan).astype(root.dtype))
            values, vectors, alone = read([*pl.linalg.eigh(given), pl.linalg.eigvalsh(given)])
            assert_small(vectors * values[..., None, :] @ adjoint(vectors) - a, size(a), dtype)
            assert_orthonormal(vectors, dtype)
            assert (np.diff(values) >= 0).all()
            assert_small((alone - values)[..., None, :], size(a), dtype)


def test_svd(dtype, sizes, tensor, rng):
    for m, n in shapes(sizes):
        for a, is_full in itertools.product(stacks(KINDS, m, n, dtype, rng), {False, m != n}):
            u, s, vh = read(pl.linalg.svd(tensor(a), full_matrices=is_full))
            k, scale = min(m, n), size(widened(a))
            assert_small(u[..., :k] * s[..., None, :] @ vh[..., :k, :] - a, scale, dtype)
            assert_orthonormal(u, dtype)
            assert_orthonormal(adjoint(vh), dtype)
            assert (np.diff(s, append=0) <= 0).all()
            if not is_full:
                (alone,) = read([pl.linalg.svdvals(tensor(a))])
                assert_small((alone - s)[..., None, :], scale, dtype)


def bidiagonal(diagonal, above):
    return np.diag(diagonal) + np.diag(above, 1)


# Divide and conquer deflates all, most or none of these, and leaves one or two roots of some.
BANDS = {
    "diagonal": lambda n, rng: bidiagonal(rng.normal(size=n), np.zeros(n - 1)),
    "constant": lambda n, rng: bidiagonal(np.ones(n), np.ones(n - 1)),
    "shift": lambda n, rng: bidiagonal(np.zeros(n), np.ones(n - 1)),
    "wilkinson": lambda n, rng: bidiagonal(np.abs(np.arange(n) % 21 - 10.0), np.ones(n - 1)),
    "clustered": lambda n, rng: bidiagonal(np.ones(n), 1e-6 * rng.normal(size=n - 1)),
    "falling": lambda n, rng: bidiagonal(np.logspace(0, -44, n), np.logspace(0, -44, n - 1)),
    "gaps": lambda n, rng: bidiagonal(*(rng.integers(-1, 2, k) * 1.0 for k in (n, n - 1))),
    "corner": lambda n, rng: np.pad(rng.normal(size=(5, 5)), (0, n - 5)),
    "dense": lambda n, rng: rng.normal(size=(n, n)),
}


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
@pytest.mark.parametrize("kind", BANDS)
def test_spectra_by_divide_and_conquer(kind, dtype, rng):
    for n in (64, 97, 130, 301):
        a = BANDS[kind](n, rng).astype(numpy_dtype(dtype))
        u, s, vh = read(pl.linalg.svd(pl.asarray(a, device="cpu")))
        values, vectors = read(pl.linalg.eigh(pl.asarray(a + a.T, device="cpu")))
        assert_small(u * s @ vh - a, size(a), dtype)
        assert_small(vectors * values @ vectors.T - a - a.T, size(a), dtype)
        for columns in (u, vh, vectors):
            assert_orthonormal(columns, dtype)
        assert (np.diff(s) <= 0).all()
        assert s[-1] >= 0
        assert (np.diff(values) >= 0).all()


@pytest.mark.parametrize("shape", [(600, 600), (700, 430), (300, 1000)], ids=str)
def test_spectra_do_not_depend_on_the_threads(shape, rng):
    a = rng.normal(size=shape).astype(np.float32)
    x = pl.asarray(a, device="cpu")
    gram = x @ x.T
    found = []
    for count in (1, 2, 7):
        with num_threads(count):
            found.append(read([*pl.linalg.svd(x), *pl.linalg.eigh(gram), pl.linalg.svdvals(x)]))
    for others in found[1:]:
        assert all(map(np.array_equal, found[0], others))
    u, s, vh, values, vectors, alone = found[0]
    assert_small(u[:, : len(s)] * s @ vh[: len(s)] - a, size(a), pl.float32)
    assert_small((alone - s)[None], size(a), pl.float32)
    assert_small(vectors * values @ vectors.T - host(gram), size(host(gram)), pl.float32)
    for columns in (u, vh, vectors):
        assert_orthonormal(columns, pl.float32)


def test_exactly_dependent_rows(dtype, tensor):
    for a in (np.ones((9, 9)), np.arange(48).reshape(6, 8), np.eye(5, k=1), np.ones((40, 40))):
        x = tensor(a.astype(numpy_dtype(dtype)))
        u, s, vh = read(pl.linalg.svd(x, full_matrices=False))
        assert_small(u * s @ vh - a, size(a), dtype)
        assert_orthonormal(u, dtype)
        assert_orthonormal(adjoint(vh), dtype)
        assert pl.linalg.matrix_rank(x).item() == np.linalg.matrix_rank(a)


def test_many_small_matrices(tensor, rng):
    a = rng.normal(size=(701 if IS_COMPOSED else 70_001, 3, 3)).astype(np.float32)
    x = tensor(a)
    u, s, vh, q, r, inverse = read([*pl.linalg.svd(x), *pl.linalg.qr(x), pl.linalg.inv(x)])
    assert_small(u * s[:, None] @ vh - a, size(a), pl.float32)
    assert_small(q @ r - a, size(a), pl.float32)
    assert_small(a @ inverse - np.eye(3), size(a) * size(inverse), pl.float32)


def test_host_factorizations(dtype, tensor, rng):
    for n in (0, 1, 12):
        (a,) = stacks(KINDS, n, n, dtype, rng)
        values, vectors, t, z = read([*pl.linalg.eig(tensor(a)), *pl.linalg.schur(tensor(a))])
        scale = size(widened(a))
        assert_small(a @ vectors - vectors * values[:, None], scale * size(vectors), dtype)
        assert_small(z @ t @ adjoint(z) - a, scale, dtype)
        assert_orthonormal(z, dtype)


def test_lstsq_of_low_rank(dtype, tensor, rng):
    a = matrix("deficient", 12, 8, dtype, rng).astype(numpy_dtype(dtype))
    b = normal((12, 2), dtype, rng).astype(a.dtype)
    x, _, rank, _ = read(pl.linalg.lstsq(tensor(a), tensor(b)))
    assert rank == 4
    assert_small(x - scipy.linalg.lstsq(widened(a), widened(b), 1e-3)[0], size(x), dtype)


def test_the_compositions_that_serve_back_ends_without_kernels():
    if IS_COMPOSED:
        pytest.skip("this is that run")
    tests = __file__, "-k", "cpu and not 128 and not large"
    settings = {"PLAIT_LINALG_COMPOSED": "1", "PLAIT_TEST_DEVICES": "cpu"}
    result = processes.python("-m", "pytest", "-x", *tests, **settings)
    assert result.returncode == 0, result.stdout[-3000:]
