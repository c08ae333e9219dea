"""The peers, and the processes that they run in, so that a fault or a hang costs one cell."""

import importlib
import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import NamedTuple

from comparison.cells import FORMATS, PLAIN_BITS, Cell
from comparison.rows import Row
from comparison.works import EAGER

PATIENCE_SECONDS, MAX_COMPILERS, LOWEST_PRIORITY = 60, 32, 19

# PyTorch takes seconds to import, so one process does it and the workers are forked from that one.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch"])


class Peer(NamedTuple):
    needs: tuple[str, ...]
    ops: tuple[str, ...]
    formats: tuple[str, ...]
    compiles_ahead: bool = False  # its module has compile_kernels(cell), which launches nothing

    @property
    def is_installed(self) -> bool:
        return all(find_spec(module) for module in ("torch", *self.needs))

    def serves(self, cell: Cell) -> bool:
        return cell.op in self.ops and cell.format in self.formats


# Each has a module peer_NAME.py. Of triton_kernels we call version 3.5, which vLLM ships.
PEERS = {
    "humming": Peer(("humming",), ("gemm", "bmm", "moe"), (*FORMATS, "mxfp4_fp8"), True),
    "triton_kernels": Peer(
        ("triton_kernels", "triton_kernels.routing"), ("gemm", "bmm", "moe"), ("mxfp4",)
    ),
    "triton_dot_scaled": Peer(("triton",), ("gemm",), ("mxfp4",)),
    "cublas": Peer((), ("gemm", "bmm"), tuple(PLAIN_BITS)),
}


class Task(NamedTuple):
    peer: str
    cell: Cell

    def report(self, failure: Exception | str, variant: str = "") -> None:
        if isinstance(failure, Exception):
            place = traceback.extract_tb(failure.__traceback__)[-1]
            cause = str(failure).partition("\n")[0] or f"{place.filename}:{place.lineno}"
            failure = f"{type(failure).__name__}: {cause}"
        print(f"{self.name(variant)}, {self.cell}: {failure}", file=sys.stderr, flush=True)

    def name(self, variant: str) -> str:
        return f"{self.peer}_{variant}" if variant else self.peer


def usual_peers() -> list[str]:
    names = [name for name, peer in PEERS.items() if peer.is_installed]
    if "triton_kernels" in names:
        names.remove("triton_dot_scaled")
    return names


def compile_kernels(task: Task) -> None:
    try:
        importlib.import_module(f"comparison.peer_{task.peer}").compile_kernels(task.cell)
    except Exception as error:
        task.report(error)


@contextmanager
def compiling(tasks: Iterable[Task]) -> Iterator[Callable[[], None]]:
    """Fills the peers' caches meanwhile, in order, on idle cores. Gives a way to await the end."""
    ahead = [task for task in tasks if PEERS[task.peer].compiles_ahead]
    count = max(min(len(os.sched_getaffinity(0)), MAX_COMPILERS, len(ahead)), 1)
    with PROCESSES.Pool(count, os.nice, [LOWEST_PRIORITY]) as pool:
        yield pool.map_async(compile_kernels, ahead, chunksize=1).wait


def serve(connection: Connection) -> None:
    """Answers each task with a row or None, and says whether the GPU is still usable."""
    from comparison import eager, method  # only the workers import torch

    with suppress(EOFError):
        while True:
            task, row = connection.recv(), None
            try:
                row = eager.measure(task) if task.peer == EAGER else method.measure(task)
            except Exception as error:
                task.report(error)
            connection.send((row, method.device_works()))


class Timer:
    """Times tasks in a worker, and starts a new one when that is lost."""

    def __enter__(self) -> "Timer":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self.connection, theirs = PROCESSES.Pipe()
        self.worker = PROCESSES.Process(target=serve, args=[theirs], daemon=True)
        self.worker.start()
        theirs.close()

    def stop(self) -> None:
        self.worker.kill()
        self.worker.join()

    def ask(self, task: Task) -> tuple[Row | None, bool]:
        try:
            self.connection.send(task)
            if self.connection.poll(PATIENCE_SECONDS):
                row, is_usable = self.connection.recv()
                return row, is_usable
            task.report(f"no result within {PATIENCE_SECONDS} s")
        except (EOFError, OSError):
            task.report("its process died")
        return None, False

    def time_all(self, tasks: Iterable[Task]) -> Iterator[Row]:
        for task in tasks:
            row, is_usable = self.ask(task)
            if row:
                yield row
            if not is_usable:
                self.stop()
                self.start()
