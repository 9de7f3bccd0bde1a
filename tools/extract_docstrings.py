"""Turns the public headers' `///` comments into a table of docstrings for the Python module.

Usage: extract_docstrings.py OUTPUT HEADER...

Each row is `{"scope.name", "text"}`. The scope is a class, an inner namespace, or empty.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

INNER_NAMESPACE = re.compile(r"namespace (?!plait |detail)([\w:]+) \{")
CLASS = re.compile(r"(?:class|struct) (?:\[\[\w+\]\] )?(\w+).*\{$")
FUNCTION = re.compile(r"(\w+)\(")


def documented_names(header: Path) -> Iterator[tuple[str, str]]:
    namespace = owner = ""
    comment: list[str] = []
    for line in header.read_text(encoding="utf-8").splitlines():
        stripped = line.strip()
        if stripped.startswith("///"):
            comment.append(stripped.removeprefix("///").removeprefix(" "))
            continue
        if stripped.startswith(("template", "requires")):
            continue
        name = None
        if match := INNER_NAMESPACE.match(line):
            namespace = match[1].replace("::", "_")
        elif match := CLASS.match(line):
            name, owner = f"{namespace}.{match[1]}", match[1]
        elif line.startswith("};"):
            owner = ""
        elif match := FUNCTION.search(line):
            name = f"{owner or namespace}.{match[1]}"
        if name and comment:
            yield name, "\n".join(comment)
        comment = []


def main(output: str, headers: list[str]) -> None:
    table: dict[str, str] = {}
    for header in headers:
        for name, text in documented_names(Path(header)):
            table.setdefault(name, text)  # The first overload is the general one.
    rows = (
        f"{{{json.dumps(name)}, {json.dumps(text, ensure_ascii=False)}}},\n"
        for name, text in table.items()
    )
    Path(output).write_text("".join(rows), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
