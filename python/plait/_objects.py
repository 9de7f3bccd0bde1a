"""How the extension's classes print and pickle."""

import copyreg
from typing import Any

from plait import _core
from plait._core import Device, Tensor, _distributed, _sparse, _sparse_linalg, decompose
from plait._core.random import Generator

# What each class's `repr` shows.
_FIELDS: dict[type, str] = {
    _core.FloatInfo: "dtype bits eps min max smallest_normal",
    _core.IntegerInfo: "dtype bits min max",
    _core.DeviceInfo: "name capability free_memory total_memory",
    _core.MemoryStats: """
        live_bytes peak_bytes cached_bytes total_bytes allocations live_allocations
    """,
    _core.Stream: "device native_handle",
    _core.Event: "",
    _core.Hook: "",
    _core.BitField: "byte bits run shift first count",
    _core.BlockNumbers: "fields encoding offset",
    _core.BlockLayout: "codes scale minimum group group_scales group_minimums minimum_rule table",
    Generator: "engine",
    _sparse_linalg.Inverse: "shape nnz",
    _sparse_linalg.SparseQR: "shape nnz rank",
    _sparse_linalg.LinearOperator: "shape",
    decompose.Tucker: "core factors",
    decompose.CP: "weights factors",
    decompose.TensorTrain: "cores",
    _distributed.Pending: "",
    _distributed.Mesh: "data tensor pipeline expert",
    _distributed._DataParallel: "",
}


def _brief(value: object) -> str:
    if isinstance(value, Tensor):
        return f"<{value.dtype} {list(value.shape)} on {value.device}>"
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    return repr(str(value) if isinstance(value, Device) else value)


def _repr_of(self: object) -> str:
    names = next(_FIELDS[kind] for kind in type(self).__mro__ if kind in _FIELDS).split()
    fields = (f"{name}={_brief(getattr(self, name))}" for name in names)
    return f"{type(self).__name__}({', '.join(fields)})"


def _reduce_fields(self: object) -> tuple[Any, ...]:
    """For a class whose constructor takes just what its `repr` shows."""
    return type(self), tuple(getattr(self, name) for name in _FIELDS[type(self)].split())


def _reduce_generator(self: Generator) -> tuple[Any, ...]:
    return Generator, (0, self.engine), (None, {"state": self.state})


def _reduce_sparse(a: _sparse.SparseMatrix) -> tuple[Any, ...]:
    places = (a.rows, a.cols) if a.format == "coo" else (a.indices, a.indptr)
    return getattr(_sparse, a.format), (a.values, *places, a.shape)


def _reduce_sparse24(w: _sparse.Sparse24) -> tuple[Any, ...]:
    return _sparse.Sparse24, (w.values, w.metadata, w.shape)


for _kind in _FIELDS:
    _kind.__repr__ = _repr_of  # type: ignore[assignment]
for _kind in (decompose.Tucker, decompose.CP, decompose.TensorTrain):
    copyreg.pickle(_kind, _reduce_fields)
for _kind in (_core.BitField, _core.BlockNumbers, _core.BlockLayout):
    copyreg.pickle(_kind, _reduce_fields)
copyreg.pickle(Generator, _reduce_generator)
copyreg.pickle(_sparse.SparseMatrix, _reduce_sparse)
copyreg.pickle(_sparse.Sparse24, _reduce_sparse24)
# Functions pickle by name, as Python's do. Under `NB_DOMAIN` no other extension shares their type.
copyreg.pickle(type(_core.exp), lambda function: function.__name__)
