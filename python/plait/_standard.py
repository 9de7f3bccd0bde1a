"""The array functions whose signatures or results are particular to Python."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from plait import _core
from plait._core import DType, FloatInfo, IntegerInfo, Tensor
from plait._dtypes import name_of

type _DTypeLike = DType | str | type

_KIND_GROUPS = {
    "bool": ("bool",),
    "signed integer": ("signed integer",),
    "unsigned integer": ("unsigned integer",),
    "integral": ("signed integer", "unsigned integer"),
    "real floating": ("real floating",),
    "complex floating": ("complex floating",),
    "numeric": ("signed integer", "unsigned integer", "real floating", "complex floating"),
}


def _dtype_of(x: _DTypeLike | Tensor) -> DType:
    return x.dtype if isinstance(x, Tensor) else x if isinstance(x, DType) else DType(x)


def finfo(type: _DTypeLike | Tensor, /) -> FloatInfo:
    """The limits of a floating dtype, or of a complex one's parts. Raises TypeError for others."""
    return _core._finfo(_dtype_of(type))


def iinfo(type: _DTypeLike | Tensor, /) -> IntegerInfo:
    """The limits of an integer dtype. Raises TypeError for others."""
    return _core._iinfo(_dtype_of(type))


def can_cast(from_: _DTypeLike | Tensor, to: _DTypeLike, /) -> bool:
    """Whether `from_` promotes to `to`."""
    return _core._can_cast(_dtype_of(from_), to)


def isdtype(dtype: _DTypeLike, kind: _DTypeLike | tuple[_DTypeLike, ...]) -> bool:
    """Whether the dtype is `kind`, of that kind, or any of them. Raises ValueError if unknown."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return _dtype_of(dtype) == _dtype_of(kind)
    if kind not in _KIND_GROUPS:
        raise ValueError(f"isdtype: unknown kind {kind!r}; there are {', '.join(_KIND_GROUPS)}")
    return _dtype_of(dtype).kind in _KIND_GROUPS[kind]


def _is_number(x: object) -> bool:
    return not isinstance(x, DType | Tensor | str) and name_of(x) is None


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that the arguments promote to. Raises ValueError if all are numbers."""
    dtypes = [_dtype_of(x) for x in arrays_and_dtypes if not _is_number(x)]
    if not dtypes:
        raise ValueError("result_type: needs at least one tensor or dtype")
    result = functools.reduce(_core._result_type, dtypes)
    for number in arrays_and_dtypes:
        if _is_number(number):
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
    if isinstance(axes, Sequence) or getattr(axes, "ndim", 0) > 0:
        return _core._tensordot(x1, x2, *axes)  # type: ignore[misc]
    return _core._tensordot(x1, x2, axes)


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
