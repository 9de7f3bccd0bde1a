"""The libraries that Plait opens at run time: where pip and conda put them, and which it found."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import plait as pl
from plait import _core

# Within a folder of packages. NVIDIA's for CUDA 12 have a folder each, and later ones share one.
WHEEL_FOLDERS = ("nvidia/*/lib", "scipy_openblas32/lib", "wgpu/resources")


def folders() -> Iterator[Path]:
    yield Path(__file__).parent  # It has the MPI shim.
    # The current folder is not one of packages, and must not supply code unasked.
    for packages in map(Path, sys.path):
        if (
            packages.name in ("site-packages", "dist-packages")
            or packages == Path(__file__).parents[1]
        ):
            for pattern in WHEEL_FOLDERS:
                yield from sorted(packages.glob(pattern))
    # A conda environment that was not activated, or that a virtual one was made from.
    yield from (Path(prefix, "lib") for prefix in dict.fromkeys((sys.prefix, sys.base_prefix)))


def add_folders() -> None:
    for folder in folders():
        if folder.is_dir():
            _core.add_library_folder(folder)


def uses() -> Iterator[tuple[str, Callable[[], object]]]:
    """The name of each library that this machine has a use for, and a call that opens it."""
    yield "LAPACK", lambda: pl.linalg.eigvals(pl.eye(2))
    yield "SuiteSparse's libamd", lambda: pl.sparse.linalg.splu(pl.sparse.from_diagonal(pl.ones(2)))
    if any(device.type == "cuda" for device in pl.devices()):
        yield "cuBLASLt", lambda: pl.eye(256, device="cuda") @ pl.eye(256, device="cuda")
        yield "cuFFT", lambda: pl.fft.rfft(pl.ones(4096, device="cuda"))
        yield "cuSOLVER", lambda: pl.linalg.eigh(pl.eye(256, device="cuda"))


def report() -> Iterator[str]:
    """A line for each library: its file, or what is wrong and what to install."""
    failures = {}
    for name, use in uses():
        try:
            use()
        except (ValueError, RuntimeError) as error:
            failures[name] = str(error).partition(f"needs {name}, which ")[2] or str(error)
    for name, outcome in sorted((_core.loaded_libraries() | failures).items()):
        yield f"{name}: {outcome}"
