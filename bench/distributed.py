"""Times `all_reduce` beside a bare `MPI_Allreduce` of Open MPI, and traces a data-parallel step.

usage: ./dev run mpirun -np 2 python bench/distributed.py [--trace FILE]
"""

import argparse
import ctypes
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import plait as pl

type Call = Callable[[], object]

ROUNDS = 15
LOOP_BYTES = 64 << 20
SIZES_IN_BYTES = (64 << 20, 50_000_004, 1 << 20, 1 << 10)


def bare_all_reduce(source: np.ndarray, result: np.ndarray) -> Call:
    """On the library that Plait has loaded, into memory that is already there."""
    mpi = ctypes.CDLL("libmpi.so.40")
    handles = [
        ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{name}"))
        for name in ("float", "op_sum", "comm_world")
    ]
    buffers = [ctypes.c_void_p(array.ctypes.data) for array in (source, result)]
    return lambda: mpi.MPI_Allreduce(*buffers, source.size, *handles)


def time_together(comm: pl.distributed.Communicator, calls: list[Call], count: int) -> list[float]:
    """The median seconds of each call. Their loops take turns, so that drift hits all alike."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, times in zip(calls, samples, strict=True):
            comm.barrier()
            start = time.perf_counter()
            for _ in range(count):
                call()
            times.append((time.perf_counter() - start) / count)
    return [statistics.median(times) for times in samples]


def measure(comm: pl.distributed.Communicator, size: int) -> str:
    x = pl.random.uniform(shape=size // 4) * (comm.rank + 1)
    result = np.empty(x.size, np.float32)
    bare = bare_all_reduce(np.asarray(x), result)
    bare()
    if not np.allclose(np.asarray(comm.all_reduce(x)), result):
        sys.exit("Plait's result is wrong")
    count = min(max(LOOP_BYTES // size, 2), 500)
    own, peer = time_together(comm, [lambda: comm.all_reduce(x), bare], count)
    return f"| {size:,} | {own * 1e6:,.1f} | {peer * 1e6:,.1f} | {own / peer:.2f} |"


def trace_step(comm: pl.distributed.Communicator, path: Path) -> str:
    """How much of the reduction lies within the backward pass of 8 layers, a bucket each."""
    weights = [pl.random.normal(0, 0.03, shape=(1024, 1024)) for _ in range(8)]
    for weight in weights:
        weight.requires_grad = True
    _parallel = pl.distributed.DataParallel(weights, comm, bucket_bytes=4 << 20)
    for _ in range(3):
        x = pl.random.normal(shape=(256, 1024))
        for weight in weights:
            weight.grad = None
            x = pl.tanh(x @ weight)
        with pl.profile(path):
            x.mean().backward()
    events = [e for e in json.loads(path.read_text())["traceEvents"] if e["ph"] == "X"]
    end = max(e["ts"] + e["dur"] for e in events if "Matmul" in e["args"]["primitive"])
    ends = [e["ts"] + e["dur"] for e in events if e["args"]["primitive"] == "Communicate"]
    return (
        f"{sum(e < end for e in ends)} of {len(ends)} buckets were reduced before the last product "
        f"of backward ended, at {end / 1e3:.1f} ms; the last one ended at {max(ends) / 1e3:.1f} ms."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, help="where rank 0 keeps its trace")
    trace = parser.parse_args().trace
    comm = pl.distributed.init("mpi")
    lines = [
        f"{pl.device_info().name}, {comm.size} ranks, float32\n",
        "| bytes | Plait, µs | MPI_Allreduce, µs | Plait / MPI |",
        "|--:|--:|--:|--:|",
        *(measure(comm, size) for size in SIZES_IN_BYTES),
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = trace if trace and comm.rank == 0 else Path(folder) / "trace.json"
        lines += ["", trace_step(comm, path)] if comm.size > 1 else []
    if comm.rank == 0:
        print("\n".join(lines))


if __name__ == "__main__":
    main()
