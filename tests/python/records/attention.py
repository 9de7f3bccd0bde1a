import numpy as np

import plait as pl
from support import NARROW_FLOATS
from support.harness import Case, Record, T


def attention(
    q,
    k,
    v,
    *,
    scale=None,
    causal=False,
    window=None,
    sinks=None,
    mask=None,
    kv_lengths=None,
    softcap=None,
    alibi_slopes=None,
    score=None,
    first_sequence=0,
):
    """One query at a time, from the definition."""
    batch, heads, queries, size = q.shape
    out = np.zeros((batch, heads, queries, v.shape[-1]))
    if mask is not None:
        mask = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        mask = np.broadcast_to(mask, (batch, heads, queries, k.shape[2]))
    every = queries + k.shape[2]
    before, after = window if isinstance(window, tuple) else ((window or every) - 1, every)
    for b, h, i in np.ndindex(batch, heads, queries):
        valid = k.shape[2] if kv_lengths is None else kv_lengths[b]
        position = valid - queries + i
        end = min(position + (0 if causal else after) + 1, valid)
        seen = np.arange(max(position - before, 0), end)
        shared = h // (heads // k.shape[1])
        scores = k[b, shared, seen] @ q[b, h, i] * (scale or size**-0.5)
        if softcap is not None:
            scores = softcap * np.tanh(scores / softcap)
        if alibi_slopes is not None:
            scores = scores - alibi_slopes[h] * abs(seen - position)
        if score is not None:
            scores = score(scores, first_sequence + b, h, i, seen)
        weights = np.exp(scores if mask is None else scores + mask[b, h, i, seen])
        total = weights.sum() + (0 if sinks is None else np.exp(sinks[h]))
        if total > 0:
            out[b, h, i] = weights @ v[b, shared, seen] / total
    return out


def by_sequence(q, cu_seqlens_q, keys, values, options):
    sequences = zip(np.split(q, cu_seqlens_q[1:-1]), keys, values, strict=True)
    results = [
        attention(*(x.swapaxes(0, 1)[None] for x in each), first_sequence=i, **options)
        for i, each in enumerate(sequences)
    ]
    return np.concatenate(results, axis=2)[0].swapaxes(0, 1)


def attention_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, **options):
    keys, values = (np.split(x, cu_seqlens_k[1:-1]) for x in (k, v))
    return by_sequence(q, cu_seqlens_q, keys, values, options)


def attention_paged(
    q, k, v, page_table, kv_lengths, *, cu_seqlens_q=None, k_scale=1, v_scale=1, **options
):
    def unpaged(pages, scale):
        for row, length in zip(page_table, kv_lengths, strict=True):
            page, slot = np.divmod(np.arange(length), pages.shape[1])
            yield pages[row[page], slot] * np.reshape(scale, (-1, 1))

    starts = np.arange(len(q) + 1) if cu_seqlens_q is None else cu_seqlens_q
    options = {"causal": True} | options
    return by_sequence(q, starts, unpaged(k, k_scale), unpaged(v, v_scale), options)


def of_every_index(score, batch, head, query, key):
    return score * (batch + 1) / 2 + (head - query + 2 * key) % 3 / 2


def qkv(queries, keys, heads=4, shared=2):
    return T(2, heads, queries, 6, low=-1, high=1), T(2, shared, keys, 6), T(2, shared, keys, 3)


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
    Case(*qkv(5, 4), window=(1, 2), softcap=1.5, alibi_slopes=T(4, low=0, high=1)),
    Case(*qkv(3, 5), score=of_every_index),
    Case(*qkv(2, 0)),
    Case(*qkv(0, 2), causal=True),
]


def packed(queries, keys, dtype=np.int64):
    starts = (np.cumsum([0, *lengths]).astype(dtype) for lengths in (queries, keys))
    q = T(sum(queries), 4, 6, low=-1, high=1)
    return q, T(sum(keys), 2, 6), T(sum(keys), 2, 3), *starts


VARLEN_CASES = [
    Case(*packed([2, 3], [4, 3]), scale=0.3),
    Case(*packed([3, 0, 2, 1], [2, 1, 5, 0], np.int32), causal=True),
    Case(*packed([4, 1], [5, 3]), causal=True, window=2, sinks=T(4)),
    Case(*packed([3, 2], [2, 4]), window=(1, 1), score=of_every_index),
    Case(*packed([2], [0])),
    Case(*packed([0], [2]), causal=True),
]


def paged(tokens):
    """Two sequences, of 18 and 3 keys."""
    table, lengths = np.array([[2, 0], [1, -7]], np.int32), np.array([18, 3])
    return T(tokens, 2, 4, low=-1, high=1), T(3, 16, 1, 4), T(3, 16, 1, 2), table, lengths


PAGED_CASES = [
    Case(*paged(2), k_scale=0.5, v_scale=T(1, low=0.5, high=1), sinks=T(2)),
    Case(*paged(5), cu_seqlens_q=np.array([0, 3, 5]), window=4, score=of_every_index),
]


def records_of(reference, cases):
    name = f"nn.{reference.__name__}"
    yield Record(name, reference, cases, [pl.float32, pl.float64], ulps=4, terms=7)
    for dtype in NARROW_FLOATS:
        # Rounding the probabilities adds half the dtype's epsilon, here in units of float32's.
        ulps = pl.finfo(dtype).eps * 2**22
        yield Record(f"{name} {dtype}", reference, cases, [dtype], ulps=ulps, terms=7)


RECORDS = [
    *records_of(attention, ATTENTION_CASES),
    *records_of(attention_varlen, VARLEN_CASES),
    *records_of(attention_paged, PAGED_CASES),
]
