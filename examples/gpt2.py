"""Fetches GPT-2 by name and prints its greedy continuation of a prompt.

./dev run --peers python examples/gpt2.py "The meaning of life is"
"""

import argparse
import json
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import plait as pl


class Gpt2:
    """Reads tokens in order, keeping each layer's keys and values."""

    def __init__(self, folder: Path, device: str) -> None:
        self.config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        weights = pl.io.load(folder / "model.safetensors", device)
        self.weights = {name.removeprefix("transformer."): x for name, x in weights.items()}
        layers, heads = self.config["n_layer"], self.config["n_head"]
        shape = (layers, 2, 1, heads, self.config["n_positions"], self.config["n_embd"] // heads)
        self.cache = pl.empty(shape, device=device)
        self.length = 0

    def next_logits(self, tokens: list[int]) -> pl.Tensor:
        start, end = self.length, self.length + len(tokens)
        ids = pl.asarray(tokens, device=self.cache.device)
        x = pl.nn.embedding(ids, self.weights["wte.weight"]) + self.weights["wpe.weight"][start:end]
        for layer, cache in enumerate(self.cache):
            block = f"h.{layer}"
            qkv = self.dense(self.norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
            heads = qkv.reshape(1, len(tokens), 3, self.config["n_head"], -1).transpose(
                (2, 0, 3, 1, 4)
            )
            cache[..., start:end, :] = heads[1:]
            keys, values = cache[..., :end, :]
            mixed = pl.nn.attention(heads[0], keys, values, causal=True)
            x = x + self.dense(mixed.transpose(1, 2).reshape(x.shape), f"{block}.attn.c_proj")
            wide = self.dense(self.norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc", "gelu_tanh")
            x = x + self.dense(wide, f"{block}.mlp.c_proj")
        self.length = end
        return pl.nn.linear(self.norm(x[-1], "ln_f"), self.weights["wte.weight"])

    def norm(self, x: pl.Tensor, name: str) -> pl.Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return pl.nn.layer_norm(x, weight, bias, self.config["layer_norm_epsilon"])

    def dense(self, x: pl.Tensor, name: str, activation: str | None = None) -> pl.Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return pl.nn.linear(x, weight.T, bias, activation)  # The checkpoint's are [in, out].


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints GPT-2's greedy continuation of a prompt.")
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--generate", type=int, default=30, help="how many tokens to add")
    parser.add_argument("--device", default="cuda" if "cuda" in pl.devices() else "cpu")
    arguments = parser.parse_args()

    folder = Path(arguments.model)
    if not folder.is_dir():
        files = ["config.json", "model.safetensors", "tokenizer.json"]
        folder = Path(snapshot_download(arguments.model, allow_patterns=files))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = Gpt2(folder, arguments.device)

    tokens = tokenizer.encode(arguments.prompt).ids
    if not 0 < len(tokens) <= model.config["n_positions"] - arguments.generate:
        parser.error(f"needs a prompt, and at most {model.config['n_positions']} tokens in all")
    for _ in range(arguments.generate):
        token = int(model.next_logits(tokens[model.length :]).argmax())
        if token == model.config.get("eos_token_id"):
            break
        tokens.append(token)
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
