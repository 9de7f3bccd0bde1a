"""Times `astype` to each block dtype and `hqq` on Gaussian weights, and gives their errors."""

import argparse
from functools import partial

import plait as pl
from device_timing import median_seconds
from weights import FORMATS, GROUPS


def encode(weight: pl.Tensor, name: str) -> pl.Tensor | tuple[pl.Tensor, pl.Tensor, pl.Tensor]:
    return pl.quant.hqq(weight) if name == "hqq" else weight.astype(getattr(pl.quant, name))


def main() -> None:
    names = [*(name for name in FORMATS if name != GROUPS), "hqq"]
    parser = argparse.ArgumentParser(prog="./dev bench encoding", description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"of {', '.join(names)}; by default all")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if unknown := set(arguments.formats) - set(names):
        parser.error(f"unknown formats: {', '.join(sorted(unknown))}")
    shape = (512 if arguments.device == "cpu" else 14336, 4096)
    weight = pl.random.normal(shape=shape).to_device(arguments.device).astype(pl.bfloat16)
    print("| format | relative error | seconds for a billion weights |\n|---|--:|--:|")
    for name in arguments.formats or names:
        encoded = encode(weight, name)
        held = pl.quant.from_groups(*encoded) if isinstance(encoded, tuple) else encoded
        error = float(pl.square(held.astype(pl.float32) - weight).mean()) ** 0.5
        seconds = median_seconds(partial(encode, weight, name), arguments.device)
        print(f"| {name} | {error:.4f} | {seconds / weight.size * 1e9:.2f} |", flush=True)


if __name__ == "__main__":
    main()
