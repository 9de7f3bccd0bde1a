"""The warning that a compiled function is traced again and again."""

import contextlib
import inspect
import os
import reprlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from plait._core import Tensor
from plait._floats import ArgumentFlattener
from plait._tree import Structure, constants_of


class _Argument(NamedTuple):
    """What a trace may depend on, without the tensors themselves."""

    structure: Structure
    tensors: list[str]
    floats: list[float]


def _summary(tree: object) -> _Argument:
    found = ArgumentFlattener()
    structure = found.describe(tree)
    tensors = [
        f"{x.dtype} {list(x.shape)} on {x.device}"
        + ("" if x.is_contiguous else f" with strides {list(x.strides)}")
        + (" with a gradient" if x.requires_grad else "")
        for x in found.tensors
        if isinstance(x, Tensor)
    ]
    return _Argument(structure, tensors, [float(found.tensors[at]) for at, _ in found.floats])


def _change(then: _Argument | None, now: _Argument | None) -> str | None:
    if then is None or now is None:
        return "was added or left out"
    if then.structure != now.structure or len(then.tensors) != len(now.tensors):
        for old, new in zip(*map(constants_of, (then.structure, now.structure)), strict=False):
            if old is not new and (type(old) is not type(new) or repr(old) != repr(new)):
                return f"changed from {reprlib.repr(old)} to {reprlib.repr(new)}"
        return "changed its type or its nesting"
    pairs = zip(then.tensors, now.tensors, strict=True)
    return next((f"changed from {old} to {new}" for old, new in pairs if old != new), None)


class RetraceCounter:
    """Warns at the first trace past `limit`, with what changed since the trace before."""

    def __init__(self, f: Callable[..., Any], limit: int) -> None:
        self._f, self._limit, self._count = f, limit, 0
        self._latest: dict[int | str, _Argument] = {}

    def count(self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str | None) -> None:
        """`reason` is the latest change of state that made a trace necessary."""
        self._count += 1
        if not self._limit <= self._count <= self._limit + 1:
            return
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        now = {key: _summary(tree) for key, tree in given}
        if self._count == self._limit:
            self._latest = now
            return
        then, self._latest = self._latest, {}
        name = getattr(self._f, "__name__", type(self._f).__name__)
        warnings.warn(
            f"compile: {name} has been traced {self._count} times, last since "
            f"{self._cause(then, now, reason)}; keep to fewer signatures, or raise max_signatures",
            RuntimeWarning,
            skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",),
        )

    def _cause(
        self, then: dict[int | str, _Argument], now: dict[int | str, _Argument], reason: str | None
    ) -> str:
        for key in now | then:
            if change := _change(then.get(key), now.get(key)):
                return f"{self._name_of(key)} {change}"
        if reason is not None:
            return reason
        for key, argument in now.items():
            for old, new in zip(then[key].floats, argument.floats, strict=False):
                if old != new:
                    return f"{self._name_of(key)}, whose value is read, changed from {old} to {new}"
        return "state outside its arguments changed, which explain() may name"

    def _name_of(self, key: int | str) -> str:
        with contextlib.suppress(TypeError, ValueError, IndexError):
            if isinstance(key, int):
                parameter = list(inspect.signature(self._f).parameters.values())[key]
                if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                    return f"argument {parameter.name!r}"
        return f"argument {key!r}"
