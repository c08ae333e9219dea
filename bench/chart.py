#!/usr/bin/env python3
"""Draws the README's chart, as SVG on standard output, from files of times."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from comparison import rows
from comparison.cells import CARDS
from comparison.grids import FINE_GRAINED, MS, TOKENS, llama, moe
from comparison.rows import Row
from comparison.summary import matches, mean_speedup
from comparison.works import CUBLAS, HUMMING, HUMMING_W4A8, Work, fp8_moe

WIDTH, PANEL_HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 840, 330, 50, 820, 95, 280
INK, FAINT, BLUE, PALE_BLUE, ORANGE = "#1f2328", "#59636e", "#0b5cad", "#6fb1e8", "#e69f00"


class Series(NamedTuple):
    name: str
    color: str
    speedups: dict[str, float]  # by the label of the column


class Panel(NamedTuple):
    title: str
    subtitle: str
    series: list[Series]


def speedups(columns: list[Work], times: list[Row], peer: str = "mxjit") -> dict[str, float]:
    """Only a column that has all its cells is drawn."""
    found = ((work, matches(work, times, peer)) for work in columns)
    return {
        work.name: mean_speedup(pairs) for work, pairs in found if len(pairs) == len(work.cells)
    }


def moe_panel(times: list[Row], gpu: str) -> Panel:
    series = []
    for name, color in ("mxfp4", BLUE), ("nvfp4", PALE_BLUE):
        columns = [Work(str(m), moe(FINE_GRAINED, [name], [m]), HUMMING) for m in TOKENS]
        columns.append(Work("4096, in FP8", fp8_moe(name), HUMMING_W4A8))
        series.append(Series(name.upper(), color, speedups(columns, times)))
    return Panel(
        f"MoE layers on an {gpu}: mxjit's speedup over Humming",
        "geometric mean over five layers of 256 to 896 experts; FP8 is against its W4A8",
        series,
    )


def dense_panel(times: list[Row], gpu: str) -> Panel:
    columns = [Work(str(m), llama(["mxfp4"], [m]), CUBLAS) for m in MS]
    humming = [row._replace(peer="humming") if row.is_of("humming") else row for row in times]
    return Panel(
        f"Dense MXFP4 layers on an {gpu}: speedup over cuBLAS bf16",
        "geometric mean over six layers of Llama 3",
        [
            Series("mxjit", BLUE, speedups(columns, times)),
            Series("Humming", ORANGE, speedups(columns, humming, "humming")),
        ],
    )


def text(x: float, y: float, words: str, size: int, anchor: str, color: str = INK) -> str:
    style = f'font-size="{size}" text-anchor="{anchor}" fill="{color}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{color}"/>'


def draw_panel(panel: Panel) -> Iterator[str]:
    labels = list(dict.fromkeys(label for series in panel.series for label in series.speedups))
    highest = math.ceil(max(value for series in panel.series for value in series.speedups.values()))
    unit, group = (BOTTOM - TOP) / highest, (RIGHT - LEFT) / len(labels)
    width = group / (len(panel.series) + 1)
    yield text(LEFT, 30, panel.title, 18, "start")
    yield text(LEFT, 50, panel.subtitle, 13, "start", FAINT)
    for tick in range(highest + 1):
        yield box(LEFT, BOTTOM - tick * unit, RIGHT - LEFT, 1, FAINT if tick == 1 else "#d8dee4")
        yield text(LEFT - 8, BOTTOM - tick * unit + 4, f"{tick}&#215;", 12, "end", FAINT)
    for column, label in enumerate(labels):
        yield text(LEFT + (column + 0.5) * group, BOTTOM + 20, label, 13, "middle")
    yield text((LEFT + RIGHT) / 2, BOTTOM + 40, "tokens (M)", 13, "middle", FAINT)
    for place, (name, color, means) in enumerate(panel.series):
        key = RIGHT - 95 * (len(panel.series) - place)
        yield box(key, 62, 12, 12, color)
        yield text(key + 17, 73, name, 13, "start")
        for label, value in means.items():
            x, y = LEFT + labels.index(label) * group + (place + 0.5) * width, BOTTOM - value * unit
            yield box(x + 1, y, width - 2, value * unit, color)
            yield box(x, y - 15, width, 13, "#fff")
            yield text(x + width / 2, y - 4, f"{value:.2f}", 12, "middle")


def draw(panels: list[Panel]) -> Iterator[str]:
    height = PANEL_HEIGHT * len(panels)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
    yield '     font-family="Helvetica, Arial, sans-serif">'
    yield box(0, 0, WIDTH, height, "#fff")
    for place, panel in enumerate(panels):
        yield f'<g transform="translate(0 {place * PANEL_HEIGHT})">'
        yield from draw_panel(panel)
        yield "</g>"
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE.csv")
    parser.add_argument("--gpu", choices=CARDS, default="H100", help="for the titles")
    options = parser.parse_args()
    times = rows.read(options.files)
    panels = [moe_panel(times, options.gpu), dense_panel(times, options.gpu)]
    panels = [panel for panel in panels if panel.series[0].speedups]
    if not panels:
        raise SystemExit("the files have neither the grid moe nor llama_fp4, with their peers")
    print(*draw(panels), sep="\n")


if __name__ == "__main__":
    main()
