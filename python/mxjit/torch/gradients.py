"""Gradients through frozen weights, to x and to the router's weights.

The forward pass is the op itself. The backward pass unpacks the weights into temporaries of bf16,
and where there is an activation it computes the sums again. Rounding x passes gradients unchanged.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..errors import InvalidArgumentError
from ..problem import Problem
from . import ops
from .activation import activate, halves_of
from .pairs import Pairs


class _Frozen:
    """What a product op takes after x. It is kept from autograd, whose hooks would copy it."""

    def __init__(self, json: str, packed: Tensor, layout: int, terms: Sequence[Tensor]) -> None:
        self.json, self.packed, self.layout, self.terms = json, packed, layout, terms
        self._versions_in_forward = self._versions()

    @property
    def problem(self) -> Problem:
        return Problem.from_json(self.json).resolved()

    def _versions(self) -> list[int]:
        return [t._version for t in (self.packed, *self.terms) if not t.is_inference()]

    def check_unchanged(self) -> None:
        if self._versions() != self._versions_in_forward:
            raise InvalidArgumentError(
                "a layer was written between its forward and backward passes"
            )


class _Matrix:
    """One product of a frozen layer, from and to f32. With `pairs`, each row has its own expert."""

    def __init__(self, layer: _Frozen, matrix: int = 0, pairs: Pairs | None = None) -> None:
        layer.check_unchanged()
        self.problem, self.pairs = layer.problem, pairs
        self.values = ops.unpack(layer.packed, layer.json, layer.layout, matrix)
        terms = dict(zip(self.problem.terms(), layer.terms, strict=True))
        scale, self.bias, self.x_scale = (
            self._of_rows(terms.get("w2_" * matrix + name))
            for name in ("global_scale", "bias", "x_global_scale")
        )
        if scale is not None and self.problem.global_scale == "half" and not matrix:
            both, scale = scale, scale.new_empty(len(scale), self.values.shape[-2])
            for i, half in enumerate(halves_of(scale, self.problem.gate)):
                half.copy_(both[:, i, None])
        self.scale = scale

    def _of_rows(self, term: Tensor | None) -> Tensor | None:
        if term is None or self.pairs is None:
            return term if term is None else term.detach().float().view(1, -1)
        return self.pairs.of_experts(term.detach().float().view(len(self.values), -1))

    def _multiply(self, rows: Tensor, values: Tensor) -> Tensor:
        if self.pairs is not None:
            return self.pairs.multiply(rows.bfloat16(), values)
        if rows.is_cpu:  # whose BLAS is slow on bf16
            return rows.float() @ values.float()
        return rows.bfloat16() @ values

    def _rounded(self, x: Tensor) -> Tensor:
        """As the product sees x."""
        p = self.problem
        if not p.acts:
            return x
        rows = (x if self.x_scale is None else x / self.x_scale).reshape(-1, x.shape[-1])
        one = None if self.x_scale is None else self.x_scale.new_ones(1)
        parts = ops.quantize(rows, p.acts, p.acts_block, False, p.scale_rule, None, None, one, True)
        values = ops.dequantize(parts[0], parts[1], p.acts, torch.float32).view(x.shape)
        return values if self.x_scale is None else values * self.x_scale

    def forward(self, x: Tensor) -> Tensor:
        sums = self._multiply(self._rounded(x), self.values.mT).float()
        sums = sums if self.scale is None else sums * self.scale
        return sums if self.bias is None else sums + self.bias

    def backward(self, dy: Tensor) -> Tensor:
        return self._multiply(dy if self.scale is None else dy * self.scale, self.values)


def _activated(matrix: _Matrix, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The activation's result, and the function from its gradient to that of x."""
    sums = matrix.forward(x).requires_grad_()
    with torch.enable_grad():
        h = activate(matrix.problem, sums)
    return h.detach(), lambda dh: matrix.backward(torch.autograd.grad(h, sums, dh.float())[0])


def _experts_backward(
    layer: _Frozen, pairs: Pairs, dy: Tensor, x: Tensor, topk_weights: Tensor
) -> tuple[Tensor, Tensor]:
    x_rows, dy_rows = pairs.of_tokens(x), pairs.of_tokens(dy)
    weights = pairs.sorted(topk_weights.float())
    on_input = layer.problem.weight_on_input
    given = (x_rows * weights).to(x.dtype) if on_input else x_rows
    h, through_w13 = _activated(_Matrix(layer, 0, pairs), given)
    w2 = _Matrix(layer, 1, pairs)
    dh = w2.backward(dy_rows).float()
    if on_input:
        d_given = through_w13(dh).float()
        dx, d_weights = d_given * weights, (d_given * x_rows).sum(-1)
    else:
        # dy . (h w2^T + bias), without that product
        dx, d_weights = through_w13(dh * weights), (dh * h).sum(-1)
        if w2.bias is not None:
            d_weights += (dy_rows * w2.bias).sum(-1)
    return pairs.unsorted(dx).sum(1, dtype=torch.float32), pairs.unsorted(d_weights[:, None])


def _router_backward(
    layer: _Frozen, dy: Tensor, x: Tensor, ids: Tensor, expert_map: Tensor | None
) -> Tensor:
    """From each choice's own y. Sums computed again in bf16 would round h to other codes."""
    ids, ones = ops.routing(ids, torch.ones_like(ids))
    held, choices = (layer.json, layer.packed, layer.layout, layer.terms), []
    for choice in torch.eye(ids.shape[1], dtype=torch.bool, device=ids.device):
        y = ops.moe(x, *held, ids.where(choice, -1), ones, expert_map)
        choices.append((dy.float() * y).sum(-1))
    return torch.stack(choices, -1)


class _Tied(torch.autograd.Function):
    """Gives a finished y a backward pass, which takes dy and the `saved` tensors."""

    @staticmethod
    def forward(
        ctx: Any,  # noqa: ANN401
        y: list[Tensor],
        backward: Callable[..., Sequence[Tensor]],
        saved: Sequence[Tensor | None],
        *inputs: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(*saved)
        ctx.run, ctx.inputs = backward, [(x.shape, x.dtype) for x in inputs]
        return y[0]  # as a bare argument it would come back as a view, which cannot be written

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        with torch.autocast(dy.device.type, enabled=False):
            found = zip(ctx.run(dy, *ctx.saved_tensors), ctx.inputs, strict=True)
        return None, None, None, *(d.reshape(shape).to(dtype) for d, (shape, dtype) in found)


def _tie(
    y: Tensor,
    backward: Callable[..., Sequence[Tensor]],
    saved: Sequence[Tensor | None],
    *inputs: Tensor,
) -> tuple[Tensor, Sequence[Tensor]]:
    if inputs[0].element_size() == 1:  # x came quantized
        return y, ()
    return _Tied.apply([y], backward, saved, *inputs), inputs  # type: ignore[no-untyped-call]


def _product(y: Tensor, x: Tensor, *arguments: Any) -> tuple[Tensor, Sequence[Tensor]]:  # noqa: ANN401
    layer = _Frozen(*arguments[:4])

    def backward(dy: Tensor, x: Tensor | None, y_scale: Tensor | None) -> tuple[Tensor]:
        matrix, dy = _Matrix(layer), dy if y_scale is None else dy.float() / y_scale
        if x is None:
            return (matrix.backward(torch.atleast_2d(dy)),)
        return (_activated(matrix, torch.atleast_2d(x))[1](torch.atleast_2d(dy)),)

    p = layer.problem
    return _tie(y, backward, [x if p.activation else None, arguments[5] if p.y_scale else None], x)


def _experts(y: Tensor, x: Tensor, *arguments: Any) -> tuple[Tensor, Sequence[Tensor]]:  # noqa: ANN401
    layer = _Frozen(*arguments[:4])
    topk_ids, topk_weights, expert_map, *_ = *arguments[4:], None

    def backward(
        dy: Tensor, x: Tensor, ids: Tensor, weights: Tensor, expert_map: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if not x.numel():
            return torch.zeros_like(x), torch.zeros_like(weights)
        p = layer.problem
        dx, d_weights = _experts_backward(layer, Pairs(ids, p.groups, expert_map), dy, x, weights)
        if p.acts and weights.requires_grad and not p.weight_on_input:
            d_weights = _router_backward(layer, dy, x, ids, expert_map)
        return dx, d_weights

    return _tie(y, backward, [x, topk_ids, topk_weights, expert_map], x, topk_weights)


ops.GRADIENTS.update(gemm=_product, bmm=_product, moe=_experts)
