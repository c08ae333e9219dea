"""The cast of the experts' rows, as an op. It gathers them, and activates them as it reads."""

import torch
from torch import Tensor, nn

from ...plan import HostPlan
from ...problem import Problem, default_block
from .. import ops
from ..activation import activate
from ..tensors import aligned, name_of, plan_for, stream_of, views


def _new_results(
    x: Tensor,
    indices: Tensor,
    format: str,
    hadamard: bool,
    columnwise: bool,
    scale_rule: str,
    activation: str | None,
    gate: str,
    seed: Tensor | None,
    weights: Tensor | None,
    gradient: Tensor | None,
) -> list[Tensor]:
    rows, columns = indices.shape[0], x.shape[1]
    activated = Problem(activation=activation, gate=gate).activated_columns(columns)
    if gradient is None:
        return ops.new_parts(x, rows, activated, format, 0, columnwise)
    shares = x.new_empty(rows, activated // default_block(format), dtype=torch.float32)
    return [*ops.new_parts(x, rows, columns, format, 0, columnwise), shares]


def _activated(p: Problem, x: Tensor, weights: Tensor, gradient: Tensor | None) -> list[Tensor]:
    """In f32: the matrix, and with a gradient the blocks' shares of that of the weights."""
    if gradient is None:
        return [activate(p, x.float()) * weights[:, None]]
    # An op runs below autograd.
    autograd = torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.AutogradFunctionality, False)
    with autograd, torch.enable_grad():
        sums = x.detach().float().requires_grad_()
        h = activate(p, sums)
        (matrix,) = torch.autograd.grad(h, sums, gradient * weights[:, None])
    return [matrix, (h.detach() * gradient).unflatten(1, (-1, p.acts_block)).sum(2)]


def _on_host(
    p: Problem, x: Tensor, indices: Tensor, weights: Tensor | None, gradient: Tensor | None
) -> list[Tensor]:
    """The host's quantizer takes only a finished matrix."""
    exists = (indices >= 0) & (indices < len(x))

    def gathered(rows: Tensor) -> Tensor:
        return nn.functional.pad(rows, (0, 0, 0, 1))[indices.where(exists, len(x))]

    if weights is None:
        return [gathered(x)]
    results = _activated(p, gathered(x), weights, None if gradient is None else gathered(gradient))
    return [result.where(exists[:, None], 0) for result in results]


@ops.define(_new_results)
def training_cast(
    x: Tensor,
    indices: Tensor,
    format: str,
    hadamard: bool,
    columnwise: bool,
    scale_rule: str,
    activation: str | None,
    gate: str,
    seed: Tensor | None,
    weights: Tensor | None,
    gradient: Tensor | None,
) -> list[Tensor]:
    """As `ops.quantize`, with `mxjit_quantize_args`' row_indices, row_weights and gradient. With a
    gradient, the last result is its row_weight_gradients."""
    problem = Problem(
        op="quantize",
        x=name_of(x.dtype),
        acts=format,
        scale_rule=scale_rule,
        rounding="even" if seed is None else "stochastic",
        columnwise=columnwise,
        hadamard=hadamard,
        activation=activation,
        gate=gate,
        gather=True,
        backward=gradient is not None,
    )
    plan = plan_for(problem, x.device)
    if isinstance(plan, HostPlan):
        matrix, *shares = _on_host(plan.problem, x, indices, weights, gradient)
        rounding = scale_rule, 0 if hadamard else None, seed
        return [*ops.quantize(matrix.to(x.dtype), format, 0, columnwise, *rounding), *shares]
    how = format, hadamard, columnwise, scale_rule, activation, gate
    results = _new_results(x, indices, *how, seed, weights, gradient)
    operands = dict(zip(ops.PARTS[: 4 if columnwise else 2], results, strict=False))
    if gradient is not None:
        operands.update(gradient=aligned(gradient), row_weight_gradients=results[-1])
    given = {"values": aligned(x), "row_indices": indices, "row_weights": weights, "seed": seed}
    with stream_of(x.device) as stream:
        plan.quantize(stream=stream, **views({**given, **operands}))
    return results
