"""The base of layers. Python finds a layer's members, and C++ does the work on them."""

import contextvars
import copy
import copyreg
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from plait import _core
from plait._core import Device, DType, Tensor
from plait._core._layers import FlatLayer
from plait._core.nn import PackedWeight
from plait._docstrings import documented

# A layer may hold one of Plait's functions, which is then copied and pickled by its name.
copyreg.pickle(type(_core.tanh), lambda function: function.__name__)

_switching = contextvars.ContextVar[tuple[int, ...]]("switching", default=())


class StateMismatch(NamedTuple):
    """The names that a layer has and a state lacks, and those that only the state has."""

    missing_keys: list[str]
    unexpected_keys: list[str]


@documented(_core.nn)
class Module:
    """The base of layers. A subclass sets attributes, and defines `forward`, which a call runs.

    Its members are the tensors and layers among its attributes, also within lists, tuples and
    dicts. A floating tensor is a parameter unless `register_buffer` made it, and is trained if it
    requires a gradient. A layer is a tree: `grad` varies its parameters, and gives a layer that
    holds their gradients.
    """

    training: bool
    # Of the attributes that are no plain parameters. It is replaced, never changed.
    _roles: Mapping[str, str] = {}

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self.training = True
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the layer computes."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Sets an attribute that is moved but not trained, and is saved if `persistent`."""
        self._roles = {**self._roles, name: "buffer" if persistent else "transient"}
        setattr(self, name, tensor)

    def parameters(self) -> list[Tensor]:
        return [parameter for _, parameter in self.named_parameters()]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        members = _Members(self)
        return [(name, members.values[name]) for name, *_ in members.flat.parameter_names()]

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This layer, whose name is empty, and each within it once."""
        found = {id(self): ("", self)}
        for name, _, member in _walk(self):
            if isinstance(member, Module):
                found.setdefault(id(member), (name, member))
        return list(found.values())

    def state_dict(self) -> dict[str, Tensor]:
        return _Members(self).flat.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor], strict: bool = True) -> StateMismatch:
        members = _Members(self)
        mismatch = StateMismatch(*members.flat.load_state_dict(state, strict))
        members.store()
        return mismatch

    def to_device(self, device: Device | str) -> Self:
        return self._changed_by(lambda flat: flat.to_device(device))

    def astype(self, dtype: DType) -> Self:
        return self._changed_by(lambda flat: flat.astype(dtype))

    def pack(self, dtype: DType | None = None) -> Self:
        return self._changed_by(lambda flat: flat.pack(dtype))

    def train(self, mode: bool = True) -> Self:
        self.training = bool(mode)
        # Each layer may override this method, and may refer back to one around it.
        token = _switching.set((*_switching.get(), id(self)))
        try:
            for _, layer in _children(self):
                if id(layer) not in _switching.get():
                    layer.train(mode)
        finally:
            _switching.reset(token)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def _changed_by(self, change: Callable[[FlatLayer], None]) -> Self:
        members = _Members(self)
        change(members.flat)
        members.store()
        return self

    def __repr__(self) -> str:
        return _describe(self, ())


def _entries(node: Any) -> Mapping[Any, Any]:
    if isinstance(node, Module):
        return vars(node)
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    return node if isinstance(node, dict) else {}


def _walk(
    node: Any,
    prefix: str = "",
    role: str = "parameter",
    around: tuple[int, ...] = (),
    deep: bool = True,
) -> Iterator[tuple[str, str, Any]]:
    """The name and role of each tensor, packed weight and layer within `node`, depth first."""
    around = (*around, id(node))
    for key, member in _entries(node).items():
        if not isinstance(member, _MEMBERS) or id(member) in around:
            continue
        own = node._roles.get(key, "parameter") if isinstance(node, Module) else role
        if not isinstance(member, list | tuple | dict):
            yield f"{prefix}{key}", own, member
        if isinstance(member, list | tuple | dict) or (deep and isinstance(member, Module)):
            yield from _walk(member, f"{prefix}{key}.", own, around, deep)


_MEMBERS = (Tensor, PackedWeight, Module, list, tuple, dict)


def _children(layer: Module) -> list[tuple[str, Module]]:
    return [(name, x) for name, _, x in _walk(layer, deep=False) if isinstance(x, Module)]


def _describe(layer: Module, around: tuple[int, ...]) -> str:
    around = (*around, id(layer))
    parts = [
        f"{name}={list(x.shape)}"
        for name, _, x in _walk(layer, deep=False)
        if not isinstance(x, Module)
    ]
    settings = (name for name, role in layer._roles.items() if role == "setting")
    parts += [f"{name}={getattr(layer, name)!r}" for name in settings]
    inner = {name: _describe(x, around) for name, x in _children(layer) if id(x) not in around}
    lines = [", ".join(parts)] if parts else []
    for name, value in vars(layer).items():
        if callable(value) and not isinstance(value, Module):
            lines.append(f"{name}: {getattr(value, '__name__', type(value).__name__)}")
        lines += [f"{key}: {text}" for key, text in inner.items() if key.partition(".")[0] == name]
    body = "\n".join(lines)
    if len(lines) > bool(parts):
        body = f"\n{textwrap.indent(body, '  ')}\n"
    return f"{type(layer).__name__}({body})"


def _rebound(
    node: Any,
    values: Mapping[str, Any],
    copies: dict[int, Any] | None,
    prefix: str = "",
    around: tuple[int, ...] = (),
) -> Any:
    """`node` with the members of these names replaced: in place, or in `copies` of its holders."""
    if copies is not None and id(node) in copies:
        return copies[id(node)]
    if not isinstance(node, Module | list | tuple | dict) or id(node) in around:
        return node
    if not isinstance(node, Module) and next(_walk(node, deep=False), None) is None:
        return node
    result: Any = list(node) if isinstance(node, tuple) else node
    if copies is not None and not isinstance(node, tuple):
        result = copies[id(node)] = copy.copy(node)
    for key, old in list(_entries(node).items()):
        name = f"{prefix}{key}"
        new = (
            values[name]
            if name in values
            else _rebound(old, values, copies, f"{name}.", (*around, id(node)))
        )
        if new is not old:
            (vars(result) if isinstance(result, Module) else result)[key] = new
    if not isinstance(node, tuple):
        return result
    if all(new is old for new, old in zip(result, node, strict=True)):
        return node
    return type(node)(*result) if hasattr(node, "_fields") else type(node)(result)


class _Members:
    """All the tensors within a layer, as one layer of C++."""

    def __init__(self, layer: Module) -> None:
        self._layer = layer
        found = [entry for entry in _walk(layer) if not isinstance(entry[2], Module)]
        self.values: dict[str, Any] = {}
        for name, _, value in found:
            if name in self.values:
                raise ValueError(f'{type(layer).__name__}: two members are called "{name}"')
            self.values[name] = value
        self.flat = FlatLayer(found)

    def store(self) -> None:
        """Gives the layer what C++ has replaced. Members that were one object still are."""
        made: dict[tuple[int, type], Any] = {}
        changes = {
            name: made.setdefault((id(self.values[name]), type(new)), new)
            for name, new in self.flat.changes().items()
        }
        if changes:
            _rebound(self._layer, changes, None)


def state_names(layer: Module) -> set[str]:
    """The attributes that a layer's methods read, though no code of the user's names them."""
    holders = (name.partition(".")[0] for name, _, _ in _walk(layer, deep=False))
    return {"forward", "train", "training", *layer._roles, *holders}


class Varying(NamedTuple):
    """A layer as derivatives take it apart: into its parameters, and all the rest."""

    layer: Module

    def flatten(self) -> tuple[list[Tensor], Callable[[Sequence[Any]], Module]]:
        members = _Members(self.layer)
        names = members.flat.parameter_names()

        def with_parameters(parameters: Sequence[Any]) -> Module:
            pairs = zip(names, parameters, strict=True)
            layer: Module = _rebound(self.layer, {x: new for own, new in pairs for x in own}, {})
            return layer

        return [members.values[name] for name, *_ in names], with_parameters
