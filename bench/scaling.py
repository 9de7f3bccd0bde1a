"""Times how much more threads speed up each of the scoreboard's rows, in Plait and in PyTorch."""

import argparse
import os
import sys

from allocator import ALLOCATOR_SETTINGS

if not ALLOCATOR_SETTINGS.items() <= os.environ.items():
    os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR_SETTINGS)

import torch

import plait as pl
import rows  # noqa: F401
from timing import Call, copy_rate, microseconds, time_together
from work import Setting, Work, rows_for

FEW = 2
# A row scales well if its speed-up is this share of PyTorch's, or its speed of the memory's rate.
ENOUGH = 0.9


def use_threads(count: int) -> None:
    pl.set_num_threads(count)
    torch.set_num_threads(count)


def contestants(work: Work) -> dict[str, Call]:
    """Plait, and eager PyTorch if it is a peer. Compiled code keeps its first count of threads."""
    others = ("compiled", "numpy", "scipy")
    eager = [call for name, call in work.peers.items() if not name.endswith(others)]
    return {"plait": work.plait} | ({"torch": eager[0]} if eager else {})


def cells_of(work: Work, threads: int, rate: float) -> list[str]:
    calls = contestants(work)
    use_threads(FEW)
    few = time_together(calls, "cpu")
    use_threads(threads)
    many = time_together(calls, "cpu")
    gains = {name: few[name] / many[name] for name in calls}
    share = work.bytes_moved / rate / many["plait"]
    scales = share >= ENOUGH or gains["plait"] >= ENOUGH * gains.get("torch", 1)
    cells = []
    for name in ("plait", "torch"):
        cells += [microseconds(many[name]), f"{gains[name]:.1f}"] if name in calls else ["", ""]
    return [*cells, f"{share:.0%}" if share else "", "" if scales else "scales worse"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench scaling", description=__doc__)
    parser.add_argument("rows", nargs="*", help="the rows' names; by default all")
    parser.add_argument("--threads", type=int, default=pl.get_num_threads())
    arguments = parser.parse_args()
    use_threads(arguments.threads)
    rate = copy_rate("cpu")
    print(
        f"{pl.device_info('cpu').name}, from {FEW} threads to {arguments.threads}, which copy at "
        f"{rate / 1e9:,.0f} GB/s; PyTorch {torch.__version__}.\n"
    )
    print("| row | Plait, µs | speed-up | PyTorch, µs | speed-up | share of the copy rate | |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for row in rows_for("cpu", arguments.rows):
        torch.manual_seed(0)
        cells = cells_of(row.prepare(Setting("cpu", odd=False)), arguments.threads, rate)
        print(f"| {' | '.join([row.name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
