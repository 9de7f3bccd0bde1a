"""A row of the scoreboard: the same work on the same data for Plait and its peers."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import plait as pl
from timing import Call


@dataclass
class Work:
    shape: str
    plait: Call
    peers: dict[str, Call]
    # What Plait's result is checked against, computed in float64 where that matters.
    # Of several results, the first is checked.
    expected: Callable[[], torch.Tensor] | None = None
    # For a result that has no one right value.
    is_right: Callable[[torch.Tensor], bool] = lambda _: False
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
        self,
        in_torch: Callable[..., Any],
        in_numpy: Callable[..., Any] | None,
        *inputs: torch.Tensor,
    ) -> dict[str, Call]:
        compiled = torch.compile(in_torch, dynamic=False)
        calls: dict[str, Call] = {
            "eager": lambda: in_torch(*inputs),
            "compiled": lambda: compiled(*inputs),
        }
        if self.device == "cpu" and in_numpy:
            arrays = [x.numpy() for x in inputs]
            calls["numpy"] = lambda: in_numpy(*arrays)
        return calls


@dataclass
class Row:
    name: str
    prepare: Callable[[Setting], Work]
    # The one type of device that it is timed on, if not both.
    only: str | None


ROWS: list[Row] = []


def row(name: str, only: str | None = None) -> Callable[[Callable[[Setting], Work]], None]:
    """Adds a row, for the CPU and CUDA or for `only` one of them."""
    return lambda prepare: ROWS.append(Row(name, prepare, only))


def rows_for(device: str, names: list[str]) -> list[Row]:
    """The device's rows with these names, or all of them. Exits on an unknown name."""
    known = [row.name for row in ROWS]
    if unknown := set(names) - set(known):
        sys.exit(f"no row is named {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    return [row for row in ROWS if row.only in (None, device) and row.name in (names or known)]


def owned(*inputs: torch.Tensor) -> list[pl.Tensor]:
    """The same values in Plait's own memory."""
    return [pl.from_dlpack(x, copy=True) for x in inputs]
