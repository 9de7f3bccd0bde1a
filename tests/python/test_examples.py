import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from records import attention, nn, normalization
from support import assert_close

import plait as pl

PROGRAMS = Path(pl.__file__).parents[2] / "examples"


def run(program, *arguments):
    return subprocess.run(
        [PROGRAMS / program, *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


def test_the_demo_learns_saves_and_samples(device, tmp_path):
    text, out = tmp_path / "text", tmp_path / "model.safetensors"
    text.write_bytes(b"the quick brown fox jumps over the lazy dog\r\n" * 50)
    result = run(
        "train_transformer", "--text", text, "--out", out, "--steps", 80, "--device", device
    )
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert losses[0] > 5
    assert losses[-1] < 0.3
    assert "quick brown fox" in result.stdout
    assert pl.io.load(out)["wte.weight"].shape[0] == 256


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--text", "/nonexistent"], "cannot read /nonexistent"),
        (["--text", "/dev/null"], "0 bytes of text"),
        (["--device", "cuda:99"], "unavailable"),
        (["--steps", "many"], "--steps must be an integer"),
        (["--out", "/nonexistent/a.safetensors"], "folder that exists"),
        (["--fast"], "unknown option --fast"),
    ],
)
def test_the_demo_names_bad_options(arguments, message):
    result = run("train_transformer", *arguments)
    assert result.returncode == 1
    assert message in result.stderr


CONFIG = {"vocab_size": 50, "n_positions": 16, "n_embd": 12, "n_layer": 2, "n_head": 3}


def random_weights(rng):
    width = CONFIG["n_embd"]
    shapes = {"ln_f": (width,)}
    for layer in range(CONFIG["n_layer"]):
        block = {
            "ln_1": (width,),
            "ln_2": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "mlp.c_fc": (width, 4 * width),
            "mlp.c_proj": (4 * width, width),
        }
        shapes |= {f"h.{layer}.{name}": shape for name, shape in block.items()}
    sizes = {f"{name}.weight": shape for name, shape in shapes.items()}
    sizes |= {f"{name}.bias": shape[-1] for name, shape in shapes.items()}
    sizes |= {
        "wte.weight": (CONFIG["vocab_size"], width),
        "wpe.weight": (CONFIG["n_positions"], width),
    }
    return {name: rng.normal(0, 0.5, size).astype(np.float32) for name, size in sizes.items()}


def gpt2_logits(w, tokens):
    def norm(x, name):
        return normalization.layer_norm(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def dense(x, name, activation=None):
        return nn.linear(x, w[f"{name}.weight"].T, w[f"{name}.bias"], activation)

    x = w["wte.weight"][tokens].astype(float) + w["wpe.weight"][: len(tokens)]
    for layer in range(CONFIG["n_layer"]):
        h = f"h.{layer}"
        qkv = dense(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn").reshape(
            1, len(tokens), 3, CONFIG["n_head"], -1
        )
        mixed = attention.attention(*qkv.transpose(2, 0, 3, 1, 4), causal=True)
        x = x + dense(mixed.swapaxes(1, 2).reshape(x.shape), f"{h}.attn.c_proj")
        x = x + dense(dense(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc", "gelu_tanh"), f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


def test_gpt2_matches_a_plain_implementation(device, tmp_path, rng):
    weights, tokens, logits = random_weights(rng), [3, 49, 0, 7], tmp_path / "logits.safetensors"
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    pl.io.save(
        tmp_path / "model.safetensors",
        {f"transformer.{name}": pl.asarray(x) for name, x in weights.items()},
    )
    result = run(
        "gpt2",
        "--model",
        tmp_path,
        "--tokens",
        "3,49,0,7",
        "--generate",
        8,
        "--logits",
        logits,
        "--device",
        device,
    )
    assert result.returncode == 0, result.stderr
    assert_close(pl.io.load(logits)["logits"], gpt2_logits(weights, tokens), atol=1e-4)
    for _ in range(8):
        tokens.append(gpt2_logits(weights, tokens)[-1].argmax())
    assert list(map(int, result.stdout.split())) == tokens[4:]


def test_the_readmes_python_runs(capsys):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    assert capsys.readouterr().out.startswith("Tensor([0.5")


def test_the_gpt_oss_block_decodes_as_it_prefills(device):
    changes = set()
    for window in (5, 128):
        result = run("gpt_oss_block", "--tokens", 150, "--window", window, "--device", device)
        assert result.returncode == 0, result.stderr
        change, difference = (float(line.split()[-1]) for line in result.stdout.splitlines())
        assert change > 1
        assert difference < 1e-5 * change
        changes.add(change)
    assert len(changes) == 2, "the window has no effect"
