"""Loops and branches over nested containers."""

from collections.abc import Callable, Sequence
from typing import Any

from plait import _core
from plait._core import Tensor
from plait._interop import asarray
from plait._standard import isdtype, result_type
from plait._tree import Structure, flatten, flatten_result, paths_under, unflatten

_NUMBER = (bool, int, float, complex)


def _flatten_values(tree: Any, beside: Sequence[Tensor]) -> tuple[list[Tensor], Structure]:
    """Flattens a tree whose numbers and arrays become tensors, on the device of those `beside`.

    A float takes the dtype of the first floating one.
    """
    device = beside[0].device if beside else None
    floating = next((x.dtype for x in beside if isdtype(x.dtype, "real floating")), None)

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, _NUMBER):
            dtype = floating if isinstance(leaf, float) else None
            return _core.full((), leaf, dtype=dtype, device=device)
        return asarray(leaf, device=device) if hasattr(leaf, "__array__") else leaf

    tensors, structure = flatten_result(tree)
    return flatten(unflatten(structure, tensors, for_constant=convert))


class _Model:
    """A tree that later ones must match, in their nesting, shapes, dtypes and constants."""

    def __init__(self, tree: Any, beside: Sequence[Tensor], complaint: str) -> None:
        """`complaint` has fields for the `path` to a part, and for it `before` and `after`."""
        self.tensors, self.structure = _flatten_values(tree, beside)
        self._complaint = complaint

    def flatten(self, tree: Any) -> list[Tensor]:
        found: list[Tensor] = []
        for path, node, part in paths_under(tree, self.structure):
            models = self.tensors[len(found) :]
            is_number = part is None and isinstance(node, _NUMBER)
            if is_number and result_type(models[0], node) == models[0].dtype:
                found.append(_core.full((), node, dtype=models[0].dtype, device=models[0].device))
                tensors, structure = found[-1:], part
            else:
                tensors, structure = flatten(node)
                found += tensors
            if structure != part or any(map(_differ, tensors, models)):
                before, after = _describe(unflatten(part, models)), _describe(node)
                raise ValueError(self._complaint.format(path=path, before=before, after=after))
        return found


def _differ(x: Tensor, y: Tensor) -> bool:
    return x.shape != y.shape or x.dtype != y.dtype


def _describe(node: Any) -> str:
    if isinstance(node, Tensor):
        return f"{node.dtype} {node.shape}"
    if isinstance(node, dict):
        return f"a {type(node).__name__} of {list(node)}"
    if isinstance(node, list | tuple):
        return f"a {type(node).__name__} of {len(node)}"
    return (
        repr(node)
        if node is None or isinstance(node, (str, *_NUMBER))
        else f"a {type(node).__name__}"
    )


def _carry_model(init: Any, beside: Sequence[Tensor], function: str) -> _Model:
    complaint = function + ": carry{path} is {before} before a step, but {after} after it"
    return _Model(init, beside, complaint)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each x along the first axis of `xs`, or `length` times.

    Returns the last carry, and the ys stacked in the order of `xs`. All may be nested, and their
    numbers become tensors. `f` is traced once, so it cannot read values, and may write only to the
    carry. For the gradient, `checkpoint` keeps the carry about 2 √length times and not at each
    step. Raises ValueError if the lengths disagree, or if a step changes a shape, a dtype or the
    nesting of the carry.
    """
    beside = flatten((init, xs))[0]
    carry = _carry_model(init, beside, "scan")
    sliced, x_structure = _flatten_values(xs, beside)
    y_structure: Structure = None

    def step(tensors: Sequence[Tensor], x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        nonlocal y_structure
        result = f(unflatten(carry.structure, tensors), unflatten(x_structure, x))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"scan: the function returned {_describe(result)}, not (carry, y)")
        ys, y_structure = _flatten_values(result[1], [*tensors, *x])
        return carry.flatten(result[0]), ys

    last, ys = _core._scan(step, carry.tensors, sliced, length, reverse, checkpoint)
    return unflatten(carry.structure, last), unflatten(y_structure, ys)


def while_loop(cond: Callable[[Any], Tensor | bool], body: Callable[[Any], Any], init: Any) -> Any:
    """Runs `carry = body(carry)` for as long as `cond(carry)` is true, and returns the carry.

    Both are traced once, as `scan`'s function is. It differentiates in forward mode only. Raises
    ValueError unless `cond` returns one bool, or if a step changes a shape, a dtype or the nesting
    of the carry.
    """
    carry = _carry_model(init, flatten(init)[0], "while_loop")

    def test(tensors: Sequence[Tensor]) -> Tensor:
        flag = cond(unflatten(carry.structure, tensors))
        if isinstance(flag, bool):
            return _core.full((), flag, device=tensors[0].device if tensors else None)
        if not isinstance(flag, Tensor):
            raise TypeError(f"while_loop: the condition is {_describe(flag)}, not a tensor")
        return flag

    def step(tensors: Sequence[Tensor]) -> list[Tensor]:
        return carry.flatten(body(unflatten(carry.structure, tensors)))

    return unflatten(carry.structure, _core._while_loop(test, step, carry.tensors))


def cond(
    predicate: Tensor | bool,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    *operands: Any,
) -> Any:
    """`if_true(*operands)` or `if_false(*operands)`, as a tensor of one bool decides.

    Both are traced, but neither an error nor a NaN of the other reaches the results or their
    derivatives. Raises ValueError unless their results have the same nesting, shapes and dtypes.
    """
    if not isinstance(predicate, Tensor):
        return (if_true if predicate else if_false)(*operands)
    given, arguments = flatten(operands)
    models: list[_Model] = []

    def first(tensors: Sequence[Tensor]) -> list[Tensor]:
        complaint = "cond: result{path} is {before} from if_true, but {after} from if_false"
        models.append(
            _Model(if_true(*unflatten(arguments, tensors)), [predicate, *given], complaint)
        )
        return models[0].tensors

    def second(tensors: Sequence[Tensor]) -> list[Tensor]:
        return models[0].flatten(if_false(*unflatten(arguments, tensors)))

    results = _core._cond(predicate, first, second, given)
    return unflatten(models[0].structure, results)
