"""Prints docs/scoreboard.svg: the ratios of docs/performance.md, a dot for each row and device."""

import math
import sys
from html import escape

from page import ratios_of

DEVICES = {"H100": "cuda", "CPU": "cpu"}
COLOURS = {"H100": "#2a7d2e", "CPU": "#1f62b4"}
TICKS = (0.5, 1, 2, 4, 8, 16)
COLUMNS, LABEL, PLOT, LINE, TOP = 3, 150, 150, 14, 62


def place(ratio: float) -> float:
    """Along a logarithmic axis, which stops at its last tick."""
    return LABEL + (PLOT - 20) * math.log(min(ratio, TICKS[-1]) / TICKS[0], TICKS[-1] / TICKS[0])


def column(names: list[str], ratios: dict[str, dict[str, float]]) -> list[str]:
    marks = []
    for tick in TICKS:
        x, colour = place(tick), "#555" if tick == 1 else "#ddd"
        marks.append(f'<path d="M{x:.0f} -8V{len(names) * LINE}" stroke="{colour}"/>')
        marks.append(f'<text x="{x:.0f}" y="-12" text-anchor="middle">{tick}×</text>')
    for line, name in enumerate(names):
        y = line * LINE + 4
        marks.append(f'<text x="{LABEL - 8}" y="{y + 4}" text-anchor="end">{escape(name)}</text>')
        marks += [
            f'<circle cx="{place(found[name]):.0f}" cy="{y}" r="3.5" fill="{COLOURS[device]}"/>'
            for device, found in ratios.items()
            if name in found
        ]
    return marks


def chart() -> str:
    ratios = {name: ratios_of(device) for name, device in DEVICES.items()}
    names = list(dict.fromkeys(name for found in ratios.values() for name in found))
    length = math.ceil(len(names) / COLUMNS)
    width, height = COLUMNS * (LABEL + PLOT), TOP + length * LINE + 10
    key = " ".join(f'<tspan fill="{colour}">● {name}</tspan>' for name, colour in COLOURS.items())
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" fill="#222" '
        'font-family="sans-serif" font-size="11">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="14" y="22" font-size="14">Speed over each row’s peer: {key}</text>',
    ]
    for i in range(COLUMNS):
        marks = column(names[i * length : (i + 1) * length], ratios)
        lines += [f'<g transform="translate({i * (LABEL + PLOT)} {TOP})">', "".join(marks), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    sys.stdout.write(chart())
