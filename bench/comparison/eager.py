"""The host's time in one eager call of our MoE layer for PyTorch."""

import statistics

import torch

from comparison import method, operands
from comparison.peers import Task
from comparison.rows import Row

ROUNDS = 15


@torch.no_grad()
def measure(task: Task) -> Row:
    import mxjit.torch  # the peers are timed without it
    from host_time import microseconds

    cell = task.cell
    method.start()
    w13, w2 = (torch.randn(cell.groups, *shape, dtype=torch.bfloat16) for shape in cell.matrices)
    [(x, _, routing)] = operands.draw_calls(cell, 1)
    ids, weights = routing.ids.int(), routing.weights
    torch.set_default_device(None)  # which would add a hook to every call
    try:
        layer = mxjit.torch.MoE.from_float(w13, w2, cell.top_k, cell.weights, max_m=cell.m)
        times = [microseconds(lambda x: layer(x, ids, weights), x) for _ in range(ROUNDS)]
    finally:
        torch.set_default_device("cuda")
    return Row(task.peer, cell, statistics.median(times))
