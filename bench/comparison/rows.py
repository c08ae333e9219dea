"""Times as CSV, in the columns that `mxjit bench` writes."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from comparison.cells import FORMATS, USUAL_GROUPS, Cell

HEADER = "op,peer,format,m,n,k,us"
# The columns have no place for groups, top k and skew, so the peer's name ends in them.
PEER_COLUMN = re.compile(r"(.*?)(?:_g(\d+))?(?:_top(\d+))?(?:_skew(\d+))?")


class Row(NamedTuple):
    peer: str  # a library, and then perhaps its fastest variant, as in humming_indexed_pdl
    cell: Cell
    us: float

    def is_of(self, library: str) -> bool:
        return self.peer.startswith(library)

    def __str__(self) -> str:
        op, label, m, n, k, groups, top_k, skew = self.cell
        peer = self.peer
        if (groups, top_k) != USUAL_GROUPS[op]:
            peer += f"_g{groups}_top{top_k}" if top_k else f"_g{groups}"
        if skew:
            peer += f"_skew{skew}"
        return f"{op},{peer},{label},{m},{n},{k},{self.us:.2f}"


def row_of(op: str, peer: str, label: str, sizes: Iterable[int], us: float) -> Row:
    named = PEER_COLUMN.fullmatch(peer)
    assert named
    name, *given = named.groups()
    usual = (*USUAL_GROUPS[op], 0)
    rest = (int(text or default) for text, default in zip(given, usual, strict=True))
    return Row(name, Cell(op, label, *sizes, *rest), us)


def fields_of(line: str, separator: str) -> list[str]:
    return [field.strip() for field in next(csv.reader([line], delimiter=separator), [])]


def time_of(text: str, separator: str) -> float:
    """Where commas do not separate fields, one may be the decimal mark, or set off thousands."""
    if separator == ",":
        return float(text)
    ambiguous = re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text)
    return math.nan if ambiguous else float(text.replace(",", "."))


def parse(lines: Iterable[str], source: str) -> Iterator[Row]:
    """Takes what `mxjit bench --peers` does. The format mxfp8 stands for both of its kinds."""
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
        if op.lower() in USUAL_GROUPS:
            for name in kinds or [label.lower()]:
                yield row_of(op.lower(), peer, name, sizes, time)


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
