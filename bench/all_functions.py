"""Times every public function and its gradient beside the fastest of PyTorch, NumPy and SciPy."""

import argparse
import os
import random
import statistics
import sys
from collections.abc import Iterator

from allocator import ALLOCATOR_SETTINGS

if not ALLOCATOR_SETTINGS.items() <= os.environ.items():
    os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR_SETTINGS)

from breadth.calls import Call, all_calls
from breadth.measure import Contest, Timing
from timing import microseconds

SLOW, VERY_SLOW = 0.8, 0.5


def chosen_calls(arguments: argparse.Namespace) -> list[Call]:
    calls = [
        call
        for call in all_calls()
        if any(word in call.expressions["plait"] for word in arguments.words or [""])
        and call.dtype in (arguments.dtypes or [call.dtype])
        and not (call.dtype == "float64" and arguments.device.startswith("webgpu"))
    ]
    if not calls:
        sys.exit("no call has any of these words")
    share, shares = arguments.part
    return calls[share - 1 :: shares]


def line_of(timing: Timing) -> str:
    call = f"{'gradient of ' * timing.is_gradient}`{timing.call.expressions['plait']}`"
    peer = f"{microseconds(timing.peer_seconds)} ({timing.peer})" if timing.peer else ""
    ratio = f"{timing.ratio:.2f}" if timing.peer else ""
    cells = [ratio, call, timing.call.dtype, timing.size, microseconds(timing.seconds), peer]
    return f"| {' | '.join(cells)} |"


def report(timings: list[Timing], most_lines: int) -> Iterator[str]:
    compared = sorted((t for t in timings if t.peer), key=lambda t: t.ratio)
    yield "| peer / Plait | call | dtype | size | Plait, µs | fastest peer, µs |"
    yield "|--:|---|---|---|--:|--:|"
    yield from map(line_of, [*compared, *(t for t in timings if not t.peer)][:most_lines])
    yield f"\n| size | calls | geometric mean | below {SLOW} | below {VERY_SLOW} | without a peer |"
    yield "|---|--:|--:|--:|--:|--:|"
    for size in dict.fromkeys(t.size for t in compared):
        ratios = [t.ratio for t in compared if t.size == size]
        slow = " | ".join(str(sum(x < bound for x in ratios)) for bound in (SLOW, VERY_SLOW))
        alone = sum(t.size == size and not t.peer for t in timings)
        mean = statistics.geometric_mean(ratios)
        yield f"| {size} | {len(ratios)} | {mean:.2f} | {slow} | {alone} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench --all", description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the calls that have one of these")
    parser.add_argument("--device", default="cpu", help="WebGPU is timed beside Plait on CUDA")
    parser.add_argument("--size", choices=["small", "large"], help="by default both")
    parser.add_argument("--dtypes", nargs="+", help="by default each call's usual ones")
    parser.add_argument("--part", nargs=2, type=int, default=(1, 1), metavar=("I", "OF"))
    parser.add_argument("--no-gradients", action="store_true")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the sizes")
    parser.add_argument("--lines", type=int, default=100, help="how many of the worst are shown")
    arguments = parser.parse_intermixed_args()
    counts = {"small": 1000, "large": 2 * 10**6 if arguments.device == "cpu" else 16 * 10**6}
    calls = chosen_calls(arguments)
    timings: list[Timing] = []
    print(f"Seed {arguments.seed}, on {arguments.device}.\n", flush=True)
    try:
        for size in [arguments.size] if arguments.size else counts:
            contest = Contest(arguments.device, counts[size], size, arguments.seed)
            for call in calls:
                try:
                    timings += contest.time(call, not arguments.no_gradients)
                except Exception as error:
                    print(f"{call.expressions['plait']} failed: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("Interrupted: these are the calls so far.\n")
    print("\n".join(report(timings, arguments.lines)))


if __name__ == "__main__":
    main()
