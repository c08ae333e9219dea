#!/usr/bin/env python3
"""Times mxjit beside the installed peers, checks every output, and prints how they compare.

examples:
  against_peers.py -o h100.csv --recorded peers.csv
  against_peers.py -o humming.csv --steps compile,peers --peers humming --grids gemm:nvfp4,moe
  against_peers.py --steps summary --recorded h100.csv peers.csv
"""

import argparse
import dataclasses
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from pathlib import Path

from comparison import peers, rows
from comparison.cells import FP8_PATHS, GRIDS, MS, PLAIN_BITS, Grid
from comparison.rows import Row
from comparison.summary import summarize

STEPS = ["compile", "mxjit", "peers", "summary"]
VARIANTS = ["mxjit", "mxjit_no_pdl"]
OPS = list(dict.fromkeys(grid.op for grid in GRIDS))


def names_of(grid: Grid) -> tuple[str, str]:
    return grid.op, f"{grid.op}:{grid.format}"


def list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for item in text.split(","):
            if item not in choices:
                raise argparse.ArgumentTypeError(f"'{item}' is none of {', '.join(choices)}")
        return list(dict.fromkeys(text.split(",")))

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).parents[1] / "build/bin/mxjit"
    grids = dict.fromkeys(name for grid in GRIDS for name in names_of(grid))
    ms = list(map(str, sorted({*MS, *(m for grid in GRIDS for m in grid.ms)})))
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE.csv", help="gets the rows as they come")
    add("--recorded", type=Path, nargs="+", default=[], metavar="FILE.csv", help="more rows")
    add("--steps", type=list_of(STEPS), default=STEPS, help=f"some of {','.join(STEPS)}")
    add("--peers", type=list_of(peers.PEERS), help="default: those installed")
    add("--grids", type=list_of(grids), default=OPS, help="each OP or OP:FORMAT; default: all")
    add("--m", type=list_of(ms), default=ms, help="only these M")
    add("--mxjit", default=str(built) if built.exists() else "mxjit", help="the command")
    options = parser.parse_args()

    if bool(options.output) != bool({"mxjit", "peers"} & {*options.steps}):
        parser.error("the steps mxjit and peers need --output, and no other step takes it")
    if options.output and options.output.resolve() in map(Path.resolve, options.recorded):
        parser.error("--output would replace a file of --recorded")
    if options.output and options.output.exists() and not options.output.is_file():
        parser.error("--output must be a plain file")
    if "mxjit" in options.steps and not shutil.which(options.mxjit):
        parser.error(f"there is no command {options.mxjit}; build it, or name it with --mxjit")
    if {"compile", "peers"} & {*options.steps}:
        options.peers = options.peers or peers.usual_peers() or ["cublas"]
        for name in options.peers:
            if not peers.PEERS[name].is_installed:
                parser.error(f"{name} needs {', '.join(('torch', *peers.PEERS[name].needs))}")
        print("peers:", *options.peers, file=sys.stderr)
    return options


def chosen_grids(names: list[str], ms: list[str]) -> list[Grid]:
    grids = (grid for grid in GRIDS if {*names} & {*names_of(grid)})
    return [dataclasses.replace(g, ms=tuple(m for m in g.ms if str(m) in ms)) for g in grids]


def bench_options(grid: Grid) -> tuple[str, ...]:
    """All but the format of the weights."""
    shapes, ms = ",".join(f"{n}x{k}" for n, k in grid.shapes), ",".join(map(str, grid.ms))
    acts = ("--acts", FP8_PATHS[grid.format][1], "--fp8") if grid.format in FP8_PATHS else ()
    return "--op", grid.op, "--shapes", shapes, "--m", ms, "--variants", ",".join(VARIANTS), *acts


def time_mxjit(mxjit: str, grids: list[Grid]) -> Iterator[Row]:
    """`mxjit bench` names its own failures on standard error."""
    for options in dict.fromkeys(map(bench_options, grids)):
        weights = [grid.cells[0].weights for grid in grids if bench_options(grid) == options]
        command = [mxjit, "bench", "--weights", ",".join(weights), *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            yield from rows.parse(process.stdout or [], "mxjit bench")


def write(path: Path, coming: Iterator[Row]) -> list[Row]:
    """Rows go to a draft as they come, so a run that fails or is stopped loses nothing."""
    written = []
    path = path.resolve()
    draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("x", buffering=1) as file:
            print(rows.HEADER, file=file)
            for row in coming:
                print(row, file=file)
                written.append(row)
        if written:
            draft.replace(path)
        else:
            draft.unlink()
    except OSError as error:
        raise SystemExit(f"cannot go on: {error}") from None
    return written


def main() -> None:
    options = parse_arguments()
    recorded = rows.read(options.recorded)
    grids = chosen_grids(options.grids, options.m)
    tasks = peers.tasks_of(grids, options.peers or [])
    if "compile" in options.steps:
        peers.compile_all(tasks)

    ours = [grid for grid in grids if grid.ms and grid.format not in PLAIN_BITS]
    ours = ours if "mxjit" in options.steps else []
    theirs = tasks if "peers" in options.steps else []
    coming = chain(time_mxjit(options.mxjit, ours), peers.time_all(theirs))
    timed = write(options.output, coming) if options.output else []
    if "summary" in options.steps:
        print(summarize([*recorded, *timed]))

    failures = len(VARIANTS) * sum(len(grid.cells) for grid in ours) + len(theirs) - len(timed)
    if failures:
        raise SystemExit(f"{failures} failures have no row, and are in no mean")


if __name__ == "__main__":
    main()
