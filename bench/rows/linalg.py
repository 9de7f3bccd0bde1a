"""Factorizations of one large matrix, and of many small ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import torch

import plait as pl
from timing import Call
from work import Setting, Work, owned, row


def general(s: Setting, shape: tuple[int, ...]) -> list[torch.Tensor]:
    return [s.random(*shape)]


def definite(s: Setting, shape: tuple[int, ...]) -> list[torch.Tensor]:
    a = s.random(*shape)
    return [a @ a.mT / shape[-1] + torch.eye(shape[-1], device=s.device)]


def equations(s: Setting, shape: tuple[int, ...]) -> list[torch.Tensor]:
    return [s.random(*shape), s.random(*shape[:-1], 1)]


# For each function: its arguments, and from them and its results, what must be nearly zero.
PROBLEMS: dict[str, tuple[Callable[..., list[torch.Tensor]], Callable[..., Any]]] = {
    "solve": (equations, lambda a, b, x: (a @ x - b) / x.norm(dim=-2, keepdim=True)),
    "cholesky": (definite, lambda a, lower: lower @ lower.mT - a),
    "qr": (general, lambda a, q, r: q @ r - a),
    "svd": (general, lambda a, u, s, vh: u * s[..., None, :] @ vh - a),
    "eigh": (definite, lambda a, w, v: v * w[..., None, :] @ v.mT - a),
}


def prepare(name: str, is_batched: bool, s: Setting) -> Work:
    n = s.size(16, 16) if is_batched else s.size(1024, 1024)
    shape = (10_000, n, n) if is_batched else (n, n)
    arguments, residual = PROBLEMS[name]
    inputs = arguments(s, shape)
    call = partial(getattr(pl.linalg, name), *owned(*inputs))
    peers: dict[str, Call] = {"eager": partial(getattr(torch.linalg, name), *inputs)}
    if s.device == "cpu":
        arrays = [x.numpy() for x in inputs]
        options = {"driver": "evd"} if name == "eigh" else {}
        peers["numpy"] = partial(getattr(np.linalg, name), *arrays)
        peers["scipy"] = partial(getattr(scipy.linalg, name), *arrays, **options)

    def is_right(_: torch.Tensor) -> bool:
        found = call()
        results = map(torch.from_dlpack, found if isinstance(found, tuple) else [found])
        return bool(residual(*inputs, *results).norm() < 1e-5 * inputs[0].norm())

    return Work(f"{list(shape)} float32", call, peers, is_right=is_right)


for _name in PROBLEMS:
    row(_name)(partial(prepare, _name, False))
    row(f"{_name}_batched")(partial(prepare, _name, True))
