"""One call for each op, on any library's arrays. Results are arrays of the same library.

These plan, allocate, repack and wait at every call. `Plan` and `mxjit.torch` do not.
"""

import ctypes
import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any, Generic, TypeVar, cast

from . import _c
from .arrays import Array, View, detached, new_array, place_of, view
from .device import device_at
from .errors import InvalidArgumentError
from .problem import MATRICES, Op, Problem, code_bytes, default_block, has_global_scale

A = TypeVar("A", bound=Array)


@dataclasses.dataclass(frozen=True)
class Quantized(Generic[A]):
    """Matrices as checkpoints hold them: a value is code * scale * global_scale."""

    format: str
    codes: A
    """u8 [..., rows, columns * bits / 8]"""
    scales: A
    """u8 [..., rows, columns / block]"""
    global_scale: A | None = None
    """f32 [1], or for experts any shape that docs/moe.md lists"""

    @property
    def shape(self) -> tuple[int, ...]:
        *rows, row_bytes = view(self.codes).shape or (0,)
        return *rows, row_bytes * 8 // code_bytes(self.format, 8)

    @property
    def block(self) -> int:
        blocks = view(self.scales).shape[-1:]
        return self.shape[-1] // blocks[0] if any(blocks) else default_block(self.format)


def fit_global_scale(format: str, largest: float) -> float:
    """The global scale with which this magnitude gets the largest code and block scale."""
    if not math.isfinite(largest):
        raise InvalidArgumentError(f"no global scale fits a magnitude of {largest}; pass one")
    block, scale = default_block(format), ctypes.c_float()
    values = (ctypes.c_float * block)(largest)
    args = _c.QuantizeArgs(
        format=_c.TYPES[format],
        values_type=_c.TYPES["f32"],
        rows=1,
        columns=block,
        values=ctypes.addressof(values),
    )
    _c.call("host_global_scale", args, ctypes.byref(scale))
    return scale.value


def _without_gradient(result: A, *inputs: object) -> A:
    """A backward pass to tensors that want a gradient must fail, and not pass them over."""
    wanting: Any = [array for array in inputs if getattr(array, "requires_grad", False)]
    if not wanting:
        return result
    from .torch.ops import without_gradient

    return cast(A, without_gradient(cast(Any, result), *wanting))


def _as_matrix(name: str, array: Array) -> View:
    seen = view(array)
    if len(seen.shape) == 2:
        return seen
    if not seen.shape:
        raise InvalidArgumentError(f"{name} must have an axis")
    seen.expect(name, seen.place, seen.dtype, seen.shape)
    rows, columns = math.prod(seen.shape[:-1]), seen.shape[-1]
    return seen._replace(shape=(rows, columns), strides=(columns, 1))


def quantize(
    values: A,
    format: str,
    *,
    block: int = 0,
    scale_rule: str = "even",
    global_scale: float | None = None,
) -> Quantized[A]:
    """Blocks run along the last axis. NVFP4's global scale is by default fitted to all values."""
    matrix, shape = _as_matrix("values", values), view(values).shape
    problem = Problem(
        op="quantize", x=matrix.dtype, acts=format, acts_block=block, scale_rule=scale_rule
    ).resolved()
    if global_scale is None and has_global_scale(format):
        global_scale = fit_global_scale(
            format, float(abs(detached(values)).max()) if all(shape) else 0
        )
    elif global_scale is not None and not 0 < global_scale < math.inf:
        raise InvalidArgumentError(f"global_scale is {global_scale}, but must be positive")
    codes = new_array(values, "u8", (*shape[:-1], code_bytes(format, shape[-1])))
    scales = new_array(values, "u8", (*shape[:-1], shape[-1] // problem.acts_block))
    multiplier = None if global_scale is None else new_array(values, "f32", (1,), global_scale)
    device = device_at(matrix.place)
    device.plan(problem).quantize(
        matrix, _as_matrix("codes", codes), _as_matrix("scales", scales), global_scale=multiplier
    )
    device.synchronize()
    return Quantized(format, codes, scales, multiplier)


def dequantize(quantized: Quantized[A], dtype: str = "f32") -> A:
    problem = Problem(op="dequantize", x=quantized.format, y=dtype, acts_block=quantized.block)
    device = device_at(place_of(quantized.codes))
    plan = device.plan(problem)
    values: A = new_array(quantized.codes, dtype, quantized.shape)
    plan.dequantize(
        _as_matrix("codes", quantized.codes),
        _as_matrix("scales", quantized.scales),
        _as_matrix("values", values),
        global_scale=quantized.global_scale,
    )
    device.synchronize()
    return _without_gradient(values, quantized.global_scale)


def describe(
    op: Op,
    w: Quantized[A],
    w2: Quantized[A] | None = None,
    **terms: A | None,
) -> tuple[Problem, dict[str, A]]:
    """The problem that these weights make, as far as they decide it, and its operands by name."""
    if not isinstance(w, Quantized) or not isinstance(w2, Quantized | None):
        raise InvalidArgumentError("weights must be a Quantized, as mxjit.quantize gives")
    rank, stack = 2 if op == "gemm" else 3, w.shape[:-2]
    for prefix, weights in ({"": w, "w2_": w2} if w2 else {"": w}).items():
        if len(weights.shape) != rank:
            raise InvalidArgumentError(f"weights are {list(weights.shape)}, not of {rank} axes")
        if weights.format != w.format:
            raise InvalidArgumentError(f"w2 is in {weights.format}, and w13 in {w.format}")
        scale: Any = weights.global_scale
        if w2 and scale is not None and view(scale).shape == (1,):  # one for all the experts
            scale = new_array(scale, "f32", stack, float(detached(scale)[0]))
        held = {"codes": weights.codes, "scales": weights.scales, "global_scale": scale}
        terms.update({prefix + name: array for name, array in held.items()})
    operands = {name: array for name, array in terms.items() if array is not None}

    kind = None
    if "global_scale" in operands:
        each = view(operands["global_scale"]).shape[1 if w2 else 0 :]
        kind = "column" if each == w.shape[-2:-1] else "half" if each == (2,) else "tensor"
    n = w2.shape[-1] if w2 else w.shape[-2]
    problem = Problem(
        op=op,
        weights=w.format,
        block=w.block,
        n=n,
        k=w.shape[-1],
        groups=math.prod(stack),
        gate="none" if w2 and w.shape[-2] == n else "first",
        global_scale=kind,
        bias=view(operands["bias"]).dtype if "bias" in operands else None,
    )
    return problem, operands


_DESCRIBED = ("op", "weights", "block", "n", "k", "groups", "global_scale", "bias")


def with_options(
    problem: Problem, options: Mapping[str, Any], also_fixed: Collection[str]
) -> Problem:
    """Refuses the fields that the operands decide, since other values would misread their bytes."""
    for name in options:
        if name not in vars(problem):
            raise InvalidArgumentError(f"a problem has no field `{name}`")
        if name in _DESCRIBED or name in also_fixed:
            raise InvalidArgumentError(f"`{name}` is no option here: the other arguments decide it")
    return _with_gate(dataclasses.replace(problem, **options))


def _with_gate(problem: Problem) -> Problem:
    """Until now each row of the weights counted as a column of y. With a gate, two make one."""
    if problem.op == "moe" or not problem.activation:
        return problem
    resolved = problem.resolved()
    if not resolved.activation or resolved.gate == "none":
        return problem
    if problem.n % 2:
        raise InvalidArgumentError(f"{problem.n} rows of weights cannot be both a gate's and up's")
    return dataclasses.replace(problem, n=problem.n // 2)


def _run(
    x: A, layer: tuple[Problem, dict[str, A]], options: dict[str, Any], **inputs: A | None
) -> A:
    seen, (problem, operands) = view(x), layer
    device = device_at(seen.place)
    problem = with_options(problem, options, also_fixed=("x",))
    plan = device.plan(dataclasses.replace(problem, x=seen.dtype))
    p = plan.problem
    if p.accumulate:
        raise InvalidArgumentError("to accumulate, pass your own y to a plan's layer")
    matrices = {name: operands.pop(name, None) for name in MATRICES}
    weights = plan.repack(view(new_array(x, "u8", (plan.packed_bytes,))), stream=0, **matrices)
    y: A = new_array(x, str(p.y), (*seen.shape[:-1], p.y_columns()))
    rows, out = (seen, view(y)) if p.op == "bmm" else (_as_matrix("x", x), _as_matrix("y", y))
    workspace = new_array(x, "u8", (plan.workspace_bytes(math.prod(rows.shape[-2:-1])),))
    terms: dict[str, Any] = operands
    try:
        plan.bind(weights, **terms)(rows, out, view(workspace), stream=0, **inputs)
    finally:
        device.synchronize()  # before the buffers go
    return _without_gradient(y, x, *terms.values(), *inputs.values())


def gemm(
    x: A,
    w: Quantized[A],
    bias: A | None = None,
    *,
    x_global_scale: A | None = None,
    **options: Any,  # noqa: ANN401
) -> A:
    """x [..., K] times the transpose of w [N, K], or [2N, K] with a gated `activation`.

    `options` are fields of `Problem`.
    """
    return _run(x, describe("gemm", w, bias=bias, x_global_scale=x_global_scale), options)


def bmm(
    x: A,
    w: Quantized[A],
    bias: A | None = None,
    *,
    x_global_scale: A | None = None,
    **options: Any,  # noqa: ANN401
) -> A:
    """x [B, M, K] times the transposes of w [B, N, K]."""
    return _run(x, describe("bmm", w, bias=bias, x_global_scale=x_global_scale), options)


def moe(
    x: A,
    w13: Quantized[A],
    w2: Quantized[A],
    topk_ids: A,
    topk_weights: A,
    *,
    bias: A | None = None,
    w2_bias: A | None = None,
    x_global_scale: A | None = None,
    w2_x_global_scale: A | None = None,
    expert_map: A | None = None,
    **options: Any,  # noqa: ANN401
) -> A:
    """A layer of experts: x [M, K], w13 [E, 2N, K], w2 [E, K, N], and i32 and f32 [M, top k]."""
    layer = describe(
        "moe",
        w13,
        w2,
        bias=bias,
        w2_bias=w2_bias,
        x_global_scale=x_global_scale,
        w2_x_global_scale=w2_x_global_scale,
    )
    options.setdefault("top_k", math.prod(view(topk_ids).shape[-1:]))
    return _run(
        x, layer, options, topk_ids=topk_ids, topk_weights=topk_weights, expert_map=expert_map
    )
