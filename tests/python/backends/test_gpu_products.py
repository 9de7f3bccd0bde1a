"""Products so large that a GPU takes its largest tiles, several for each multiprocessor.

The operands are small integers, so every sum is exact and a wrong one cannot hide in a tolerance.
"""

from pathlib import Path

import numpy as np
import pytest

import plait as pl
from support import assert_equal, gradients, host, numpy_dtype, processes, widened
from support.memory import peak_bytes
from support.product_checks import LAYOUTS

BF16, E4M3 = pl.bfloat16, pl.float8_e4m3fn
# Whole tiles; edges within a tile, a cluster and a step; and unaligned results, after an odd step.
SIZES = [(4096, 4096, 1024), (4230, 4360, 1480), (4099, 4357, 1352)]
sizes = pytest.mark.parametrize(("m", "n", "k"), SIZES)


@pytest.fixture
def draw(cuda, rng):
    def integers(shape, dtype):
        values = np.float32(rng.integers(-1, 2, shape, dtype=np.int8))
        return values, pl.asarray(values, device=cuda).astype(dtype)

    return integers


def assert_rounded(actual, exact):
    assert_equal(actual, exact.astype(numpy_dtype(actual.dtype)))


@sizes
@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_linear_with_a_bias_and_a_residual(m, n, k, layout, draw):
    (a, x), (b, w) = draw((m, k), BF16), draw((n, k), BF16)
    (c, bias), (d, residual) = draw((n,), pl.float32), draw((m, n), BF16)
    x, w = LAYOUTS[layout](x), LAYOUTS[layout](w)
    z = a @ b.T + c
    assert_rounded(pl.nn.linear(x, w, bias), z)
    assert_rounded(pl.nn.linear(x, w, bias, "relu", residual), np.maximum(z, 0) + d)


@sizes
def test_a_long_epilogue_and_its_second_result(m, n, k, draw):
    (a, x), (b, w) = draw((m, k), BF16), draw((n, k), BF16)
    (c, bias), (d, residual) = draw((n,), BF16), draw((m, n), BF16)
    z = np.float64(a @ b.T + c) / 16
    share = (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))) / 2

    def layer(bias):
        return pl.nn.linear(x, w / 16, bias, "gelu_tanh", residual)

    recorded, _ = pl.vjp(layer, bias / 16)
    for y in (layer(bias / 16), recorded):
        np.testing.assert_allclose(widened(host(y)), z * share + d, rtol=2**-8, atol=1e-5)


def test_a_batch_with_a_shared_weight_and_residual(draw):
    (a, x), (b, w) = draw((5, 1100, 520), pl.float16), draw((2056, 520), pl.float16)
    d, residual = draw((1100, 2056), pl.float16)
    assert_rounded(pl.nn.linear(x, w, residual=residual), a @ b.T + d)


@pytest.fixture
def scales(cuda, rng):
    def powers_of_two(*shape):
        values = np.float32(2.0 ** rng.integers(0, 3, shape))
        return values, pl.asarray(values, device=cuda)

    return powers_of_two


@sizes
def test_eight_bit_products(m, n, k, draw, scales):
    (a, x), (b, w) = draw((m, k), E4M3), draw((n, k), E4M3)
    exact = a @ b.T
    assert_rounded(pl.quant.int8_matmul(x.astype(pl.int8), w.astype(pl.int8).T), exact)

    (s, of_rows), (t, of_columns) = scales(m, 1), scales(1, n)
    for fast in (False, True):
        y = pl.quant.fp8_matmul(x, w.T, of_rows, of_columns, out_dtype=BF16, fast_accumulation=fast)
        assert_rounded(y, exact * s * t)


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [*SIZES, (4352, 4224, 640), (5, 4360, 1352), (30, 4360, 1480), (61, 4357, 1160)],
)
def test_block_scales(m, n, k, draw, scales):
    (a, x), (b, w) = draw((m, k), E4M3), draw((n, k), E4M3)
    (s, of_a), (t, of_b) = scales(m, -(-k // 128)), scales(-(-k // 128), -(-n // 128))
    left, right = a * s.repeat(128, 1)[:, :k], b.T * t.repeat(128, 0).repeat(128, 1)[:k, :n]
    assert_rounded(pl.quant.fp8_matmul(x, w.T, of_a, of_b), left @ right)


@sizes
@pytest.mark.parametrize("dtype", [BF16, E4M3, pl.int8, pl.float32], ids=str)
def test_two_of_four_products(m, n, k, dtype, draw):
    (a, x), (_, unpruned) = draw((m, k), dtype), draw((n, k), dtype)
    w = pl.sparse.prune_2_4(unpruned)
    exact = a @ host(w.to_dense().astype(pl.float32)).T
    assert_rounded(pl.sparse.matmul_2_4(x, w), exact)
    assert_rounded(pl.sparse.matmul_2_4(x, w, out_dtype=BF16, fast_accumulation=True), exact)
    if dtype == BF16:
        (c, bias), (d, residual) = draw((n,), BF16), draw((m, n), BF16)
        assert_rounded(pl.nn.linear(x, w, bias, "relu", residual), np.maximum(exact + c, 0) + d)


@pytest.mark.parametrize("dtype", [BF16, pl.float32], ids=str)
def test_many_tokens_over_uneven_experts(dtype, draw, cuda, rng):
    tokens, n, k = 3001, 2056, 1096
    ids = rng.choice(8, (tokens, 2), p=[0.4, 0, 0.001, 0.3, 0.199, 0.05, 0.05, 0])
    (a, x), (b, w) = draw((tokens, k), dtype), draw((8, n, k), dtype)
    g, seed = draw((tokens, 2, n), dtype)
    y, pullback = pl.vjp(lambda w: pl.nn.expert_linear(x, w, pl.asarray(ids, device=cuda)), w)
    exact, by_weight = np.empty_like(g), np.empty_like(b)
    for expert in range(8):
        rows = a[np.nonzero(ids == expert)[0]]
        exact[ids == expert] = rows @ b[expert].T
        by_weight[expert] = g[ids == expert].T @ rows
    assert_rounded(y, exact)
    assert_rounded(pullback(seed)[0], by_weight)


def test_decoding_on_the_portable_kernels(cuda):
    tests = Path(__file__).parents[1] / "transforms/test_prologues.py"
    settings = {"PLAIT_CUDA_PORTABLE": "1", "PLAIT_TEST_DEVICES": str(cuda)}
    result = processes.python("-m", "pytest", "-p", "no:cacheprovider", tests, **settings)
    assert result.returncode == 0, result.stdout[-4000:]


@pytest.mark.parametrize("dtype", [BF16, pl.float32], ids=str)
def test_wide_heads_take_linear_memory(dtype, cuda):
    def peak(length):
        q = pl.zeros((1, 2, length, 256), dtype=dtype, device=cuda)
        return peak_bytes(cuda, lambda: gradients(lambda q: pl.nn.attention(q, q, q), [q]))

    assert peak(16384) < 4.1 * peak(4096)


def test_products_and_wide_heads_in_99_kilobytes(cuda):
    settings = {"PLAIT_CUDA_PORTABLE": "1", "PLAIT_TEST_DEVICES": str(cuda)}
    chosen = ["-k", "4099 or uneven or wide_heads_take"]
    result = processes.python(
        "-m", "pytest", "-p", "no:cacheprovider", __file__, *chosen, **settings
    )
    assert result.returncode == 0, result.stdout[-4000:]
