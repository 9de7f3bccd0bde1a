import itertools

import numpy as np

import plait as pl
from records.nn import linear
from support import FLOAT8, INTEGERS, numpy_dtype
from support.harness import Case, Record, T, always

HALF_AND_SINGLE = [pl.float32, pl.float16, pl.bfloat16]


def blocks_of(shape, block):
    """The index of each block among the scales, and its slices."""
    block = (1,) * (len(shape) - len(block)) + tuple(block)
    cuts = [
        [slice(None)] if step == -1 else [slice(i, i + step) for i in range(0, size, step)]
        for size, step in zip(shape, block, strict=True)
    ]
    counts = [len(axis) for axis in cuts]
    return counts, zip(np.ndindex(*counts), itertools.product(*cuts), strict=True)


def quantize(x, dtype, block=None):
    """In float32, as the function is defined."""
    x = np.asarray(x, np.float32)
    largest = np.float32(127 if dtype == pl.int8 else pl.finfo(dtype).max)
    counts, blocks = blocks_of(x.shape, block or (-1,) * x.ndim)
    q, scale = np.zeros_like(x), np.zeros(counts, np.float32)
    for at, part in blocks:
        scale[at] = np.abs(x[part]).max(initial=0) / largest or 1
        q[part] = np.clip(x[part] / scale[at], -largest, largest)
    q = (np.rint(q) if dtype == pl.int8 else q).astype(numpy_dtype(dtype))
    return np.asarray(q), scale if block else scale.reshape(())


def dequantize(q, scale, dtype=None, block=None):
    result = np.array(q, np.float64)
    if block is None:
        return result * scale
    for at, part in blocks_of(q.shape, block)[1]:
        result[part] *= scale[at]
    return result


def scaled_matmul(a, b, scale_a=1, scale_b=1, bias=0):
    return (a * scale_a) @ (b * scale_b) + bias


def pack_bits(x, bits):
    slabs = 8 // bits
    rows = -(-len(x) // slabs)
    packed = np.zeros((rows, *x.shape[1:]), np.uint8)
    for i, row in enumerate(x.astype(np.uint8)):
        packed[i % rows] |= (row & (2**bits - 1)) << (8 - bits * (i // rows + 1))
    return packed


def unpack_bits(packed, bits, rows):
    return np.concat([packed >> shift & (2**bits - 1) for shift in range(8 - bits, -1, -bits)])[
        :rows
    ]


def hqq_of_levels(w, bits, group):
    """`hqq` of groups that each have all their levels, a step of 1 apart, above w's floor."""
    steps = pl.arange(group, device=w.device) % 2**bits
    levels = pl.floor(w.astype(pl.float32))[..., None] + steps
    return pl.quant.hqq(levels.flatten(-2, -1).astype(w.dtype), bits, group)


def levels_as_groups(w, bits, group):
    return np.tile(np.arange(group) % 2**bits, w.shape), np.ones_like(w), -np.floor(w)


def kept_by_pruning(w):
    runs = np.abs(w * 1.0).reshape(len(w), w.shape[1] // 4, 4)
    order = np.lexsort((-np.nan_to_num(runs, posinf=np.inf), ~np.isnan(runs)))
    return (np.argsort(order) < 2).reshape(w.shape)


def prune(w):
    return np.where(kept_by_pruning(w), w, 0)


def quantize_record(dtype):
    cases = [Case(T(5, 37), dtype, block) for block in [None, (1, -1), (-1, 1), (1, 8), (2, 16)]]
    cases += [Case(T(2, 3, 8), dtype, (1, 4)), Case(T(), dtype), Case(T(0, 3), dtype, (1, -1))]
    return Record(
        f"quant.quantize {dtype}",
        quantize,
        cases,
        HALF_AND_SINGLE,
        always([dtype, pl.float32]),
        differentiable=False,
    )


def scales(*shape):
    return np.linspace(0.5, 2, np.prod(shape), dtype=np.float32).reshape(shape)


def exactly_summed(*shape):
    """As FP8, a few products of these add up exactly even in a GPU's 13 bits."""
    return T(*shape, low=1, high=3)


RECORDS = [
    *(quantize_record(dtype) for dtype in [*FLOAT8, pl.int8]),
    Record(
        "quant.dequantize",
        dequantize,
        [
            Case(T(5, 37), 0.3, pl.float32),
            Case(T(5, 37), scales(5, 1), pl.float32),
            Case(T(2, 5, 37), scales(2, 3, 3), pl.float32, (2, 16)),
            Case(T(0, 3), scales(1, 3), pl.float32, (-1, 1)),
        ],
        [*FLOAT8, pl.int8],
        always(pl.float32),
        ulps=1,
    ),
    Record(
        "quant.fp8_matmul",
        scaled_matmul,
        [
            Case(exactly_summed(5, 7), exactly_summed(7, 19)),
            Case(exactly_summed(2, 1, 5, 7), exactly_summed(3, 7, 19), 0.3, scales(1, 19)),
            Case(exactly_summed(2, 5, 7), exactly_summed(7, 3), scales(2, 5, 1), bias=scales(3)),
        ],
        [pl.float8_e4m3fn],
        always(pl.float32),
        ulps=4,
    ),
    Record(
        "quant.int8_matmul",
        lambda a, b: a.astype(int) @ b,
        [Case(T(2, 1, 5, 7, low=-128, high=127), T(3, 7, 19, low=-128, high=127))],
        [pl.int8],
        always(pl.int32),
    ),
    Record(
        "quant.hqq",
        levels_as_groups,
        [Case(T(5, 3), 4, 64), Case(T(2, 2, 3), 2, 8), Case(T(0, 3), 1, 16)],
        HALF_AND_SINGLE,
        always([pl.uint8, pl.float32, pl.float32]),
        ulps=4,
        differentiable=False,
        call=hqq_of_levels,
    ),
    Record(
        "quant.pack_bits",
        pack_bits,
        [
            *(Case(T(11, 3, low=-100, high=100), bits) for bits in (1, 2, 4, 8)),
            Case(T(8), 2),
            Case(T(0, 3), 4),
        ],
        [*INTEGERS, pl.bool],
        always(pl.uint8),
    ),
    Record(
        "quant.unpack_bits",
        unpack_bits,
        [Case(T(3, 5, low=0, high=255), bits, 24 // bits - 1) for bits in (1, 2, 4, 8)],
        [pl.uint8],
    ),
    Record(
        "nn.pack",
        lambda w: w,
        [Case(T(5, 37)), Case(T(2, 3, 8)), Case(T(0, 3))],
        [*HALF_AND_SINGLE, *FLOAT8],
        differentiable=False,
        call=lambda w: pl.nn.pack(w).astype(w.dtype),
    ),
    Record(
        "quant.from_scaled",
        lambda q, scale, block=None: dequantize(q, scale, block=block),
        [
            Case(T(5, 32), 0.3),
            Case(T(5, 37), scales(5, 1)),
            Case(T(2, 5, 37), scales(2, 3, 3), (2, 16)),
        ],
        [pl.float8_e4m3fn, pl.int8],
        always(pl.float32),
        ulps=1,
        differentiable=False,
        call=lambda *arguments: pl.quant.from_scaled(*arguments).astype(pl.float32),
    ),
    Record(
        "quant.from_groups",
        lambda codes, scale, zeros, _: (
            np.repeat(scale, 16, -1) * (codes - np.repeat(zeros, 16, -1))
        ),
        [Case(T(5, 32, low=0, high=7), scales(5, 2), scales(5, 2), bits) for bits in (3, 8)],
        [pl.uint8],
        always(pl.float32),
        ulps=2,
        call=lambda *arguments: pl.quant.from_groups(*arguments).astype(pl.float32),
    ),
    Record(
        "sparse.prune_2_4",
        prune,
        [Case(T(5, 44)), Case(T(3, 64)), Case(T(0, 8)), Case(T(3, 0))],
        [*HALF_AND_SINGLE, pl.float8_e4m3fn, pl.int8],
        call=lambda w: pl.sparse.prune_2_4(w).to_dense(),
    ),
    Record(
        "sparse.matmul_2_4",
        lambda x, w: x @ prune(w).T,
        [Case(T(2, 3, 12), T(19, 12)), Case(T(12), T(5, 12)), Case(T(0, 12), T(5, 12))],
        HALF_AND_SINGLE,
        ulps=4,
        terms=6,
        call=lambda x, w: pl.sparse.matmul_2_4(x, pl.sparse.prune_2_4(w)),
    ),
    Record(
        "nn.linear 2:4",
        lambda x, w, *rest: linear(x, prune(w), *rest),
        [Case(T(2, 3, 12), T(19, 12), T(19), "silu", T(3, 1)), Case(T(12), T(5, 12), T(5))],
        [*HALF_AND_SINGLE, *FLOAT8[:1]],
        ulps=4,
        terms=6,
        call=lambda x, w, *rest: pl.nn.linear(x, pl.sparse.prune_2_4(w), *rest),
    ),
]
