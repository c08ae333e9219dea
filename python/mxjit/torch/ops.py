"""Custom ops, as `torch.ops.mxjit`. They run on the current stream, and have no gradients.

`problem` is `Problem.to_json()`; `packed` and `layout` come from `repack`; and `terms` are the
tensors of `Problem.terms()`, in that order. Planning happens at an op's first call.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.library import custom_op

from ..errors import InvalidArgumentError
from ..plan import Layer, Weights
from ..problem import Problem, code_bytes, default_block
from . import dense
from .tensors import DTYPES, aligned, name_of, plan_for, stream_of, view, views


def repack(
    problem: Problem, matrices: Mapping[str, Tensor], packed: Tensor | None = None
) -> tuple[Tensor, int]:
    """From codes and scales, and for moe w2_codes and w2_scales, to `packed` and its layout."""
    device = matrices["codes"].device
    plan = plan_for(problem, device)
    if packed is None:
        packed = torch.empty(plan.packed_bytes, dtype=torch.uint8, device=device)
    with stream_of(device) as stream:
        layout = plan.repack(view(packed), stream=stream, **views(matrices)).layout
    return packed, layout - (layout >> 63 << 64)  # an op's integers are signed


def bind(
    problem: Problem, packed: Tensor, layout: int, terms: Sequence[Tensor], constant_weights: bool
) -> tuple[Layer, dict[str, Tensor]]:
    names = problem.terms()
    if len(terms) != len(names):
        raise InvalidArgumentError(f"there are {len(terms)} terms, but the problem has {names}")
    named = dict(zip(names, terms, strict=True))
    plan, weights = plan_for(problem, packed.device), Weights(view(packed), layout)
    return plan.bind(weights, constant_weights=constant_weights, **views(named)), named


def new_y(x: Tensor, problem: Problem) -> Tensor:
    p = problem.resolved()
    return x.new_empty(*x.shape[:-1], p.k if p.op == "moe" else p.n, dtype=DTYPES[str(p.y)])


def launch(layer: Layer, x: Tensor, **inputs: Tensor | None) -> Tensor:
    y = new_y(x, layer.plan.problem)
    workspace = x.new_empty(layer.plan.workspace_bytes(x.shape[-2]), dtype=torch.uint8)
    with stream_of(x.device) as stream:
        layer(view(x), view(y), view(workspace), stream=stream, **views(inputs))
    return y


@custom_op("mxjit::gemm", mutates_args=())
def gemm(
    x: Tensor,
    problem: str,
    packed: Tensor,
    layout: int,
    terms: Sequence[Tensor],
    constant_weights: bool = False,
) -> Tensor:
    """x is [..., K]."""
    layer, named = bind(Problem.from_json(problem), packed, layout, terms, constant_weights)
    return dense.product(layer, packed, named)(x)


@custom_op("mxjit::bmm", mutates_args=())
def bmm(
    x: Tensor,
    problem: str,
    packed: Tensor,
    layout: int,
    terms: Sequence[Tensor],
    constant_weights: bool = False,
    y_scale: Tensor | None = None,
) -> Tensor:
    """x is [B, M, K], and may be a token-major view."""
    layer, _ = bind(Problem.from_json(problem), packed, layout, terms, constant_weights)
    return launch(layer, aligned(x), y_scale=y_scale)


@custom_op("mxjit::moe", mutates_args=())
def moe(
    x: Tensor,
    problem: str,
    packed: Tensor,
    layout: int,
    terms: Sequence[Tensor],
    topk_ids: Tensor,
    topk_weights: Tensor,
    expert_map: Tensor | None = None,
    constant_weights: bool = False,
) -> Tensor:
    """x is [M, K], and the routing i32 and f32 [M, top k]."""
    layer, _ = bind(Problem.from_json(problem), packed, layout, terms, constant_weights)
    routing = {"topk_ids": topk_ids.contiguous(), "topk_weights": topk_weights.contiguous()}
    return launch(layer, aligned(x), expert_map=expert_map, **routing)


def _fake_product(x: Tensor, problem: str, *_: object, **__: object) -> Tensor:
    return new_y(x, Problem.from_json(problem))


for _op in (gemm, bmm, moe):
    _op.register_fake(_fake_product)


def _new_parts(
    x: Tensor, format: str, block: int = 0, columnwise: bool = False, *_: object, **__: object
) -> list[Tensor]:
    block = block or default_block(format)
    rows, columns = x.shape
    shapes = [(rows, columns // block)] + columnwise * [(columns, (rows + block - 1) // block)]
    return [
        x.new_empty(height, blocks * each, dtype=torch.uint8)
        for height, blocks in shapes
        for each in (code_bytes(format, block), 1)
    ]


@custom_op("mxjit::quantize", mutates_args=())
def quantize(
    x: Tensor,
    format: str,
    block: int = 0,
    columnwise: bool = False,
    scale_rule: str = "even",
    hadamard_signs: int | None = None,
    seed: Tensor | None = None,
    global_scale: Tensor | None = None,
) -> list[Tensor]:
    """The codes and scales of a matrix, and if `columnwise` then those of its transpose.

    Signs turn the Hadamard transform on, and a seed (one i64) stochastic rounding.
    """
    problem = Problem(
        op="quantize",
        x=name_of(x.dtype),
        acts=format,
        acts_block=block,
        scale_rule=scale_rule,
        rounding="even" if seed is None else "stochastic",
        columnwise=columnwise,
        hadamard=hadamard_signs is not None,
    )
    plan, parts = plan_for(problem, x.device), _new_parts(x, format, block, columnwise)
    named = dict(zip(("codes", "scales", "column_codes", "column_scales"), parts, strict=False))
    operands = views({"values": aligned(x), "seed": seed, "global_scale": global_scale, **named})
    with stream_of(x.device) as stream:
        plan.quantize(stream=stream, hadamard_signs=hadamard_signs or 0, **operands)
    return parts


quantize.register_fake(_new_parts)


def _new_values(
    codes: Tensor, scales: Tensor, format: str, dtype: torch.dtype, *_: object, **__: object
) -> Tensor:
    return codes.new_empty(codes.shape[0], codes.shape[1] * 8 // code_bytes(format, 8), dtype=dtype)


@custom_op("mxjit::dequantize", mutates_args=())
def dequantize(
    codes: Tensor,
    scales: Tensor,
    format: str,
    dtype: torch.dtype,
    global_scale: Tensor | None = None,
) -> Tensor:
    values = _new_values(codes, scales, format, dtype)
    block = values.shape[1] // max(scales.shape[1], 1)
    problem = Problem(op="dequantize", x=format, y=name_of(dtype), acts_block=block)
    operands = {"codes": codes, "scales": scales, "values": values, "global_scale": global_scale}
    with stream_of(codes.device) as stream:
        plan_for(problem, codes.device).dequantize(stream=stream, **views(operands))
    return values


dequantize.register_fake(_new_values)
