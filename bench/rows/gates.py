"""The rows for gates and the optimizer's step."""

import torch
from torch.nn import functional

import plait as pl
from work import Setting, Work, owned, row


def gate_inputs(s: Setting, count: int) -> list[torch.Tensor]:
    shape = s.size(4096, 8192, -3), s.size(4096, 14336, 3)
    return [s.random(*shape, dtype=s.matrix_dtype) for _ in range(count)]


def gated_silu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return functional.silu(gate) * up


@row("gated_silu")
def _(s: Setting) -> Work:
    a, b = gate_inputs(s, 2)
    gate, up = owned(a, b)
    return Work(
        f"{list(a.shape)} {gate.dtype}",
        lambda: pl.nn.gated(gate, up),
        s.peers(gated_silu, None, a, b),
        lambda: gated_silu(a.double(), b.double()),
        bytes_moved=3 * a.nbytes,
    )


@row("gated_silu_backward")
def _(s: Setting) -> Work:
    def gradients(gate: torch.Tensor, up: torch.Tensor, seed: torch.Tensor) -> list[torch.Tensor]:
        return [torch.ops.aten.silu_backward(seed * up, gate), seed * functional.silu(gate)]

    a, b, c = gate_inputs(s, 3)
    gate, up, seed = owned(a, b, c)
    _, pullback = pl.vjp(pl.nn.gated, gate, up)
    leaves = [a.detach().requires_grad_(), b.detach().requires_grad_()]
    result = gated_silu(*leaves)
    return Work(
        f"{list(a.shape)} {gate.dtype}",
        lambda: pullback(seed),
        s.peers(gradients, None, a, b, c)
        | {"autograd": lambda: torch.autograd.grad(result, leaves, c, retain_graph=True)},
        lambda: gradients(a.double(), b.double(), c.double())[0],
        bytes_moved=5 * a.nbytes,
    )


@row("clamped_swiglu")
def _(s: Setting) -> Work:
    def swiglu(x: torch.Tensor) -> torch.Tensor:
        gate, up = x[..., 0].clamp(max=7.0), x[..., 1].clamp(-7.0, 7.0)
        return gate * torch.sigmoid(1.702 * gate) * (up + 1)

    # Wide enough that some elements are clamped.
    a = 4 * s.random(s.size(4096, 32768, -3), s.size(2880, 2880, 3), 2, dtype=s.matrix_dtype)
    (x,) = owned(a)
    return Work(
        f"{list(a.shape)} {x.dtype}",
        lambda: pl.nn.clamped_swiglu_interleaved(x),
        s.peers(swiglu, None, a),
        lambda: swiglu(a.double()),
        bytes_moved=3 * a.nbytes // 2,
    )


def gpt2_parameter_shapes(width: int, vocabulary: int) -> list[tuple[int, ...]]:
    norm: list[tuple[int, ...]] = [(width,), (width,)]
    block = 2 * norm
    for outputs, inputs in [(3, 1), (1, 1), (4, 1), (1, 4)]:
        block += [(outputs * width, inputs * width), (outputs * width,)]
    return [(vocabulary, width), (1024, width), *(12 * block), *norm]


@row("adamw_step")
def _(s: Setting) -> Work:
    shapes = gpt2_parameter_shapes(s.size(768, 768, 3), s.size(50304, 50304, -47))
    theirs = [s.random(*shape) for shape in shapes]
    gradients = [s.random(*shape) for shape in shapes]
    ours = owned(*theirs)
    for parameter, peer, gradient in zip(ours, theirs, gradients, strict=True):
        parameter.requires_grad = True
        (parameter.grad,) = owned(gradient)
        peer.grad = gradient
    optimizer = pl.optim.AdamW(ours)
    checked = ours[0].detach()

    def step() -> pl.Tensor:
        optimizer.step()
        return checked

    def after_one_step() -> torch.Tensor:
        wide = theirs[0].double()
        wide.grad = gradients[0].double()
        torch.optim.AdamW([wide]).step()
        return wide

    return Work(
        f"GPT-2 small, {len(shapes)} float32 tensors",
        step,
        {"fused": torch.optim.AdamW(theirs, fused=True).step},
        after_one_step,
        bytes_moved=7 * sum(x.nbytes for x in theirs),
    )
