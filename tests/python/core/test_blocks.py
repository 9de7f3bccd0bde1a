"""Decoding block dtypes, and describing one's own."""

import numpy as np
import pytest

import plait as pl
from support import assert_equal, host, keeps_subnormals
from support.weight_formats import GGUF, gguf_values


@pytest.mark.parametrize("format", GGUF, ids=lambda format: format.name)
def test_any_bytes_decode_as_in_the_gguf_package(format, device, rng):
    blocks = format.random_bytes(rng, (2, 150, 2 * format.block))
    blocks[0, :4, 0, 0] = [0, 1, 2, 255]  # The ends of MXFP4's scales.
    x = pl.from_blocks(pl.asarray(blocks, device=device), format.dtype)
    assert x.dtype is format.dtype
    assert_equal(pl.to_blocks(x), blocks)
    expected = gguf_values(format.name, blocks)
    if keeps_subnormals(device):
        assert_equal(x.astype(pl.float32), expected)
        assert_equal(
            x[1, ::-3, format.block :].astype(pl.float32), expected[1, ::-3, format.block :]
        )
    else:
        np.testing.assert_allclose(host(x.astype(pl.float32)), expected, rtol=0, atol=2e-37)
