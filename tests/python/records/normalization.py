import numpy as np
import scipy.special

import plait as pl
from support import FLOATS, NARROW_FLOATS
from support.harness import Case, Record, T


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


def add_rms_norm(x, residual, weight=1, eps=1e-5):
    return rms_norm(x + residual, weight, eps), x + residual


def add_layer_norm(x, residual, weight=1, bias=0, eps=1e-5):
    return layer_norm(x + residual, weight, bias, eps), x + residual


def softmax_with_sinks(logits, sinks, mask=0):
    column = np.broadcast_to(sinks[:, None, None], (*logits.shape[:3], 1))
    return softmax(np.concatenate([logits + mask, column], -1))[..., :-1]


def by_channel(x, mean, variance, weight, bias, eps):
    weight, bias = (np.reshape(p, (-1,) + (1,) * (x.ndim - 2)) for p in (weight, bias))
    return (x - mean) / np.sqrt(variance + eps) * weight + bias


def group_norm(x, num_groups, weight=1, bias=0, eps=1e-5):
    normed = layer_norm(x.reshape(len(x), num_groups, -1), eps=eps).reshape(x.shape)
    return by_channel(normed, 0, 1, weight, bias, 0)


def batch_norm(x, mean, variance, weight=1, bias=0, training=False, eps=1e-5):
    axes = (0, *range(2, x.ndim))
    if training:
        moments = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    else:
        moments = np.expand_dims(mean, axes), np.expand_dims(variance, axes)
    return by_channel(x, *moments, weight, bias, eps)


def instance_norm(x, mean=None, variance=None, weight=1, bias=0, use_input_stats=True, eps=1e-5):
    if use_input_stats:
        return group_norm(x, x.shape[1], weight, bias, eps)
    return batch_norm(x, mean, variance, weight, bias, eps=eps)


VARIANCES = T(3, low=0.5)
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
    Record(
        "nn.add_rms_norm",
        add_rms_norm,
        [Case(T(2, 3, 67), T(2, 3, 67), T(67)), Case(T(5), T(5), eps=0.5)],
        FLOATS,
        ulps=8,
    ),
    Record(
        "nn.add_layer_norm",
        add_layer_norm,
        [Case(T(2, 3, 67), T(2, 3, 67), T(67), T(67)), Case(T(5), T(5), eps=0.5)],
        FLOATS,
        terms=67,
    ),
    Record(
        "nn.softmax_with_sinks",
        softmax_with_sinks,
        [Case(T(2, 3, 2, 67), T(3)), Case(T(2, 1, 3, 5), T(1), mask=T(3, 5))],
        FLOATS,
        ulps=12,
    ),
    Record(
        "nn.group_norm",
        group_norm,
        [Case(T(2, 6, 5, 7), 2, T(6), T(6)), Case(T(2, 6), 1, eps=0.5)],
        FLOATS,
        terms=105,
    ),
    Record(
        "nn.instance_norm",
        instance_norm,
        [
            Case(T(2, 3, 5, 7), weight=T(3), bias=T(3)),
            Case(T(2, 3, 5), T(3), VARIANCES, use_input_stats=False, eps=0.5),
        ],
        FLOATS,
        terms=35,
    ),
    Record(
        "nn.batch_norm",
        batch_norm,
        [
            Case(T(2, 3, 5, 7), None, None, T(3), T(3), training=True),
            Case(T(19, 3), None, None, training=True, eps=0.5),
            Case(T(2, 3, 35), T(3), VARIANCES, T(3), T(3)),
        ],
        FLOATS,
        terms=70,
    ),
]
