"""Attention and its gradients in float64, from the definition."""

import numpy as np


def ages(batch, queries, keys, kv_lengths):
    """[batch, 1, queries, keys]: how far each key lies before the query's position."""
    valid = np.full(batch, keys) if kv_lengths is None else kv_lengths
    return np.arange(-queries, 0)[:, None] + valid.reshape(batch, 1, 1, 1) - np.arange(keys)


def visible_keys(batch, queries, keys, causal, window, kv_lengths):
    """[batch, 1, queries, keys]: what position alone leaves each query."""
    age = ages(batch, queries, keys, kv_lengths)
    before, after = window if isinstance(window, tuple) else ((window or np.inf) - 1, np.inf)
    is_valid = age[:, :, -1:] >= 0
    return is_valid & (age <= before) & (-age <= (0 if causal else after))


def changed_scores(scores, age, first_sequence, softcap=None, alibi_slopes=None, score=None):
    """The scores after these options, and their derivatives, by a complex step."""
    if softcap is None and alibi_slopes is None and score is None:
        return scores, 1
    batch, head, query, key = np.ogrid[tuple(map(slice, scores.shape))]
    batch = batch + first_sequence
    scores = scores + 1e-30j
    if softcap is not None:
        scores = softcap * np.tanh(scores / softcap)
    if alibi_slopes is not None:
        slopes = alibi_slopes[head] if alibi_slopes.ndim == 1 else alibi_slopes[batch, head]
        scores = scores - slopes * abs(age)
    if score is not None:
        scores = score(scores, batch, head, query, key)
    return scores.real, scores.imag * 1e30


def attention(
    q,
    k,
    v,
    dy,
    *,
    scale=None,
    causal=False,
    window=None,
    sinks=None,
    mask=None,
    kv_lengths=None,
    first_sequence=0,
    dropout_factors=1,
    **scoring,
):
    """The result and, for its cotangent `dy`, the gradients, each under its argument's name.

    The sinks' gradient is a sum whose terms cancel, so their size is given too.
    """
    (batch, heads, queries, size), (_, shared, keys, _) = q.shape, k.shape
    scale = size**-0.5 if scale is None else scale
    k, v = (np.repeat(x, heads // shared, axis=1) for x in (k, v))
    age = ages(batch, queries, keys, kv_lengths)
    scores, derivatives = changed_scores(q @ k.mT * scale, age, first_sequence, **scoring)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    visible = visible_keys(batch, queries, keys, causal, window, kv_lengths)
    scores = np.where(visible, scores, -np.inf)
    sink = np.full((heads, 1, 1), -np.inf) if sinks is None else sinks.reshape(heads, 1, 1)
    peak = np.maximum(scores.max(axis=-1, keepdims=True, initial=-1e300), sink)
    terms, sink_term = np.exp(scores - peak), np.exp(sink - peak)
    total = np.maximum(terms.sum(axis=-1, keepdims=True) + sink_term, 1)  # Unless empty.
    weights, sink_weight = terms / total, sink_term / total

    y = (weights * dropout_factors) @ v
    mean = (y * dy).sum(axis=-1, keepdims=True)
    by_scores = weights * (dy @ v.mT * dropout_factors - mean)
    by_products = np.where(weights == 0, 0, by_scores * derivatives * scale)

    def per_group(x):
        return x.reshape(batch, shared, heads // shared, *x.shape[2:]).sum(axis=2)

    return {
        "result": y,
        "q": by_products @ k,
        "k": per_group(by_products.mT @ q),
        "v": per_group((weights * dropout_factors).mT @ dy),
        "mask": by_scores,
        "sinks": -(sink_weight * mean).sum(axis=(0, 2, 3)),
        "sink_terms": (sink_weight[..., 0] * np.linalg.norm(y * dy, axis=-1)).sum(axis=(0, 2)),
    }


def attention_varlen(q, k, v, dy, query_starts, key_starts, **options):
    """The same for packed sequences."""

    def sequences(x, starts):
        return [part.swapaxes(0, 1)[None] for part in np.split(x, starts[1:-1])]

    operands = map(sequences, (q, k, v, dy), (query_starts, key_starts, key_starts, query_starts))
    parts = [
        attention(*each, first_sequence=i, **options)
        for i, each in enumerate(zip(*operands, strict=True))
    ]
    return {
        name: np.concatenate([part[name][0].swapaxes(0, 1) for part in parts])
        for name in ("result", "q", "k", "v")
    } | {name: sum(part[name] for part in parts) for name in ("sinks", "sink_terms")}
