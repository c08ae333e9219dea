"""Times as CSV, in the columns that `mxjit bench` writes."""

import csv
import math
import re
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


def fields_of(line: str, separator: str) -> list[str]:
    return [field.strip() for field in next(csv.reader([line], delimiter=separator), [])]


def time_of(text: str, separator: str) -> float:
    """Where commas do not separate fields, one may be the decimal mark, or set off thousands."""
    if separator == ",":
        return float(text)
    ambiguous = re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text)
    return math.nan if ambiguous else float(text.replace(",", "."))


def parse(lines: Iterable[str], source: str) -> Iterator[Row]:
    """Takes what `mxjit bench --peers` does. A format such as mxfp8 stands for each of its kinds."""
    separator, header = ",", []
    for number, line in enumerate(lines, start=1):
        first = next((c for c in line if c in ",;\t"), ",")
        names = [name.lower() for name in fields_of(line, first)]
        if all(names.count(name) == 1 for name in HEADER.split(",")):
            separator, header = first, names
            continue
        fields = fields_of(line, separator)
        if not header or not any(fields):
            continue
        try:
            op, peer, label, m, n, k, us = (fields[header.index(c)] for c in HEADER.split(","))
            sizes, time = (int(m), int(n), int(k)), time_of(us, separator)
        except (IndexError, ValueError):
            time = math.nan
        if not 0 < time < math.inf or any(fields[len(header) :]):
            raise SystemExit(
                f"{source}:{number}: expected {HEADER}, with whole sizes and a positive time"
                " that has no mark between thousands"
            )
        kinds = [name for name in FORMATS if name.startswith(f"{label.lower()}_")]
        for name in kinds or [label.lower()]:
            yield Row(peer, Cell(op.lower(), name, *sizes), time)


def read(paths: Iterable[Path]) -> list[Row]:
    found: list[Row] = []
    for path in paths:
        try:
            rows = list(parse(path.read_text("utf-8-sig").splitlines(), str(path)))
        except (OSError, UnicodeError, csv.Error) as error:
            raise SystemExit(f"cannot read {path} as CSV in UTF-8: {error}") from None
        if not rows:
            raise SystemExit(f"{path} has no times under the header {HEADER}")
        found += rows
    return found


def fastest(rows: Iterable[Row]) -> dict[Cell, Row]:
    return {row.cell: row for row in sorted(rows, key=lambda row: -row.us)}
