"""Dicts, lists, closure cells and objects, all seen as mutable maps from keys to values."""

import contextlib
import functools
import operator
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Any

type Contents = dict[Any, Any]

# Stands for the value of a key that a holder lacks.
MISSING: Any = object()
_CONTAINERS = (OrderedDict, dict, list, deque)


@functools.lru_cache(1024)
def _slot_names(kind: type) -> tuple[str, ...]:
    classes = (base for base in kind.__mro__ if "__slots__" in vars(base))
    members = (item for base in classes for item in vars(base).items())
    return tuple(name for name, value in members if isinstance(value, types.MemberDescriptorType))


def attributes_of(holder: object) -> Contents:
    """The attributes that an object has itself, whether in a `__dict__` or in slots."""
    found = dict(getattr(holder, "__dict__", ()))
    for name in _slot_names(type(holder)):  # type: ignore[arg-type]
        if (value := _get_attribute(holder, name)) is not MISSING:
            found[name] = value
    return found


def contents_of(holder: Any) -> Contents:
    """A shallow copy, with the positions of a sequence or a set for keys."""
    if isinstance(holder, dict):
        return dict(dict.items(holder))
    if isinstance(holder, list | deque | set):
        return dict(enumerate(holder))
    if isinstance(holder, types.CellType):
        return {None: _get_cell(holder, None)}
    return attributes_of(holder)


def _get_cell(cell: types.CellType, _key: None) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _get_attribute(holder: Any, name: str) -> Any:
    try:
        if isinstance(holder, type):
            return vars(holder)[name]
        kind: Any = type(holder)
        return kind.__getattribute__(holder, name)
    except (AttributeError, KeyError):
        return MISSING


def _get_entry(holder: Contents, key: Hashable) -> Any:
    return dict.get(holder, key, MISSING)


def getter_for(holder: object) -> Callable[[Any, Any], Any]:
    """The function of a holder and a key that reads one value, without running the user's code."""
    if isinstance(holder, dict):
        return _get_entry
    if isinstance(holder, list | deque):
        return operator.getitem
    return _get_cell if isinstance(holder, types.CellType) else _get_attribute


def store(holder: Any, key: Any, value: Any) -> None:
    """Sets one value, or deletes it if it is `MISSING`."""
    if isinstance(holder, types.CellType):
        key = "cell_contents"
    if isinstance(holder, _CONTAINERS):
        base: Any = next(kind for kind in _CONTAINERS if isinstance(holder, kind))
        set_value, delete = base.__setitem__, base.__delitem__
    else:
        base = next(kind for kind in (type, threading.local, object) if isinstance(holder, kind))
        set_value, delete = base.__setattr__, base.__delattr__
    if value is not MISSING:
        set_value(holder, key, value)
    else:
        with contextlib.suppress(LookupError, AttributeError):
            delete(holder, key)


def changes_between(before: Contents, after: Contents) -> Contents:
    """The values that differ in `after`, with `MISSING` for those that have gone."""
    pairs = ((key, after.get(key, MISSING)) for key in before | after)
    return {key: value for key, value in pairs if value is not before.get(key, MISSING)}


def apply_changes(holder: Any, changes: Contents) -> None:
    resizes = isinstance(holder, list | deque) and any(
        value is MISSING or position >= len(holder) for position, value in changes.items()
    )
    if resizes or isinstance(holder, set):
        items = [x for x in (contents_of(holder) | changes).values() if x is not MISSING]
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(items)
    else:
        for key, value in changes.items():
            store(holder, key, value)
