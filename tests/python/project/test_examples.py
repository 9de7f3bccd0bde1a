import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import plait as pl
from records import attention, nn, normalization, quant
from support import assert_close, processes
from support.sparse_matrices import poisson

pytestmark = pytest.mark.whole_build

PROGRAMS = Path(pl.__file__).parents[2] / "examples"


def run(program, *arguments):
    # Few shaders run for long here.
    return processes.run(PROGRAMS / program, *arguments, GALLIVM_PERF="")


@pytest.mark.parametrize("switches", [[], ["--fp8"], ["--sparse"]], ids=str)
def test_the_demo_learns_saves_and_samples(switches, device, tmp_path):
    text, out = tmp_path / "text", tmp_path / "model.safetensors"
    text.write_bytes(b"the quick brown fox jumps over the lazy dog\r\n" * 50)
    result = run(
        "train_transformer",
        *switches,
        "--text",
        text,
        "--out",
        out,
        "--steps",
        80,
        "--device",
        device,
    )
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert losses[0] > 5
    assert losses[-1] < 0.3
    assert "quick brown fox" in result.stdout
    saved = pl.io.load(out)
    assert saved["wte.weight"].shape[0] == 256
    zeros = (saved["h.1.mlp.c_fc.weight"].T.reshape(-1, 4) == 0).sum(axis=1)
    assert (zeros == (2 if "--sparse" in switches else 0)).all()


def test_a_cnn_that_is_killed_ends_as_one_that_is_not(tmp_path):
    def command(name):
        options = ["--device=cpu", "--steps=150", "--save-every=3"]
        return [PROGRAMS / "train_cnn", *options, f"--checkpoint={tmp_path / name}.safetensors"]

    whole = subprocess.check_output(command("whole"), text=True)
    assert float(whole.split()[-1]) > 0.8
    for _ in range(3):
        with subprocess.Popen(command("killed"), stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            process.kill()
    assert "resumed after step" in subprocess.check_output(command("killed"), text=True)
    assert len({(tmp_path / f"{x}.safetensors").read_bytes() for x in ("whole", "killed")}) == 1


def test_the_demo_takes_the_best_device_and_names_it(tmp_path):
    out = tmp_path / "model.safetensors"
    result = run("train_transformer", "--text", __file__, "--out", out, "--steps", 1, "--sample", 0)
    assert result.returncode == 0, result.stderr
    assert f", on {pl.devices()[-1]}: " in result.stdout
    assert "llvmpipe" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--text", "/nonexistent"], "cannot read /nonexistent"),
        (["--text", "/dev/null"], "0 bytes of text"),
        (["--device", "cuda:99"], "unavailable"),
        (["--steps", "many"], "--steps must be an integer"),
        (["--out", "/nonexistent/a.safetensors"], "folder that exists"),
        (["--fp8", "--sparse"], "not both"),
        (["--fp8=no"], "--fp8 takes no value"),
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


def gpt2_logits(w, tokens, of_input=np.asarray, of_weight=np.asarray):
    def norm(x, name):
        return normalization.layer_norm(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def dense(x, name, activation=None):
        return nn.linear(
            of_input(x), of_weight(w[f"{name}.weight"].T), w[f"{name}.bias"], activation
        )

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


def save_checkpoint(folder, weights):
    (folder / "config.json").write_text(json.dumps(CONFIG))
    pl.io.save(
        folder / "model.safetensors",
        {f"transformer.{name}": pl.asarray(x) for name, x in weights.items()},
    )


def test_gpt2_matches_a_plain_implementation(device, tmp_path, rng):
    weights, tokens, logits = random_weights(rng), [3, 49, 0, 7], tmp_path / "logits.safetensors"
    save_checkpoint(tmp_path, weights)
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


def through(dtype):
    return lambda x: quant.dequantize(*quant.quantize(x, dtype, (1, -1)))


@pytest.mark.parametrize(
    ("form", "rounding"),
    [
        ("fp8", [through(pl.float8_e4m3fn)] * 2),
        ("int8", [through(pl.int8)] * 2),
        ("2:4", [np.asarray, quant.prune]),
    ],
    ids=["fp8", "int8", "2:4"],
)
def test_gpt2_reports_on_compressed_weights(form, rounding, device, tmp_path, rng):
    weights, tokens = random_weights(rng), [3, 49, 0, 7, 21, 8]
    save_checkpoint(tmp_path, weights)
    options = {"model": tmp_path, "tokens": "3,49,0,7,21,8", "weights": form, "device": device}
    result = run("gpt2", *(f"--{name}={value}" for name, value in options.items()))
    assert result.returncode == 0, result.stderr
    rows = [line.split() for line in result.stdout.splitlines()[-2:]]
    assert [row[0] for row in rows] == ["float32", form]
    assert float(rows[1][2]) < float(rows[0][2])
    for row, functions in zip(rows, ([], rounding), strict=True):
        logits = gpt2_logits(weights, tokens[:-1], *functions)
        loss = (np.log(np.exp(logits).sum(1)) - logits[range(5), tokens[1:]]).mean()
        # A GPU's shorter FP8 sums can move an activation to its neighbouring code.
        tolerance = 0.1 if row[0] == "fp8" and device.startswith("cuda") else 1e-3
        assert float(row[1]) == pytest.approx(np.exp(loss), rel=tolerance)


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


def test_gradient_descent_finds_the_viscosity(device):
    result = run("fit_viscosity", "--device", device)
    assert result.returncode == 0, result.stderr
    assert float(re.findall(r"Found (\S+);", result.stdout)[0]) == pytest.approx(0.1, rel=1e-3)


def test_gradient_descent_finds_the_lorenz_parameters(device):
    result = run("fit_lorenz", "--device", device)
    assert result.returncode == 0, result.stderr
    found = re.findall(r"Found sigma (\S+), rho (\S+) and beta (\S+);", result.stdout)[0]
    assert list(map(float, found)) == pytest.approx([10, 28, 8 / 3], rel=0.01)


@pytest.mark.parametrize(("solver", "inverse"), [("cg", "amg"), ("gmres", "ilu")])
def test_a_users_matrix_is_solved(solver, inverse, device, tmp_path):
    matrix, x = poisson(16), np.arange(256.0) % 7
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix.astype(int), symmetry="symmetric")
    scipy.io.mmwrite(tmp_path / "b.mtx", matrix @ x[:, None])
    options = [f"--matrix={tmp_path}/a.mtx", f"--solver={solver}", f"--device={device}"]
    files = [f"--rhs={tmp_path}/b.mtx", f"--out={tmp_path}/x.npy"]
    result = run("solve_mtx", *options, *files, "--with", inverse)
    assert result.returncode == 0, result.stderr
    residuals = [float(text) for text in re.findall(r"(\S+) #", result.stdout)]
    assert residuals[0] > 1e-3 > 1e-5 >= residuals[-1]
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), x, atol=1e-2)

    result = run("solve_mtx", *options, "--maxiter", 2)
    assert result.returncode == 1
    assert "maxiter after 2 iterations" in result.stdout
