"""The products of training, as ops.

An operand is a list of its codes and its scales, unless it has a layout: then it is packed already.
`max_m` is the most rows that will come, or 0 if that is unknown.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...plan import HostPlan, Weights
from ...problem import SEGMENT_STEP, Problem, code_bytes, default_block
from .. import eager, ops
from ..tensors import name_of, plan_for, view, views


@functools.lru_cache(4096)
def _problem(format: str, dtype: torch.dtype, **rest: Any) -> Problem:  # noqa: ANN401
    return Problem(weights=format, x=format, acts=format, y=name_of(dtype), **rest)


def dense_problem(
    format: str, fp8: bool, max_m: int, n: int, k: int, dtype: torch.dtype, biased: bool = False
) -> Problem:
    return _problem(format, dtype, max_m=max_m, fp8=fp8, n=n, k=k, bias="f32" if biased else None)


def grouped_problem(
    format: str, fp8: bool, max_m: int, groups: int, n: int, k: int, dtype: torch.dtype
) -> Problem:
    sizes = {"max_m": max_m, "groups": groups, "n": n, "k": k}
    return _problem(format, dtype, op="grouped", padded=True, fp8=fp8, **sizes)


def repack(problem: Problem, w: Sequence[Tensor]) -> tuple[list[Tensor], int]:
    """The packed operand, and its layout."""
    if isinstance(plan_for(problem, w[0].device), HostPlan):  # which takes no strides
        w = [part.contiguous() for part in w]
    packed, layout = ops.repack(problem, {"codes": w[0], "scales": w[1]})
    return [packed], layout


def _bind(
    problem: Problem, w: Sequence[Tensor], layout: int | None = None, bias: Tensor | None = None
) -> eager.Product:
    if layout is None:
        w, layout = repack(problem, w)
    terms = views({"bias": None if bias is None else bias.float()})
    return eager.product(plan_for(problem, w[0].device).bind(Weights(view(w[0]), layout), **terms))


def _fake_gemm(x: Sequence[Tensor], w: object, n: int, dtype: torch.dtype, *_: object) -> Tensor:
    return x[0].new_empty(x[0].shape[0], n, dtype=dtype)


@ops.define(_fake_gemm)
def training_gemm(
    x: Sequence[Tensor],
    w: Sequence[Tensor],
    n: int,
    dtype: torch.dtype,
    format: str,
    fp8: bool,
    max_m: int = 0,
    bias: Tensor | None = None,
    layout: int | None = None,
) -> Tensor:
    k = x[1].shape[1] * default_block(format)
    problem = dense_problem(format, fp8, max_m, n, k, dtype, bias is not None)
    return _bind(problem, w, layout, bias)(x[0], x_scales=x[1])


def _fake_grouped(
    x: Sequence[Tensor], w: object, counts: Tensor, n: int, dtype: torch.dtype, *_: object
) -> Tensor:
    return _fake_gemm(x, w, n, dtype)


@ops.define(_fake_grouped)
def training_grouped(
    x: Sequence[Tensor],
    w: Sequence[Tensor],
    counts: Tensor,
    n: int,
    dtype: torch.dtype,
    format: str,
    fp8: bool,
    max_m: int,
    layout: int | None,
) -> Tensor:
    """Each run of x's rows by its expert's matrix. The runs start at whole steps. The other
    rows of y may hold anything."""
    k = x[1].shape[1] * default_block(format)
    problem = grouped_problem(format, fp8, max_m, len(counts), n, k, dtype)
    return _bind(problem, w, layout)(x[0], x_scales=x[1], counts=counts)


def whole_steps(count: Any) -> Any:  # noqa: ANN401
    """A number, or a tensor of them, rounded up to where a segment may end."""
    return (count + SEGMENT_STEP - 1) // SEGMENT_STEP * SEGMENT_STEP


def _extended(operand: Sequence[Tensor], format: str, k: int) -> list[Tensor]:
    widths = code_bytes(format, k), k // default_block(format)
    return [
        part if part.shape[1] == width else nn.functional.pad(part, (0, width - part.shape[1]))
        for part, width in zip(operand, widths, strict=True)
    ]


def _fake_wgrad(
    dy: Sequence[Tensor], x: Sequence[Tensor], ends: Tensor, dtype: torch.dtype, *_: object
) -> Tensor:
    return dy[0].new_empty(ends.shape[0], dy[0].shape[0], x[0].shape[0], dtype=dtype)


@ops.define(_fake_wgrad)
def training_wgrad(
    dy: Sequence[Tensor],
    x: Sequence[Tensor],
    ends: Tensor,
    dtype: torch.dtype,
    format: str,
    fp8: bool,
    room: int,
) -> Tensor:
    """dY^T X for each segment of the tokens, from columnwise operands. One kernel serves any count
    of tokens up to `room`."""
    m, n, k = len(dy[0]), len(x[0]), whole_steps(room)
    dy, x = _extended(dy, format, k), _extended(x, format, k)
    problem = _problem(format, dtype, min_m=m, max_m=m, fp8=fp8, segments=len(ends), n=n, k=k)
    return _bind(problem, x)(dy[0], x_scales=dy[1], segment_ends=ends)
