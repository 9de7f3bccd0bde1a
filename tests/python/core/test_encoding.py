"""`astype` to block dtypes: GGUF's, and those that a user describes."""

import functools

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait as pl
from support import host, num_threads
from support.memory import peak_bytes
from support.weight_formats import BY_NAME, GGUF, gguf_values


def samples():
    """Gaussian, heavy-tailed, positive, and far from zero."""
    rng = np.random.default_rng(22)
    n = 1 << 14
    rows = [0.02 * rng.standard_normal(n), rng.standard_t(3, n), rng.random(n), rng.normal(5, 1, n)]
    return np.array(rows, np.float32)


# The mean squared errors of `ggml_quantize_chunk` on the samples, without an importance matrix, for
# the types that the `gguf` package cannot encode.
GGML_ERRORS = {
    "q2_k": [3.494e-05, 3.740e-01, 6.204e-03, 3.020e-01],
    "q3_k": [9.113e-06, 1.058e-01, 3.963e-03, 2.047e-01],
    "q4_k": [2.032e-06, 2.532e-02, 2.833e-04, 1.499e-02],
    "q5_k": [5.231e-07, 6.572e-03, 6.975e-05, 3.719e-03],
    "q6_k": [1.260e-07, 1.849e-03, 5.801e-05, 2.824e-03],
    "iq4_nl": [2.260e-06, 3.069e-02, 1.216e-03, 8.571e-02],
    "iq4_xs": [2.294e-06, 3.136e-02, 1.236e-03, 8.721e-02],
}
# Each format compiles some twenty kernels, so WebGPU runs one of each kind.
ON_WEBGPU = {"q4_0", "q4_k", "mxfp4", "int4 zero point", "nvfp4"}


def skip_repeated_kinds(name, device):
    if device.startswith("webgpu") and name not in ON_WEBGPU:
        pytest.skip("its shaders are slow to compile, and another format has the same kinds")


@pytest.fixture(params=GGUF, ids=lambda format: format.name)
def format(request, device):
    skip_repeated_kinds(request.param.name, device)
    return request.param


def round_trip(x, dtype, device):
    return host(
        pl.asarray(np.asarray(x, np.float32), device=device).astype(dtype).astype(pl.float32)
    )


def squared_errors(values, x):
    return np.mean((values.astype(np.float64) - x) ** 2, axis=-1)


def relative_errors(values, x):
    return np.sqrt(squared_errors(values, x) / squared_errors(0 * values, x))


def test_it_loses_no_more_than_ggml(format, device):
    x = samples()
    blocks = host(pl.to_blocks(pl.asarray(x, device=device).astype(format.dtype)))
    bounds = GGML_ERRORS.get(format.name)
    if bounds is None:
        kind = gguf.GGMLQuantizationType[format.name.upper()]
        bounds = squared_errors(gguf.quants.dequantize(gguf.quants.quantize(x, kind), kind), x)
    assert (squared_errors(gguf_values(format.name, blocks), x) <= bounds).all()


def test_values_that_the_format_holds_come_back(format, device, rng):
    once = round_trip(samples()[:1], format.dtype, device)
    any_codes = format.draw(rng, (1, 4096), "cpu")[1]
    usual = relative_errors(once, samples()[:1])
    # The others' values need not show the numbers that they came from.
    is_exact = format.name in ("q4_0", "q5_0", "q8_0", "mxfp4")
    for x in (once, any_codes):
        again = round_trip(x, format.dtype, device)
        assert relative_errors(again, x) <= (0 if is_exact else usual / 5)


@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q8_0"])
def test_small_integers_are_exact(name, rng):
    x = np.concat([rng.integers(-most, most + 1, (8, 32)) for most in range(1, 8)]) / 4
    assert_array_equal(round_trip(x, BY_NAME[name].dtype, "cpu"), x.astype(np.float32))


def test_zeros_and_constants(format, device):
    x = np.repeat([[0.0], [-0.0], [1.0], [-0.75], [0.3], [-700.0]], 256, axis=1)
    values = round_trip(x, format.dtype, device)
    assert (values[:2] == 0).all()
    assert_allclose(values, x, rtol=0.2 if format.name == "mxfp4" else 2e-3)


def test_tiny_blocks_fade_and_huge_ones_saturate(format, device, rng):
    sizes = np.array([1e-42, 1e-30, 1e-9, 1e-7, 1e-5, 1e3, 1e7, 1e12, 1e30, 3e38])[:, None]
    x = (sizes * rng.uniform(-1, 1, 256)).astype(np.float32)
    values = round_trip(x, format.dtype, device)
    assert np.isfinite(values).all()
    errors = relative_errors(values, x)
    assert (errors <= 1).all()
    assert (errors[4:6] < 0.3).all()
    assert (values[-3:].max(-1) > 5e5).all()


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_number_that_is_not_finite_spoils_just_its_block(format, special, device):
    x = samples()[0, : 3 * format.block].reshape(3, -1)
    clean = round_trip(x, format.dtype, device)
    x[1, 5] = special
    values = round_trip(x, format.dtype, device)
    assert not np.isfinite(values[1]).any()
    assert_array_equal(values[::2], clean[::2])


def numbers(byte, bits, encoding="unsigned_integer", offset=0):
    return pl.BlockNumbers([pl.BitField(byte, bits)], encoding, offset)


E2M1 = [sign * value for sign in (1, -1) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
NIBBLES, HALF = numbers(16, 4), numbers(0, 16, "float16")
HALVES = {"scale": HALF, "minimum": numbers(2, 16, "float16")}
# For blocks of 64 in 80 bytes: the layout, and the most relative error on Gaussian elements.
LAYOUTS = {
    "signs": ({"codes": numbers(16, 1, "table"), "scale": HALF, "table": [-1, 1]}, 0.61),
    "int2": ({"codes": numbers(16, 2), **HALVES}, 0.36),
    "int4 float zero point": ({"codes": NIBBLES, **HALVES, "minimum_rule": "zero_point"}, 0.09),
    "int4 zero point": (
        {"codes": NIBBLES, "scale": HALF, "minimum": numbers(2, 4), "minimum_rule": "zero_point"},
        0.095,
    ),
    "signed with minimum": ({"codes": numbers(16, 4, "signed_integer"), **HALVES}, 0.09),
    "table with minimum": ({"codes": numbers(16, 4, "table"), **HALVES, "table": E2M1}, 0.11),
    "mxint8": (
        {"codes": numbers(16, 8, "signed_integer"), "scale": numbers(0, 8, "power_of_two", 133)},
        0.011,
    ),
    "mxfp8": (
        {"codes": numbers(16, 8, "float8_e4m3fn"), "scale": numbers(0, 8, "power_of_two", 127)},
        0.028,
    ),
    "e5m2": ({"codes": numbers(16, 8, "float8_e5m2"), "scale": numbers(0, 32, "float32")}, 0.055),
    "fp8 scale": ({"codes": numbers(16, 4, offset=8), "scale": numbers(0, 8, "float8_e5m2")}, 0.11),
    "nvfp4": (
        {
            "codes": numbers(16, 4, "table"),
            "scale": numbers(0, 32, "float32"),
            "group": 16,
            "group_scales": numbers(4, 8, "float8_e4m3fn"),
            "table": E2M1,
        },
        0.095,
    ),
    "shifts": (
        {
            "codes": numbers(16, 4, offset=8),
            "scale": numbers(0, 16, "bfloat16"),
            "group": 8,
            "group_scales": numbers(4, 2, "power_of_two"),
        },
        0.1,
    ),
    "shared minimum": (
        {"codes": NIBBLES, **HALVES, "group": 16, "group_scales": numbers(4, 8)},
        0.09,
    ),
    "shared scale": (
        {"codes": NIBBLES, **HALVES, "group": 16, "group_minimums": numbers(4, 8)},
        0.09,
    ),
    "group zero points": (
        {
            "codes": NIBBLES,
            **HALVES,
            "group": 16,
            "group_scales": numbers(4, 8),
            "group_minimums": numbers(8, 8),
            "minimum_rule": "zero_point",
        },
        0.07,
    ),
}


@functools.cache
def described(name):
    layout = pl.BlockLayout(**LAYOUTS[name][0])
    return pl.register_dtype(f"encoded {name}", 64, 80, layout=layout)


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout_is_encoded(name, device):
    skip_repeated_kinds(name, device)
    x = np.concat([samples()[:, :4096], np.full((2, 4096), [[0], [-0.3]], np.float32)])
    values = round_trip(x, described(name), device)
    errors = np.delete(squared_errors(values, x), 4) / np.delete(np.mean(x**2, -1), 4)
    assert np.sqrt(errors[0]) < LAYOUTS[name][1]
    assert (np.sqrt(errors) < 2 * LAYOUTS[name][1]).all()
    assert np.abs(values[4]).max() < 1e-30
    x[0, 0] = np.nan
    spoiled = round_trip(x, described(name), device)[0, :64]
    assert not np.isfinite(spoiled).any()


@pytest.mark.parametrize("dtype", [pl.bfloat16, pl.float64, pl.int16, pl.quant.q8_0], ids=str)
def test_any_real_dtype_is_encoded_as_its_float32_values(dtype, rng):
    x = pl.asarray(20 * rng.standard_normal((3, 512))).astype(dtype)
    encoded, expected = x.astype(pl.quant.q4_k), x.astype(pl.float32).astype(pl.quant.q4_k)
    assert_array_equal(host(pl.to_blocks(encoded)), host(pl.to_blocks(expected)))


def test_shapes_and_errors(device):
    assert pl.zeros((0, 64), device=device).astype(pl.quant.q4_0).shape == (0, 64)
    assert pl.zeros((3, 0), device=device).astype(pl.quant.q4_0).shape == (3, 0)
    with pytest.raises(ValueError, match="q4_k"):
        pl.zeros((2, 576), device=device).astype(pl.quant.q4_k)
    with pytest.raises(TypeError, match="imaginary"):
        pl.zeros(32, dtype=pl.complex64, device=device).astype(pl.quant.q4_0)


def test_compiled_encoding_gives_the_same_bytes(device):
    def encode(x):
        return pl.to_blocks(x.astype(pl.quant.q4_k))

    x = pl.asarray(samples(), device=device)
    assert_array_equal(host(pl.compile(encode)(x)), host(encode(x)))


def test_slabs_bound_the_memory_and_change_nothing(rng):
    x = pl.asarray(rng.standard_normal((2, 1 << 21), np.float32)).astype(pl.bfloat16)
    dtype = pl.quant.q4_0
    whole = host(pl.to_blocks(x.astype(dtype))).reshape(2, 512, -1)
    scattered = x.reshape((2, 512, 4096)).mT.contiguous().mT
    with num_threads(1):
        assert peak_bytes("cpu", lambda: scattered.astype(dtype)) < whole.nbytes + x.nbytes / 4
        assert_array_equal(host(pl.to_blocks(scattered.astype(dtype))).reshape(whole.shape), whole)
        assert_array_equal(host(pl.to_blocks(x[1].astype(dtype))).reshape(512, -1), whole[1])
