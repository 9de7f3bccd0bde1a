"""Times transforms on one CPU thread, beside JAX's `jit` and `torch.func`."""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

# XLA sizes its pool by the cores that the process may use, so this comes before its import.
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np
import torch

import plait as pl

type Call = Callable[[], Any]
# For each column that a row has, a call. All of them must give the same numbers.
type Calls = dict[str, Call]

COLUMNS = ["Plait, compiled", "Plait, eager", "JAX", "torch.func"]
ROUNDS = 7
LOOP_SECONDS = 0.03

ROWS: dict[str, Callable[[], Calls]] = {}


def row(name: str) -> Callable[[Callable[[], Calls]], Callable[[], Calls]]:
    return lambda make: ROWS.setdefault(name, make)


def normal(*shape: int, scale: float = 1) -> Any:
    return (np.random.default_rng(shape).normal(size=shape) * scale).astype(np.float32)


def for_plait(f: Callable[..., Any], *arrays: Any) -> Calls:
    tensors = jax.tree.map(partial(pl.asarray, copy=True), arrays)
    return {
        "Plait, compiled": partial(pl.compile(f), *tensors),
        "Plait, eager": partial(f, *tensors),
    }


def for_jax(f: Callable[..., Any], *arrays: Any) -> Calls:
    compiled, given = jax.jit(f), jax.tree.map(jnp.asarray, arrays)
    return {"JAX": lambda: jax.block_until_ready(compiled(*given))}


def for_torch(f: Callable[..., Any], *arrays: Any) -> Calls:
    return {"torch.func": partial(f, *jax.tree.map(torch.asarray, arrays))}


@row("Jacobian of two layers, 500 x 500")
def square_jacobian() -> Calls:
    def f(xp: Any, x: Any, first: Any, second: Any) -> Any:
        return xp.tanh(second @ xp.tanh(first @ x))

    arrays = normal(500), *normal(2, 500, 500, scale=0.04)
    return (
        for_plait(pl.jacobian(partial(f, pl)), *arrays)
        | for_jax(jax.jacrev(partial(f, jnp)), *arrays)
        | for_torch(torch.func.jacrev(partial(f, torch)), *arrays)
    )


@row("Jacobian of a curve's residuals, 10,000 x 3")
def tall_jacobian() -> Calls:
    def f(xp: Any, p: Any, t: Any, y: Any) -> Any:
        return p[0] * xp.exp(-p[1] * t) * xp.cos(p[2] * t) - y

    arrays = np.array([2, 0.3, 1.5], "float32"), np.linspace(0, 10, 10_000, dtype="float32")
    return (
        for_plait(pl.jacobian(partial(f, pl)), *arrays, normal(10_000))
        | for_jax(jax.jacfwd(partial(f, jnp)), *arrays, normal(10_000))
        | for_torch(torch.func.jacfwd(partial(f, torch)), *arrays, normal(10_000))
    )


def check_agreement(name: str, results: dict[str, Any]) -> None:
    expected = jax.tree.leaves(results[COLUMNS[0]])
    for column, result in results.items():
        for x, y in zip(jax.tree.leaves(result), expected, strict=True):
            if np.linalg.norm(np.asarray(x) - np.asarray(y)) > 1e-3 * np.linalg.norm(np.asarray(y)):
                raise SystemExit(f"{name}: {column} disagrees with {COLUMNS[0]}")


def cpu_seconds(call: Call, count: int = 1) -> float:
    start = time.process_time()
    for _ in range(count):
        call()
    return (time.process_time() - start) / count


def best_seconds(calls: Calls) -> dict[str, float]:
    """The least CPU time of each call. Their loops take turns, so that drift hits all alike."""
    counts = {name: 1 + int(LOOP_SECONDS / cpu_seconds(call, 2)) for name, call in calls.items()}
    rounds = [
        {name: cpu_seconds(call, counts[name]) for name, call in calls.items()}
        for _ in range(ROUNDS)
    ]
    return {name: min(times[name] for times in rounds) for name in calls}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench transforms", description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the rows whose names have one of these")
    words = parser.parse_args().words
    chosen = [name for name in ROWS if not words or any(word in name for word in words)]
    if not chosen:
        parser.error(f"no row matches; they are: {'; '.join(ROWS)}")
    pl.set_num_threads(1)
    torch.set_num_threads(1)
    print(f"| milliseconds | {' | '.join(COLUMNS)} | first call: Plait | JAX |")
    print("|---|" + "--:|" * (len(COLUMNS) + 2))
    for name in chosen:
        calls = ROWS[name]()
        firsts = [
            cpu_seconds(calls[column]) if column in calls else None for column in COLUMNS[::2]
        ]
        check_agreement(name, {column: call() for column, call in calls.items()})
        times = [*map(best_seconds(calls).get, COLUMNS), *firsts]
        cells = [
            "" if x is None else f"{x * 1e3:,.{3 if x < 1e-3 else 2 if x < 0.1 else 0}f}"
            for x in times
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
