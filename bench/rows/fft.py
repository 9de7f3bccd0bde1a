"""Fourier transforms of a long signal, of many short ones, and of a prime length."""

from functools import partial

import numpy as np
import scipy.fft
import torch

import plait as pl
from timing import Call
from work import Setting, Work, owned, row


def prepare(name: str, shape: tuple[int, ...], s: Setting) -> Work:
    shape = tuple(s.size(n, n) for n in shape)
    dtype = "float32" if name == "rfft" else "complex64"
    x = s.random(*shape, dtype=getattr(torch, dtype))
    in_torch = getattr(torch.fft, name)
    peers: dict[str, Call] = {"eager": partial(in_torch, x)}
    if s.device == "cpu":
        peers["numpy"] = partial(getattr(np.fft, name), x.numpy())
        peers["scipy"] = partial(getattr(scipy.fft, name), x.numpy(), workers=-1)

    def is_right(found: torch.Tensor) -> bool:
        exact = in_torch(x.to(torch.promote_types(x.dtype, torch.float64)))
        return bool((found - exact).norm() < 2e-6 * exact.norm())

    call = partial(getattr(pl.fft, name), *owned(x))
    return Work(f"{list(shape)} {dtype}", call, peers, is_right=is_right)


row("fft")(partial(prepare, "fft", (2**20,)))
row("fft_rows")(partial(prepare, "fft", (1024, 1000)))
row("fft_prime")(partial(prepare, "fft", (1_000_003,)))
row("fft2")(partial(prepare, "fft2", (1024, 1000)))
row("rfft_rows")(partial(prepare, "rfft", (1024, 1000)))
