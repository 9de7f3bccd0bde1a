"""The rows for attention."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

import plait as pl
from timing import Call
from work import Setting, Work, owned, row

sdpa = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)


def operands(
    s: Setting, batch: int, heads: tuple[int, int], queries: int, keys: int, size: int
) -> list[torch.Tensor]:
    shapes = [(heads[0], queries), (heads[1], keys), (heads[1], keys)]
    return [s.random(batch, *shape, size, dtype=s.matrix_dtype) for shape in shapes]


def describe(q: torch.Tensor, k: torch.Tensor) -> str:
    batch, heads, queries, size = q.shape
    dtype = str(q.dtype).removeprefix("torch.")
    return f"batch {batch}, heads {heads}/{k.shape[1]}, {queries} by {k.shape[2]} × {size} {dtype}"


def visible(q: torch.Tensor, k: torch.Tensor, window: int | None = None) -> torch.Tensor:
    """The causal mask."""
    queries, keys = q.shape[-2], k.shape[-2]
    mask = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries)
    return mask if window is None else mask.triu(keys - queries - window + 1)


def from_definition(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    window: int | None = None,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """Causal attention in a wider dtype, a head at a time so that the scores fit in memory."""
    wide = torch.float64 if q.dtype == torch.float32 else torch.float32
    group, hidden = q.shape[1] // k.shape[1], ~visible(q, k, window)
    results = []
    for head in range(q.shape[1]):
        scores = q[:, head].to(wide) @ k[:, head // group].to(wide).mT * q.shape[-1] ** -0.5
        scores = scores.masked_fill(hidden, -torch.inf)
        log_total = scores.logsumexp(-1, keepdim=True)
        if sinks is not None:
            log_total = torch.logaddexp(log_total, sinks[head].to(wide))
        results.append((scores - log_total).exp() @ v[:, head // group].to(wide))
    return torch.stack(results, dim=1)


def back_ends(s: Setting, call: Call) -> dict[str, Call]:
    """`call` with each of the kernels behind `scaled_dot_product_attention`."""

    def using(back_end: SDPBackend) -> object:
        with sdpa_kernel(back_end):
            return call()

    if s.device == "cpu":
        return {"eager": call}
    return {
        "flash": partial(using, SDPBackend.FLASH_ATTENTION),
        "cudnn": partial(using, SDPBackend.CUDNN_ATTENTION),
    }


def causal_operands(s: Setting) -> list[torch.Tensor]:
    length = s.size(2048, 4096, -5)
    if s.device == "cpu":
        return operands(s, 1, (8, 2), length, length, 64)
    return operands(s, 4, (32, 8), length, length, 128)


def causal(s: Setting, dtype: torch.dtype | None = None) -> Work:
    q, k, v = (x.to(dtype or x.dtype) for x in causal_operands(s))
    x, y, z = owned(q, k, v)
    return Work(
        describe(q, k),
        lambda: pl.nn.attention(x, y, z, causal=True),
        back_ends(s, lambda: sdpa(q, k, v, is_causal=True)),
        lambda: from_definition(q, k, v),
        operations=2 * q.numel() * k.shape[2],
    )


row("attention_causal")(causal)
row("attention_bfloat16", only="cpu")(partial(causal, dtype=torch.bfloat16))


@row("attention_training")
def _(s: Setting) -> Work:
    q, k, v = causal_operands(s)
    dy = torch.randn_like(q)
    x, y, z, cotangent = owned(q, k, v, dy)

    def in_plait() -> list[pl.Tensor]:
        _, pullback = pl.vjp(partial(pl.nn.attention, causal=True), x, y, z)
        by_q, by_k, by_v = pullback(cotangent)
        return [by_k, by_q, by_v]

    def in_torch() -> object:
        leaves = [each.detach().requires_grad_() for each in (q, k, v)]
        return torch.autograd.grad(sdpa(*leaves, is_causal=True), leaves, dy)

    def keys_gradient() -> torch.Tensor:
        wide = torch.float64 if q.dtype == torch.float32 else torch.float32
        leaf, group = k.to(wide).requires_grad_(), q.shape[1] // k.shape[1]
        for head in range(q.shape[1]):
            own, shared = slice(head, head + 1), slice(head // group, head // group + 1)
            result = from_definition(q[:, own], leaf[:, shared], v[:, shared])
            result.backward(dy[:, own].to(wide))
        return leaf.grad

    return Work(
        describe(q, k),
        in_plait,
        back_ends(s, in_torch),
        keys_gradient,
        operations=7 * q.numel() * k.shape[2],
    )


def flex_with_sinks(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int, sinks: torch.Tensor
) -> Call:
    def in_window(_batch: Any, _head: Any, query: Any, key: Any) -> Any:
        return (query >= key) & (query - key < window)

    blocks = create_block_mask(in_window, None, None, q.shape[2], k.shape[2], device=q.device)

    @torch.compile(dynamic=False)  # type: ignore[untyped-decorator]
    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        result, extra = flex_attention(
            q, k, v, block_mask=blocks, enable_gqa=True, return_aux=AuxRequest(lse=True)
        )
        # The keys' share of a denominator that has the sink too.
        return (result * torch.sigmoid(extra.lse - sinks[:, None])[..., None]).to(q.dtype)

    return lambda: attend(q, k, v)


def sdpa_with_sinks(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int, sinks: torch.Tensor
) -> Call:
    """The sink is one more key, of zeros, whose score comes from the mask."""
    mask = torch.where(visible(q, k, window), 0, -torch.inf).expand(*q.shape[:3], -1)
    mask = torch.cat([mask, sinks[:, None, None].expand(*q.shape[:3], 1)], dim=-1)
    padded = partial(torch.nn.functional.pad, pad=(0, 0, 0, 1))
    return lambda: sdpa(q, padded(k), padded(v), attn_mask=mask)


@row("attention_window")
def _(s: Setting) -> Work:
    on_cpu = s.device == "cpu"
    length, window = s.size(2048, 8192, -5), s.size(128, 128, -3)
    q, k, v = operands(s, 1, (8, 1) if on_cpu else (64, 8), length, length, 64)
    sinks = s.random(q.shape[1])
    x, y, z, own_sinks = owned(q, k, v, sinks)
    name, peer = ("eager", sdpa_with_sinks) if on_cpu else ("flex", flex_with_sinks)
    return Work(
        f"{describe(q, k)}, sinks, window {window}",
        lambda: pl.nn.attention(x, y, z, causal=True, window=window, sinks=own_sinks),
        {name: peer(q, k, v, window, sinks)},
        lambda: from_definition(q, k, v, window, sinks),
        bytes_moved=2 * q.nbytes + k.nbytes + v.nbytes,
        operations=4 * q.numel() * window,
    )


@row("attention_decode")
def _(s: Setting) -> Work:
    batch, heads = (4, (32, 4)) if s.device == "cpu" else (32, (64, 8))
    q, k, v = operands(s, batch, heads, 1, s.size(4096, 8192, -5), 64)
    x, y, z = owned(q, k, v)
    return Work(
        describe(q, k),
        lambda: pl.nn.attention(x, y, z),
        back_ends(s, lambda: sdpa(q, k, v)),
        lambda: from_definition(q, k, v),
        bytes_moved=k.nbytes + v.nbytes,
        operations=4 * q.numel() * k.shape[2],
    )


@row("attention_varlen")
def _(s: Setting) -> Work:
    on_cpu = s.device == "cpu"
    lengths = torch.randint(1, s.size(1024, 4096, -5), (8 if on_cpu else 16,)).tolist()
    heads, size = ((8, 2), 64) if on_cpu else ((32, 8), 128)
    q, k, v = (s.random(sum(lengths), h, size, dtype=s.matrix_dtype) for h in (*heads, heads[1]))
    starts = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=s.device)
    x, y, z, own_starts = owned(q, k, v, starts)

    def by_sequence(attend: Callable[..., torch.Tensor]) -> torch.Tensor:
        sequences = zip(
            *(each.transpose(0, 1)[None].split(lengths, 2) for each in (q, k, v)), strict=True
        )
        return torch.cat([attend(*each)[0].transpose(0, 1) for each in sequences])

    def flash() -> object:
        longest = max(lengths)
        return torch.ops.aten._flash_attention_forward(
            q, k, v, starts, starts, longest, longest, 0.0, True, False
        )

    return Work(
        f"{len(lengths)} causal sequences, heads {heads[0]}/{heads[1]}, "
        f"{sum(lengths)} tokens × {size} {x.dtype}",
        lambda: pl.nn.attention_varlen(x, y, z, own_starts, own_starts, causal=True),
        {"eager": lambda: by_sequence(partial(sdpa, is_causal=True))}
        if on_cpu
        else {"flash": flash},
        lambda: by_sequence(from_definition),
        operations=2 * heads[0] * size * sum(n * n for n in lengths),
    )
