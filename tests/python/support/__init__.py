"""Groups of dtypes, comparisons of tensors with NumPy's arrays, and what else most tests use."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import plait as pl

BOOL = [pl.bool]
SIGNED = [pl.int8, pl.int16, pl.int32, pl.int64]
UNSIGNED = [pl.uint8, pl.uint16, pl.uint32, pl.uint64]
INTEGERS = SIGNED + UNSIGNED
FLOAT8 = [pl.float8_e4m3fn, pl.float8_e5m2]
NARROW_FLOATS = [pl.float16, pl.bfloat16, *FLOAT8]
FLOATS = [pl.float32, pl.float64, *NARROW_FLOATS]
COMPLEX = [pl.complex64, pl.complex128]
INEXACT = FLOATS + COMPLEX
REAL = FLOATS + INTEGERS
NUMERIC = REAL + COMPLEX
ORDERED = REAL + BOOL
ALL = NUMERIC + BOOL


def numpy_dtype(dtype):
    return np.dtype(getattr(ml_dtypes, dtype.name, dtype.name))


def has_dtype(device, dtype):
    return dtype not in (pl.float64, pl.complex128) or not str(device).startswith("webgpu")


def require_dtype(device, dtype):
    if not has_dtype(device, dtype):
        pytest.skip(f"{device} has no {dtype}")


def dtypes_on(device, dtypes):
    return [dtype for dtype in dtypes if has_dtype(device, dtype)]


def widest(device, dtype=pl.float64):
    """`float64` or `complex128`, or its narrower twin on a device that lacks it."""
    if has_dtype(device, dtype):
        return dtype
    return pl.float32 if dtype == pl.float64 else pl.complex64


def held_on(device, values):
    """The values, rounded if they are an array of a dtype that the device lacks."""
    if isinstance(values, np.ndarray | np.generic) and values.dtype in (float, complex):
        return values.astype(numpy_dtype(widest(device, pl.DType(values.dtype.name))), copy=False)
    return values


def keeps_subnormals(device):
    """Whether `float32` arithmetic does. WebGPU leaves that to the adapter."""
    return not str(device).startswith("webgpu")


def torch_device(device):
    """Where PyTorch runs, to be compared with a device."""
    return device if device.startswith("cuda") else "cpu"


@contextlib.contextmanager
def num_threads(count):
    usual = pl.get_num_threads()
    pl.set_num_threads(count)
    try:
        yield
    finally:
        pl.set_num_threads(usual)


def gradients(f, inputs, seed=None):
    out, pullback = pl.vjp(f, *inputs)
    return pullback(pl.ones_like(out) if seed is None else seed)


def gradient(f, x):
    return gradients(f, [x])[0]


def host(x):
    return np.asarray(x.detach().to_device("cpu"))


def _array(values):
    return host(values) if isinstance(values, pl.Tensor) else np.asarray(values)


def widened(array):
    """Floats as float64 or complex128; anything else as it is."""
    if array.dtype.kind in "biu":
        return array
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def assert_equal(x, expected):
    actual = widened(host(x))
    expected = widened(_array(expected))
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual, expected)


def assert_close(x, expected, rtol=1e-6, atol=0):
    actual = widened(host(x))
    expected = widened(_array(expected))
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def assert_rounded_from(x, exact, ulps, scale=None):
    """x is `exact` within `ulps` roundings of its compute type, and then one of its own dtype.

    The first bound is relative to each element, or to `scale` where terms may cancel.
    """
    actual, exact = widened(host(x)), _array(exact)
    assert actual.shape == exact.shape
    if x.dtype not in INEXACT:
        return np.testing.assert_array_equal(actual, exact.astype(actual.dtype))

    limits = pl.finfo(x.dtype)
    is_narrow = x.dtype in NARROW_FLOATS
    compute_eps = pl.finfo(pl.float32).eps if is_narrow else limits.eps
    exact = widened(exact) * 1.0 if exact.dtype.kind != "c" else exact
    if x.dtype == pl.float8_e4m3fn:
        exact = np.clip(exact, limits.min, limits.max)
    with np.errstate(all="ignore"):
        magnitude = np.maximum(np.abs(exact), limits.smallest_normal)
        allowed = (
            ulps * compute_eps * (magnitude if scale is None else np.maximum(magnitude, scale))
        )
        allowed = allowed + (limits.eps / 2 * magnitude if is_narrow else 0)
        if not keeps_subnormals(x.device):
            is_subnormal = np.abs(exact) < pl.finfo(pl.float32).smallest_normal
            allowed = np.where(is_subnormal & (actual == 0), np.inf, allowed)
        overflows = np.isinf(actual) & (np.abs(exact) + allowed > limits.max)
        is_right = (
            (np.isfinite(exact) & (np.abs(actual - exact) <= allowed))
            | (actual == exact)
            | (np.isnan(actual) & np.isnan(exact))
            | (overflows & (np.sign(actual.real) == np.sign(exact.real)))
        )
    wrong = ~is_right
    assert not wrong.any(), (
        f"{x.dtype} at {np.argwhere(wrong)[:4]}: {actual[wrong][:4]} for {exact[wrong][:4]}"
    )
    return None
