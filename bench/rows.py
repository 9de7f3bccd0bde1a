"""The rows of the scoreboard: the same work on the same data for Plait and its peers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from timing import Call

import plait as pl


@dataclass
class Work:
    shape: str
    plait: Call
    peers: dict[str, Call]
    # What Plait's result is checked against, computed in float64 where that matters.
    expected: Callable[[], torch.Tensor]
    bytes_moved: int = 0
    operations: int = 0


@dataclass
class Setting:
    device: str
    # Nudges every size off its round number, to show that the tuning is not for those alone.
    odd: bool

    def size(self, on_cpu: int, on_gpu: int, nudge: int = 1) -> int:
        return (on_cpu if self.device == "cpu" else on_gpu) + (nudge if self.odd else 0)

    def random(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=dtype)

    @property
    def matrix_dtype(self) -> torch.dtype:
        return torch.float32 if self.device == "cpu" else torch.bfloat16

    def peers(
        self, in_torch: Callable[..., Any], in_numpy: Callable[..., Any], *inputs: torch.Tensor
    ) -> dict[str, Call]:
        compiled = torch.compile(in_torch, dynamic=False)
        calls: dict[str, Call] = {
            "eager": lambda: in_torch(*inputs),
            "compiled": lambda: compiled(*inputs),
        }
        if self.device == "cpu":
            arrays = [x.numpy() for x in inputs]
            calls["numpy"] = lambda: in_numpy(*arrays)
        return calls


@dataclass
class Row:
    name: str
    prepare: Callable[[Setting], Work]
    # The fastest peer's time over Plait's that is aimed for, by type of device.
    targets: dict[str, float]


ROWS: list[Row] = []


def row(name: str, *, cpu: float, cuda: float) -> Callable[[Callable[[Setting], Work]], None]:
    return lambda prepare: ROWS.append(Row(name, prepare, {"cpu": cpu, "cuda": cuda}))


def owned(*inputs: torch.Tensor) -> list[pl.Tensor]:
    """The same values in Plait's own memory."""
    return [pl.from_dlpack(x, copy=True) for x in inputs]


@row("mul_add", cpu=1.0, cuda=344 / 350)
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


@row("fused_chain", cpu=3.0, cuda=262 / 268)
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


@row("column_sums", cpu=1.3, cuda=101 / 96)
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


@row("small_add", cpu=1.5, cuda=9.0 / 4.5)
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


def product(s: Setting, m: int, n: int, k: int) -> Work:
    a, b = s.random(m, k, dtype=s.matrix_dtype), s.random(n, k, dtype=s.matrix_dtype)
    x, w = owned(a, b)
    return Work(
        f"[{m}, {k}] by [{n}, {k}] {x.dtype}",
        lambda: x @ w.T,
        s.peers(lambda a, b: a @ b.T, lambda a, b: a @ b.T, a, b),
        lambda: a.double() @ b.double().T,
        bytes_moved=a.nbytes + b.nbytes + m * n * a.itemsize,
        operations=2 * m * n * k,
    )


@row("matmul", cpu=0.95, cuda=1553 / 1560)
def _(s: Setting) -> Work:
    return product(s, s.size(1024, 8192, -5), s.size(1024, 8192, 24), s.size(1024, 8192, -8))


@row("matrix_vector", cpu=1.1, cuda=155 / 158)
def _(s: Setting) -> Work:
    return product(s, 1, s.size(8192, 28672, 3), s.size(4096, 8192, -8))


@row("cumulative_sum", cpu=1.8, cuda=259 / 250)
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


@row("sort", cpu=1.2, cuda=923 / 550)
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


@row("argwhere", cpu=2.5, cuda=310 / 200)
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
