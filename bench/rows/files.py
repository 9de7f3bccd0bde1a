"""Loading a checkpoint that is in the page cache."""

import tempfile
from pathlib import Path

import safetensors.numpy
import safetensors.torch

import plait as pl
from work import Setting, Work, row


@row("load_safetensors", only="cpu")
def load_safetensors(s: Setting) -> Work:
    weights = {f"w{i}": s.random(s.size(2048, 2048), 1024) for i in range(32)}
    folder = tempfile.TemporaryDirectory()

    def path() -> Path:
        """The calls keep the folder alive through this."""
        return Path(folder.name) / "model.safetensors"

    safetensors.torch.save_file(weights, path())
    return Work(
        f"{path().stat().st_size / 1e6:.0f} MB",
        lambda: pl.io.load(path())["w0"],
        {"safetensors": lambda: safetensors.numpy.load_file(path())["w0"]},
        lambda: weights["w0"],
    )
