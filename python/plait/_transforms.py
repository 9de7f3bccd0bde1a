"""Transforms of functions whose arguments and results are nested lists, tuples and dicts."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from plait import _core
from plait._core import Tensor
from plait._tree import Structure, flatten, flatten_like, unflatten

_MOST_FUSED_SIGNATURES = 64


@contextlib.contextmanager
def no_grad() -> Iterator[None]:
    """A scope, or a decorator, in which this thread records nothing for differentiation."""
    mode = _core._GradMode(False)
    try:
        yield
    finally:
        mode.close()


class _FlatFunction:
    """`f` over flat lists of tensors. It remembers how its results were nested."""

    def __init__(self, f: Callable[..., Any], arguments: Structure) -> None:
        self._f = f
        self._arguments = arguments
        self.results: Structure = None

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        args, kwargs = unflatten(self._arguments, tensors)
        outputs, self.results = flatten(self._f(*args, **kwargs))
        return outputs


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Reverse mode: `f(*primals)` and its pullback.

    The pullback maps cotangents, nested as the result is, to a tuple with the gradient of each
    primal. Raises TypeError for a primal that is not floating or complex.
    """
    tensors, arguments = flatten((primals, {}))
    flat = _FlatFunction(f, arguments)
    outputs, flat_pullback = _core._vjp(flat, tensors)

    def pullback(cotangents: Any) -> tuple[Any, ...]:
        gradients = flat_pullback(flatten_like(cotangents, flat.results, "vjp"))
        return tuple(unflatten(arguments, gradients)[0])

    return unflatten(flat.results, outputs), pullback


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Forward mode: `f(*primals)` and its derivative along `tangents`.

    Raises ValueError if the tangents do not match the primals.
    """
    if isinstance(primals, Tensor):
        primals, tangents = [primals], [tangents]
    tensors, arguments = flatten((primals, {}))
    flat = _FlatFunction(f, arguments)
    outputs, derivatives = _core._jvp(flat, tensors, flatten_like((tangents, {}), arguments, "jvp"))
    return unflatten(flat.results, outputs), unflatten(flat.results, derivatives)


def fuse[**P, R](f: Callable[P, R]) -> Callable[P, R]:
    """An element-wise function as one kernel, its gradient as another.

    It is traced once for each combination of its tensors' shapes, dtypes and device and the values
    of its other arguments. Tensors that it captures are read at each call and receive gradients.
    A call raises ValueError if the function does anything that is not element-wise.
    """

    @functools.lru_cache(_MOST_FUSED_SIGNATURES)
    def specialize(arguments: Structure, _specs: object) -> tuple[_FlatFunction, _core._Fused]:
        flat = _FlatFunction(f, arguments)
        # Python's collector cannot see a reference from C++, so that one must not form a cycle.
        return flat, _core._Fused(weakref.proxy(flat))

    @functools.wraps(f)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R:
        tensors, arguments = flatten((args, kwargs))
        flat, kernel = specialize(arguments, tuple((x.shape, x.dtype) for x in tensors))
        outputs = kernel(tensors)
        result: R = unflatten(flat.results, outputs)
        return result

    return fused
