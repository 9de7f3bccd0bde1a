"""Block tensors and `PackedWeight` around their kernels: slabs, gradients, transforms, moving."""

import copy
import functools
import pickle

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, dtypes_on, gradient, gradients, host
from support.memory import peak_bytes
from support.weight_formats import BY_NAME, assert_near, exact, normal, on

Q4_0 = BY_NAME["q4_0"]


@functools.cache
def coded_dtype():
    """A dtype without a layout: eight signs in a byte."""

    def places(x):
        return pl.arange(8, dtype=pl.uint8, device=x.device)

    return pl.register_dtype(
        "test_signs",
        8,
        1,
        encode=lambda x: ((x < 0) << places(x)).sum(axis=-1, keepdims=True).astype(pl.uint8),
        decode=lambda byte: 0.05 - 0.1 * (byte >> places(byte) & 1),
    )


def draw(kind, rng, shape, device):
    """A weight of each kind that takes its own path, and its values."""
    if kind == "coded":
        size = (*shape[:-1], shape[-1] // 8, 1)
        weight = pl.from_blocks(*on(device, rng.integers(0, 256, size, np.uint8)), coded_dtype())
        return weight, host(weight.astype(pl.float32))
    weight, values = Q4_0.draw(rng, shape, device)
    return pl.nn.pack(weight) if kind == "packed" else weight, values


kinds = pytest.mark.parametrize("kind", ["packed", "blocks", "coded"])


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("packed", pl.bfloat16), ("blocks", pl.float32), ("coded", pl.float32)],
    ids=str,
)
def test_derivatives_of_linear(kind, dtype, device, rng):
    weight, values = draw(kind, rng, (75, 64), device)
    inputs = [normal(rng, shape, dtype, device) for shape in [(2, 9, 64), 75, (9, 75)]]
    seed = normal(rng, (2, 9, 75), dtype, device)

    def derivatives(w, inputs, seed):
        def f(x, bias, residual):
            return pl.nn.linear(x, w, bias, "gelu_tanh", residual)

        second = gradient(lambda x: pl.square(gradients(f, [x, *inputs[1:]], seed)[0]), inputs[0])
        plain = gradients(lambda x: pl.nn.linear(x, w), inputs[:1], seed)
        return [*gradients(f, inputs, seed), pl.jvp(f, inputs, inputs)[1], *plain], second

    wide = [x.astype(pl.float32) for x in inputs]
    first, second = derivatives(weight, inputs, seed)
    expected_first, expected_second = derivatives(
        *on(device, values), wide, seed.astype(pl.float32)
    )
    for actual, expected in zip(first, expected_first, strict=True):
        assert_near(actual, exact(expected), dtype)
    # Two products on the way may each round their rows, and add 1%.
    error = np.linalg.norm(exact(second) - exact(expected_second))
    assert error <= 0.02 * np.linalg.norm(exact(expected_second))


@kinds
@pytest.mark.parametrize("shape", [(2, 64), (20, 2, 64)], ids=["few", "many"])
def test_derivatives_of_experts(kind, shape, device, rng):
    weight, values = draw(kind, rng, (6, 75, 64), device)
    [ids] = on(device, rng.integers(-6, 6, (shape[0], 2)))
    inputs = [normal(rng, size, pl.float32, device) for size in [shape, (6, 75)]]
    seed = normal(rng, (shape[0], 2, 75), pl.float32, device)

    def derivatives(w):
        def f(x, bias):
            return pl.nn.expert_linear(x, w, ids, bias, "silu")

        return [f(*inputs), *gradients(f, inputs, seed), pl.jvp(f, inputs, inputs)[1]]

    for actual, expected in zip(derivatives(weight), derivatives(*on(device, values)), strict=True):
        assert_near(actual, exact(expected), pl.float32)


@kinds
def test_a_large_weight_is_never_expanded_whole(kind, device, rng):
    if device.startswith("webgpu"):
        pytest.skip("the slabs are those of the other devices, and a software adapter takes long")
    out = 8195 if device == "cpu" else 6 * 8195
    part, values = draw("coded" if kind == "coded" else "blocks", rng, (out // 5, 2048), device)
    blocks = pl.from_blocks(pl.tile(pl.to_blocks(part), (5, 1, 1)), part.dtype)
    weight = pl.nn.pack(blocks) if kind == "packed" else blocks
    x = normal(rng, (2, 2048), pl.float32, device)
    ids = pl.asarray([[4], [-5]], device=device)
    stack = blocks.reshape(5, -1, 2048)
    stack = pl.nn.pack(stack) if kind == "packed" else stack

    def both(product):
        def call(x):
            y, pullback = pl.vjp(product, x)
            return y, *pullback(y)

        return call

    sums = host(x) @ values.T
    linear = both(lambda x: pl.nn.linear(x, weight))
    for call, expected in [
        (linear, np.tile(sums, 5)),
        (pl.compile(linear), np.tile(sums, 5)),
        (both(lambda x: pl.nn.expert_linear(x, stack, ids)), sums[:, None]),
    ]:
        assert peak_bytes(device, functools.partial(call, x)) < blocks.size
        y, by_x = call(x)
        assert_near(y, expected, pl.float32)
        assert_near(by_x, host(y).reshape(2, -1, out // 5).sum(1) @ values, pl.float32)
    assert peak_bytes(device, lambda: pl.nn.embedding(ids, weight)) < blocks.size / 100
    if kind == "packed":
        assert weight.astype(blocks.dtype).tobytes() == blocks.tobytes()


def test_lora_trains_over_a_four_bit_model(device, rng):
    first, second = (pl.nn.pack(Q4_0.draw(rng, (64, 64), device)[0]) for _ in range(2))

    def model(x, down, up):
        hidden = pl.nn.linear(x, first, activation="silu", residual=x @ down.T @ up.T)
        return pl.nn.linear(hidden, second)

    def draw_factors():
        return [0.1 * normal(rng, shape, pl.float32, device) for shape in [(2, 64), (64, 2)]]

    x = normal(rng, (128, 64), pl.float32, device)
    target, factors = model(x, *draw_factors()), draw_factors()
    for factor in factors:
        factor.requires_grad = True
    optimizer = pl.optim.AdamW(factors, lr=0.02, weight_decay=0)

    @pl.compile
    def step():
        optimizer.zero_grad()
        loss = pl.square(model(x, *factors) - target).mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [step().item() for _ in range(60)]
    assert losses[-1] < 0.05 * losses[0]


@pytest.mark.parametrize("kind", ["packed", "blocks"])
def test_transforms_take_and_capture_a_weight(kind, device, rng):
    x = normal(rng, (3, 64), pl.float32, device)

    def loss(x, w):
        return pl.nn.linear(x, w, activation="tanh").sum()

    captured = None
    calls = [
        pl.grad(loss),
        pl.compile(pl.grad(loss)),
        pl.grad(pl.compile(loss)),
        pl.grad(pl.checkpoint(loss)),
    ]
    by_capture = pl.compile(pl.grad(lambda x: loss(x, captured)))
    for _ in range(2):
        captured, values = draw(kind, rng, (40, 64), device)
        expected = exact(pl.grad(loss)(x, *on(device, values)))
        for call in calls:
            assert_near(call(x, captured), expected, pl.float32)
        assert_near(by_capture(x), expected, pl.float32)


def test_a_block_tensor_that_a_gradient_needs_may_not_change(device, rng):
    weight, _ = Q4_0.draw(rng, (8, 32), device)
    y, pullback = pl.vjp(lambda x: pl.nn.linear(x, weight), pl.ones(32, device=device))
    weight[0] = weight[1]
    with pytest.raises(ValueError, match="overwritten"):
        pullback(y)


def each_kind_of_packed_weight(rng, device):
    dense = normal(rng, (37, 64), pl.bfloat16, device)
    blocks = [BY_NAME["q6_k"].draw(rng, (2, 37, 256), device)[0], dense.astype(coded_dtype())]
    return [
        *map(pl.nn.pack, [dense, pl.sparse.prune_2_4(dense), *blocks]),
        BY_NAME["nvfp4"].draw(rng, (2, 37, 64), device)[0],
        BY_NAME["int3_in_64"].draw(rng, (37, 64), device)[0],
        pl.quant.from_scaled(*pl.quant.quantize(dense[:, :60], pl.int8)),
    ]


def test_moving_and_saving_lose_nothing(device, rng, tmp_path):
    for weight in each_kind_of_packed_weight(rng, device):
        values = host(weight.astype(pl.float32))
        moved = weight.to_device("cpu")
        assert (moved.device, moved.shape) == ("cpu", weight.shape)
        copies = [
            moved.to_device(device),
            pickle.loads(pickle.dumps(weight)),
            copy.deepcopy(weight),
        ]
        if "blocks" in (state := weight.state_dict()):
            pl.io.save(tmp_path / "weight.safetensors", state)
            state = pl.io.load(tmp_path / "weight.safetensors", device)
        for again in [*copies, pl.nn.PackedWeight.from_state_dict(state)]:
            assert (again.device, again.nbytes) == (device, weight.nbytes)
            assert_equal(again.astype(pl.float32), values)


def test_a_damaged_state_is_refused(rng):
    state = each_kind_of_packed_weight(rng, "cpu")[-1].state_dict()
    for change, message in [
        ({"layout": state["layout"][:-1]}, "layout is damaged"),
        ({"blocks": state["blocks"][..., :-1]}, "outside the block"),
        ({"columns": state["columns"][:, 1:]}, "columns is"),
    ]:
        with pytest.raises(ValueError, match=f"from_state_dict: .*{message}"):
            pl.nn.PackedWeight.from_state_dict(state | change)
    with pytest.raises(ValueError, match='has no "blocks"'):
        pl.nn.PackedWeight.from_state_dict({})


def test_dense_and_pruned_weights_are_copied(device, rng):
    dense, x = (normal(rng, shape, pl.float32, device) for shape in [(64, 37), (3, 64)])
    pruned, ids = pl.sparse.prune_2_4(dense.T), pl.asarray([[36, 0]], device=device)
    for weight, values in [(dense.T, dense.T.copy()), (pruned, pruned.to_dense())]:
        packed = pl.nn.pack(weight)
        assert (
            repr(packed)
            == f"PackedWeight(shape=(37, 64), nbytes={weight.nbytes}, device='{x.device}')"
        )
        getattr(weight, "values", weight).assign(0)
        assert_close(pl.nn.linear(x, packed), host(x @ values.T), atol=1e-4)
        assert_equal(pl.nn.embedding(ids, packed), values[ids])
    stack = normal(rng, (37, 5, 64), pl.float32, device)
    expected = pl.nn.expert_linear(x[:1], stack, ids)
    assert_equal(pl.nn.expert_linear(x[:1], pl.nn.pack(stack), ids), expected)


@pytest.mark.parametrize("kind", ["packed", "coded"])
def test_the_widest_and_narrowest_activations(kind, device, rng):
    (weight, values), (stack, stacked) = (
        draw(kind, rng, s, device) for s in [(40, 64), (1, 40, 64)]
    )
    ids, bias = pl.zeros((9, 1), dtype=pl.int32, device=device), pl.ones((1, 40), device=device)
    for dtype in dtypes_on(device, [pl.float64, pl.float8_e4m3fn]):
        x = normal(rng, (9, 64), dtype, device)
        for y, expected in [
            (pl.nn.linear(x, weight), exact(x) @ values.T),
            (pl.nn.linear(x, weight, bias[0]), exact(x) @ values.T + 1),
            (pl.nn.expert_linear(x, stack, ids, bias)[:, 0], exact(x) @ stacked[0].T + 1),
        ]:
            assert y.dtype == dtype
            assert_close(y, expected, rtol=pl.finfo(dtype).eps / 2, atol=0.02)


@pytest.mark.parametrize(("rows", "out", "width"), [(0, 8, 32), (2, 0, 32), (2, 8, 0)])
def test_empty_sizes(rows, out, width, device):
    stack = pl.from_blocks(
        pl.zeros((3, out, width // 32, 18), dtype=pl.uint8, device=device), Q4_0.dtype
    )
    x, ids = (
        pl.ones((rows, width), device=device),
        pl.zeros((rows, 2), dtype=pl.int64, device=device),
    )
    bias = pl.ones((3, out), device=device)
    for experts, matrix in [(stack, stack[0]), (pl.nn.pack(stack), pl.nn.pack(stack[0]))]:
        for f, shape in [
            (functools.partial(pl.nn.linear, weight=matrix, bias=bias[0]), (rows, out)),
            (
                functools.partial(pl.nn.expert_linear, weight=experts, ids=ids, bias=bias),
                (rows, 2, out),
            ),
        ]:
            assert_equal(f(x), np.ones(shape))
            assert_equal(gradient(f, x), np.zeros(x.shape))
        assert pl.nn.embedding(ids[:0], matrix).shape == (0, 2, width)
        assert matrix.astype(Q4_0.dtype).shape == (out, width)


def test_errors(device, rng):
    stack, _ = Q4_0.draw(rng, (2, 8, 32), device)
    x, ids = pl.ones((1, 32), device=device), pl.zeros((1, 1), dtype=pl.int64, device=device)
    nn, matrix = pl.nn, pl.nn.pack(stack[0])
    for error, call, message in [
        (ValueError, lambda: nn.pack(x[0]), r"pack: the weight is \[32\]"),
        (TypeError, lambda: nn.pack(ids), "pack: the weight must be floating"),
        (ValueError, lambda: nn.linear(x[:, 1:], matrix), r"linear: x is \[1, 31\]"),
        (ValueError, lambda: nn.linear(x, stack), r"weight is \[2, 8, 32\]"),
        (ValueError, lambda: nn.linear(x, nn.pack(stack)), r"weight is \[2, 8, 32\]"),
        (TypeError, lambda: nn.linear(ids, matrix), "x must be floating"),
        (ValueError, lambda: nn.expert_linear(x, matrix, ids), r"weight is \[8, 32\]"),
        (ValueError, lambda: nn.expert_linear(x, stack, ids, None, "swish"), "unknown activation"),
        (ValueError, lambda: nn.embedding(ids, nn.pack(stack)), "must be a matrix"),
        (TypeError, lambda: nn.embedding(x, matrix), "must be integers"),
        (TypeError, lambda: nn.embedding(ids, matrix, dtype=pl.int8), "dtype must be floating"),
    ]:
        with pytest.raises(error, match=message):
            call()
    if device != "cpu":
        with pytest.raises(ValueError, match="linear"):
            nn.linear(x.to_device("cpu"), matrix)
