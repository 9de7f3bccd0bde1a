"""Gates, activations, rope and dropout: at sizes that take vectors, at extremes, and misused."""

from functools import partial

import numpy as np
import pytest

import plait as pl
from records import nn as reference
from support import assert_close, assert_equal, assert_rounded_from, host, widened
from support.memory import peak_bytes

NAMES = [name for name in reference.ACTIVATIONS if name]
DTYPES = pytest.mark.parametrize("dtype", [pl.bfloat16, pl.float32], ids=str)


def wide(x):
    return widened(host(x))


def check_against_float64(function, expected, inputs, rng):
    """The value against NumPy, and the gradients against those that `float64` inputs give."""
    result, pullback = pl.vjp(function, *inputs)
    exact = expected(*map(wide, inputs))
    assert_rounded_from(result, exact, 6, np.abs(exact).max())
    seed = pl.asarray(rng.normal(size=result.shape), dtype=result.dtype, device=result.device)
    # Recording the gradient takes it through the composition, not the fused kernel.
    leaves = [pl.asarray(wide(x), copy=True) for x in inputs]
    for leaf in leaves:
        leaf.requires_grad = True
    function(*leaves).backward(pl.asarray(wide(seed)), create_graph=True)
    for gradient, leaf in zip(pullback(seed), leaves, strict=True):
        exact = host(leaf.grad.detach())
        assert_rounded_from(gradient, exact, 16, np.abs(exact).max())


@DTYPES
@pytest.mark.parametrize("name", NAMES)
def test_gated_on_the_halves_of_a_projection(name, dtype, tensor, rng):
    both = tensor(rng.normal(size=(67, 2, 264)) * 3, dtype)
    check_against_float64(
        partial(pl.nn.gated, activation=name),
        partial(reference.gated, activation=name),
        [both[:, 0], both[:, 1]],
        rng,
    )


@pytest.mark.parametrize("dtype", [pl.float16, pl.bfloat16, pl.float32, pl.float64], ids=str)
def test_interleaved_swiglu_on_odd_sizes_and_views(dtype, tensor, rng):
    x = tensor(rng.normal(size=(67, 264, 2)) * 5, dtype)
    shifted = x.flatten()[1:-1].reshape(-1, 2)
    for view in [x, x.reshape(-1, 2)[:-3], x[:, :256], x[:, :263], shifted, x[..., ::-1]]:
        check_against_float64(
            pl.nn.clamped_swiglu_interleaved, reference.clamped_swiglu_interleaved, [view], rng
        )


@DTYPES
@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_on_views_at_far_positions(interleaved, dtype, tensor, rng):
    x = tensor(rng.normal(size=(2, 67, 3, 5, 64)), dtype)[:, :, 1].transpose(1, 2)
    positions = rng.integers(0, 2**17, (2, 67))
    for frequencies in (None, rng.random(28, np.float32), rng.random(27, np.float32)):

        def rope(y, frequencies=frequencies):
            given = None if frequencies is None else pl.asarray(frequencies, device=y.device)
            return pl.nn.rope(y, pl.asarray(positions, device=y.device), 5e5, interleaved, given)

        expected = partial(
            reference.rope, base=5e5, interleaved=interleaved, frequencies=frequencies
        )
        check_against_float64(rope, partial(expected, positions=positions), [x], rng)


@pytest.mark.parametrize(
    "dtype", [pl.uint8, pl.int16, pl.float32, pl.int64, pl.complex128], ids=str
)
def test_operands_of_stride_two(dtype, tensor, rng):
    values = rng.integers(0, 11, 2 * 16411 + 1)
    x = tensor(values, dtype)
    for start in range(3):
        assert_equal(x[start::2].copy(), values[start::2])
    for length in (15, 16, 17, 32, 33, 64, 65, 129):
        assert_equal(x[-2 * length + 1 :: 2].copy(), values[-2 * length + 1 :: 2])
    evens, odds = values[:-1:2], values[1::2]
    assert_equal(x[:-1:2] * x[1::2], evens * odds)
    assert_equal(pl.mul_add(x[1::2], x[:-1:2], x[1::2]), odds * evens + odds)
    x[:-1:2] += x[1::2]
    evens += odds
    assert_equal(x, values)


def test_the_parts_of_complex_numbers(tensor, rng):
    values = rng.integers(-9, 9, 16411) + 1j * rng.integers(-9, 9, 16411)
    z = tensor(values, pl.complex64)
    assert_equal(pl.real(z) - pl.imag(z), values.real - values.imag)


def test_neither_direction_keeps_temporaries(device, tensor):
    x = tensor(np.ones((4, 64, 64, 64)), pl.float32)
    positions = pl.arange(64, device=device)
    for function, inputs in [
        (pl.nn.gated, [x, x]),
        (pl.nn.clamped_swiglu, [x, x]),
        (pl.add_mul, [x, x, x]),
        (pl.nn.clamped_swiglu_interleaved, [x.reshape(-1, 2)]),
        (lambda y: pl.nn.rope(y, positions), [x]),
        (lambda y: pl.nn.rope(y, positions, interleaved=True), [x]),
    ]:
        result, pullback = pl.vjp(function, *inputs)
        assert peak_bytes(device, partial(function, *inputs)) < 1.1 * 4 * result.size
        assert peak_bytes(device, partial(pullback, result)) < (len(inputs) + 0.1) * 4 * x.size


ONE_INPUT = {
    "elu": pl.nn.elu,
    "leaky_relu": pl.nn.leaky_relu,
    "softplus": partial(pl.nn.softplus, threshold=np.inf),
    "swiglu": lambda x: pl.nn.clamped_swiglu(x, pl.full_like(x, 3)),
    "interleaved": lambda x: pl.nn.clamped_swiglu_interleaved(pl.stack([x, x], axis=-1)),
    **{name: lambda x, name=name: pl.nn.gated(x, pl.full_like(x, 0.5), name) for name in NAMES},
}


@DTYPES
@pytest.mark.parametrize("name", ONE_INPUT)
def test_extreme_inputs_give_finite_values_and_gradients(name, dtype, tensor):
    x = tensor(np.outer([-1, 1], [0, 1e-38, 17, 89, 120, 1e4, 1e20, 3e38]), dtype)
    result, pullback = pl.vjp(ONE_INPUT[name], x)
    (gradient,) = pullback(pl.full_like(result, 1024))
    assert np.isfinite(wide(result)).all()
    assert np.isfinite(wide(gradient)).all()
    assert_close(gradient[0, -1], 10.24 if name == "leaky_relu" else 0, 2**-8)


# relu's slope is 0 or 1 whatever its input; in a gate its NaN reaches the gradient of `up`.
@pytest.mark.parametrize("name", [name for name in ONE_INPUT if name != "relu"])
def test_nan_reaches_the_gradient(name, tensor):
    result, pullback = pl.vjp(ONE_INPUT[name], tensor([np.nan, 1.0]))
    for x in (result, *pullback(pl.ones_like(result))):
        assert_equal(pl.isnan(x), [True, False])


@pytest.mark.parametrize("name", NAMES)
def test_nan_in_one_input_reaches_the_gradient_of_the_other(name, tensor):
    gate, up = tensor([np.nan, 1.0], grad=True), tensor([1.0, np.nan], grad=True)
    pl.nn.gated(gate, up, name).sum().backward()
    assert np.isnan([up.grad[0].item(), gate.grad[1].item()]).all()


def test_a_gate_computes_in_the_wider_dtype(tensor):
    result = pl.nn.gated(tensor([0.5], pl.bfloat16), tensor([3.0], pl.float64))
    assert_close(result, reference.gated(np.array([0.5]), 3), 1e-15)


def torch_rope(torch, x):
    half = x.shape[-1] // 2
    counts = partial(torch.arange, dtype=torch.promote_types(x.dtype, torch.float32))
    angles = counts(x.shape[-2])[:, None] * 10000.0 ** (-counts(half) / half)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = x[..., :half], x[..., half:]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def pairs_with_torch(torch):
    """A name, the function in both libraries, and how many tensors it takes."""
    f = torch.nn.functional
    activations = {name: getattr(f, name, partial(f.gelu, approximate="tanh")) for name in NAMES}
    for name, activate in activations.items():
        yield name, partial(pl.nn.gated, activation=name), lambda a, b, g=activate: g(a) * b, 2
    for name in ("elu", "leaky_relu", "softplus"):
        yield name, getattr(pl.nn, name), getattr(f, name), 1

    def swiglu(a, b):
        return a.clamp(max=7) * torch.sigmoid(1.702 * a.clamp(max=7)) * (b.clamp(-7, 7) + 1)

    def rope(x):
        return pl.nn.rope(x, pl.arange(x.shape[2], device=x.device))

    yield "clamped_swiglu", pl.nn.clamped_swiglu, swiglu, 2
    yield "rope", rope, partial(torch_rope, torch), 1


@pytest.mark.parametrize("dtype", [pl.float16, pl.bfloat16, pl.float32], ids=str)
def test_the_error_is_at_most_twice_that_of_pytorch(dtype, tensor, rng, torch):
    values = wide(tensor(rng.normal(size=(3, 2, 3, 67, 48)) * 3, dtype)).copy()
    # At the limit itself Plait shares the gradient, and PyTorch does not.
    values[np.abs(values) == 7] = 6

    def in_torch(function, count, torch_dtype):
        seed, *inputs = (torch.tensor(x, dtype=torch_dtype) for x in values[: count + 1])
        result = function(*(x.requires_grad_() for x in inputs))
        return [
            x.detach().double().numpy()
            for x in (result, *torch.autograd.grad(result, inputs, seed))
        ]

    for name, ours, theirs, count in pairs_with_torch(torch):
        seed, *inputs = (tensor(x, dtype) for x in values[: count + 1])
        result, pullback = pl.vjp(ours, *inputs)
        peers = in_torch(theirs, count, getattr(torch, dtype.name))
        exacts = in_torch(theirs, count, torch.float64)
        for own, peer, exact in zip((result, *pullback(seed)), peers, exacts, strict=True):
            assert np.linalg.norm(wide(own) - exact) <= 2 * np.linalg.norm(peer - exact), name


@pytest.mark.parametrize("engine", ["philox", "pcg64"])
def test_dropout_drops_its_share_independently(engine, tensor):
    x = tensor(np.ones(100003), pl.bfloat16, grad=True)
    generator = pl.random.Generator(3, engine)
    y = pl.nn.dropout(x, 0.75, generator=generator)
    y.sum().backward()
    assert_equal(x.grad, wide(y.detach()))
    assert set(wide(x.grad)) == {0, 4}
    kept, next_kept = wide(x.grad) > 0, wide(pl.nn.dropout(x.detach(), 0.75, True, generator)) > 0
    # Each bound is about five standard deviations.
    assert kept.mean() == pytest.approx(0.25, abs=0.007)
    assert (kept & next_kept).mean() == pytest.approx(0.0625, abs=0.004)
    spectrum = np.abs(np.fft.rfft(kept - kept.mean())) ** 2
    assert np.abs(np.fft.irfft(spectrum, kept.size)[1:]).max() < 7 * 0.1875 * np.sqrt(kept.size)


def test_dropout_at_its_limits(device, tensor):
    x = tensor([1.0, -2.0, np.nan])
    assert_equal(pl.nn.dropout(x, 1), [0, 0, np.nan])
    state = pl.random.default_generator(device).state
    assert_equal(pl.nn.dropout(x, 0), host(x))
    assert_equal(pl.nn.dropout(x, 0.5, training=False), host(x))
    assert_equal(pl.random.default_generator(device).state, host(state))


def test_one_hot(tensor):
    assert_equal(pl.nn.one_hot(tensor([2, 0])), [[0, 0, 1], [1, 0, 0]])
    assert pl.nn.one_hot(tensor([1]), 2, pl.bfloat16).dtype == pl.bfloat16
    with pytest.raises(IndexError, match="one_hot"):
        pl.nn.one_hot(tensor([3]), 3).tolist()


def test_bad_arguments(tensor):
    x, ids = tensor(np.ones((2, 3, 4))), tensor([0, 1])
    for error, message, call in [
        (ValueError, 'gated: unknown activation "swish"', lambda: pl.nn.gated(x, x, "swish")),
        (ValueError, "gated: .*shapes", lambda: pl.nn.gated(x, x[..., :3])),
        (TypeError, "gated: up must be floating", lambda: pl.nn.gated(x, ids)),
        (ValueError, "limit is -1", lambda: pl.nn.clamped_swiglu(x, x, limit=-1)),
        (ValueError, "n, 2", lambda: pl.nn.clamped_swiglu_interleaved(x)),
        (ValueError, "beta is 0", lambda: pl.nn.softplus(x, 0)),
        (ValueError, "p is 1.5", lambda: pl.nn.dropout(x, 1.5, training=False)),
        (ValueError, "positions are", lambda: pl.nn.rope(x, ids[:1])),
        (ValueError, "must be even", lambda: pl.nn.rope(x[..., :3], ids)),
        (ValueError, "base is 0", lambda: pl.nn.rope(x, ids, 0)),
        (ValueError, "frequencies are", lambda: pl.nn.rope(x, ids, frequencies=x[0, 0])),
        (TypeError, "positions must be", lambda: pl.nn.rope(x, ids > 0)),
        (TypeError, "one_hot: indices must be integers", lambda: pl.nn.one_hot(x, 2)),
        (ValueError, "num_classes is -2", lambda: pl.nn.one_hot(ids, -2)),
        (ValueError, "no ids", lambda: pl.nn.one_hot(ids[:0])),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
def test_the_sigmoid_has_the_bits_of_its_steps(dtype, tensor, rng):
    x = tensor([*rng.normal(size=1001) * 30, np.inf, -np.inf, np.nan], dtype)
    steps = 1 / (1 + pl.exp(-x))
    assert_equal(pl.nn.sigmoid(x), host(steps))
    assert_equal(pl.nn.silu(x), host(pl.where(x == -np.inf, 0, x * steps)))
    # Neither of these may be taken for a sigmoid alone.
    assert_equal(pl.fuse(lambda y: pl.nn.sigmoid(y) * pl.exp(-y))(x), host(steps * pl.exp(-x)))
    assert_equal(pl.fuse(lambda y: 2 / (1 + pl.exp(-y)))(x), host(2 / (1 + pl.exp(-x))))


def test_a_gate_keeps_its_gradient_inside_fuse(tensor, rng):
    gate, up = (tensor(rng.normal(size=67), pl.float64, grad=True) for _ in range(2))
    (fused,) = pl.vjp(pl.fuse(lambda x: pl.nn.gated(x, up)), gate)[1](up.detach())
    (eager,) = pl.vjp(lambda x: pl.nn.gated(x, up), gate)[1](up.detach())
    assert_close(fused.detach(), host(eager.detach()), 1e-13, 1e-15)
