"""Runs clang-tidy on the build's C++ files, skipping those that passed before and have not changed.

A file counts as changed if it, a header that it includes, its flags or the checks have. What passed
is remembered in the user's cache folder, so that it serves every checkout.
"""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait-clang-tidy"
SETTINGS = (Path(__file__), ROOT / ".clang-tidy", ROOT / "tools/packages.txt")
FOLDERS = ("src", "python", "tests", "examples", "bench")
# Options of GCC's that Clang does not know.
GCC_ONLY = ("-fschedule-insns", "-fsched-pressure", "-fno-tree-pre", "-Wno-subobject-linkage")


@cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


@cache
def includes_by_output() -> dict[Path, list[str]]:
    """Asked for once, since two runs of Ninja may both try to compact its log."""
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps"], text=True)
    records = (record.strip().splitlines() for record in listing.split("\n\n") if record.strip())
    return {BUILD / heading.partition(": #deps")[0]: paths for heading, *paths in records}


def fingerprint(entry: dict[str, str]) -> str:
    inputs = {BUILD / line.strip() for line in includes_by_output()[BUILD / entry["output"]]}
    inputs |= {
        Path(entry["file"]),
        Path(__file__),
        ROOT / ".clang-tidy",
        ROOT / "tools/packages.txt",
    }
    digests = b"".join(sorted({digest_of(path) for path in inputs}))
    return hashlib.sha256(entry["command"].replace(str(ROOT), "").encode() + digests).hexdigest()


def is_ours(entry: dict[str, str]) -> bool:
    """Whether it is a file of this tree, or a unit of several."""
    path = Path(entry["file"])
    return path.parent.name == "Unity" or any(path.is_relative_to(ROOT / f) for f in FOLDERS)


def passes(entry: dict[str, str]) -> bool:
    mark = PASSED / fingerprint(entry)
    if mark.exists():
        return True
    removed = [f"--removed-arg={option}" for option in GCC_ONLY]
    # One SIMD target is enough, since they all have the same source.
    command = ["clang-tidy", "--quiet", "-p", str(BUILD), "--extra-arg=-DHWY_COMPILE_ONLY_STATIC"]
    # The environment's GCC searches this folder by itself, so the build does not name it.
    command.append(f"--extra-arg=-isystem{Path(sys.prefix) / 'include'}")
    result = subprocess.run(
        [*command, *removed, entry["file"]], capture_output=True, text=True, check=False
    )
    if result.returncode == 0:
        mark.touch()
    else:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    entries = json.loads((BUILD / "compile_commands.json").read_text(encoding="utf-8"))
    ours = list(filter(is_ours, entries))
    if not ours:
        sys.exit("clang-tidy: the build lists none of this tree's files")
    PASSED.mkdir(parents=True, exist_ok=True)
    includes_by_output()
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        failures = list(threads.map(passes, ours)).count(False)
    if failures:
        sys.exit(f"clang-tidy: {failures} of {len(ours)} files have findings")


if __name__ == "__main__":
    main()
