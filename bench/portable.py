"""Times CUDA's portable products with the 99 KB of shared memory that most GPUs have, and with all.

A back end reads the setting once, so each is timed in a process of its own.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import plait as pl
from plait import nn, quant

DEVICE, SIZE, CALLS = "cuda", 4096, 10


def products() -> dict[str, Callable[[], object]]:
    def normal(*shape: int) -> pl.Tensor:
        return pl.random.normal(shape=shape, dtype=pl.bfloat16, device=DEVICE)

    x, w = normal(SIZE, SIZE), normal(SIZE, SIZE)
    fp8, int8 = ((x.astype(t), w.astype(t).T) for t in (pl.float8_e4m3fn, pl.int8))
    ids = pl.random.integers(0, 8, shape=(SIZE // 2, 2), device=DEVICE)
    return {
        "bias and GELU": partial(nn.linear, normal(8192, 1024), w[:, :1024], w[0], "gelu"),
        "FP8": partial(quant.fp8_matmul, *fp8, out_dtype=pl.bfloat16),
        "int8": partial(quant.int8_matmul, *int8),
        "experts": partial(nn.expert_linear, normal(2048, 2048), normal(8, 2048, 2048), ids),
        "2:4": partial(nn.linear, x, pl.sparse.prune_2_4(w)),
        "q4_0": partial(nn.linear, x, nn.pack(w.astype(quant.q4_0))),
        "q8_0": partial(nn.linear, x, nn.pack(w.astype(quant.q8_0))),
    }


def microseconds(call: Callable[[], object]) -> float:
    call()
    pl.synchronize(DEVICE)
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    pl.synchronize(DEVICE)
    return (time.perf_counter() - start) / CALLS * 1e6


def times_with(kilobytes: int) -> dict[str, float]:
    environment = os.environ | {"PLAIT_CUDA_PORTABLE": str(kilobytes)}
    output = subprocess.check_output([sys.executable, __file__, "--child"], env=environment)
    times: dict[str, float] = json.loads(output)
    return times


def main() -> None:
    if "--child" in sys.argv:
        print(json.dumps({name: microseconds(call) for name, call in products().items()}))
        return
    small, large = times_with(99), times_with(1024)
    print("| product | with 99 KB, µs | with all, µs | ratio |\n|---|--:|--:|--:|")
    for name, own in small.items():
        print(f"| {name} | {own:,.0f} | {large[name]:,.0f} | {own / large[name]:.2f} |")


if __name__ == "__main__":
    main()
