"""Times calls on any of Plait's devices, for the benchmarks that have no peer."""

import statistics
import time
from collections.abc import Callable

import plait as pl

type Call = Callable[[], object]

ROUNDS = 5
LOOP_SECONDS = 0.02


def time_loop(call: Call, count: int, device: str) -> float:
    pl.synchronize(device)
    start = time.perf_counter()
    for _ in range(count):
        call()
    pl.synchronize(device)
    return (time.perf_counter() - start) / count


def median_seconds(call: Call, device: str) -> float:
    time_loop(call, 2, device)
    count = max(2, round(LOOP_SECONDS / time_loop(call, 4, device)))
    return statistics.median(time_loop(call, count, device) for _ in range(ROUNDS))
