"""Fetches GPT-2 by name and prints its greedy continuation of a prompt.

./dev run --peers python examples/gpt2/gpt2.py "The meaning of life is"

With `--weights fp8`, `int8` or `2:4` it compresses the blocks' matrices, without retraining, and
reports what that gains and loses.
"""

import argparse
import json
import math
import re
import statistics
import time
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import plait as pl

LAYER_BIAS = re.compile(r"\.c_\w+\.bias$")


class Dense:
    """A linear layer. FP8 and int8 have a scale for each row, and quantize their input likewise."""

    def __init__(self, weight: pl.Tensor, bias: pl.Tensor, form: str) -> None:
        self.weight: pl.Tensor | pl.sparse.Sparse24 = weight
        self.scale: pl.Tensor | None = None
        self.bias = bias
        if form == "2:4":
            self.weight = pl.sparse.prune_2_4(weight)
        elif form != "float32":
            dtype = pl.int8 if form == "int8" else pl.float8_e4m3fn
            self.weight, self.scale = pl.quant.quantize(weight, dtype, block=(1, -1))
        self.nbytes = sum(x.nbytes for x in (self.weight, self.scale, bias) if x is not None)

    def __call__(self, x: pl.Tensor, gelu: bool = False) -> pl.Tensor:
        if self.scale is None or isinstance(self.weight, pl.sparse.Sparse24):
            return pl.nn.linear(x, self.weight, self.bias, "gelu_tanh" if gelu else None)
        q, scale = pl.quant.quantize(x, self.weight.dtype, block=(1, -1))
        multiply = pl.quant.int8_matmul if q.dtype == pl.int8 else pl.quant.fp8_matmul
        y = multiply(q, self.weight.T, scale, self.scale.T, bias=self.bias)
        return pl.nn.gelu(y, approximate=True) if gelu else y


class Gpt2:
    """Reads tokens in order, keeping each layer's keys and values."""

    def __init__(self, folder: Path, device: str, form: str = "float32") -> None:
        self.config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        weights = pl.io.load(folder / "model.safetensors", device)
        self.weights: dict[str, pl.Tensor] = {
            name.removeprefix("transformer."): x
            for name, x in weights.items()
            if not name.endswith(".attn.bias")  # A causal mask.
        }
        self.layers = {}
        for name in [
            name.removesuffix(".bias") for name in self.weights if LAYER_BIAS.search(name)
        ]:
            weight, bias = self.weights.pop(f"{name}.weight"), self.weights.pop(f"{name}.bias")
            self.layers[name] = Dense(weight.T, bias, form)  # Stored as [in, out].
        layers, heads = self.config["n_layer"], self.config["n_head"]
        shape = (layers, 2, 1, heads, self.config["n_positions"], self.config["n_embd"] // heads)
        self.cache = pl.empty(shape, device=device)
        self.length = 0

    def next_logits(self, tokens: list[int]) -> pl.Tensor:
        return self.head(self.read(tokens)[-1])

    def read(self, tokens: list[int]) -> pl.Tensor:
        start, end = self.length, self.length + len(tokens)
        ids = pl.asarray(tokens, device=self.cache.device)
        x = pl.nn.embedding(ids, self.weights["wte.weight"])
        x = x + self.weights["wpe.weight"][start:end]
        for layer, cache in enumerate(self.cache):
            block = f"h.{layer}"
            qkv = self.layers[f"{block}.attn.c_attn"](self.norm(x, f"{block}.ln_1"))
            heads = qkv.reshape(1, len(tokens), 3, self.config["n_head"], -1).transpose(
                (2, 0, 3, 1, 4)
            )
            cache[..., start:end, :] = heads[1:]
            keys, values = cache[..., :end, :]
            mixed = pl.nn.attention(heads[0], keys, values, causal=True)
            x = x + self.layers[f"{block}.attn.c_proj"](mixed.transpose(1, 2).reshape(x.shape))
            wide = self.layers[f"{block}.mlp.c_fc"](self.norm(x, f"{block}.ln_2"), gelu=True)
            x = x + self.layers[f"{block}.mlp.c_proj"](wide)
        self.length = end
        return x

    def head(self, x: pl.Tensor) -> pl.Tensor:
        return pl.nn.linear(self.norm(x, "ln_f"), self.weights["wte.weight"])

    def norm(self, x: pl.Tensor, name: str) -> pl.Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return pl.nn.layer_norm(x, weight, bias, self.config["layer_norm_epsilon"])


def report(name: str, model: Gpt2, text: list[int]) -> None:
    """Prints a row of the comparison. The speed is that of decoding from the first token."""
    model.length = 0
    targets = pl.asarray(text[1:], device=model.cache.device)
    perplexity = math.exp(pl.nn.cross_entropy(model.head(model.read(text[:-1])), targets))
    size = sum(x.nbytes for x in model.weights.values())
    size += sum(layer.nbytes for layer in model.layers.values())
    model.length, seconds = 0, []
    for token in text[:64]:
        start = time.perf_counter()
        int(model.next_logits([token]).argmax())
        seconds.append(time.perf_counter() - start)
    print(f"{name:8} {perplexity:10.2f} {size / 1e6:10.1f} {1 / statistics.median(seconds):10.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints GPT-2's greedy continuation of a prompt.")
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--generate", type=int, default=30, help="how many tokens to add")
    parser.add_argument("--device", default=str(pl.devices()[-1]))
    parser.add_argument("--weights", choices=["float32", "fp8", "int8", "2:4"], default="float32")
    parser.add_argument(
        "--text",
        type=Path,
        default=Path(__file__).parents[2] / "LICENSE",
        help="a file on whose first 512 tokens compressed weights are compared",
    )
    arguments = parser.parse_args()

    folder = Path(arguments.model)
    if not folder.is_dir():
        files = ["config.json", "model.safetensors", "tokenizer.json"]
        folder = Path(snapshot_download(arguments.model, allow_patterns=files))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = Gpt2(folder, arguments.device, arguments.weights)

    tokens = tokenizer.encode(arguments.prompt).ids
    if not 0 < len(tokens) <= model.config["n_positions"] - arguments.generate:
        parser.error(f"needs a prompt, and at most {model.config['n_positions']} tokens in all")
    for _ in range(arguments.generate):
        token = int(model.next_logits(tokens[model.length :]).argmax())
        if token == model.config.get("eos_token_id"):
            break
        tokens.append(token)
    print(tokenizer.decode(tokens))
    if arguments.weights == "float32":
        return

    try:
        words = arguments.text.read_text(encoding="utf-8", errors="replace").split()
    except OSError as error:
        parser.error(f"cannot read --text: {error}")
    text = tokenizer.encode(" ".join(words[:512])).ids[: min(512, model.config["n_positions"])]
    if len(text) < 2:
        parser.error("--text needs at least two tokens")
    print("\nweights  perplexity         MB   tokens/s")
    report("float32", Gpt2(folder, arguments.device), text)
    report(arguments.weights, model, text)


if __name__ == "__main__":
    main()
