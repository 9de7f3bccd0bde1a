"""Times the scoreboard's rows in this build of Plait and in another, which take turns."""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import rows  # noqa: F401
from allocator import ALLOCATOR_SETTINGS
from timing import ROUNDS, loop_length, microseconds, take_turn
from work import Setting, rows_for

# A row that takes more than this many times as long has become slower.
TOLERANCE = 1.05


def serve(setting: Setting) -> None:
    """For each name on the standard input, prints the seconds of one turn of that row."""
    prepared: dict[str, Callable[[], float]] = {}
    for name in map(str.strip, sys.stdin):
        if name not in prepared:
            prepared.clear()
            torch.manual_seed(0)
            call = rows_for(setting.device, [name])[0].prepare(setting).plait
            count = loop_length(call, setting.device)
            prepared[name] = partial(take_turn, call, count, setting.device)
        print(prepared[name](), flush=True)


class Build:
    """A process with one build of Plait, since two cannot share an interpreter."""

    def __init__(self, package_folder: Path | None) -> None:
        environment = os.environ | ALLOCATOR_SETTINGS
        if package_folder:
            environment["PYTHONPATH"] = str(package_folder)
        argv = [sys.executable, *sys.argv, "--serve"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, env=environment, stdin=pipe, stdout=pipe, text=True)

    def seconds(self, name: str) -> float:
        assert self.process.stdin
        assert self.process.stdout
        print(name, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline() or sys.exit(f"{name} failed"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the folder with the other build's plait package")
    parser.add_argument("rows", nargs="*", help="the rows' names; by default all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--odd", action="store_true", help="use sizes next to the round ones")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="the turns of each build")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    if not (arguments.other / "plait").is_dir():
        parser.error(f"{arguments.other} holds no plait package")
    if arguments.serve:
        serve(Setting(arguments.device, arguments.odd))
        return

    chosen = rows_for(arguments.device, arguments.rows)
    builds = Build(None), Build(arguments.other)
    print("| row | this, µs | other, µs | this / other |\n|---|--:|--:|--:|")
    for row in chosen:
        turns = [[build.seconds(row.name) for build in builds] for _ in range(arguments.rounds)]
        own, other = map(statistics.median, zip(*turns, strict=True))
        ratio = f"{own / other:.3f}" + (" slower" if own > TOLERANCE * other else "")
        print(f"| {row.name} | {microseconds(own)} | {microseconds(other)} | {ratio} |", flush=True)
    for build in builds:
        build.process.communicate()


if __name__ == "__main__":
    main()
