"""The rows for the array library."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import plait as pl
from timing import Call
from work import Setting, Work, owned, row


@row("mul_add")
def _(s: Setting) -> Work:
    n = s.size(2**24, 2**26)
    a, b, c = (s.random(n) for _ in range(3))
    x, y, z = owned(a, b, c)
    return Work(
        f"{n} float32",
        lambda: pl.mul_add(x, y, z),
        s.peers(lambda a, b, c: torch.addcmul(c, a, b), lambda a, b, c: a * b + c, a, b, c),
        lambda: a.double() * b + c,
        bytes_moved=4 * a.nbytes,
    )


@row("fused_chain")
def _(s: Setting) -> Work:
    def chain(library: Any) -> Callable[[Any, Any], Any]:
        return lambda a, b: library.tanh(a * b + 1.5) * library.exp(-a * a) + b

    n = s.size(2**24, 2**26)
    a, b = s.random(n), s.random(n)
    x, y = owned(a, b)
    fused = pl.fuse(chain(pl))
    return Work(
        f"{n} float32",
        lambda: fused(x, y),
        s.peers(chain(torch), chain(np), a, b),
        lambda: chain(torch)(a.double(), b.double()),
        bytes_moved=3 * a.nbytes,
    )


@row("column_sums")
def _(s: Setting) -> Work:
    a = s.random(s.size(4096, 16384, -3), s.size(4096, 4096, 3))
    (x,) = owned(a)
    return Work(
        f"{list(a.shape)} float32",
        lambda: pl.sum(x, axis=0),
        s.peers(lambda a: a.sum(0), lambda a: a.sum(0), a),
        lambda: a.double().sum(0),
        bytes_moved=a.nbytes,
    )


@row("small_add")
def _(s: Setting) -> Work:
    n = s.size(16, 16)
    a, b = s.random(n), s.random(n)
    x, y = owned(a, b)
    # Written out, since one more level of calls would be much of the time.
    peers: dict[str, Call] = {"eager": lambda: a + b}
    if s.device == "cpu":
        u, v = a.numpy(), b.numpy()
        peers["numpy"] = lambda: u + v
    return Work(f"{n} float32", lambda: x + y, peers, lambda: a.double() + b)


def product(s: Setting, m: int, n: int, k: int, dtype: torch.dtype | None = None) -> Work:
    a, b = (s.random(rows, k, dtype=dtype or s.matrix_dtype) for rows in (m, n))
    x, w = owned(a, b)
    return Work(
        f"[{m}, {k}] by [{n}, {k}] {x.dtype}",
        lambda: x @ w.T,
        s.peers(lambda a, b: a @ b.T, None if dtype else lambda a, b: a @ b.T, a, b),
        lambda: a.double() @ b.double().T,
        bytes_moved=a.nbytes + b.nbytes + m * n * a.itemsize,
        operations=2 * m * n * k,
    )


@row("matmul")
def _(s: Setting) -> Work:
    return product(s, s.size(1024, 8192, -5), s.size(1024, 8192, 24), s.size(1024, 8192, -8))


@row("matmul_bfloat16", only="cpu")
def _(s: Setting) -> Work:
    return product(s, s.size(2048, 0, -5), s.size(2048, 0, 24), s.size(2048, 0, -8), torch.bfloat16)


@row("matmul_bfloat16_flat", only="cpu")
def _(s: Setting) -> Work:
    return product(s, s.size(256, 0, -5), s.size(768, 0, 24), s.size(768, 0, -8), torch.bfloat16)


@row("dot", only="cpu")
def _(s: Setting) -> Work:
    a, b = s.random(2, s.size(2**24, 0))
    x, y = owned(a, b.add_(a))
    return Work(
        f"{len(a)} float32",
        lambda: x @ y,
        s.peers(torch.dot, np.dot, a, b),
        lambda: a.double() @ b.double(),
        bytes_moved=2 * a.nbytes,
    )


@row("matrix_vector")
def _(s: Setting) -> Work:
    return product(s, 1, s.size(8192, 28672, 3), s.size(4096, 8192, -8))


@row("cumulative_sum")
def _(s: Setting) -> Work:
    a = s.random(s.size(2**24, 2**26))
    (x,) = owned(a)
    return Work(
        f"{len(a)} float32",
        lambda: pl.cumulative_sum(x),
        s.peers(lambda a: a.cumsum(0), np.cumsum, a),
        lambda: a.double().cumsum(0),
        bytes_moved=2 * a.nbytes,
    )


@row("sort")
def _(s: Setting) -> Work:
    a = s.random(s.size(2**20, 2**24))
    (x,) = owned(a)
    return Work(
        f"{len(a)} float32",
        lambda: pl.sort(x),
        s.peers(torch.sort, np.sort, a),
        lambda: a.double().sort().values,
        bytes_moved=2 * a.nbytes,
    )


@row("argwhere")
def _(s: Setting) -> Work:
    a = s.random(s.size(2048, 8192), s.size(2048, 8192, -1)) > 1
    (x,) = owned(a)
    return Work(
        f"{list(a.shape)} bool, 16% true",
        lambda: pl.argwhere(x),
        s.peers(torch.argwhere, np.argwhere, a),
        lambda: torch.argwhere(a),
        bytes_moved=a.nbytes + 16 * int(a.sum()),
    )


@row("top_k")
def _(s: Setting) -> Work:
    a, k = s.random(s.size(64, 256), s.size(50304, 50304, -47)), 50
    (x,) = owned(a)
    return Work(
        f"{k} of each row of {list(a.shape)} float32",
        lambda: pl.topk(x, k).values,
        s.peers(lambda a: a.topk(k), lambda a: np.argpartition(a, -k), a),
        lambda: a.double().topk(k).values,
        bytes_moved=a.nbytes,
    )


@row("sample_top_p")
def _(s: Setting) -> Work:
    a, p = 3 * s.random(s.size(4, 32), s.size(128256, 128256, -47)), 0.9
    (x,) = owned(a)

    def by_sorting(a: torch.Tensor) -> torch.Tensor:
        shares, order = a.softmax(-1).sort(descending=True)
        kept = shares * (shares.cumsum(-1) - shares < p)
        return order.gather(-1, torch.multinomial(kept, 1))[:, 0]

    def is_in_nucleus(tokens: torch.Tensor) -> bool:
        likelier = a > a.gather(-1, tokens.long().to(a.device)[:, None])
        return bool(((a.softmax(-1) * likelier).sum(-1) < p + 1e-4).all())

    return Work(
        f"a token from each row of {list(a.shape)} float32",
        lambda: pl.nn.sample(x, top_p=p),
        s.peers(by_sorting, None, a),
        is_right=is_in_nucleus,
        bytes_moved=a.nbytes,
    )


@row("row_argsort")
def _(s: Setting) -> Work:
    a = s.random(s.size(1024, 4096), s.size(1024, 4096, -5))
    (x,) = owned(a)
    return Work(
        f"{list(a.shape)} float32",
        lambda: pl.argsort(x),
        s.peers(torch.argsort, np.argsort, a),
        lambda: a.argsort(stable=True),
        bytes_moved=3 * a.nbytes,
    )


@row("gather")
def _(s: Setting) -> Work:
    a = s.random(s.size(50304, 50304, -47), s.size(768, 768, 4))
    ids = torch.randint(len(a), (s.size(16384, 65536),), device=s.device)
    table, x = owned(a, ids)
    return Work(
        f"{len(ids)} rows of {list(a.shape)} float32",
        lambda: pl.take(table, x, axis=0),
        s.peers(lambda a, ids: a.index_select(0, ids), lambda a, ids: a.take(ids, 0), a, ids),
        lambda: a[ids].double(),
        bytes_moved=2 * len(ids) * a[0].nbytes,
    )


@row("transposed_copy")
def _(s: Setting) -> Work:
    a = s.random(s.size(4096, 8192), s.size(4096, 8192, -3))
    (x,) = owned(a)
    return Work(
        f"{list(a.shape)} float32",
        lambda: x.T.copy(),
        s.peers(lambda a: a.T.contiguous(), lambda a: a.T.copy(), a),
        lambda: a.T.double(),
        bytes_moved=2 * a.nbytes,
    )


@row("normal")
def _(s: Setting) -> Work:
    n, generator = s.size(2**24, 2**26), np.random.default_rng(0)

    def is_normal(x: torch.Tensor) -> bool:
        """By Kolmogorov and Smirnov's test."""
        quantiles = torch.special.ndtr(x.double().sort().values)
        return bool(
            (quantiles - torch.linspace(0, 1, n, device=x.device)).abs().max() < 2.5 / n**0.5
        )

    return Work(
        f"{n} float32",
        lambda: pl.random.normal(shape=n, device=s.device),
        s.peers(
            lambda: torch.randn(n, device=s.device),
            lambda: generator.standard_normal(n, np.float32),
        ),
        is_right=is_normal,
        bytes_moved=4 * n,
    )


def convolution(s: Setting, channels: int, side: int, depthwise: bool = False) -> Work:
    """A 3×3 layer at the size of one of ResNet-50's stages."""
    groups = channels if depthwise else 1
    a = s.random(s.size(8, 128, -1), channels, *[s.size(side, side)] * 2, dtype=s.matrix_dtype)
    b = s.random(channels, channels // groups, 3, 3, dtype=s.matrix_dtype)
    x, w = owned(a, b)

    def in_torch(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.conv2d(a, b, padding=1, groups=groups)

    return Work(
        f"{list(a.shape)} by {list(b.shape)} {x.dtype}",
        lambda: pl.nn.conv2d(x, w, padding=1, groups=groups),
        s.peers(in_torch, None, a, b),
        lambda: in_torch(a.double(), b.double()),
        bytes_moved=2 * a.nbytes,
        operations=2 * a.numel() * b[0].numel(),
    )


for _channels, _side in [(64, 56), (128, 28), (256, 14), (512, 7)]:
    row(f"conv_{_side}")(partial(convolution, channels=_channels, side=_side))
for _channels, _side in [(128, 56), (512, 14)]:
    row(f"depthwise_{_side}")(partial(convolution, channels=_channels, side=_side, depthwise=True))
