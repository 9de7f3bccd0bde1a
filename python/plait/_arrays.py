"""Functions beyond the array API standard whose signatures or results are particular to Python."""

import operator
from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

from plait import _core
from plait._core import Tensor
from plait._inspection import widest_float
from plait._interop import asarray
from plait._standard import isdtype


def einsum(subscripts: str, /, *operands: Tensor) -> Tensor:
    """The sum of products that the subscripts describe, as in NumPy: `einsum("ij,jk->ik", a, b)`.

    A label repeated within an operand takes its diagonal, `...` stands for the unnamed axes, and
    axes of size 1 broadcast. Operands are multiplied in pairs, in an order chosen by cost. Raises
    ValueError for subscripts that are malformed or do not fit the operands.
    """
    return _core._einsum(subscripts, operands)


class ModeResult(NamedTuple):
    mode: Tensor
    count: Tensor  # type: ignore[assignment]  # SciPy's name hides the tuple's method.


def mode(
    x: Tensor,
    axis: int | Sequence[int] | None = 0,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> ModeResult:
    """The commonest element, the smallest on a tie, and its count, as in SciPy.

    NaNs count as one value unless omitted, and no elements give NaN and 0. Raises ValueError for an
    empty axis of integers, an unknown `nan_policy`, or a NaN if that is "raise".
    """
    return ModeResult(*_core._mode(x, axis, nan_policy, keepdims))


class HistogramResult(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


def _edges_for(x: Tensor, numbers: Any) -> Tensor:
    """The edges on x's device, in a dtype that moves none of them past an integer of x's."""
    edges = asarray(numbers, dtype=_core.float64, device="cpu")
    held = edges.astype(widest_float(x.device))
    if isdtype(x.dtype, "integral"):
        whole = _core.uint64 if x.dtype == _core.uint64 and (edges >= 0).all() else _core.int64
        if (edges.astype(whole).astype(_core.float64) == edges).all():
            return asarray(numbers, dtype=whole, device=x.device)
        passes = (_core.ceil(held) != _core.ceil(edges)) | (_core.floor(held) != _core.floor(edges))
        # An edge that misses an integer by its own rounding error is meant to be that integer.
        if (passes & (abs(held - edges) > 1e-6)).any():
            raise ValueError(
                f"histogram: {x.device} cannot hold these edges as floats; make them whole numbers"
            )
    return held.to_device(x.device)


def histogram(
    x: Tensor,
    bins: int | Tensor | Sequence[float] = 10,
    range: tuple[float, float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
) -> HistogramResult:
    """How many elements lie in each of `bins` equal bins, or between those edges, as in NumPy.

    A bin holds its left edge, and the last also its right one. Raises ValueError for no bins, edges
    that decrease, weights of another shape, or a range that is reversed or not finite.
    """
    if isinstance(bins, str):
        raise TypeError(f"histogram: bins is {bins!r} but must be a count or the edges")
    if isinstance(bins, Tensor) and bins.ndim == 0:
        bins = operator.index(bins)
    if isinstance(bins, Tensor) or not isinstance(bins, Sized):
        given = bins if isinstance(bins, Tensor) else operator.index(bins)
        return HistogramResult(*_core._histogram(x, given, range, density, weights))
    counts, edges = _core._histogram(x, _edges_for(x, bins), range, density, weights)
    return HistogramResult(counts, edges.astype(widest_float(x.device), copy=False))


def gradient(
    f: Tensor,
    *spacing: float | Tensor,
    axis: int | Sequence[int] | None = None,
    edge_order: int = 1,
) -> Tensor | tuple[Tensor, ...]:
    """The slope of the samples f by central differences: for several axes, a tuple of those.

    The spacing is one distance for all axes, or a distance or a vector of coordinates for each.
    `edge_order` is the order of accuracy at the ends, 1 or 2. Raises ValueError if the spacing
    does not fit, or an axis has no more samples than that. For derivatives of code, see `grad`.
    """
    slopes = _core._gradient(f, spacing, axis, edge_order)
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """For each axis of the shape, the coordinates of these row-major positions.

    Raises TypeError unless they are integers, and ValueError for one that is out of range.
    """
    return tuple(_core._unravel_index(indices, shape))


def triu_indices(
    n: int, k: int = 0, m: int | None = None, *, device: _core.Device | str | None = None
) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements on and above diagonal k of an n by m matrix.

    It is square by default. Raises ValueError for a negative size.
    """
    return tuple(_core._triu_indices(n, k, m, device))
