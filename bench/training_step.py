"""Forward and backward of a dense layer and of a MoE layer on the GPU, beside torch's in bf16.

Each step is a CUDA graph with all its quantizing. The steps take turns, and the median counts.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from mxjit.torch import training
from mxjit.torch.pairs import Pairs
from torch import Tensor, nn

Step = Callable[[], object]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def step_of(run: Callable[[], Tensor], leaves: Sequence[Tensor], dy: Tensor) -> Step:
    return lambda: torch.autograd.grad(run(), leaves, dy)


def dense_steps(tokens: int, k: int = 4096, n: int = 14336) -> dict[str, Step]:
    x, dy = normal(tokens, k).requires_grad_(), normal(tokens, n)
    recipes = {
        "MXFP4": training.Recipe(),
        "MXFP4, fp8": training.Recipe(fp8=True),
    }
    layers = {"bf16": nn.Linear(k, n, False, "cuda", torch.bfloat16)}
    for name, recipe in recipes.items():
        layers[name] = training.Linear(k, n, False, "cuda", torch.bfloat16, recipe=recipe)
    return {
        name: step_of(partial(layer, x), (x, layer.weight), dy) for name, layer in layers.items()
    }


def collect(rows: Tensor, places: Tensor) -> Tensor:
    return rows.index_select(0, places.flatten()).view(*places.shape, rows.shape[1]).sum(1)


class Move(torch.autograd.Function):
    """Spreads x to rows, or sums rows back. Each is the other's gradient, and needs no atomics."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, sources: Tensor, places: Tensor, spreads: bool) -> Tensor:  # noqa: ANN401
        ctx.save_for_backward(sources, places)
        ctx.spreads = spreads
        return x.index_select(0, sources) if spreads else collect(x, places)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        sources, places = ctx.saved_tensors
        dx = collect(dy, places) if ctx.spreads else dy.index_select(0, sources)
        return dx, None, None, None


def move(x: Tensor, sources: Tensor, places: Tensor, spreads: bool) -> Tensor:
    """`sources` has each row's place in x, and `places` has the rows of each."""
    return Move.apply(x, sources, places, spreads)  # type: ignore[no-untyped-call, no-any-return]


def torch_moe(layer: training.MoE, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """With torch's grouped product. Its rows need no padding, and are added up as ours are."""
    pairs = Pairs(ids, len(layer.w2))
    places = pairs.order.argsort().view(ids.shape)
    by_token = pairs.order // pairs.top_k, places
    gate, up = pairs.multiply(move(x, *by_token, True), layer.w13.mT).chunk(2, -1)
    h = nn.functional.silu(gate) * up * pairs.sorted(weights).bfloat16()
    return move(pairs.multiply(h, layer.w2.mT), *by_token, False)


def moe_steps(
    tokens: int, experts: int = 128, top_k: int = 8, k: int = 2048, n: int = 768
) -> dict[str, Step]:
    x, dy = normal(tokens, k).requires_grad_(), normal(tokens, k)
    weights, ids = torch.rand(tokens, experts, device="cuda").topk(top_k)
    layer = training.MoE(experts, k, n, "cuda", torch.bfloat16, recipe=training.Recipe(fp8=True))
    leaves = x, weights.requires_grad_(), layer.w13, layer.w2
    return {
        "bf16": step_of(partial(torch_moe, layer, x, ids, weights), leaves, dy),
        "MXFP4, fp8": step_of(partial(layer, x, ids, weights), leaves, dy),
    }


def milliseconds(steps: dict[str, Step], rounds: int = 15) -> dict[str, float]:
    graphs = {name: torch.cuda.CUDAGraph() for name in steps}
    for name, step in steps.items():
        step()
        with torch.cuda.graph(graphs[name], stream=torch.cuda.current_stream()):
            step()
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, graph in graphs.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end))
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192)
    tokens = parser.parse_args().tokens
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    print("| layer | recipe | ms | speed over bf16 |\n|---|---|---|---|")
    for layer, steps in (("4096 → 14336", dense_steps(tokens)), ("128 experts", moe_steps(tokens))):
        times = milliseconds(steps)
        for name, time in times.items():
            print(f"| {layer} | {name} | {time:.2f} | {times['bf16'] / time:.2f} |", flush=True)


if __name__ == "__main__":
    main()
