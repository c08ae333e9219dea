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
from comparison.cells import Cell
from comparison.operands import Call, Matrix, Variant

COLD_BYTES, LONG_BURST, SHORT_BURST, HEAVY_FLOPS = 300e6, 24, 4, 1e11
REPLAYS, TIRING_SECONDS, HOPELESS = 9, 1e-3, 1.15


class WrongResultError(Exception):
    pass


@functools.cache
def start() -> None:
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    torch.set_default_device("cuda")


@functools.cache
def reserve_memory() -> None:
    """PyTorch keeps the block and cuts it up, which is quicker than asking the driver each time."""
    torch.empty(torch.cuda.mem_get_info()[0] // 2, dtype=torch.uint8)


def device_works() -> bool:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def load(peer: str, layer: Cell, matrices: list[Matrix]) -> list[Variant]:
    module = importlib.import_module(f"comparison.peer_{peer}")
    return list(module.load(layer, matrices))


def copies_of(layer: Cell) -> int:
    return max(math.ceil(COLD_BYTES / layer.weight_bytes), 2)


@functools.lru_cache(maxsize=1)
def drawn(layer: Cell) -> list[Matrix]:
    return [operands.draw_matrix(layer.format, layer.groups, *shape) for shape in layer.matrices]


@functools.lru_cache(maxsize=1)
def loaded(peer: str, layer: Cell) -> list[tuple[Variant, list[Any]]]:
    return [
        (variant, [copy.deepcopy(variant.weights) for _ in range(copies_of(layer))])
        for variant in load(peer, layer, drawn(layer))
    ]


def capture(variant: Variant, copies: list[Any], calls: list[Call]) -> torch.cuda.CUDAGraph:
    variant.launch(copies[0], calls[0])  # loads the kernels
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for i, call in enumerate(calls):
            variant.launch(copies[i % len(copies)], call)
    finally:
        graph.capture_end()
    return graph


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


def burst_seconds(graph: torch.cuda.CUDAGraph, hopeless: float) -> float:
    replay(graph)  # the first replay also uploads the graph
    times = [replay(graph)]
    while len(times) < REPLAYS and min(times) <= hopeless:
        times.append(replay(graph))
    return statistics.median(times)


def check(y: Tensor, expected: Tensor) -> None:
    """Peers may round partial sums to bf16, so allow a few such roundings of a typical sum."""
    typical = expected.norm() / math.sqrt(expected.numel())
    right = (y - expected).abs_() <= expected.abs().add_(typical).div_(32)
    if not right.all():
        at = torch.unravel_index(right.flatten().byte().argmin(), y.shape)
        raise WrongResultError(
            f"{(~right).sum()} of {y.numel()} elements, and y{[int(i) for i in at]} is "
            f"{y[at].item():g} and should be {expected[at].item():g}"
        )


def measure(peer: str, cell: Cell) -> float:
    """Microseconds for one call of the peer's fastest variant."""
    start()
    reserve_memory()
    layer, copies = cell._replace(m=0), copies_of(cell)
    count = SHORT_BURST if cell.flops > HEAVY_FLOPS else math.ceil(LONG_BURST / copies) * copies
    calls = operands.draw_calls(cell, count)
    best, results = math.inf, []
    for variant, weights in loaded(peer, layer):
        graph = capture(variant, weights, calls)
        calls[-1].y.fill_(math.nan)
        best = min(best, burst_seconds(graph, HOPELESS * best))
        results.append(calls[-1].y.clone())
    began = time.monotonic()
    expected = operands.expected_result(drawn(layer), calls[-1])
    for y in results:
        check(y, expected)
    rest(time.monotonic() - began)
    return best / count * 1e6


def rehearse(peer: str, cell: Cell) -> None:
    """Leaves the peer's kernels in its cache on disk."""
    start()
    matrices = [operands.sketch_matrix(cell.format, cell.groups, *shape) for shape in cell.matrices]
    for variant in load(peer, cell._replace(m=0), matrices):
        variant.launch(variant.weights, *operands.draw_calls(cell, 1))
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # other processes share the GPU
