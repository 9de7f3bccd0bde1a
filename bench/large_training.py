"""Times compiled training steps of ResNet-50 and Llama 1B on a GPU, beside PyTorch's.

The weights are `float32` and the activations `bfloat16`, and a step includes the optimizer's.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import plait as pl
from decoding import SHAPES, Shape
from plait import Tensor, nn

type Linear = Callable[[Tensor, Tensor], Tensor]
type Training = tuple[Callable[[], Tensor], pl.optim.AdamW | pl.optim.SGD]

WARM_UP, STEPS = 3, 10


def convolution(channels: int, width: int, taps: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, width, taps, stride, taps // 2, bias=False), nn.BatchNorm(width)
    )


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(channels, width, 1),
            nn.relu,
            convolution(width, width, 3, stride),
            nn.relu,
            convolution(width, 4 * width, 1),
        )
        self.skip = convolution(channels, 4 * width, 1, stride) if channels != 4 * width else None

    def forward(self, x: Tensor) -> Tensor:
        return nn.relu(self.body(x) + (self.skip(x) if self.skip is not None else x))


def resnet_blocks() -> list[tuple[int, int, int]]:
    """The channels, width and stride of each."""
    blocks, channels = [], 64
    for width, count in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for i in range(count):
            blocks.append((channels, width, 2 if i == 0 and width > 64 else 1))
            channels = 4 * width
    return blocks


def resnet(device: str) -> Training:
    """ResNet-50 on 128 images of 224 × 224, with SGD and momentum."""
    model = nn.Sequential(
        convolution(3, 64, 7, 2),
        lambda x: nn.max_pool2d(nn.relu(x), 3, stride=2, padding=1),
        *(Bottleneck(*block) for block in resnet_blocks()),
        lambda x: x.mean(axis=(2, 3)),
        nn.Linear(2048, 1000),
    ).to_device(device)
    images = pl.random.normal(shape=(128, 3, 224, 224), dtype=pl.bfloat16, device=device)
    labels = pl.random.integers(0, 1000, shape=128, device=device)
    optimizer = pl.optim.SGD(model, 0.01, momentum=0.9)
    return lambda: nn.cross_entropy(model(images), labels), optimizer


def llama(s: Shape, linear: Linear, batch: Callable[[], Tensor], device: str) -> Training:
    """With AdamW. The head's product is always `bfloat16`."""
    heads = (s.heads, s.kv_heads, s.kv_heads)

    def matrix(*shape: int) -> Tensor:
        return pl.random.normal(0, 0.02, shape=shape, device=device)

    table, last_norm = matrix(s.vocabulary, s.width), pl.ones(s.width, device=device)
    layers = [
        {
            "norm": pl.ones(s.width, device=device),
            "qkv": matrix(sum(heads) * s.head_size, s.width),
            "out": matrix(s.width, s.heads * s.head_size),
            "second_norm": pl.ones(s.width, device=device),
            "gate": matrix(s.hidden, s.width),
            "up": matrix(s.hidden, s.width),
            "down": matrix(s.width, s.hidden),
        }
        for _ in range(s.layers)
    ]
    parameters = [table, last_norm, *(x for layer in layers for x in layer.values())]
    for parameter in parameters:
        parameter.requires_grad = True

    def loss() -> Tensor:
        tokens = batch()
        positions = pl.arange(tokens.shape[1] - 1, device=device)
        x = nn.embedding(tokens[:, :-1], table).astype(pl.bfloat16)
        for w in layers:
            qkv = linear(nn.rms_norm(x, w["norm"]), w["qkv"])
            qkv = qkv.reshape(*x.shape[:2], -1, s.head_size).transpose(1, 2)
            q, k, v = qkv[:, : s.heads], qkv[:, s.heads : -s.kv_heads], qkv[:, -s.kv_heads :]
            mixed = nn.attention(nn.rope(q, positions), nn.rope(k, positions), v, causal=True)
            x = x + linear(mixed.transpose(1, 2).reshape(x.shape), w["out"])
            h = nn.rms_norm(x, w["second_norm"])
            x = x + linear(nn.gated(linear(h, w["gate"]), linear(h, w["up"])), w["down"])
        return nn.linear_cross_entropy(nn.rms_norm(x, last_norm), table, tokens[:, 1:])

    return loss, pl.optim.AdamW(parameters, 1e-4)


def llama_1b(linear: Linear, device: str) -> Training:
    """On 4 × 2,048 tokens."""
    shape = SHAPES["llama-1b"]
    tokens = pl.random.integers(0, shape.vocabulary, shape=(4, 2049), device=device)
    return llama(shape, linear, lambda: tokens, device)


NETWORKS: dict[str, Callable[[str], Training]] = {
    "resnet-50": resnet,
    "llama-1b": partial(llama_1b, nn.linear),
    "llama-1b-fp8": partial(llama_1b, pl.quant.fp8_linear),
}


def compiled_step(training: Training) -> Callable[[], Tensor]:
    forward, optimizer = training

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return pl.compile(step)


def report(name: str, step: Callable[[], Any], peak_bytes: Callable[[], int]) -> None:
    losses = [step().item() for _ in range(WARM_UP)]
    start = time.perf_counter()
    losses.append([step() for _ in range(STEPS)][-1].item())
    milliseconds = (time.perf_counter() - start) / STEPS * 1e3
    print(
        f"{name}: {milliseconds:.1f} ms a step, {peak_bytes() / 1e9:.1f} GB at the peak,",
        f"a loss from {losses[0]:.3f} to {losses[-1]:.3f}",
    )


def report_peer(network: str, device: str) -> None:
    """PyTorch has no FP8 training of its own, so its products stay `bfloat16`."""
    peer = import_module("large_training_torch")
    if network == "resnet-50":
        make = partial(peer.resnet, resnet_blocks())
    else:
        make = partial(peer.llama, SHAPES["llama-1b"])
    report("PyTorch", peer.stepper(make, device), peer.torch.cuda.max_memory_allocated)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--profile", metavar="FILE", help="write a trace of one more step")
    parser.add_argument("--alone", action="store_true", help="leave PyTorch out")
    arguments = parser.parse_args()
    pl.random.seed(0)
    step = compiled_step(NETWORKS[arguments.network](arguments.device))
    report(arguments.network, step, lambda: pl.memory_stats(arguments.device).peak_bytes)
    if arguments.profile:
        with pl.profile(arguments.profile):
            step()
    if not arguments.alone:
        report_peer(arguments.network, arguments.device)


if __name__ == "__main__":
    main()
