"""Times prompts and decoding on the CPU beside llama.cpp, with the same GGUF files and threads."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import llama_cpp
import numpy as np

import plait as pl
from seeded_gguf import MIXES, write_llama_1b

CHAT = Path(__file__).parents[1] / "build/examples/chat"
PROMPT = 512


def plait_speeds(file: Path, threads: int, steps: int) -> list[float]:
    sizes = ["--prompt-size", str(PROMPT), "--keys", str(PROMPT), "--max-tokens", str(steps)]
    result = subprocess.run(
        [str(CHAT), "--bench", "--device", "cpu", "--model", str(file), *sizes],
        env=os.environ | {"PLAIT_NUM_THREADS": str(threads)},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        sys.exit(result.stderr)
    return [float(speed) for speed in re.findall(r"([\d.]+) tokens a second", result.stdout)]


def llama_cpp_speeds(file: Path, threads: int, steps: int) -> list[float]:
    """As `chat --bench`: the best prompt, and then greedy steps whose tokens are fed back."""
    model = llama_cpp.Llama(
        str(file),
        n_ctx=PROMPT + steps,
        n_batch=PROMPT,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=True,
        verbose=False,
    )

    def read(tokens: list[int]) -> tuple[int, float]:
        start = time.perf_counter()
        model.eval(tokens)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        token = np.ctypeslib.as_array(logits, (model.n_vocab(),)).argmax()
        return int(token), time.perf_counter() - start

    prompts = []
    for tokens in np.random.default_rng(0).integers(0, model.n_vocab(), (2, PROMPT)):
        model.reset()
        token, seconds = read(tokens.tolist())
        prompts.append(seconds)
    decoding = 0.0
    for _ in range(steps):
        token, seconds = read([token])
        decoding += seconds
    model.close()
    return [PROMPT / min(prompts), steps / decoding]


def files_for(names: list[str]) -> Iterator[Path]:
    for name in names:
        if name not in MIXES:
            yield Path(name)
            continue
        with tempfile.TemporaryDirectory() as folder:
            yield write_llama_1b(Path(folder), name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench llama", description=__doc__)
    parser.add_argument(
        "models", nargs="*", help=f"GGUF files, or {', '.join(MIXES)} for a seeded Llama 1B"
    )
    parser.add_argument("--threads", type=int, default=pl.get_num_threads())
    parser.add_argument("--steps", type=int, default=128, help="of decoding")
    arguments = parser.parse_args()
    print(
        f"{arguments.threads} threads, llama-cpp-python {llama_cpp.__version__}; tokens a second.\n"
    )
    print("| model | prompt | llama.cpp | ratio | decoding | llama.cpp | ratio |")
    print("|---|" + "--:|" * 6)
    for file in files_for(arguments.models or list(MIXES)):
        own = plait_speeds(file, arguments.threads, arguments.steps)
        peer = llama_cpp_speeds(file, arguments.threads, arguments.steps)
        cells = [f"{a:,.0f} | {b:,.0f} | {a / b:.2f}" for a, b in zip(own, peer, strict=True)]
        print(f"| {file.stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
