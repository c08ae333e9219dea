"""humming-kernels, in every form that it offers for a cell, with PDL and without."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from comparison import moe_steps
from comparison.cells import FP8_PATHS, Cell
from comparison.humming_product import Choice, Product, Quantizer, Weights
from comparison.operands import SWIGLU_ALPHA, SWIGLU_LIMIT, Call, Matrix, Variant
from comparison.sorting import Sorted

GEMM_TYPES = {
    "gemm": ["dense"],
    "bmm": ["grouped_masked"],
    "moe": ["indexed", "grouped_contiguous"],
}

# In CUDA C, of the gate a and the up value b.
GATE, UP = f"fminf(a, {SWIGLU_LIMIT}f)", f"fmaxf(fminf(b, {SWIGLU_LIMIT}f), -{SWIGLU_LIMIT}f)"
ACTIVATIONS = {
    "silu": "__fdividef(a, 1.0f + __expf(-a)) * b",
    "swigluoai": f"__fdividef({GATE}, 1.0f + __expf(-{SWIGLU_ALPHA}f * {GATE})) * ({UP} + 1.0f)",
}


class Linear:
    """A dense or a batched product."""

    def __init__(self, layer: Cell, choice: Choice) -> None:
        self.products = [Product(layer, layer.n, layer.k, choice)]
        self.quantizers = [Quantizer(self.products[0])] if layer.format in FP8_PATHS else []

    def prepare(self, call: Call) -> tuple[Tensor, Tensor, Tensor | None]:
        if call.x.ndim == 2:
            return call.x, call.y, None
        counts = torch.full(call.x.shape[:1], call.x.shape[1], dtype=torch.int32)
        return call.x.flatten(0, 1), call.y.flatten(0, 1), counts

    def launch(self, weights: list[Weights], call: tuple[Tensor, Tensor, Tensor | None]) -> None:
        x, y, counts = call
        inputs = self.quantizers[0](x) if self.quantizers else {"inputs": x}
        self.products[0](weights[0], inputs, y, expert_layout=counts)


class SortedCall(NamedTuple):
    call: Call
    routings: list[dict[str, Tensor]]  # for each product
    places: Tensor | None = None  # of the pairs, where the products take their rows by expert


class Layer:
    """An MoE layer. In FP8, quantizing x and h is part of it, and the grouped form scatters x."""

    def __init__(self, layer: Cell, choice: Choice) -> None:
        self.layer, self.pdl, self.is_indexed = layer, choice.pdl, choice.gemm_type == "indexed"
        self.products = w13, w2 = [Product(layer, *shape, choice) for shape in layer.matrices]
        self.quantizers = []
        if layer.format in FP8_PATHS:
            of_x = Quantizer(w13, copies=0 if self.is_indexed else layer.top_k)
            self.quantizers = [of_x, Quantizer(w2, ACTIVATIONS[layer.activation])]

    def prepare(self, call: Call) -> SortedCall:
        order = Sorted(call.routing.ids, self.layer.groups)
        if self.is_indexed:
            tiles = [each.tuning(len(order.pairs))["block_shape"][0] for each in self.products]
            lists = {tile: order.in_tiles(tile) for tile in set(tiles)}
            return SortedCall(call, [lists[tile] for tile in tiles])
        if not self.quantizers:
            call = call._replace(x=call.x[order.pairs // self.layer.top_k])
        return SortedCall(call, 2 * [{"expert_layout": order.starts.int()}], order.places)

    def launch(self, weights: list[Weights], prepared: SortedCall) -> None:
        (x, y, routing), routings, places = prepared
        (w13, w2), pairs = self.products, routing.ids.numel()
        both, results = x.new_empty(pairs, w13.n), x.new_empty(pairs, w2.n)
        inputs = self.quantizers[0](x, places) if self.quantizers else {"inputs": x}
        top_k = self.layer.top_k if self.is_indexed else 1
        w13(weights[0], inputs, both, top_k=top_k, **routings[0])
        if self.quantizers:
            h = self.quantizers[1](both)
        else:
            h = {"inputs": moe_steps.activate(self.layer.activation, both, self.pdl)}
        w2(weights[1], h, results, **routings[1])
        moe_steps.combine(results, places, routing.weights, y, self.pdl)


def ways(layer: Cell) -> dict[Choice, Linear | Layer]:
    x_blocks = (0, 128) if layer.format in FP8_PATHS else (0,)
    choices = map(Choice._make, product(GEMM_TYPES[layer.op], (False, True), x_blocks))
    return {choice: (Layer if layer.op == "moe" else Linear)(layer, choice) for choice in choices}


def compile_kernels(cell: Cell) -> None:
    for way in ways(cell.layer).values():
        for each in way.products:
            each.compile(cell.rows)
        for quantizer, rows in zip(way.quantizers, (cell.m, cell.rows), strict=False):
            quantizer.compile(rows)


def load(layer: Cell, matrices: list[Matrix]) -> Iterator[Variant]:
    weights = {}  # their layout depends on the blocks of x alone
    for choice, way in ways(layer).items():
        if choice.x_block not in weights:
            weights[choice.x_block] = list(map(Product.transform, way.products, matrices))
        yield Variant(str(choice), weights[choice.x_block], way.launch, way.prepare)
