"""Attention and its gradients in float64, from the definition."""

import numpy as np


def visible_keys(batch, queries, keys, causal, window, kv_lengths):
    """[batch, 1, queries, keys]: what position alone leaves each query."""
    valid = np.full(batch, keys) if kv_lengths is None else kv_lengths
    valid = valid.reshape(batch, 1, 1, 1)
    age = np.arange(-queries, 0)[:, None] + valid - np.arange(keys)
    if not causal:
        return np.broadcast_to(np.arange(keys) < valid, age.shape)
    return (age >= 0) & (age < (window or np.inf))


def attention(
    q, k, v, dy, *, scale=None, causal=False, window=None, sinks=None, mask=None, kv_lengths=None
):
    """The result and, for its cotangent `dy`, the gradients, each under its argument's name.

    The sinks' gradient is a sum whose terms cancel, so their size is given too.
    """
    (batch, heads, queries, size), (_, shared, keys, _) = q.shape, k.shape
    scale = size**-0.5 if scale is None else scale
    k, v = (np.repeat(x, heads // shared, axis=1) for x in (k, v))
    scores = q @ k.mT * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    visible = visible_keys(batch, queries, keys, causal, window, kv_lengths)
    scores = np.where(visible, scores, -np.inf)
    sink = np.full((heads, 1, 1), -np.inf) if sinks is None else sinks.reshape(heads, 1, 1)
    peak = np.maximum(scores.max(axis=-1, keepdims=True, initial=-1e300), sink)
    terms, sink_term = np.exp(scores - peak), np.exp(sink - peak)
    total = np.maximum(terms.sum(axis=-1, keepdims=True) + sink_term, 1)  # Unless empty.
    weights, sink_weight = terms / total, sink_term / total

    y = weights @ v
    mean = (y * dy).sum(axis=-1, keepdims=True)
    by_scores = weights * (dy @ v.mT - mean)

    def per_group(x):
        return x.reshape(batch, shared, heads // shared, *x.shape[2:]).sum(axis=2)

    return {
        "result": y,
        "q": by_scores @ k * scale,
        "k": per_group(by_scores.mT @ q * scale),
        "v": per_group(weights.mT @ dy),
        "mask": by_scores,
        "sinks": -(sink_weight * mean).sum(axis=(0, 2, 3)),
        "sink_terms": (sink_weight[..., 0] * np.linalg.norm(y * dy, axis=-1)).sum(axis=(0, 2)),
    }


def attention_varlen(q, k, v, dy, query_starts, key_starts, **options):
    """The same for packed sequences."""

    def sequences(x, starts):
        return [part.swapaxes(0, 1)[None] for part in np.split(x, starts[1:-1])]

    operands = map(sequences, (q, k, v, dy), (query_starts, key_starts, key_starts, query_starts))
    parts = [attention(*each, **options) for each in zip(*operands, strict=True)]
    return {
        name: np.concatenate([part[name][0].swapaxes(0, 1) for part in parts])
        for name in ("result", "q", "k", "v")
    } | {name: sum(part[name] for part in parts) for name in ("sinks", "sink_terms")}
