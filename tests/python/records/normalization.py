import numpy as np
import scipy.special
from harness import Case, Record, T
from support import FLOATS, NARROW_FLOATS

import plait as pl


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


TARGETS = np.array([[1, -100, 4], [0, 2, 2]])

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
]
