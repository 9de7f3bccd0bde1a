"""Times a sample of the small calls from C++, beside the same from Python and the fastest peer."""

import argparse
import random
import subprocess
from pathlib import Path

import plait as pl
from breadth.calls import all_calls
from breadth.measure import Contest
from timing import microseconds

PROGRAM = Path(pl.__file__).parents[2] / "small_calls"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench small_calls", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the sizes")
    seed = parser.parse_args().seed
    contest = Contest("cpu", 1000, "small", seed)
    calls = {call.expressions["plait"]: call for call in all_calls() if call.dtype == "float32"}
    sizes = [str(contest.operands.sizes[name]) for name in ("n", "rows", "cols")]
    print(f"Seed {seed}.\n\n| call | C++, µs | Python, µs | fastest peer, µs |\n|---|--:|--:|--:|")
    for line in subprocess.check_output([PROGRAM, *sizes], text=True).splitlines():
        spelling, seconds = line.split("\t")
        [timing] = contest.time(calls[spelling], with_gradient=False)
        times = map(microseconds, (float(seconds), timing.seconds, timing.peer_seconds))
        print(f"| `{spelling}` | {' | '.join(times)} ({timing.peer}) |")


if __name__ == "__main__":
    main()
