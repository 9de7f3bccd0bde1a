"""Convolutions and semiring products at sizes that cross their kernels' tiles."""

import numpy as np
import pytest

import plait as pl
from records import products as reference
from support import assert_equal, assert_rounded_from, host, widest
from support.memory import peak_bytes

CONVOLUTIONS = {
    "wide": ((3, 70, 13, 15), (140, 70, 3, 3), {"padding": 1}),
    "stem": ((2, 3, 37, 41), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
    "grouped": ((9, 32, 20, 20), (24, 16, 3, 2), {"groups": 2, "dilation": 2, "stride": (1, 3)}),
    "wide groups": ((3, 10, 17, 19), (126, 5, 2, 3), {"groups": 2, "stride": (2, 3)}),
    "depthwise": ((3, 10, 35, 35), (10, 1, 3, 3), {"groups": 10, "padding": 1}),
    "depthwise strided": ((2, 5, 67, 70), (10, 1, 5, 5), {"groups": 5, "stride": 2}),
    "few pixels": ((1, 600, 3, 3), (7, 600, 3, 3), {}),
    "long filter": ((2, 1, 3000), (1, 1, 301), {"padding": "same"}),
    "longer filters": ((1, 2, 4000), (3, 2, 1100), {"padding": 7}),
    "one large image": ((1, 1, 190, 203), (2, 1, 5, 7), {"stride": (1, 2), "padding": 2}),
    "volume": ((2, 9, 7, 8, 9), (12, 9, 3, 3, 3), {"padding": 1}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("dtype", [pl.float32, pl.float64, pl.float16, pl.bfloat16], ids=str)
def test_convolutions_and_their_gradients(name, dtype, device, tensor, rng):
    # Sums of small integers are exact, so each result is rounded at most once.
    x_shape, weight_shape, options = CONVOLUTIONS[name]
    x, weight = (rng.integers(-2, 3, shape) * 1.0 for shape in (x_shape, weight_shape))
    expected = reference.conv(x, weight, **options)
    seed = rng.integers(-2, 3, expected.shape) * 1.0

    def results(dtype):
        function = getattr(pl.nn, f"conv{x.ndim - 2}d")
        y, pullback = pl.vjp(
            lambda a, b: function(a, b, **options), tensor(x, dtype), tensor(weight, dtype)
        )
        return y, pullback(tensor(seed, dtype))

    y, gradients = results(dtype)
    assert_rounded_from(y, expected, 0)
    exact = [host(gradient) for gradient in results(widest(device))[1]]
    for gradient, wide in zip(gradients, exact, strict=True):
        assert_rounded_from(gradient, wide, 0)
    dx, dw = (rng.integers(-9, 10, shape) * 1.0 for shape in (x_shape, weight_shape))
    assert np.vdot(exact[0], dx) == np.vdot(seed, reference.conv(dx, weight, **options))
    assert np.vdot(exact[1], dw) == np.vdot(seed, reference.conv(x, dw, **options))


def test_a_convolution_stores_no_windows(device):
    x, weight = pl.ones((1, 16, 200, 200), device=device), pl.ones((8, 16, 5, 5), device=device)
    assert peak_bytes(device, lambda: pl.nn.conv2d(x, weight)) < 3 * x.nbytes
    assert pl.nn.conv2d(x, weight)[0, 0, 0, 0].item() == 400


def test_nan_reaches_only_its_own_windows(tensor):
    x = tensor([[[1, np.nan, 2]]], pl.float32)
    y = pl.nn.conv_transpose1d(x, tensor([[[1.0, 2.0, 3.0]]], pl.float32), stride=2)
    assert_equal(y, [[[1, 2, np.nan, np.nan, np.nan, 4, 6]]])


@pytest.mark.parametrize("semiring", reference.SEMIRINGS)
@pytest.mark.parametrize("dtype", [pl.float32, pl.int64], ids=str)
def test_semirings_past_one_tile(semiring, dtype, tensor, rng):
    a, b = rng.integers(-99, 99, (2, 261, 75)), rng.integers(-99, 99, (75, 70))
    if semiring == "or_and":
        a, b = a > 80, b > 80
    product = pl.semiring_matmul(tensor(a, dtype), tensor(b.T, dtype).T, semiring)
    assert_equal(product, reference.semiring_matmul(a, b, semiring))


def test_semiring_identities_ties_and_nan(tensor, device):
    none = pl.ones((2, 0), device=device)
    assert pl.semiring_matmul(none, none.T, "min_plus").tolist() == [[np.inf] * 2] * 2
    assert not pl.semiring_matmul(none, none.T, "or_and").any()
    a, b = tensor([[1.0, 2.0, 9.0]], grad=True), tensor([[2.0], [1.0], [0.0]])
    pl.semiring_matmul(a, b, "min_plus").sum().backward()
    assert a.grad.tolist() == [[0.5, 0.5, 0]]
    assert_equal(pl.semiring_matmul(tensor([[1, np.nan, 3]]), b, "max_min"), [[np.nan]])


def test_bad_arguments_are_named(device):
    x, weight = pl.ones((1, 4, 5, 5), device=device), pl.ones((6, 4, 3, 3), device=device)
    for call, message in [
        (lambda: pl.nn.conv2d(x, weight, groups=4), "4 groups do not divide"),
        (lambda: pl.nn.conv2d(x, weight, groups=2), "x must have 8 channels"),
        (lambda: pl.nn.conv2d(x, weight, stride=0), r"stride \[0\] must be at least 1"),
        (lambda: pl.nn.conv2d(x, weight, padding=(1, 2, 3)), "is not for 2 axes"),
        (lambda: pl.nn.conv2d(x, weight, padding="full"), "neither same nor valid"),
        (lambda: pl.nn.conv2d(x, weight, dilation=3), "a window of 7 does not fit"),
        (lambda: pl.nn.conv2d(x, weight, x[0, 0, 0]), r"bias is \[5\] but must be \[6\]"),
        (lambda: pl.nn.conv1d(x, weight), "both need 3 axes"),
        (lambda: pl.nn.conv_transpose2d(x, weight[:4], output_padding=1), "below the stride"),
        (lambda: pl.semiring_matmul(x, x, "tropical"), "unknown semiring"),
        (lambda: pl.semiring_matmul(x, weight, "min_plus"), "must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("dtype", [pl.int8, pl.uint16, pl.int32, pl.int64, pl.bool], ids=str)
def test_products_of_integers_wrap_past_one_tile(dtype, tensor, rng):
    def draw(*shape):
        if dtype == pl.bool:
            return rng.random(shape) < 0.1
        return rng.integers(2**63, size=shape).astype(dtype.name)

    a, b = draw(2, 137, 70), draw(75, 70)
    assert_equal(tensor(a) @ tensor(b).T, a @ b.T)


@pytest.mark.parametrize(("m", "k", "n"), [(3, 3, 3), (4, 4, 1), (1, 2, 4), (2, 1, 3)])
def test_stacks_of_tiny_matrices(m, k, n, tensor, rng):
    a = rng.integers(-9, 9, (3, 1500, k, m)).astype(np.float32)
    b = rng.integers(-9, 9, (1500, k, n)).astype(np.float32)
    assert_equal(tensor(a).mT @ tensor(b), a.mT @ b)
