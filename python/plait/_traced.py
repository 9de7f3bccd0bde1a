"""What `compile` and `fuse` share: a function of nested arguments, traced in C++ on flat lists."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from plait._core import Tensor, _Compiled, _Fused, _TraceTag
from plait._tree import Structure, flatten, unflatten


class Traced[Flat: (_Compiled, _Fused)]:
    """`f` for one nesting of its arguments.

    C++ keeps a trace for each signature, and each trace may nest its results differently. So a
    trace gets a tag, which its replays return, and its nesting is kept here for as long as C++
    keeps the tag. `check` may refuse a nesting by raising.
    """

    def __init__(
        self,
        kind: type[Flat],
        f: Callable[..., Any],
        arguments: Structure,
        check: Callable[[Structure], None] | None = None,
    ) -> None:
        nestings: weakref.WeakKeyDictionary[_TraceTag, Structure] = weakref.WeakKeyDictionary()

        def trace(tensors: Sequence[Tensor]) -> tuple[list[Tensor], _TraceTag]:
            args, kwargs = unflatten(arguments, tensors)
            outputs, nesting = flatten(f(*args, **kwargs))
            if check is not None:
                check(nesting)
            tag = _TraceTag()
            nestings[tag] = nesting
            return outputs, tag

        self._trace, self._nestings = trace, nestings
        # Python's collector cannot see references from C++, so none may be part of a cycle. That is
        # why C++ holds the function weakly, and a tag in place of the nesting itself.
        self.flat: Flat = kind(weakref.proxy(trace))

    def call(self, tensors: Sequence[Tensor]) -> Any:
        outputs, tag = self.flat(tensors)
        return unflatten(self._nestings[tag], outputs)
