"""Nested containers as a list of tensors and a hashable description of the rest.

Lists, tuples, dicts, dataclasses that compare by value, layers and registered types are taken
apart. A sparse matrix counts as the tensor of its values. Anything else is a constant.
"""

import dataclasses
import enum
import functools
import inspect
import numbers
import types
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from plait._core import Device, DType, Tensor, broadcast_to, empty
from plait._core._sparse import SparseMatrix
from plait._holders import attributes_of, store
from plait._module import Module, Varying


class _Container(NamedTuple):
    kind: type
    # Those of a dict, or an object's attribute names.
    keys: tuple[Hashable, ...]
    items: tuple["Structure", ...]
    # The state that an instance of a registered type, or of a subclass of dict, has besides those.
    extras: "Structure" = None


class _Constant(NamedTuple):
    value: Any
    kind: type
    # Tells 0.0 from -0.0 and (1,) from (1.0,), which are equal.
    spelling: str | None


class _Object:
    """A constant that may change, or hold tensors, and so only stands for itself."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Object) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


class Reference(NamedTuple):
    """The container with this number among those that `unflatten` is given or has made."""

    number: int


@functools.cache
def _element_on(device: Device) -> Tensor:
    """Made once, since a tensor that is made in a trace and kept would count as stored by it."""
    return empty((), device=device)


class _Pattern:
    def __init__(self, matrix: SparseMatrix) -> None:
        # In place of the values, which must not be kept alive.
        self.matrix = matrix.with_values(broadcast_to(_element_on(matrix.device), matrix.nnz))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Pattern)
            and self.matrix.shares_pattern_with(other.matrix)
            and self.matrix.format == other.matrix.format
        )

    def __hash__(self) -> int:
        return self.matrix.nnz


# None stands for a tensor.
type Structure = _Container | _Constant | _Object | Reference | _Pattern | None

_PLAIN = frozenset({type(None), bool, int, str, bytes})
# These have attributes, but a copy of one would not do for it.
_NEVER_OPENED = (type, types.ModuleType, types.FunctionType, types.MethodType)


class _Registration(NamedTuple):
    flatten: Callable[[Any], tuple[Iterable[Any], Any]]
    unflatten: Callable[[Any, tuple[Any, ...]], Any]


_registrations: dict[type, _Registration] = {}


def register_tree[T](
    type: type[T],
    flatten: Callable[[T], tuple[Iterable[Any], Any]],
    unflatten: Callable[[Any, tuple[Any, ...]], T],
) -> None:
    """Lets transforms take instances of a class, and of its subclasses, apart as they do dicts.

    `flatten(node)` gives its children, which are trees, and its static data, such as names and
    flags. `unflatten(data, children)` makes an instance again, and must not compute or check them:
    they may be gradients, have another axis, or be None. Raises ValueError if the class is
    registered already, and TypeError for a tensor's class or a built-in one.
    """
    if not inspect.isclass(type) or not callable(flatten) or not callable(unflatten):
        raise TypeError("register_tree: takes a class and two functions")
    if type.__module__ == "builtins" or issubclass(type, Tensor | SparseMatrix):
        raise TypeError(f"register_tree: {type.__name__} already has its place in a tree")
    if type in _registrations:
        raise ValueError(f"register_tree: {type.__name__} is registered already")
    _registrations[type] = _Registration(flatten, unflatten)


def _registration_of(kind: type) -> _Registration | None:
    for base in kind.__mro__:
        if base in _registrations:
            return _registrations[base]
    return None


def has_value_semantics(kind: type) -> bool:
    """Whether equal instances of a type that is no container can stand for each other."""
    package = kind.__module__.partition(".")[0]
    return kind.__hash__ is not None and (
        package in ("builtins", "numpy", "plait", "pathlib", "fractions", "decimal", "ml_dtypes")
    )


def is_atom(node: object) -> bool:
    """Whether it is a dtype, a device or the like, which can hold no tensor."""
    return isinstance(node, DType | Device | enum.Enum | type | bytes | range | slice)


class Flattener:
    """Takes trees apart, and collects their tensors, mutable containers and constant objects."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.containers: list[Any] = []
        self.objects: list[Any] = []

    def describe(self, node: Any) -> Structure:
        kind = type(node)
        if kind is Tensor:
            self.tensors.append(node)
            return None
        if kind in _PLAIN:
            return _Constant(node, kind, None)
        if kind is tuple or (isinstance(node, tuple) and not _registration_of(kind)):
            return _Container(kind, (), tuple(map(self.describe, node)))
        if isinstance(node, Tensor | SparseMatrix):
            self.tensors.append(node if isinstance(node, Tensor) else node.values)
            return None if isinstance(node, Tensor) else _Pattern(node)
        return self.describe_other(node, kind)

    def describe_other(self, node: Any, kind: type) -> Structure:
        if isinstance(node, list | dict) or _registration_of(kind) or self.opens(node):
            return self.open(node, kind)
        if isinstance(node, numbers.Number | frozenset) and kind.__hash__ is not None:
            return _Constant(node, kind, repr(node))
        self.objects.append(node)
        return _Constant(node, kind, None) if has_value_semantics(kind) else _Object(node)

    def opens(self, node: object) -> bool:
        """Whether an object is taken apart into its attributes."""
        is_value = dataclasses.is_dataclass(type(node)) and type(node).__eq__ is not object.__eq__
        return is_value or isinstance(node, Module)

    def open(self, node: Any, kind: type) -> Structure:
        self.containers.append(node)
        if registration := _registration_of(kind):
            children, data = registration.flatten(node)
            return _Container(kind, (), tuple(map(self.describe, children)), self.describe((data,)))
        if isinstance(node, list):
            return _Container(kind, (), tuple(map(self.describe, node)))
        entries = node if isinstance(node, dict) else attributes_of(node)
        items = tuple(map(self.describe, entries.values()))
        if kind is dict or entries is not node:
            return _Container(kind, tuple(entries), items)
        # An instance may be its own `__dict__`, so that its items are attributes too.
        extras = {} if getattr(node, "__dict__", None) is node else attributes_of(node)
        if isinstance(node, defaultdict):
            extras["default_factory"] = node.default_factory
        is_own_dict = getattr(node, "__dict__", None) is node
        return _Container(kind, tuple(node), items, self.describe((is_own_dict, *extras.items())))


class _VaryingFlattener(Flattener):
    """For the arguments of derivatives, where a layer's tensors are its parameters alone."""

    def describe_other(self, node: Any, kind: type) -> Structure:
        if isinstance(node, Module):
            return self.open(Varying(node), Varying)
        return super().describe_other(node, kind)


register_tree(Varying, Varying.flatten, lambda with_parameters, own: with_parameters(own))


class ResultFlattener(Flattener):
    """For results, in which any new object that holds tensors is taken apart too.

    `containers` are referred to by number, and the objects for which `is_old` holds stay as they
    are. A container that occurs twice is still one container afterwards.
    """

    def __init__(self, containers: Iterable[Any], is_old: Callable[[object], bool]) -> None:
        super().__init__()
        self.containers = list(containers)
        self._numbers = {id(container): i for i, container in enumerate(self.containers)}
        self._is_old = is_old

    def describe_other(self, node: Any, kind: type) -> Structure:
        if id(node) in self._numbers:
            return Reference(self._numbers[id(node)])
        return _Object(node) if self._is_old(node) else super().describe_other(node, kind)

    def opens(self, node: object) -> bool:
        return super().opens(node) or holds_tensors(node)

    def open(self, node: Any, kind: type) -> Structure:
        self._numbers[id(node)] = len(self.containers)
        return super().open(node, kind)


def holds_tensors(tree: object) -> bool:
    """Whether a tensor can be reached through containers and attributes."""
    # `seen` keeps its objects, since those that a registered type makes would pass on their ids.
    waiting, seen = [tree], dict[int, object]()
    while waiting:
        node = waiting.pop()
        if isinstance(node, Tensor | SparseMatrix):
            return True
        if id(node) in seen or type(node) in _PLAIN or isinstance(node, _NEVER_OPENED):
            continue
        seen[id(node)] = node
        if registration := _registration_of(type(node)):
            waiting += registration.flatten(node)[0]
        elif isinstance(node, dict | list | tuple):
            waiting += node.values() if isinstance(node, dict) else node
        elif isinstance(node, Module) or type(node).__module__.partition(".")[0] != "plait":
            waiting += attributes_of(node).values()
    return False


def flatten(tree: object) -> tuple[list[Tensor], Structure]:
    flattener = Flattener()
    return flattener.tensors, flattener.describe(tree)


def flatten_varying(tree: object) -> tuple[list[Tensor], Structure]:
    """As `flatten`, for what a derivative is taken by."""
    flattener = _VaryingFlattener()
    return flattener.tensors, flattener.describe(tree)


def flatten_result(tree: object, arguments: Structure = None) -> tuple[list[Tensor], Structure]:
    """As `flatten`, but objects that hold tensors are taken apart unless they are arguments."""
    given = {id(constant) for constant in constants_of(arguments)}
    flattener = ResultFlattener((), lambda node: id(node) in given)
    return flattener.tensors, flattener.describe(tree)


def constants_of(structure: Structure, with_matrices: bool = False) -> Iterator[Any]:
    if isinstance(structure, _Constant | _Object):
        yield structure.value
    elif isinstance(structure, _Container):
        for item in structure.items:
            yield from constants_of(item, with_matrices)
    elif with_matrices and isinstance(structure, _Pattern):
        yield structure.matrix


def count_tensors(structure: Structure) -> int:
    if not isinstance(structure, _Container):
        return int(structure is None or isinstance(structure, _Pattern))
    extras = 0 if structure.extras is None else count_tensors(structure.extras)
    return sum(map(count_tensors, structure.items)) + extras


def parts_under(prefix: Any, structure: Structure) -> Iterator[tuple[Any, Structure]]:
    """Each leaf of a tree that nests as the top of `structure` does, with the part in its place."""
    if isinstance(structure, _Container) and type(prefix) not in _PLAIN:
        items = _items_like(prefix, structure)
        if items is not None and len(items) == len(structure.items):
            for item, part in zip(items, structure.items, strict=True):
                yield from parts_under(item, part)
            if structure.extras is not None:
                yield None, structure.extras
            return
    yield prefix, structure


def flatten_like(tree: Any, structure: Structure, function: str) -> list[Tensor]:
    """The tensors of `tree` at the places where `structure` has them."""
    if isinstance(structure, _Constant | _Object | Reference):
        return []
    if structure is None and isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, SparseMatrix) and structure == _Pattern(tree):
        return [tree.values]
    if isinstance(structure, _Container):
        items = _items_like(tree, structure)
        if items is not None and len(items) == len(structure.items):
            pairs = zip(items, structure.items, strict=True)
            return [x for item, part in pairs for x in flatten_like(item, part, function)]
    raise ValueError(f"{function}: the (co)tangents are not nested as their tensors are")


def _items_like(tree: Any, structure: _Container) -> list[Any] | None:
    if structure.kind is Varying and isinstance(tree, Module):
        tree = Varying(tree)
    if registration := _registration_of(structure.kind):
        return list(registration.flatten(tree)[0]) if isinstance(tree, structure.kind) else None
    if issubclass(structure.kind, list | tuple):
        return list(tree) if isinstance(tree, list | tuple) else None
    entries = tree if isinstance(tree, dict) else attributes_of(tree)
    return [entries[key] for key in structure.keys] if entries.keys() == {*structure.keys} else None


def paths_under(
    tree: Any, structure: Structure, path: str = ""
) -> Iterator[tuple[str, Any, Structure]]:
    """Each leaf of `structure`, or part that `tree` nests otherwise, with its path and its node."""
    items = _items_like(tree, structure) if isinstance(structure, _Container) else None
    if items is None or not isinstance(structure, _Container) or len(items) != len(structure.items):
        yield path, tree, structure
        return
    fields: Iterable[Hashable] = getattr(structure.kind, "_fields", range(len(items)))
    names = structure.keys or fields
    for name, item, part in zip(names, items, structure.items, strict=True):
        is_attribute = isinstance(name, str) and not issubclass(structure.kind, dict)
        yield from paths_under(
            item, part, f"{path}.{name}" if is_attribute else f"{path}[{name!r}]"
        )


def unflatten(
    structure: Structure,
    tensors: Iterable[Any],
    containers: list[Any] | None = None,
    for_constant: Callable[[Any], Any] | None = None,
) -> Any:
    """The tree again. Its mutable containers are appended to `containers`, in `Flattener`'s order.

    `for_constant` gives what takes the place of each constant.
    """
    return _Builder(iter(tensors), [] if containers is None else containers, for_constant).build(
        structure
    )


class _Builder(NamedTuple):
    tensors: Iterator[Any]
    containers: list[Any]
    for_constant: Callable[[Any], Any] | None

    def build(self, structure: Structure) -> Any:
        if structure is None:
            return next(self.tensors)
        if isinstance(structure, _Container):
            return self.build_container(structure)
        if isinstance(structure, Reference):
            return self.containers[structure.number]
        if isinstance(structure, _Pattern):
            values = next(self.tensors)
            # A part of a Jacobian has more than a value for each entry, and stays as it is.
            fits = isinstance(values, Tensor) and values.shape == (structure.matrix.nnz,)
            return structure.matrix.with_values(values) if fits else values
        return self.for_constant(structure.value) if self.for_constant else structure.value

    def build_container(self, structure: _Container) -> Any:
        kind: Any = structure.kind
        if registration := _registration_of(kind):
            return self.build_registered(structure, registration)
        if issubclass(kind, tuple):
            items = [self.build(item) for item in structure.items]
            return kind(*items) if hasattr(kind, "_fields") else kind(items)
        # No constructor runs, since it might compute, or want arguments.
        base: Any = list if issubclass(kind, list) else dict if issubclass(kind, dict) else object
        node: Any = kind() if kind is types.SimpleNamespace else base.__new__(kind)
        self.containers.append(node)
        items = [self.build(item) for item in structure.items]
        if base is list:
            list.extend(node, items)
        elif kind is dict:
            node.update(zip(structure.keys, items, strict=True))
        else:
            for key, item in zip(structure.keys, items, strict=True):
                store(node, key, item)
        if structure.extras is not None:
            is_own_dict, *extras = self._replace(for_constant=None).build(structure.extras)
            for name, value in [("__dict__", node)] if is_own_dict else extras:
                object.__setattr__(node, name, value)
        return node

    def build_registered(self, structure: _Container, registration: _Registration) -> Any:
        # Its number comes before those of its children, though it is made after them.
        number = len(self.containers)
        self.containers.append(None)
        children = tuple(self.build(item) for item in structure.items)
        (data,) = self._replace(for_constant=None).build(structure.extras)
        self.containers[number] = registration.unflatten(data, children)
        return self.containers[number]
