"""Gradients add up in float32, and reach a float32 tensor without passing through a narrow one."""

import numpy as np
import pytest

import plait as pl
from plait import nn
from support import assert_close, assert_equal, gradient

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])
narrow = pytest.mark.parametrize("dtype", [pl.float16, pl.bfloat16], ids=str)


def ids_for(x):
    return pl.zeros((x.shape[0], 1), dtype=pl.int64, device=x.device)


def channels(x):
    return x.T[None]


# Each takes x [rows, 4] and a weight [4, 4], every element of which gets the sum of a column of x.
PRODUCTS = {
    "linear": nn.linear,
    "linear with a bias": lambda x, w: nn.linear(x, w, pl.zeros_like(w[0]), activation="relu"),
    "linear of a batch": lambda x, w: nn.linear(x.reshape(17, -1, 4), w),
    "experts": lambda x, w: nn.expert_linear(x, w[None], ids_for(x)),
    "convolution": lambda x, w: nn.conv1d(channels(x), w[..., None]),
    "transposed convolution": lambda x, w: nn.conv_transpose1d(channels(x), w[..., None]),
    "promoted matmul": lambda x, w: x @ w,
    "cast for matmul": lambda x, w: x @ w.astype(x.dtype),
    "cast and views": lambda x, w: x @ w.astype(x.dtype).T.reshape(2, 8).reshape(4, 4),
    "cast and slices": lambda x, w: pl.concat([x @ row for row in pl.unstack(w.astype(x.dtype))]),
    "cast for einsum": lambda x, w: pl.einsum("ri,oi->ro", x, w.astype(x.dtype)),
    "cast for a broadcast": lambda x, w: x[:, None] * w.astype(x.dtype),
    "cast and broadcast_to": lambda x, w: (
        x[:, None] * pl.broadcast_to(w.astype(x.dtype), (x.shape[0], 4, 4))
    ),
    "cast for embedding": lambda x, w: (
        x[:, :1] * nn.embedding(ids_for(x)[:, 0], w.astype(x.dtype).reshape(1, 16))
    ),
}
# 4,097 times 20 overflows float16, and has too many digits for bfloat16.
ROWS = 4097


@both_ways
@narrow
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_wide_weight_gets_an_unrounded_gradient(name, dtype, wrap, tensor):
    x, w = tensor(np.full((ROWS, 4), 20), dtype), tensor(np.ones((4, 4)), pl.float32, grad=True)
    y = wrap(PRODUCTS[name])(x, w)
    y.backward(pl.ones_like(y))
    assert_equal(w.grad, np.full((4, 4), 20 * ROWS))


@narrow
def test_so_do_the_values_of_a_2_4_weight(dtype, tensor):
    x = tensor(np.full((ROWS, 32), 20), dtype)
    dense = tensor(np.tile([1, 1, 0, 0], (2, 8)), pl.float32)
    found = gradient(lambda w: nn.linear(x, pl.sparse.prune_2_4(w)), dense)
    assert_equal(found, np.tile([20 * ROWS, 20 * ROWS, 0, 0], (2, 8)))


@narrow
def test_so_do_biases_that_are_cast(dtype, tensor):
    x, w = tensor(np.ones((ROWS, 4)), dtype), tensor(np.ones((4, 4)), dtype)
    for f in (
        lambda b: nn.linear(x, w, b.astype(dtype)),
        lambda b: nn.linear(x, w, b.astype(dtype), activation="relu"),
        lambda b: nn.layer_norm(x, w[0], b.astype(dtype)),
    ):
        assert_equal(gradient(f, tensor(np.ones(4), pl.float32)), [ROWS] * 4)


def test_a_hook_and_a_transform_see_the_tensors_own_dtype(tensor):
    x, w = tensor(np.ones((ROWS, 1)), pl.bfloat16), tensor([1], pl.float32, grad=True)
    seen, rounded = [], w.astype(pl.bfloat16)
    rounded.register_hook(lambda g: seen.append(g.dtype))
    (x @ rounded).sum().backward()
    assert seen == [pl.bfloat16]
    assert_equal(w.grad, [ROWS])
    assert gradient(lambda v: x @ v, rounded).dtype == pl.bfloat16


def test_an_unrounded_gradient_differentiates_again(tensor):
    x = tensor([[1], [2]], pl.bfloat16)
    slope = pl.grad(lambda w: (nn.linear(x, w) ** 2).sum())
    assert_equal(pl.grad(lambda w: slope(w).sum())(tensor([[3]], pl.float32)), [[10]])


USES = {
    "whole": lambda w, _: w.sum(),
    "slice": lambda w, _: w[:2].sum(),
    "slice of a view": lambda w, _: w[None][0, :2].sum(),
    "gather": lambda w, ids: w[ids].sum(),
}


@pytest.mark.parametrize(
    ("wrap", "count"), [(lambda f: f, 1000), (pl.compile, 300)], ids=["eager", "compiled"]
)
@pytest.mark.parametrize("names", [*([name] for name in USES), list(USES)], ids="+".join)
def test_a_narrow_tensor_that_is_used_often_sums_in_float32(names, wrap, count, tensor):
    w, ids = tensor([1, 1, 1], pl.bfloat16, grad=True), tensor([1, 0])

    def total(w):
        return pl.stack([USES[names[i % len(names)]](w, ids) for i in range(count)]).sum()

    wrap(total)(w).backward()
    assert w.grad.dtype == pl.bfloat16
    assert_equal(w.grad[:2], [count, count])


def test_terms_may_overflow_if_their_sum_does_not(tensor):
    w = tensor([1], pl.float16, grad=True)
    pl.concat([w * k for k in (-60000, 60000, 60000)]).sum().backward()
    assert_equal(w.grad, [60000])


@both_ways
@pytest.mark.parametrize("ignored", [-np.inf, np.inf, np.nan])
def test_an_ignored_row_has_a_gradient_of_zero(ignored, wrap, tensor):
    logits, targets = tensor([[0.0, 0.0], [ignored] * 2], pl.float32), tensor([0, -100])
    slope = pl.grad(lambda x: nn.cross_entropy(x, targets))
    assert_close(wrap(slope)(logits), [[-0.5, 0.5], [0, 0]])
    curvature = pl.grad(lambda x: slope(x)[:, 0].sum())
    assert_close(wrap(curvature)(logits), [[0.25, -0.25], [0, 0]])
