"""The tables of docs/performance.md: a scoreboard for each type of device, and language models."""

import re
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"


def _around_table(device: str) -> tuple[str, str, str]:
    """The page before the device's table, the table, and the rest."""
    opening, closing = f"<!-- ./dev bench --device {device} --record -->\n", "<!-- end -->\n"
    before, rest = PAGE.read_text(encoding="utf-8").split(opening)
    table, after = rest.split(closing, 1)
    return before + opening, table, closing + after


def replace_table(device: str, lines: list[str]) -> None:
    before, _, after = _around_table(device)
    PAGE.write_text("\n".join([before, *lines, "", after]), encoding="utf-8")


def ratios_of(device: str) -> dict[str, float]:
    """Each row's last column: the fastest peer's time over Plait's."""
    rows = re.findall(r"^\| (\w+) \|.*\| ([\d.]+) \|$", _around_table(device)[1], re.MULTILINE)
    return {name: float(ratio) for name, ratio in rows}


class InferenceRow(NamedTuple):
    """Tokens a second. A figure that the table lacks is 0."""

    work: str
    own: int
    peer: int
    floor: int


def inference_rows() -> list[InferenceRow]:
    table = PAGE.read_text(encoding="utf-8").split("| tokens a second on the H100 |")[1]
    lines = table.split("\n\n")[0].splitlines()[2:]
    rows = []
    for work, *cells in (line.split("|")[1:5] for line in lines):
        figures = (int(re.split(r"[^\d]", cell.strip().replace(",", ""))[0] or 0) for cell in cells)
        rows.append(InferenceRow(work.strip().replace("`", ""), *figures))
    return rows
