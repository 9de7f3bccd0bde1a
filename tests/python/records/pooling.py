import math

import numpy as np

from support import FLOATS, ORDERED
from support.harness import Case, Record, T


def windows(size, kernel, stride, before, after, dilation, ceil_mode):
    """For each window along an axis, the positions of its taps, padding included."""
    steps = (size + before + after - dilation * (kernel - 1) - 1) / stride
    count = (math.ceil(steps) if ceil_mode else math.floor(steps)) + 1
    starts = [i * stride - before for i in range(count) if i * stride - before < size]
    taps = [start + dilation * np.arange(kernel) for start in starts]
    return [positions[positions < size + after] for positions in taps]


def pool(combine, x, kernel_size, stride, padding, dilation, ceil_mode):
    """`combine` takes a window's elements, and its size with the padding."""
    kernel, stride, dilation = (
        np.broadcast_to(given, 2) for given in (kernel_size, stride or kernel_size, dilation)
    )
    sides = np.repeat(padding, 4 // np.size(padding)).reshape(2, 2)
    down, across = (
        windows(x.shape[i - 2], kernel[i], stride[i], *sides[i], dilation[i], ceil_mode)
        for i in range(2)
    )
    result = np.empty((*x.shape[:-2], len(down), len(across)), x.dtype)
    for i, rows in enumerate(down):
        band = x[..., rows[(rows >= 0) & (rows < x.shape[-2])], :]
        for j, columns in enumerate(across):
            elements = band[..., columns[(columns >= 0) & (columns < x.shape[-1])]]
            result[..., i, j] = combine(elements, len(rows) * len(columns))
    return result


def max_pool2d(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    def largest(elements, _):
        return elements.max((-2, -1))

    return pool(largest, x, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool2d(
    x,
    kernel_size,
    stride=None,
    padding=0,
    ceil_mode=False,
    count_include_pad=True,
    divisor_override=None,
):
    def mean(elements, padded_size):
        count = padded_size if count_include_pad else math.prod(elements.shape[-2:])
        return elements.sum((-2, -1)) / (divisor_override or count)

    return pool(mean, x, kernel_size, stride, padding, 1, ceil_mode)


IMAGES = T(2, 2, 7, 6)
CASES = [
    Case(IMAGES, 2),
    Case(IMAGES, 3, 2, 1),
    Case(IMAGES, (3, 2), (1, 2), (1, 0)),
    Case(IMAGES, 3, 2, (0, 2, 1, 0), ceil_mode=True),
    Case(IMAGES, 2, 3, 1, ceil_mode=True),
    Case(T(2, 3, 4), (3, 4)),
    Case(T(1, 8, 9), 5, (3, 4)),
    Case(T(1, 2, 2), 3, 2, ceil_mode=True),
    Case(T(0, 2, 4, 4), 2),
]

RECORDS = [
    Record(
        "nn.max_pool2d",
        max_pool2d,
        [*CASES, Case(IMAGES, (3, 2), (1, 3), 1, dilation=2)],
        ORDERED,
    ),
    Record(
        "nn.avg_pool2d",
        avg_pool2d,
        [
            *CASES,
            Case(IMAGES, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            Case(IMAGES, 2, divisor_override=3),
        ],
        FLOATS,
        terms=12,
    ),
]
