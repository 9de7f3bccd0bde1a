"""Times training steps of small networks beside eager PyTorch, from the same weights.

usage: training.py [--device DEVICE] [--cpu-time] [NETWORK...]
"""

import argparse
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import plait as pl
from timing import time_together

type Network = tuple[Any, Callable[[Any], Any]]


def cnn(nn: Any, functional: Any) -> Network:
    """Two convolutions with batch norm and pooling, on 64 images of 3 × 32 × 32."""
    norm = getattr(nn, "BatchNorm2d", None) or nn.BatchNorm
    layers = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        norm(32),
        nn.Conv2d(32, 64, 3, padding=1),
        norm(64),
        nn.Linear(4096, 10),
    )

    def forward(x: Any) -> Any:
        for i in (0, 2):
            x = functional.max_pool2d(functional.relu(layers[i + 1](layers[i](x))), 2)
        return layers[4](x.flatten(1))

    return layers, forward


def lenet(nn: Any, functional: Any) -> Network:
    """Convolutions of 5 × 5 with pooling, on 64 images of 1 × 28 × 28."""
    layers = nn.Sequential(nn.Conv2d(1, 16, 5), nn.Conv2d(16, 32, 5), nn.Linear(512, 10))

    def forward(x: Any) -> Any:
        for i in (0, 1):
            x = functional.max_pool2d(functional.relu(layers[i](x)), 2)
        return layers[2](x.flatten(1))

    return layers, forward


def recurrent(kind: str) -> Callable[[Any, Any], Network]:
    """256 units, on 64 steps of 32 sequences of width 128."""

    def make(nn: Any, _functional: Any) -> Network:
        layers = nn.Sequential(getattr(nn, kind)(128, 256), nn.Linear(256, 10))
        return layers, lambda x: layers[1](layers[0](x)[0].mean(axis=0))

    return make


NETWORKS: dict[str, tuple[Callable[[Any, Any], Network], tuple[int, ...], int]] = {
    "cnn": (cnn, (64, 3, 32, 32), 64),
    "lenet": (lenet, (64, 1, 28, 28), 64),
    "lstm": (recurrent("LSTM"), (64, 32, 128), 32),
    "gru": (recurrent("GRU"), (64, 32, 128), 32),
}


def stepper(
    forward: Any, functional: Any, optimizer: Any, x: Any, labels: Any
) -> Callable[[], Any]:
    def step() -> Any:
        optimizer.zero_grad()
        loss = functional.cross_entropy(forward(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def steps_of(name: str, device: str) -> dict[str, Callable[[], Any]]:
    make, shape, batch = NETWORKS[name]
    rng = np.random.default_rng(0)
    data = rng.normal(size=shape).astype(np.float32), rng.integers(10, size=batch)
    torch.manual_seed(0)
    theirs, forward = make(torch.nn, torch.nn.functional)
    state = {key: pl.from_dlpack(x) for key, x in theirs.state_dict().items()}
    steps = {}
    for mode in ("eager", "compiled"):
        own, own_forward = make(pl.nn, pl.nn)
        own.to_device(device).load_state_dict(state)
        inputs = [pl.asarray(x, device=device) for x in data]
        step = stepper(own_forward, pl.nn, pl.optim.AdamW(own, 1e-4), *inputs)
        steps[mode] = pl.compile(step) if mode == "compiled" else step
    optimizer = torch.optim.AdamW(theirs.to(device).parameters(), 1e-4, fused=True)
    given = [torch.tensor(x, device=device) for x in data]
    steps["PyTorch"] = stepper(forward, torch.nn.functional, optimizer, *given)
    losses = [[step().item() for _ in range(3)] for step in steps.values()]
    np.testing.assert_allclose(losses, [losses[-1]] * len(losses), rtol=2e-3)
    return steps


def least_cpu_time(steps: dict[str, Callable[[], Any]]) -> dict[str, float]:
    timers = {mode: timeit.Timer(step, timer=time.process_time) for mode, step in steps.items()}
    rounds = [{mode: timer.timeit(1) for mode, timer in timers.items()} for _ in range(15)]
    return {mode: min(times[mode] for times in rounds) for mode in steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help=", ".join(NETWORKS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu-time", action="store_true", help="on one thread, for a busy machine")
    arguments = parser.parse_args()
    if arguments.cpu_time:
        pl.set_num_threads(1)
        torch.set_num_threads(1)
    print("| ms a step | eager | compiled | PyTorch |\n|---|--:|--:|--:|")
    for name in arguments.networks or NETWORKS:
        steps = steps_of(name, arguments.device)
        seconds = (
            least_cpu_time(steps) if arguments.cpu_time else time_together(steps, arguments.device)
        )
        print(f"| {name} | {' | '.join(f'{x * 1e3:.1f}' for x in seconds.values())} |", flush=True)


if __name__ == "__main__":
    main()
