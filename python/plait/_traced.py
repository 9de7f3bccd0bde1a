"""What `compile` and `fuse` share: a Python function, traced in C++ on flat lists of tensors.

A trace is replayed only while the arguments nest alike and a `Guard` finds the state that the
function reaches unchanged. A slot that is seen to get new tensors, from the function or from its
caller, is *lifted*: from then on its tensors are extra arguments, and what the function stores
there are extra results. Any other change of that state makes the next call trace again.
"""

import contextlib
import functools
import gc
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from plait._core import Tensor, _Float, _TraceTag
from plait._floats import ArgumentFlattener, Float, PlainResultFlattener, plain
from plait._guard import Guard
from plait._holders import MISSING, Contents, apply_changes, changes_between, contents_of
from plait._reach import Reach, Slot, holding
from plait._retracing import RetraceCounter
from plait._tree import Flattener, ResultFlattener, Structure, holds_tensors, is_atom, unflatten

_MOST_NESTINGS = 64
_MOST_STATES = 16


class _Tracing(threading.local):
    def __init__(self) -> None:
        # For each trace on this thread, from the outermost: what adds a function to its guards.
        self.watchers: list[Callable[[Any], None]] = []


_tracing = _Tracing()


def is_tracing() -> bool:
    return bool(_tracing.watchers)


def watched[R](hook: Callable[[Tensor], R]) -> Callable[[Tensor], R]:
    """A hook that adds itself to the guards of the traces that call it. Only C++ leads to it."""

    def call(gradient: Tensor) -> R:
        for watch in _tracing.watchers:
            watch(hook)
        return hook(gradient)

    return call


@contextlib.contextmanager
def tracing(watch: Callable[[Any], None]) -> Iterator[None]:
    _tracing.watchers.append(watch)
    try:
        yield
    finally:
        _tracing.watchers.pop()


@contextlib.contextmanager
def _leaving_no_garbage() -> Iterator[None]:
    """C++ would take a tensor in a dead cycle for one that the function has stored.

    While the collector rests, all new objects stay in the youngest generation, which is quickly
    collected.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        if was_enabled:
            gc.enable()


class _Nesting(NamedTuple):
    structure: Any
    # The position among the leaves, and the type, of each float.
    floats: tuple[tuple[int, type], ...]


def _nesting(structure: Any, given: Flattener) -> _Nesting:
    return _Nesting(structure, tuple(given.floats) if type(given) is ArgumentFlattener else ())


class _Outcome(NamedTuple):
    """What one trace returned and stored."""

    # If there are no `holders` or `logs`, that of the result. Otherwise that of the result, the
    # changes to each holder, and the items appended to each log.
    structure: Structure
    # A number stands for that container among the arguments.
    holders: list[Any]
    logs: list[list[Any]]


class _Variant:
    """The traces of a function for one nesting of its arguments and one state."""

    def __init__(self, owner: "Traced", arguments: _Nesting, lifted: list[Slot]) -> None:
        self.arguments, self._lifted, self._f = arguments, lifted, owner.f
        self._takes_floats = owner.counter is not None
        # False once the function has turned out to need real floats.
        self._floats_vary = True
        self.trace_count = 0
        self.guards: list[Guard] = []
        # What the function changed that a replay cannot, and the slots that it stored tensors in.
        self.spoiled_by: str | None = None
        self.rebound: list[Slot] = []
        self._outcomes: weakref.WeakKeyDictionary[_TraceTag, _Outcome] = weakref.WeakKeyDictionary()
        # Python's collector cannot see references from C++, so none may be part of a cycle. That is
        # why C++ holds the function weakly, and a tag in place of the outcome itself.
        self.flat = owner.kind(functools.partial(_Variant._trace, weakref.proxy(self)))

    def holds(self) -> bool:
        return all(map(Guard.holds, self.guards))

    def call(self, given: Flattener) -> Any:
        if self.arguments.floats:
            outputs, tag = self._call_with_floats(given.tensors)
        else:
            outputs, tag = (
                self.flat(given.tensors, ()) if self._takes_floats else self.flat(given.tensors)
            )
        structure, holders, logs = self._outcomes[tag]
        returned = unflatten(structure, outputs, given.containers)
        if not holders and not logs:
            return returned
        result, changes, appended = returned
        for holder, new in zip(holders, changes, strict=True):
            apply_changes(
                given.containers[holder] if isinstance(holder, int) else holder, dict(new)
            )
        for log, items in zip(logs, appended, strict=True):
            log.extend(items)
        return result

    def _call_with_floats(self, leaves: list[Any]) -> Any:
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        floats = [leaves[at] for at, _ in self.arguments.floats]
        trace_count = self.trace_count
        try:
            return self.flat(tensors, floats)
        except TypeError:
            if not self._floats_vary or self.trace_count == trace_count:
                raise
        # Some code, such as `json`'s, takes nothing but a real float.
        self._floats_vary = False
        try:
            return self.flat(tensors, floats)
        except BaseException:
            self._floats_vary = True
            raise

    def _new_reach(self) -> Reach:
        return Reach(self._lifted, getattr(self._f, "__module__", None))

    def _snapshot(self, inputs: Any) -> Reach:
        reach, found, args = self._new_reach(), ArgumentFlattener(), inputs[0]
        found.describe(inputs)
        receiver = args[0] if args and any(args[0] is x for x in found.objects) else MISSING
        reach.add(self._f, receiver, "the function")
        # The methods of a container's class, such as a dataclass's, may be called too.
        for node in [*found.objects, *set(map(type, found.containers))]:
            if node is not receiver:
                reach.add(node)
        return reach

    def _watch(self, hook: Any) -> None:
        reach = self._new_reach()
        reach.add(hook, name="a hook")
        self.guards.append(Guard(reach))

    def _leaves(
        self, tensors: Sequence[Tensor], floats: Sequence[_Float], made: list[weakref.ref[Float]]
    ) -> list[Any]:
        leaves: list[Any] = list(tensors)
        for (at, kind), x in zip(self.arguments.floats, floats, strict=True):
            leaves.insert(at, Float(x, kind, made) if self._floats_vary else kind(x._read()))
        return leaves

    def _trace(
        self, tensors: Sequence[Tensor], floats: Sequence[_Float] = ()
    ) -> tuple[list[Tensor], _TraceTag]:
        self.trace_count += 1
        made: list[weakref.ref[Float]] = []
        with _leaving_no_garbage():
            outputs, outcome = self._run(self._leaves(tensors, floats, made))
        # One that is still there was stored where a replay would not renew it.
        for reference in made:
            plain(reference())
        tag = _TraceTag()
        self._outcomes[tag] = outcome
        return outputs, tag

    def _run(self, leaves: list[Any]) -> tuple[list[Tensor], _Outcome]:
        containers: list[Any] = []
        args, keywords, lifted = inputs = unflatten(self.arguments.structure, leaves, containers)
        before = [contents_of(container) for container in containers]
        with holding(self._lifted, lifted):
            reach = self._snapshot(inputs)
            if self.arguments.floats and self._floats_vary and reach.asks_type:
                raise TypeError("`type` would tell a stand-in from a float")
            self.guards = self.guards or [Guard(reach)]
            try:
                with tracing(self._watch):
                    result = self._f(*args, **dict(keywords))
            except BaseException:
                reach.undo()
                raise
            logs, appended = _take_appended(reach)
            changes = self._take_changes(reach)
        for number, container in enumerate(containers):
            if new := changes_between(before[number], contents_of(container)):
                changes.append((number, new))
        if changes or logs:
            result = result, tuple(tuple(new.items()) for _, new in changes), appended
        flattener = PlainResultFlattener(containers, reach.has)
        structure = flattener.describe(result)
        return flattener.tensors, _Outcome(structure, [holder for holder, _ in changes], logs)

    def _take_changes(self, reach: Reach) -> list[tuple[Any, Contents]]:
        """Undoes the function's changes to its state, and returns them for the call to make."""
        names = [probe.name for probe in (*reach.streams, *reach.probes) if not probe.holds()]
        changes = reach.changes()
        flattener = ResultFlattener((), reach.has)
        flattener.describe([list(new.values()) for _, new, _ in changes])
        # A new optimizer or closure may hold the very tensors that are stored beside it, which
        # copies would part from it. Those stay, and C++ gives them their values.
        must_stay = any(not is_atom(node) for node in flattener.objects)
        taken = []
        for holder, new, old in changes:
            for key in list(new):
                if (id(holder), key) in reach.lifted:
                    continue
                names.append(reach.name_of(holder, key))
                if holds_tensors(new[key]) and not isinstance(holder, set):
                    self.rebound.append(Slot(holder, key, names[-1]))
                if must_stay:
                    del new[key], old[key]
            apply_changes(holder, old)
            taken.append((holder, new))
        self.spoiled_by = next(iter(names), self.spoiled_by)
        return taken


def _take_appended(reach: Reach) -> tuple[list[list[Any]], tuple[tuple[Any, ...], ...]]:
    """The lists that only got new items, with tensors among those, and those items, taken off."""
    logs, appended = [], []
    for log, length in reach.logs.values():
        log[length:] = map(plain, log[length:])
        if id(log) not in reach.containers and holds_tensors(log[length:]):
            logs.append(log)
            appended.append(tuple(log[length:]))
            del log[length:]
    return logs, tuple(appended)


class _Family:
    """The variants for one nesting of the arguments, the most recently used first."""

    def __init__(self) -> None:
        self.variants: list[_Variant] = []
        self.lifted: list[Slot] = []
        # While a call reads and writes lifted slots, or stand-ins are in them, no other may.
        self.lock = threading.RLock()
        _families.add(self)

    def lift(self, slots: list[Slot]) -> bool:
        known = {slot.identity for slot in self.lifted}
        new = {x.identity: x for x in slots if x.identity not in known and _can_lift(x.read())}
        if new:
            self.lifted, self.variants = [*self.lifted, *new.values()], []
        return bool(new)


_families: weakref.WeakSet[_Family] = weakref.WeakSet()


def _renew_locks() -> None:
    """A child of `fork` lacks the threads that held them."""
    for family in _families:
        family.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


def _can_lift(value: object) -> bool:
    flattener = Flattener()
    with contextlib.suppress(RecursionError):
        flattener.describe(value)
        return bool(flattener.tensors)
    return False


class Traced:
    """`f` as a function that is traced by `kind`, and replayed while that gives the same.

    With `max_signatures`, `kind` also takes the floats among the arguments, and there is a warning
    at the first trace past that many.
    """

    def __init__(
        self,
        kind: Callable[[Any], Any],
        f: Callable[..., Any],
        function: str,
        max_signatures: int | None = None,
    ) -> None:
        self.kind, self.f, self._function = kind, f, function
        self.counter = None if max_signatures is None else RetraceCounter(f, max_signatures)
        self._flattener = Flattener if max_signatures is None else ArgumentFlattener
        self._most_states = max(_MOST_STATES, max_signatures or 0)
        most_nestings = max(_MOST_NESTINGS, max_signatures or 0)
        self._family_for = functools.lru_cache(most_nestings)(lambda _: _Family())
        self.latest: _Variant | None = None
        # Why the latest variant was made, if an earlier one would not do.
        self.reason: str | None = None

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = self._flattener()
        own = given.describe(args), given.describe(tuple(kwargs.items()))
        for node in given.objects:
            if not isinstance(node, Hashable):
                kind = type(node).__name__
                raise TypeError(
                    f"{self._function}: arguments must be tensors or hashable, not {kind}"
                )
        family = self._family_for(_nesting(own, given))
        if not family.lifted:
            for variant in family.variants:
                if variant.holds():
                    return self._use(family, variant, given, args, kwargs)
        with family.lock:
            return self._call_with_lifted(family, args, kwargs)

    def _call_with_lifted(
        self, family: _Family, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        given = self._flattener()
        values = tuple(slot.read() for slot in family.lifted)
        arguments = _nesting(given.describe((args, tuple(kwargs.items()), values)), given)
        for variant in family.variants:
            if variant.arguments == arguments and variant.holds():
                return self._use(family, variant, given, args, kwargs)
        for guard in family.variants[0].guards if family.variants else ():
            if not guard.holds():
                self.reason = f"{guard.what_changed()} changed"
                if family.lift(guard.changed_slots()):
                    return self._call_with_lifted(family, args, kwargs)
        return self._use(family, _Variant(self, arguments, family.lifted), given, args, kwargs)

    def _use(
        self,
        family: _Family,
        variant: _Variant,
        given: Flattener,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        self.latest, trace_count = variant, variant.trace_count
        result = variant.call(given)
        if variant.spoiled_by is not None:
            self.reason = f"the function changes {variant.spoiled_by}"
            family.variants = [x for x in family.variants if x is not variant]
            family.lift(variant.rebound)
        elif not family.variants or family.variants[0] is not variant:
            others = [x for x in family.variants if x is not variant]
            family.variants = [variant, *others[: self._most_states - 1]]
        if variant.trace_count != trace_count and self.counter is not None:
            self.counter.count(args, kwargs, self.reason)
        return result
