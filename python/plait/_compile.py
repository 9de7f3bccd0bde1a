"""Compiled functions and graphs, over nested lists, tuples and dicts."""

import functools
import types
from collections.abc import Callable
from typing import Any

from plait import _core
from plait._traced import Traced
from plait._tree import Structure, flatten

_MOST_NESTINGS = 16


def _require_hashable(structure: Structure, what: str) -> None:
    try:
        hash(structure)
    except TypeError as error:
        raise TypeError(f"compile: {what} must be tensors or hashable: {error}") from None


class Compiled[**P, R]:
    """What `compile` returns."""

    def __init__(self, f: Callable[P, R]) -> None:
        @functools.lru_cache(_MOST_NESTINGS)
        def specialize(arguments: Structure) -> Traced[_core._Compiled]:
            check = functools.partial(_require_hashable, what="results")
            return Traced(_core._Compiled, f, arguments, check)

        functools.update_wrapper(self, f, updated=())
        self._specialize = specialize
        self._latest: _core._Compiled | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        tensors, arguments = flatten((args, kwargs))
        _require_hashable(arguments, "arguments")
        traced = self._specialize(arguments)
        self._latest = traced.flat
        result: R = traced.call(tensors)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def explain(self) -> str:
        """The kernels of the latest call, with the functions fused into each, and its memory."""
        return "not called yet\n" if self._latest is None else self._latest.explain()


def compile[**P, R](f: Callable[P, R]) -> Compiled[P, R]:
    """`f` traced once for each signature, fused, given its memory, and then replayed.

    The signature is the tensors' shapes, strides, dtypes, devices and aliasing, the gradient mode,
    and the other arguments. Backward passes, optimizer steps, writes and random draws are replayed.
    Captured tensors, learning rates and generators are read at each call; other host state is fixed
    at tracing, and host side effects happen only then. A call raises ValueError if `f` reads a
    value, or makes a tensor whose shape depends on values.
    """
    return Compiled(f)


class Graph[R]:
    """What `capture` returns. Each replay writes to the tensors in `result`."""

    def __init__(self, graph: _core._Graph, result: R) -> None:
        self._graph = graph
        self.result = result

    def replay(self) -> None:
        """Does the work again, on the same tensors."""
        self._graph.replay()

    def explain(self) -> str:
        """The kernels, with the functions fused into each, and their memory."""
        return self._graph.explain()


def capture[R](f: Callable[[], R]) -> Graph[R]:
    """Runs `f` once, and returns its work for replay.

    Random draws, learning rates and step counts go on from replay to replay. Raises as a compiled
    function does, and then none of the work is done.
    """
    results: list[R] = []
    graph = _core._capture(lambda: results.append(f()))
    return Graph(graph, results[0])
