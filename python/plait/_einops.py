"""Lets `einops` take tensors. It finds its back ends among the subclasses of `AbstractBackend`."""

from collections.abc import Sequence

from einops._backends import AbstractBackend

from plait import _core
from plait._arrays import einsum
from plait._core import Tensor
from plait._standard import isdtype


class PlaitBackend(AbstractBackend):  # type: ignore[misc]
    framework_name = "plait"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor)

    def is_float_type(self, x: Tensor) -> bool:
        return isdtype(x.dtype, ("real floating", "complex floating"))

    def stack_on_zeroth_dimension(self, tensors: list[Tensor]) -> Tensor:
        return _core.stack(tensors)

    def add_axis(self, x: Tensor, new_position: int) -> Tensor:
        return _core.expand_dims(x, new_position)

    def tile(self, x: Tensor, repeats: Sequence[int]) -> Tensor:
        return _core.tile(x, repeats)

    def concat(self, tensors: list[Tensor], axis: int) -> Tensor:
        return _core.concat(tensors, axis)

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return einsum(pattern, *x)
