"""Prints one page of all that the public headers declare, with their comments."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[1] / "include/plait"
# Parts that say nothing to a reader.
HIDDEN = re.compile(
    r"^namespace detail \{.*?^\}[^\n]*\n|^ private:.*?(?=^\};)"
    r"|^(?:#|namespace plait |\}  // namespace plait|// clang-format)[^\n]*\n",
    re.MULTILINE | re.DOTALL,
)
# A comment at the margin, and the declarations up to the next.
ENTRY = re.compile(r"((?:^///?.*\n)*)((?:^(?!//).*\n)*)", re.MULTILINE)


def section(header: Path) -> Iterator[str]:
    yield f"## `plait/{header.name}`"
    for comment, code in ENTRY.findall(HIDDEN.sub("", header.read_text(encoding="utf-8"))):
        yield re.sub(r"^///? ?", "", comment, flags=re.MULTILINE).strip()
        if code.strip():
            yield f"```cpp\n{code.strip()}\n```"


def main() -> None:
    parts = [part for header in sorted(HEADERS.glob("*.hpp")) for part in section(header) if part]
    sys.stdout.write("\n\n".join(["# Reference", *parts]) + "\n")


if __name__ == "__main__":
    main()
