import numpy as np
import scipy.special
from harness import Case, Record, T
from records.elementwise import gelu_tanh
from support import FLOATS, NARROW_FLOATS

import plait as pl

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": scipy.special.expit,
    "tanh": np.tanh,
    "silu": lambda x: x * scipy.special.expit(x),
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "gelu_tanh": gelu_tanh,
}


def softmax(x, axis=-1, bias=0):
    return np.exp(log_softmax(x + bias, axis))


def log_softmax(x, axis=-1):
    return x - scipy.special.logsumexp(x, axis, keepdims=True)


def cross_entropy(logits, targets, ignore_index=-100, reduction="mean"):
    counts = targets != ignore_index
    picked = np.take_along_axis(log_softmax(logits), np.where(counts, targets, 0)[..., None], -1)
    losses = np.where(counts, -picked[..., 0], 0)
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / counts.sum()}[reduction]


def rms_norm(x, weight=1, eps=1e-5):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * weight


def layer_norm(x, weight=1, bias=0, eps=1e-5):
    return rms_norm(x - x.mean(-1, keepdims=True), weight, eps) + bias


def linear(x, weight, bias=0, activation=None, residual=0):
    return ACTIVATIONS[activation](x @ weight.T + bias) + residual


def attention(
    q, k, v, *, scale=None, causal=False, window=None, sinks=None, mask=None, kv_lengths=None
):
    """One query at a time, from the definition."""
    batch, heads, queries, size = q.shape
    out = np.zeros((batch, heads, queries, v.shape[-1]))
    if mask is not None:
        mask = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        mask = np.broadcast_to(mask, (batch, heads, queries, k.shape[2]))
    for b, h, i in np.ndindex(batch, heads, queries):
        valid = k.shape[2] if kv_lengths is None else kv_lengths[b]
        end = max(valid - queries + i + 1, 0) if causal else valid
        seen = np.arange(0 if window is None else max(end - window, 0), end)
        shared = h // (heads // k.shape[1])
        scores = k[b, shared, seen] @ q[b, h, i] * (scale or size**-0.5)
        weights = np.exp(scores if mask is None else scores + mask[b, h, i, seen])
        total = weights.sum() + (0 if sinks is None else np.exp(sinks[h]))
        if total > 0:
            out[b, h, i] = weights @ v[b, shared, seen] / total
    return out


def qkv(queries, keys, heads=4, shared=2):
    return T(2, heads, queries, 6, low=-1, high=1), T(2, shared, keys, 6), T(2, shared, keys, 3)


TARGETS = np.array([[1, -100, 4], [0, 2, 2]])
SOME_ROWS_HIDDEN = np.arange(15).reshape(3, 5) % 7 > 4
ATTENTION_CASES = [
    Case(*qkv(5, 7), causal=True),
    Case(*qkv(3, 5, heads=2), scale=0.3),
    Case(*qkv(5, 3), causal=True),
    Case(*qkv(5, 7), causal=True, window=2, sinks=T(4)),
    Case(*qkv(1, 7), causal=True, window=3),
    Case(*qkv(3, 5), mask=SOME_ROWS_HIDDEN),
    Case(*qkv(3, 5), mask=T(4, 1, 5)),
    Case(*qkv(3, 5), causal=True, kv_lengths=np.array([2, 5])),
    Case(*qkv(1, 5), kv_lengths=np.array([0, 3], np.int32), sinks=T(4)),
    Case(*qkv(2, 0)),
    Case(*qkv(0, 2), causal=True),
]

RECORDS = [
    Record(
        "nn.softmax",
        softmax,
        [
            Case(T(3, 67)),
            Case(T(4, 3), axis=0),
            Case(T(2, 5), bias=T(5)),
            Case(T(2, 0)),
            Case(T(0, 2)),
        ],
        FLOATS,
        ulps=12,
    ),
    Record(
        "nn.log_softmax", log_softmax, [Case(T(3, 67)), Case(T(4, 3), axis=0)], FLOATS, terms=67
    ),
    Record(
        "nn.cross_entropy",
        cross_entropy,
        [
            *(Case(T(2, 3, 5), TARGETS, reduction=how) for how in ["mean", "sum", "none"]),
            Case(T(3, 5), TARGETS[1].astype(np.uint8), ignore_index=2),
            Case(T(5), np.array(3)),
        ],
        FLOATS,
        lambda dtype: pl.float32 if dtype in NARROW_FLOATS else dtype,
        terms=30,
    ),
    Record(
        "nn.embedding",
        lambda ids, table: table[ids],
        [Case(np.array([[1, 0, 1], [-1, 2, 1]]), T(4, 8)), Case(np.array(2), T(3, 5))],
    ),
    Record(
        "nn.rms_norm",
        rms_norm,
        [Case(T(2, 3, 67), T(67)), Case(T(5), eps=0.5), Case(T(0, 4), T(4))],
        FLOATS,
        ulps=8,
    ),
    Record(
        "nn.layer_norm",
        layer_norm,
        [Case(T(2, 3, 67), T(67), T(67)), Case(T(5), eps=0.5), Case(T(2, 5), bias=T(5))],
        FLOATS,
        terms=67,
    ),
    Record(
        "nn.linear",
        linear,
        [
            Case(T(2, 3, 9), T(5, 9)),
            Case(T(9), T(5, 9), T(5)),
            Case(T(0, 9), T(5, 9), T(5)),
            *(Case(T(7, 9, low=-1, high=1), T(5, 9), T(5), name, T(7, 5)) for name in ACTIVATIONS),
        ],
        FLOATS,
        ulps=4,
        terms=9,
    ),
    Record("nn.attention", attention, ATTENTION_CASES, [pl.float32, pl.float64], ulps=4, terms=7),
    # Rounding the probabilities adds half the dtype's epsilon, here in units of float32's.
    *(
        Record(
            f"nn.attention {dtype}",
            attention,
            ATTENTION_CASES,
            [dtype],
            ulps=pl.finfo(dtype).eps * 2**22,
            terms=7,
        )
        for dtype in NARROW_FLOATS
    ),
]
