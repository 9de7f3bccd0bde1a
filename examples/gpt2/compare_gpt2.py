"""Checks both GPT-2 examples against Hugging Face transformers, in float32.

./dev run --peers python examples/gpt2/compare_gpt2.py
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

import plait as pl

HERE = Path(__file__).parent
PROMPT = "In a shocking finding, scientists discovered a herd of unicorns living in"
NEW_TOKENS = 30
TOLERANCE = 1e-3


def output_of(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def greedy(model: GPT2LMHeadModel, ids: torch.Tensor) -> list[int]:
    tokens: list[int] = model.generate(ids[None], max_new_tokens=NEW_TOKENS, do_sample=False)[
        0
    ].tolist()
    return tokens


def compare_cpp(
    program: Path, folder: Path, model: GPT2LMHeadModel, ids: torch.Tensor, device: str
) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch) / "logits.safetensors"
        tokens = ",".join(map(str, ids.tolist()))
        printed = output_of(
            program,
            "--model",
            folder,
            "--tokens",
            tokens,
            "--logits",
            saved,
            "--generate",
            NEW_TOKENS,
            "--device",
            device,
        )
        logits = torch.from_dlpack(pl.io.load(saved)["logits"])
    difference = float((logits - model(ids[None]).logits[0]).abs().max())
    is_same = list(map(int, printed.split())) == greedy(model, ids)[len(ids) :]
    print(f"C++, {device}, {len(ids)} tokens: logits within {difference:.1e}; same text: {is_same}")
    return difference <= TOLERANCE and is_same


def main() -> None:
    parser = argparse.ArgumentParser(description="Checks the GPT-2 examples against transformers.")
    parser.add_argument(
        "--seeded", action="store_true", help="use random weights; download nothing"
    )
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "build/examples/gpt2")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if arguments.seeded:
            seeded = GPT2LMHeadModel(GPT2Config())
            for parameter in seeded.parameters():  # Or every bias would be 0 and every scale 1.
                parameter.add_(0.03 * torch.randn_like(parameter))
            seeded.save_pretrained(folder)
        else:
            files = ["config.json", "model.safetensors", "tokenizer*.json"]
            folder = Path(snapshot_download("openai-community/gpt2", allow_patterns=files))
        model = GPT2LMHeadModel.from_pretrained(folder).eval()
        prompts = [torch.randint(model.config.vocab_size, (200,))]
        agreements = []
        if not arguments.seeded:
            tokenizer = AutoTokenizer.from_pretrained(folder)
            prompts.append(torch.tensor(tokenizer.encode(PROMPT)))
            text = output_of(sys.executable, HERE / "gpt2.py", PROMPT, "--generate", NEW_TOKENS)
            agreements.append(text == f"{tokenizer.decode(greedy(model, prompts[-1]))}\n")
            print(f"Python: {text!r}; same text: {agreements[-1]}")
        for device in pl.devices():
            agreements += [
                compare_cpp(arguments.program, folder, model, ids, str(device)) for ids in prompts
            ]
    sys.exit(0 if all(agreements) else "the examples disagree with transformers")


if __name__ == "__main__":
    main()
