"""The rows for `linear`, the FP8, int8 and 2:4 products, and mixtures of experts."""

from functools import partial

import torch
from torch.nn import functional

import plait as pl
from timing import Call
from work import Setting, Work, owned, row

E4M3 = pl.float8_e4m3fn
type Sizes = tuple[int, int, int]


def cube(s: Setting) -> Sizes:
    """PyTorch's 8-bit and sparse products on a GPU need N and K to be multiples of 16."""
    more, fewer = (24, 8) if s.device == "cpu" else (48, 32)
    return s.size(1024, 8192, -5), s.size(1024, 8192, more), s.size(1024, 8192, -fewer)


def few_rows(s: Setting, m: int) -> Sizes:
    return m, s.size(8192, 28672, 3), s.size(4096, 8192, -8 if s.device == "cpu" else -32)


def matrices(s: Setting, sizes: Sizes) -> tuple[torch.Tensor, torch.Tensor]:
    m, n, k = sizes
    return s.random(m, k, dtype=s.matrix_dtype), s.random(n, k, dtype=s.matrix_dtype)


def in_torch(x: pl.Tensor) -> torch.Tensor:
    if x.dtype == E4M3:
        return torch.from_dlpack(pl.bitcast(x, pl.uint8)).view(torch.float8_e4m3fn)
    return torch.from_dlpack(x)


def result_dtype(s: Setting) -> pl.DType:
    return pl.float32 if s.device == "cpu" else pl.bfloat16


def dense_peers(s: Setting, a: torch.Tensor, b: torch.Tensor) -> dict[str, Call]:
    calls = s.peers(lambda a, b: a @ b.T, lambda a, b: a @ b.T, a, b)
    return {f"dense {name}": call for name, call in calls.items()}


def fp8_peers(s: Setting, x: pl.Tensor, w: pl.Tensor, fast: bool) -> dict[str, Call]:
    a, b = in_torch(x), in_torch(w)
    if s.device == "cpu":
        return s.peers(lambda a, b: a.float() @ b.float().T, None, a, b)
    one = torch.ones((), device=s.device)
    return {
        "_scaled_mm": lambda: torch._scaled_mm(
            a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=fast
        )
    }


def describe(sizes: Sizes, kind: object) -> str:
    m, n, k = sizes
    return f"[{m}, {k}] by [{n}, {k}] {kind}"


def dense_operations(s: Setting, sizes: Sizes, gpu_speedup: int) -> int:
    """In operations of the matrix rate's dtype, on whose units the floor is measured."""
    m, n, k = sizes
    return 2 * m * n * k // (1 if s.device == "cpu" else gpu_speedup)


@row("linear_epilogue")
def _(s: Setting) -> Work:
    def layer(
        x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor, residual: torch.Tensor
    ) -> torch.Tensor:
        return functional.gelu(functional.linear(x, w, bias), approximate="tanh") + residual

    sizes = m, n, k = s.size(2048, 16384, -5), s.size(1024, 4096, 24), s.size(256, 1024, -8)
    a, b = matrices(s, sizes)
    inputs = [a, b / k**0.5, s.random(n, dtype=a.dtype), s.random(m, n, dtype=a.dtype)]
    x, w, bias, residual = owned(*inputs)
    return Work(
        describe(sizes, f"{x.dtype}, bias, tanh-GELU, residual"),
        lambda: pl.nn.linear(x, w, bias, "gelu_tanh", residual),
        s.peers(layer, None, *inputs),
        lambda: layer(*(z.double() for z in inputs)),
        operations=dense_operations(s, sizes, 1),
    )


def fp8(s: Setting, rows: int | None = None, fast: bool = False, blocks: bool = False) -> Work:
    sizes = few_rows(s, rows) if rows else cube(s)
    a, b = matrices(s, sizes)
    block_x, block_w = ((1, 128), (128, 128)) if blocks else (None, None)
    x, scale_x = pl.quant.quantize(owned(a)[0], E4M3, block_x)
    w, scale_w = pl.quant.quantize(owned(b)[0], E4M3, block_w)
    columns, scales, dtype = w.T, scale_w.T if blocks else scale_w, result_dtype(s)

    def expected() -> torch.Tensor:
        left = in_torch(pl.quant.dequantize(x, scale_x, pl.float64, block_x))
        return left @ in_torch(pl.quant.dequantize(w, scale_w, pl.float64, block_w)).T

    return Work(
        describe(sizes, "FP8" + ", fast accumulation" * fast + ", block scales" * blocks),
        lambda: pl.quant.fp8_matmul(
            x, columns, scale_x, scales, out_dtype=dtype, fast_accumulation=fast
        ),
        dense_peers(s, a, b) if rows else fp8_peers(s, x, w, fast),
        expected,
        bytes_moved=w.size,
        operations=dense_operations(s, sizes, 2),
    )


def int8(s: Setting, rows: int | None = None) -> Work:
    sizes = few_rows(s, rows) if rows else cube(s)
    a, b = matrices(s, sizes)
    x, w = (pl.quant.quantize(z, pl.int8)[0] for z in owned(a, b))
    columns, left, right = w.T, in_torch(x), in_torch(w).T
    peers: dict[str, Call] = {} if rows else {"_int_mm": lambda: torch._int_mm(left, right)}
    return Work(
        describe(sizes, "int8"),
        lambda: pl.quant.int8_matmul(x, columns),
        peers | dense_peers(s, a, b) if rows or s.device == "cpu" else peers,
        lambda: (left.double() @ right.double()).int(),
        bytes_moved=w.size,
        operations=dense_operations(s, sizes, 2),
    )


def two_of_four(s: Setting, rows: int | None = None) -> Work:
    sizes = few_rows(s, rows) if rows else cube(s)
    a, b = matrices(s, sizes)
    x, unpruned = owned(a, b)
    w = pl.sparse.prune_2_4(unpruned)
    pruned = in_torch(w.to_dense())
    peers = dense_peers(s, a, b)
    if s.device == "cuda" and not rows:
        compressed = torch.sparse.to_sparse_semi_structured(pruned)
        peers["cuSPARSELt"] = lambda: functional.linear(a, compressed)
    return Work(
        describe(sizes, f"2:4 {x.dtype}"),
        lambda: pl.nn.linear(x, w),
        peers,
        lambda: a.double() @ pruned.double().T,
        bytes_moved=w.nbytes,
        operations=dense_operations(s, sizes, 2),
    )


row("fp8_matmul")(fp8)
row("fp8_matmul_fast", only="cuda")(partial(fp8, fast=True))
row("fp8_matmul_blocks")(partial(fp8, blocks=True))
row("int8_matmul")(int8)
row("linear_2_4")(two_of_four)


@row("fp8_2_4", only="cuda")
def _(s: Setting) -> Work:
    sizes = cube(s)
    x, unpruned = (z.astype(E4M3) for z in owned(*matrices(s, sizes)))
    w = pl.sparse.prune_2_4(unpruned)
    return Work(
        describe(sizes, "2:4 FP8, fast accumulation"),
        lambda: pl.sparse.matmul_2_4(x, w, out_dtype=pl.bfloat16, fast_accumulation=True),
        fp8_peers(s, x, unpruned, fast=True),
        lambda: in_torch(x).double() @ in_torch(w.to_dense()).double().T,
        operations=dense_operations(s, sizes, 4),
    )


row("fp8_1_row")(partial(fp8, rows=1))
row("int8_1_row")(partial(int8, rows=1))
row("2_4_1_row")(partial(two_of_four, rows=1))
row("fp8_16_rows", only="cuda")(partial(fp8, rows=16))
row("int8_16_rows", only="cuda")(partial(int8, rows=16))
row("2_4_16_rows", only="cuda")(partial(two_of_four, rows=16))


def expert_by_expert(x: torch.Tensor, weight: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    result = x.new_empty(*ids.shape, weight.shape[1])
    for expert in ids.unique().tolist():
        tokens, slots = torch.where(ids == expert)
        result[tokens, slots] = x[tokens] @ weight[expert].to(x.dtype).T
    return result


def grouped(x: torch.Tensor, weight: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    chosen, order = ids.flatten().sort()
    experts = torch.arange(len(weight), device=ids.device)
    ends = torch.searchsorted(chosen, experts, right=True, out_int32=True)
    rows = torch._grouped_mm(x[order // ids.shape[1]], weight.mT, offs=ends)
    return torch.empty_like(rows).index_copy_(0, order, rows).view(*ids.shape, -1)


def indexed(x: torch.Tensor, weight: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """Compiled, this reads the chosen weights in place."""
    return (weight[ids].float() * x[:, None, None].float()).sum(-1).to(x.dtype)


def experts(s: Setting, many: bool) -> Work:
    tokens = s.size(512, 4096, -5) if many else 1
    # A CPU would take seconds over many tokens at full size.
    n, k = s.size(1440 if many else 5760, 5760, 24), s.size(720 if many else 2880, 2880, -8)
    a, b = s.random(tokens, k, dtype=s.matrix_dtype), s.random(32, n, k, dtype=s.matrix_dtype)
    chosen = s.random(tokens, 32).topk(4).indices
    x, weight, ids = owned(a, b, chosen)
    peers: dict[str, Call] = {"a loop": lambda: expert_by_expert(a, b, chosen)}
    if s.device == "cuda":
        peers["_grouped_mm"] = lambda: grouped(a, b, chosen)
    if not many:
        peers |= {f"indexed, {name}": f for name, f in s.peers(indexed, None, a, b, chosen).items()}
    return Work(
        f"{tokens} by 4 of 32 experts of [{n}, {k}] {x.dtype}",
        lambda: pl.nn.expert_linear(x, weight, ids),
        peers,
        lambda: expert_by_expert(a.double(), b, chosen),
        bytes_moved=len(chosen.unique()) * b[0].nbytes,
        operations=dense_operations(s, (4 * tokens, n, k), 1),
    )


row("experts_1_token")(partial(experts, many=False))
row("experts")(partial(experts, many=True))
