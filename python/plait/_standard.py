"""The array functions whose signatures or results are particular to Python."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from plait import _core
from plait._core import DType, FloatInfo, IntegerInfo, Tensor

_KIND_GROUPS = {
    "bool": ("bool",),
    "signed integer": ("signed integer",),
    "unsigned integer": ("unsigned integer",),
    "integral": ("signed integer", "unsigned integer"),
    "real floating": ("real floating",),
    "complex floating": ("complex floating",),
    "numeric": ("signed integer", "unsigned integer", "real floating", "complex floating"),
}


def _dtype_of(x: DType | Tensor) -> DType:
    return x.dtype if isinstance(x, Tensor) else x


def finfo(type: DType | Tensor, /) -> FloatInfo:
    """The limits of a floating dtype, or of a complex one's parts. Raises TypeError for others."""
    return _core._finfo(_dtype_of(type))


def iinfo(type: DType | Tensor, /) -> IntegerInfo:
    """The limits of an integer dtype. Raises TypeError for others."""
    return _core._iinfo(_dtype_of(type))


def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Whether `from_` promotes to `to`."""
    return _core._can_cast(_dtype_of(from_), to)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether the dtype is `kind`, of that kind, or any of them. Raises ValueError if unknown."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, DType):
        return dtype == kind
    if kind not in _KIND_GROUPS:
        raise ValueError(f"isdtype: unknown kind {kind!r}; there are {', '.join(_KIND_GROUPS)}")
    return dtype.kind in _KIND_GROUPS[kind]


def result_type(*arrays_and_dtypes: DType | Tensor | complex) -> DType:
    """The dtype that the arguments promote to. Raises ValueError if all are numbers."""
    dtypes = [_dtype_of(x) for x in arrays_and_dtypes if isinstance(x, DType | Tensor)]
    if not dtypes:
        raise ValueError("result_type: needs at least one tensor or dtype")
    result = functools.reduce(_core._result_type, dtypes)
    for number in arrays_and_dtypes:
        if not isinstance(number, DType | Tensor):
            result = _core.add(_core.empty(0, dtype=result), number).dtype
    return result


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that all broadcast to. Raises ValueError if there is none."""
    no_axes: tuple[int, ...] = ()
    return functools.reduce(_core._broadcast_shapes, shapes, no_axes)


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in their common shape. Raises ValueError if there is none."""
    return tuple(_core._broadcast_arrays(arrays))


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Each vector spread over the grid of them all. Raises ValueError for an unknown indexing."""
    return tuple(_core._meshgrid(arrays, indexing))


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """For each axis, the coordinates of the nonzero elements. Raises ValueError without axes."""
    return tuple(_core._nonzero(x))


def tensordot(
    x1: Tensor, x2: Tensor, /, axes: int | tuple[int | Sequence[int], int | Sequence[int]] = 2
) -> Tensor:
    """The sum of products over paired axes. Raises ValueError if they differ in size."""
    return (
        _core._tensordot(x1, x2, axes) if isinstance(axes, int) else _core._tensordot(x1, x2, *axes)
    )


class TopkResult(NamedTuple):
    values: Tensor
    indices: Tensor


def topk(x: Tensor, k: int, axis: int = -1, largest: bool = True) -> TopkResult:
    """The k largest or smallest elements in order. Raises ValueError if the axis has fewer."""
    return TopkResult(*_core._topk(x, k, axis, largest))


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


def unique_counts(x: Tensor, /) -> UniqueCountsResult:
    """`unique_values`, and how often each occurs."""
    return UniqueCountsResult(*_core._unique_counts(x))


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_inverse(x: Tensor, /) -> UniqueInverseResult:
    """`unique_values`, and the positions in it that rebuild x."""
    return UniqueInverseResult(*_core._unique_inverse(x))


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


def unique_all(x: Tensor, /) -> UniqueAllResult:
    """`unique_values`, with first positions, inverse positions and counts."""
    return UniqueAllResult(*_core._unique_all(x))
