"""Dense and 2:4 weights whose dtype is narrower than x's, which products read in place."""

import numpy as np
import pytest

import plait as pl
from support import host, require_dtype
from support.memory import peak_bytes

PAIRS = [
    (pl.float32, pl.bfloat16),
    (pl.float32, pl.float16),
    (pl.float32, pl.float8_e5m2),
    (pl.bfloat16, pl.float8_e4m3fn),
    (pl.float16, pl.float8_e5m2),
    (pl.float64, pl.bfloat16),
]
MAIN_WEIGHTS = [pl.bfloat16, pl.float8_e4m3fn]
pairs = pytest.mark.parametrize(("wide", "narrow"), PAIRS, ids=str)
main_pairs = pytest.mark.parametrize(("wide", "narrow"), [PAIRS[0], PAIRS[3]], ids=str)


@pytest.fixture
def draw(device, rng, request):
    given = request.node.callspec.params
    if device.startswith("webgpu") and given.get("narrow", pl.bfloat16) not in MAIN_WEIGHTS:
        pytest.skip("its shaders are slow to compile, and load any dtype in one way")
    return lambda dtype, *shape: pl.asarray(
        rng.standard_normal(shape, np.float32), device=device
    ).astype(dtype)


def assert_alike(result, expected, wide):
    """Equal but for the order of summation, and then one rounding."""
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    rounding = max(pl.finfo(wide).eps, pl.finfo(result.dtype).eps)
    exact = host(expected).astype(np.float64)
    noise = 16 * min(pl.finfo(wide).eps, 2**-23) * np.abs(exact).max()
    np.testing.assert_allclose(host(result).astype(np.float64), exact, rtol=rounding, atol=noise)


@pairs
@pytest.mark.parametrize("shape", [(1, 70, 256), (3, 1, 37), (7, 33, 130), (40, 2200, 136)])
def test_linear_equals_the_widened_product(wide, narrow, shape, draw):
    m, n, k = shape
    x, w, bias, residual = draw(wide, m, k), draw(narrow, n, k), draw(narrow, n), draw(wide, m, n)
    for weight in (w, w.T.contiguous().T):
        assert_alike(pl.nn.linear(x, weight), pl.nn.linear(x, w.astype(wide)), wide)
    fused, expected = (
        pl.nn.linear(x, weight, bias, activation="relu", residual=residual)
        for weight in (w, w.astype(wide))
    )
    assert_alike(fused, expected, wide)


@main_pairs
@pytest.mark.parametrize("rows", [2, 40])
def test_2_4_weights(wide, narrow, rows, draw):
    x, w = draw(wide, rows, 256), pl.sparse.prune_2_4(draw(narrow, 2200, 256))
    assert_alike(pl.nn.linear(x, w), pl.nn.linear(x, w.to_dense().astype(wide)), wide)


@pairs
@pytest.mark.parametrize(("tokens", "width"), [(1, 128), (50, 128), (50, 37)])
def test_experts(wide, narrow, tokens, width, draw, device, rng):
    x, w, bias = draw(wide, tokens, width), draw(narrow, 8, 300, width), draw(wide, 8, 300)
    ids = pl.asarray(rng.choice([1, 2, -1], (tokens, 2)), device=device)
    expected = pl.nn.expert_linear(x, w.astype(wide), ids, bias)
    assert_alike(pl.nn.expert_linear(x, w, ids, bias), expected, wide)


@main_pairs
@pytest.mark.parametrize("kind", ["dense", "2:4", "experts"])
def test_derivatives_keep_their_dtypes(wide, narrow, kind, draw, device, rng):
    ids = pl.asarray(rng.integers(0, 3, (40, 2)), device=device)
    x, w = draw(wide, 40, 64), draw(narrow, *((3,) * (kind == "experts")), 24, 64)
    pruned = pl.sparse.prune_2_4(w) if kind == "2:4" else None
    if pruned is not None:
        w = pruned.values

    def layer(x, w):
        if kind == "experts":
            return pl.nn.expert_linear(x, w, ids)
        return pl.nn.linear(x, w if pruned is None else pruned.with_values(w))

    def derivatives(f):
        y, pullback = pl.vjp(f, x, w)
        by_x, by_w = pullback(y)
        # A product with a narrow weight is itself differentiated here.
        second = pl.vjp(lambda c: pullback(c)[0], y)[1](x)[0]
        return by_x, by_w, second, pl.jvp(f, (x, w), (x, w))[1]

    expected = derivatives(lambda x, w: layer(x, w.astype(wide)))
    for result, wanted in zip(derivatives(layer), expected, strict=True):
        assert result.dtype == wanted.dtype
        exact = host(wanted).astype(np.float64)
        noise = max(pl.finfo(wide).eps, 2e-6) * np.abs(exact).max()
        np.testing.assert_allclose(
            host(result).astype(np.float64), exact, pl.finfo(result.dtype).eps, noise
        )


def test_compiled(draw):
    x, w = draw(pl.float32, 2, 5, 64), draw(pl.bfloat16, 24, 64)

    def layer(x):
        return 2 * pl.nn.linear(x, w) + 1

    assert_alike(pl.compile(layer)(x), layer(x), pl.float32)


@pytest.mark.parametrize(("wide", "narrow"), [PAIRS[0], PAIRS[3], PAIRS[5]], ids=str)
@pytest.mark.parametrize("rows", [1, 20])
def test_the_weight_is_not_copied(wide, narrow, rows, device):
    require_dtype(device, wide)
    x = pl.ones((rows, 1024), dtype=wide, device=device)
    x.requires_grad = True
    w = pl.ones((4096, 1024), dtype=narrow, device=device)
    experts = w.reshape((2, 2048, 1024))
    ids = pl.zeros((rows, 2), dtype=pl.int64, device=device)
    for layer in (lambda: pl.nn.linear(x, w), lambda: pl.nn.expert_linear(x, experts, ids)):
        layer().sum().backward()  # Libraries take their workspaces.
        assert peak_bytes(device, lambda f=layer: f().sum().backward()) < w.size * wide.itemsize / 2
