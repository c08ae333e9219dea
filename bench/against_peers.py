#!/usr/bin/env python3
"""Times mxjit beside the installed peers, checks every output, and prints how they compare.

examples:
  against_peers.py -o h200.csv --baseline OLDER/bin/mxjit
  against_peers.py -o moe.csv --grids moe,moe_fp8 --peers humming
  against_peers.py --steps compile
  against_peers.py --steps summary --gpu H200 --recorded results/h200.csv
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TextIO

from comparison import ours, peers, rows
from comparison.cells import CARDS, Cell
from comparison.peers import PEERS, Task
from comparison.rows import Row
from comparison.summary import summarize
from comparison.works import BASELINE, EAGER, EAGER_CELLS, GRIDS, WITHOUT_PDL

STEPS = ["compile", "mxjit", "peers", "eager", "summary"]


def list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for item in text.split(","):
            if item not in choices:
                raise argparse.ArgumentTypeError(f"'{item}' is none of {', '.join(choices)}")
        return list(dict.fromkeys(text.split(",")))

    return parse


def counts(text: str) -> list[int]:
    return [int(item) for item in text.split(",")]


def ask_nvidia_smi(*options: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    return subprocess.run(["nvidia-smi", *options], capture_output=True, text=True).stdout


def card_of_this_machine() -> str | None:
    listing = ask_nvidia_smi("-L")
    return next((name for name in CARDS if f"NVIDIA {name}" in listing), None)


def need_idle_gpu() -> None:
    """Another process takes time slices, which can double the times and reorder them."""
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = "--query-compute-apps=pid,name", "--format=csv,noheader"
    others = [line for line in ask_nvidia_smi("-i", gpu, *query).splitlines() if line[:1].isdigit()]
    if others:
        raise SystemExit(f"times would be wrong, since the GPU is in use by {'; '.join(others)}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).parents[1] / "build/bin/mxjit"
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE.csv", help="gets the rows")
    add("--recorded", type=Path, nargs="+", default=[], metavar="FILE.csv", help="more rows")
    add("--steps", type=list_of(STEPS), default=STEPS, help=f"some of {','.join(STEPS)}")
    add("--grids", type=list_of(GRIDS), default=list(GRIDS), help=f"some of {','.join(GRIDS)}")
    add("--peers", type=list_of(PEERS), help="default: those installed")
    add("--m", type=counts, metavar="M,...", help="only these M")
    add("--mxjit", default=str(built) if built.exists() else "mxjit", help="the command")
    add("--baseline", metavar="COMMAND", help="another build's mxjit, to be no slower than")
    add("--gpu", choices=CARDS, help="whose floor counts; default: this machine's, or else H100")
    options = parser.parse_args()

    if bool(options.output) != bool({"mxjit", "peers", "eager"} & {*options.steps}):
        parser.error("the steps mxjit, peers and eager need --output, and no other step takes it")
    if options.output and options.output.resolve() in map(Path.resolve, options.recorded):
        parser.error("--output would replace a file of --recorded")
    if options.output and options.output.exists() and not options.output.is_file():
        parser.error("--output must be a plain file")
    for command in filter(None, (options.mxjit, options.baseline)):
        if "mxjit" in options.steps and not shutil.which(command):
            parser.error(f"there is no command {command}; build it, or name another")
    if "eager" in options.steps and not (find_spec("torch") and find_spec("mxjit")):
        parser.error("the step eager needs the Python packages torch and mxjit")
    if {"compile", "peers"} & {*options.steps}:
        options.peers = options.peers or peers.usual_peers() or ["cublas"]
        for name in options.peers:
            if not PEERS[name].is_installed:
                parser.error(f"{name} needs {', '.join(('torch', *PEERS[name].needs))}")
        print("peers:", *options.peers, file=sys.stderr)
    return options


class Stage(NamedTuple):
    """All that one grid needs, so that a run that is cut short leaves whole comparisons."""

    name: str
    cells: list[Cell]
    baseline: list[Cell]
    tasks: list[Task]


def stages_of(options: argparse.Namespace) -> Iterator[Stage]:
    done: set[Task] = set()
    for name in options.grids:
        chosen = [
            (cell, work.rival)
            for work in GRIDS[name]
            for cell in work.cells
            if not options.m or cell.m in options.m
        ]
        rivals = {Task(*pair) for cell, rival in chosen for pair in rival.counterparts(cell)} - done
        done |= rivals
        # Layer by layer, since the weights of each are loaded once.
        tasks = sorted(rivals, key=lambda task: (task.peer, task.cell.layer, task.cell.m))
        yield Stage(
            name,
            list(dict.fromkeys(cell for cell, _ in chosen)),
            [cell for peer, cell in tasks if peer == BASELINE and options.baseline],
            [t for t in tasks if t.peer in (options.peers or []) and PEERS[t.peer].serves(t.cell)],
        )


class Run:
    """Writes rows as they come, and counts those that should have come and did not."""

    def __init__(self, file: TextIO) -> None:
        self.file, self.failures = file, 0
        self.rows: list[Row] = []

    def record(self, title: str, wanted: int, coming: Iterator[Row]) -> None:
        began, count = time.monotonic(), 0
        for row in coming:
            print(row, file=self.file)
            self.rows.append(row)
            count += row.peer != "mxjit_no_pdl"
        self.failures += wanted - count
        if wanted:
            seconds = time.monotonic() - began
            print(f"{title}: {count} of {wanted} cells in {seconds:.1f} s", file=sys.stderr)


@contextmanager
def run_into(path: Path) -> Iterator[Run]:
    """Rows go to a draft until the end, so a run that fails or is stopped loses nothing."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("x", buffering=1) as file:
            print(rows.HEADER, file=file)
            yield (run := Run(file))
        if run.rows:
            draft.replace(path)
        else:
            draft.unlink()
    except OSError as error:
        raise SystemExit(f"cannot go on: {error}") from None


def time_stages(options: argparse.Namespace, stages: list[Stage], run: Run) -> None:
    timer = peers.Timer()
    with timer if {"peers", "eager"} & {*options.steps} else nullcontext():
        for name, cells, baseline, tasks in stages:
            if "mxjit" in options.steps:
                current = ours.time_cells(options.mxjit, cells, name in WITHOUT_PDL)
                run.record(f"{name}, mxjit", len(cells), current)
                earlier = ours.time_cells(options.baseline, baseline)
                renamed = (row._replace(peer=BASELINE) for row in earlier)
                run.record(f"{name}, the baseline", len(baseline), renamed)
            if "peers" in options.steps:
                run.record(f"{name}, peers", len(tasks), timer.time_all(tasks))
        if "eager" in options.steps:
            calls = [Task(EAGER, cell) for cell in EAGER_CELLS]
            run.record("eager calls", len(calls), timer.time_all(calls))


def main() -> None:
    options = parse_arguments()
    if options.output:
        need_idle_gpu()
    times, stages, failures = rows.read(options.recorded), list(stages_of(options)), 0
    tasks = [task for stage in stages for task in stage.tasks]
    with peers.compiling(tasks) if "compile" in options.steps else nullcontext() as finish:
        if options.output:
            with run_into(options.output.resolve()) as run:
                time_stages(options, stages, run)
            times, failures = times + run.rows, run.failures
        if finish and "peers" not in options.steps:
            finish()
    if "summary" in options.steps:
        gpu = options.gpu or card_of_this_machine() or "H100"
        print(f"The floor is that of an {gpu}.\n\n{summarize(times, CARDS[gpu])}")
    if failures:
        raise SystemExit(f"{failures} cells failed; they have no row, and are in no mean")


if __name__ == "__main__":
    main()
