"""Times Plait beside PyTorch and NumPy in one process, after checking its results."""

import argparse
import os
import sys
from collections.abc import Iterator

from allocator import ALLOCATOR_SETTINGS

if not ALLOCATOR_SETTINGS.items() <= os.environ.items():
    os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR_SETTINGS)

import numpy as np
import torch

import plait as pl
import rows  # noqa: F401
from page import replace_table
from timing import copy_rate, matrix_rate, microseconds, time_together
from work import Row, Setting, Work, rows_for


def is_right(work: Work) -> bool:
    results = work.plait()
    first = results[0] if isinstance(results, list | tuple) else results
    result = torch.from_dlpack(first.detach() if hasattr(first, "detach") else first)
    if work.expected is None:
        return work.is_right(result)
    expected = work.expected()
    if result.shape != expected.shape or not result.is_floating_point():
        return bool(torch.equal(result, expected))
    error = (result.double() - expected).norm() / expected.norm()
    return bool(error <= 8 * torch.finfo(result.dtype).eps)


def measure(row: Row, setting: Setting, rates: tuple[float, float]) -> list[str]:
    torch.manual_seed(0)
    torch.compiler.reset()
    work = row.prepare(setting)
    if not is_right(work):
        sys.exit(f"{row.name}: Plait's result is wrong")
    seconds = time_together({"plait": work.plait} | work.peers, setting.device)
    own = seconds.pop("plait")
    peer = min(seconds, key=seconds.__getitem__)
    floor = max(work.bytes_moved / rates[0], work.operations / rates[1])
    return [
        row.name,
        work.shape,
        microseconds(own),
        f"{microseconds(seconds[peer])} ({peer})",
        microseconds(floor) if floor else "",
        f"{seconds[peer] / own:.2f}",
    ]


def table(chosen: list[Row], setting: Setting) -> Iterator[str]:
    """The lines of one device's table, each as soon as it is measured."""
    info = pl.device_info(setting.device)
    rates = copy_rate(setting.device), matrix_rate(setting.device)
    yield (
        f"{info.name} ({info.capability}), {pl.get_num_threads()} threads, "
        f"PyTorch {torch.__version__}, NumPy {np.__version__}; copies at "
        f"{rates[0] / 1e9:,.0f} GB/s, and matrix products at {rates[1] / 1e9:,.0f} GFLOP/s."
    )
    yield ""
    yield "| row | shape | Plait, µs | fastest peer, µs | floor, µs | peer / Plait |"
    yield "|---|---|--:|--:|--:|--:|"
    for row in chosen:
        yield f"| {' | '.join(measure(row, setting, rates))} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("rows", nargs="*", help="the rows' names; by default all")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default each one present")
    parser.add_argument("--odd", action="store_true", help="use sizes next to the round ones")
    parser.add_argument("--record", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    if arguments.record and (arguments.rows or arguments.odd):
        parser.error("--record takes every row, at its usual size")
    torch.backends.cudnn.benchmark = True

    present = [device for device in ("cpu", "cuda") if device in pl.devices()]
    for device in [arguments.device] if arguments.device else present:
        lines = []
        for line in table(rows_for(device, arguments.rows), Setting(device, arguments.odd)):
            print(line, flush=True)
            lines.append(line)
        if arguments.record:
            replace_table(device, lines)


if __name__ == "__main__":
    main()
