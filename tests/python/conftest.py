import os

# Read when Plait loads: new tensors then start as NaN or -1, so an unwritten element shows.
os.environ["PLAIT_POISON"] = "1"

import numpy as np
import pytest

import plait as pl

DEVICES = [str(device) for device in pl.devices()]


def pytest_report_header():
    return f"Plait devices: {', '.join(DEVICES)}; SIMD: {pl.device_info().capability}"


@pytest.fixture(params=DEVICES)
def device(request):
    yield request.param
    pl.synchronize(request.param)  # A deferred error belongs to this test.


@pytest.fixture
def cuda():
    try:
        return str(pl.Device("cuda"))
    except ValueError as reason:
        pytest.skip(str(reason))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def tensor(device):
    """Makes a tensor with memory of its own on the device under test."""

    def make(values, dtype=None, *, grad=False):
        x = pl.asarray(values, dtype=dtype, device=device, copy=True)
        x.requires_grad = grad
        return x

    return make
