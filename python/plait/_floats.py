"""The float arguments of a compiled function, while it is traced.

A `Float` acts as the float that it stands for. Its arithmetic and its meetings with tensors are
replayed with each call's value. A comparison ties the trace to its outcome, and any other use to
the value.
"""

import math
import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any

from plait import _core
from plait._core import Tensor
from plait._core._sparse import SparseMatrix
from plait._tree import Flattener, ResultFlattener, Structure

_combine: Callable[[str, Any, Any], _core._Float] = _core._combine_floats


def _is_float_kind(kind: type) -> bool:
    return kind is float or kind is getattr(sys.modules.get("numpy"), "float64", None)


def plain(x: Any) -> Any:
    """x, or the float that it stands for."""
    return x._kind(x._read()) if type(x) is Float else x


def _by_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*map(plain, arguments))


def _combined(name: str, a: Any, b: Any) -> Any:
    """`operator.name(a, b)`, one of which is a `Float`."""
    own, other = (a, b) if type(a) is Float else (b, a)
    if isinstance(other, Tensor | SparseMatrix):
        return NotImplemented
    other_kind = other._kind if type(other) is Float else type(other)
    if _is_float_kind(other_kind) or (other_kind in (int, bool) and abs(other) <= 2**53):
        kind = other_kind if own._kind is float and _is_float_kind(other_kind) else own._kind
        if name in _ARITHMETIC:
            result = Float(_combine(name, a, b), kind, own._made)
            # Where these are not finite, Python may raise or give a complex number.
            if name not in ("truediv", "pow") or _is_finite(result):
                return result
        elif name in _COMPARISONS and kind is float:
            return bool(_combine(name, a, b)._read())
    return getattr(operator, name)(plain(a), plain(b))


def _is_finite(x: "Float") -> bool:
    return bool(_combine("lt", _combine("abs", x, 0), math.inf)._read())


class Float(_core._Float):
    """It is no subclass of `float`, since `math.sin` and its like would read one unnoticed."""

    def __init__(self, value: _core._Float, kind: type, made: list[weakref.ref["Float"]]) -> None:
        _core._Float.__init__(self, value)
        self._kind, self._made = kind, made
        made.append(weakref.ref(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._kind, name):
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        return getattr(plain(self), name)

    def __bool__(self) -> bool:
        return bool(_combined("ne", self, 0))

    def __pos__(self) -> "Float":
        return self

    def __neg__(self) -> "Float":
        return Float(_combine("neg", self, 0), self._kind, self._made)

    def __abs__(self) -> "Float":
        return Float(_combine("abs", self, 0), self._kind, self._made)

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return self._kind, (self._read(),)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return sys.modules["numpy"].array(plain(self), *args, **kwargs)

    # As an array it would not take the other operand's dtype, as a float does.
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), inputs, kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        function = getattr(function, "_implementation", function)
        return function(*map(plain, args), **{name: plain(x) for name, x in kwargs.items()})


_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")


def _define_operator(name: str) -> None:
    setattr(Float, f"__{name}__", lambda self, other: _combined(name, self, other))
    if name not in _COMPARISONS:
        setattr(Float, f"__r{name}__", lambda self, other: _combined(name, other, self))


for _name in (*_ARITHMETIC, *_COMPARISONS, "floordiv", "mod"):
    _define_operator(_name)
_READERS: list[Any] = [float, int, complex, hash, repr, str, format, round, divmod]
for _reader in (*_READERS, math.trunc, math.floor, math.ceil):
    setattr(Float, f"__{_reader.__name__}__", _by_value(_reader))


class ArgumentFlattener(Flattener):
    """Also collects floats among the tensors, and notes the position and the type of each."""

    def __init__(self) -> None:
        super().__init__()
        self.floats: list[tuple[int, type]] = []

    def describe_other(self, node: Any, kind: type) -> Structure:
        if kind is not Float and not _is_float_kind(kind):
            return super().describe_other(node, kind)
        self.floats.append((len(self.tensors), node.__class__))
        self.tensors.append(node)
        return None


class PlainResultFlattener(ResultFlattener):
    """Gives the caller real floats."""

    def describe_other(self, node: Any, kind: type) -> Structure:
        return super().describe_other(plain(node), node.__class__ if kind is Float else kind)
