"""What is particular to WebGPU: its limits, and the dtypes and addresses that it lacks."""

import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host, numpy_dtype, processes


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="only CI must have an adapter")
def test_there_is_an_adapter():
    assert pl.device_info("webgpu").capability in ("Vulkan", "Metal", "Direct3D 12")


@pytest.mark.skipif(sys.platform != "linux", reason="hides Vulkan's drivers, and reads /proc")
def test_plait_works_without_an_adapter_and_looks_only_when_asked():
    code = """
import plait as pl
print(pl.ones(3).sum().item(), "wgpu" in open("/proc/self/maps").read())
print(any(device.type == "webgpu" for device in pl.devices(software=True)))
pl.ones(1, device="webgpu")
"""
    result = processes.python("-c", code, VK_LOADER_DRIVERS_DISABLE="*")
    assert result.stdout == "3.0 False\nFalse\n"
    reason = result.stderr.split('"webgpu" is unavailable: ')[1]
    assert "adapter" in reason or "wgpu-native" in reason


@pytest.fixture
def software_adapter(webgpu):
    if "llvmpipe" not in pl.device_info(webgpu).name:
        pytest.skip("the adapter is not Mesa's software one")
    return pl.Device(webgpu)


def test_a_software_adapter_is_listed_only_when_asked_for(software_adapter):
    assert software_adapter not in pl.devices()
    assert software_adapter not in pl.__array_namespace_info__().devices()
    assert software_adapter in pl.devices(software=True)
    assert "a software adapter" in processes.python("-m", "plait").stdout


def test_emptying_every_cache_reaches_a_software_adapter(software_adapter):
    pl.ones(1 << 20, device=software_adapter).sum().item()
    before = pl.memory_stats(software_adapter).cached_bytes
    pl.empty_cache()
    assert pl.memory_stats(software_adapter).cached_bytes < before


@pytest.mark.parametrize("dtype", [pl.float64, pl.complex128], ids=str)
def test_wide_floats_are_refused(dtype, webgpu, tmp_path):
    x = pl.ones(4, device=webgpu)
    pl.io.save(tmp_path / "x.npy", pl.ones(2, dtype=dtype))
    for call in (
        lambda: pl.empty(0, dtype=dtype, device=webgpu),
        lambda: pl.asarray([1.0], dtype=dtype, device=webgpu),
        lambda: pl.ones(2, dtype=dtype).to_device(webgpu),
        lambda: x.astype(dtype),
        lambda: pl.sum(x, dtype=dtype),
        lambda: pl.io.load(tmp_path / "x.npy", device=webgpu),
        lambda: pl.bitcast(x, pl.float64).to_device("cpu"),
    ):
        with pytest.raises(TypeError, match=r"webgpu has no (float64|complex128)"):
            call()
    assert dtype.name not in pl.__array_namespace_info__().dtypes(device=webgpu)
    assert pl.asarray(np.arange(3.0), dtype=pl.float32, device=webgpu).tolist() == [0, 1, 2]


def test_memory_cannot_be_shared(webgpu):
    with pytest.raises((ValueError, BufferError), match="cannot be shared"):
        pl.ones(2, device=webgpu).__dlpack__()
    assert np.from_dlpack(pl.ones(2, device=webgpu), device="cpu").tolist() == [1, 1]


def test_a_tensor_past_the_buffer_limit_is_refused(webgpu):
    with pytest.raises(MemoryError, match="a buffer holds at most"):
        pl.empty(pl.device_info(webgpu).total_memory + 1, dtype=pl.uint8, device=webgpu)
    with pytest.raises(ValueError, match="32 bits"):
        pl.broadcast_to(pl.ones((), device=webgpu), (2**33 + 1,)).sum()


@pytest.mark.parametrize("dtype", [pl.uint8, pl.float16], ids=str)
def test_neighbours_in_a_word_keep_their_values(dtype, webgpu, rng):
    expected = rng.integers(0, 100, 40_003).astype(numpy_dtype(dtype))
    x = pl.asarray(expected, device=webgpu)
    for start in range(4):
        for y in (x, expected):
            y[start : -start - 1] += 1
            y[start::3] = y[start::3] + 2
        assert_equal(x[start : start + 1 + start], expected[start : start + 1 + start])
    slots = rng.integers(0, x.size, 100_000)
    x[pl.asarray(slots, device=webgpu)] = pl.asarray(slots % 7, dtype=dtype, device=webgpu)
    expected[slots] = slots % 7
    assert_equal(x, expected)


def test_wide_elements_are_never_torn(webgpu, rng):
    values = rng.integers(-(2**62), 2**62, 5000)
    slots = rng.integers(0, 9, values.size)
    x = pl.zeros(9, dtype=pl.int64, device=webgpu)
    x[pl.asarray(slots, device=webgpu)] = pl.asarray(values, device=webgpu)
    assert all(value in values[slots == i] for i, value in enumerate(host(x)))


def test_many_wide_elements_combine_into_one(webgpu, rng):
    values = rng.permutation(300_000) + 2**40
    values[[0, -1]] = 2**41, 5
    target, at = (
        pl.asarray([2**40, 7], device=webgpu),
        pl.zeros(300_000, dtype=pl.int64, device=webgpu),
    )
    for how, expected in [("max", 2**41), ("min", 5)]:
        combined = pl.scatter_reduce(target, at, pl.asarray(values, device=webgpu), 0, how)
        assert combined.tolist() == [expected, 7]


def test_more_workgroups_than_one_dimension_has(webgpu):
    x = pl.arange(70_001 * 256, dtype=pl.int32, device=webgpu)
    assert (x[::-1] + x).min().item() == x.size - 1
    a = pl.arange(70_001 * 4, dtype=pl.float32, device=webgpu).reshape(-1, 2, 2) % 7
    assert_equal(a @ a, host(a) @ host(a))


def test_a_read_after_an_event_sees_every_later_write(webgpu):
    """An event copies the small tensors that were read lately, and a write outdates the copy."""
    x, event = pl.zeros(3, device=webgpu), pl.Event(webgpu)

    @pl.compile
    def add_three():
        for _ in range(3):
            x.assign(pl.sort(x) + 1)

    for i in range(4):
        for write, added in ((lambda: None, 0), (lambda: x.assign(x + 1), 1), (add_three, 4)):
            event.record()
            write()
            assert x[1:].tolist() == [4 * i + added] * 2
        # This tensor's memory is that of the last round's.
        assert pl.asarray([i, 9], device=webgpu).tolist() == [i, 9]


def test_an_index_error_is_raised_once_among_events(webgpu):
    x, events = pl.arange(3, device=webgpu), [pl.Event(webgpu) for _ in range(3)]
    events[0].synchronize()
    events[0].record()
    x[pl.asarray([7], device=webgpu)]
    events[1].record()
    events[2].record()
    events[0].synchronize()
    with pytest.raises(IndexError, match="7"):
        events[1].synchronize()
    events[2].synchronize()
    pl.synchronize(webgpu)
    with pytest.raises(IndexError, match="9"):
        x[pl.asarray([9], device=webgpu)].item()


@pytest.mark.parametrize("size", [2, 128, 1030])
def test_rope_is_accurate_at_far_positions(size, webgpu):
    positions = np.array([1, 999_983])
    angles = positions[:, None, None] * 5e5 ** (-np.arange(0, size, 2) / size)
    expected = np.concatenate([np.cos(angles) - np.sin(angles), np.cos(angles) + np.sin(angles)], 2)
    x, at = pl.ones((2, 1, size), device=webgpu), pl.asarray(positions, device=webgpu)
    assert_close(pl.nn.rope(x, at, 5e5), expected, atol=2e-5)
    twice = pl.compile(lambda: pl.nn.rope(x, at, 5e5) + pl.nn.rope(x, at, 5e5))
    assert_close(twice(), 2 * expected, atol=4e-5)


class TestAtTheLimits:
    """These need more, or longer, bindings than the specification promises, or several slices."""

    def test_long_work_is_cut_into_slices(self, webgpu, rng):
        a, b = rng.integers(0, 5, (2, 450, 70)).astype(np.float32)
        x, y = pl.asarray(a, device=webgpu), pl.asarray(b, device=webgpu)
        product = pl.compile(lambda: pl.cumulative_sum(pl.sort(x @ y.T), axis=1).max(axis=0))
        for _ in range(3):
            assert_equal(product(), np.sort(a @ b.T).cumsum(axis=1).max(axis=0))

    def test_more_operands_than_bindings(self, webgpu, rng):
        arrays = [
            rng.integers(0, 9, 50 + i).astype(np.int8 if i % 3 else np.int64) for i in range(20)
        ]
        tensors = [pl.asarray(x, device=webgpu)[i:] for i, x in enumerate(arrays)]
        sums = pl.fuse(lambda *x: [x[i] + x[i + 1] for i in range(19)])(*tensors)
        for i, x in enumerate(sums):
            assert_equal(x, arrays[i][i:] + arrays[i + 1][i + 1 :])

    def test_tensors_longer_than_a_binding(self, webgpu):
        rows, columns = 33_000, 1024
        x = pl.arange(rows * columns, dtype=pl.int32, device=webgpu).reshape(rows, columns)
        assert x.sum().item() == x.size * (x.size - 1) // 2
        picks = pl.asarray([-1, 0, 32_768], device=webgpu)
        assert_equal(x[picks, 5], np.array([rows - 1, 0, 32_768]) * columns + 5)
        x[picks, 5] = 0
        x //= columns
        y = x.astype(pl.float32)
        del x
        expected = np.arange(rows) * float(columns)
        expected[[-1, 0, 32_768]] *= (columns - 1) / columns
        assert_close(y @ pl.ones(columns, device=webgpu), expected, rtol=1e-5)
        assert_equal(y[-2:].T, host(y)[-2:].T)
        del y
        pl.empty_cache(webgpu)

    def test_attention_with_every_operand(self, webgpu, rng):
        arrays = rng.normal(size=(3, 2, 2, 70, 64)).astype(np.float32)
        mask = rng.random((70, 70)) < 0.8

        def gradients(device):
            options = {"mask": mask, "sinks": arrays[0, 0, :, 0, 0]}
            options = {name: pl.asarray(x, device=device) for name, x in options.items()}
            inputs = [pl.asarray(x, device=device) for x in arrays]
            y, pullback = pl.vjp(lambda *x: pl.nn.attention(*x, **options), *inputs)
            return y, *pullback(y)

        for actual, expected in zip(gradients(webgpu), gradients("cpu"), strict=True):
            assert_close(actual, host(expected), atol=2e-5)


def test_with_the_least_limits(webgpu):
    tests = f"{Path(__file__)}::TestAtTheLimits"
    result = processes.python(
        "-m", "pytest", "-p", "no:cacheprovider", tests, PLAIT_WEBGPU_PORTABLE="1"
    )
    assert result.returncode == 0, result.stdout[-4000:]
    assert "4 passed" in result.stdout


def test_with_the_library_of_pypis_wgpu(webgpu):
    spec = importlib.util.find_spec("wgpu")
    if spec is None:
        pytest.skip("the package wgpu is not installed")
    [library] = Path(spec.origin).parent.glob("resources/*wgpu_native-release.*")
    chosen = "test_a_read_after or test_an_index_error or test_more_operands"
    result = processes.python(
        "-m", "pytest", "-p", "no:cacheprovider", __file__, "-k", chosen, PLAIT_WGPU=str(library)
    )
    assert "3 passed" in result.stdout, result.stdout[-4000:]
