"""Engines take minutes to start and seconds to time. So they start together, even those of
several runs, and each is timed while all the others rest."""

import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def turn(alone: bool = False) -> Iterator[None]:
    """All work happens inside one. Do not nest them."""
    with Path(tempfile.gettempdir(), "mxjit-in-vllm.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # vLLM's forked workers keep the file open
