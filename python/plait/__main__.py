"""`python -m plait` describes the installation, and `python -m plait demo` trains a transformer."""

import argparse
import platform
from pathlib import Path

import plait as pl
from plait import _demo, _libraries


def describe() -> None:
    print(f"Plait {pl.__version__}, Python {platform.python_version()}, {platform.machine()}")
    hardware = pl.devices()
    for device in pl.devices(software=True):
        info = pl.device_info(device)
        threads = f", {pl.get_num_threads()} threads" if device.type == "cpu" else ""
        note = "" if device in hardware else ", a software adapter that is used only when named"
        print(f"{device}: {info.name} ({info.capability}{threads}){note}")
    for name in ("cuda", "webgpu"):
        try:
            pl.Device(name)
        except ValueError as reason:
            print(f"{name}: {str(reason).partition('unavailable: ')[2]}")
    for line in _libraries.report():
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m plait", description="Lists devices and libraries."
    )
    commands = parser.add_subparsers(dest="command")
    demo = commands.add_parser("demo", help="train a small transformer on text, and sample from it")
    demo.add_argument("--text", type=Path, help="a file; by default Plait's own Python source")
    demo.add_argument("--device", help="by default a GPU if there is one, or else cpu")
    demo.add_argument("--steps", type=int, default=600, help="how many batches to train on")
    arguments = parser.parse_args()
    if arguments.command is None:
        describe()
        return
    try:
        files = [arguments.text] if arguments.text else sorted(Path(__file__).parent.rglob("*.py*"))
        text = b"".join(
            file.read_bytes() for file in files if arguments.text or file.suffix != ".pyc"
        )
        device = pl.Device(arguments.device) if arguments.device else pl.devices()[-1]
        _demo.run(text, device, arguments.steps)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog} demo: {error}\n")


if __name__ == "__main__":
    main()
