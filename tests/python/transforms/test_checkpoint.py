import pytest

import plait as pl
from support import assert_close, assert_equal, host
from support.memory import peak_bytes


def plain(f):
    return f


@pytest.mark.parametrize("engine", ["philox", "threefry", "pcg64"])
@pytest.mark.parametrize("outer", [plain, pl.checkpoint, pl.compile])
def test_dropout_a_captured_weight_and_one_input_twice(device, tensor, engine, outer):
    def results(inner, outer):
        generator = pl.random.Generator(1, engine)
        x = tensor([[0.5, -1.0, 2.0, 0.25]] * 8, grad=True)
        weight = tensor([1.0, 2.0, -3.0, 4.0], grad=True)
        computed = weight * weight

        def block(a, b):
            return pl.tanh(pl.nn.dropout(a * weight, 0.5, generator=generator) + b * computed)

        y = outer(lambda x: inner(block)(x, x) * pl.nn.dropout(x, 0.5, generator=generator))(x)
        between = pl.random.uniform(shape=2, device=device, generator=generator)
        y.sum().backward()
        return y, between, x.grad, weight.grad, generator.state

    for x, expected in zip(results(pl.checkpoint, outer), results(plain, plain), strict=True):
        assert_close(x.detach(), host(expected.detach()), 1e-5, 1e-6)


def test_a_compiled_block_draws_the_same_when_it_runs_again(tensor):
    x = tensor([1.0] * 100, grad=True)
    block = pl.checkpoint(pl.compile(lambda x: pl.nn.dropout(x, 0.5)))
    for _ in range(3):
        x.grad, y = None, block(x)
        y.sum().backward()
        assert_equal(x.grad, host(y.detach()))


def test_forward_mode_and_higher_orders(tensor):
    def f(wrap):
        return lambda x: wrap(lambda y: pl.sin(y * x) * y)(x * 2).sum()

    x = tensor([0.3, -0.7])
    assert_close(pl.jvp(f(pl.checkpoint), x, x)[1], host(pl.jvp(f(plain), x, x)[1]), 1e-5)
    assert_close(pl.hessian(f(pl.checkpoint))(x), host(pl.hessian(f(plain))(x)), 1e-5)


def test_results_that_need_no_gradient_or_are_arguments(tensor):
    x = tensor([1.0, 2.0], grad=True)
    out = pl.checkpoint(lambda x, n: {"same": x, "top": x.argmax(), "power": x**n})(x, n=2)
    (out["same"] + out["power"]).sum().backward()
    assert (out["top"].item(), x.grad.tolist()) == (1, [3, 5])


def test_what_would_change_the_second_run_is_an_error(tensor):
    x, shift = tensor([1.0], grad=True), tensor([1.0])
    y = pl.checkpoint(lambda x: pl.exp(x + shift))(x)
    shift += 1
    with pytest.raises(ValueError, match=r"checkpoint: .* has been written since"):
        y.backward()
    with pytest.raises(ValueError, match=r"checkpoint: .* has been written since"):
        pl.checkpoint(lambda x: x * shift.__iadd__(1))(x)


def test_the_second_run_sees_a_loop_variable_as_the_first_did(tensor):
    y = x = tensor([1.0], grad=True)
    weights = [tensor([2.0], grad=True), tensor([3.0], grad=True)]
    for weight in weights:
        y = pl.checkpoint(lambda y: y * weight)(y)  # noqa: B023
    y.backward()
    assert [t.grad.item() for t in (x, *weights)] == [6, 3, 2]


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("outer", [plain, pl.compile])
def test_checkpointing_24_blocks_halves_the_memory(device, outer):
    width, generator = 32, pl.random.Generator(0)

    def normal(*shape):
        return pl.random.normal(0, 0.1, shape=shape, device=device, generator=generator)

    x = normal(8, 64, width)
    sizes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    blocks = [[normal(*size) for size in sizes] for _ in range(24)]

    def block(x, weights):
        qkv = pl.nn.linear(pl.nn.layer_norm(x), weights[0]).reshape(8, 64, 3, 2, -1)
        mixed = pl.nn.attention(*qkv.transpose((2, 0, 3, 1, 4)), causal=True)
        x = pl.nn.linear(mixed.transpose(1, 2).reshape(x.shape), weights[1], residual=x)
        wide = pl.nn.linear(pl.nn.layer_norm(x), weights[2], activation="gelu")
        return pl.nn.linear(wide, weights[3], residual=x)

    def measure(wrap):
        def loss(blocks):
            y = x
            for weights in blocks:
                y = wrap(block)(y, weights)
            return (y * y).mean()

        gradients = []
        slope = outer(pl.grad(loss))
        peak = peak_bytes(device, lambda: gradients.extend(slope(blocks)))
        return peak, pl.concat([g.flatten() for of_block in gradients for g in of_block])

    (full, expected), (saved, gradients) = measure(plain), measure(pl.checkpoint)
    assert saved < full / 2
    if outer is plain:
        assert_equal(gradients, host(expected))
    assert_close(gradients, host(expected), 1e-4, 1e-6)
