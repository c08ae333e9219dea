"""Times as CSV, in the columns that `mxjit bench` writes."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from comparison.cells import FORMATS, Cell

HEADER = "op,peer,format,m,n,k,us"


class Row(NamedTuple):
    peer: str
    cell: Cell
    us: float

    def __str__(self) -> str:
        op, label, m, n, k = self.cell
        return f"{op},{self.peer},{label},{m},{n},{k},{self.us:.2f}"


def parse(lines: Iterable[str], source: str) -> Iterator[Row]:
    """A format without its element type, such as mxfp8, stands for each of its kinds."""
    for number, line in enumerate(map(str.strip, lines), start=1):
        if line in ("", HEADER):
            continue
        try:
            op, peer, label, m, n, k, us = line.split(",")
            sizes, time = (int(m), int(n), int(k)), float(us)
        except ValueError:
            time = math.nan
        if not 0 < time < math.inf:
            raise SystemExit(f"{source}:{number}: expected {HEADER}, with a positive time")
        kinds = [name for name in FORMATS if name.startswith(f"{label}_")]
        for name in kinds or [label]:
            yield Row(peer, Cell(op, name, *sizes), time)


def read(paths: Iterable[Path]) -> list[Row]:
    try:
        return [row for path in paths for row in parse(path.read_text().splitlines(), str(path))]
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"cannot read the times: {error}") from None


def fastest(rows: Iterable[Row]) -> dict[Cell, Row]:
    return {row.cell: row for row in sorted(rows, key=lambda row: -row.us)}
