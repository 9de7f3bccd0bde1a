"""Times greedy decoding of a seeded language model, written in plain Python under `compile`."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import plait as pl
from plait import nn, quant

PAGE = 64
WARM_UP = 4


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    head_size: int
    hidden: int
    vocabulary: int
    is_tied: bool = False
    has_head_norms: bool = False
    experts: int = 0
    kv_heads: int = 8


SHAPES = {
    "llama-1b": Shape(16, 2048, 32, 64, 8192, 128256, is_tied=True),
    "llama-8b": Shape(32, 4096, 32, 128, 14336, 128256),
    "qwen3-4b": Shape(36, 2560, 32, 128, 9728, 151936, is_tied=True, has_head_norms=True),
    "gpt-oss-20b": Shape(24, 2880, 64, 64, 2880, 201088, experts=32),
}
ACTIVE_EXPERTS, WINDOW = 4, 128


@cache
def some_blocks(dtype: pl.DType, device: str) -> pl.Tensor:
    return pl.to_blocks(pl.random.normal(0, 0.02, shape=1 << 16).astype(dtype)).to_device(device)


def seeded(shape: tuple[int, ...], dtype: pl.DType, device: str) -> nn.PackedWeight:
    """Encoding billions of numbers is slow, so blocks are drawn from a few."""
    if dtype == pl.bfloat16:
        return nn.pack(pl.random.normal(0, 0.02, shape=shape, dtype=dtype, device=device))
    pool = some_blocks(dtype, device)
    blocks = (*shape[:-1], shape[-1] * len(pool) >> 16)
    chosen = pl.random.integers(0, len(pool), shape=blocks, device=device)
    return nn.pack(pl.from_blocks(pool[chosen], dtype))


@dataclass
class Layer:
    # q, k and v are one weight if they have one format.
    qkv: list[nn.PackedWeight]
    out: nn.PackedWeight
    gate_up: nn.PackedWeight
    down: nn.PackedWeight
    keys: pl.Tensor
    values: pl.Tensor
    # Only with experts.
    router: nn.PackedWeight | None = None
    biases: dict[str, pl.Tensor] = field(default_factory=dict)
    window: int | None = None


class Model:
    def __init__(self, shape: Shape, weights: str, cache: pl.Tensor, device: str) -> None:
        self.shape, self.device = shape, device
        self.dtype = pl.bfloat16 if device.startswith("cuda") else pl.float32
        self.is_mixed = weights == "q4_k_m"
        name = weights.removesuffix("_m")
        self.usual = pl.bfloat16 if name == "bfloat16" else getattr(quant, name)
        table = (shape.vocabulary, shape.width)
        self.head = seeded(
            table, self.usual if name in ("bfloat16", "q8_0") else quant.q6_k, device
        )
        self.table = self.head if shape.is_tied else seeded(table, self.usual, device)
        self.norm = pl.ones(shape.width, device=device)
        self.head_norm = pl.ones(shape.head_size, device=device)
        self.layers = [self.make_layer(i, cache) for i in range(shape.layers)]

    def make_layer(self, i: int, cache: pl.Tensor) -> Layer:
        s, eighth = self.shape, self.shape.layers // 8
        queries, keys = s.heads * s.head_size, s.kv_heads * s.head_size
        # llama.cpp's Q4_K_M gives these layers' values and second projections more bits.
        is_finer = self.is_mixed and (i < eighth or i >= 7 * eighth or (i - eighth) % 3 == 2)
        finer = quant.q6_k if is_finer else self.usual
        qkv = (
            [(queries + keys, self.usual), (keys, finer)]
            if is_finer
            else [(queries + 2 * keys, finer)]
        )
        stack = (s.experts,) if s.experts else ()
        layer = Layer(
            [seeded((out, s.width), dtype, self.device) for out, dtype in qkv],
            seeded((s.width, queries), self.usual, self.device),
            seeded(
                (*stack, 2 * s.hidden, s.width), quant.mxfp4 if stack else self.usual, self.device
            ),
            seeded((*stack, s.width, s.hidden), quant.mxfp4 if stack else finer, self.device),
            cache.copy(),
            cache.copy(),
        )
        if s.experts:
            layer.router = seeded((s.experts, s.width), pl.bfloat16, self.device)
            layer.window = None if i % 2 else WINDOW
            biased = {"qkv": layer.qkv[0], "out": layer.out, "router": layer.router}
            biased |= {"gate_up": layer.gate_up, "down": layer.down}
            sizes = {name: weight.shape[:-1] for name, weight in biased.items()}
            for name, size in (sizes | {"sinks": (s.heads,)}).items():
                layer.biases[name] = pl.random.normal(0, 0.02, shape=size, device=self.device)
        return layer

    def add_attention(
        self, x: pl.Tensor, layer: Layer, table: pl.Tensor, at: pl.Tensor, slots: pl.Tensor
    ) -> pl.Tensor:
        s, normed = self.shape, nn.rms_norm(x, self.norm)
        parts = [
            nn.linear(normed, w, layer.biases.get("qkv")).reshape(len(x), -1, s.head_size)
            for w in layer.qkv
        ]
        q, k, v = (
            parts[0][:, : s.heads],
            parts[0][:, s.heads : s.heads + s.kv_heads],
            parts[-1][:, -s.kv_heads :],
        )
        if s.has_head_norms:
            q, k = nn.rms_norm(q, self.head_norm), nn.rms_norm(k, self.head_norm)
        q = nn.rope(q, at)
        layer.keys.flatten(0, 1)[slots] = nn.rope(k, at)
        layer.values.flatten(0, 1)[slots] = v
        mixed = nn.attention_paged(
            q,
            layer.keys,
            layer.values,
            table,
            at + 1,
            window=layer.window,
            sinks=layer.biases.get("sinks"),
        )
        return nn.linear(mixed.flatten(1), layer.out, layer.biases.get("out"), residual=x)

    def add_mlp(self, x: pl.Tensor, layer: Layer) -> pl.Tensor:
        normed, hidden = nn.rms_norm(x, self.norm), self.shape.hidden
        if layer.router is None:
            both = nn.linear(normed, layer.gate_up)
            return nn.linear(nn.gated(both[:, :hidden], both[:, hidden:]), layer.down, residual=x)
        scores, chosen = pl.topk(
            nn.linear(normed, layer.router, layer.biases["router"]), ACTIVE_EXPERTS
        )
        both = nn.expert_linear(normed, layer.gate_up, chosen, layer.biases["gate_up"])
        gated = nn.clamped_swiglu(both[..., :hidden], both[..., hidden:])
        each = nn.expert_linear(gated, layer.down, chosen, layer.biases["down"])
        return x + pl.sum(each * nn.softmax(scores)[..., None], axis=1)

    def __call__(self, tokens: pl.Tensor, table: pl.Tensor, at: pl.Tensor) -> pl.Tensor:
        """The logits that follow each sequence's token at position `at`."""
        slots = table[pl.arange(len(at), device=self.device), at // PAGE] * PAGE + at % PAGE
        x = nn.embedding(tokens, self.table, dtype=self.dtype)
        for layer in self.layers:
            x = self.add_mlp(self.add_attention(x, layer, table, at, slots), layer)
        return nn.linear(nn.rms_norm(x, self.norm), self.head)


def make_step(arguments: argparse.Namespace) -> Callable[[], None]:
    """A compiled step, which feeds its tokens back without waiting for them."""
    shape, device, batch = SHAPES[arguments.model], arguments.device, arguments.batch
    pages = (arguments.keys + arguments.tokens + WARM_UP) // PAGE + 1
    cache = pl.random.normal(
        shape=(batch * pages, PAGE, shape.kv_heads, shape.head_size), device=device
    )
    usual = "bfloat16" if device.startswith("cuda") else "float32"
    model = Model(
        shape, arguments.weights, cache.astype(getattr(pl, arguments.cache_dtype or usual)), device
    )
    table = pl.arange(batch * pages, device=device).reshape(batch, pages)
    tokens, at = pl.arange(batch, device=device), pl.full(batch, arguments.keys, device=device)

    def step() -> None:
        tokens[...] = nn.sample(model(tokens, table, at), temperature=0)
        at[...] = at + 1

    return pl.compile(step)


def tokens_a_second(step: Callable[[], None], arguments: argparse.Namespace) -> float:
    for _ in range(WARM_UP):
        step()
    pl.synchronize(arguments.device)
    start = time.perf_counter()
    for _ in range(arguments.tokens):
        step()
    pl.synchronize(arguments.device)
    return float(arguments.batch * arguments.tokens / (time.perf_counter() - start))


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench decoding", description=__doc__)
    parser.add_argument("model", choices=SHAPES)
    parser.add_argument(
        "weights", help="bfloat16, a block dtype, or q4_k_m; experts are always mxfp4"
    )
    parser.add_argument("--device", default=str(pl.devices()[-1]))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument(
        "--keys", type=int, default=512, help="the length that decoding starts from"
    )
    parser.add_argument("--tokens", type=int, default=128, help="how many steps are timed")
    parser.add_argument("--cache-dtype", help="by default that of the activations")
    return parser.parse_args(words)


if __name__ == "__main__":
    chosen = parse()
    print(f"{tokens_a_second(make_step(chosen), chosen):,.1f} tokens a second")
