"""Matrices that keep two of each four elements, and products with them."""

import itertools

import numpy as np
import pytest

import plait as pl
from records import quant
from support import assert_equal, gradients, has_dtype, host
from support.memory import peak_bytes
from support.product_checks import (
    EMPTY_SHAPES,
    LAYOUTS,
    assert_product,
    draw,
    draw_small,
    exact,
    relative_error,
    roundings,
    shapes,
)

E4M3 = pl.float8_e4m3fn
DTYPES = [pl.float32, pl.float16, pl.bfloat16, E4M3, pl.int8]
dtypes = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def pruned(rng, shape, dtype, device):
    return pl.sparse.prune_2_4(draw(rng, shape, dtype, device))


def test_what_pruning_keeps(tensor):
    nan, inf = np.nan, np.inf
    runs = [[1, -3, 2, 0], [0, 0, 0, 0], [5, 1, -1, 1], [inf, nan, 7, -nan], [-0.0, 0, inf, 0]]
    w = pl.sparse.prune_2_4(tensor(runs * 2, pl.float32).reshape(1, 40))
    assert (w.shape, w.dtype, w.nbytes) == ((1, 40), pl.float32, 88)
    assert w.metadata.dtype == pl.uint32
    assert w.metadata.tolist() == [[0x3365A336, 0x5A]]
    assert_equal(w.values, [[-3, 2, 0, 0, 5, 1, nan, nan, 0, inf] * 2])
    assert "shape=(1, 40), dtype=float32" in repr(w)
    assert pl.sparse.prune_2_4(tensor([[127, 127, -128, 0]], pl.int8)).values.tolist() == [
        [127, -128]
    ]


@dtypes
@shapes
def test_matmul(m, n, k, dtype, device, rng):
    k += -k % 4
    x, dense = draw(rng, (m, k), dtype, device), draw(rng, (n, k), dtype, device)
    y = pl.sparse.matmul_2_4(x, pl.sparse.prune_2_4(dense))
    assert y.dtype == {E4M3: pl.float32, pl.int8: pl.int32}.get(dtype, dtype)
    assert_product(y, exact(x), quant.prune(exact(dense)).T, roundings(k, dtype, device))


@pytest.mark.parametrize(
    ("dtype", "fast"), [(E4M3, False), (E4M3, True), (pl.int8, False)], ids=str
)
@pytest.mark.parametrize("m", [1, 150])
def test_scales(m, dtype, fast, device, rng):
    x, scale_x = pl.quant.quantize(draw(rng, (2, m, 512), pl.float32, device), dtype, (1, -1))
    q, scale_w = pl.quant.quantize(draw(rng, (136, 512), pl.float32, device), dtype, (1, -1))
    w = pl.sparse.prune_2_4(q)
    for left, right in [(scale_x, scale_w), (scale_x[0, 0, 0], scale_w[:, 0])]:
        y = pl.sparse.matmul_2_4(x, w, left, right, pl.bfloat16, fast)
        wide = exact(x) * exact(left), (exact(w.to_dense()) * exact(scale_w)).T
        assert_product(y, *wide, roundings(512, dtype, device, fast))
    assert pl.sparse.matmul_2_4(x, w, 0.5).dtype == pl.float32


@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16, pl.int8], ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(2, 144, 288), (70, 144, 288), (37, 45, 92)])
def test_any_layouts(m, n, k, dtype, device, rng):
    x = draw_small(rng, (m, k), dtype, device)
    w = pruned(rng, (n, k), dtype, device).with_values(draw_small(rng, (n, k // 2), dtype, device))
    expected = exact(x) @ exact(w.to_dense()).T
    out_dtype = None if dtype == pl.int8 else pl.float32
    for left, right in itertools.product(LAYOUTS.values(), repeat=2):
        moved = pl.sparse.Sparse24(right(w.values), right(w.metadata), w.shape)
        assert_equal(pl.sparse.matmul_2_4(left(x), moved, out_dtype=out_dtype), expected)


@dtypes
@pytest.mark.parametrize(("m", "n", "k"), EMPTY_SHAPES)
def test_empty_sizes(m, n, k, dtype, device, rng):
    x, w = draw(rng, (m, k), dtype, device), pruned(rng, (n, k), dtype, device)
    assert_equal(pl.sparse.matmul_2_4(x, w), np.zeros((m, n)))
    if dtype != pl.int8:
        by = gradients(lambda x, v: pl.nn.linear(x, w.with_values(v)), [x, w.values])
        assert_equal(by[0], np.zeros((m, k)))
        assert_equal(by[1], np.zeros((n, k // 2)))


@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16], ids=str)
@pytest.mark.parametrize("m", [3, 70])
def test_nan_and_infinity_stay_in_their_lines(m, dtype, device):
    x = pl.ones((m, 72), dtype=dtype, device=device)
    w = pl.sparse.prune_2_4(pl.ones((40, 72), dtype=dtype, device=device))
    x[1, 68], w.values[5, 35], w.values[6, 0] = np.nan, np.nan, np.inf
    expected = np.full((m, 40), 36.0)
    expected[:, 6], expected[1], expected[:, 5] = np.inf, np.nan, np.nan
    assert_equal(pl.sparse.matmul_2_4(x, w), expected)


def test_products_see_writes_to_the_values(device, rng):
    x, w = draw(rng, (70, 64), pl.bfloat16, device), pruned(rng, (32, 64), pl.bfloat16, device)
    before = exact(pl.nn.linear(x, w))
    w.values[...] *= 2
    assert_equal(pl.nn.linear(x, w), 2 * before)


@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16], ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(1, 20, 36), (130, 136, 260)])
def test_linear_differentiates_as_the_dense_one(m, n, k, dtype, device, rng):
    w = pruned(rng, (n, k), pl.float32, device)
    x, residual, seed = (draw(rng, (2, m, size), dtype, device) for size in (k, n, n))
    point = [x, w.values / 8, draw(rng, n, pl.float32, device), residual]

    def derivatives(as_weight):
        def f(x, values, bias, residual):
            return pl.nn.linear(x, as_weight(w.with_values(values)), bias, "gelu", residual)

        def first(*inputs):
            return gradients(f, inputs, seed)[1]

        return [*pl.jvp(f, point, point), *gradients(f, point, seed), *gradients(first, point)[:3]]

    pairs = zip(derivatives(lambda w: w), derivatives(lambda w: w.to_dense()), strict=True)
    for actual, expected in pairs:
        assert actual.dtype == expected.dtype
        assert relative_error(actual, exact(expected)) < 8 * pl.finfo(dtype).eps


def test_gradients_reach_the_values_and_what_was_pruned(tensor):
    x, dense = tensor([[1.0, 2, 3, 4]], grad=True), tensor([[1.0, -5, 0, 7]], grad=True)
    pl.sparse.matmul_2_4(x, pl.sparse.prune_2_4(dense), 2).sum().backward()
    assert (x.grad.tolist(), dense.grad.tolist()) == ([[0, -10, 0, 14]], [[0, 4, 0, 8]])
    w = pl.sparse.prune_2_4(dense.detach())
    w.values.requires_grad = True
    pl.nn.linear(x, w).sum().backward()
    assert w.values.grad.tolist() == [[2, 4]]


def test_a_large_weight_is_never_dense(device, rng):
    n, k = 4096, 8196
    few = pruned(rng, (8, k), pl.bfloat16, device)
    w = pl.sparse.Sparse24(
        pl.tile(few.values, (n // 8, 1)), pl.tile(few.metadata, (n // 8, 1)), (n, k)
    )
    x, seed = draw(rng, (5, k), pl.bfloat16, device), draw(rng, (5, n), pl.bfloat16, device)
    assert peak_bytes(device, lambda: pl.nn.linear(x, w)) < w.nbytes / 8
    by = []
    peak = peak_bytes(device, lambda: by.extend(gradients(lambda x: pl.nn.linear(x, w), [x], seed)))
    assert peak < w.nbytes / 2
    summed = exact(seed).reshape(5, -1, 8).sum(1)
    assert_product(by[0], summed, exact(few.to_dense()), 20 * roundings(n, x.dtype, device))

    (by_values,) = gradients(lambda v: pl.nn.linear(x, w.with_values(v)), [w.values], seed)
    kept = host(few.with_values(pl.ones_like(few.values)).to_dense()) != 0
    expected = (exact(seed).T[-8:] @ exact(x))[kept].reshape(8, -1)
    assert relative_error(by_values[-8:], expected) < pl.finfo(x.dtype).eps


@dtypes
def test_a_round_trip_through_safetensors(dtype, device, rng, tmp_path):
    w, path = pruned(rng, (5, 44), dtype, device), tmp_path / "w.safetensors"
    pl.io.save(path, {"values": w.values, "metadata": w.metadata})
    loaded = pl.sparse.Sparse24(**pl.io.load(path), shape=w.shape).to_device(device)
    assert (loaded.dtype, loaded.device) == (dtype, device)
    assert_equal(loaded.metadata, host(w.metadata))
    assert_equal(loaded.to_dense(), host(w.to_dense()))


def test_masks_must_keep_two(tensor, device):
    def construct(word):
        w = pl.sparse.Sparse24(tensor([[1.0, 2, 3, 4]]), tensor([[word]], pl.uint32), (1, 8))
        pl.synchronize(device)
        return w

    for mask in range(16):
        if mask.bit_count() == 2:
            assert construct(0xFFFFFF03 | mask << 4).metadata.item() == 3 | mask << 4
        else:
            with pytest.raises(ValueError, match=r"Sparse24: .* exactly two"):
                construct(3 | mask << 4)


def test_errors_name_the_cause(device):
    def z(*shape, dtype=pl.float32):
        return pl.zeros(shape, dtype=dtype, device=device if has_dtype(device, dtype) else "cpu")

    s = pl.sparse
    w = s.prune_2_4(z(3, 8))
    for error, call, message in [
        (ValueError, lambda: s.prune_2_4(z(3, 6)), r"prune_2_4: .*\[3, 6\].* multiple of 4"),
        (ValueError, lambda: s.prune_2_4(z(8)), r"prune_2_4: the shape is \[8\]"),
        (TypeError, lambda: s.prune_2_4(z(3, 8, dtype=pl.float64)), "prune_2_4: .* not float64"),
        (ValueError, lambda: s.Sparse24(z(3, 3), w.metadata, (3, 6)), "Sparse24: .* multiple of 4"),
        (ValueError, lambda: s.Sparse24(z(3, 8), w.metadata, (3, 8)), r"must be \[3, 4\]"),
        (ValueError, lambda: s.Sparse24(w.values, w.metadata[:2], (3, 8)), r"must be \[3, 1\]"),
        (TypeError, lambda: s.Sparse24(w.values, z(3, 1), (3, 8)), "must be uint32"),
        (ValueError, lambda: w.with_values(z(3, 8)), r"with_values: the values are \[3, 8\]"),
        (TypeError, lambda: s.matmul_2_4(z(2, 8, dtype=pl.float16), w), "must have w's dtype"),
        (ValueError, lambda: s.matmul_2_4(z(2, 4), w), r"matmul_2_4: x is \[2, 4\]"),
        (ValueError, lambda: s.matmul_2_4(z(2, 8), w, 1, z(2, 1)), r"scale_w is \[2, 1\]"),
        (TypeError, lambda: s.matmul_2_4(z(2, 8), w, out_dtype=pl.int32), "out_dtype must be"),
        (TypeError, lambda: pl.nn.linear(z(2, 8, dtype=pl.float64), w), "linear: .* float64"),
    ]:
        with pytest.raises(error, match=message):
            call()
