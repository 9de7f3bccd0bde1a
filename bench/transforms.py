"""Times transforms on one CPU thread, beside JAX's `jit` and `torch.func`."""

import argparse
import itertools
import os
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from allocator import ALLOCATOR_SETTINGS

if not ALLOCATOR_SETTINGS.items() <= os.environ.items():
    os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR_SETTINGS)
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


def per_sample_gradients(
    losses: Mapping[Any, Callable[..., Any]], weights: list[Any], x: Any, y: Any
) -> Calls:
    """Each library's gradient of its own loss of one example, for all the examples."""
    axes = (None, 0, 0)
    return (
        for_plait(pl.vmap(pl.grad(losses[pl]), axes), weights, x, y)
        | for_jax(jax.vmap(jax.grad(losses[jnp]), axes), weights, x, y)
        | for_torch(torch.func.vmap(torch.func.grad(losses[torch]), axes), weights, x, y)
    )


def layers_loss(xp: Any, weights: list[Any], x: Any, y: Any) -> Any:
    for weight, bias in zip(weights[::2], weights[1::2], strict=True):
        x = xp.tanh(weight @ x + bias)
    return ((x - y) ** 2).sum()


def layers(*widths: int) -> list[Any]:
    pairs = itertools.pairwise(widths)
    return [x for m, n in pairs for x in (normal(n, m, scale=m**-0.5), normal(n))]


@row("per-sample gradients: layers of 784, 256, 256 and 10; 64 examples")
def per_sample_layers() -> Calls:
    losses = {xp: partial(layers_loss, xp) for xp in (pl, jnp, torch)}
    return per_sample_gradients(losses, layers(784, 256, 256, 10), normal(64, 784), normal(64, 10))


@row("per-sample gradients: two convolutions of 28 x 28; 64 examples")
def per_sample_convolutions() -> Calls:
    def loss(xp: Any, convolve: Any, weights: list[Any], x: Any, y: Any) -> Any:
        x = xp.tanh(convolve(xp.tanh(convolve(x[None], weights[0])), weights[1]))
        return layers_loss(xp, weights[2:], x.mean(axis=(0, 2, 3)), y)

    convolutions: dict[Any, Any] = {
        pl: pl.nn.conv2d,
        jnp: lambda x, weight: jax.lax.conv(x, weight, (1, 1), "VALID"),
        torch: torch.nn.functional.conv2d,
    }
    losses = {xp: partial(loss, xp, convolve) for xp, convolve in convolutions.items()}
    weights = [normal(32, 1, 3, 3, scale=0.3), normal(64, 32, 3, 3, scale=0.06), *layers(64, 10)]
    return per_sample_gradients(losses, weights, normal(64, 1, 28, 28), normal(64, 10))


@row("per-sample gradients: attention over 64 tokens of width 128; 32 examples")
def per_sample_attention() -> Calls:
    def loss(xp: Any, attend: Any, weights: list[Any], x: Any, y: Any) -> Any:
        q, k, v = ((x @ weight).reshape((1, 64, 4, 32)) for weight in weights[:3])
        x = x + attend(q, k, v).reshape((64, 128)) @ weights[3]
        return ((xp.tanh(x @ weights[4]) @ weights[5] - y) ** 2).mean()

    def by_heads(attend: Any, *qkv: Any) -> Any:
        return attend(*(x.transpose(1, 2) for x in qkv)).transpose(1, 2)

    def composed(q: Any, k: Any, v: Any) -> Any:
        # PyTorch's own kernel has no batching rule on the CPU.
        return torch.softmax(q @ k.mT / 32**0.5, dim=-1) @ v

    attentions: dict[Any, Any] = {
        pl: partial(by_heads, pl.nn.attention),
        jnp: jax.nn.dot_product_attention,
        torch: partial(by_heads, composed),
    }
    losses = {xp: partial(loss, xp, attend) for xp, attend in attentions.items()}
    weights = [
        *normal(4, 128, 128, scale=0.1),
        normal(128, 512, scale=0.1),
        normal(512, 128, scale=0.05),
    ]
    return per_sample_gradients(losses, weights, *normal(2, 32, 64, 128))


@row("gradient of a mean over vmap: layers of 784, 256, 256 and 10; 256 examples")
def gradient_of_vmap() -> Calls:
    def gradient(xp: Any, transforms: Any) -> Any:
        losses = transforms.vmap(partial(layers_loss, xp), (None, 0, 0))
        return transforms.grad(lambda *given: losses(*given).mean())

    arrays = layers(784, 256, 256, 10), normal(256, 784), normal(256, 10)
    return (
        for_plait(gradient(pl, pl), *arrays)
        | for_jax(gradient(jnp, jax), *arrays)
        | for_torch(gradient(torch, torch.func), *arrays)
    )


def through_steps(step: Callable[..., Any], parameters: Any, start: Any) -> Calls:
    """The gradient by the parameters of the mean square of a state after 1,000 steps."""

    def loss(xp: Any, scan: Callable[..., Any], p: Any, state: Any) -> Any:
        last, _ = scan(lambda now, _: (step(xp, p, now), None), state, None, length=1000)
        return xp.mean(xp.square(jax.tree.leaves(last)[0]))

    return for_plait(pl.grad(partial(loss, pl, pl.scan)), parameters, start) | for_jax(
        jax.grad(partial(loss, jnp, jax.lax.scan)), parameters, start
    )


@row("gradient of 1,000 RK4 steps of the Lorenz system")
def lorenz() -> Calls:
    def step(xp: Any, p: Any, u: Any, dt: float = 0.001) -> Any:
        def slope(v: Any) -> Any:
            x, y, z = v[0], v[1], v[2]
            return xp.stack([p[0] * (y - x), x * (p[1] - z) - y, x * y - p[2] * z])

        k1 = slope(u)
        k2 = slope(u + dt / 2 * k1)
        k3 = slope(u + dt / 2 * k2)
        k4 = slope(u + dt * k3)
        return u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return through_steps(step, np.array([10, 28, 8 / 3], "float32"), np.ones(3, "float32"))


@row("gradient of 1,000 steps of 32 bodies")
def bodies() -> Calls:
    def step(xp: Any, masses: Any, state: Any, dt: float = 0.001) -> Any:
        x, v = state
        apart = x[None, :, :] - x[:, None, :]
        squares = xp.sum(apart * apart, axis=-1) + 0.1
        pull = masses / (squares * xp.sqrt(squares))
        v = v + dt * xp.sum(apart * pull[:, :, None], axis=1)
        return x + dt * v, v

    return through_steps(step, np.abs(normal(32, scale=0.1)), tuple(normal(2, 32, 3)))


@row("gradient of 1,000 steps of a 128 x 128 wave")
def wave() -> Calls:
    def step(xp: Any, speeds: Any, state: Any) -> Any:
        u, before = state
        around = sum(xp.roll(u, shift, axis=axis) for shift in (1, -1) for axis in (0, 1))
        return 2 * u - before + speeds * (around - 4 * u), u

    ripple = np.sin(np.linspace(0, 2 * np.pi, 128, endpoint=False, dtype="float32"))
    start = np.outer(ripple, ripple)
    return through_steps(step, 0.1 + normal(128, 128, scale=0.01), (start, start))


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
