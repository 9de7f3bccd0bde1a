"""The rows for the norms, softmax and cross-entropy."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

import plait as pl
from work import Setting, Work, owned, row


def described(x: torch.Tensor) -> str:
    return f"{list(x.shape)} {str(x.dtype).removeprefix('torch.')}"


def activations(s: Setting, count: int, parameters: int) -> list[torch.Tensor]:
    """`count` matrices of one shape, then vectors of their width."""
    rows, width = s.size(4096, 16384, -3), s.size(4096, 4096, 3)
    shapes = [(rows, width)] * count + [(width,)] * parameters
    return [s.random(*shape, dtype=s.matrix_dtype) for shape in shapes]


def add_rms_norm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> Any:
    total = x + residual
    return functional.rms_norm(total, weight.shape, weight, 1e-5), total


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias)


def softmax_with_sinks(logits: torch.Tensor, sinks: torch.Tensor) -> torch.Tensor:
    column = sinks[:, None, None].expand(*logits.shape[:3], 1)
    return torch.cat([logits, column], -1).softmax(-1)[..., :-1]


def forward(
    s: Setting,
    in_plait: Callable[..., Any],
    in_torch: Callable[..., Any],
    inputs: list[torch.Tensor],
    passes: int,
) -> Work:
    """`passes` counts the arrays of the first input's size that must be read or written."""

    def expected() -> Any:
        results = in_torch(*(x.double() if x.is_floating_point() else x for x in inputs))
        return results[0] if isinstance(results, tuple) else results

    own = owned(*inputs)
    return Work(
        described(inputs[0]),
        lambda: in_plait(*own),
        s.peers(in_torch, None, *inputs),
        expected,
        bytes_moved=passes * inputs[0].nbytes,
    )


def backward(
    in_plait: Callable[..., Any],
    in_torch: Callable[..., Any],
    inputs: list[torch.Tensor],
    seeds: list[torch.Tensor],
    passes: int,
) -> Work:
    """The gradients of all inputs, after a forward pass that is not timed."""

    def pullback_of(f: Callable[..., Any], dtype: torch.dtype) -> Callable[[], Any]:
        leaves = [x.detach().to(dtype).requires_grad_() for x in inputs]
        results = f(*leaves)
        outputs = results if isinstance(results, tuple) else (results,)
        cotangents = [seed.to(y.dtype) for seed, y in zip(seeds, outputs, strict=True)]
        return lambda: torch.autograd.grad(outputs, leaves, cotangents, retain_graph=True)

    # A compiled backward pass can only be repeated if it leaves its saved tensors alone.
    with torch._functorch.config.patch(donated_buffer=False):
        peers = {
            "eager": pullback_of(in_torch, inputs[0].dtype),
            "compiled": pullback_of(torch.compile(in_torch, dynamic=False), inputs[0].dtype),
        }
        peers["compiled"]()
    _, pullback = pl.vjp(in_plait, *owned(*inputs))
    own_seeds = tuple(owned(*seeds))
    return Work(
        described(inputs[0]),
        lambda: pullback(own_seeds if len(seeds) > 1 else own_seeds[0]),
        peers,
        lambda: pullback_of(in_torch, torch.float64)()[0],
        bytes_moved=passes * inputs[0].nbytes,
    )


@row("add_rms_norm")
def _(s: Setting) -> Work:
    return forward(s, pl.nn.add_rms_norm, add_rms_norm, activations(s, 2, 1), 4)


@row("add_rms_norm_backward")
def _(s: Setting) -> Work:
    return backward(pl.nn.add_rms_norm, add_rms_norm, activations(s, 2, 1), activations(s, 2, 0), 4)


@row("layer_norm")
def _(s: Setting) -> Work:
    return forward(s, pl.nn.layer_norm, layer_norm, activations(s, 1, 2), 2)


@row("layer_norm_backward")
def _(s: Setting) -> Work:
    return backward(pl.nn.layer_norm, layer_norm, activations(s, 1, 2), activations(s, 1, 0), 3)


@row("softmax_with_sinks")
def _(s: Setting) -> Work:
    heads, length = s.size(16, 64), s.size(1024, 1024, -3)
    logits = s.random(s.size(1, 2, 0), heads, length, length, dtype=s.matrix_dtype)
    inputs = [logits, s.random(heads, dtype=s.matrix_dtype)]
    return forward(s, pl.nn.softmax_with_sinks, softmax_with_sinks, inputs, 2)


def predictions(s: Setting) -> list[torch.Tensor]:
    """GPT-2's logits and targets, with the vocabulary padded or, if odd, as it is."""
    tokens, classes = s.size(256, 8192), s.size(50304, 50304, -47)
    logits = s.random(tokens, classes, dtype=s.matrix_dtype)
    return [logits, torch.randint(classes, (tokens,), device=s.device)]


def cross_entropy(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """In at least float32, as Plait's is and as PyTorch's is under autocast."""
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return functional.cross_entropy(wide, targets)


@row("cross_entropy")
def _(s: Setting) -> Work:
    return forward(s, pl.nn.cross_entropy, cross_entropy, predictions(s), 1)


@row("cross_entropy_backward")
def _(s: Setting) -> Work:
    logits, targets = predictions(s)
    (own_targets,) = owned(targets)
    return backward(
        lambda x: pl.nn.cross_entropy(x, own_targets),
        lambda x: cross_entropy(x, targets),
        [logits],
        [torch.ones((), device=s.device)],
        2,
    )
