"""Convolutional networks in 16 bits, whose images a GPU stores channels-last under `compile`."""

import numpy as np
import pytest

import plait as pl
from plait import nn
from support import assert_equal, host
from support.product_checks import draw, draw_small, exact, relative_error

narrow = pytest.mark.parametrize("dtype", [pl.bfloat16, pl.float16], ids=str)


def with_gradients(f):
    """A function of f's arguments and a cotangent, which gives f's result and its gradients."""

    def both(seed, *arguments):
        y, pullback = pl.vjp(f, *arguments)
        return y, *pullback(seed)

    return both


def channels_last(x):
    return pl.moveaxis(pl.moveaxis(x, 1, -1).contiguous(), -1, 1)


# The shapes of x and the weight, and the options.
CONVOLUTIONS = [
    ((3, 16, 9, 10), (24, 16, 1, 1), {}),
    ((3, 13, 9, 10), (7, 13, 1, 1), {"stride": 2}),
    ((2, 24, 11, 9), (136, 24, 3, 3), {"padding": 1}),
    ((9, 3, 40, 37), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((1, 70, 12, 12), (21, 70, 3, 2), {"dilation": 2, "padding": (2, 0)}),
    ((2, 32, 10, 10), (48, 16, 3, 3), {"groups": 2, "stride": 2, "padding": 1}),
    ((2, 16, 10, 10), (16, 1, 3, 3), {"groups": 16}),
    ((4, 256, 4, 4), (16, 256, 3, 3), {"padding": 1}),
    ((3, 16, 50), (8, 16, 5), {"padding": 2}),
    ((2, 8, 5, 6, 7), (16, 8, 2, 3, 3), {"padding": 1}),
]


@narrow
@pytest.mark.parametrize(("image", "taps", "options"), CONVOLUTIONS, ids=str)
def test_a_convolution_is_exact_in_either_layout(image, taps, options, dtype, device, rng):
    convolve = getattr(nn, f"conv{len(image) - 2}d")
    # The products make temporaries of both x and the cotangent.
    f = with_gradients(lambda x, w: convolve(x * 2, w * 1, **options) * 2)
    x, w = draw_small(rng, image, dtype, "cpu"), draw_small(rng, taps, dtype, "cpu")
    seed = draw_small(rng, convolve(x, w, **options).shape, dtype, "cpu")
    expected = f(seed, x, w)
    moved = [z.to_device(device) for z in (seed, x, w)]
    direct = with_gradients(lambda x, w: convolve(x, w, **options))(*map(channels_last, moved))
    for results in pl.compile(f)(*moved), [z * 4 for z in direct]:
        assert results[0].is_contiguous
        for result, reference in zip(results, expected, strict=True):
            assert_equal(result, host(reference))


def branches(x, a, b):
    y = nn.relu(nn.conv2d(x, a, padding=1))
    pooled = nn.max_pool2d(y, 3, stride=2, padding=1)
    both = pl.concat([nn.conv2d(y, b, stride=2), pooled], axis=1)
    return nn.avg_pool2d(both[:, 4:28], 2).sum(axis=-1)


def flattened(x, a, b):
    y = nn.conv2d(nn.conv2d(x, a, a[:, 0, 0, 0]), b)
    # Only the traced layout makes this a view.
    y.flatten(1)[:, ::3] *= 2
    return y + pl.flip(y, axis=1)


def upsampled(x, a, b):
    y = nn.conv2d(x, b[:, :8])
    return nn.conv_transpose2d(y, a, stride=2)[..., :12, :12] + x


@pytest.mark.parametrize("network", [branches, flattened, upsampled])
def test_the_layout_does_not_show(network, device, rng):
    shapes = (2, 8, 12, 12), (16, 8, 3, 3), (16, 16, 1, 1)
    arguments = [draw_small(rng, shape, pl.float16, device) for shape in shapes]
    seed = draw_small(rng, network(*arguments).shape, pl.float16, device)
    f = with_gradients(network)
    for result, eager in zip(pl.compile(f)(seed, *arguments), f(seed, *arguments), strict=True):
        assert relative_error(result, exact(eager)) < 2**-10


def batch_norm(x, weight=None, bias=None):
    return nn.batch_norm(x, None, None, weight, bias, training=True)


def residual_block(x, w, scale, shift):
    y = nn.relu(batch_norm(nn.conv2d(x, w, padding=1), scale, shift))
    return nn.relu(batch_norm(nn.conv2d(y, w[..., :1, :1]), scale) + y).mean(axis=(2, 3))


@pytest.mark.parametrize("shape", [(4, 24, 7, 7), (16, 40, 32, 32)], ids=str)
def test_a_compiled_residual_block_follows_the_eager_one(shape, device, rng):
    c = shape[1]
    x, seed = draw(rng, shape, pl.float16, device), draw(rng, shape[:2], pl.float16, device)
    parameters = [draw(rng, size, pl.float32, device) for size in [(c, c, 3, 3), c, c]]
    f = with_gradients(residual_block)
    results = pl.compile(f)(seed, x, *parameters), f(seed, x, *parameters)
    for result, eager in zip(*results, strict=True):
        assert relative_error(result, exact(eager)) < 0.01


@pytest.mark.parametrize("layout", [lambda x: x, channels_last], ids=["first", "last"])
@pytest.mark.parametrize(
    "shape", [(3, 8, 49), (5, 37, 4100), (2, 136, 1), (1, 8, 300_000)], ids=str
)
def test_batch_norm_of_hard_channels(shape, layout, device, rng):
    values = rng.normal(size=shape)
    values[:, 0] = 1000.0
    values[:, 1] += 100
    values[:, 2] *= 2.0**100
    values[:, 3] = np.sign(values[:, 3]) * 3e38
    values[:, 4:6] *= 1e-3
    # Outliers, in a pixel that the pivot is found from and in one that it is not.
    values[0, 4, 0], values[-1, 5, -1] = 1e4, 1e30
    x = layout(pl.asarray(values.astype(np.float32), device=device).astype(pl.bfloat16))
    seed = layout(draw(rng, shape, pl.bfloat16, device) * 2.0**20)
    parameters = [draw(rng, shape[1], pl.float32, device) for _ in range(2)]
    arguments = seed, x, *parameters
    wide = [z.to_device("cpu").astype(pl.float64) for z in arguments]
    f = with_gradients(batch_norm)
    (y, by_x, *others), expected = f(*arguments), [exact(z) for z in f(*wide)]
    np.testing.assert_allclose(exact(y), expected[0], rtol=2**-7, atol=1e-3)
    # The gradient's terms are of this size, and may cancel.
    size = (
        2.0**22 * abs(exact(wide[2]))[:, None] / np.sqrt(exact(wide[1]).var((0, 2)) + 1e-5)[:, None]
    )
    assert (abs(exact(by_x) - expected[1]) < 2**-6 * size).all()
    for result, reference in zip(others, expected[2:], strict=True):
        assert relative_error(result, reference) < 2e-3


def test_batch_norm_updates_its_statistics_and_has_every_derivative(device, rng):
    x, dx = (draw(rng, (6, 8, 5, 5), pl.float16, device) + 3 for _ in range(2))

    def results(x, dx):
        running = [pl.zeros(8, device=x.device), pl.ones(8, device=x.device)]
        nn.batch_norm(x, *running, training=True)
        by_x = pl.grad(lambda x: (batch_norm(x) ** 3).sum())
        return *running, pl.jvp(batch_norm, [x], [dx])[1], pl.jvp(by_x, [x], [dx])[1]

    wide = (z.to_device("cpu").astype(pl.float32) for z in (x, dx))
    for result, reference in zip(results(x, dx), results(*wide), strict=True):
        assert relative_error(result, exact(reference)) < 0.01
