"""Times one call in Plait and in the peers that give the same result."""

import math
import statistics
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import plait as pl
from breadth.calls import Call
from breadth.libraries import Library, NumPy, Plait, PyTorch, first_of, on_host
from breadth.operands import Operands

ROUNDS = 3
LOOP_SECONDS = 0.003


@dataclass
class Timing:
    call: Call
    size: str
    is_gradient: bool
    seconds: float = math.inf
    # The fastest, or "" if none computes the same.
    peer: str = ""
    peer_seconds: float = math.inf

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def wait_for_idle_threads() -> None:
    """The last contestant's threads spin for a while, and would take cores from the next."""
    pause = 0.005  # Longer than a tick of the clock that counts their time.
    for _ in range(60):
        start = time.process_time()
        time.sleep(pause)
        if time.process_time() - start < pause / 5:
            return


def of_kind(values: Any, dtype: str) -> Any:
    """Reals as numbers that suit the dtype."""
    if dtype == "bool":
        return values > 0
    if "int" in dtype:
        return np.rint(np.abs(values) if dtype.startswith("u") else values)
    return values + 0.5j * values[::-1] if "complex" in dtype else values


class Contest:
    def __init__(self, device: str, count: int, size: str, seed: int) -> None:
        self.size, self.operands = size, Operands(count, seed)
        self.libraries: dict[str, Library] = {"plait": Plait(device)}
        # WebGPU's peer is Plait's own CUDA back end.
        if device.startswith("webgpu"):
            self.libraries["cuda"] = Plait("cuda")
        else:
            self.libraries["torch"] = PyTorch(device)
        if device == "cpu":
            self.libraries["numpy"] = NumPy()
        self.kept: dict[object, Any] = {}

    def operand(self, library: str, name: str, call: Call) -> Any:
        def convert(values: Any) -> Any:
            if isinstance(values, list):
                return [convert(x) for x in values]
            if values.dtype.kind != "f":
                return self.libraries[library].array(values, values.dtype.name)
            return self.libraries[library].array(of_kind(values, call.dtype), call.dtype)

        domain = call.domains.get(name)
        key = library, name, domain, call.dtype
        if key not in self.kept:
            if len(self.kept) > 64:
                self.kept.clear()
            operands = self.operands
            self.kept[key] = convert(
                operands.within(name, *domain) if domain else operands.named(name)
            )
        return self.kept[key]

    def prepare(self, library: str, call: Call, is_gradient: bool) -> Callable[[], Any]:
        expression = call.expressions["plait" if library == "cuda" else library]
        scope = self.libraries[library].names(call.dtype) | self.operands.sizes
        used = compile(expression, "<call>", "eval").co_names
        named = sorted({*call.domains, *self.operands.makers}.intersection(used))
        scope |= {name: self.operand(library, name, call) for name in named}
        if not is_gradient:
            return eval(f"lambda: {expression}", scope)  # type: ignore[no-any-return]
        variables = [name for name in named if "float" in str(getattr(scope[name], "dtype", ""))]
        whole = eval(f"lambda {', '.join(variables)}: {expression}", scope)
        inputs = [scope[name] for name in variables]
        dy = first_of(whole(*inputs)) * 1
        gradient = self.libraries[library].gradient  # type: ignore[attr-defined]
        return partial(gradient, lambda *xs: first_of(whole(*xs)), inputs, dy)

    def peers_of(self, call: Call, is_gradient: bool, result: Any) -> dict[str, Callable[[], Any]]:
        """Those that have the function, for this dtype, with this meaning."""
        expected, peers = on_host(result), {}
        for library in list(self.libraries)[1:]:
            try:
                peer = self.prepare(library, call, is_gradient)
                found = on_host(peer())
            except Exception:  # Each library has its own way to refuse.
                continue
            if found.shape == expected.shape and (
                not call.has_unique_result or are_close(found, expected, call.dtype)
            ):
                peers[library] = peer
        return peers

    def median_seconds(self, library: str, call: Callable[[], Any], bound: float) -> float:
        """A call that takes longer than `bound` is timed only once."""
        timer = timeit.Timer(call)  # Making it takes longer than a hundred small calls.

        def loop(count: int) -> float:
            self.libraries[library].wait()
            start = time.perf_counter()
            timer.timeit(count)
            self.libraries[library].wait()
            return (time.perf_counter() - start) / count

        wait_for_idle_threads()
        guess = loop(1)
        if guess > bound:
            return guess
        count = math.ceil(LOOP_SECONDS / (loop(3) if guess < LOOP_SECONDS else guess))
        return statistics.median(loop(count) for _ in range(ROUNDS))

    def time(self, call: Call, with_gradient: bool) -> Iterator[Timing]:
        """The call, and then with its gradient if the peer has one."""
        for is_gradient in (False, True)[: 1 + with_gradient]:
            with warnings.catch_warnings(action="ignore"):
                own = self.prepare("plait", call, is_gradient)
                result = own()
                peers = self.peers_of(call, is_gradient, result)
                timing = Timing(call, self.size, is_gradient)
                for library, peer in peers.items():
                    seconds = self.median_seconds(library, peer, 3 * timing.peer_seconds + 1e-3)
                    if seconds < timing.peer_seconds:
                        timing.peer, timing.peer_seconds = library, seconds
                timing.seconds = self.median_seconds("plait", own, math.inf)
            yield timing
            if not (peers.keys() - {"numpy"} and takes_gradient(call, first_of(result))):
                return


def takes_gradient(call: Call, result: Any) -> bool:
    """In `float32` and `bfloat16`, where the result is a tensor that depends on the operands."""
    return (
        call.dtype in ("float32", "bfloat16")
        and call.is_differentiable
        and isinstance(result, pl.Tensor)
        and result.dtype.name in (call.dtype, "complex64")
        and "device=" not in call.expressions["plait"]
        and ".__" not in call.expressions["plait"]
    )


def are_close(found: Any, expected: Any, dtype: str) -> bool:
    finite = np.isfinite(found) & np.isfinite(expected)
    error = np.linalg.norm((found - expected)[finite])
    return bool(error <= (0.2 if dtype == "bfloat16" else 0.02) * np.linalg.norm(expected[finite]))
