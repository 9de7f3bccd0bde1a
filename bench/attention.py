"""Times decoding over paged caches and training with score programs, after checking the results."""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import plait as pl
from device_timing import Call, median_seconds

HEADS, KV_HEADS, SIZE, PAGE_SIZE = 32, 8, 128, 16
# Like a model's layers, calls take turns among caches that together exceed the processor's.
COLD_BYTES = 2**28
LEAST_LAYERS, MOST_LAYERS = 8, 32
SOFTCAP = 30.0


def normal(device: str, *shape: int) -> pl.Tensor:
    return pl.random.normal(shape=shape, dtype=pl.bfloat16, device=device)


def check(name: str, found: pl.Tensor, expected: pl.Tensor) -> None:
    error, size = (
        pl.square(x.astype(pl.float32)).sum().item() for x in (found - expected, expected)
    )
    if not error <= 0.02**2 * size:
        sys.exit(f"{name}: the result is wrong")


def layer_seconds(attend: Callable[..., pl.Tensor], q: pl.Tensor, cache: pl.Tensor) -> float:
    """The time of one call in a compiled chain, each with its own copy of the keys and values."""
    layers = min(max(math.ceil(COLD_BYTES / cache.nbytes), LEAST_LAYERS), MOST_LAYERS)
    caches = [cache.copy() for _ in range(layers)]

    def step(x: pl.Tensor) -> pl.Tensor:
        for own in caches:
            x = attend(x, own[0], own[1])
        return x

    return median_seconds(partial(pl.compile(step), q), str(q.device)) / layers


def decoding_line(device: str, sequences: int, keys: int) -> str:
    q = normal(device, sequences, HEADS, SIZE)
    count = sequences * keys // PAGE_SIZE
    pages = normal(device, 2, count, PAGE_SIZE, KV_HEADS, SIZE)
    table = pl.argsort(pl.random.uniform(shape=(count,), device=device)).reshape(sequences, -1)
    lengths = pl.full(sequences, keys, dtype=pl.int64, device=device)

    def paged(q: pl.Tensor, k: pl.Tensor, v: pl.Tensor) -> pl.Tensor:
        return pl.nn.attention_paged(q, k, v, table, lengths)

    def unpaged(pages: pl.Tensor) -> pl.Tensor:
        return pages[:, table].reshape(2, sequences, keys, KV_HEADS, SIZE).transpose(2, 3).copy()

    plain = layer_seconds(pl.nn.attention, q[:, :, None], unpaged(pages))
    cells = [f"{sequences} × {keys:,}", f"{plain * 1e6:,.1f}", f"{pages.nbytes / plain / 1e9:,.0f}"]
    for stored in (pages, pages.astype(pl.float8_e4m3fn)):
        k, v = unpaged(stored.astype(q.dtype))
        expected = pl.nn.attention(q[:, :, None], k, v)[:, :, 0]
        check(f"{stored.dtype} pages", paged(q, stored[0], stored[1]), expected)
        seconds = layer_seconds(paged, q, stored)
        cells += [f"{seconds * 1e6:,.1f}", f"{plain / seconds:.2f}"]
    return f"| {' | '.join(cells)} |"


def flex_calls(name: str, operands: list[pl.Tensor], bias: pl.Tensor) -> tuple[Call, Call]:
    """The forward pass and both passes in PyTorch's FlexAttention."""
    import torch
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    q, k, v, dy = (torch.from_dlpack(x).requires_grad_() for x in operands)
    table, length = torch.from_dlpack(bias), q.shape[2]
    modify = {
        "softcap": lambda s, *_: SOFTCAP * torch.tanh(s / SOFTCAP),
        "score": lambda s, _batch, head, query, key: s + table[head, query - key + length],
    }[name]
    blocks = create_block_mask(lambda _b, _h, i, j: i >= j, None, None, length, length, q.device)
    compiled = torch.compile(flex_attention, dynamic=False)
    forward = partial(compiled, q, k, v, score_mod=modify, block_mask=blocks, enable_gqa=True)
    return forward, lambda: torch.autograd.grad(forward(), (q, k, v), dy)


def training_lines(device: str, batch: int, length: int, with_flex: bool) -> Iterator[str]:
    heads = (HEADS, KV_HEADS, KV_HEADS, HEADS)
    q, k, v, dy = operands = [normal(device, batch, count, length, SIZE) for count in heads]
    bias = pl.random.normal(shape=(HEADS, 2 * length), device=device)
    programs: dict[str, dict[str, Any]] = {
        "none": {},
        "softcap": {"softcap": SOFTCAP},
        "score": {
            "score": lambda s, _batch, head, query, key: s + bias[head, query - key + length]
        },
        "alibi_slopes": {"alibi_slopes": pl.linspace(0, 0.1, HEADS, device=device)},
        "dropout": {"dropout": 0.1},
    }

    def train(attend: Callable[..., pl.Tensor]) -> object:
        return pl.vjp(attend, q, k, v)[1](dy)

    for name, options in programs.items():
        attend: Callable[..., pl.Tensor] = partial(pl.nn.attention, causal=True, **options)
        calls: list[Call] = [partial(attend, q, k, v), partial(train, attend)]
        if with_flex and name in ("softcap", "score"):
            calls += flex_calls(name, operands, bias)
            expected: Any = calls[2]()
            check(name, attend(q, k, v), pl.from_dlpack(expected.detach()))
        times = [f"{median_seconds(call, device) * 1e6:,.0f}" for call in calls]
        yield f"| {' | '.join([name, *times, '', ''][:5])} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench attention", description=__doc__)
    parser.add_argument("--device", default=str(pl.devices()[-1]))
    parser.add_argument("--flex", action="store_true", help="on CUDA, also time FlexAttention")
    arguments = parser.parse_args()
    device = arguments.device
    on_cpu = device == "cpu"
    print(f"{pl.device_info(device).name}, heads {HEADS}/{KV_HEADS} of size {SIZE}, bfloat16.\n")
    print(f"One query for each sequence, and pages of {PAGE_SIZE}:\n")
    print("| keys | unpaged, µs | GB/s | paged, µs | speed | FP8 pages, µs | speed |")
    print("|---|" + "--:|" * 6)
    for sequences, keys in [(1, 512), (1, 8192), (4 if on_cpu else 32, 2048)]:
        print(decoding_line(device, sequences, keys), flush=True)
    batch, length = (1, 512) if on_cpu else (4, 4096)
    print(f"\nCausal, with a batch of {batch} and {length:,} tokens:\n")
    print("| program | forward, µs | and backward | FlexAttention forward | and backward |")
    print("|---|" + "--:|" * 4)
    for line in training_lines(device, batch, length, arguments.flex):
        print(line, flush=True)


if __name__ == "__main__":
    main()
