"""`vmap`, over nested containers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from plait import _core
from plait._core import Tensor
from plait._core._sparse import SparseMatrix
from plait._traced import tracing
from plait._tree import (
    Structure,
    constants_of,
    count_tensors,
    flatten,
    flatten_result,
    holds_tensors,
    parts_under,
    unflatten,
)


def _parts(axes: Any, structure: Structure, option: str) -> list[tuple[int | None, Structure]]:
    """Each axis, with the part of the tree that it is for."""
    parts = list(parts_under(axes, structure))
    for axis, _ in parts:
        if axis is not None and type(axis) is not int:
            raise ValueError(
                f"vmap: {option} has {axis!r}, which is no axis, None, or container like the one "
                "in its place"
            )
    return parts


def _for_each_tensor(parts: list[tuple[int | None, Structure]]) -> list[int | None]:
    return [axis for axis, part in parts for _ in range(count_tensors(part))]


def _require_mappable(structure: Structure) -> None:
    """Refuses the leaves that a caller could expect to be mapped, and that would not be."""
    for leaf in constants_of(structure, with_matrices=True):
        if isinstance(leaf, SparseMatrix):
            remedy = "map over its values and use with_values"
        elif hasattr(leaf, "__array__") and getattr(leaf, "ndim", 0) != 0:
            remedy = "make it a tensor with asarray"
        elif holds_tensors(leaf):
            remedy = "use register_tree"
        else:
            continue
        raise TypeError(
            f"vmap: cannot map over a {type(leaf).__name__}; {remedy}, or give it the axis None"
        )


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f`, which is written for one example, as a function of many.

    `in_axes` is the axis along which the examples lie: one for all the arguments, or a sequence
    with an entry for each. An entry is an axis, None for what the examples share, or a container of
    entries like the argument. Keywords are mapped along axis 0. `out_axes` is such an entry for the
    result. Each call traces `f` once, and random draws differ between the examples.

    A call raises ValueError if the mapped axes differ in size, or if `f` reads a value, makes a
    shape from values, uses a `grad`, or writes an example's values to a tensor that they share.
    """

    @functools.wraps(f)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        axes = in_axes if isinstance(in_axes, list | tuple) else [in_axes] * len(args)
        if len(axes) != len(args):
            raise ValueError(f"vmap: in_axes has {len(axes)} entries for {len(args)} arguments")
        # A shared argument is passed as it is.
        own = [None if axis is None else x for x, axis in zip(args, axes, strict=True)]
        tensors, arguments = flatten((own, kwargs))
        parts = _parts((axes, 0), arguments, "in_axes")
        for axis, part in parts:
            if axis is not None:
                _require_mappable(part)
        results: Structure = None

        def run(example: Sequence[Tensor]) -> tuple[list[Tensor], list[int | None]]:
            nonlocal results
            own, keywords = unflatten(arguments, example)
            given = [x if axis is None else y for x, y, axis in zip(args, own, axes, strict=True)]
            with tracing(lambda _: None):
                outputs, results = flatten_result(f(*given, **keywords), arguments)
            return outputs, _for_each_tensor(_parts(out_axes, results, "out_axes"))

        outputs = _core._vmap(run, tensors, _for_each_tensor(parts))
        return unflatten(results, outputs)

    return mapped
