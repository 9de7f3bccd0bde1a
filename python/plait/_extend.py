"""Operations with kernels of a user's own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plait import _core
from plait._core import DType, Tensor
from plait._transforms import Rule, giving_list

type _Spec = tuple[Sequence[int], DType]
type _Kernel = Callable[[Sequence[Tensor], Sequence[Tensor]], None]


def custom_op(
    name: str,
    outputs: Callable[..., _Spec | list[_Spec]],
    kernels: Mapping[str, _Kernel],
    vjp: Rule | None = None,
    jvp: Rule | None = None,
) -> Callable[..., Any]:
    """An operation on tensors whose work another library does, also under `compile` and `vmap`.

    `outputs(*inputs)` gives the result's shape and dtype, or for a list of results a list of those,
    and must not read values. `kernels` has a function for each type of device, such as "cpu".
    `kernel(inputs, outputs)` gets lists of contiguous tensors and writes to the second; it must
    keep none of them, since their memory is only lent. The rules are those of `custom_gradient`.
    A call raises ValueError on a device that has no kernel or, as WebGPU, no addresses.
    """
    rules = giving_list(vjp), giving_list(jvp)

    def operation(*inputs: Tensor) -> Any:
        if not all(isinstance(x, Tensor) for x in inputs):
            raise TypeError(f"{name}: takes only tensors")
        specs = outputs(*inputs)
        listed = specs if isinstance(specs, list) else [specs]
        results = _core._custom_op(name, listed, kernels, *rules, inputs)
        return results if isinstance(specs, list) else results[0]

    operation.__name__ = operation.__qualname__ = name
    return operation
