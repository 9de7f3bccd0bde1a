"""Half-quadratic quantization."""

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host


def values_of(codes, scales, zeros):
    groups = host(codes).reshape(*scales.shape, -1).astype(np.float64)
    return host(scales)[..., None] * (groups - host(zeros)[..., None])


def rounded_to_nearest(groups, bits):
    low = groups.min(-1, keepdims=True)
    step = (groups.max(-1, keepdims=True) - low) / (2**bits - 1)
    return low + step * np.rint((groups - low) / step)


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 8])
def test_it_loses_less_than_rounding_to_nearest(bits, device, rng):
    n = 4096
    rows = [0.02 * rng.standard_normal(n), rng.standard_t(3, n), rng.random(n), rng.normal(9, 1, n)]
    w = np.array([*rows, 1e25 * rows[0], 1e-25 * rows[0]], np.float32)
    codes, scales, zeros = pl.quant.hqq(pl.asarray(w, device=device), bits)
    assert host(codes).max() == 2**bits - 1
    groups = w.reshape(len(w), -1, 64).astype(np.float64)
    errors = np.abs(values_of(codes, scales, zeros) - groups)
    plain = np.abs(rounded_to_nearest(groups, bits) - groups)
    for power in (2, 1, 0.7):
        assert ((errors**power).sum((1, 2)) < 0.99 * (plain**power).sum((1, 2))).all()
    assert ((errors**2).sum(-1) < 1.01 * (plain**2).sum(-1)).all()


def test_from_groups_takes_its_results(device, rng):
    w = pl.asarray(rng.standard_normal((8, 128), np.float32), device=device).astype(pl.bfloat16)
    parts = pl.quant.hqq(w, bits=3, group=32)
    weight = pl.quant.from_groups(*parts, bits=3).astype(pl.float32)
    assert_close(weight, values_of(*parts).reshape(8, 128), atol=1e-6)


def test_constant_groups_are_exact_and_special_values_spoil_only_their_own(device):
    w = np.repeat(np.array([[0], [0.3], [-7], [1], [1], [1]], np.float32), 64, axis=1)
    w[3:, 7] = [np.nan, np.inf, -np.inf]
    with np.errstate(invalid="ignore"):
        values = values_of(*pl.quant.hqq(pl.asarray(w, device=device)))[:, 0]
    np.testing.assert_allclose(values[:3], w[:3], rtol=1e-6)
    assert not np.isfinite(values[3:]).any()


def test_it_compiles(device, rng):
    # The last bit of a sum decides between the last rounds for about one group in thirty.
    hqq = pl.compile(pl.quant.hqq)
    for w in pl.asarray(rng.standard_normal((30, 6, 64), np.float32), device=device):
        for compiled, eager in zip(hqq(w), pl.quant.hqq(w), strict=True):
            assert_equal(compiled, host(eager))


def test_errors():
    with pytest.raises(ValueError, match="bits is 5"):
        pl.quant.hqq(pl.ones((2, 64)), bits=5)
    for shape, group in [((2, 96), 64), ((2, 64), 0), ((), 1)]:
        with pytest.raises(ValueError, match="not groups of"):
            pl.quant.hqq(pl.ones(shape), group=group)
    with pytest.raises(TypeError, match="floating"):
        pl.quant.hqq(pl.ones((2, 64), dtype=pl.int32))
