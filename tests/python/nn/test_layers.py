"""What each layer computes, against NumPy. `test_layers_torch.py` trains them beside PyTorch's."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import plait as pl
from support import assert_close, assert_equal, host, widened, widest


def arrays_of(layer):
    return {name: widened(host(x)) for name, x in layer.state_dict().items()}


def perturbed(layer):
    """Norms start as the identity and biases as 0, which would hide them."""
    for x in layer.parameters():
        pl.nn.init.normal(x, 0.2, 0.4)
    return layer


def test_linear(device, tensor, rng):
    layer, x = pl.nn.Linear(5, 3, device=device), rng.normal(size=(2, 4, 5))
    w = arrays_of(layer)
    y = x @ w["weight"].T + w["bias"]
    assert_close(layer(tensor(x)), y, 1e-5, 1e-6)
    assert_close(layer(tensor(x), "relu", tensor(y)), np.maximum(y, 0) + y, 1e-5, 1e-6)
    assert (layer.in_features, layer.out_features) == (5, 3)
    assert list(pl.nn.Linear(5, 3, bias=False).state_dict()) == ["weight"]
    assert layer(tensor(x, pl.bfloat16)).dtype == pl.bfloat16


def test_the_padding_row_starts_as_zeros_and_gets_no_gradient(device, tensor):
    layer = pl.nn.Embedding(4, 2, padding_idx=-2, device=device)
    rows = layer(tensor([2, 1, -2, 1]))
    assert_equal(rows, host(layer.weight)[[2, 1, 2, 1]])
    assert_equal(rows[0], [0, 0])
    rows.sum().backward()
    assert_equal(layer.weight.grad[:, 0], [0, 2, 0, 0])


@pytest.mark.parametrize(
    ("mode", "as_numpy"),
    [("zeros", "constant"), ("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")],
)
@pytest.mark.parametrize(("padding", "widths"), [((1, 2), [1, 1, 2, 2]), ("same", [1, 1, 0, 1])])
def test_padding_modes(mode, as_numpy, padding, widths, device, tensor, rng):
    layer = pl.nn.Conv2d(2, 4, (3, 2), padding=padding, padding_mode=mode, device=device)
    x = rng.normal(size=(1, 2, 5, 6)).astype(np.float32)
    padded = np.pad(x, [(0, 0), (0, 0), widths[:2], widths[2:]], as_numpy)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (2, 3))
    w = arrays_of(layer)
    y = np.einsum("ncyxij,ocij->noyx", windows, w["weight"]) + w["bias"][:, None, None]
    assert_close(layer(tensor(x)), y, 1e-5, 1e-5)


def test_convolutions_pass_their_options_on(device, tensor, rng):
    options = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
    for kind, function, axes, more in [
        (pl.nn.Conv1d, pl.nn.conv1d, 1, {}),
        (pl.nn.Conv3d, pl.nn.conv3d, 3, {}),
        (pl.nn.ConvTranspose1d, pl.nn.conv_transpose1d, 1, {"output_padding": 1}),
        (pl.nn.ConvTranspose2d, pl.nn.conv_transpose2d, 2, {"output_padding": (0, 1)}),
    ]:
        layer = kind(2, 6, 2, **options, **more, device=device)
        assert layer.weight.shape == ((2, 3) if more else (6, 1)) + (2,) * axes
        x = tensor(rng.normal(size=(1, 2) + (4,) * axes), pl.float32)
        assert_equal(layer(x), function(x, layer.weight, layer.bias, **options, **more))


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def test_norms(device, tensor, rng):
    x = rng.normal(size=(3, 4, 5)).astype(np.float32)
    layer = perturbed(pl.nn.LayerNorm((4, 5), eps=0.1, device=device))
    w = arrays_of(layer)
    y = standardized(x, (1, 2), 0.1) * w["weight"] + w["bias"]
    assert_close(layer(tensor(x)), y, 1e-5, 1e-6)

    layer = perturbed(pl.nn.RMSNorm(5, device=device))
    tiny = x * 1e-4
    y = tiny / np.sqrt((tiny**2).mean(-1, keepdims=True) + 2.0**-23) * arrays_of(layer)["weight"]
    assert_close(layer(tensor(tiny)), y, 1e-5, 1e-6)

    layer = perturbed(pl.nn.GroupNorm(2, 4, device=device))
    w = arrays_of(layer)
    y = standardized(x.reshape(3, 2, 10), 2, 1e-5).reshape(x.shape)
    assert_close(layer(tensor(x)), y * w["weight"][:, None] + w["bias"][:, None], 1e-5, 1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("momentum", [0.25, None])
def test_batch_norm_keeps_running_statistics(wrap, momentum, device, tensor, rng):
    layer = pl.nn.BatchNorm(4, momentum=momentum, device=device)
    call, mean, variance = wrap(layer), 0, 1
    for count, x in enumerate(rng.normal(1, 2, (3, 6, 4, 5)).astype(np.float32), 1):
        assert_close(call(tensor(x)), standardized(x, (0, 2), 1e-5), 1e-5, 1e-5)
        share = momentum or 1 / count
        mean += share * (x.mean((0, 2)) - mean)
        variance += share * (x.var((0, 2), ddof=1) - variance)
    layer.eval()
    assert_close(
        call(tensor(x)), (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5), 1e-5, 1e-5
    )
    assert layer.num_batches_tracked.item() == 3


def test_batch_norm_without_running_statistics_always_uses_the_batchs(device, tensor, rng):
    layer = pl.nn.BatchNorm(4, affine=False, track_running_stats=False, device=device).eval()
    x = rng.normal(size=(6, 4)).astype(np.float32)
    assert layer.state_dict() == {}
    assert_close(layer(tensor(x)), standardized(x, 0, 1e-5), 1e-5, 1e-6)


def multihead(w, heads, query, key, value, hidden, extra_zero=False):
    """Of sequences [batch, length, width]. `hidden` is [batch, queries, keys]."""
    weights = (
        np.split(w["in_proj_weight"], 3)
        if "in_proj_weight" in w
        else [w[f"{x}_proj_weight"] for x in "qkv"]
    )
    q, k, v = (
        x @ weight.T + bias
        for x, weight, bias in zip(
            (query, key, value), weights, np.split(w["in_proj_bias"], 3), strict=True
        )
    )
    if "bias_k" in w:
        k, v = (
            np.concatenate([x, w[name].repeat(len(x), 0)], 1)
            for x, name in [(k, "bias_k"), (v, "bias_v")]
        )
    k, v = (np.pad(x, [(0, 0), (0, int(extra_zero)), (0, 0)]) for x in (k, v))
    hidden = np.pad(hidden, [(0, 0), (0, 0), (0, k.shape[1] - hidden.shape[2])])
    q, k, v = (x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (q, k, v))
    shares = softmax(np.where(hidden[:, None], -np.inf, q @ k.mT / np.sqrt(q.shape[-1])), -1)
    mixed = (shares @ v).swapaxes(1, 2).reshape(query.shape)
    return mixed @ w["out_proj.weight"].T + w["out_proj.bias"], shares


def test_causal_self_attention(device, tensor, rng):
    layer = perturbed(pl.nn.MultiheadAttention(8, 2, device=device))
    x = rng.normal(size=(2, 5, 8)).astype(np.float32)
    later = np.triu(np.ones((2, 5, 5), bool), 1)
    y, shares = multihead(arrays_of(layer), 2, x, x, x, later)
    steps = tensor(x.swapaxes(0, 1))
    output, weights = layer(steps, steps, steps, is_causal=True)
    assert weights is None
    assert_close(output, y.swapaxes(0, 1), 1e-4, 1e-5)
    one = tensor(x[0])
    output, weights = layer(one, one, one, need_weights=True, is_causal=True)
    assert_close(output, y[0], 1e-4, 1e-5)
    assert_close(weights, shares[0].mean(0), 1e-4, 1e-6)


@pytest.mark.parametrize("is_additive", [False, True])
def test_cross_attention_with_masks_and_extra_keys(is_additive, device, tensor, rng):
    options = {"add_bias_kv": True, "add_zero_attn": True, "kdim": 3, "vdim": 6}
    layer = perturbed(pl.nn.MultiheadAttention(8, 2, batch_first=True, device=device, **options))
    inputs = [rng.normal(size=(2, *x)).astype(np.float32) for x in [(4, 8), (5, 3), (5, 6)]]
    pairs, padding = rng.random((4, 5)) < 0.3, rng.random((2, 5)) < 0.3
    y, shares = multihead(arrays_of(layer), 2, *inputs, pairs | padding[:, None], True)
    mask = np.where(pairs, -np.inf, 0).astype(np.float32) if is_additive else pairs
    output, weights = layer(*map(tensor, inputs), tensor(padding), True, tensor(mask), False)
    assert_close(output, y, 1e-4, 1e-5)
    assert_close(weights, shares, 1e-4, 1e-6)


def recurrent(w, x, state, layers, directions):
    """An LSTM if the state has two parts, and else a GRU."""
    state = [part.copy() for part in state]
    for layer in range(layers):
        sides = []
        for side in range(directions):
            suffix, at = f"_l{layer}" + "_reverse" * side, layer * directions + side
            own = {name.removesuffix(suffix): y for name, y in w.items() if name.endswith(suffix)}
            hs = []
            for row in x[:: 1 - 2 * side]:
                a = row @ own["weight_ih"].T + own.get("bias_ih", 0)
                b = state[0][at] @ own["weight_hh"].T + own.get("bias_hh", 0)
                if len(state) == 2:
                    i, f, g, o = np.split(a + b, 4, -1)
                    state[1][at] = expit(f) * state[1][at] + expit(i) * np.tanh(g)
                    h = expit(o) * np.tanh(state[1][at])
                    h = h @ own["weight_hr"].T if "weight_hr" in own else h
                else:
                    r, z, _ = np.split(expit(a + b), 3, -1)
                    n = np.tanh(np.split(a, 3, -1)[2] + r * np.split(b, 3, -1)[2])
                    h = (1 - z) * n + z * state[0][at]
                state[0][at] = h
                hs.append(h)
            sides.append(np.stack(hs)[:: 1 - 2 * side])
        x = np.concatenate(sides, -1)
    return x, *state


RECURRENT = [
    pytest.param(pl.nn.LSTM, {}, [4, 4], id="LSTM"),
    pytest.param(pl.nn.LSTM, {"proj_size": 2, "bias": False}, [2, 4], id="projected"),
    pytest.param(pl.nn.GRU, {}, [4], id="GRU"),
]


def flat_call(layer, x, *state):
    output, last = layer(x, state if len(state) == 2 else state[0])
    return [output, *last] if len(state) == 2 else [output, last]


@pytest.mark.parametrize(("kind", "options", "widths"), RECURRENT)
def test_recurrent_layers(kind, options, widths, device, tensor, rng):
    layer = kind(3, 4, 2, batch_first=True, bidirectional=True, device=device, **options)
    x, state = rng.normal(size=(5, 2, 3)), [rng.normal(size=(4, 2, width)) for width in widths]
    y, *last = recurrent(arrays_of(layer), x, state, 2, 2)
    inputs = [tensor(part, pl.float32) for part in (x.swapaxes(0, 1), *state)]
    for actual, exact in zip(flat_call(layer, *inputs), [y.swapaxes(0, 1), *last], strict=True):
        assert_close(actual, exact, 1e-4, 1e-5)
    alone, *_ = recurrent(arrays_of(layer), x, [0 * part for part in state], 2, 2)
    assert_close(layer(inputs[0][1])[0], alone[:, 1], 1e-4, 1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(("kind", "options", "widths"), RECURRENT)
def test_recurrent_gradients_are_those_of_differences(
    wrap, kind, options, widths, device, tensor, rng
):
    layer = kind(3, 4, bidirectional=True, device=device, dtype=widest(device), **options)
    inputs = [rng.normal(size=(3, 2, 3)), *(rng.normal(size=(2, 2, width)) for width in widths)]

    def loss(layer, inputs):
        return sum((y * y * y).sum() for y in flat_call(layer, *inputs))

    of_layer, of_inputs = wrap(pl.grad(loss, (0, 1)))(layer, list(map(tensor, inputs)))
    w = arrays_of(layer)
    pairs = [(w[name], gradient) for name, gradient in of_layer.named_parameters()]
    for array, gradient in [*pairs, *zip(inputs, of_inputs, strict=True)]:
        direction, sides = rng.normal(size=array.shape), []
        for step in (1e-6, -2e-6, 1e-6):
            array += step * direction  # noqa: PLW2901
            sides.append(sum((y**3).sum() for y in recurrent(w, inputs[0], inputs[1:], 1, 2)))
        tolerance = 1e-6 if gradient.dtype == pl.float64 else 1e-4
        slope = (sides[0] - sides[1]) / 2e-6
        assert (host(gradient) * direction).sum() == pytest.approx(slope, tolerance, tolerance)


@pytest.mark.float64
@pytest.mark.parametrize("kind", [pl.nn.LSTM, pl.nn.GRU])
def test_recurrent_layers_have_second_derivatives(kind, device, tensor, rng):
    layer = kind(2, 3, device=device, dtype=pl.float64)
    x, direction = map(tensor, rng.normal(size=(2, 3, 1, 2)))

    def loss(x):
        return (layer(x)[0] ** 2).sum()

    slope = pl.grad(loss)
    difference = (slope(x + 1e-6 * direction) - slope(x - 1e-6 * direction)) / 2e-6
    assert_close(pl.hvp(loss, x, direction), difference, 1e-6, 1e-8)


@pytest.mark.parametrize("kind", [pl.nn.LSTM, pl.nn.GRU])
def test_narrow_sequences_train_wide_weights(kind, device, tensor, rng):
    layer, x = kind(3, 4, device=device), tensor(rng.normal(size=(4, 2, 3)), pl.bfloat16)
    assert layer(x)[0].dtype == pl.bfloat16
    slope = pl.grad(lambda layer, x: layer(x)[0].astype(pl.float32).sum())
    narrow, wide = slope(layer, x), slope(layer, x.astype(pl.float32))
    for actual, exact in zip(narrow.parameters(), wide.parameters(), strict=True):
        assert actual.dtype == pl.float32
        assert_close(actual, exact, 0, 0.03 * abs(exact).max().item())


def test_dropout_within_layers_is_on_only_in_training(device, tensor, rng):
    x = tensor(rng.normal(size=(6, 2, 8)), pl.float32)
    for layer, inputs in [
        (pl.nn.Dropout(), [x]),
        (pl.nn.GRU(8, 8, 2, dropout=0.5, device=device), [x]),
        (pl.nn.MultiheadAttention(8, 2, 0.5, device=device), [x, x, x]),
    ]:
        assert pl.any(layer(*inputs)[0] != layer(*inputs)[0])
        assert_equal(layer.eval()(*inputs)[0], layer(*inputs)[0])


def test_initial_distributions():
    pl.random.seed(0)
    for x, bound in [
        (pl.nn.Linear(100, 50).weight, 0.1),
        (pl.nn.Linear(4, 5000).bias, 0.5),
        (pl.nn.Conv2d(8, 200, 5, groups=2).weight, 0.1),
        (pl.nn.ConvTranspose2d(200, 4, 5).weight, 0.1),
        (pl.nn.LSTM(20, 100).weight_ih_l0, 0.1),
        (pl.nn.MultiheadAttention(150, 2).in_proj_weight, 0.1),
        (pl.nn.init.xavier_uniform(pl.empty((200, 100, 2)), gain=2), 0.2),
        (pl.nn.init.kaiming_uniform(pl.empty((600, 10)), mode="fan_out"), 0.1),
        (pl.nn.init.uniform(pl.empty(5000), -3, 3), 3),
    ]:
        assert [x.min().item(), x.max().item()] == pytest.approx([-bound, bound], 0.005)
        assert x.std().item() == pytest.approx(bound / 3**0.5, 0.03)
    for x, deviation in [
        (pl.nn.Embedding(100, 100).weight, 1),
        (pl.nn.init.xavier_normal(pl.empty((150, 50))), 0.1),
        (pl.nn.init.kaiming_normal(pl.empty((100, 200)), nonlinearity="relu"), 0.1),
    ]:
        assert x.std().item() == pytest.approx(deviation, 0.03)
        assert abs(x).max().item() > 3 * deviation


def test_fills_write_to_parameters(device):
    x = pl.nn.Linear(300, 20, device=device).weight
    for fill, value in [
        (pl.nn.init.zeros, 0),
        (pl.nn.init.ones, 1),
        (lambda x: pl.nn.init.constant(x, 3), 3),
    ]:
        assert_equal(fill(x), np.full(x.shape, value))
    drawn = host(pl.nn.init.trunc_normal(x, 1, 2, a=1, b=100, generator=pl.random.Generator(0)))
    assert drawn.min() >= 1
    assert drawn.mean() == pytest.approx(1 + 2 * np.sqrt(2 / np.pi), 0.03)
    assert x.requires_grad
    small = pl.nn.init.orthogonal(x[:3, :8], 2)
    assert_close(small @ small.T, 4 * np.eye(3), 0, 1e-5)
    assert pl.nn.init.calculate_gain("leaky_relu", 1) == 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pl.nn.Linear(-1, 2), ValueError, "in_features is -1"),
        (lambda: pl.nn.Linear(1, 2, dtype=pl.int8), TypeError, "floating"),
        (lambda: pl.nn.Embedding(3, 2, 3), IndexError, "padding_idx"),
        (lambda: pl.nn.Conv2d(3, 4, 3, groups=2), ValueError, "groups"),
        (lambda: pl.nn.Conv2d(3, 4, (3, 3, 3)), ValueError, "kernel_size"),
        (lambda: pl.nn.Conv2d(3, 4, 3, padding_mode="mirror"), ValueError, "mirror"),
        (lambda: pl.nn.LayerNorm(4)(pl.ones((4, 3))), ValueError, r"end in \[4\]"),
        (lambda: pl.nn.GroupNorm(3, 4), ValueError, "divide"),
        (lambda: pl.nn.Dropout(1.5), ValueError, "from 0 to 1"),
        (lambda: pl.nn.MultiheadAttention(8, 3), ValueError, "heads"),
        (
            lambda: pl.nn.MultiheadAttention(4, 2)(*[pl.ones((3, 4))] * 3, pl.ones(2)),
            ValueError,
            "key_padding_mask",
        ),
        (lambda: pl.nn.LSTM(3, 4)(pl.ones((0, 2, 3))), ValueError, "one step"),
        (
            lambda: pl.nn.GRU(3, 4)(pl.ones((5, 2, 3)), pl.ones((2, 4))),
            ValueError,
            r"h is \[2, 4\]",
        ),
        (lambda: pl.nn.Sequential([]), TypeError, "list"),
        (lambda: pl.nn.init.xavier_normal(pl.ones(3)), ValueError, "out, in"),
        (lambda: pl.nn.init.trunc_normal(pl.ones(3), mean=50), ValueError, "next to no"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
