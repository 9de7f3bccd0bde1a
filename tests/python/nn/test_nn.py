"""Inputs on which the functions of a transformer commonly go wrong."""

import numpy as np
import pytest

import plait as pl
from records import normalization
from support import assert_close, assert_equal, gradient, gradients, host


def test_layer_norm_does_not_cancel(tensor):
    x = tensor([30000.0, 30001, 30003, 30008])
    assert_close(pl.nn.layer_norm(x), [-0.97333, -0.64889, 0, 1.62221], atol=1e-5)


def test_rms_norm_does_not_overflow_float16(tensor):
    assert_close(pl.nn.rms_norm(tensor([300, -400], pl.float16)), [0.8486, -1.1318], 1e-4)


def test_rms_norm_gradient(tensor):
    by_x = gradient(lambda x: pl.nn.rms_norm(x, tensor([0.5, 1, 2])), tensor([1.0, -2, 4]))
    assert_close(by_x, [0.0719933, 0.6119417, 0.2879734], 1e-5)


@pytest.mark.parametrize("width", [1, 3, 100, 255, 2880, 70_001])
def test_norms_take_any_width(width, tensor, rng):
    x, weight, bias = rng.normal(size=(3, 3, width)).astype(np.float32)
    arguments = tensor(x), tensor(weight[0]), tensor(bias[0])
    assert_close(pl.nn.rms_norm(*arguments[:2]), normalization.rms_norm(x.astype(float), weight[0]))
    assert_close(
        pl.nn.layer_norm(*arguments),
        normalization.layer_norm(x.astype(float), weight[0], bias[0]),
        atol=2e-6,
    )


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_does_not_overflow(approximate, tensor):
    x = tensor([-1e30, -120.0, -17, 17, 120, 1e30])
    assert_close(pl.nn.gelu(x, approximate), [0, 0, 0, 17, 120, 1e30], atol=1e-30)
    assert_close(gradient(lambda x: pl.nn.gelu(x, approximate), x), [0, 0, 0, 1, 1, 1], atol=1e-30)


def test_softmax_does_not_depend_on_the_row_length(tensor):
    x = tensor([-np.inf] * 5000 + [0, 1])
    assert_close(pl.nn.softmax(x), [0] * 5000 + [0.268941, 0.731059], 2e-6)
    assert_close(pl.nn.log_softmax(tensor([1e4, 0])), [0, -1e4])


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "silu"])
def test_nan_reaches_the_gradients(activation, tensor):
    x, weight = tensor([[np.nan, 1], [1, 1]]), tensor([[1.0, 2]])
    by_x, by_weight = gradients(lambda x, w: pl.nn.linear(x, w, activation=activation), [x, weight])
    assert np.isnan(host(by_x)).tolist() == [[True, True], [False, False]]
    assert np.isnan(host(by_weight)).all()


def test_linear_with_an_epilogue_broadcasts_and_rounds_once(tensor):
    x, weight = tensor([[[256, 1]], [[512, 1]]], pl.bfloat16), tensor([[1.0, 1.0]])
    y = pl.nn.linear(x, weight, tensor([-256.0]), residual=tensor([[0.0]]))
    assert (y.dtype, y.flatten().tolist()) == (pl.bfloat16, [1, 256])


def test_float32_weights_train_a_bfloat16_network(tensor, rng):
    x = tensor(rng.normal(size=(1, 1, 4, 8)), pl.bfloat16)
    weight, scale, sinks = (
        tensor(rng.normal(size=s), pl.float32, grad=True) for s in [(8, 8), 8, 1]
    )
    hidden = pl.nn.linear(pl.nn.layer_norm(pl.nn.rms_norm(x, scale), scale, scale), weight, scale)
    out = pl.nn.attention(hidden, hidden, hidden, sinks=sinks)
    out.sum().backward()
    assert out.dtype == pl.bfloat16
    assert {p.grad.dtype for p in (weight, scale, sinks)} == {pl.float32}


def heads(tensor, rows):
    return tensor(rows, pl.float32)[None, None]


@pytest.mark.parametrize("mask", [[[True, True], [False, False]], [[0, 0], [-np.inf, -np.inf]]])
def test_a_fully_masked_row_gives_zeros(mask, tensor):
    def f(q, k, v):
        return pl.nn.attention(q, k, v, scale=1, mask=tensor(mask))

    inputs = heads(tensor, np.eye(2)), heads(tensor, np.eye(2)), heads(tensor, [[1, 2], [3, 4]])
    assert_close(f(*inputs)[0, 0], [[1.537883, 2.537883], [0, 0]])
    by_q, by_k, by_v = gradients(f, inputs)
    assert np.isfinite([host(by_q), host(by_k), host(by_v)]).all()
    assert_equal(by_q[0, 0, 1], [0, 0])


def test_the_causal_mask_aligns_the_last_query_with_the_last_key(tensor):
    q, k, v = (
        heads(tensor, [[0], [0]]),
        heads(tensor, [[0], [0], [0]]),
        heads(tensor, [[3], [6], [12]]),
    )
    assert_close(pl.nn.attention(q, k, v, causal=True).flatten(), [4.5, 7])


def test_a_sink_counts_once(tensor):
    def f(sinks):
        q, k, v = heads(tensor, [[1]]), heads(tensor, [[0], [1]]), heads(tensor, [[2], [6]])
        return pl.nn.attention(q, k, v, sinks=sinks)

    assert_close(f(tensor([0.5])).flatten(), [3.411530])
    assert_close(gradient(f, tensor([0.5])), [-1.048008], 2e-6)


def test_nan_past_the_valid_keys_has_no_effect(tensor):
    def f(q, kv):
        return pl.nn.attention(q, kv, kv, kv_lengths=tensor([1]))

    inputs = heads(tensor, [[1]]), heads(tensor, [[2], [np.nan]])
    assert f(*inputs).item() == 2
    assert [g.flatten().tolist() for g in gradients(f, inputs)] == [[0], [1, 0]]


@pytest.mark.parametrize("target", [3, -1])
def test_a_target_that_is_no_class_is_an_error(target, tensor):
    with pytest.raises(IndexError, match=f"cross_entropy: index {target} is out of range"):
        pl.nn.cross_entropy(tensor([[1.0, 2, 3]]), tensor([target])).item()


def test_wrong_arguments_are_named(device):
    def z(*shape):
        return pl.zeros(shape, device=device)

    q = z(1, 4, 2, 8)
    for call, message in [
        (lambda: pl.nn.attention(q, z(1, 3, 2, 8), z(1, 3, 2, 8)), "heads of k do not divide"),
        (lambda: pl.nn.attention(q, q, z(1, 4, 3, 8)), r"v is \[1, 4, 3, 8\]"),
        (lambda: pl.nn.attention(q, q, q, window=2), "a window needs causal"),
        (lambda: pl.nn.attention(q, q, q, sinks=z(3)), r"sinks is \[3\] but must be \[4\]"),
        (lambda: pl.nn.attention(q, q, q, mask=z(3, 2)), "the mask is"),
        (lambda: pl.nn.linear(q, z(8, 3)), r"weight is \[8, 3\]"),
        (lambda: pl.nn.linear(q, z(3, 8), activation="swish"), 'unknown activation "swish"'),
        (lambda: pl.nn.layer_norm(q, z(4)), r"weight is \[4\] but must be \[8\]"),
        (lambda: pl.nn.cross_entropy(z(2, 3), z(3)), r"targets \[3\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
