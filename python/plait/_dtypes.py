"""Other libraries' dtypes, and Python's types, by the names that Plait knows."""

import sys
from typing import Any

_BUILT_IN: dict[type, str] = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


def name_of(dtype: Any) -> str | None:
    """The name in a dtype of NumPy, JAX or PyTorch, or None for anything else."""
    numpy = sys.modules.get("numpy")
    if isinstance(dtype, type):
        if dtype in _BUILT_IN:
            return _BUILT_IN[dtype]
        is_numpy = numpy is not None and issubclass(dtype, numpy.generic)
        dtype = numpy.dtype(dtype) if numpy and is_numpy else getattr(dtype, "dtype", None)
    if numpy is not None and isinstance(dtype, numpy.dtype):
        return str(dtype.name)
    is_torch = (type(dtype).__module__, type(dtype).__name__) == ("torch", "dtype")
    return str(dtype).removeprefix("torch.") if is_torch else None


def to_numpy(name: str) -> Any:
    """NumPy's dtype of this name. bfloat16 and FP8 need the package `ml_dtypes`."""
    import numpy as np

    if name not in ML_DTYPES:
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))
