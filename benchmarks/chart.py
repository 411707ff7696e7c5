"""The benchmark's ratios as an SVG bar chart, on a log scale."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from math import log10

ROW, LEFT, TOP, DECADE, DECADES = 22, 300, 50, 100, 5


def draw(ratios: Sequence[tuple[str, float, float]]) -> str:
    """One bar for each `(name, ratio, target)`, with a tick at the target."""

    def x_of(ratio: float) -> float:
        return LEFT + DECADE * min(max(log10(ratio), 0), DECADES)

    bottom = TOP + ROW * len(ratios)
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">Times as fast as LangGraph, or as the peer named. '
        "The tick is the target.</text>",
    ]
    for power in range(DECADES + 1):
        x = x_of(10**power)
        shapes.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="#ddd"/>')
        shapes.append(f'<text x="{x}" y="{TOP - 8}" text-anchor="middle">{10**power:,}x</text>')
    for row, (name, ratio, target) in enumerate(ratios):
        y, end = TOP + ROW * row, x_of(ratio)
        shapes += [
            f'<text x="{LEFT - 8}" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y + 4}" width="{end - LEFT:.1f}" height="14" fill="#4c8fd6"/>',
            f'<path d="M{x_of(target):.1f} {y + 1}v20" stroke="black" stroke-width="2"/>',
            f'<text x="{max(end, x_of(target)) + 6:.1f}" y="{y + 15}">{ratio:,.1f}x</text>',
        ]
    size = f'width="{x_of(10**DECADES) + 80:.0f}" height="{bottom + 10}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, *shapes, "</svg>", ""])
