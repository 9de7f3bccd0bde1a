"""The `with` blocks, which are also decorators."""

import contextlib
import functools
import inspect
import os
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, Protocol, cast

from plait import _core


class _Closable(Protocol):
    def close(self) -> None: ...


type _Opener = Callable[[], contextlib.AbstractContextManager[object]]


@types.coroutine
def _in_steps(steps: Any, around_step: _Opener) -> Generator[Any, Any, Any]:
    """`yield from steps`, with a scope that is closed whenever they are suspended."""
    resume, given = steps.send, None
    while True:
        try:
            with around_step():
                item = resume(given)
        except StopIteration as stop:
            return stop.value
        try:
            resume, given = steps.send, (yield item)
        except GeneratorExit:
            with around_step():
                steps.close()
            raise
        except BaseException as error:
            resume, given = steps.throw, error
        del item


def _decorate(f: Callable[..., Any], around_all: _Opener, around_step: _Opener) -> Any:
    def function(*args: Any, **kwargs: Any) -> Any:
        with around_all(), around_step():
            return f(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with around_all():
            return (yield from _in_steps(f(*args, **kwargs), around_step))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with around_all():
            return await _in_steps(f(*args, **kwargs), around_step)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with around_all():
            items = f(*args, **kwargs)
            step = items.asend(None)
            while True:
                try:
                    item = await _in_steps(step, around_step)
                except StopAsyncIteration:
                    return
                try:
                    step = items.asend((yield item))
                except GeneratorExit:
                    await _in_steps(items.aclose(), around_step)
                    raise
                except BaseException as error:
                    step = items.athrow(error)

    if inspect.isgeneratorfunction(f):
        return generator
    if inspect.iscoroutinefunction(f):
        return coroutine
    return async_generator if inspect.isasyncgenfunction(f) else function


class Scope:
    """A `with` block, or a decorator of a function, a generator or a coroutine."""

    def __init__(
        self, text: str, start: Callable[[], _Closable], *, spans_pauses: bool = False
    ) -> None:
        self._text, self._start, self._spans_pauses = text, start, spans_pauses
        self._entered: list[_Closable] = []

    def __repr__(self) -> str:
        return self._text

    def __enter__(self) -> None:
        self._entered.append(self._start())

    def __exit__(self, *error: object) -> None:
        self._entered.pop().close()

    def __call__[F: Callable[..., Any]](self, f: F) -> F:
        scopes: list[_Opener] = [contextlib.nullcontext, lambda: contextlib.closing(self._start())]
        around_all, around_step = reversed(scopes) if self._spans_pauses else scopes
        return cast("F", functools.wraps(f)(_decorate(f, around_all, around_step)))


def no_grad() -> Scope:
    """A scope, or a decorator, in which this thread records nothing for differentiation.

    A decorated generator or coroutine is inside it only while it runs, so its caller still records.
    """
    return Scope("no_grad()", functools.partial(_core._GradMode, False))


def freeze_allocations(device: _core.Device | str | None = None) -> Scope:
    """A scope in which asking the system for memory on a device raises MemoryError.

    It holds for every thread. Cached memory still serves.
    """
    return Scope(
        f"freeze_allocations({device!r})", functools.partial(_core._FrozenAllocations, device)
    )


def profile(path: str | os.PathLike[str]) -> Scope:
    """A scope that times every kernel of every thread, and writes a trace that Perfetto opens.

    Meanwhile compiled functions and graphs launch their kernels one by one. Raises OSError if the
    file cannot be written, and ValueError inside another profile.
    """
    return Scope(f"profile({path!r})", functools.partial(_core._Profile, path), spans_pauses=True)
