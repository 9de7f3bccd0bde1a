"""The Python state that a function can reach, and so that a trace of it may depend on.

That is what its code names: globals, closure variables, attributes, the contents of containers, and
the same for every function among those. A path such as `self.block.training` is followed exactly.
An object that is passed on or stored may meet any code, so it is followed through every attribute
that some reachable code reads from an unknown value.
"""

import contextlib
import contextvars
import functools
import inspect
import io
import random
import sys
import sysconfig
import threading
import types
import weakref
from collections import Counter, UserDict, UserList, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from plait._core import Tensor
from plait._holders import (
    MISSING,
    Contents,
    apply_changes,
    attributes_of,
    changes_between,
    contents_of,
    getter_for,
)
from plait._module import Module, state_names
from plait._usage import ANY, Path, Root, Use, asks_type, paths_of

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, Tensor})
_CONTAINERS = (dict, list, deque, set)
# Python calls the other special methods without the code naming them.
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_NEVER_CALLED = frozenset(
    {"__repr__", "__str__", "__del__", "__setstate__", "__reduce__", "__init_subclass__"}
)
_LIBRARY_FOLDERS = tuple({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_opaque(module: str | None) -> bool:
    """Whether the module's code keeps no state that a trace depends on, but what it is given."""
    package = _package(module)
    if package in ("plait", "numpy", "scipy", "builtins"):
        return True
    # A user's module may have the name of a standard one.
    path = getattr(sys.modules.get(package), "__file__", None) or sysconfig.get_path("stdlib")
    return package in sys.stdlib_module_names and path.startswith(sysconfig.get_path("stdlib"))


class Slot(NamedTuple):
    """One variable, attribute or item."""

    holder: Any
    key: Any
    name: str

    @property
    def identity(self) -> tuple[int, Hashable]:
        return id(self.holder), self.key

    def read(self) -> Any:
        try:
            return getter_for(self.holder)(self.holder, self.key)
        except IndexError:
            return MISSING


@contextlib.contextmanager
def holding(slots: Sequence[Slot], values: Sequence[Any]) -> Iterator[None]:
    """A scope in which the slots have these values."""
    originals = [slot.read() for slot in slots]
    try:
        for slot, value in zip(slots, values, strict=True):
            apply_changes(slot.holder, {slot.key: value})
        yield
    finally:
        for slot, value in zip(slots, originals, strict=True):
            apply_changes(slot.holder, {slot.key: value})


class Probe(NamedTuple):
    """State inside an object, which `measure` turns into something that can be compared."""

    measure: Callable[[], object]
    value: object
    name: str

    def holds(self) -> bool:
        return self.measure() == self.value


def _stream_measure(node: Any) -> Callable[[], object] | None:
    """For a random generator, what tells whether it has been drawn from."""
    if isinstance(node, random.SystemRandom):
        return object
    if isinstance(node, random.Random):
        return node.getstate
    if type(node).__module__.startswith("numpy.random") and hasattr(node, "standard_normal"):
        engine = getattr(node, "bit_generator", None)
        return lambda: repr(node.get_state(legacy=False) if engine is None else engine.state)
    return None


def _is_writable_array(node: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(node, numpy.ndarray) and node.flags.writeable


class Reach:
    """A snapshot of what some functions can reach. The `lifted` slots are not entered."""

    def __init__(self, lifted: Sequence[Slot], home: str | None) -> None:
        self.slots: dict[tuple[int, Hashable], tuple[Slot, Any]] = {}
        self.read_slots: set[tuple[int, Hashable]] = set()
        # Containers whose length and order matter, and namespaces that must gain no attribute.
        self.containers: dict[int, tuple[Any, str]] = {}
        self.namespaces: dict[int, Contents] = {}
        self.probes: list[Probe] = []
        # Streams matter only if the function itself draws from them.
        self.streams: list[Probe] = []
        # Lists that the code only appends to, with their lengths.
        self.logs: dict[int, tuple[list[Any], int]] = {}
        self.asks_type = False
        self._copies: dict[int, tuple[Any, Contents]] = {}
        self.lifted = {slot.identity for slot in lifted}
        self._home = _package(home)
        self._seen: dict[int, Any] = {}
        self._calls: set[tuple[int, int]] = set()
        self._loose_objects: list[tuple[Any, str, set[str]]] = []
        self._loose_names: set[str] = set()
        self._iterators: list[str] = []
        self._takes_next = False
        self._waiting: list[Callable[[], None]] = []
        for slot in lifted:
            self._watch(*slot, Use.STORE)

    def add(self, node: Any, receiver: Any = MISSING, name: str = "an argument") -> None:
        """Adds an object, or a function with what will be its first argument."""
        self._call(node, receiver, name)
        while self._waiting:
            while self._waiting:
                self._waiting.pop()()
            for loose, path, unvisited in self._loose_objects:
                names = unvisited if ANY in self._loose_names else unvisited & self._loose_names
                for attribute in list(names):
                    unvisited.remove(attribute)
                    self._later(self._follow, loose, path, (attribute,), Use.READ)
        while self._takes_next and self._iterators:
            # An iterator does not tell its position, so one that the code can advance has moved.
            self.streams.append(Probe(object, None, self._iterators.pop()))

    def has(self, node: object) -> bool:
        """Whether the object was there when the snapshot was taken."""
        return id(node) in self._seen

    def changes(self) -> list[tuple[Any, Contents, Contents]]:
        """Each holder that has changed since, with the new and the old values that differ."""
        found = []
        for holder, before in self._copies.values():
            now = contents_of(holder)
            new = changes_between(before, now)
            if id(holder) not in self.containers and id(holder) not in self.namespaces:
                new = {key: x for key, x in new.items() if (id(holder), key) in self.slots}
            elif id(holder) not in self.containers:
                # Of the attributes that it had, those that no code reads are tallies.
                new = {
                    k: x for k, x in new.items() if (id(holder), k) in self.slots or k not in before
                }
            if new:
                found.append((holder, new, {key: before.get(key, MISSING) for key in new}))
        return found

    def undo(self) -> None:
        """Puts back what has changed, so that no placeholder takes a real tensor's place."""
        for holder, _, old in self.changes():
            apply_changes(holder, old)

    def name_of(self, holder: object, key: Hashable) -> str:
        """What the code calls a slot, or the container that has gained it."""
        if (id(holder), key) in self.slots:
            return self.slots[id(holder), key][0].name
        return self.containers[id(holder)][1] if id(holder) in self.containers else str(key)

    def _later(self, step: Callable[..., None], *arguments: Any) -> None:
        self._waiting.append(functools.partial(step, *arguments))

    def _watch(self, holder: Any, key: Any, name: str, use: Use = Use.READ) -> Any:
        """Notes a slot and returns its value, or `MISSING` if that is not to be entered."""
        slot = Slot(holder, key, name)
        value = slot.read()
        if use is Use.COUNT and isinstance(value, int | float):
            return MISSING
        if id(holder) not in self._copies:
            self._copies[id(holder)] = holder, contents_of(holder)
        self.slots.setdefault(slot.identity, (slot, value))
        if use is not Use.STORE:
            self.read_slots.add(slot.identity)
        if slot.identity in self.lifted:
            return MISSING
        if type(value) not in _ATOMS:
            self._seen.setdefault(id(value), None)
        return MISSING if use is Use.STORE else value

    def _call(self, node: Any, receiver: Any, name: str) -> None:
        """Enters something that may be called with `receiver` first."""
        if isinstance(node, types.MethodType):
            self._later(self._escape, receiver, name)
            node, receiver = node.__func__, node.__self__
        if (id(node), id(receiver)) in self._calls:
            return
        self._calls.add((id(node), id(receiver)))
        is_function = isinstance(node, types.FunctionType)
        module = node.__globals__.get("__name__") if is_function else type(node).__module__
        if is_function and not _is_opaque(module):
            self._later(self._enter_function, node, receiver, module)
            return
        wrapped = attributes_of(node).get("__wrapped__") if _is_opaque(module) else None
        if wrapped is not None:
            self._call(wrapped, receiver, name)
        else:
            self._later(self._escape, receiver, name)
        if not is_function:
            self._later(self._escape, node, name)
        for cell in (node.__closure__ or ()) if is_function else ():
            if (inner := Slot(cell, None, name).read()) is not wrapped:
                self._later(self._escape, inner, name)

    def _enter_function(self, function: types.FunctionType, receiver: Any, module: str) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        # The globals of an installed package are caches and tables, unless it is what is traced.
        is_installed = (
            code.co_filename.startswith(_LIBRARY_FOLDERS) and _package(module) != self._home
        )
        self.asks_type |= asks_type(code)
        self._takes_next |= "next" in code.co_names or "__next__" in code.co_names
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._later(self._escape, default, f"a default argument of {function.__name__}")
        for path in paths_of(code):
            use = Use.READ if path.attributes else path.use
            if path.root is Root.GLOBAL and not is_installed:
                start = self._watch(function.__globals__, path.name, path.name, use)
            elif path.root is Root.CLOSURE:
                start = self._watch(cells[path.name], None, path.name, use)
            elif path.root is Root.MODULE:
                start = sys.modules.get(path.name, MISSING)
            else:
                start = receiver if path.root is Root.RECEIVER else MISSING
            self._follow_path(start, path)

    def _follow_path(self, start: Any, path: Path) -> None:
        if start is MISSING:
            self._loose_names.update(path.attributes)
        else:
            self._follow(start, path.name or "self", path.attributes, path.use)

    def _follow(self, node: Any, name: str, attributes: tuple[str, ...], use: Use) -> None:
        """Goes along a path of attributes from a known object."""
        if use is Use.APPEND and len(attributes) == 1 and type(node) in (list, deque, set):
            if type(node) is list:
                self.logs.setdefault(id(node), (node, len(node)))
            return
        if use is Use.COUNT and not attributes and isinstance(node, dict | list):
            values = node.values() if isinstance(node, dict) else node
            if isinstance(node, Counter) or all(isinstance(x, int | float) for x in values):
                return
        if not attributes or type(node) in _ATOMS:
            # Code that names an iterator advances it, even if only with a loop.
            self._takes_next |= isinstance(node, Iterator) and not isinstance(node, io.IOBase)
            self._loose_names.update(attributes)
            self._escape(node, name)
            return
        attribute, rest = attributes[0], attributes[1:]
        path, last_use = f"{name}.{attribute}", Use.READ if rest else use
        self._seen.setdefault(id(node), None)
        if isinstance(node, types.ModuleType) and self._is_library(node):
            self._follow_library(node, path, attributes)
            return
        is_found = False
        for holder in self._holders_of(node, attribute):
            is_found = True
            value = self._watch(holder, attribute, path, last_use)
            is_method = isinstance(holder, type) and hasattr(type(value), "__get__")
            if value is MISSING or is_method:
                self._loose_names.update(rest)
            if is_method:
                self._call_descriptor(value, node, path)
            elif value is not MISSING:
                self._follow(value, path, rest, use)
        if not is_found and last_use is not Use.STORE:
            # A library's method or `__getattr__`, which may do anything with the object.
            self._loose_names.update(attributes)
            self._escape(node, name)

    def _is_library(self, module: types.ModuleType) -> bool:
        file = getattr(module, "__file__", None) or ""
        is_installed = file.startswith(_LIBRARY_FOLDERS) and _package(module.__name__) != self._home
        return is_installed or _is_opaque(module.__name__)

    def _follow_library(self, node: Any, path: str, attributes: tuple[str, ...]) -> None:
        """A library's state is not watched, but `random.random` and its like are streams."""
        for attribute in attributes:
            if not isinstance(node, types.ModuleType):
                break
            node = vars(node).get(attribute)
        if _stream_measure(getattr(node, "__self__", None)):
            self._escape(node.__self__, path)

    def _holders_of(self, node: Any, attribute: str) -> Iterator[Any]:
        """The object and those of its classes that have the attribute."""
        if isinstance(node, type):
            classes = node.__mro__
        else:
            classes = type(node).__mro__
            own = getattr(node, "__dict__", None)
            # Each thread has its own dict of a `local`, and a module gains names all the time.
            if type(own) is dict and not isinstance(node, threading.local):
                if not isinstance(node, types.ModuleType):
                    self.namespaces[id(own)] = own
                    self._copies.setdefault(id(own), (own, dict(own)))
                # It may yet get an attribute of its own in place of its class's.
                shared = inspect.getattr_static(type(node), attribute, MISSING)
                if attribute in own or (shared is not MISSING and not hasattr(shared, "__get__")):
                    yield own
            elif attribute in attributes_of(node):
                yield node
        for kind in classes:
            member = vars(kind).get(attribute, MISSING)
            is_slot = isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
            if member is not MISSING and not is_slot and not _is_opaque(kind.__module__):
                yield kind

    def _call_descriptor(self, member: Any, owner: Any, name: str) -> None:
        receiver = MISSING if isinstance(owner, type) else owner
        if isinstance(member, property):
            for accessor in (member.fget, member.fset):
                self._call(accessor or MISSING, receiver if accessor else MISSING, name)
        elif isinstance(member, functools.cached_property):
            self._call(member.func, receiver, name)
        elif isinstance(member, classmethod):
            self._call(member.__func__, owner if isinstance(owner, type) else type(owner), name)
        elif isinstance(member, staticmethod):
            self._call(member.__func__, MISSING, name)
        else:
            self._call(member, receiver, name)

    def _escape(self, node: Any, name: str) -> None:
        """Enters an object that any of the reachable code may get hold of."""
        if node is MISSING or type(node) in _ATOMS or self._seen.get(id(node)) is node:
            return
        self._seen[id(node)] = node
        if isinstance(node, _CONTAINERS):
            self._enter_container(node, name)
        elif isinstance(node, tuple | frozenset):
            for i, item in enumerate(node):
                self._later(self._escape, item, f"{name}[{i}]")
        elif isinstance(node, types.FunctionType | types.MethodType):
            self._call(node, MISSING, name)
            return
        if type(node) not in (*_CONTAINERS, tuple, frozenset):
            self._enter_object(node, name)

    def _enter_container(self, node: Any, name: str) -> None:
        self.containers[id(node)] = node, name
        _, contents = self._copies.setdefault(id(node), (node, contents_of(node)))
        for key, item in contents.items():
            path = f"{name}[{key!r}]" if isinstance(key, int | str) else f"{name}[...]"
            value = item if isinstance(node, set) else self._watch(node, key, path)
            if type(value) not in _ATOMS:
                self._later(self._escape, value, path)

    def _enter_object(self, node: Any, name: str) -> None:
        if isinstance(node, types.ModuleType) and self._is_library(node):
            return
        for part in self._parts_of(node, name):
            self._later(self._escape, part, name)
        if isinstance(node, Module):
            for attribute in state_names(node):
                self._later(self._follow, node, name, (attribute,), Use.READ)
        elif isinstance(node, type) and issubclass(node, Module):
            self._loose_names.update(("forward", "train"))
        elif _package(type(node).__module__) == "plait" or "__wrapped__" in attributes_of(node):
            self._call(attributes_of(node).get("__wrapped__", MISSING), MISSING, name)
            if _is_opaque(type(node).__module__):
                return
        is_class = isinstance(node, type)
        classes = [
            x for x in (node if is_class else type(node)).__mro__ if not _is_opaque(x.__module__)
        ]
        members = {member: value for kind in classes for member, value in vars(kind).items()}
        names = {*members, *(() if is_class else attributes_of(node))}
        special = {x for x in names if x.startswith("__") and x.endswith("__")}
        self._loose_objects.append((node, name, names - special))
        self._later(lambda: None)  # So that its attributes are looked at.
        if not is_class:
            list(self._holders_of(node, ""))  # Notes its namespace.
        for member in special - _NEVER_CALLED - (frozenset() if is_class else _CONSTRUCTORS):
            if isinstance(members.get(member), types.FunctionType) or hasattr(
                members.get(member), "__wrapped__"
            ):
                self._later(self._follow, node, name, (member,), Use.READ)

    def _parts_of(self, node: Any, name: str) -> list[Any]:
        """What the standard library's and NumPy's objects hold in other ways than attributes."""
        if isinstance(node, functools.partial):
            return [node.func, node.args, node.keywords]
        if isinstance(node, UserDict | UserList):
            return [node.data]
        if isinstance(node, weakref.ref):
            return [node()]
        if measure := _stream_measure(node):
            self.streams.append(Probe(measure, measure(), name))
        elif isinstance(node, contextvars.ContextVar):
            self.probes.append(Probe(lambda: id(node.get(None)), id(node.get(None)), name))
            return [node.get(None)]
        elif isinstance(node, Iterator) and not isinstance(node, io.IOBase):
            if _is_opaque(type(node).__module__):
                self._iterators.append(name)
        elif isinstance(node, bytearray) or _is_writable_array(node):
            measure = (
                functools.partial(bytes, node) if isinstance(node, bytearray) else node.tobytes
            )
            self.probes.append(Probe(measure, measure(), name))
        elif callable(node) and not isinstance(node, type) and _is_opaque(type(node).__module__):
            owner = getattr(node, "__self__", None)
            return [] if isinstance(owner, types.ModuleType) else [owner]
        return []
