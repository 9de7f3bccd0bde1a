"""Numbers and lists that remember their type in a GGUF file, so that saving keeps it."""

from typing import Any

from plait._core import DType


class Int(int):
    dtype: DType


class Float(float):
    dtype: DType


class List(list[Any]):
    dtype: DType


def with_dtype(value: int | float | list[Any], dtype: DType) -> Int | Float | List:
    typed: Int | Float | List
    if isinstance(value, list):
        typed = List(value)
    else:
        typed = Int(value) if isinstance(value, int) else Float(value)
    typed.dtype = dtype
    return typed
