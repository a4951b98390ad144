"""Turns results into the tables and the chart of docs/performance.md."""

import html
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

# A result is a table's row, as a map from heading to cell.
Row = dict[str, str]


def figure(value: float, unit: str) -> str:
    digits = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:.{digits}f} {unit}"


def compare(
    work: str,
    ours: float,
    other_name: str,
    other: float,
    unit: str,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Row:
    """The product beside a peer or a limit, and the bounds that their ratio should keep."""
    ratio = ours / other
    bounds = [f"≥ {at_least}"] if at_least is not None else []
    bounds += [f"≤ {at_most}"] if at_most is not None else []
    met = (at_least or 0) <= ratio <= (at_most or ratio)
    return {
        "Work": work,
        "gpuferry": figure(ours, unit),
        "Compared with": other_name,
        "Which gives": figure(other, unit),
        "Ratio": figure(ratio, "").strip(),
        "Target": " and ".join(bounds) + ("" if met else ", **missed**"),
    }


def table(rows: Iterable[Row]) -> str:
    lines: list[Iterable[str]] = []
    for row in rows:
        if not lines:
            lines += [
                row,
                [
                    "--:" if re.match(r"[\d.]+( \S+| / .*)?$", cell) else "---"
                    for cell in row.values()
                ],
            ]
        lines.append(row.values())
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


@dataclass
class Bar:
    name: str
    ms: float
    ours: bool


def chart(panels: dict[str, list[Bar]]) -> str:
    """Horizontal bars under each title, to its own scale. One that dwarfs the rest is cut off."""
    parts, y = [], 0
    for title, unsorted in panels.items():
        bars = sorted(unsorted, key=lambda bar: bar.ms)
        scale = 380 / min(bars[-1].ms, 1.2 * bars[-2].ms)
        parts.append(f'<text x="12" y="{y + 24}" font-weight="bold">{html.escape(title)}</text>')
        y += 36
        for bar in bars:
            width = min(bar.ms * scale, 380)
            label = figure(bar.ms, "ms") + (" (cut off)" if bar.ms * scale > 381 else "")
            parts += [
                f'<text x="240" y="{y + 14}" text-anchor="end">{html.escape(bar.name)}</text>',
                f'<rect x="248" y="{y}" width="{width:.1f}" height="18" '
                f'fill="{"#2b7fd4" if bar.ours else "#aaa"}"/>',
                f'<text x="{254 + width:.1f}" y="{y + 14}">{label}</text>',
            ]
            y += 24
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{y + 10}" role="img" '
        'font-family="sans-serif" font-size="14">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
