"""Compiled functions and graphs, over nested containers."""

import contextlib
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from plait import _core
from plait._holders import MISSING
from plait._reach import Reach
from plait._traced import Traced, is_tracing, tracing


class Compiled[**P, R]:
    """What `compile` returns."""

    def __init__(self, f: Callable[P, R], max_signatures: int = 16) -> None:
        if not callable(f):
            raise TypeError(f"compile: f must be callable, not {type(f).__name__}")
        functools.update_wrapper(self, f, updated=())
        self._max_signatures = max_signatures
        self._traces = _core._Traces(max_signatures, warns=False)
        kind = functools.partial(_core._Compiled, self._traces)
        self._traced = Traced(kind, f, "compile", max_signatures)

    def __repr__(self) -> str:
        return f"compile({getattr(self, '__qualname__', None) or repr(self._traced.f)})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Without its traces. A decorated function has taken its original's name."""
        name = getattr(self, "__qualname__", "")
        with contextlib.suppress(AttributeError):
            if operator.attrgetter(name)(sys.modules.get(self.__module__)) is self:
                return name
        return Compiled, (self._traced.f, self._max_signatures)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # Called from a function that is being traced, this one becomes part of that trace.
        result: R = self._traced.f(*args, **kwargs) if is_tracing() else self._traced(args, kwargs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def explain(self) -> str:
        """The kernels of the latest call, with the functions fused into each, and its memory.

        If a change of state made it trace again, the last line names that.
        """
        reason = self._traced.reason
        return self._traces.explain() + (f"last traced again since {reason}\n" if reason else "")


def compile[**P, R](f: Callable[P, R], max_signatures: int = 16) -> Compiled[P, R]:
    """`f` traced once for each signature, fused, given its memory, and then replayed.

    The signature is the tensors' shapes, strides, dtypes, devices and aliasing, the gradient mode,
    the other arguments, and the state that `f` reaches through variables, attributes and
    containers. Backward passes, optimizer steps, writes, random draws and stores of tensors are
    replayed. Prints, and counters that `f` never reads, act only while tracing. A call raises
    ValueError if `f` reads a value, or makes a tensor whose shape depends on values.

    A float argument that only meets tensors causes no new trace. The latest `max_signatures` traces
    are kept and share their memory; the first trace past that many gives a RuntimeWarning.
    """
    return Compiled(f, max_signatures)


class Graph[R]:
    """What `capture` returns. Each replay writes to the tensors in `result`."""

    def __init__(self, graph: _core._Graph, result: R) -> None:
        self._graph = graph
        self.result = result

    def __repr__(self) -> str:
        return f"Graph({self.explain().partition(';')[0]})"

    def replay(self) -> None:
        """Does the work again, on the same tensors."""
        self._graph.replay()

    def explain(self) -> str:
        """The kernels, with the functions fused into each, and their memory."""
        return self._graph.explain()


def _refuse_changed_state(reach: Reach) -> None:
    """A replay would start from the old value again. Setting up what was None is harmless."""
    names = [stream.name for stream in reach.streams if not stream.holds()]
    for holder, _, old in reach.changes():
        names += [
            reach.name_of(holder, key)
            for key, value in old.items()
            if (id(holder), key) in reach.read_slots and value is not None and value is not MISSING
        ]
    if names:
        raise ValueError(
            f"capture: the function changes {names[0]}, which a replay cannot; keep state in "
            "tensors and write to them in place, or use compile"
        )


def capture[R](f: Callable[[], R]) -> Graph[R]:
    """Runs `f` once, and returns its work for replay.

    Random draws, learning rates and step counts go on from replay to replay. Raises as a compiled
    function does, or if `f` rebinds state that it reads, and then none of the work is done.
    """
    results: list[R] = []
    reach = Reach((), getattr(f, "__module__", None))
    reach.add(f)

    def run() -> None:
        with tracing(lambda _: None):
            results.append(f())
        _refuse_changed_state(reach)

    try:
        graph = _core._capture(run)
    except BaseException:
        reach.undo()
        raise
    return Graph(graph, results[0])
