"""Times the WebGPU back end beside the CUDA one, on one GPU, after checking that they agree."""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import plait as pl
from device_timing import median_seconds

type Call = Callable[[], pl.Tensor]


@dataclass
class Row:
    name: str
    shapes: Sequence[tuple[int, ...]]
    # Takes normal `float32` tensors of those shapes.
    prepare: Callable[..., Call]


def calling(function: Callable[..., pl.Tensor], **options: Any) -> Callable[..., Call]:
    return lambda *inputs: lambda: function(*inputs, **options)


def pulling_back(function: Callable[..., pl.Tensor], **options: Any) -> Callable[..., Call]:
    """The gradients alone, with the first input as the cotangent."""

    def prepare(*inputs: pl.Tensor) -> Call:
        pullback = pl.vjp(lambda *x: function(*x, **options), *inputs)[1]
        cotangent = inputs[0][::-1].copy()
        return lambda: pullback(cotangent)[0]

    return prepare


def chain(a: pl.Tensor, b: pl.Tensor) -> pl.Tensor:
    return pl.tanh(a * b + 1) * a - b


def argwhere(x: pl.Tensor) -> Call:
    flags = (pl.arange(x.size, device=x.device) * 2654435761 >> 16).reshape(x.shape) % 100 < 16
    return lambda: pl.argwhere(flags)


def cross_entropy(logits: pl.Tensor) -> Call:
    targets = pl.arange(logits.shape[0], device=logits.device)
    return lambda: pl.nn.cross_entropy(logits, targets)


LONG = (2**26,)
ROWS = (16384, 4096)
WIDTH = (4096,)
SQUARE = (4096, 4096)
HEADS = [(1, 32, 4096, 128), (1, 8, 4096, 128), (1, 8, 4096, 128)]
CACHE = [(32, 64, 1, 64), (32, 8, 8192, 64), (32, 8, 8192, 64)]
attention = pl.nn.attention
TABLE = [
    Row("mul_add", [LONG] * 3, calling(pl.mul_add)),
    Row("fused_chain", [LONG] * 2, calling(pl.fuse(chain))),
    Row("gated_silu", [(8192, 14336)] * 2, calling(pl.nn.gated)),
    Row("rms_norm", [ROWS, WIDTH], calling(pl.nn.rms_norm)),
    Row("layer_norm", [ROWS, WIDTH, WIDTH], calling(pl.nn.layer_norm)),
    Row("layer_norm_backward", [ROWS, WIDTH, WIDTH], pulling_back(pl.nn.layer_norm)),
    Row("softmax", [(64, 1024, 1024)], calling(pl.nn.softmax)),
    Row("cross_entropy", [(2048, 50304)], cross_entropy),
    Row("matrix_vector", [(1, 8192), (28672, 8192)], calling(pl.nn.linear)),
    Row("vector_matrix", [(1, 8192), (8192, 28672)], calling(pl.matmul)),
    Row("matmul", [SQUARE] * 2, calling(pl.matmul)),
    Row("linear", [SQUARE] * 2, calling(pl.nn.linear)),
    Row("cumulative_sum", [LONG], calling(pl.cumulative_sum)),
    Row("argwhere", [(8192, 8192)], argwhere),
    Row("sort", [(2**24,)], calling(pl.sort)),
    Row("attention_causal", HEADS, calling(attention, causal=True)),
    Row("attention_decode", CACHE, calling(attention)),
    Row("attention_backward", HEADS, pulling_back(attention, causal=True)),
    Row("column_sums", [ROWS], calling(pl.sum, axis=0)),
    Row("transposed_copy", [(8192, 8192)], calling(lambda x: x.T.copy())),
    Row("conv_28", [(128, 128, 28, 28), (128, 128, 3, 3)], calling(pl.nn.conv2d)),
    Row("small_add", [(16,)] * 2, calling(pl.add)),
]


def call_on(row: Row, device: str) -> Call:
    generator = pl.random.Generator(0)
    draws = (pl.random.normal(shape=s, device=device, generator=generator) for s in row.shapes)
    return row.prepare(*draws)


def measure(row: Row, peer: str) -> list[str]:
    own, other = call_on(row, "webgpu"), call_on(row, peer)
    expected = other().astype(pl.float32)
    error = own().to_device(peer) - expected
    if not (error * error).sum().item() <= 1e-9 * (expected * expected).sum().item():
        sys.exit(f"{row.name}: the results differ")
    seconds = median_seconds(own, "webgpu"), median_seconds(other, peer)
    ratio = seconds[1] / seconds[0]
    shapes = ", ".join(dict.fromkeys(str(list(shape)) for shape in row.shapes))
    return [row.name, shapes, *(f"{s * 1e6:,.1f}" for s in seconds), f"{ratio:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(row.name for row in TABLE)}")
    parser.add_argument("--peer", default="cuda", help="the device to compare with")
    arguments = parser.parse_args()
    info = pl.device_info("webgpu")
    print(f"{info.name} ({info.capability})\n")
    print(f"| row | shapes | webgpu, µs | {arguments.peer}, µs | ratio |")
    print("|---|---|--:|--:|--:|")
    for row in TABLE:
        if row.name in arguments.rows or not arguments.rows:
            print(f"| {' | '.join(measure(row, arguments.peer))} |", flush=True)


if __name__ == "__main__":
    main()
