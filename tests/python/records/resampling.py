"""Resizing, warping and rearranging images, and pooling over one or three axes."""

import itertools

import numpy as np
import scipy.ndimage

import plait as pl
from support.harness import Case, Record, T

WIDE = [pl.float32, pl.float64]


def cubic(distance, slope):
    d = np.abs(distance)
    near, far = (slope + 2) * d**3 - (slope + 3) * d**2 + 1, slope * (d**3 - 5 * d**2 + 8 * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def resizing(old, new, mode, align_corners, antialias):
    """The matrix [new, old] that resizes one axis."""
    i, j = np.arange(new)[:, None], np.arange(-2, old + 2)
    step = (old - 1) / max(new - 1, 1) if align_corners else old / new
    distance = j - (i * step if align_corners else (i + 0.5) * step - 0.5)
    if antialias:
        distance = np.where((j >= 0) & (j < old), distance / max(step, 1), 9)
    weights = {
        "nearest": j == i * old // new,
        "nearest-exact": j == (2 * i + 1) * old // (2 * new),
        "area": ((j + 1) * new > i * old) & (j * new < (i + 1) * old),
        "bicubic": cubic(distance, -0.5 if antialias else -0.75),
    }.get(mode, np.maximum(1 - np.abs(distance), 0))
    return weights / weights.sum(1, keepdims=True) @ np.eye(old)[j.clip(0, old - 1)]


def interpolate(x, size=None, scale_factor=1, mode="nearest", align_corners=False, antialias=False):
    sizes = np.broadcast_to(size or np.multiply(x.shape[2:], scale_factor), x.ndim - 2)
    for new in sizes:
        x = np.tensordot(x, resizing(x.shape[2], new, mode, align_corners, antialias), (2, 1))
    return x


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    sizes = np.array(x.shape[2:])
    shares = (grid[..., ::-1] + 1) / 2
    places = shares * (sizes - 1) if align_corners else shares * sizes - 0.5
    reflection = "mirror" if align_corners else "reflect"
    padding = {"zeros": "grid-constant", "border": "nearest"}.get(padding_mode, reflection)
    options = {"order": int(mode == "bilinear"), "mode": padding}
    return [
        [scipy.ndimage.map_coordinates(plane, np.moveaxis(at, -1, 0), **options) for plane in image]
        for image, at in zip(x, places, strict=True)
    ] + np.zeros(())


def pixel_shuffle(x, r):
    result = np.empty((*x.shape[:-3], x.shape[-3] // r**2, x.shape[-2] * r, x.shape[-1] * r))
    for i, j in np.ndindex(r, r):
        result[..., i::r, j::r] = x[..., i * r + j :: r * r, :, :]
    return result


def windows(x, count, kernel_size, dilation=1, padding=0, stride=1, fill=0):
    """[..., *windows, *taps] over the last `count` axes."""
    kernel, dilation, padding, stride = (
        np.broadcast_to(given, count) for given in (kernel_size, dilation, padding, stride)
    )
    widths = [(0, 0)] * (x.ndim - count) + [(n, n) for n in padding]
    padded = np.pad(x, widths, constant_values=fill)
    spans = (kernel - 1) * dilation + 1
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, range(-count, 0))
    return views[(..., *(slice(None, None, n) for n in itertools.chain(stride, dilation)))]


def unfold(x, *args, fill=0):
    taps = np.moveaxis(windows(x, 2, *args, fill=fill), (-2, -1), (-4, -3))
    return taps.reshape(*x.shape[:-3], -1, taps.shape[-2] * taps.shape[-1])


def fold(x, output_size, kernel_size, *args):
    shape = (*x.shape[:-2], x.shape[-2] // np.prod(np.broadcast_to(kernel_size, 2)), *output_size)
    places = unfold(np.arange(np.prod(shape)).reshape(shape) + 1, kernel_size, *args)
    return np.bincount(places.ravel(), x.ravel(), np.prod(shape) + 1)[1:].reshape(shape)


def pooling(name, combine, fill, case):
    count = int(name[-2])

    def reference(x, kernel_size, stride, padding):
        taps = windows(x, count, kernel_size, 1, padding, stride, fill)
        return combine(taps, tuple(range(-count, 0)))

    return Record(f"nn.{name}", reference, [case], WIDE, terms=12)


IMAGES = T(2, 2, 5, 6)
LINES, VOLUME = Case(T(2, 2, 7), 3, 2, 1), Case(T(2, 4, 3, 5), (2, 3, 2), (2, 1, 2), (0, 1, 1))
RECORDS = [
    Record(
        "nn.interpolate",
        interpolate,
        [Case(IMAGES, (7, 4), mode="bilinear"), Case(IMAGES, (10, 4))],
        [*WIDE, pl.bfloat16],
        terms=16,
    ),
    Record(
        "nn.adaptive_avg_pool2d",
        lambda x, size: interpolate(x, size, mode="area"),
        [Case(IMAGES, 3), Case(IMAGES, 1)],
        WIDE,
        terms=9,
    ),
    Record(
        "nn.grid_sample",
        grid_sample,
        [Case(IMAGES, T(2, 3, 2, 2, low=-1.3, high=1.3))],
        WIDE,
        ulps=16,
        terms=4,
    ),
    Record("nn.pixel_shuffle", pixel_shuffle, [Case(T(2, 8, 2, 3), 2)], WIDE),
    Record("nn.unfold", unfold, [Case(IMAGES, (3, 2), (1, 2), 1, 2)], WIDE),
    Record("nn.fold", fold, [Case(T(2, 12, 9), (5, 6), (3, 2), (1, 2), 1, 2)], WIDE, terms=4),
    pooling("max_pool1d", np.max, -np.inf, LINES),
    pooling("max_pool3d", np.max, -np.inf, VOLUME),
    pooling("avg_pool1d", np.mean, 0, LINES),
    pooling("avg_pool3d", np.mean, 0, VOLUME),
]
