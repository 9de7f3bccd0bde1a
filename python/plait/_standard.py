"""The functions of the array API standard whose signatures are particular to Python."""

import functools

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
