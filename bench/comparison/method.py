"""Timing and checking one cell of one peer, by the method of runtime/workload/graph.c."""

import copy
import functools
import importlib
import math
import statistics
import time
from typing import Any

import torch
from torch import Tensor

from comparison import operands
from comparison.cells import FP8_PATHS, Cell
from comparison.operands import Call, Matrix, Variant
from comparison.peers import Task
from comparison.rows import Row

COLD_BYTES, LONG_BURST, SHORT_BURST, HEAVY_FLOPS = 300e6, 24, 4, 1e11
REPLAYS, TIRING_SECONDS, HOPELESS = 9, 1e-3, 1.05


class WrongResultError(Exception):
    pass


@functools.cache
def start() -> torch.cuda.CUDAGraph:
    """Returns a graph whose pool of memory all others share, and which keeps that pool alive."""
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    torch.set_default_device("cuda")
    # PyTorch keeps this block and cuts it up, which is quicker than asking the driver each time.
    torch.empty(torch.cuda.mem_get_info()[0] // 3, dtype=torch.uint8)
    first, flag = torch.cuda.CUDAGraph(), torch.zeros(1)
    first.capture_begin()
    flag.zero_()
    first.capture_end()
    return first


def device_works() -> bool:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def copies_of(layer: Cell) -> int:
    return max(math.ceil(COLD_BYTES / layer.weight_bytes), 2)


@functools.lru_cache(maxsize=1)
def loaded(peer: str, layer: Cell) -> tuple[list[Matrix], list[tuple[Variant, list[Any]]]]:
    """The weights, and each variant with its copies of them."""
    matrices = [operands.draw_matrix(layer.weights, layer.groups, *s) for s in layer.matrices]
    variants = list(importlib.import_module(f"comparison.peer_{peer}").load(layer, matrices))
    distinct = {id(variant.weights): variant.weights for variant in variants}
    count = copies_of(layer)
    copies = {key: [copy.deepcopy(w) for _ in range(count)] for key, w in distinct.items()}
    return matrices, [(variant, copies[id(variant.weights)]) for variant in variants]


def rest(worked: float) -> None:
    if worked > TIRING_SECONDS:
        time.sleep(min(worked, 0.1))


def replay(graph: torch.cuda.CUDAGraph) -> float:
    stream = torch.cuda.current_stream()
    before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    before.record(stream)
    graph.replay()
    after.record(stream)
    after.synchronize()
    seconds: float = before.elapsed_time(after) / 1e3
    rest(seconds)
    return seconds


class Burst:
    """One variant's calls in a graph, and the times of its replays so far."""

    def __init__(self, variant: Variant, copies: list[Any], calls: list[Call]) -> None:
        self.name, self.y = variant.name, calls[-1].y
        self.prepared = [variant.prepare(call) for call in calls]  # the graph points into these
        variant.launch(copies[0], self.prepared[0])  # loads the kernels
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin(start().pool())
        try:
            for i, call in enumerate(self.prepared):
                variant.launch(copies[i % len(copies)], call)
        finally:
            self.graph.capture_end()
        replay(self.graph)  # the first replay also uploads the graph
        self.times = [replay(self.graph)]

    def finish(self) -> float:
        """The median of all the replays, which leave their result in y."""
        self.y.fill_(math.nan)
        self.times += [replay(self.graph) for _ in range(REPLAYS - 1)]
        return statistics.median(self.times)


def check(cell: Cell, y: Tensor, expected: Tensor) -> None:
    """Peers may round partial sums to bf16. In FP8 they round x and h to three mantissa bits."""
    of_element, of_norm = (1 / 2, 1 / 12) if cell.format in FP8_PATHS else (1 / 16, 1 / 64)
    typical = expected.norm(dim=-1, keepdim=True) / math.sqrt(expected.shape[-1])
    errors = (y - expected).abs_()
    right = errors <= expected.abs().add_(typical).mul_(of_element)
    if not right.all():
        at = torch.unravel_index(right.flatten().byte().argmin(), y.shape)
        raise WrongResultError(
            f"{(~right).sum()} of {y.numel()} elements, and y{[int(i) for i in at]} is "
            f"{y[at].item():g} and should be {expected[at].item():g}"
        )
    if (distance := errors.norm() / expected.norm()) > of_norm:
        raise WrongResultError(f"y is off by {distance:.1%} of its norm")


def measure(task: Task) -> Row | None:
    """The peer's fastest variant. One that fails is reported, and leaves the field to the rest."""
    start()
    cell, copies = task.cell, copies_of(task.cell)
    count = SHORT_BURST if cell.flops > HEAVY_FLOPS else math.ceil(LONG_BURST / copies) * copies
    matrices, variants = loaded(task.peer, cell.layer)
    calls = operands.draw_calls(cell, count)
    expected = operands.expected_result(cell, matrices, calls[-1])
    bursts, rows = [], list[Row]()
    for variant, weights in variants:
        try:
            bursts.append(Burst(variant, weights, calls))
        except Exception as error:
            task.report(error, variant.name)
    for burst in sorted(bursts, key=lambda burst: burst.times[0]):
        if any(burst.times[0] / count * 1e6 > HOPELESS * row.us for row in rows):
            break
        row = Row(task.name(burst.name), cell, burst.finish() / count * 1e6)
        try:
            check(cell, burst.y, expected)
            rows.append(row)
        except WrongResultError as error:
            task.report(error, burst.name)
    return min(rows, key=lambda row: row.us, default=None)
