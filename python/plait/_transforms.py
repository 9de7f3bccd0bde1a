"""Transforms of functions whose arguments and results are nested containers."""

import functools
import itertools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

from plait import _core
from plait._core import Tensor
from plait._holders import MISSING
from plait._reach import Reach, Slot, holding
from plait._traced import Traced
from plait._tree import (
    Structure,
    constants_of,
    flatten,
    flatten_like,
    flatten_result,
    flatten_varying,
    holds_tensors,
    unflatten,
)

type _Pullback = Callable[[Any], tuple[Any, ...]]


def _require_tensors(structure: Structure, function: str) -> None:
    """Refuses the leaves that a caller could expect a derivative by, and would not get one."""
    for leaf in constants_of(structure):
        is_inexact = isinstance(leaf, numbers.Complex) and not isinstance(leaf, numbers.Integral)
        if is_inexact or (hasattr(leaf, "__array__") and getattr(leaf, "ndim", 0) != 0):
            remedy = "make it a tensor with asarray"
        elif holds_tensors(leaf):
            remedy = "put its tensors in a dict or a dataclass, or use register_tree"
        else:
            continue
        raise TypeError(
            f"{function}: cannot differentiate by a {type(leaf).__name__}; {remedy}, or pass it "
            "apart from the arguments that vary"
        )


def _gradients(structure: Structure, tensors: Sequence[Any]) -> Any:
    """Derivatives nested as the arguments are, with None for each leaf that is no tensor."""
    return unflatten(structure, tensors, for_constant=lambda _: None)


def _derivatives(structure: Structure, tensors: Sequence[Any]) -> Any:
    """Derivatives nested as the results are. That of a number among those is 0."""
    return unflatten(
        structure,
        tensors,
        for_constant=lambda x: 0 if isinstance(x, numbers.Number) else None,
    )


class _FlatFunction:
    """`f` over flat lists of tensors. It remembers how its results were nested."""

    def __init__(self, f: Callable[..., Any], arguments: Structure) -> None:
        self._f = f
        self._arguments = arguments
        self.results: Structure = None

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        args, kwargs = unflatten(self._arguments, tensors)
        outputs, self.results = flatten_result(self._f(*args, **kwargs), self._arguments)
        return outputs


class _Aux:
    """Takes the auxiliary part off a function's result, and puts it back beside a transform's."""

    def __init__(self, has_aux: bool, function: str) -> None:
        self._has_aux, self._function = has_aux, function
        self._structure: Structure = None

    def split(self, result: Any) -> tuple[Any, list[Tensor]]:
        if not self._has_aux:
            return result, []
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"{self._function}: with has_aux, the function must return a pair (result, aux)"
            )
        tensors, self._structure = flatten_result(result[1])
        return result[0], tensors

    def beside(self, tensors: Sequence[Tensor], *results: Any) -> Any:
        if self._has_aux:
            return *results, unflatten(self._structure, tensors)
        return results[0] if len(results) == 1 else results


@overload
def vjp(
    f: Callable[..., Any], *primals: Any, has_aux: Literal[False] = False
) -> tuple[Any, _Pullback]: ...
@overload
def vjp(
    f: Callable[..., Any], *primals: Any, has_aux: Literal[True]
) -> tuple[Any, _Pullback, Any]: ...
def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Reverse mode: `f(*primals)` and its pullback.

    The pullback maps cotangents, nested as the result is, to a tuple with the gradient of each
    primal. With `has_aux`, `f` returns `(result, aux)`, and `aux` comes third. Raises TypeError for
    a primal that is not floating or complex.
    """
    tensors, arguments = flatten_varying(primals)
    _require_tensors(arguments, "vjp")
    aux = _Aux(has_aux, "vjp")
    results: Structure = None

    def flat(given: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        nonlocal results
        result, others = aux.split(f(*unflatten(arguments, given)))
        outputs, results = flatten_result(result, arguments)
        return outputs, others

    outputs, flat_pullback, others = _core._vjp(flat, tensors)

    def pullback(cotangents: Any) -> tuple[Any, ...]:
        return tuple(_gradients(arguments, flat_pullback(flatten_like(cotangents, results, "vjp"))))

    return aux.beside(others, unflatten(results, outputs), pullback)


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Forward mode: `f(*primals)` and its derivative along `tangents`.

    Raises ValueError if the tangents do not match the primals.
    """
    if isinstance(primals, Tensor):
        primals, tangents = [primals], [tangents]
    tensors, arguments = flatten_varying((primals, {}))
    _require_tensors(arguments, "jvp")
    flat = _FlatFunction(f, arguments)
    outputs, derivatives = _core._jvp(flat, tensors, flatten_like((tangents, {}), arguments, "jvp"))
    return unflatten(flat.results, outputs), _derivatives(flat.results, derivatives)


class _Varying:
    """One call of `f` as a function of the tensors in the arguments that `argnums` names."""

    def __init__(
        self,
        f: Callable[..., Any],
        argnums: int | Sequence[int],
        call: tuple[Sequence[Any], dict[str, Any]],
        function: str,
        has_aux: bool = False,
    ) -> None:
        args, kwargs = call
        chosen = [argnums] if isinstance(argnums, int) else list(argnums)
        if any(not -len(args) <= number < len(args) for number in chosen):
            raise IndexError(f"{function}: argnums is {argnums}, for {len(args)} arguments")
        if len({number % len(args) for number in chosen}) < len(chosen):
            raise ValueError(f"{function}: argnums is {argnums}, which names an argument twice")
        for number in chosen:
            tensors, structure = flatten_varying(args[number])
            if tensors or holds_tensors(args[number]):
                _require_tensors(structure, function)
            if not tensors:
                raise TypeError(f"{function}: argument {number} holds no tensor")
        self.tensors, self.structure = flatten_varying(
            args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in chosen)
        )

        def partial(varying: Any) -> Any:
            given = list(args)
            values = [varying] if isinstance(argnums, int) else varying
            for number, value in zip(chosen, values, strict=True):
                given[number] = value
            return f(*given, **kwargs)

        self._partial, self._function = partial, function
        self.aux = _Aux(has_aux, function)
        self.results: Structure = None

    def list_and_aux(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result, others = self.aux.split(self._partial(unflatten(self.structure, tensors)))
        outputs, self.results = flatten_result(result)
        return outputs, others

    def scalar_and_aux(self, tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        value, others = self.aux.split(self._partial(unflatten(self.structure, tensors)))
        if not isinstance(value, Tensor):
            kind = type(value).__name__
            raise TypeError(f"{self._function}: the function returned a {kind}, not a tensor")
        return value, others

    def as_scalar(self, tensors: Sequence[Tensor]) -> Tensor:
        return self.scalar_and_aux(tensors)[0]

    def nest(self, outer: Structure, blocks: Sequence[Tensor]) -> Any:
        """`outer` with the blocks of one result, nested as the arguments are, for each tensor."""
        rows = itertools.batched(blocks, len(self.tensors))
        return _derivatives(outer, [_gradients(self.structure, row) for row in rows])


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the gradient of `f`, which returns one real number.

    The gradient is nested as the argument is, and for several `argnums` is a tuple. No `grad`
    changes. A call raises TypeError for a tensor there that is not floating or complex, and for a
    float, an array or an object with tensors; other leaves get None. With `has_aux`, `f` returns
    `(value, aux)`, and the new function `(gradient, aux)`.
    """

    @functools.wraps(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        call = _Varying(f, argnums, (args, kwargs), "grad", has_aux)
        gradients, others = _core._grad(call.scalar_and_aux, call.tensors)
        return call.aux.beside(others, _gradients(call.structure, gradients))

    return gradient


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """As `grad`, with what `f` returns first: its value, or with `has_aux` `(value, aux)`."""

    @functools.wraps(f)
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = _Varying(f, argnums, (args, kwargs), "value_and_grad", has_aux)
        value, gradients, others = _core._value_and_grad(call.scalar_and_aux, call.tensors)
        return call.aux.beside(others, value), _gradients(call.structure, gradients)

    return both


def jacobian(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    mode: Literal["auto", "forward", "reverse"] = "auto",
) -> Callable[..., Any]:
    """The function that gives the Jacobian of `f`, with the result's axes and then the argument's.

    Each tensor of a nested result becomes its derivatives, nested as the arguments are. `f` runs
    once, and its derivative under `vmap`: "forward" over the arguments' elements, or "reverse" over
    the result's. "auto" takes the fewer, and reverse mode if `f` has no forward derivative.
    `has_aux` is as for `grad`. A call raises TypeError except for real floats.
    """

    @functools.wraps(f)
    def derivative(*args: Any, **kwargs: Any) -> Any:
        call = _Varying(f, argnums, (args, kwargs), "jacobian", has_aux)
        blocks, others = _core._jacobian(call.list_and_aux, call.tensors, mode)
        return call.aux.beside(others, call.nest(call.results, blocks))

    return derivative


def hessian(f: Callable[..., Tensor], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The function that gives the Jacobian of the gradient of `f`."""

    @functools.wraps(f)
    def derivative(*args: Any, **kwargs: Any) -> Any:
        call = _Varying(f, argnums, (args, kwargs), "hessian")
        return call.nest(call.structure, _core._hessian(call.as_scalar, call.tensors))

    return derivative


def hvp(f: Callable[..., Tensor], primals: Any, tangents: Any) -> Any:
    """The Hessian of `f` at `primals` times `tangents`, without forming it.

    Both are one tensor, and so is the product; or a sequence with an item for each argument, and
    the product is a tuple. Raises ValueError if the tangents do not match the primals.
    """
    if isinstance(primals, Tensor):
        call = _Varying(f, 0, ([primals], {}), "hvp")
    else:
        call = _Varying(f, range(len(primals)), (primals, {}), "hvp")
    directions = flatten_like(tangents, call.structure, "hvp")
    return _gradients(call.structure, _core._hvp(call.as_scalar, call.tensors, directions))


class _Repeatable(_FlatFunction):
    """Runs again with the variables and attributes that it reads as its first run found them."""

    _found: list[tuple[Slot, Any]] | None = None

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        if self._found is not None:
            changed = [(slot, value) for slot, value in self._found if slot.read() is not value]
            with holding([slot for slot, _ in changed], [value for _, value in changed]):
                return super().__call__(tensors)
        reach = Reach((), getattr(self._f, "__module__", None))
        for root in (self._f, *constants_of(self._arguments)):
            reach.add(root)
        outputs = super().__call__(tensors)
        # What it has set up on first use stays.
        self._found = [
            (slot, value)
            for slot, value in map(reach.slots.__getitem__, reach.read_slots)
            if (value is not None and value is not MISSING) or slot.read() is value
        ]
        return outputs


def checkpoint[**P, R](f: Callable[P, R]) -> Callable[P, R]:
    """`f` as a function that keeps only its arguments for the backward pass, and then runs again.

    It makes the same random draws and sees the same variables and attributes, and tensors that it
    captures get their gradients too. It is a ValueError if a tensor that `f` reads but did not make
    is written before that pass.
    """

    @functools.wraps(f)
    def checkpointed(*args: P.args, **kwargs: P.kwargs) -> R:
        tensors, arguments = flatten((args, kwargs))
        flat = (_Repeatable if _core.is_grad_enabled() else _FlatFunction)(f, arguments)
        outputs = _core._checkpoint(flat, tensors)
        result: R = unflatten(flat.results, outputs)
        return result

    return checkpointed


type Rule = Callable[[list[Tensor], list[Tensor], list[Tensor]], Tensor | Sequence[Tensor | None]]


def giving_list(rule: Rule | None) -> Callable[..., Sequence[Tensor | None]] | None:
    if rule is None:
        return None

    def call(*lists: list[Tensor]) -> Sequence[Tensor | None]:
        results = rule(*lists)
        return [results] if isinstance(results, Tensor) else results

    return call


def custom_gradient[**P, R](
    forward: Callable[P, R], vjp: Rule, jvp: Rule | None = None
) -> Callable[P, R]:
    """`forward` with derivatives of the caller's own, by the tensors in its arguments only.

    `vjp(inputs, outputs, cotangents)` gives a gradient for each input, and
    `jvp(inputs, outputs, tangents)` a tangent for each output. All are flat lists, in which None
    stands for zero. Differentiating raises ValueError if the rule is missing or does not match,
    and so does a call in which `forward` uses a captured tensor that requires a gradient.
    """

    rules = giving_list(vjp), giving_list(jvp)

    @functools.wraps(forward)
    def function(*args: P.args, **kwargs: P.kwargs) -> R:
        tensors, arguments = flatten((args, kwargs))
        flat = _FlatFunction(forward, arguments)
        outputs = _core._custom_gradient(flat, *rules, tensors)
        result: R = unflatten(flat.results, outputs)
        return result

    return function


def fuse[**P, R](f: Callable[P, R]) -> Callable[P, R]:
    """An element-wise function as one kernel, its gradient as another.

    It is traced once for each combination of its tensors' shapes, dtypes and device and the values
    of its other arguments and of the state that it reaches. Tensors that it captures are read at
    each call and receive gradients.
    A call raises ValueError if the function does anything that is not element-wise.
    """
    traced = Traced(_core._Fused, f, "fuse")

    @functools.wraps(f)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = traced(args, kwargs)
        return result

    return fused
