"""Decoding under CUDA graphs: a model shaped like Llama-3-8B, in bf16 and quantized.

The weights are random. The bf16 model gets the quantized values, so the two must agree. All but
the projections is the same in both: a few fused Triton kernels, as an engine would have.
"""

import argparse
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import mxjit
import mxjit.torch
import torch
from llama_kernels import add_and_normalize, attend, gate
from torch import Tensor, nn

HIDDEN, INTERMEDIATE, HEADS, KV_HEADS, HEAD, VOCABULARY = 4096, 14336, 32, 8, 128, 128256
SHAPES = {
    "qkv": ((HEADS + 2 * KV_HEADS) * HEAD, HIDDEN),
    "o": (HIDDEN, HIDDEN),
    "gate_up": (2 * INTERMEDIATE, HIDDEN),
    "down": (HIDDEN, INTERMEDIATE),
}
Block = dict[str, Callable[[Tensor], Tensor]]


def random(*shape: int, scale: float = 1) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(std=scale)


class Decoder:
    """Greedy decoding of a batch, from a context of random keys and values."""

    def __init__(self, layers: int, batch: int, context: int, steps: int) -> None:
        self.embedding, self.output = random(VOCABULARY, HIDDEN), random(VOCABULARY, HIDDEN)
        self.norm = torch.ones_like(self.embedding[0])
        self.caches = random(layers, 2, batch, KV_HEADS, context + steps, HEAD)
        self.context = context
        self.position = torch.zeros(1, dtype=torch.int32, device="cuda")
        self.tokens = torch.zeros(batch, dtype=torch.int64, device="cuda")

    def rewind(self) -> None:
        self.position.fill_(self.context)
        torch.arange(len(self.tokens), out=self.tokens)

    def step(self, blocks: list[Block]) -> Tensor:
        residual = self.embedding[self.tokens]
        y = torch.zeros_like(residual)
        for block, cache in zip(blocks, self.caches, strict=True):
            qkv = block["qkv"](add_and_normalize(residual, y, self.norm))
            y = block["o"](attend(qkv, cache, self.position, HEADS))
            y = block["down"](gate(block["gate_up"](add_and_normalize(residual, y, self.norm))))
        logits = nn.functional.linear(add_and_normalize(residual, y, self.norm), self.output)
        torch.argmax(logits, -1, out=self.tokens)
        self.position += 1
        return logits

    def capture(self, blocks: list[Block]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """The graph of one step, and the logits of the first."""
        self.rewind()
        self.step(blocks)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            logits = self.step(blocks)
        self.rewind()
        graph.replay()
        return graph, logits.float()

    def milliseconds(self, graph: torch.cuda.CUDAGraph, steps: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.rewind()
        start.record()
        for _ in range(steps):
            graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / steps


def build(layers: int, format: str, max_m: int) -> tuple[list[Block], list[Block], int, int]:
    """The blocks in bf16 and quantized, and the bytes that each kind holds on the GPU."""

    def quantized(shape: tuple[int, int]) -> mxjit.torch.Linear:
        weight = random(*shape, scale=0.5 * shape[1] ** -0.5)
        return mxjit.torch.Linear.from_float(weight, format, max_m=max_m)

    def plain(layer: mxjit.torch.Linear) -> nn.Linear:
        codes, scales = layer.weight.codes.cuda(), layer.weight.scales.cuda()
        scale = getattr(layer, "global_scale", None)
        linear = nn.Linear(layer.in_features, layer.out_features, bias=False, device="meta")
        weight = mxjit.torch.ops.dequantize(codes, scales, format, torch.bfloat16, scale)
        linear.weight = nn.Parameter(weight, requires_grad=False)
        return linear

    start = torch.cuda.memory_allocated()
    with ThreadPoolExecutor(len(SHAPES)) as pool:  # so that the shapes compile side by side
        small = [
            dict(zip(SHAPES, pool.map(quantized, SHAPES.values()), strict=True))
            for _ in range(layers)
        ]
    middle = torch.cuda.memory_allocated()
    large: list[Block] = [{name: plain(layer) for name, layer in b.items()} for b in small]
    return large, [{**b} for b in small], torch.cuda.memory_allocated() - middle, middle - start


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", default="mxfp4", choices=mxjit.FORMATS)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--context", type=int, default=256, help="tokens before the first step")
    parser.add_argument("--steps", type=int, default=32)
    args = parser.parse_args()

    torch.manual_seed(0)
    large, small, large_bytes, small_bytes = build(args.layers, args.format, max(args.batches))
    print(f"{torch.cuda.get_device_name()}, {args.format}")
    print(f"weights: {small_bytes / 1e9:.2f} GB of bf16's {large_bytes / 1e9:.2f} GB,", end=" ")
    print(f"{small_bytes / large_bytes:.1%}")
    print("| batch | bf16, ms | quantized, ms | speed-up | logits differ by |\n|" + "---|" * 5)
    agree = True
    for batch in args.batches:
        decoder = Decoder(args.layers, batch, args.context, args.steps)
        (slow, expected), (fast, got) = decoder.capture(large), decoder.capture(small)
        difference = ((got - expected).abs().max() / expected.abs().max()).item()
        rounds = [[decoder.milliseconds(g, args.steps) for g in (slow, fast)] for _ in range(5)]
        before, after = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {batch} | {before:.2f} | {after:.2f} | {before / after:.2f} | {difference:.1%} |")
        agree &= difference < 0.05
    if not agree:
        raise SystemExit("the two models disagree")


if __name__ == "__main__":
    main()
