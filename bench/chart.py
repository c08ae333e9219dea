#!/usr/bin/env python3
"""Draws the README's chart, as SVG on standard output, from files of times."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from comparison import rows
from comparison.cells import LLAMA, MS, Cell
from comparison.rows import Row

# A library is the fastest, cell by cell, of the peers whose names start so.
LIBRARIES = {
    "mxjit": ("mxjit", "#0b5cad"),
    "Humming": ("humming", "#e69f00"),
    "Triton": ("triton", "#56a68b"),
    "Marlin": ("marlin", "#a0a4ab"),
}
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 840, 380, 50, 820, 95, 330
INK, FAINT = "#1f2328", "#59636e"


def speedups(times: list[Row], prefix: str) -> dict[int, float]:
    """Over cuBLAS, for each M that has all the shapes."""
    ours = rows.fastest(r for r in times if r.peer.startswith(prefix) and r.peer != "mxjit_no_pdl")
    cublas = rows.fastest(row for row in times if row.peer == "cublas")
    means = {}
    for m in MS:
        cells = [(Cell("gemm", "bf16", m, *s), Cell("gemm", "mxfp4", m, *s)) for s in LLAMA]
        if all(plain in cublas and scaled in ours for plain, scaled in cells):
            means[m] = geometric_mean(cublas[plain].us / ours[scaled].us for plain, scaled in cells)
    return means


def text(x: float, y: float, words: str, size: int, anchor: str, color: str = INK) -> str:
    style = f'font-size="{size}" text-anchor="{anchor}" fill="{color}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{color}"/>'


def draw(bars: dict[str, dict[int, float]], gpu: str) -> Iterator[str]:
    highest = math.ceil(max(value for means in bars.values() for value in means.values()))
    unit, group = (BOTTOM - TOP) / highest, (RIGHT - LEFT) / len(MS)
    width = group / (len(bars) + 0.7)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
    yield '     font-family="Helvetica, Arial, sans-serif">'
    yield box(0, 0, WIDTH, HEIGHT, "#fff")
    yield text(LEFT, 30, f"MXFP4 weights on an {gpu}: speedup over cuBLAS bf16", 18, "start")
    yield text(LEFT, 50, "geometric mean over six layers of Llama 3", 13, "start", FAINT)
    for tick in range(highest + 1):
        yield box(LEFT, BOTTOM - tick * unit, RIGHT - LEFT, 1, FAINT if tick == 1 else "#d8dee4")
        yield text(LEFT - 8, BOTTOM - tick * unit + 4, f"{tick}&#215;", 12, "end", FAINT)
    for column, m in enumerate(MS):
        yield text(LEFT + (column + 0.5) * group, BOTTOM + 20, f"{m}", 13, "middle")
    yield text((LEFT + RIGHT) / 2, BOTTOM + 40, "tokens (M)", 13, "middle", FAINT)
    for place, (name, means) in enumerate(bars.items()):
        color, key = LIBRARIES[name][1], RIGHT - 95 * (len(bars) - place)
        yield box(key, 66, 12, 12, color)
        yield text(key + 17, 77, name, 13, "start")
        for m, value in means.items():
            x, y = LEFT + MS.index(m) * group + (place + 0.35) * width, BOTTOM - value * unit
            yield box(x + 1, y, width - 2, value * unit, color)
            yield box(x, y - 14, width, 12, "#fff")
            yield text(x + width / 2, y - 4, f"{value:.2f}", 10, "middle")
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE.csv")
    parser.add_argument("--gpu", default="H100", help="for the title")
    options = parser.parse_args()
    times = rows.read(options.files)
    bars = {name: speedups(times, prefix) for name, (prefix, _) in LIBRARIES.items()}
    if not bars["mxjit"]:
        raise SystemExit("the files lack the grid of mxjit with MXFP4, or of cuBLAS with bf16")
    print(*draw({name: means for name, means in bars.items() if means}, options.gpu), sep="\n")


if __name__ == "__main__":
    main()
