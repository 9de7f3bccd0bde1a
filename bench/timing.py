"""Times calls as a user makes them, allocation included."""

import statistics
import time
import timeit
from collections.abc import Callable, Mapping

import torch

type Call = Callable[[], object]

ROUNDS = 7
LOOP_SECONDS = 0.05


def time_loop(call: Call, count: int, device: str) -> float:
    """Seconds for each of `count` calls, with the device idle before and after."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    timeit.timeit(call, number=count)
    wait()
    return (time.perf_counter() - start) / count


def loop_length(call: Call, device: str) -> int:
    """Warms the call up, and finds how many of them make a loop that is long enough to time."""
    time_loop(call, 2, device)
    count = 1
    while time_loop(call, count, device) * count < LOOP_SECONDS / 2:
        count *= 2
    return count


def take_turn(call: Call, count: int, device: str) -> float:
    """As `time_loop`, after a pause and a few calls that are not timed."""
    # The last contestant's idle threads spin for a while, and a GPU's clock needs to recover.
    time.sleep(0.15)
    time_loop(call, max(1, count // 4), device)
    return time_loop(call, count, device)


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.{3 if value < 1 else 1 if value < 1000 else 0}f}"


def time_together(calls: Mapping[str, Call], device: str) -> dict[str, float]:
    """The median seconds of each call. Their loops take turns, so that drift hits all alike."""
    counts = {name: loop_length(call, device) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            samples[name].append(take_turn(call, counts[name], device))
    return {name: statistics.median(times) for name, times in samples.items()}


def copy_rate(device: str) -> float:
    """Bytes read plus bytes written in a second, by PyTorch's copy."""
    source = torch.rand(2**26 if device == "cpu" else 2**28, device=device)
    target = torch.empty_like(source)
    seconds = time_together({"copy": lambda: target.copy_(source)}, device)["copy"]
    return 2 * int(source.nbytes) / seconds


def matrix_rate(device: str) -> float:
    """Operations in a second, by PyTorch's product: float32 on a CPU and bfloat16 on a GPU."""
    size, dtype = (2048, torch.float32) if device == "cpu" else (8192, torch.bfloat16)
    a, b = torch.randn(2, size, size, device=device, dtype=dtype)
    calls: dict[str, Call] = {"torch": lambda: a @ b.T}
    if device == "cpu":
        calls["numpy"] = lambda: a.numpy() @ b.numpy().T
    return 2 * size**3 / min(time_together(calls, device).values())
