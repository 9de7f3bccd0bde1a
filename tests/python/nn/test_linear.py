"""`linear` with its epilogue, and `expert_linear`, at sizes that take several tiles."""

import itertools

import numpy as np
import pytest

import plait as pl
from records import nn
from support import assert_equal, assert_rounded_from, gradients, num_threads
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


def dtypes(*chosen):
    return pytest.mark.parametrize("dtype", chosen, ids=str)


@shapes
@pytest.mark.parametrize(
    ("dtype", "activation"),
    [(pl.float32, "silu"), (pl.bfloat16, "gelu_tanh"), (pl.float16, None)],
    ids=str,
)
def test_bias_activation_and_residual(dtype, activation, m, n, k, device, rng):
    x, weight = draw(rng, (m, k), dtype, device), draw(rng, (n, k), dtype, device) / k**0.5
    bias, residual = draw(rng, n, pl.float32, device), draw(rng, (m, n), dtype, device)
    y = pl.nn.linear(x, weight, bias, activation, residual)
    x, weight, bias, residual = map(exact, (x, weight, bias, residual))
    magnitudes = nn.linear(np.abs(x), np.abs(weight), np.abs(bias), None, np.abs(residual))
    expected = nn.linear(x, weight, bias, activation, residual)
    assert_rounded_from(y, expected, 4 + roundings(k, dtype, device), magnitudes)


@dtypes(pl.float32, pl.bfloat16)
@pytest.mark.parametrize(("m", "n", "k"), [(2, 144, 80), (150, 144, 80), (37, 45, 91)])
def test_any_layouts(m, n, k, dtype, device, rng):
    x, weight, residual = (draw_small(rng, s, dtype, device) for s in [(m, k), (n, k), (m, n)])
    bias = draw_small(rng, 2 * n, dtype, device)[::-2]
    expected = nn.linear(exact(x), exact(weight), exact(bias), "relu", exact(residual))
    for left, right in itertools.product(LAYOUTS.values(), repeat=2):
        assert_equal(pl.nn.linear(left(x), right(weight), bias, "relu", left(residual)), expected)


@dtypes(pl.float32, pl.bfloat16)
@pytest.mark.parametrize(
    "residual_shape", [(), (40,), (70, 1), (3, 1, 40), (2, 3, 70, 40)], ids=str
)
def test_batches_and_a_broadcast_residual(residual_shape, dtype, device, rng):
    x, weight = (
        draw_small(rng, (2, 3, 70, 24), dtype, device),
        draw_small(rng, (40, 24), dtype, device),
    )
    residual = draw_small(rng, residual_shape, pl.float32, device)
    for view in (x, x[:, ::-1], pl.broadcast_to(x[:1], x.shape)):
        expected = nn.linear(exact(view), exact(weight), 0, "relu", exact(residual))
        assert_equal(pl.nn.linear(view, weight, None, "relu", residual), expected)
    (by_residual,) = gradients(lambda r: pl.nn.linear(x, weight, None, "relu", r), [residual])
    assert_equal(by_residual, np.full(residual_shape, expected.size // residual.size))


@pytest.mark.parametrize(("m", "n", "k"), EMPTY_SHAPES)
def test_empty_sizes(m, n, k, device):
    inputs = [pl.ones(shape, device=device) for shape in [(m, k), (n, k), n]]
    assert_equal(pl.nn.linear(*inputs, "relu"), np.full((m, n), k + 1))
    by = gradients(lambda *inputs: pl.nn.linear(*inputs, "relu"), inputs)
    for gradient, x, expected in zip(by, inputs, (n, m, m), strict=True):
        assert_equal(gradient, np.full(x.shape, expected))


@dtypes(pl.float32, pl.bfloat16)
@pytest.mark.parametrize("m", [3, 140])
def test_nan_and_infinity_are_as_in_the_composition(m, dtype, device):
    x, weight = (pl.ones((rows, 72), dtype=dtype, device=device) for rows in (m, 40))
    bias = pl.zeros(40, device=device)
    x[1, 71], weight[5, 0], weight[6, 70], bias[7] = np.nan, np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        expected = nn.linear(exact(x), exact(weight), exact(bias), "relu")
    assert_equal(pl.nn.linear(x, weight, bias, "relu"), expected)


@dtypes(pl.float32, pl.bfloat16)
@pytest.mark.parametrize("activation", [None, "relu", "gelu_tanh"])
def test_gradients_of_a_large_layer(activation, dtype, device, rng):
    x, residual, seed = (draw(rng, (3, 100, size), dtype, device) for size in (136, 264, 264))
    weight = (draw(rng, (264, 136), dtype, device) / 8).astype(pl.float32)
    point = [x, weight, draw(rng, 264, pl.float32, device), residual]

    def f(x, weight, bias, residual):
        return pl.nn.linear(x, weight, bias, activation, residual)

    def on_host(x):
        return x.to_device("cpu").astype(pl.float64)

    expected = gradients(f, [on_host(x) for x in point], on_host(seed))
    for actual, wide, x in zip(gradients(f, point, seed), expected, point, strict=True):
        assert actual.dtype == x.dtype
        assert relative_error(actual, exact(wide)) < max(pl.finfo(dtype).eps, 1e-6)


def test_the_sums_are_not_stored(device, rng):
    x, weight = (
        draw(rng, (2048, 64), pl.bfloat16, device),
        draw(rng, (1024, 64), pl.bfloat16, device),
    )
    bias, result_bytes = draw(rng, 1024, pl.float32, device), 2048 * 1024 * 2
    assert peak_bytes(device, lambda: pl.nn.linear(x, weight, bias, "gelu")) < 1.5 * result_bytes
    bias.requires_grad = True
    assert peak_bytes(device, lambda: pl.nn.linear(x, weight, bias, "gelu")) < 2.5 * result_bytes


def test_a_residual_may_not_widen_the_result(tensor):
    with pytest.raises(ValueError, match=r"linear: the residual is \[3, 1\]"):
        pl.nn.linear(tensor([[1.0]]), tensor([[1.0]]), residual=tensor([[1.0], [2], [3]]))


def test_cpu_products_do_not_depend_on_the_thread_count(rng):
    x, weight = draw(rng, (300, 1100), pl.float32, "cpu"), draw(rng, (520, 1100), pl.float32, "cpu")
    a, scale_a = pl.quant.quantize(x, pl.float8_e4m3fn, (1, 128))
    b, scale_b = pl.quant.quantize(weight.T, pl.float8_e4m3fn, (128, 128))
    sparse, results = pl.sparse.prune_2_4(weight), set()
    for count in (1, 3, 8):
        with num_threads(count):
            ys = [
                pl.nn.linear(rows, w, None, "silu") for rows in (x, x[0]) for w in (weight, sparse)
            ]
            ys.append(pl.quant.fp8_matmul(a, b, scale_a, scale_b))
            results.add(b"".join(y.tobytes() for y in ys))
    assert len(results) == 1


ROUTINGS = {
    "even": lambda rng, shape: rng.integers(-5, 5, shape),
    "unbalanced": lambda rng, shape: rng.choice([0, 1, 3], shape, p=[0.02, 0.9, 0.08]),
}


@dtypes(pl.float32, pl.bfloat16)
@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.parametrize(
    ("tokens", "n", "k"),
    [(1, 256, 512), (3, 131, 77), (17, 128, 64), (300, 264, 200), (550, 67, 131)],
)
def test_experts_and_their_gradients(tokens, n, k, routing, dtype, device, rng):
    chosen = ROUTINGS[routing](rng, (tokens, 2))
    ids = pl.asarray(chosen, device=device)
    weight, bias = draw(rng, (5, n, k), dtype, device), draw(rng, (5, n), pl.float32, device)
    x, seed = (draw(rng, (tokens, 2, size), dtype, device) for size in (k, n))
    y, pullback = pl.vjp(lambda x, w, b: pl.nn.expert_linear(x, w, ids, b), x, weight, bias)
    by_x, by_weight, by_bias = pullback(seed)
    shared = pl.nn.expert_linear(x[:, 0], weight, ids)
    ulps = roundings(max(2 * tokens, n, k), dtype, device)
    for expert in range(5):
        rows = chosen % 5 == expert
        mask, w = pl.asarray(rows, device=device), exact(weight[expert])
        inputs, seeds = exact(x)[rows], exact(seed)[rows]
        assert_product(y[mask], inputs, w.T, ulps, exact(bias[expert]))
        assert_product(shared[mask], exact(x)[rows.nonzero()[0], 0], w.T, ulps)
        assert_product(by_x[mask], seeds, w, ulps)
        assert_product(by_weight[expert], seeds.T, inputs, ulps)
        assert_product(by_bias[expert], seeds.T, np.ones(len(seeds)), ulps)


@pytest.mark.parametrize("tokens", [1, 150])
def test_experts_in_any_layout(tokens, device, rng):
    x, weight = (draw_small(rng, s, pl.float16, device) for s in [(tokens, 80), (3, 144, 80)])
    chosen = rng.integers(0, 3, (2, tokens))
    ids = pl.asarray(chosen, dtype=pl.int32, device=device).T
    expected = nn.expert_linear(exact(x), exact(weight), chosen.T)
    for layout in LAYOUTS.values():
        assert_equal(pl.nn.expert_linear(layout(x), layout(weight), ids), expected)


def test_an_unchosen_expert_is_not_read_and_none_is_copied(device, rng):
    weight = draw(rng, (4, 512, 512), pl.bfloat16, device)
    weight[2] = np.nan
    x, ids = draw(rng, (8, 512), pl.bfloat16, device), pl.asarray([[3, 1]] * 8, device=device)
    assert pl.isfinite(pl.nn.expert_linear(x, weight, ids)).all()
    assert peak_bytes(device, lambda: pl.nn.expert_linear(x, weight, ids)) < 512 * 512 * 2


@pytest.mark.parametrize("tokens", [1, 300])
@pytest.mark.parametrize("wrong", [3, -4, 2**40])
def test_an_id_out_of_range_is_an_index_error(wrong, tokens, device):
    x, weight = (pl.ones(s, dtype=pl.bfloat16, device=device) for s in [(tokens, 64), (3, 64, 64)])
    ids = pl.zeros((tokens, 2), dtype=pl.int64, device=device)
    ids[-1, 1] = wrong
    with pytest.raises(IndexError, match=f"expert_linear: .*{wrong}"):
        pl.nn.expert_linear(x, weight, ids).tolist()


def test_expert_errors_name_the_cause(device):
    x, weight = pl.ones((2, 4), device=device), pl.ones((3, 5, 4), device=device)
    ids = pl.zeros((2, 1), dtype=pl.int64, device=device)
    for error, arguments, message in [
        (ValueError, (x.T, weight, ids), r"x is \[4, 2\], weight is \[3, 5, 4\] and ids is"),
        (ValueError, (x, weight, ids[:, 0]), r"ids is \[2\]"),
        (ValueError, (x, weight, ids, x), r"bias is \[2, 4\] but must be \[3, 5\]"),
        (TypeError, (x, weight, x), "indices must be integers"),
    ]:
        with pytest.raises(error, match=f"expert_linear: .*{message}"):
            pl.nn.expert_linear(*arguments)
