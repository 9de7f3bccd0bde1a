"""Prints docs/inference.svg: the H100's language models of docs/performance.md, as bars."""

import sys
from html import escape

from page import inference_rows

LABEL, PLOT, LINE, TOP = 330, 520, 30, 44
PLAIT, PEER, FLOOR = "#2a7d2e", "#888", "#e4e4e4"


def bar(y: int, height: int, share: float, colour: str) -> str:
    return (
        f'<rect x="{LABEL}" y="{y}" width="{PLOT * share:.0f}" height="{height}" fill="{colour}"/>'
    )


def chart() -> str:
    """Each row is scaled to its own floor."""
    rows = [row for row in inference_rows() if row.floor and row.peer]
    width, height = LABEL + PLOT + 60, TOP + len(rows) * LINE + 4
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" fill="#222" '
        'font-family="sans-serif" font-size="11">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        '<text x="14" y="22" font-size="14">Tokens a second on an H100: '
        f'<tspan fill="{PLAIT}">■ Plait</tspan> <tspan fill="{PEER}">■ peer</tspan>, '
        "and at the right what memory allows</text>",
    ]
    for i, (work, own, peer, floor) in enumerate(rows):
        y = TOP + i * LINE
        marks = [
            f'<text x="{LABEL - 8}" y="{y + 16}" text-anchor="end">{escape(work)}</text>',
            bar(y, 24, 1, FLOOR),
            f'<text x="{LABEL + PLOT + 6}" y="{y + 16}">{floor:,}</text>',
        ]
        for top, speed, colour in ((y, own, PLAIT), (y + 12, peer, PEER)):
            marks.append(bar(top, 12, speed / floor, colour))
            marks.append(f'<text x="{LABEL + 4}" y="{top + 10}" fill="#fff">{speed:,}</text>')
        lines.append("".join(marks))
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    sys.stdout.write(chart())
