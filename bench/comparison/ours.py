"""Times mxjit by `mxjit bench --sweep`, which takes any list of cells and survives a fault."""

import csv
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from tempfile import NamedTemporaryFile

from comparison.cells import FP8_PATHS, Cell
from comparison.rows import Row

TIME_COLUMNS = {"mxjit": "us", "mxjit_no_pdl": "us_no_pdl"}


def shared_options(cell: Cell) -> tuple[str, ...]:
    """Those that hold for every line of a sweep."""
    options = ["--op", cell.op]
    if cell.op == "moe":
        options += ["--experts", str(cell.groups), "--top-k", str(cell.top_k)]
        options += ["--skew", str(cell.skew)]
        if cell.activation != "swigluoai":  # the default; an older baseline has no such option
            options += ["--activation", cell.activation]
    if cell.format in FP8_PATHS:
        acts = FP8_PATHS[cell.format][1]
        options += ["--fp8", "--acts", acts] if acts else ["--fp8"]
    return tuple(options)


def sweep(command: list[str], cells: list[Cell]) -> Iterator[Row]:
    with NamedTemporaryFile("w") as lines, NamedTemporaryFile("w+") as notes:
        lines.writelines(f"{cell.weights} {cell.m} {cell.n} {cell.k} default\n" for cell in cells)
        lines.flush()
        command = [*command, "--sweep", lines.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=notes, text=True) as process:
            for result in csv.DictReader(process.stdout or []):
                cell = cells[int(result["line"]) - 1]
                if result["status"] != "ok":
                    print(f"mxjit, {cell}: {result['status']}: {result['note']}", file=sys.stderr)
                    continue
                for peer, column in TIME_COLUMNS.items():
                    if result[column]:
                        yield Row(peer, cell, float(result[column]))
        if process.returncode:
            notes.seek(0)
            print(notes.read(), end="", file=sys.stderr)


def time_cells(mxjit: str, cells: Iterable[Cell], also_without_pdl: bool = False) -> Iterator[Row]:
    variants = ",".join(TIME_COLUMNS) if also_without_pdl else "mxjit"
    batches = defaultdict(list)
    for cell in cells:
        batches[shared_options(cell)].append(cell)
    for options, batch in batches.items():
        yield from sweep([mxjit, "bench", "--variants", variants, *options], batch)
