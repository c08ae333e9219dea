"""One product of humming-kernels, tiled by its own heuristics and padded as vLLM pads it."""

import functools
import json
from typing import Any, NamedTuple

import torch
from humming import ops
from humming.config import LayerConfig, ProcessInputProblemConfig
from humming.kernel.humming import HummingKernel
from humming.kernel.process_input import ProcessInputKernel
from humming.ops.utils import init_humming_launcher
from humming.schema import HummingInputSchema, HummingWeightSchema
from humming.transform import prepare_layer_config, transform_humming_tensors
from humming.tune import get_heuristics_config
from humming.tune.process_input import get_process_input_tuning_intervals
from torch import Tensor

from comparison.cells import FORMATS, FP8_PATHS, Cell
from comparison.operands import Matrix

Weights = dict[str, Tensor]
Inputs = dict[str, Tensor]  # x, and its scales if it is FP8
FP8 = "float8e4m3"


class Choice(NamedTuple):
    """What Humming leaves to its caller."""

    gemm_type: str
    pdl: bool
    x_block: int = 0  # elements of FP8 x that share a scale; 0 for a whole token

    def __str__(self) -> str:
        form = {"indexed": "indexed", "grouped_contiguous": "grouped"}.get(self.gemm_type)
        words = form, self.x_block and f"by{self.x_block}", self.pdl and "pdl"
        return "_".join(word for word in words if word)

    @property
    def has_m_major_scales(self) -> bool:
        """Only then does TMA load them, which the indexed form cannot use."""
        return self.x_block > 0 and self.gemm_type != "indexed"


@functools.cache
def locks() -> Tensor:
    return torch.zeros(ops.get_stream_k_locks_numel(), dtype=torch.int32)


class Product:
    def __init__(self, layer: Cell, n: int, k: int, choice: Choice) -> None:
        form = FORMATS[layer.weights]
        self.n, self.k, self.choice, self.is_fp8 = n, k, choice, layer.format in FP8_PATHS
        self.experts = layer.groups if layer.groups > 1 else None
        self.schema = HummingWeightSchema(
            b_dtype=f"float{form.bits}e{form.exponent_bits}m{form.mantissa_bits}",
            bs_dtype=FP8 if form.has_global_scale else "float8e8m0",
            weight_scale_group_size=form.block,
            weight_scale_2_type="tensor" if form.has_global_scale else None,
        )
        fp8 = HummingInputSchema(a_dtype=FP8, input_scale_group_size=choice.x_block)
        self.config: LayerConfig = prepare_layer_config(
            n,
            k,
            self.schema,
            fp8 if self.is_fp8 else None,
            num_experts=self.experts,
            pad_n_to_multiple=min(n, 256),
            pad_k_to_multiple=128,
            torch_dtype=torch.bfloat16,
        )
        self.compute: dict[str, Any] = {
            "gemm_type": choice.gemm_type,
            "use_m_major_input_scale": choice.has_m_major_scales,
        }
        self.kernel = functools.cache(self.compile)

    def transform(self, matrix: Matrix) -> Weights:
        assert matrix.scales is not None
        given = {
            "weight": matrix.codes.view(torch.int32),
            "weight_scale": matrix.scales,
            "weight_scale_2": torch.full((self.experts or 1,), matrix.global_scale),
        }
        wanted = self.schema.get_tensors_attrs(self.n, self.k, torch.bfloat16, self.experts)
        tensors = {name: torch.reshape(given[name], wanted[name]["shape"]) for name in wanted}
        return dict(transform_humming_tensors(self.config, tensors))

    def tuning(self, rows: int) -> dict[str, Any]:
        heuristics = get_heuristics_config(self.config, rows, **self.compute)
        return {**heuristics, "use_pdl": self.choice.pdl}

    def compile(self, rows: int) -> Tensor:
        settings = map(json.dumps, (self.compute, self.tuning(rows)))
        kernel: Tensor = HummingKernel.prepare_kernels(self.config.to_str(), *settings)
        return kernel

    def __call__(self, weights: Weights, inputs: Inputs, y: Tensor, **routing: object) -> None:
        kernel = self.kernel(len(y))
        ops.launch_kernel(configs=kernel, outputs=y, locks=locks(), **inputs, **weights, **routing)


class Quantizer:
    """Humming's kernel that makes a product's FP8 x, and can activate or scatter on the way."""

    def __init__(self, product: Product, activation: str = "", copies: int = 0) -> None:
        init_humming_launcher()  # which registers the op that `__call__` uses
        self.pdl = product.choice.pdl
        self.problem = ProcessInputProblemConfig(
            input_dtype="bfloat16",
            hidden_size=product.k,
            quant_mode=product.config.input_quant_mode,
            quant_dtype=FP8,
            quant_group_size=product.choice.x_block or None,
            use_m_major_input_scale=product.choice.has_m_major_scales,
            activation_type="binary_interleaved" if activation else "none",
            activation_impl=activation or None,
            layout="scatter" if copies else "normal",
            scatter_width=copies or 1,
        )
        self.kernel = functools.cache(self.compile)

    def compile(self, rows: int) -> Tensor:
        """The one that `may_process_input` takes for so many rows of input, without its family."""
        intervals = get_process_input_tuning_intervals(self.problem, self.pdl)
        tuning = next(tuning for above, most, tuning in intervals if above < rows <= most)
        any_rows, device = [(0, 2**30, tuning)], torch.cuda.current_device()
        kernel: Tensor = ProcessInputKernel.prepare_kernels(self.problem, any_rows, device)
        return kernel

    def __call__(self, x: Tensor, places: Tensor | None = None) -> Inputs:
        launch = torch.ops.humming.launch_process_input.alloc
        codes, by_block, by_token = launch(self.kernel(len(x)), x, None, places, None)
        return {"inputs": codes, "input_scale": by_token if by_block is None else by_block}
