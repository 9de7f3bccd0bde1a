"""Trains a byte-level Llama on this repository's text in `bfloat16` and in FP8.

Both runs start from the same weights and see the same batches, so their losses should agree.
"""

import argparse
from pathlib import Path

import numpy as np

import plait as pl
from decoding import Shape
from large_training import Linear, compiled_step, llama

SHAPE = Shape(layers=6, width=512, heads=8, head_size=64, hidden=2048, vocabulary=256)
BATCH, LENGTH, STEPS, STRETCH = 32, 512, 500, 50
PEAK_RATE = 3e-4


def mean_losses(linear: Linear, text: pl.Tensor, device: str) -> list[float]:
    """One for each stretch of steps."""

    def batch() -> pl.Tensor:
        starts = pl.random.integers(0, len(text) - LENGTH, shape=(BATCH, 1), device=device)
        return text[starts + pl.arange(LENGTH + 1, device=device)]

    pl.random.seed(0)
    training = llama(SHAPE, linear, batch, device)
    step = compiled_step(training)
    rate = pl.optim.schedules.warmup(pl.optim.schedules.cosine(PEAK_RATE, STEPS), STRETCH)
    losses = []
    for i in range(STEPS):
        training[1].lr = rate(i)
        losses.append(step().item())
    return list(np.reshape(losses, (-1, STRETCH)).mean(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    root = Path(__file__).parents[1]
    files = sorted([*root.glob("docs/*.md"), *root.glob("src/**/*.?pp")])
    content = np.frombuffer(b"".join(file.read_bytes() for file in files), np.uint8)
    text = pl.asarray(content.astype(np.int32), device=device)
    wide, narrow = (mean_losses(f, text, device) for f in (pl.nn.linear, pl.quant.fp8_linear))
    print("| steps up to | bfloat16 | FP8 | difference |\n|--:|--:|--:|--:|")
    for i, (a, b) in enumerate(zip(wide, narrow, strict=True), 1):
        print(f"| {i * STRETCH} | {a:.4f} | {b:.4f} | {b / a - 1:+.2%} |")


if __name__ == "__main__":
    main()
