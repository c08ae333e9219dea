"""Custom ops, as `torch.ops.mxjit`. They run on the current stream, and have no gradients.

`problem` is `Problem.to_json()`; `packed` and `layout` come from `repack`; and `terms` are the
tensors of `Problem.terms()`, in that order. Planning happens at an op's first call.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..arrays import View
from ..device import Planner, device_at
from ..errors import InvalidArgumentError, UnsupportedError
from ..plan import Layer, Weights
from ..problem import Problem, code_bytes, default_block
from . import dense
from .tensors import DTYPES, aligned, name_of, place_of, plan_for, stream_of, view, views

F = TypeVar("F", bound=Callable[..., object])

_library = torch.library.Library("mxjit", "FRAGMENT")


def define(fake: Callable[..., object]) -> Callable[[F], F]:
    """Makes a function an op. `torch.library.custom_op` would add more than a launch's time."""

    def register(function: F) -> F:
        name = function.__name__
        _library.define(name + torch.library.infer_schema(function, mutates_args=()))
        _library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"mxjit::{name}", fake, lib=_library)
        return cast(F, getattr(torch.ops.mxjit, name).default)

    return register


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
    problem: str, packed: Tensor, layout: int, terms: Sequence[Tensor], constant_weights: bool
) -> tuple[Layer, dense.Product | None]:
    """The layer, and its dense product if it is one. Neither keeps the tensors alive."""
    facts = [(t.data_ptr(), t.dtype, t.shape, t.stride(), t.device) for t in (packed, *terms)]
    planner = device_at(place_of(packed.device))
    return _bind(planner, problem, layout, constant_weights, *facts)


@functools.lru_cache(8192)
def _bind(
    planner: Planner,
    problem: str,
    layout: int,
    constant_weights: bool,
    *facts: tuple[int, torch.dtype, torch.Size, tuple[int, ...], torch.device],
) -> tuple[Layer, dense.Product | None]:
    packed, *terms = (
        View(address, name_of(dtype), tuple(shape), strides, place_of(device))
        for address, dtype, shape, strides, device in facts
    )
    plan = planner.plan(Problem.from_json(problem))
    names = plan.problem.terms()
    if len(terms) != len(names):
        raise InvalidArgumentError(f"there are {len(terms)} terms, but the problem has {names}")
    named: dict[str, Any] = dict(zip(names, terms, strict=True))
    layer = plan.bind(Weights(packed, layout), constant_weights=constant_weights, **named)
    is_dense = (
        plan.problem.op == "gemm" and plan.problem.x in DTYPES and not plan.problem.accumulate
    )
    return layer, dense.product(layer, facts[0][-1]) if is_dense else None


def new_y(x: Tensor, problem: Problem) -> Tensor:
    p = problem.resolved()
    return x.new_empty(*x.shape[:-1], p.k if p.op == "moe" else p.n, dtype=DTYPES[str(p.y)])


def _fake_product(x: Tensor, problem: str, *_: object, **__: object) -> Tensor:
    return new_y(x, Problem.from_json(problem))


def launch(layer: Layer, x: Tensor, **inputs: Tensor | None) -> Tensor:
    if layer.plan.problem.accumulate:
        raise InvalidArgumentError("an op makes its own y, so it cannot accumulate")
    if x.dim() < 2:
        raise InvalidArgumentError(f"x is {list(x.shape)}, but must have rows")
    y = new_y(x, layer.plan.problem)
    workspace = x.new_empty(layer.plan.workspace_bytes(x.shape[-2]), dtype=torch.uint8)
    with stream_of(x.device) as stream:
        layer(view(x), view(y), view(workspace), stream=stream, **views(inputs))
    return y


def launch_moe(
    layer: Layer, x: Tensor, topk_ids: Tensor, topk_weights: Tensor, expert_map: Tensor | None
) -> Tensor:
    routing = {"topk_ids": topk_ids.contiguous(), "topk_weights": topk_weights.contiguous()}
    return launch(layer, aligned(x), expert_map=expert_map, **routing)


@define(_fake_product)
def gemm(
    x: Tensor,
    problem: str,
    packed: Tensor,
    layout: int,
    terms: Sequence[Tensor],
    constant_weights: bool = False,
) -> Tensor:
    """x is [..., K]."""
    _, product = bind(problem, packed, layout, terms, constant_weights)
    if not product:
        raise InvalidArgumentError(f"the op takes a plain dense product, not {problem}")
    return product(x)


@define(_fake_product)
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
    layer, _ = bind(problem, packed, layout, terms, constant_weights)
    return launch(layer, aligned(x), y_scale=y_scale)


@define(_fake_product)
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
    layer, _ = bind(problem, packed, layout, terms, constant_weights)
    return launch_moe(layer, x, topk_ids, topk_weights, expert_map)


def _new_parts(
    x: Tensor, format: str, block: int = 0, columnwise: bool = False, *_: object, **__: object
) -> list[Tensor]:
    if x.dim() != 2:
        raise InvalidArgumentError(f"x is {list(x.shape)}, but must be a matrix")
    block = block or default_block(format)
    rows, columns = x.shape
    shapes = [(rows, columns // block)] + columnwise * [(columns, (rows + block - 1) // block)]
    return [
        x.new_empty(height, blocks * each, dtype=torch.uint8)
        for height, blocks in shapes
        for each in (code_bytes(format, block), 1)
    ]


@define(_new_parts)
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


def _new_values(
    codes: Tensor, scales: Tensor, format: str, dtype: torch.dtype, *_: object, **__: object
) -> Tensor:
    return codes.new_empty(codes.shape[0], codes.shape[1] * 8 // code_bytes(format, 8), dtype=dtype)


@define(_new_values)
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


@define(lambda dy, x: torch.empty_like(x))
def refuse_gradient(dy: Tensor, x: Tensor) -> Tensor:
    raise UnsupportedError("layers for inference have no gradients; see mxjit.torch.training")


def may_have_tangents() -> bool:
    return forward_ad._current_level >= 0


def without_gradient(y: Tensor, *inputs: Tensor) -> Tensor:
    """Ties y to inputs that want gradients, so that asking for those fails rather than skips them.

    It fails only when backward runs, so such a model can still be compiled.
    """
    if may_have_tangents() and any(forward_ad.unpack_dual(x).tangent is not None for x in inputs):
        raise UnsupportedError("layers for inference have no gradients, in forward mode either")
    if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
        y = _WithoutGradient.apply(y, *inputs)  # type: ignore[no-untyped-call]
    return y


class _WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, *inputs: Tensor) -> Tensor:  # noqa: ANN401
        ctx.save_for_backward(*inputs)
        return y.clone()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        return None, *(refuse_gradient(dy, x) for x in ctx.saved_tensors)
