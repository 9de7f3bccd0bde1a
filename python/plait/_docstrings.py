"""Gives classes that are written in Python the comments of their C++ namesakes."""

import types
from collections.abc import Callable

from plait import _core


def documented[T](area: types.ModuleType, name: str = "") -> Callable[[type[T]], type[T]]:
    """Fills the docstrings that a class and its methods lack. `name` is the class's in C++."""

    def fill(kind: type[T]) -> type[T]:
        own = types.SimpleNamespace(__name__=name or kind.__name__)
        kind.__doc__ = kind.__doc__ or _core._docstring(area, own.__name__)
        for key, member in vars(kind).items():
            if isinstance(member, types.FunctionType) and not member.__doc__:
                member.__doc__ = _core._docstring(own, own.__name__ if key == "__init__" else key)
        return kind

    return fill
