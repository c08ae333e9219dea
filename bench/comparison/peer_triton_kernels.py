"""triton_kernels, with its scales laid out for four warps and for eight."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from triton_kernels import matmul_ogs as ogs
from triton_kernels.routing import routing
from triton_kernels.swiglu import swiglu_fn
from triton_kernels.tensor import FP4, Tensor, convert_layout, wrap_torch_tensor
from triton_kernels.tensor_details import layout

from comparison.cells import Cell
from comparison.operands import SWIGLU_ALPHA, SWIGLU_LIMIT, Call, Matrix, Variant

SWIGLU = ogs.FusedActivation(
    ogs.FnSpecs("swiglu", swiglu_fn, ("alpha", "limit")), (SWIGLU_ALPHA, SWIGLU_LIMIT), 2
)


class Weights(NamedTuple):
    """[groups, K, N], also for one group: two-dimensional weights take a far slower path."""

    codes: Tensor
    scales: Tensor

    def times(self, x: torch.Tensor, **options: object) -> torch.Tensor:
        precision = ogs.PrecisionConfig(weight_scale=self.scales)
        y: torch.Tensor = ogs.matmul_ogs(x, self.codes, None, precision_config=precision, **options)
        return y


def swizzle(matrix: Matrix, warps: int) -> Weights:
    assert matrix.scales is not None
    codes = wrap_torch_tensor(matrix.codes.mT, dtype=FP4)
    scales = wrap_torch_tensor(matrix.scales.view(torch.uint8).mT)
    code_layout, code_options = layout.make_default_matmul_mxfp4_w_layout(mx_axis=1)
    scale_layout, scale_options = layout.make_default_matmul_mxfp4_w_scale_layout(1, warps)
    return Weights(
        convert_layout(codes, code_layout, **code_options),
        convert_layout(scales, scale_layout, **scale_options),
    )


def product(weights: list[Weights], call: Call) -> None:
    weights[0].times(call.x, y=call.y.view(-1, *call.y.shape[-2:]))


def moe(weights: list[Weights], call: Call) -> None:
    """The library routes from logits, in the kernel that also starts its sort."""
    data, gather, scatter = routing(call.routing.logits, call.routing.ids.shape[1])
    h = weights[0].times(call.x, routing_data=data, gather_indx=gather, fused_activation=SWIGLU)
    y = call.y[None]
    weights[1].times(h, routing_data=data, scatter_indx=scatter, gammas=data.gate_scal, y=y)


def load(layer: Cell, matrices: list[Matrix]) -> Iterator[Variant]:
    for warps in (4, 8):
        if layer.n >= 32 * warps:  # a warp's columns must all be there
            weights = [swizzle(matrix, warps) for matrix in matrices]
            yield Variant("", weights, moe if layer.op == "moe" else product)
