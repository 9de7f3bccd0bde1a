"""Losses, and the normalization of vectors."""

import numpy as np
import scipy.special

import plait as pl
from records.normalization import TARGETS, log_softmax
from support import NARROW_FLOATS
from support.harness import Case, Record, T

WIDE = [pl.float32, pl.float64]
SHARES = {"low": 0.05, "high": 0.95}
WEIGHTS = np.array([0.5, 2, 1, 0, 3], np.float32)


def reduced(losses, reduction, count=None):
    if reduction == "none":
        return losses
    mean = np.size(losses) if count is None else count
    return (
        np.sum(losses)
        / {"sum": 1, "mean": mean, "batchmean": len(np.atleast_1d(losses))}[reduction]
    )


def huber_loss(x, target, reduction="mean", delta=1.0):
    return reduced(scipy.special.huber(delta, x - target), reduction)


def binary_cross_entropy(logits, target, weight=1, reduction="mean", pos_weight=1):
    positive, negative = np.logaddexp(0, -logits), np.logaddexp(0, logits)
    return reduced(weight * (pos_weight * target * positive + (1 - target) * negative), reduction)


def kl_div(x, target, reduction="mean", log_target=False):
    shares = np.exp(target) if log_target else target
    return reduced(scipy.special.xlogy(shares, shares) - shares * x, reduction)


def nll_loss(x, targets, ignore_index=-100, reduction="mean", weight=1, label_smoothing=0):
    classes = x.shape[-1]
    is_soft = targets.shape == x.shape
    counts = np.ones(x.shape[:-1], bool) if is_soft else targets != ignore_index
    shares = targets if is_soft else np.eye(classes)[np.where(counts, targets, 0)]
    smoothed = shares * (1 - label_smoothing) + label_smoothing / classes
    losses = np.where(counts, -(smoothed * weight * x).sum(-1), 0)
    return reduced(losses, reduction, None if is_soft else (shares * weight)[counts].sum())


def cross_entropy(logits, targets, **options):
    return nll_loss(log_softmax(logits), targets, **options)


def linear_cross_entropy(x, weight, targets, bias=0, chunk_size=None, **options):
    return cross_entropy(x @ weight.T + bias, targets, **options)


def normalize(x, p=2, axis=1, eps=1e-12):
    return x / np.maximum(np.linalg.vector_norm(x, axis=axis, keepdims=True, ord=p), eps)


def cosine_similarity(x1, x2, axis=1, eps=1e-8):
    first, second = (normalize(x, 2, axis, eps) for x in np.broadcast_arrays(x1, x2))
    return (first * second).sum(axis)


def loss(name, reference, *cases, dtypes=(*WIDE, pl.bfloat16)):
    def result(dtype):
        return pl.float32 if dtype in NARROW_FLOATS else dtype

    return Record(f"nn.{name}", reference, list(cases), list(dtypes), result, ulps=4, terms=30)


def of_errors(function):
    return lambda x, target, reduction="mean": reduced(function(x - target), reduction)


X = T(2, 3, 5)
RECORDS = [
    loss("mse_loss", of_errors(np.square), Case(X, X), Case(X, T(3, 1), "none")),
    loss("l1_loss", of_errors(np.abs), Case(X, X, "sum")),
    loss("huber_loss", huber_loss, Case(X, X, delta=1.7)),
    loss(
        "binary_cross_entropy_with_logits",
        binary_cross_entropy,
        Case(X, T(2, 3, 5, **SHARES), T(3, 1, **SHARES), "none", WEIGHTS),
    ),
    loss(
        "kl_div",
        kl_div,
        Case(X, T(2, 3, 5, **SHARES), "batchmean"),
        Case(X, T(5, high=0), log_target=True),
    ),
    loss("nll_loss", nll_loss, Case(X, TARGETS, weight=WEIGHTS), Case(T(5), np.array(3))),
    loss(
        "cross_entropy smoothed",
        cross_entropy,
        Case(X, TARGETS, label_smoothing=0.2, weight=WEIGHTS),
        Case(X, TARGETS, weight=WEIGHTS),
        Case(X, T(2, 3, 5, **SHARES), label_smoothing=0.1),
    ),
    loss(
        "linear_cross_entropy",
        linear_cross_entropy,
        Case(T(2, 3, 4, low=-1, high=1), T(5, 4), TARGETS, T(5), chunk_size=4),
        Case(T(2, 3, 4, low=-1, high=1), T(5, 4), TARGETS, reduction="none", chunk_size=3),
        dtypes=WIDE,
    ),
    Record("nn.normalize", normalize, [Case(X), Case(X, 1, -1)], [*WIDE, pl.bfloat16], ulps=8),
    Record("nn.cosine_similarity", cosine_similarity, [Case(X, T(3, 1))], WIDE, terms=9),
]
