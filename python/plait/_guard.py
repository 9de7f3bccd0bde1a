"""Checks, in microseconds, that the state which a function reaches is as it was when traced."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from plait._holders import MISSING, getter_for
from plait._reach import Reach, Slot


def _is_same(now: Any, then: Any) -> bool:
    """Numbers and strings are made anew all the time, and only their values matter."""
    return now is then or (
        type(now) is type(then)
        and isinstance(now, int | float | complex | str | bytes)
        and repr(now) == repr(then)
    )


class Guard:
    """The values of a `Reach`, in flat lists that built-in iterators compare quickly."""

    def __init__(self, reach: Reach) -> None:
        watched = [entry for identity, entry in reach.slots.items() if identity not in reach.lifted]
        watched.sort(key=lambda entry: not isinstance(entry[0].holder, dict))
        self._slots = [slot for slot, _ in watched]
        entries = [slot for slot in self._slots if isinstance(slot.holder, dict)]
        others = self._slots[len(entries) :]
        self._dicts, self._dict_keys = [x.holder for x in entries], [x.key for x in entries]
        self._getters: list[Callable[[Any, Any], Any]] = [getter_for(x.holder) for x in others]
        self._holders, self._keys = [x.holder for x in others], [x.key for x in others]
        self._containers = list(reach.containers.values())
        self._sized = [*(x for x, _ in self._containers), *reach.namespaces.values()]
        self._lengths = list(map(len, self._sized))
        # The slots of a list cover its order, but not those of a dict or a set.
        self._ordered = [x for x, _ in self._containers if isinstance(x, dict | set)]
        self._values = [*(value for _, value in watched), *itertools.chain(*self._ordered)]
        self._probes = reach.probes

    def _current(self) -> Iterator[Any]:
        return itertools.chain(
            map(dict.get, self._dicts, self._dict_keys, itertools.repeat(MISSING)),
            map(operator.call, self._getters, self._holders, self._keys),
            *self._ordered,
        )

    def holds(self) -> bool:
        return (
            list(map(len, self._sized)) == self._lengths
            and (
                all(map(operator.is_, self._current(), self._values))
                or all(map(_is_same, self._current(), self._values))
            )
            and (not self._probes or all(probe.holds() for probe in self._probes))
        )

    def changed_slots(self) -> list[Slot]:
        pairs = zip(self._slots, self._values, strict=False)
        return [slot for slot, then in pairs if not _is_same(slot.read(), then)]

    def what_changed(self) -> str:
        lengths = zip(self._containers, self._lengths, strict=False)
        names = itertools.chain(
            (slot.name for slot in self.changed_slots()),
            (name for (container, name), length in lengths if len(container) != length),
            (probe.name for probe in self._probes if not probe.holds()),
        )
        return next(names, "the set of an object's attributes or keys")
