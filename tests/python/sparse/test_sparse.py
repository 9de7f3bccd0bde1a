"""Sparse matrices against SciPy's. Their gradients and dtypes are in `records/sparse.py`."""

import itertools
import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import plait as pl
from support import assert_close, assert_equal, assert_rounded_from, host, num_threads, widest
from support.memory import peak_bytes
from support.sparse_matrices import KINDS, poisson, power_law


@pytest.fixture
def sparse(device):
    return lambda matrix: pl.sparse.from_scipy(matrix, dtype=widest(device), device=device)


@pytest.fixture(params=KINDS)
def matrix(request, rng):
    return KINDS[request.param](rng)


def assert_near(x, expected):
    """Within a few roundings of the largest element."""
    assert_rounded_from(x, expected, 32, np.abs(expected).max(initial=1))


def assert_same_matrix(a, expected):
    """The same elements, stored in the same places."""
    found, expected = a.to_csr(), sp.csr_array(expected, copy=True)
    expected.sum_duplicates()
    assert found.shape == expected.shape
    assert_equal(found.indptr, expected.indptr)
    assert_equal(found.indices, expected.indices)
    assert_near(found.values, expected.data)


def test_conversions(matrix, sparse):
    a = sparse(matrix)
    assert isinstance(a, pl.sparse.SparseMatrix)
    assert (a.format, a.shape, a.nnz, a.ndim) == (matrix.format, matrix.shape, matrix.nnz, 2)
    assert_near(a.to_dense(), matrix.toarray())
    assert_same_matrix(a, matrix)
    assert_same_matrix(a.T, matrix.T)
    assert [b.format for b in (a.to_coo(), a.to_csr(), a.to_csc())] == ["coo", "csr", "csc"]
    assert_equal(a.to_csc().indices, matrix.tocsr().tocoo().tocsc().indices)
    assert_equal(a.to_coo().rows, matrix.tocoo().row)
    assert_equal(a.to_coo().cols, matrix.tocoo().col)
    back = a.to_device("cpu").to_scipy()
    assert (back.format, back.nnz) == (matrix.format, matrix.nnz)
    assert_near(a.to_dense(), back.toarray())


@pytest.mark.parametrize("width", [(), (3,), (70,)], ids=str)
def test_products_with_tensors(matrix, width, sparse, tensor, rng):
    a = sparse(matrix)
    x, y = rng.normal(size=(a.shape[1], *width)), rng.normal(size=(*width, a.shape[0]))
    assert_near(a @ tensor(x), matrix @ x)
    assert_near(tensor(y) @ a, y @ matrix)


@pytest.mark.parametrize("dtype", [pl.complex64, pl.int64], ids=str)
@pytest.mark.parametrize("width", [(), (3,)], ids=str)
def test_long_rows_of_other_dtypes(dtype, width, tensor, device, rng):
    unit = 1 + 2j if dtype == pl.complex64 else 2**33 + 1
    matrix = power_law(300, 30_000, rng)
    matrix.data = matrix.data.round().astype(int) * unit
    a = pl.sparse.from_scipy(matrix, dtype=dtype, device=device)
    x = rng.integers(-3, 4, (300, *width)) * unit
    assert_equal(a @ tensor(x, dtype), matrix @ x)
    assert_equal(a.to_csr() @ tensor(x, dtype), matrix @ x)


@pytest.mark.parametrize("width", [1, 5, 130])
def test_sampled_products(width, sparse, tensor, rng):
    matrix = power_law(200, 3000, rng)
    a, b = rng.normal(size=(200, width)), rng.normal(size=(width, 200))
    found = pl.sparse.sampled_matmul(tensor(a), tensor(b), sparse(matrix))
    assert_near(found.values, (a @ b)[matrix.row, matrix.col])


@pytest.mark.parametrize("kind", [k for k in KINDS if not k.startswith("power_law")])
def test_products_of_sparse_matrices(kind, sparse, rng):
    matrix = KINDS[kind](rng)
    a = sparse(matrix)
    for left, right, expected in [
        (a, a.T, matrix @ matrix.T),
        (a.T, a.to_csc(), matrix.T @ matrix),
    ]:
        product = left @ right
        assert product.format == left.format
        assert_same_matrix(product.prune(), expected)


def test_duplicates_do_not_multiply_the_terms_of_a_product(sparse, device):
    count = 2000
    a = sparse(sp.coo_array((np.ones(count), ([0] * count, [0] * count)), (1, 1)))
    assert peak_bytes(device, lambda: a @ a) < count * count
    assert_equal((a @ a).values, [count * count])


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.matmul])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_cpus_kernel_for_two_matrices_gives_what_the_composition_does(operation, dtype, rng):
    """The latter serves where a gradient is needed."""
    matrices = [power_law(700, 9000, rng).astype(dtype) for _ in range(2)]
    matrices[0].data[:3], matrices[1].data[:3] = [np.nan, np.inf, -0.0], [-0.0, 0, -np.inf]
    for formats in itertools.product(["coo", "csr", "csc"], repeat=2):
        a, b = (pl.sparse.from_scipy(m.asformat(f)) for m, f in zip(matrices, formats, strict=True))
        tracked = a.values.copy()
        tracked.requires_grad = True
        found, composed = operation(a, b), operation(a.with_values(tracked), b)
        assert (found.format, found.shape) == (composed.format, composed.shape)
        for part in ("rows", "cols", "values"):
            assert_equal(getattr(found.to_coo(), part), host(getattr(composed.to_coo(), part)))


def test_a_product_on_the_cpu_takes_little_more_memory_than_its_result():
    a = pl.sparse.from_scipy(sp.csr_array(np.ones((100, 100))))
    assert peak_bytes("cpu", lambda: a @ a) < 100 * a.nnz


def test_the_square_of_a_graph(sparse, rng):
    matrix = power_law(300, 2000, rng)
    assert_same_matrix(sparse(matrix) @ sparse(matrix), matrix @ matrix)


def test_arithmetic(matrix, sparse, rng):
    other = sp.random_array(matrix.shape, density=0.02, rng=rng, format="csc")
    a, b = sparse(matrix), sparse(other)
    for operation in (operator.add, operator.sub, operator.mul):
        assert operation(a, b).format == a.format
        assert_same_matrix(operation(a, b).prune(), operation(matrix.tocsr(), other))
    assert_same_matrix((a * a).prune(), matrix.tocsr() * matrix.tocsr())
    assert_same_matrix(np.float64(2) * -a / 4, -matrix / 2)
    assert (a + a).shares_pattern_with(a)


def test_sums_norms_and_diagonals(matrix, sparse):
    a, dense = sparse(matrix), matrix.toarray()
    assert_rounded_from(a.sum(), dense.sum(), 4, np.abs(dense).sum())
    for axis, norms in enumerate([a.col_norms, a.row_norms]):
        assert_near(a.sum(axis), dense.sum(axis))
        assert_near(norms(), np.linalg.norm(dense, axis=axis))
        assert_near(norms(np.inf), np.abs(dense).max(axis, initial=0))
    for offset in (0, 1, -2, 10**6):
        assert_near(a.diagonal(offset), dense.diagonal(offset))


def test_norms_neither_overflow_nor_hide_nan(tensor):
    a = pl.sparse.from_dense(tensor([[3e30, 4e30], [0, 0], [np.nan, 1], [np.inf, 1]], pl.float32))
    assert_close(a.row_norms(), [5e30, 0, np.nan, np.inf])
    assert_close(a.row_norms(np.inf), [4e30, 0, np.nan, np.inf])


def test_equilibration_balances_and_keeps_symmetry(sparse, rng):
    units = sp.diags_array(np.r_[10 ** rng.uniform(-6, 6, 24), 0])
    half = sp.triu(units @ poisson(5) @ units)
    matrix = sp.csr_array(half + half.T)
    scaled, rows, cols = sparse(matrix).equilibrate(iterations=20)
    assert_close(scaled.row_norms(np.inf), [1] * 24 + [0], rtol=1e-4)
    assert_equal(rows, host(cols))
    assert rows[-1].item() == 1
    assert_equal(scaled.to_dense(), host(scaled.to_dense()).T)
    assert_near(scaled.to_dense(), host(rows)[:, None] * matrix.toarray() * host(cols))


def test_what_is_not_stored_takes_no_part(tensor):
    a = pl.sparse.from_dense(tensor([[0.0, 2.0], [0.0, 0.0]]))
    assert_equal(a @ tensor([np.nan, 3.0]), [6, 0])
    assert_equal((a * tensor([np.inf, 3.0])).to_dense(), [[0, 6], [0, 0]])
    assert_equal((a / a.T).to_dense(), [[0, np.inf], [0, 0]])
    assert pl.sparse.from_dense(tensor([[np.nan, 0.5, -2.0]]), threshold=0.5).nnz == 2


def test_nothing_is_densified(tensor):
    n = 2**20
    values, scale = tensor([2.0, 3.0, 4.0], grad=True), tensor(np.ones(n, "f"), grad=True)
    a = pl.sparse.coo(values, tensor([0, n - 1, 0]), tensor([n - 1, 5, n - 1]), (n, n))
    b = (a @ a + a.T * a - a).scale_rows(scale).to_csc()
    (b @ scale).sum().backward()
    assert_equal(values.grad, [2, 5, 2])
    assert_equal(scale.grad[tensor([0, 5, n - 1])], [12, 15, -9])


@pytest.mark.parametrize("n", [2**31 - 2, 2**31 + 5, 2**40])
def test_sizes_whose_product_is_beyond_32_bits(n):
    a = pl.sparse.coo(pl.ones(3), pl.asarray([n - 1, 7, n - 1]), pl.asarray([1, n - 2, 1]), (n, n))
    b = (a + a.T).prune()
    assert b.rows.tolist() == [1, 7, n - 2, n - 1]
    assert b.values.tolist() == [2, 1, 1, 2]


def test_products_with_64_bit_indices():
    n = 2**31 + 5
    x = np.zeros(n, np.float32)  # The system gives it only the pages that are touched.
    x[[3, n - 1]] = 10, 100
    values = pl.asarray([1.0, 2.0, 3.0])
    a = pl.sparse.coo(values, pl.asarray([1, 0, 1]), pl.asarray([n - 1, 3, 3]), (2, n))
    assert_equal(a @ pl.asarray(x), [20, 130])


def test_values_are_shared_and_indices_copied(tensor):
    values, indices = tensor([1.0, 2.0]), tensor([0, 1], pl.int32)
    a = pl.sparse.coo(values, indices, indices, (2, 2))
    x = tensor([1.0, 10.0])
    assert_equal(x @ a, [1, 20])
    values *= 3
    indices[...] = 99
    a.rows[...] = 99
    assert_equal(x @ a, [3, 60])


@pytest.mark.parametrize(
    ("indices", "indptr", "error", "cause"),
    [
        ([0, 3, 1], [0, 2, 3], IndexError, "index 3 is out of range for an axis of size 3"),
        ([0, -1, 1], [0, 2, 3], IndexError, "index -1 is out of range"),
        ([0, 2**32, 1], [0, 2, 3], IndexError, "index 4294967296 is out of range"),
        ([0, 2, 1], [1, 2, 3], ValueError, "must start at 0"),
        ([0, 2, 1], [0, 10**9, 3], ValueError, "must never decrease"),
        ([0, 2, 1], [0, -(10**9), 3], ValueError, "must never decrease"),
        ([0, 2, 1], [0, 2, 10**9], ValueError, "must end at the number of values"),
        ([0, 2, 1], [0, 3], ValueError, "must have 3 elements for 2 rows"),
        ([0, 2], [0, 2, 3], ValueError, r"values are \[3\] but indices is \[2\]"),
        ([0.0, 2.0, 1.0], [0, 2, 3], TypeError, "must be integers"),
        ([0, 2, 1], [0.0, 2.0, 3.0], TypeError, "must be integers"),
    ],
)
@pytest.mark.parametrize("compiles", [False, True])
def test_bad_indices(indices, indptr, error, cause, compiles, tensor):
    def total(values, indices, indptr):
        return (pl.sparse.csr(values, indices, indptr, (2, 3)) @ values).sum()

    call = pl.compile(total) if compiles else total
    values = tensor([1.0, 2.0, 3.0])
    with pytest.raises(error, match=f"csr: .*{cause}"):
        call(values, tensor(indices), tensor(indptr)).item()
    assert call(values, tensor([0, 2, 1]), tensor([0, 2, 3])).item() == 13


def test_bad_arguments():
    a, one = pl.sparse.from_dense(pl.ones((2, 3))), pl.asarray([0])
    for call, error, cause in [
        (lambda: pl.sparse.coo(pl.ones(1), one, one, (0, 3)), IndexError, "coo: "),
        (lambda: pl.sparse.coo(pl.ones(1), one, one, (3,)), ValueError, "two sizes"),
        (lambda: pl.sparse.coo(pl.ones(1), one, one, (3, -1)), ValueError, "coo: .*negative"),
        (lambda: pl.sparse.csc(pl.ones(1), one, one, (3, 0)), ValueError, "no columns"),
        (lambda: pl.sparse.from_dense(pl.ones(3)), ValueError, "must be a matrix"),
        (lambda: pl.sparse.from_dense(a.to_dense(), "dok"), ValueError, "dok"),
        (lambda: pl.sparse.from_scipy(np.eye(2)), TypeError, "ndarray"),
        (
            lambda: pl.sparse.sampled_matmul(pl.ones((2, 4)), pl.ones((5, 3)), a),
            ValueError,
            "inner",
        ),
        (lambda: a @ pl.ones(2), ValueError, "inner sizes differ"),
        (lambda: a @ a, ValueError, "inner sizes differ"),
        (lambda: a + a.T, ValueError, r"\[2, 3\] and \[3, 2\]"),
        (lambda: a + 1, TypeError, "unsupported"),
        (lambda: a * pl.ones((2, 2, 3)), ValueError, "must broadcast"),
        (lambda: a.with_values(pl.ones(5)), ValueError, "one for each entry"),
        (lambda: a.scale_rows(pl.ones(3)), ValueError, "the scale is"),
        (lambda: a.row_norms(0), ValueError, "must be positive"),
        (lambda: a.prune(np.nan), ValueError, "threshold"),
        (lambda: a.sum(2), IndexError, "axis"),
        (lambda: a.to_coo().indptr, ValueError, "to_csr"),
        (lambda: a.astype(pl.float16).to_scipy(), TypeError, "float16"),
    ]:
        with pytest.raises(error, match=cause):
            call()


def test_arrays_of_numpy_are_operands():
    a, x = pl.sparse.from_scipy(poisson(2)), np.arange(4.0)
    for operation in (operator.matmul, operator.add, operator.sub):
        assert_equal(operation(a, x), operation(poisson(2).toarray(), x))
        assert_equal(operation(x, a), operation(x, poisson(2).toarray()))
    assert_equal((x * a).to_dense(), x * poisson(2).toarray())


def test_other_formats_of_scipy_become_coo():
    a = pl.sparse.from_scipy(sp.dia_matrix(poisson(3)))
    assert a.format == "coo"
    assert_equal(a.to_dense(), poisson(3).toarray())


def test_a_compiled_function_sorts_no_captured_pattern(sparse, tensor, rng):
    matrix = power_law(50, 400, rng)
    a = sparse(matrix)
    f = pl.compile(lambda values, x: x @ (a.with_values(values) + a.T).to_csr())
    for _ in range(3):
        changed = sp.coo_array((rng.normal(size=400), matrix.coords), matrix.shape)
        x = rng.normal(size=50)
        assert_near(f(tensor(changed.data), tensor(x)), x @ (changed + matrix.T))
    assert "sort" not in f.explain()


def test_transforms_see_a_matrix_as_its_values(sparse, tensor, rng):
    matrix, x = power_law(20, 60, rng), rng.normal(size=20)
    a, traces = sparse(matrix), []

    def loss(a, x):
        traces.append(None)
        return ((a @ x) ** 2).sum() / 2

    gradient = pl.compile(pl.grad(loss))
    for scale in (1, 2, 3):
        found = gradient(a * scale, tensor(x))
        assert found.shares_pattern_with(a)
        assert_near(found.values, scale * (matrix @ x)[matrix.row] * x[matrix.col])
    assert len(traces) == 1
    assert_near(gradient(a.T, tensor(x)).values, (x @ matrix)[matrix.col] * x[matrix.row])


def test_a_jacobian_has_an_axis_for_the_entries():
    a, x = pl.sparse.from_dense(pl.asarray([[1.0, 2.0], [0.0, 3.0]])), pl.asarray([5.0, 7.0])
    assert_equal(pl.jacobian(lambda a: a @ x)(a), [[5, 7, 0], [0, 0, 7]])
    assert_equal(pl.hessian(lambda a: (a * a).sum())(a), 2 * np.eye(3))


def test_a_traced_pattern_cannot_leave(tensor):
    make = pl.compile(lambda values, i: pl.sparse.coo(values, i, i, (2, 2)))
    with pytest.raises(ValueError, match="made while tracing"):
        make(tensor([1.0]), tensor([0])).to_dense()


def test_results_repeat_for_any_number_of_threads(rng):
    matrix, x = power_law(3000, 200_000, rng), pl.asarray(rng.normal(size=(3000, 5)))
    results = set()
    for count in (1, 3):
        with num_threads(count):
            a = pl.sparse.from_scipy(matrix)
            with ThreadPoolExecutor(3) as pool:  # They race to derive the order of the rows.
                results |= set(
                    pool.map(lambda b: (b @ x).tobytes() + (b @ x[:, 0]).tobytes(), [a] * 3)
                )
    assert len(results) == 1


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("width", [(), (33,)], ids=str)
def test_deterministic_products(width, sparse, tensor, rng):
    matrix = power_law(3000, 100_000, rng).tocsr()
    a, x = sparse(matrix), rng.normal(size=(3000, *width))
    first, second = a @ tensor(x), a @ tensor(x)
    assert_near(first, matrix @ x)
    assert first.tobytes() == second.tobytes()
