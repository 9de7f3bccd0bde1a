"""Times `linear` with compressed weights, packed and raw, after checking its results."""

import argparse
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import plait as pl
from device_timing import median_seconds

type Weight = pl.Tensor | pl.nn.PackedWeight

GROUPS = "int4_g128"
# Each format's name, and the size of its blocks.
FORMATS = {
    **dict.fromkeys(["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4"], 32),
    **dict.fromkeys(["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"], 256),
    GROUPS: 128,
}
# A weight repeats this many rows, so that only those are encoded, and decoded for the check.
DISTINCT_ROWS = 64
# Calls take turns among copies of a weight, which together exceed the caches.
COLD_BYTES = 2**28
MOST_COPIES = 256


@dataclass
class Compressed:
    # Makes a new `PackedWeight`.
    pack: Callable[[], pl.nn.PackedWeight]
    # The values of the distinct rows.
    values: pl.Tensor
    # Makes a new block tensor, if the format is a dtype.
    copy: Callable[[], pl.Tensor] | None = None


def repeated(rows: pl.Tensor, count: int) -> pl.Tensor:
    return rows[pl.arange(count, device=rows.device) % rows.shape[0]]


def in_blocks(dense: pl.Tensor, out: int, dtype: pl.DType) -> Compressed:
    encoded = dense.astype(dtype)
    whole = pl.from_blocks(repeated(pl.to_blocks(encoded), out), dtype)
    return Compressed(lambda: pl.nn.pack(whole), encoded.astype(pl.float32), whole.copy)


def in_groups(dense: pl.Tensor, out: int) -> Compressed:
    groups = dense.reshape(dense.shape[0], -1, FORMATS[GROUPS])
    scales = (pl.max(pl.abs(groups), axis=-1, keepdims=True) / 7).astype(pl.float16)
    integers = pl.round(groups / scales)
    codes = repeated((integers + 8).astype(pl.uint8).reshape(dense.shape), out)
    all_scales = repeated(scales[..., 0], out)
    zeros = pl.full(all_scales.shape, 8, dtype=pl.uint8, device=dense.device)
    return Compressed(
        lambda: pl.quant.from_groups(codes, all_scales, zeros, bits=4),
        (integers * scales).reshape(dense.shape),
    )


def check(name: str, x: pl.Tensor, weight: Weight, values: pl.Tensor) -> None:
    expected = repeated(values @ x.astype(pl.float32).T, weight.shape[0]).T
    error = pl.nn.linear(x, weight) - expected
    if not (error * error).sum().item() <= 0.012**2 * (expected * expected).sum().item():
        sys.exit(f"{name}: the result for {x.shape[0]} rows is wrong")


def product_seconds(inputs: Sequence[pl.Tensor], make: Callable[[], Weight]) -> list[float]:
    """The time of `linear` with each x, on weights that come from memory."""
    first = make()
    count = min(math.ceil(COLD_BYTES / first.nbytes), MOST_COPIES)
    weights = itertools.cycle([first, *(make() for _ in range(count - 1))])

    def seconds(x: pl.Tensor) -> float:
        return median_seconds(lambda: pl.nn.linear(x, next(weights)), str(x.device))

    return [seconds(x) for x in inputs]


def read_rate(device: str) -> float:
    """Bytes in a second, by a sum of more than the caches hold."""
    source = pl.ones(COLD_BYTES // 4 if device == "cpu" else COLD_BYTES, device=device)
    return source.nbytes / median_seconds(source.sum, device)


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds < 1e-3 else 0}f}"


def table(arguments: argparse.Namespace) -> Iterator[str]:
    """The lines of the table, each as soon as it is measured."""
    device, (out, width) = arguments.device, arguments.shape
    generator = pl.random.Generator(0)

    def normal(rows: int) -> pl.Tensor:
        return pl.random.normal(shape=(rows, width), device=device, generator=generator)

    dense = normal(DISTINCT_ROWS) * 0.02
    inputs = [normal(rows).astype(getattr(pl, arguments.dtype)) for rows in arguments.rows]
    rate = read_rate(device)

    def line(name: str, size: int, seconds: list[float], pack: str = "") -> str:
        times = " | ".join(map(microseconds, seconds))
        return f"| {name} | {size / 1e6:,.1f} | {size / rate / seconds[0]:.0%} | {times} | {pack} |"

    info = pl.device_info(device)
    yield (
        f"{info.name} ({info.capability}), {pl.get_num_threads()} threads, reads at "
        f"{rate / 1e9:,.0f} GB/s. Weights are [{out}, {width}], and x is {arguments.dtype}.\n"
    )
    columns = " | ".join(f"{rows:,} row{'s' * (rows > 1)}, µs" for rows in arguments.rows)
    yield f"| weight | MB | share of the read rate | {columns} | `pack`, µs |"
    yield "|---|" + "--:|" * (len(inputs) + 3)
    narrow = dense.astype(pl.bfloat16)
    seconds = product_seconds(
        [x.astype(pl.bfloat16) for x in inputs], lambda: repeated(narrow, out)
    )
    yield line("dense bfloat16", 2 * out * width, seconds)
    for name in arguments.formats:
        if width % FORMATS[name] != 0:
            continue
        dtype = None if name == GROUPS else getattr(pl.quant, name)
        weight = in_groups(dense, out) if dtype is None else in_blocks(dense, out, dtype)
        packed = weight.pack()
        for x in inputs:
            check(name, x, packed, weight.values)
        packing = microseconds(median_seconds(weight.pack, device))
        yield line(name, packed.nbytes, product_seconds(inputs, weight.pack), packing)
        if weight.copy is not None and not arguments.packed_only:
            check(f"raw {name}", inputs[0], weight.copy(), weight.values)
            yield line(f"{name}, raw", packed.nbytes, product_seconds(inputs, weight.copy))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench weights", description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"of {', '.join(FORMATS)}; by default all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--shape", nargs=2, type=int, metavar=("OUT", "IN"))
    parser.add_argument("--rows", nargs="+", type=int, help="of x; the share is of the first")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="of x")
    parser.add_argument("--packed-only", action="store_true", help="leave out raw block tensors")
    arguments = parser.parse_args()
    if unknown := set(arguments.formats) - set(FORMATS):
        parser.error(f"unknown formats: {', '.join(sorted(unknown))}")
    on_cpu = arguments.device == "cpu"
    arguments.formats = arguments.formats or FORMATS
    arguments.shape = arguments.shape or ((8192, 4096) if on_cpu else (28672, 8192))
    arguments.rows = arguments.rows or (1, 16, 128, 512 if on_cpu else 4096)
    arguments.dtype = arguments.dtype or ("bfloat16" if "cuda" in arguments.device else "float32")
    for line in table(arguments):
        print(line, flush=True)


if __name__ == "__main__":
    main()
