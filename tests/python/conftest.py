import os
from pathlib import Path

# Read when Plait loads: new tensors then start as NaN or -1, so an unwritten element shows.
os.environ["PLAIT_POISON"] = "1"
# Mesa's software Vulkan then compiles a small shader in half the time, and tests need thousands.
os.environ.setdefault("GALLIVM_PERF", "nopt")
# Programs that the tests start import `support` too.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)])
)

import numpy as np
import pytest

import plait as pl
from support import held_on, require_dtype

CHOSEN = os.environ.get("PLAIT_TEST_DEVICES")
DEVICES = CHOSEN.split(",") if CHOSEN else [str(device) for device in pl.devices(software=True)]


def pytest_report_header():
    return f"Plait devices: {', '.join(DEVICES)}; SIMD: {pl.device_info().capability}"


@pytest.fixture(params=DEVICES)
def device(request):
    """Each device in turn. A test is skipped on one that lacks a dtype among its parameters, or
    that lacks what the mark `float64` or `dlpack` asks for."""
    for value in request.node.callspec.params.values():
        if isinstance(value, pl.DType):
            require_dtype(request.param, value)
    if request.node.get_closest_marker("float64"):
        require_dtype(request.param, pl.float64)
    if request.node.get_closest_marker("dlpack") and request.param.startswith("webgpu"):
        pytest.skip("WebGPU's memory cannot be shared")
    yield request.param
    pl.synchronize(request.param)  # A deferred error belongs to this test.


@pytest.fixture
def cuda():
    try:
        return str(pl.Device("cuda"))
    except ValueError as reason:
        pytest.skip(str(reason))


@pytest.fixture
def webgpu():
    if not any(name.startswith("webgpu") for name in DEVICES):
        pytest.skip("no WebGPU adapter is among the tested devices")
    return "webgpu"


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch comes with `./dev run --peers`")


@pytest.fixture
def deterministic():
    pl.set_deterministic(True)
    yield
    pl.set_deterministic(False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def tensor(device):
    """Makes a tensor with memory of its own on the device under test.

    An array of 64-bit floats becomes one of 32 on a device that has no others.
    """

    def make(values, dtype=None, *, grad=False):
        if dtype is None:
            values = held_on(device, values)
        else:
            require_dtype(device, dtype)
        x = pl.asarray(values, dtype=dtype, device=device, copy=True)
        x.requires_grad = grad
        return x

    return make
