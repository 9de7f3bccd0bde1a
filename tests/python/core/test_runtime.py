from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as pl
from support import host, processes


def run_python(code, **environment):
    return processes.python("-c", f"import plait as pl\n{code}", timeout=120, **environment)


def test_devices(device):
    assert pl.devices()[0] == "cpu"
    assert pl.Device(f"{device.split(':')[0]}:0").index == 0
    info = pl.device_info(device)
    assert info.name
    assert info.capability
    assert 0 < info.free_memory <= info.total_memory
    for name in ("cuda:99", "cpu:1", "cuda:", "cuda:-1", "cuda:0x", ""):
        with pytest.raises(ValueError, match=f'"{name}"'):
            pl.Device(name)


def test_the_best_device_is_listed_last():
    listed = pl.devices(software=True)
    types = ["cpu", "webgpu", "cuda"]
    assert listed == sorted(listed, key=lambda d: (types.index(d.type), -d.index))
    assert pl.devices() == [d for d in listed if d in pl.devices()]
    assert {d.type for d in set(listed) - set(pl.devices())} <= {"webgpu"}


def test_without_a_gpu_cuda_says_why():
    result = run_python("print(pl.devices()); pl.ones(1, device='cuda')", CUDA_VISIBLE_DEVICES="")
    assert result.stdout.startswith("[Device('cpu')")
    assert "cuda" not in result.stdout
    reason = result.stderr.split('"cuda" is unavailable: ')[1]
    assert "NVIDIA driver" in reason or "without a CUDA toolkit" in reason


def test_mixing_devices_is_an_error(cuda):
    x = pl.ones(2, device=cuda)
    for call in (lambda: x + pl.ones(()), lambda: x.assign(pl.ones(2)), lambda: x[pl.asarray([0])]):
        with pytest.raises(ValueError, match="different devices"):
            call()


def test_memory_is_counted_and_reused(device):
    pl.empty_cache(device)
    pl.reset_memory_stats(device)
    before = pl.memory_stats(device)
    for _ in range(3):
        pl.empty(2**20, device=device)
    after = pl.memory_stats(device)
    assert (after.allocations, after.total_bytes, after.cached_bytes) == (3, 3 * 2**22, 2**22)
    assert (after.live_bytes, after.peak_bytes) == (before.live_bytes, before.live_bytes + 2**22)
    pl.empty_cache()
    assert pl.memory_stats(device).cached_bytes == 0


def test_the_cache_is_bounded_when_sizes_keep_growing(device):
    pl.empty_cache(device)
    for mebibytes in range(32, 100, 2):
        pl.empty(mebibytes << 20, dtype=pl.uint8, device=device)
    stats = pl.memory_stats(device)
    assert stats.cached_bytes < 2 * stats.live_bytes + (600 << 20)
    pl.empty_cache(device)


def test_the_library_works_after_running_out_of_memory(device):
    with pytest.raises(MemoryError, match=f"out of memory on {device}"):
        pl.zeros(2**50, device=device)
    assert pl.ones(3, device=device).sum().item() == 3


def test_streams_and_events(device):
    default, stream, done = pl.Stream.current(device), pl.Stream(device), pl.Event(device)
    for _ in range(2):  # The second time, no compilation hides a race.
        with stream:
            assert pl.Stream.current(device) == pl.Stream.wrap(stream.native_handle, device)
            x = pl.zeros(2**22, device=device)
            for _ in range(100):
                x += 1
            done.record()
        assert pl.Stream.current(device) == default
        done.wait()
        x.record_stream(default)
        smallest = x.min()
        del x
        with stream:
            pl.zeros(2**22, device=device)  # It reuses x's memory, but only after the read.
        assert smallest.item() == 100
    done.synchronize()
    stream.synchronize()
    pl.synchronize(device)


def test_threads_share_tensors_and_gradients(device):
    weight = pl.ones((200, 200), device=device)
    weight.requires_grad = True
    fused = pl.fuse(lambda x: x * 2)

    def work(_):
        for _ in range(10):
            fused(weight @ weight).sum().backward()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert (weight.grad == 80 * 800).all()


def test_thread_counts():
    assert run_python("print(pl.get_num_threads())", PLAIT_NUM_THREADS="5").stdout == "5\n"
    with pytest.raises(ValueError, match="less than 1"):
        pl.set_num_threads(0)


def test_a_forked_child_computes():
    code = """
import os
pl.set_num_threads(3)
x = pl.ones(10**6) + 1
if os.fork() == 0:
    pl.set_num_threads(2)
    print(x.sum().item())
else:
    os.wait()
"""
    assert run_python(code).stdout == "2000000.0\n"


@pytest.mark.parametrize(
    "work",
    [
        "while True: step(b)",
        "pl.sparse.linalg.jacobi(a, b, rtol=0, maxiter=10**15)",
        "pl.sparse.linalg.eigsh(a, 1, which='SA', maxiter=10**15)",
        "pl.decompose.cp(pl.random.normal(shape=(8, 8, 8)), 2, iterations=10**15, tol=0)",
        "pl.decompose.tucker(pl.random.normal(shape=(8, 8, 8)), 2, iterations=10**15, tol=0)",
        "a.equilibrate(iterations=2**31 - 1)",
    ],
)
def test_ctrl_c_ends_long_work(work):
    code = f"""
import os, signal, threading
from scipy.sparse import diags_array
line = diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(10**5, 10**5))
a, b = pl.sparse.from_scipy(line), pl.ones(10**5, dtype=pl.float64)
step = pl.compile(lambda x: pl.tanh(a @ x))
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    {work}
except KeyboardInterrupt:
    print((a @ b).sum().item())
"""
    assert run_python(code).stdout == "2.0\n"


def test_float32_products_are_true_float32_unless_asked(device, tensor, rng):
    a, b = rng.normal(size=(2, 512, 512)).astype(np.float32)
    exact = a.astype(float) @ b

    def error():
        return np.linalg.norm(host(tensor(a) @ tensor(b)) - exact) / np.linalg.norm(exact)

    assert error() < 1e-6
    pl.set_matmul_precision("tf32")
    try:
        assert (error() > 1e-5) == device.startswith("cuda")
    finally:
        pl.set_matmul_precision("float32")
    with pytest.raises(ValueError, match="fast"):
        pl.set_matmul_precision("fast")


def test_the_kernel_cache_survives_damage(cuda, tmp_path):
    def run(folder):
        return run_python(
            f"print((pl.ones(2, device='{cuda}') * 3).tolist())", PLAIT_CACHE_DIR=str(folder)
        ).stdout

    assert run(tmp_path) == "[3.0, 3.0]\n"
    entries = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert entries
    for path, content in entries.items():
        path.write_bytes(content[:-200] + bytes(100) + content[-100:])
    assert run(tmp_path) == run(next(iter(entries)) / "not a folder") == "[3.0, 3.0]\n"
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == entries
