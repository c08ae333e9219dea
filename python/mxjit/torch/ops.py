"""Custom ops, as `torch.ops.mxjit`. They run on the current stream.

`problem` is `Problem.to_json()`; `packed` and `layout` come from `repack`; and `terms` are the
tensors of `Problem.terms()`, in that order. Planning happens at an op's first call.
A product that is given `out` writes y there, and returns None.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map_only

from ..arrays import View
from ..device import Planner, device_at
from ..errors import InvalidArgumentError, UnsupportedError
from ..plan import Weights
from ..problem import Problem, code_bytes, default_block
from .eager import Product, product
from .tensors import DTYPES, aligned, name_of, place_of, plan_for, stream_of, view, views

F = TypeVar("F", bound=Callable[..., object])

_library = torch.library.Library("mxjit", "FRAGMENT")
_any_requires_grad: Callable[..., bool] = torch._C._any_requires_grad
_ID_TYPES = torch.int32, torch.int64
_AFTER_AUTOGRAD = torch._C._after_autograd_keyset

GRADIENTS: dict[str, Callable[..., tuple[Tensor, Sequence[Tensor]]]] = {}
"""By an op's name: from y and the op's arguments, to y with a gradient and the inputs it serves."""


def _autograd_kernel(op: Any, function: Callable[..., Any]) -> Callable[..., Any]:  # noqa: ANN401
    """Left to itself, torch would warn and go on without the op's share of the gradient."""
    direct: set[int] = set()  # the sets of keys that lead straight to the function

    def below(keys: DispatchKeySet, *args: object, **out: Tensor) -> object:
        if (keys & _AFTER_AUTOGRAD).highestPriorityTypeId() in (DispatchKey.CPU, DispatchKey.CUDA):
            direct.add(keys.raw_repr())
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keys & _AFTER_AUTOGRAD, *args, **out)

    def kernel(keys: DispatchKeySet, *args: object, out: Tensor | None = None) -> object:
        is_tracked = may_have_tangents() or (
            torch.is_grad_enabled() and _any_requires_grad(*args, out)
        )
        if out is not None:
            if is_tracked:
                raise UnsupportedError("an op with `out` has no gradients; use torch.no_grad()")
            torch.autograd.graph.increment_version(out)  # backward may have saved that tensor
            run = function if keys.raw_repr() in direct else functools.partial(below, keys)
            return run(*args, out=out)
        if not is_tracked:  # a second dispatch would take as long as a launch
            return function(*args) if keys.raw_repr() in direct else below(keys, *args)
        y = below(keys, *tree_map_only(Tensor, Tensor.detach, args))
        if not isinstance(y, Tensor):  # codes are integers
            return y
        inputs = [leaf for leaf in tree_leaves(args) if isinstance(leaf, Tensor)]
        _refuse_tangents(inputs)
        served: Sequence[Tensor] = ()
        if tie := GRADIENTS.get(function.__name__):
            y, served = tie(y, *args)
        return without_gradient(y, *(x for x in inputs if not any(x is one for one in served)))

    return kernel


def define(fake: Callable[..., object]) -> Callable[[F], F]:
    """Makes a function an op. `torch.library.custom_op` would add more than a launch's time."""

    def overload(name: str, schema: str, function: Any, fake: Any) -> None:  # noqa: ANN401
        _library.define(name + schema)
        _library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"mxjit::{name}", fake, lib=_library)
        packet, _, variant = name.partition(".")
        op = getattr(getattr(torch.ops.mxjit, packet), variant or "default")
        _library.impl(name, _autograd_kernel(op, function), "Autograd", with_keyset=True)

    def register(function: F) -> F:
        name, schema = function.__name__, torch.library.infer_schema(function, mutates_args=())
        overload(name, schema.replace(", *, Tensor? out=None", ""), function, fake)
        if "out=None" not in schema:
            return cast(F, getattr(torch.ops.mxjit, name).default)

        def into(*args: object, out: Tensor) -> None:
            function(*args, out=out)

        schema = schema.replace("Tensor? out=None) -> Tensor", "Tensor(a!) out) -> ()")
        overload(f"{name}.out", schema, into, lambda *_, **__: None)
        return cast(F, getattr(torch.ops.mxjit, name))

    return register


def repack(
    problem: Problem, matrices: Mapping[str, Tensor], packed: Tensor | None = None
) -> tuple[Tensor, int]:
    """From codes and scales, and for moe w2_codes and w2_scales, to `packed` and its layout."""
    device = matrices["codes"].device
    plan = plan_for(problem, device)
    if packed is None:
        packed = torch.empty(plan.packed_bytes, dtype=torch.uint8, device=device)
    else:
        torch.autograd.graph.increment_version(packed)  # a backward pass may be waiting for it
    with stream_of(device) as stream:
        layout = plan.repack(view(packed), stream=stream, **views(matrices)).layout
    return packed, layout - (layout >> 63 << 64)  # an op's integers are signed


def bind(
    problem: str, packed: Tensor, layout: int, terms: Sequence[Tensor], constant_weights: bool
) -> Product:
    """The product without the dispatcher. It does not keep the tensors alive."""
    facts = [(t.data_ptr(), t.dtype, t.shape, t.stride(), t.device) for t in (packed, *terms)]
    return _bind(device_at(place_of(facts[0][-1])), problem, layout, constant_weights, *facts)


@functools.lru_cache(8192)
def _bind(
    planner: Planner,
    problem: str,
    layout: int,
    constant_weights: bool,
    *facts: tuple[int, torch.dtype, torch.Size, tuple[int, ...], torch.device],
) -> Product:
    packed, *terms = (
        View(address, name_of(dtype), tuple(shape), strides, place_of(device))
        for address, dtype, shape, strides, device in facts
    )
    plan = planner.plan(Problem.from_json(problem))
    names = plan.problem.terms()
    if len(terms) != len(names):
        raise InvalidArgumentError(f"there are {len(terms)} terms, but the problem has {names}")
    named: dict[str, Any] = dict(zip(names, terms, strict=True))
    return product(plan.bind(Weights(packed, layout), constant_weights=constant_weights, **named))


def _fake_product(x: Tensor, problem: str, *_: object, **__: object) -> Tensor:
    p = Problem.from_json(problem).resolved()
    return x.new_empty(*x.shape[:-1], p.y_columns(), dtype=DTYPES[str(p.y)])


def routing(topk_ids: Tensor, topk_weights: Tensor) -> tuple[Tensor, Tensor]:
    """From [..., top k] of any integers and floats to what kernels read."""
    if topk_ids.dtype not in _ID_TYPES:
        if topk_ids.is_floating_point():
            raise InvalidArgumentError(f"topk_ids is {topk_ids.dtype}, but must hold integers")
        topk_ids = topk_ids.long()
    if topk_weights.dtype is not torch.float32:
        topk_weights = topk_weights.float()
    if topk_ids.dim() != 2:
        topk_ids, topk_weights = (
            torch.atleast_2d(t).flatten(0, -2) for t in (topk_ids, topk_weights)
        )
    return topk_ids.contiguous(), topk_weights.contiguous()


@define(_fake_product)
def gemm(
    x: Tensor,
    problem: str,
    packed: Tensor,
    layout: int,
    terms: Sequence[Tensor],
    constant_weights: bool = False,
    x_scales: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """x is [..., K]."""
    return bind(problem, packed, layout, terms, constant_weights)(x, out, x_scales=x_scales)


@define(_fake_product)
def bmm(
    x: Tensor,
    problem: str,
    packed: Tensor,
    layout: int,
    terms: Sequence[Tensor],
    constant_weights: bool = False,
    y_scale: Tensor | None = None,
    x_scales: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """x is [B, M, K]. It and `out` may be token-major views."""
    run = bind(problem, packed, layout, terms, constant_weights)
    return run(x, out, y_scale=y_scale, x_scales=x_scales)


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
    x_scales: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """x is [..., K], and the routing [..., top k]."""
    ids, weights = routing(topk_ids, topk_weights)
    run = bind(problem, packed, layout, terms, constant_weights)
    return run(x, out, topk_ids=ids, topk_weights=weights, expert_map=expert_map, x_scales=x_scales)


def _new_matrix(packed: Tensor, problem: str, layout: int, matrix: int = 0) -> Tensor:
    return packed.new_empty(Problem.from_json(problem).matrix_shape(matrix), dtype=torch.bfloat16)


@define(_new_matrix)
def unpack(packed: Tensor, problem: str, layout: int, matrix: int = 0) -> Tensor:
    """The weights as bf16, without their global scale. Matrix 1 is a MoE layer's w2."""
    values = _new_matrix(packed, problem, layout, matrix)
    inverse = dataclasses.replace(Problem.from_json(problem), unpack=True, fp8_above=0)
    with stream_of(packed.device) as stream:
        plan = plan_for(inverse, packed.device)
        plan.unpack(Weights(view(packed), layout), view(values), matrix, stream=stream)
    return values


PARTS = "codes", "scales", "column_codes", "column_scales"


def new_parts(
    x: Tensor, rows: int, columns: int, format: str, block: int, columnwise: bool
) -> list[Tensor]:
    """For a matrix of that size, on x's device."""
    block = block or default_block(format)
    shapes = [(rows, columns // block)] + columnwise * [(columns, (rows + block - 1) // block)]
    return [
        x.new_empty(height, blocks * each, dtype=torch.uint8)
        for height, blocks in shapes
        for each in (code_bytes(format, block), 1)
    ]


def _new_parts(
    x: Tensor, format: str, block: int = 0, columnwise: bool = False, *_: object, **__: object
) -> list[Tensor]:
    if x.dim() != 2:
        raise InvalidArgumentError(f"x is {list(x.shape)}, but must be a matrix")
    return new_parts(x, x.shape[0], x.shape[1], format, block, columnwise)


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
    as_acts: bool = False,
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
        as_acts=as_acts,
    )
    plan, parts = plan_for(problem, x.device), _new_parts(x, format, block, columnwise)
    named = dict(zip(PARTS, parts, strict=False))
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
    raise UnsupportedError(
        "mxjit has no gradients here: only the products of mxjit.torch have them, and only for "
        "a 16-bit x and the router's weights. mxjit.torch.training has layers that learn."
    )


def may_have_tangents() -> bool:
    return forward_ad._current_level >= 0


def _refuse_tangents(inputs: Sequence[Tensor]) -> None:
    if may_have_tangents() and any(forward_ad.unpack_dual(x).tangent is not None for x in inputs):
        raise UnsupportedError("mxjit's ops and layers have no gradients in forward mode")


def without_gradient(y: Tensor, *inputs: Tensor) -> Tensor:
    """Ties y to inputs that want gradients, so that asking for those fails rather than skips them.

    It fails only when backward runs, so such a model can still be compiled.
    """
    _refuse_tangents(inputs)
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
