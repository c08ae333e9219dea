"""The peers, and the processes that they run in, so that a fault or a hang costs one cell."""

import multiprocessing
import os
import traceback
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain
from multiprocessing.pool import ThreadPool
from sys import stderr
from typing import NamedTuple

from comparison.cells import FORMATS, PLAIN_BITS, Cell, Grid
from comparison.rows import Row
from comparison.summary import CONTESTED

PATIENCE_SECONDS, MAX_COMPILERS = 120, 16


class Peer(NamedTuple):
    needs: tuple[str, ...]
    ops: tuple[str, ...]
    formats: tuple[str, ...]

    @property
    def is_installed(self) -> bool:
        return all(find_spec(module) for module in ("torch", *self.needs))


# Each has a module peer_NAME.py. Of triton_kernels we call version 3.5, which vLLM ships.
PEERS = {
    "humming": Peer(("humming",), ("gemm", "bmm", "moe"), tuple(FORMATS)),
    "triton_kernels": Peer(
        ("triton_kernels", "triton_kernels.routing"), ("gemm", "bmm", "moe"), ("mxfp4",)
    ),
    "triton_dot_scaled": Peer(("triton",), ("gemm",), ("mxfp4",)),
    "cublas": Peer((), ("gemm", "bmm"), tuple(PLAIN_BITS)),
}


class Task(NamedTuple):
    peer: str
    cell: Cell


class Outcome(NamedTuple):
    us: float | None = None
    failure: str = ""
    spoils_process: bool = False


def usual_peers() -> list[str]:
    names = [name for name, peer in PEERS.items() if peer.is_installed]
    if "triton_kernels" in names:
        names.remove("triton_dot_scaled")
    return names


def tasks_of(grids: list[Grid], names: list[str]) -> list[Task]:
    """Layer by layer, since each is drawn and loaded once; but what no target needs comes last."""
    tasks = [
        Task(name, Cell(grid.op, grid.format, m, *shape))
        for grid in grids
        for shape in grid.shapes
        for name in names
        if grid.op in PEERS[name].ops and grid.format in PEERS[name].formats
        for m in grid.ms
    ]
    return sorted(tasks, key=lambda task: task.peer != "cublas" and task.cell not in CONTESTED)


def attempt(step: str, task: Task) -> Outcome:
    from comparison import method  # only the workers import torch

    try:
        return Outcome(getattr(method, step)(*task))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = str(error).partition("\n")[0] or f"{place.filename}:{place.lineno}"
        return Outcome(None, f"{type(error).__name__}: {cause}", not method.device_works())


def supervise(step: str, tasks: Iterator[Task]) -> Iterator[Row]:
    """Runs a function of method.py in a worker. A failure is reported, and has no row."""
    for first in tasks:
        with multiprocessing.get_context("spawn").Pool(1) as worker:
            for task in chain([first], tasks):
                try:
                    outcome = worker.apply_async(attempt, (step, task)).get(PATIENCE_SECONDS)
                except multiprocessing.TimeoutError:
                    outcome = Outcome(None, "it crashed or hangs", spoils_process=True)
                if outcome.failure:
                    print(f"cannot {step} {task.peer}, {task.cell}: {outcome.failure}", file=stderr)
                if outcome.us:
                    yield Row(*task, outcome.us)
                if outcome.spoils_process:
                    break


def compile_all(tasks: list[Task]) -> None:
    shared, count = iter(tasks), min(len(os.sched_getaffinity(0)), MAX_COMPILERS)
    with ThreadPool(count) as supervisors:
        supervisors.map(list, [supervise("rehearse", shared) for _ in range(count)], chunksize=1)


def time_all(tasks: list[Task]) -> Iterator[Row]:
    return supervise("measure", iter(tasks))
