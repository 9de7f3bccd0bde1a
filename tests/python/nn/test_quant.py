"""Quantizing, and the FP8 and int8 products."""

import itertools

import numpy as np
import pytest

import plait as pl
from records import quant
from support import (
    assert_close,
    assert_equal,
    assert_rounded_from,
    gradients,
    host,
    keeps_subnormals,
    numpy_dtype,
)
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

E4M3, E5M2 = pl.float8_e4m3fn, pl.float8_e5m2
eight_bits = pytest.mark.parametrize("dtype", [E4M3, E5M2, pl.int8], ids=str)


def matmul(a, b, *scales, **options):
    function = pl.quant.int8_matmul if a.dtype == pl.int8 else pl.quant.fp8_matmul
    return function(a, b, *scales, **options)


def right_dtype(dtype):
    return pl.int8 if dtype == pl.int8 else E4M3


@eight_bits
@pytest.mark.parametrize("block", [None, (1, -1), (-1, 1), (1, 128), (128, 128)], ids=str)
@pytest.mark.parametrize("shape", [(256, 384), (130, 259)], ids=str)
def test_quantize_and_dequantize(shape, block, dtype, tensor, rng):
    x = (rng.normal(size=shape) * np.exp(rng.normal(size=(shape[0], 1)))).astype(np.float32)
    q, scale = pl.quant.quantize(tensor(x), dtype, block)
    expected_q, expected_scale = quant.quantize(x, dtype, block)
    assert_equal(scale, expected_scale)
    assert_equal(q, expected_q)
    assert q.is_contiguous
    restored = pl.quant.dequantize(q, scale, pl.bfloat16, block)
    assert_rounded_from(restored, quant.dequantize(exact(q), exact(scale), block=block), 1)


@eight_bits
def test_quantizing_special_rows(dtype, device, tensor):
    rows = [[0, 0], [1e-45, 0], [3e-40, -1e-41], [3e38, -3e38], [np.nan, 1], [1, np.inf]]
    q, scale = pl.quant.quantize(tensor(rows, pl.float32), dtype, (1, -1))
    restored = exact(pl.quant.dequantize(q.to_device("cpu"), scale.to_device("cpu"), pl.float64))
    assert scale[:2, 0].tolist() == [1, 1]
    lost = 2e-45 if keeps_subnormals(device) else pl.finfo(pl.float32).smallest_normal
    np.testing.assert_allclose(restored[:4], rows[:4], rtol=0.15, atol=lost)
    assert not np.isfinite(restored[4:]).any()
    assert np.isnan(pl.quant.quantize(tensor(rows, pl.float32), dtype)[1].item())


def test_quantize_carries_no_gradient_and_dequantize_does(tensor):
    q, scale = pl.quant.quantize(tensor([[448.0, -2], [1, 0.5]], grad=True), E4M3, (1, -1))
    assert not q.requires_grad
    assert not scale.requires_grad
    (by_scale,) = gradients(lambda s: pl.quant.dequantize(q, s, pl.float32, (1, -1)), [scale])
    assert by_scale.tolist() == [[446], [672]]


def scaled_operands(rng, a_shape, b_shape, dtype, blocks, device):
    """Both quantized, their scales, and their dequantized values."""
    parts = []
    for shape, narrow, block in zip(
        (a_shape, b_shape), (dtype, right_dtype(dtype)), blocks, strict=True
    ):
        # Sizes that vary from block to block show a scale in the wrong place.
        sizes = np.exp(np.sin(np.arange(shape[-2])[:, None] / 90 + np.arange(shape[-1]) / 70))
        x = pl.asarray(rng.normal(size=shape) * sizes, dtype=pl.float32, device=device)
        q, scale = pl.quant.quantize(x, narrow, block)
        parts.append(
            (
                q,
                scale,
                exact(
                    pl.quant.dequantize(
                        q.to_device("cpu"), scale.to_device("cpu"), pl.float64, block
                    )
                ),
            )
        )
    (a, scale_a, wide_a), (b, scale_b, wide_b) = parts
    return (a, b.mT.copy().mT, scale_a, scale_b), (wide_a, wide_b)


SCALINGS = {
    "tensor": (None, None),
    "row": ((1, -1), (-1, 1)),
    "block": ((1, 128), (128, 128)),
}


@shapes
@pytest.mark.parametrize(
    ("dtype", "scaling", "out_dtype", "fast"),
    [
        (E4M3, "tensor", pl.float32, False),
        (E4M3, "row", pl.bfloat16, True),
        (E5M2, "row", pl.float16, False),
        (E4M3, "block", pl.float32, False),
        (E5M2, "block", pl.bfloat16, False),
    ],
    ids=str,
)
def test_fp8_matmul(dtype, scaling, out_dtype, fast, m, n, k, device, rng):
    operands, wide = scaled_operands(rng, (m, k), (k, n), dtype, SCALINGS[scaling], device)
    bias = draw(rng, n, out_dtype, device)
    y = pl.quant.fp8_matmul(*operands, out_dtype=out_dtype, bias=bias, fast_accumulation=fast)
    assert y.dtype == out_dtype
    assert_product(y, *wide, roundings(k, dtype, device, fast), exact(bias))


@pytest.mark.parametrize(
    "blocks", [((1, 128), (-1, 1)), (None, (128, 128)), SCALINGS["block"]], ids=str
)
@pytest.mark.parametrize(("a_batch", "b_batch"), [((2, 1), (3,)), ((2,), ()), ((), (2,))], ids=str)
@pytest.mark.parametrize("m", [2, 70])
def test_block_scales_with_batches_and_other_scales(m, a_batch, b_batch, blocks, device, rng):
    operands, wide = scaled_operands(
        rng, (*a_batch, m, 300), (*b_batch, 300, 140), E4M3, blocks, device
    )
    assert_product(pl.quant.fp8_matmul(*operands), *wide, roundings(300, E4M3, device))


@shapes
def test_int8_matmul(m, n, k, device, rng):
    a, w = draw(rng, (m, k), pl.int8, device), draw(rng, (n, k), pl.int8, device)
    y = pl.quant.int8_matmul(a, w.T)
    assert y.dtype == pl.int32
    assert_equal(y, exact(a) @ exact(w).T)

    scale_a, bias = draw(rng, (m, 1), pl.float32, device), draw(rng, n, pl.float32, device)
    y = pl.quant.int8_matmul(a, w.T, scale_a, 0.01, pl.bfloat16, bias)
    assert y.dtype == pl.bfloat16
    assert_product(y, exact(a) * exact(scale_a), exact(w).T * 0.01, 4, exact(bias))


@pytest.mark.parametrize("m", [1, 20])
@pytest.mark.parametrize(("left", "right"), [(-128, -128), (127, 127), (127, -128)])
def test_int8_extremes_do_not_saturate(left, right, m, device):
    k = 131_071
    a = pl.full((m, k), left, dtype=pl.int8, device=device)
    w = pl.full((18, k), right, dtype=pl.int8, device=device)
    assert_equal(pl.quant.int8_matmul(a, w.T), np.full((m, 18), left * right * k))


@eight_bits
@pytest.mark.parametrize(("m", "n", "k"), [(2, 144, 272), (70, 144, 272), (37, 45, 91)])
def test_any_layouts(m, n, k, dtype, device, rng):
    a, b = (
        draw_small(rng, (m, k), dtype, device),
        draw_small(rng, (k, n), right_dtype(dtype), device),
    )
    for left, right in itertools.product(LAYOUTS.values(), repeat=2):
        assert_equal(matmul(left(a), right(b)), exact(a) @ exact(b))


@eight_bits
def test_batches_broadcast(dtype, device, rng):
    a = pl.arange(1, 5, device=device).reshape(2, 1, 1, 2).astype(dtype)
    b = pl.arange(6, device=device).reshape(1, 3, 2, 1).astype(right_dtype(dtype))
    assert matmul(a, b).flatten().tolist() == [2, 8, 14, 4, 18, 32]
    for a_batch, b_batch in [((2, 1), (3,)), ((3,), ()), ((), (2,))]:
        a = draw_small(rng, (*a_batch, 70, 144), dtype, device)
        b = draw_small(rng, (*b_batch, 40, 144), right_dtype(dtype), device).mT
        bias = draw_small(rng, (*a_batch, 1, 40), pl.float32, device)
        assert_equal(matmul(a, b, 2, bias=bias), 2 * exact(a) @ exact(b) + exact(bias))


@eight_bits
@pytest.mark.parametrize(("m", "n", "k"), EMPTY_SHAPES)
def test_empty_sizes(m, n, k, dtype, device, rng):
    a, b = draw(rng, (m, k), dtype, device), draw(rng, (k, n), right_dtype(dtype), device)
    assert_equal(matmul(a, b), np.zeros((m, n)))
    assert_equal(matmul(a, b, 2, 3, bias=pl.ones(n, device=device)), np.ones((m, n)))


@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)
@pytest.mark.parametrize("m", [1, 256])
def test_every_code_is_multiplied_as_it_is_cast(m, dtype, device):
    """With NaN and infinity, which stay in their own row or column."""
    codes = pl.arange(256, device=device).astype(pl.uint8)[:, None]
    column = pl.pad(codes, ((0, 0), (20, 11)))
    one = pl.ones((m, 32), device=device)
    values = np.broadcast_to(exact(pl.bitcast(codes, dtype)), (256, m))
    assert_equal(pl.quant.fp8_matmul(pl.bitcast(column, dtype), one.astype(E4M3).T), values)
    values = np.broadcast_to(exact(pl.bitcast(codes, E4M3)), (256, m))
    assert_equal(pl.quant.fp8_matmul(one.astype(dtype), pl.bitcast(column, E4M3).T), values.T)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(("m", "n", "k"), [(16, 512, 4096), (512, 512, 8192)])
def test_fp8_error_is_at_most_twice_pytorchs(m, n, k, fast, cuda, rng, torch):
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("PyTorch has no FP8 product on this GPU")
    a, w = draw(rng, (m, k), E4M3, cuda), draw(rng, (n, k), E4M3, cuda)
    left, right = (
        torch.from_dlpack(pl.bitcast(x, pl.uint8)).view(torch.float8_e4m3fn) for x in (a, w)
    )
    one = torch.ones((), device="cuda")
    theirs = torch._scaled_mm(left, right.T, one, one, out_dtype=torch.float32, use_fast_accum=fast)
    expected = exact(a) @ exact(w).T
    ours = pl.quant.fp8_matmul(a, w.T, fast_accumulation=fast)
    assert relative_error(ours, expected) <= 2 * relative_error(pl.from_dlpack(theirs), expected)


def test_the_weight_is_not_widened_in_memory(device, rng):
    a, w = draw(rng, (8, 2048), E4M3, device), draw(rng, (2048, 2048), E4M3, device)
    assert peak_bytes(device, lambda: pl.quant.fp8_matmul(a, w.T)) < w.size


def test_fp8_matmul_differentiates_in_its_matrices(device):
    a = pl.arange(1, 5, device=device).reshape(2, 1, 1, 2).astype(E4M3)
    b = pl.arange(6, device=device).reshape(1, 3, 2, 1).astype(E4M3)
    by_a, by_b = gradients(pl.quant.fp8_matmul, [a, b])
    assert (by_a.flatten().tolist(), by_b.flatten().tolist()) == ([6, 9, 6, 9], [4, 6] * 3)
    out, tangent = pl.jvp(pl.quant.fp8_matmul, [a, b], [a, b])
    assert_equal(tangent, 2 * host(out))


@pytest.mark.parametrize(
    ("dtype", "scaling"), [(E4M3, "row"), (pl.int8, "row"), (E4M3, "block")], ids=str
)
def test_scales_and_bias_differentiate(dtype, scaling, device, rng):
    blocks = SCALINGS[scaling]
    (a, b, *scales), _ = scaled_operands(rng, (5, 140), (140, 130), dtype, blocks, device)

    def composed(scale_a, scale_b, bias):
        left = pl.quant.dequantize(a, scale_a, pl.float32, blocks[0])
        return left @ pl.quant.dequantize(b, scale_b, pl.float32, blocks[1]) + bias

    def fused(scale_a, scale_b, bias):
        return matmul(a, b, scale_a, scale_b, bias=bias)

    point = [*scales, draw(rng, 130, pl.float32, device)]
    actual, expected = (
        [*gradients(f, point), pl.jvp(f, point, point)[1]] for f in (fused, composed)
    )
    for x, y in zip(actual, expected, strict=True):
        assert relative_error(x, exact(y)) < 2**-23 * roundings(140, dtype, device)


def rounded_rows(x, dtype):
    """Each row under the power of two that brings its largest magnitude into the top octave."""
    values = exact(x)
    reach = abs(values).max(-1, keepdims=True, initial=0) * 2 / pl.finfo(dtype).max
    scale = np.ldexp(0.5, np.frexp(reach)[1])
    return (values / scale).astype(numpy_dtype(dtype)).astype(np.float64) * scale


@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16], ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(1, 40, 50), (130, 144, 259), (0, 5, 8)])
def test_fp8_linear_and_its_gradients(m, n, k, dtype, device, rng):
    x, seed = draw(rng, (2, m, k), dtype, device), draw(rng, (2, m, n), dtype, device)
    weight, bias = draw(rng, (n, k), pl.float32, device), draw(rng, n, pl.float32, device)
    y, pullback = pl.vjp(pl.quant.fp8_linear, x, weight, bias)
    by_x, by_weight, by_bias = pullback(seed)
    assert [z.dtype for z in (y, by_x, by_weight, by_bias)] == [
        dtype,
        dtype,
        pl.float32,
        pl.float32,
    ]

    a, b, c = rounded_rows(x, E4M3), rounded_rows(weight, E4M3), rounded_rows(seed, E5M2)
    assert_product(y, a, b.T, roundings(k, E4M3, device), exact(bias))
    assert_product(by_x, c, b, roundings(n, E5M2, device))
    assert_product(
        by_weight, c.reshape(2 * m, n).T, a.reshape(2 * m, k), roundings(2 * m, E5M2, device)
    )
    assert_close(by_bias, exact(seed).sum((0, 1)), atol=1e-4)


def test_fp8_linears_gradients_keep_small_rows_beside_rows_of_zeros(device, rng):
    x, weight, seed = (rng.normal(size=(48, 48)).astype(np.float32) for _ in range(3))
    sizes = np.float32(2.0) ** rng.integers(-4, 5, (48, 1)).astype(np.float32)
    x, weight, seed = x * sizes * 1e-8, weight * 1e-12, seed / sizes * 1e-10
    x[0] = weight[1] = seed[2] = 0
    x, weight, seed = (pl.asarray(z, device=device) for z in (x, weight, seed))
    by_x, by_weight = gradients(pl.quant.fp8_linear, [x, weight], seed)
    assert relative_error(by_x, exact(seed) @ exact(weight)) < 0.07
    assert relative_error(by_weight, exact(seed).T @ exact(x)) < 0.07


def test_fp8_linears_result_may_be_written_to(tensor):
    x = tensor([[1.0, 2.0]], grad=True)
    y = pl.quant.fp8_linear(x, tensor([[3.0, 4.0]]))
    y *= 2
    y.sum().backward()
    assert x.grad.tolist() == [[6, 8]]


def test_fp8_linear_in_forward_mode_and_second_order(device, rng):
    x, weight, dx = (draw(rng, (6, 8), pl.float32, device) for _ in range(3))
    _, tangent = pl.jvp(lambda x: pl.quant.fp8_linear(x, weight), [x], [dx])
    assert_close(tangent, exact(dx) @ rounded_rows(weight, E4M3).T, atol=1e-5)
    (mixed,) = gradients(lambda w: gradients(pl.quant.fp8_linear, [x, w])[0], [weight])
    assert_equal(mixed, np.full((6, 8), 6))


def test_packed_bits(tensor):
    assert pl.quant.pack_bits(tensor([[1, 2], [3, 4]]), 4).tolist() == [[19, 36]]
    assert pl.quant.pack_bits(tensor([257]), 8).tolist() == [1]
    x = tensor([3, 0, 1, 2, 2])
    assert pl.quant.unpack_bits(pl.quant.pack_bits(x, 2), 2, 5).tolist() == x.tolist()


def test_errors_name_the_cause(device):
    def z(*shape, dtype=E4M3):
        return pl.zeros(shape, dtype=dtype, device=device)

    q, f32, i8 = pl.quant, pl.float32, pl.int8
    a, b, x = z(4, 300), z(300, 5), z(4, 8, dtype=f32)
    for error, call, message in [
        (TypeError, lambda: q.quantize(x, pl.int16), "quantize: dtype must be .* not int16"),
        (TypeError, lambda: q.quantize(z(3, dtype=i8), i8), "quantize: x must be floating"),
        (ValueError, lambda: q.quantize(x, i8, (0, 4)), r"quantize: the block is \[0, 4\]"),
        (ValueError, lambda: q.quantize(x, i8, (1, 1, 1)), "quantize: the block is"),
        (ValueError, lambda: q.dequantize(a, x, f32), "dequantize: .* give the block"),
        (ValueError, lambda: q.dequantize(a, x, f32, (1, 128)), r"must be \[4, 3\]"),
        (TypeError, lambda: q.dequantize(a, 1, i8), "dequantize: dtype must be floating"),
        (TypeError, lambda: q.fp8_matmul(a, z(300, 5, dtype=E5M2)), "b is float8_e5m2"),
        (ValueError, lambda: q.fp8_matmul(a, a), r"fp8_matmul: a is \[4, 300\] and b is"),
        (ValueError, lambda: q.fp8_matmul(z(2, 4, 300), z(3, 300, 5)), "fp8_matmul: "),
        (ValueError, lambda: q.fp8_matmul(a, b, x), r"scale_a is \[4, 8\] .* \[4, 3\] for blocks"),
        (ValueError, lambda: q.fp8_matmul(a, b, bias=x), r"fp8_matmul: bias is \[4, 8\]"),
        (TypeError, lambda: q.fp8_matmul(a, b, out_dtype=i8), "fp8_matmul: out_dtype must be"),
        (TypeError, lambda: q.int8_matmul(a, b), "int8_matmul: a is float8_e4m3fn"),
        (TypeError, lambda: q.int8_matmul(a.astype(i8), b.astype(i8), 2, 2, pl.int32), "out_dtype"),
        (ValueError, lambda: q.fp8_linear(x, x.T), r"fp8_linear: x is \[4, 8\] and weight is"),
        (ValueError, lambda: q.pack_bits(z(3, dtype=i8), 3), "pack_bits: bits is 3"),
        (TypeError, lambda: q.pack_bits(x, 4), "pack_bits: x must be integer"),
        (ValueError, lambda: q.unpack_bits(z(3, dtype=pl.uint8), 4, 7), "unpack_bits: rows is 7"),
    ]:
        with pytest.raises(error, match=message):
            call()
