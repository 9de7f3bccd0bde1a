"""Convolutions and semiring products."""

import numpy as np

import plait as pl
from support import ALL, FLOATS, ORDERED
from support.harness import Case, Record, T, always


def per_axis(option, axes):
    return np.broadcast_to(option, axes)


def per_side(padding, axes):
    return np.broadcast_to(
        np.reshape(padding, (-1, 2 if np.size(padding) == 2 * axes else 1)), (axes, 2)
    )


def windows(tap, sizes, stride, dilation):
    """The places of the padded space that one tap reads."""
    starts = np.multiply(tap, dilation)
    return (..., *(slice(a, a + n * s, s) for a, n, s in zip(starts, sizes, stride, strict=True)))


def with_bias(y, bias, axes):
    return y if bias is None else y + bias.reshape(-1, *[1] * axes)


def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    """One tap at a time."""
    axes = weight.ndim - 2
    if x.ndim == axes + 1:
        return conv(x[None], weight, bias, stride, padding, dilation, groups)[0]
    stride, dilation = per_axis(stride, axes), per_axis(dilation, axes)
    window = (np.array(weight.shape[2:]) - 1) * dilation + 1
    if isinstance(padding, str):
        total = np.maximum((np.array(x.shape[2:]) - 1) // stride * stride + window - x.shape[2:], 0)
        padding = np.stack([total // 2, total - total // 2], 1) * (padding == "same")
    x = np.pad(x, [(0, 0), (0, 0), *per_side(padding, axes)])
    sizes = (x.shape[2:] - window) // stride + 1
    y = np.zeros((len(x), groups, len(weight) // groups, sizes.prod()))
    for tap in np.ndindex(weight.shape[2:]):
        read = x[windows(tap, sizes, stride, dilation)]
        matrices = weight[..., *tap].reshape(groups, y.shape[2], weight.shape[1])
        y += matrices @ read.reshape(len(x), groups, weight.shape[1], sizes.prod())
    return with_bias(y.reshape(len(x), len(weight), *sizes), bias, axes)


def conv_transpose(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1
):
    axes = weight.ndim - 2
    stride, dilation = per_axis(stride, axes), per_axis(dilation, axes)
    full = (np.array(x.shape[2:]) - 1) * stride + (np.array(weight.shape[2:]) - 1) * dilation + 1
    y = np.zeros((len(x), groups * weight.shape[1], *(full + output_padding)))
    for tap in np.ndindex(weight.shape[2:]):
        matrices = weight[..., *tap].reshape(groups, -1, weight.shape[1])
        spread = matrices.mT @ x.reshape(len(x), groups, len(weight) // groups, -1)
        y[windows(tap, x.shape[2:], stride, dilation)] += spread.reshape(*y.shape[:2], *x.shape[2:])
    kept = (slice(a, -b or None) for a, b in per_side(padding, axes))
    return with_bias(y[..., *kept], bias, axes)


SEMIRINGS = {
    "min_plus": (np.minimum, np.add),
    "max_plus": (np.maximum, np.add),
    "max_min": (np.maximum, np.minimum),
    "min_max": (np.minimum, np.maximum),
    "plus_max": (np.add, np.maximum),
    "or_and": (np.logical_or, np.logical_and),
}


def semiring_matmul(a, b, semiring):
    total, product = SEMIRINGS[semiring]
    terms = product(a[..., None], b[..., None, :, :])
    return total.reduce(terms, -2, terms.dtype)


def semiring_cases(*names):
    pairs = [(T(9, 5), T(5, 17)), (T(2, 1, 3, 4), T(3, 4, 2)), (T(0, 2), T(2, 3))]
    return [Case(a, b, name) for name in names for a, b in pairs]


def convolution(name, reference, *cases):
    return Record(f"nn.{name}", reference, list(cases), FLOATS, terms=54)


RECORDS = [
    convolution(
        "conv1d",
        conv,
        Case(T(2, 3, 19), T(6, 3, 4), T(6), stride=3, padding=(0, 5)),
        Case(T(4, 9), T(4, 1, 2), padding="same", dilation=3, groups=4),
        Case(T(0, 3, 5), T(2, 3, 2)),
        Case(T(2, 0, 5), T(2, 0, 2), T(2)),
    ),
    convolution(
        "conv2d",
        conv,
        Case(T(2, 3, 6, 7), T(5, 3, 3, 3), padding=1),
        Case(T(2, 4, 7, 8), T(10, 2, 2, 3), T(10), (2, 3), (2, 0, 1, 3), (2, 1), 2),
        Case(T(1, 3, 9, 8), T(6, 1, 3, 3), stride=2, padding="same", groups=3),
        Case(T(2, 5, 5), T(1, 2, 1, 1), stride=3, padding="valid"),
    ),
    convolution(
        "conv3d",
        conv,
        Case(T(2, 2, 4, 5, 3), T(5, 2, 2, 3, 2), T(5), stride=(2, 1, 1), padding=(1, 0, 1)),
        Case(T(1, 2, 4, 3, 3), T(2, 1, 2, 2, 2), padding=1, dilation=(2, 1, 1), groups=2),
    ),
    convolution(
        "conv_transpose1d",
        conv_transpose,
        Case(T(2, 3, 5), T(3, 6, 3), T(6)),
        Case(T(2, 4, 5), T(4, 2, 3), stride=4, padding=1, output_padding=3, groups=2, dilation=2),
    ),
    convolution(
        "conv_transpose2d",
        conv_transpose,
        Case(T(2, 3, 4, 3), T(3, 5, 3, 3), T(5), stride=2, padding=1, output_padding=1),
        Case(T(1, 2, 3, 3), T(2, 1, 2, 3), stride=(3, 2), padding=(0, 1, 2, 0), dilation=(2, 3)),
    ),
    Record(
        "semiring_matmul", semiring_matmul, semiring_cases(*list(SEMIRINGS)[:-1]), ORDERED, terms=5
    ),
    Record(
        "semiring_matmul or_and", semiring_matmul, semiring_cases("or_and"), ALL, always(pl.bool)
    ),
]
