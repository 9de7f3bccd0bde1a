"""Checks that each part of the tree includes only what docs/architecture.md allows it, and that
the files of a folder can be compiled as one unit."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Each may include those before it. Any other folder of src/ is an area, which comes after them all.
LAYERS = ["platform", "core", "ir", "primitives", "backends", "dispatch", "ops", "transforms"]
INCLUDE = re.compile(r'^#include ([<"])(.+)[>"]', re.MULTILINE)
EXPORTED_NAMESPACE = "#pragma GCC visibility push(default)\nnamespace plait {"
LOCAL_SCOPE = re.compile(r"^namespace \{\n(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DEFINITION = re.compile(
    r"^(?:struct|class|enum class|enum) (\w+)"
    r"|^(?!using|namespace)[\w\[][^\n=(]*?[ &*](\w+)(?:[({;]| =)",
    re.MULTILINE,
)


def includes(folder: str) -> Iterator[tuple[Path, str, bool]]:
    """Each file's includes, and whether they are in angle brackets."""
    for path in sorted((ROOT / folder).rglob("*.[ch]pp")):
        for bracket, header in INCLUDE.findall(path.read_text(encoding="utf-8")):
            yield path.relative_to(ROOT), header, bracket == "<"


def height(part: str) -> int:
    return LAYERS.index(part) if part in LAYERS else len(LAYERS)


def source_faults() -> Iterator[str]:
    uses: dict[str, set[str]] = {}
    for path, header, is_system in includes("src"):
        own, other = path.parts[1:], Path(header).parts
        if is_system or other[0] in ("plait", "embedded"):
            continue
        if len(other) == 1 or ".." in other:
            yield f"{path}: {header} must be named from src/"
        elif height(other[0]) > height(own[0]):
            yield f"{path}: {own[0]} is below {header}"
        elif other[0] == "backends" and own[:2] != other[:2]:
            if own != ("dispatch", "devices.cpp") or other[-1] != "entry.hpp":
                yield f"{path}: {header} is private to its back end"
        elif own[0] != other[0]:
            uses.setdefault(own[0], set()).add(other[0])
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as cycle:
        yield f"these areas include each other: {' -> '.join(cycle.args[1])}"


def public_faults() -> Iterator[str]:
    for path, header, is_system in includes("include"):
        is_standard = is_system and "." not in header and "/" not in header
        if not is_standard and not header.startswith("plait/"):
            yield f"{path}: a public header cannot include {header}"
    for path in sorted((ROOT / "include/plait").glob("*.hpp")):
        source = path.read_text(encoding="utf-8")
        # Clang would not pass an attribute of the namespace on to a function's definition.
        if "\nnamespace " in source and EXPORTED_NAMESPACE not in source:
            yield f"{path.relative_to(ROOT)}: a shared library would not export its declarations"
    for folder in ("python", "examples"):
        for path, header, _ in includes(folder):
            if (ROOT / "src" / header).exists():
                yield f"{path}: {header} is not public"


def clashing_names() -> Iterator[str]:
    """In one unit, a file's local name could silently hide or overload another file's."""
    owners: dict[tuple[Path, str], Path] = {}
    for path in sorted((ROOT / "src").rglob("*.cpp")):
        if path.name.startswith("simd_"):  # These are compiled alone.
            continue
        for scope in LOCAL_SCOPE.findall(path.read_text(encoding="utf-8")):
            for name in map("".join, DEFINITION.findall(scope)):
                if (owner := owners.setdefault((path.parent, name), path)) != path:
                    yield f"{path.relative_to(ROOT)}: {owner.name} also defines {name}"


if __name__ == "__main__":
    sys.exit("\n".join([*source_faults(), *public_faults(), *clashing_names()]) or 0)
