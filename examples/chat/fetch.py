"""Runs the chat program, after fetching from Hugging Face a model that `--model` only names.

python fetch.py PROGRAM [OPTION...]
"""

import argparse
import os
import re
import sys
from pathlib import Path

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?")
FILES = ["config.json", "tokenizer*.json", "chat_template.jinja", "model*.safetensors*"]


def fetch(repository: str, gguf: str | None) -> Path:
    """The folder or GGUF file in Hugging Face's cache, which also serves when offline."""
    from huggingface_hub import snapshot_download

    # One part of a split file stands for all.
    wanted = [re.sub(r"-\d{5}(-of-\d{5})", r"-*\1", gguf)] if gguf else FILES
    return Path(snapshot_download(repository, allow_patterns=wanted), gguf or "")


def main(program: str, *arguments: str) -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--model", default=DEFAULT)
    model = parser.parse_known_args(arguments)[0].model
    name = NAME.fullmatch(model)
    if name and not Path(model).exists() and not {"-h", "--help"} & {*arguments}:
        try:
            arguments = (*arguments, "--model", str(fetch(name[1], name[2])))
        except (OSError, ValueError) as error:
            sys.exit(
                f"error: {model} is not a path here, and cannot be fetched: {error}\n"
                "Check the name and the connection; a gated model also needs HF_TOKEN. Offline, "
                "copy the model's folder or GGUF file to this machine, and pass --model PATH."
            )
    os.execv(program, [program, *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
