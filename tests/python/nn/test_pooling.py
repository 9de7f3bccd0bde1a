"""Errors and edge cases of pooling."""

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal
from support.memory import peak_bytes


def test_ties_share_the_gradient(tensor):
    x = tensor([[[1.0, 1, 0], [1, 0, 1]]], grad=True)
    (6 * pl.nn.max_pool2d(x, 2, 1)).sum().backward()
    assert x.grad.tolist() == [[[2, 5, 0], [2, 0, 3]]]


def test_padding_never_wins(tensor):
    x = tensor([[[-np.inf, -np.inf]]], grad=True)
    pooled = pl.nn.max_pool2d(x, 3, 3, 1)
    pooled.sum().backward()
    assert (pooled.tolist(), x.grad.tolist()) == ([[[-np.inf]]], [[[0.5, 0.5]]])
    assert pl.nn.max_pool2d(tensor([[[-128]]], pl.int8), 3, 1, 1).tolist() == [[[-128]]]


@pytest.mark.parametrize("pool", [pl.nn.max_pool2d, pl.nn.avg_pool2d])
def test_nan_stays_in_its_windows(pool, tensor):
    assert_equal(pool(tensor([[[9, np.nan, 2, 2]]]), (1, 2), 1), [[[np.nan, np.nan, 2]]])


def test_ceil_mode_counts_no_overhang(tensor):
    x = tensor([[[2.0, 4, 6, 8]]])
    arguments = ((1, 3), 2, (0, 1), True)
    assert pl.nn.avg_pool2d(x, *arguments).tolist() == [[[2, 6, 4]]]
    assert pl.nn.avg_pool2d(x, *arguments, count_include_pad=False).tolist() == [[[3, 6, 8]]]


def test_narrow_floats_accumulate_widely(device):
    x = pl.full((1, 64, 64), 100, dtype=pl.float16, device=device)
    assert_close(pl.nn.avg_pool2d(x, 64), [[[100]]])


@pytest.mark.parametrize("pool", [pl.nn.max_pool2d, pl.nn.avg_pool2d])
def test_gradient_stores_no_windows(pool, tensor, device, rng):
    x = tensor(rng.normal(size=(4, 64, 64)), pl.float32, grad=True)
    assert peak_bytes(device, lambda: pool(x, 9, 1, 4).sum().backward()) < 12 * 4 * x.size


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: pl.nn.max_pool2d(x[0], 2), ValueError, r"max_pool2d: x is \[4, 4\]"),
        (lambda x: pl.nn.max_pool2d(x[:, :0], 1), ValueError, "with pixels"),
        (lambda x: pl.nn.max_pool2d(x, 5), ValueError, "spans 5 does not fit"),
        (lambda x: pl.nn.max_pool2d(x, 3, dilation=2), ValueError, "spans 5 does not fit"),
        (lambda x: pl.nn.max_pool2d(x, 0), ValueError, r"kernel_size is \[0\]"),
        (lambda x: pl.nn.max_pool2d(x, 2, (1, 1, 1)), ValueError, "stride .* 1 or 2 entries"),
        (lambda x: pl.nn.max_pool2d(x * 1j, 2), TypeError, "max_pool2d: not defined"),
        (lambda x: pl.nn.avg_pool2d(x, 2, padding=-1), ValueError, "avg_pool2d: padding is"),
        (lambda x: pl.nn.avg_pool2d(x, 2, padding=2), ValueError, "less than a window's span"),
        (lambda x: pl.nn.avg_pool2d(x, 2, divisor_override=0), ValueError, "cannot be 0"),
        (lambda x: pl.nn.avg_pool2d(x > 0, 2), TypeError, "avg_pool2d: x must be floating"),
    ],
)
def test_errors(call, error, message, device):
    with pytest.raises(error, match=message):
        call(pl.ones((1, 4, 4), device=device))
