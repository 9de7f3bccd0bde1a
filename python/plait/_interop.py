"""Tensors from and to Python's lists, NumPy's arrays and DLPack. NumPy is imported only if used."""

from collections.abc import Buffer, Sequence
from typing import Any

from plait import _core, _dtypes
from plait._core import Device, DType, Tensor

_DLPACK_VERSION = (1, 3)
_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED = 1, 2, 3
_DLPACK_READABLE = (_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED)


def asarray(
    obj: object,
    /,
    *,
    dtype: DType | str | type | None = None,
    device: Device | str | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of a tensor, a NumPy array, a buffer, a number or nested sequences.

    It shares the memory of a tensor or a writable array where it can. `copy=True` forbids that, and
    `copy=False` raises ValueError if it cannot. Raises TypeError for anything else, and ValueError
    for ragged lists or an integer that does not fit. A buffer needs NumPy to be installed.
    With `requires_grad`, a result that has no gradient yet is a new leaf.
    """
    if requires_grad:
        x = asarray(obj, dtype=dtype, device=device, copy=copy)
        if not x.requires_grad:
            x = x.detach() if x is obj else x
            x.requires_grad = True
        return x
    dtype = None if dtype is None else DType(dtype)
    if isinstance(obj, Tensor):
        return _convert(obj, dtype, device, copy)
    if hasattr(obj, "__array_interface__") or isinstance(obj, Buffer):
        x, is_shared = _from_numpy(obj)
    elif hasattr(obj, "__dlpack__"):
        x, is_shared = from_dlpack(obj), True
    else:
        x, is_shared = _from_sequence(obj, dtype, device), False
    if copy is False and not is_shared:
        raise ValueError(f"asarray: this {type(obj).__name__} cannot be used without a copy")
    return _convert(x, dtype, device, copy if is_shared else None)


def from_dlpack(
    x: Any, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor that shares the memory of another library's array, ordered after its pending work.

    Read-only memory is copied, or raises BufferError if `copy` is False. A tensor of Plait's own
    is treated as by `asarray`, and so keeps its gradient.
    """
    if isinstance(x, Tensor):
        return _convert(x, None, device, copy)
    kind, index = x.__dlpack_device__()
    if kind not in _DLPACK_READABLE and device is not None:
        capsule = x.__dlpack__(max_version=_DLPACK_VERSION, dl_device=(_DLPACK_CPU, 0), copy=copy)
        return _convert(_core._from_capsule(capsule, copy is False), None, device, copy)
    stream = None
    if kind == _DLPACK_CUDA:
        stream = _core.Stream.current(f"cuda:{index}").native_handle or 1  # 1 is the default one.
    try:
        capsule = x.__dlpack__(stream=stream, max_version=_DLPACK_VERSION)
    except TypeError:  # The producer is older than DLPack 1.0.
        capsule = x.__dlpack__(stream=stream)
    return _convert(_core._from_capsule(capsule, copy is False), None, device, copy)


def like(values: object, x: Tensor) -> Tensor:
    return asarray(values, dtype=x.dtype, device=x.device)


class _Loan:
    """A CPU tensor's memory as it lies. NumPy takes negative strides, unlike other consumers."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __dlpack__(self, **_: object) -> Any:
        return _core._to_capsule(self._x)


def to_numpy(x: Tensor, dtype: Any, copy: bool | None) -> Any:
    """`numpy.asarray(x)`. bfloat16 and FP8 need the package `ml_dtypes`."""
    import numpy as np

    if x.device.type != "cpu":
        raise TypeError(f'asarray: NumPy cannot read a tensor on {x.device}; use to_device("cpu")')
    if x.dtype.name in _dtypes.ML_DTYPES:
        bits = _core.bitcast(x, DType(f"uint{8 * x.dtype.itemsize}"))
        array = np.from_dlpack(_Loan(bits)).view(_dtypes.to_numpy(x.dtype.name))
    else:
        array = np.from_dlpack(_Loan(x))
    return np.asarray(array, dtype=dtype, copy=copy)


def _convert(
    x: Tensor, dtype: DType | None, device: Device | str | None, copy: bool | None
) -> Tensor:
    changes = dtype not in (None, x.dtype) or device not in (None, x.device)
    if copy is False and changes:
        raise ValueError("asarray: another dtype or device needs a copy")
    return x.astype(dtype or x.dtype, device=device) if changes or copy else x


def _from_numpy(obj: object) -> tuple[Tensor, bool]:
    import numpy as np

    if isinstance(obj, np.ma.MaskedArray):
        raise TypeError("asarray: a masked array would lose its mask; use its filled()")
    is_buffer = not hasattr(obj, "__array_interface__") and isinstance(obj, Buffer)
    array = np.asarray(memoryview(obj) if is_buffer else obj)  # type: ignore[arg-type]
    dtype = DType(array.dtype.name)
    is_shared = (
        array.flags.writeable
        and array.flags.aligned
        and array.dtype.isnative
        and all(stride % array.itemsize == 0 for stride in array.strides)
    )
    if not is_shared:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    strides = [stride // array.itemsize for stride in array.strides]
    address = array.__array_interface__["data"][0]
    return _core._from_address(address, array.shape, strides, dtype, array), is_shared


def _from_sequence(obj: object, dtype: DType | None, device: Device | str | None) -> Tensor:
    x = _core._from_lists(obj, dtype, device)
    if x is not None:
        return x
    if isinstance(obj, str) or not isinstance(obj, Sequence):
        raise TypeError(f"asarray: cannot make a tensor of a {type(obj).__name__}")
    if isinstance(obj, list | tuple):
        return _core.stack([asarray(item, dtype=dtype, device=device) for item in obj])
    return _from_sequence(list(obj), dtype, device)
