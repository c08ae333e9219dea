"""humming-kernels, with its own heuristics, and padded and called as vLLM does it."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from humming.forward import humming_forward
from humming.ops import get_stream_k_locks_numel
from humming.schema import HummingWeightSchema
from humming.transform import prepare_and_transform_humming_tensors
from humming.tune import get_heuristics_config
from torch import Tensor

from comparison import moe_steps
from comparison.cells import FORMATS, TOP_K, Cell
from comparison.operands import Call, Matrix, Variant

Weights = dict[str, Tensor]
GEMM_TYPES = {"gemm": "dense", "bmm": "grouped_masked", "moe": "indexed"}


class Product:
    def __init__(self, layer: Cell, matrix: Matrix, n: int, k: int) -> None:
        form = FORMATS[layer.format]
        schema = HummingWeightSchema(
            b_dtype=f"float{form.bits}e{form.exponent_bits}m{form.mantissa_bits}",
            bs_dtype="float8e4m3" if form.has_global_scale else "float8e8m0",
            weight_scale_group_size=form.block,
            weight_scale_2_type="tensor" if form.has_global_scale else None,
        )
        experts = layer.groups if layer.groups > 1 else None
        assert matrix.scales is not None
        given = {
            "weight": matrix.codes.view(torch.int32),
            "weight_scale": matrix.scales,
            "weight_scale_2": torch.full((layer.groups,), matrix.global_scale),
        }
        wanted = schema.get_tensors_attrs(n, k, torch.bfloat16, experts)
        tensors = {name: torch.reshape(given[name], wanted[name]["shape"]) for name in wanted}
        self.config, self.weights = prepare_and_transform_humming_tensors(
            tensors,
            n,
            k,
            schema,
            num_experts=experts,
            pad_n_to_multiple=min(n, 256),
            pad_k_to_multiple=128,
            torch_dtype=torch.bfloat16,
        )
        self.gemm_type = GEMM_TYPES[layer.op]
        self.locks = torch.zeros(get_stream_k_locks_numel(), dtype=torch.int32)

    def tuning(self, rows: int) -> dict[str, Any]:
        return dict(get_heuristics_config(self.config, rows, gemm_type=self.gemm_type))

    def __call__(self, x: Tensor, y: Tensor, **operands: object) -> None:
        humming_forward(
            self.config,
            x,
            outputs=y,
            locks=self.locks,
            compute_config={"gemm_type": self.gemm_type},
            tuning_config=self.tuning(len(y)),
            **operands,
        )


def load(layer: Cell, matrices: list[Matrix]) -> Iterator[Variant]:
    shaped = zip(matrices, layer.matrices, strict=True)
    products = [Product(layer, matrix, *shape) for matrix, shape in shaped]

    @functools.cache
    def counts(m: int) -> Tensor:
        return torch.full((layer.groups,), m, dtype=torch.int32)

    def gemm(weights: list[Weights], call: Call) -> None:
        products[0](call.x, call.y, **weights[0])

    def bmm(weights: list[Weights], call: Call) -> None:
        x, y = call.x.flatten(0, 1), call.y.flatten(0, 1)
        products[0](x, y, expert_layout=counts(call.x.shape[1]), **weights[0])

    def moe(weights: list[Weights], call: Call) -> None:
        pairs = call.routing.ids.numel()
        tiles = [product.tuning(pairs)["block_shape"][0] for product in products]
        sorts = {tile: moe_steps.sort(call.routing.ids, tile) for tile in set(tiles)}
        both, results = call.x.new_empty(pairs, 2 * layer.n), call.x.new_empty(pairs, layer.k)
        products[0](call.x, both, top_k=TOP_K, **sorts[tiles[0]], **weights[0])
        products[1](moe_steps.activate(both), results, **sorts[tiles[1]], **weights[1])
        moe_steps.combine(results, call.routing.weights, call.y)

    launch = {"gemm": gemm, "bmm": bmm, "moe": moe}[layer.op]
    yield Variant([product.weights for product in products], launch)
