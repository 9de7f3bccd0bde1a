"""Sizes and strides that reach the kernels' vector, blocked, split and threaded paths."""

import numpy as np
import pytest

import plait as pl
from support import assert_equal, assert_rounded_from, host, num_threads, numpy_dtype, widened

SHAPES = [
    (100_003,),
    (1 << 17,),
    (257, 1031),
    (512, 384),
    (70_001, 3),
    (3, 70_001),
    (37, 5, 3, 129),
    (8, 96, 64),
]


def random_view(shape, dtype, tensor, rng):
    """Small integers, so that sums are exact, in a random order in memory."""
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, -1, 2], len(shape))
    starts = rng.choice([0, 0, 0, 1], len(shape))
    base = rng.integers(0, 4, np.array(shape)[order] * np.abs(steps) + starts).astype(
        numpy_dtype(dtype)
    )

    def view_of(x):
        x = x[tuple(slice(start, None) for start in starts)]
        return x[tuple(slice(None, None, step) for step in steps)].transpose(
            tuple(np.argsort(order))
        )

    return view_of(tensor(base)), widened(view_of(base))


@pytest.mark.parametrize("shape", [(700, 16, 16), (5, 9, 3, 2), (3, 41, 33, 70)], ids=str)
@pytest.mark.parametrize(
    "dtype", [pl.float32, pl.bfloat16, pl.uint8, pl.int64, pl.complex64], ids=str
)
def test_copies_of_small_transposed_matrices(shape, dtype, tensor, rng):
    values = rng.integers(0, 100, shape).astype(numpy_dtype(dtype))
    x = tensor(values)
    for part in [(...,), (slice(None, None, -2), ..., slice(1, None), slice(1, None))]:
        assert_equal(x[part].mT.contiguous(), values[part].mT)
    side = min(shape[-2:])
    x[..., :side, :side] = x[..., :side, :side].mT
    assert_equal(x[..., :side, :side], values[..., :side, :side].mT)


@pytest.mark.parametrize("shape", [(512, 384), (272, 1044), (3, 100, 88), (48, 5, 140)], ids=str)
@pytest.mark.parametrize("dtype", [pl.uint8, pl.bfloat16, pl.bool], ids=str)
def test_transposes_of_narrow_elements(shape, dtype, tensor, rng):
    values = rng.integers(0, 2 if dtype == pl.bool else 100, shape).astype(numpy_dtype(dtype))
    x = tensor(values)
    for axes in [(-1, -2), (-1, 0)]:
        turned, expected = x.transpose(*axes), widened(values.swapaxes(*axes))
        assert_equal(turned.contiguous(), expected)
        assert_equal(turned[..., 4:, ::-1].contiguous(), expected[..., 4:, ::-1])
        other = rng.integers(0, 100, expected.shape).astype(np.float32)
        assert_equal(
            pl.mul_add(turned, tensor(other[..., :1]), tensor(other)),
            expected * other[..., :1] + other,
        )
        assert_equal(pl.tril(turned), np.tril(expected))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    "dtype", [pl.float32, pl.bfloat16, pl.uint8, pl.float64, pl.complex64], ids=str
)
def test_maps(shape, dtype, tensor, rng):
    for _ in range(3):
        smaller = [size if rng.random() < 0.5 else 1 for size in shape]
        (x, a), (y, b), (z, c) = (
            random_view(s, dtype, tensor, rng) for s in (shape, smaller, shape)
        )
        assert_equal(pl.mul_add(x, y, z), a * b + c)
        assert_equal(x.copy(), a)
        z += x
        assert_equal(z, a + c)


def test_outputs_larger_than_the_caches(device):
    x = pl.arange(7_000_003, dtype=pl.int32, device=device)
    expected = np.arange(7_000_003)
    assert_equal(x[1:] + x[:-1], expected[1:] + expected[:-1])
    assert_equal(x[3:].reshape(-1, 1000)[:, 1:] * 2, expected[3:].reshape(-1, 1000)[:, 1:] * 2)
    assert_equal(
        pl.full(13_000_001, 3, dtype=pl.bfloat16, device=device) == 3, np.ones(13_000_001, bool)
    )


@pytest.mark.parametrize("shape", [*SHAPES, (300, 17, 200), (200, 300_000 // 16, 1)], ids=str)
@pytest.mark.parametrize("dtype", [pl.float32, pl.float16, pl.int8, pl.float64], ids=str)
def test_reductions(shape, dtype, tensor, rng):
    axes = {(0,), (len(shape) - 1,), tuple(range(len(shape))), tuple(range(0, len(shape), 2))}
    for axis in sorted(axes) * 2:
        x, a = random_view(shape, dtype, tensor, rng)
        assert_equal(x.sum(axis=axis, dtype=pl.float32), a.sum(axis))
        assert_equal((x - 7).max(axis=axis), a.max(axis) - 7)
        assert_equal(x.argmax(axis=axis[-1]), a.argmax(axis[-1]))


@pytest.mark.parametrize(
    "dtype", [pl.int8, pl.bfloat16, pl.float32, pl.int64, pl.complex64], ids=str
)
@pytest.mark.parametrize("columns", [2, 3, 17, 64])
def test_short_rows_with_broadcast_operands(columns, dtype, tensor, rng):
    arrays = [
        rng.integers(0, 2, shape)
        for shape in [(2, 700, columns + 1), (700, 1), (2, 1, 3 * columns)]
    ]

    def f(x, y, z):
        return x[..., 1:] * y + z[..., ::-3]

    given = [tensor(x, dtype) for x in arrays]
    for result in (
        f(*given),
        pl.fuse(lambda x, y, z: x * y + z)(given[0][..., 1:], given[1], given[2][..., ::-3]),
    ):
        assert_equal(result, f(*arrays).astype(numpy_dtype(dtype)))
    sums = pl.vecdot(given[0][..., 1:], given[2][..., ::-3])
    assert_equal(
        sums, np.vecdot(arrays[0][..., 1:], arrays[2][..., ::-3]).astype(numpy_dtype(dtype))
    )


def test_many_rows_of_many_columns(tensor, rng):
    values = rng.integers(0, 100, (300, 270_000), np.int8)
    assert_equal(tensor(values).sum(axis=0), values.sum(0))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16, pl.int64], ids=str)
def test_gathers_and_scatters(shape, dtype, tensor, rng):
    for axis in {0, len(shape) - 1}:
        (x, a), (y, b) = (random_view(shape, dtype, tensor, rng) for _ in range(2))
        picks = rng.integers(-shape[axis], shape[axis], 3 * shape[axis])
        assert_equal(pl.take(x, tensor(picks), axis=axis), a.take(picks, axis))
        each = rng.integers(0, shape[axis], shape)
        assert_equal(
            pl.take_along_axis(x, tensor(each), axis=axis), np.take_along_axis(a, each, axis)
        )

        key = (slice(None),) * axis + (rng.permutation(shape[axis]),)
        x[key], a[key] = y, b
        assert_equal(x, a)
        if dtype != pl.int64:
            pullback = pl.vjp(
                lambda x, picks=picks, axis=axis: pl.take(x, tensor(picks[::3]), axis=axis), x
            )[1]
            expected = np.zeros(shape)
            np.add.at(expected, (slice(None),) * axis + (picks[::3],), b)
            assert_equal(pullback(y)[0], expected)


PRODUCTS = [
    ((67, 129), (129, 75)),
    ((300, 1100), (1100, 530)),
    ((1, 4500), (4500, 301)),
    ((3, 257), (257, 5000)),
    ((1000, 300), (300, 1)),
    ((5, 1, 100), (100, 70)),
    ((1100, 17), (17, 3)),
    ((3, 4, 33, 40), (3, 1, 40, 65)),
    ((12, 1, 9, 8), (11, 8, 7)),
    ((70_001, 2, 3), (70_001, 3, 2)),
    ((100_000,), (100_000,)),
]


@pytest.mark.parametrize("shapes", PRODUCTS, ids=str)
@pytest.mark.parametrize("dtype", [pl.float32, pl.float64, pl.float16, pl.bfloat16], ids=str)
def test_products(shapes, dtype, tensor, rng):
    for _ in range(4):
        (x, a), (y, b) = (random_view(shape, dtype, tensor, rng) for shape in shapes)
        assert_rounded_from(x @ y, a @ b, ulps=0)
    if len(shapes[1]) == 2:
        assert_rounded_from(x.copy() @ y.T.copy().T, a @ b, ulps=0)


@pytest.mark.parametrize("dtype", [pl.float32, pl.float8_e4m3fn, pl.int32], ids=str)
def test_broadcast_batches(dtype, device):
    a = pl.arange(1, 5, dtype=dtype, device=device).reshape(2, 1, 1, 2)
    b = pl.arange(6, dtype=dtype, device=device).reshape(1, 3, 2, 1)
    assert (a @ b).flatten().tolist() == [2, 8, 14, 4, 18, 32]
    if dtype != pl.int32:
        a.requires_grad = b.requires_grad = True
        (a @ b).sum().backward()
        assert a.grad.flatten().tolist() == [6, 9, 6, 9]
        assert b.grad.flatten().tolist() == [4, 6, 4, 6, 4, 6]


def test_nan_stays_in_its_row_and_column(tensor):
    a, b = np.ones((13, 70), np.float32), np.ones((70, 67), np.float32)
    a[12, 69] = b[0, 66] = np.nan
    for left in (a, a[11:]):
        assert_equal(tensor(left) @ tensor(b), left @ b)


def test_concat_of_many_overlapping_views(tensor):
    values = np.arange(100)
    x = tensor(values)
    assert_equal(
        pl.concat([x[i : i + 50] for i in range(40)]),
        np.concat([values[i : i + 50] for i in range(40)]),
    )


def test_sum_of_many_integers(device):
    assert pl.ones(2**25 + 1, dtype=pl.int32, device=device).sum().item() == 2**25 + 1


def test_results_do_not_depend_on_the_thread_count(rng):
    x, w = (pl.asarray(rng.normal(size=(777, 1301)), dtype=pl.float32) for _ in range(2))

    def results():
        values = [
            x.sum(),
            x.sum(axis=0),
            x.var(axis=1),
            x @ w.T,
            x[0] @ w.T,
            x[:, 0] @ w,
            pl.sin(x * 3e4),
        ]
        return [host(value).tobytes() for value in values]

    with num_threads(1):
        alone = results()
    for count in (2, 3, 7):
        with num_threads(count):
            assert results() == alone


@pytest.mark.parametrize("dtype", [pl.int8, pl.uint8], ids=str)
def test_fused_work_on_bytes_wraps_at_each_step(dtype, tensor, rng):
    def work(xp, x, y):
        mixed = xp.where((x * y + 100 > y) | (x == 3), -x // (y | 1), abs(x) >> 2)
        return xp.maximum(mixed, y - x), (x < y) + (y < 9)

    x, y = rng.integers(256, size=(2, 5, 4099)).astype(dtype.name)
    found = pl.fuse(lambda x, y: work(pl, x, y))(tensor(x), tensor(y[:, ::-1].copy())[:, ::-1])
    with np.errstate(over="ignore"):
        for own, expected in zip(found, work(np, x, y), strict=True):
            assert_equal(own, expected)
    for axis in (None, 0, 1):
        assert_equal(pl.min(tensor(x | 5), axis=axis), (x | 5).min(axis))
        assert_equal(pl.all(tensor(x), axis=axis), x.all(axis))


def test_a_large_scatter_loses_no_term(tensor, rng):
    places = rng.integers(50, size=(300, 200))
    values = rng.integers(9, size=places.shape)
    totals = np.zeros((300, 50), np.int64)
    found = pl.scatter_reduce(tensor(totals), tensor(places), tensor(values), 1, "sum")
    np.add.at(totals, (np.arange(300)[:, None], places), values)
    assert_equal(found, totals)
    totals = np.zeros((50, 200), np.int64)
    found = pl.scatter_reduce(tensor(totals), tensor(places), tensor(values), 0, "sum")
    np.add.at(totals, (places, np.arange(200)), values)
    assert_equal(found, totals)


@pytest.mark.parametrize("dtype", [pl.uint8, pl.float16, pl.float32, pl.complex64], ids=str)
@pytest.mark.parametrize("columns", [3, 37, 128, 700])
@pytest.mark.parametrize("step", [1, 2, 3, -1])
def test_writes_to_short_strided_rows_touch_nothing_between(step, columns, dtype, tensor, rng):
    x, y = rng.integers(9, size=(2, 3, 90, abs(step) * columns + 1)).astype(dtype.name)
    part = np.s_[:, ::2, -2::step] if step < 0 else np.s_[:, ::2, :-1:step]
    own, other = tensor(x.copy()), tensor(y)
    own[part] += other[part]
    x[part] += y[part]
    assert_equal(own, x)
    own[part] = other[:, :45, :columns]
    x[part] = y[:, :45, :columns]
    assert_equal(own, x)
    assert_equal(pl.sum(other[part], axis=0), y[part].sum(0))
