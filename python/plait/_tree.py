"""Nested lists, tuples and dicts as a list of tensors and a hashable description of the rest.

A sparse matrix counts as the tensor of its values.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from plait._core import Tensor, broadcast_to, empty
from plait._core._sparse import SparseMatrix


class _Container(NamedTuple):
    kind: type
    keys: tuple[Hashable, ...]
    items: tuple["Structure", ...]


class _Constant(NamedTuple):
    value: Any
    # Tells 1 from 1.0 and 0.0 from -0.0, which are equal.
    spelling: str | None


class _Pattern:
    def __init__(self, matrix: SparseMatrix) -> None:
        # A broadcast scalar stands in for the values, so that they are not kept alive.
        nothing = empty((), device=matrix.device)
        self.matrix = matrix.with_values(broadcast_to(nothing, matrix.nnz))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Pattern)
            and self.matrix.shares_pattern_with(other.matrix)
            and self.matrix.format == other.matrix.format
        )

    def __hash__(self) -> int:
        return self.matrix.nnz


# None stands for a tensor.
type Structure = _Container | _Constant | _Pattern | None


def flatten(tree: object) -> tuple[list[Tensor], Structure]:
    tensors: list[Tensor] = []
    return tensors, _describe(tree, tensors)


def _describe(node: object, tensors: list[Tensor]) -> Structure:
    if isinstance(node, Tensor):
        tensors.append(node)
        return None
    if isinstance(node, SparseMatrix):
        tensors.append(node.values)
        return _Pattern(node)
    if isinstance(node, dict):
        return _Container(dict, tuple(node), tuple(_describe(x, tensors) for x in node.values()))
    if isinstance(node, list | tuple):
        return _Container(type(node), (), tuple(_describe(x, tensors) for x in node))
    return _Constant(node, repr(node) if isinstance(node, int | float | complex) else None)


def flatten_like(tree: Any, structure: Structure, function: str) -> list[Tensor]:
    """The tensors of `tree` at the places where `structure` has them."""
    if isinstance(structure, _Constant):
        return []
    if structure is None and isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, SparseMatrix) and structure == _Pattern(tree):
        return [tree.values]
    if (
        isinstance(structure, _Container)
        and isinstance(tree, dict if structure.kind is dict else list | tuple)
        and len(tree) == len(structure.items)
    ):
        items = [tree.get(key) for key in structure.keys] if isinstance(tree, dict) else tree
        pairs = zip(items, structure.items, strict=True)
        return [x for item, part in pairs for x in flatten_like(item, part, function)]
    raise ValueError(f"{function}: the (co)tangents are not nested as their tensors are")


def unflatten(structure: Structure, tensors: Iterable[Tensor]) -> Any:
    return _build(structure, iter(tensors))


def _build(structure: Structure, tensors: Iterator[Tensor]) -> Any:
    if structure is None:
        return next(tensors)
    if isinstance(structure, _Constant):
        return structure.value
    if isinstance(structure, _Pattern):
        values = next(tensors)
        # A part of a Jacobian has more than a value for each entry, and stays as it is.
        fits = isinstance(values, Tensor) and values.shape == (structure.matrix.nnz,)
        return structure.matrix.with_values(values) if fits else values
    items = [_build(item, tensors) for item in structure.items]
    if structure.kind is dict:
        return dict(zip(structure.keys, items, strict=True))
    return structure.kind(*items) if hasattr(structure.kind, "_fields") else structure.kind(items)
