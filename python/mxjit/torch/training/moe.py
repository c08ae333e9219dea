"""A layer of experts that trains. Nothing here waits for the host."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...errors import InvalidArgumentError, UnsupportedError
from ...problem import SEGMENT_STEP, Problem
from .. import ops
from ..activation import activate
from ..pairs import Pairs
from .layer import Half, Layer
from .products import grouped_problem, training_grouped, training_wgrad, whole_steps
from .recipe import PLAIN, Recipe, refuse_second_derivative, result_type


class _Rows(NamedTuple):
    """Where the pairs of a token and an expert lie. Each expert's rows are extended with zeros to
    whole segments, so that no columnwise block spans two experts. The last row is always zeros."""

    of_pairs: Tensor  # [tokens, top k]; the last row for a pair without an expert
    pairs: Tensor  # of the rows; for a row of zeros, the count of pairs
    ends: Tensor  # of the experts' segments
    counts: Tensor  # the last expert also takes the spare rows, so that they stay zeros


def _count_rows(tokens: int, top_k: int, experts: int) -> int:
    rows: int = whole_steps(tokens * top_k + experts * (SEGMENT_STEP - 1) + 1)
    return rows


def _place(ids: Tensor, experts: int) -> _Rows:
    pairs, rows = Pairs(ids, experts), _count_rows(ids.shape[0], ids.shape[1], experts)
    counts = pairs.ends.diff(prepend=pairs.ends.new_zeros(1))
    padded = whole_steps(counts)
    ends = padded.cumsum(0, dtype=torch.int32)
    shifts = (ends - padded) - (pairs.ends - counts)
    every = torch.arange(ids.numel(), device=ids.device)
    of_pairs = torch.empty_like(every).index_copy_(0, pairs.order, every + pairs.of_experts(shifts))
    of_pairs = of_pairs.where(pairs.has_expert, rows - 1)
    of_rows = every.new_full((rows,), len(every))
    of_rows.index_copy_(0, of_pairs, every.where(pairs.has_expert, len(every)))
    counts = torch.cat([padded[:-1], rows - (ends - padded)[-1:]])
    return _Rows(of_pairs.view(ids.shape), of_rows, ends, counts)


def _spread(x: Tensor, sources: Tensor) -> Tensor:
    return nn.functional.pad(x, (0, 0, 0, 1)).index_select(0, sources)


def _collect(rows: Tensor, places: Tensor) -> Tensor:
    return nn.functional.embedding_bag(places, rows, mode="sum")


class _Move(torch.autograd.Function):
    """Spreads x to rows, or sums rows back. Each is the other's gradient, and needs no atomics."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, sources: Tensor, places: Tensor, spreads: bool) -> Tensor:  # noqa: ANN401
        ctx.save_for_backward(sources, places)
        ctx.spreads = spreads
        return _spread(x, sources) if spreads else _collect(x, places)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        sources, places = ctx.saved_tensors
        return _collect(dy, places) if ctx.spreads else _spread(dy, sources), None, None, None


def move(x: Tensor, sources: Tensor, places: Tensor, spreads: bool) -> Tensor:
    """`sources` has each row's place in x, or len(x) for zeros; `places` has the rows of each."""
    return _Move.apply(x, sources, places, spreads)  # type: ignore[no-untyped-call, no-any-return]


def _both_ways(
    recipe: Recipe, x: Tensor, columnwise: bool, gradient: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """The bf16 rows that a grouped product rounds to x's rowwise values, and x columnwise."""
    rounds_alike = x.dtype == torch.bfloat16 and not (
        recipe.hadamard or (gradient and recipe.stochastic)
    )
    if rounds_alike and not columnwise:
        return x, []
    parts = recipe.quantize(x, columnwise, gradient)
    rows = x if rounds_alike else ops.dequantize(parts[0], parts[1], recipe.format, torch.bfloat16)
    return rows, parts[2:]


def _multiply(
    recipe: Recipe, x: Tensor, w: Half, counts: Tensor, n: int, dtype: torch.dtype, room: int
) -> Tensor:
    how = recipe.format, recipe.fp8, room if recipe.max_tokens else 0
    return training_grouped(x, w.parts, counts, n, dtype, *how, w.layout)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,  # noqa: ANN401
        x: Tensor,
        weight: Tensor,
        w: list[Half],
        rows: _Rows,
        recipe: Recipe,
        dtype: torch.dtype,
        room: int,
        needs_dw: bool,
    ) -> Tensor:
        """`room` is the most rows that wgrad's kernel takes."""
        (x_rows, x_columns), needs_dx = _both_ways(recipe, x, columnwise=needs_dw), len(w) == 2
        ctx.save_for_backward(rows.counts, rows.ends, *x_columns, *(w[1].parts if needs_dx else ()))
        ctx.recipe, ctx.layout, ctx.needs_dw, ctx.room = recipe, w[-1].layout, needs_dw, room
        ctx.k, ctx.dtypes = weight.shape[2], (x.dtype, weight.dtype)
        return _multiply(recipe, x_rows, w[0], rows.counts, weight.shape[1], dtype, room)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        refuse_second_derivative()
        (counts, ends, *saved), recipe = ctx.saved_tensors, ctx.recipe
        x_columns, w_columns = (saved[:2], saved[2:]) if ctx.needs_dw else ([], saved)
        dy_rows, dy_columns = _both_ways(recipe, dy, columnwise=ctx.needs_dw, gradient=True)
        dx = dw = None
        if w_columns:
            w = Half(w_columns, ctx.layout)
            dx = _multiply(recipe, dy_rows, w, counts, ctx.k, ctx.dtypes[0], ctx.room)
        if x_columns:
            how = recipe.format, recipe.fp8, ctx.room
            dw = training_wgrad(dy_columns, x_columns, ends, ctx.dtypes[1], *how)
        return dx, dw, None, None, None, None, None, None


def _check_activation(p: Problem) -> None:
    """Rows of zeros pass through it too, and a NaN there would reach every expert's gradient."""
    with torch.inference_mode(False), torch.enable_grad():
        sums = torch.zeros(2, device="cpu", requires_grad=True)
        h = activate(p, sums).sum()
        if not (h.isfinite() and torch.autograd.grad(h, sums)[0].isfinite().all()):
            raise UnsupportedError(f"{p.activation} or its derivative is not finite at zero")


class MoE(Layer):
    """Experts with all their products quantized. Routing is the caller's.

    Its parameters are plain floats: w13 [E, 2N, K], with the gate's rows first, and w2 [E, K, N].
    """

    def __init__(
        self,
        num_experts: int,
        hidden_size: int,
        intermediate_size: int,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        activation: str = "silu",
        recipe: Recipe = PLAIN,
    ) -> None:
        super().__init__()
        n, k = intermediate_size, hidden_size
        recipe.check_layer(n, k)
        self.recipe = recipe
        self._gated = Problem(
            op="grouped", weights=recipe.format, groups=num_experts, n=n, k=k, activation=activation
        ).resolved()
        _check_activation(self._gated)
        rows = self._gated.matrix_shape()[1]
        self.w13 = nn.Parameter(torch.empty(num_experts, rows, k, device=device, dtype=dtype))
        self.w2 = nn.Parameter(torch.empty(num_experts, k, n, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Each expert's matrices start as those of `nn.Linear` do."""
        for weight in (self.w13, self.w2):
            bound = 1 / math.sqrt(weight.shape[-1])
            nn.init.uniform_(weight, -bound, bound)

    def forward(self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        """x is [..., K], and the routing [..., top k]. An id out of range adds zero."""
        recipe, (experts, width, _), dtype = self.recipe, self.w2.shape, result_type(x)
        tokens = recipe.tokens_of(x, width)
        ids, weights = ops.routing(topk_ids, topk_weights)
        if ids.shape != weights.shape or len(ids) != len(tokens):
            raise InvalidArgumentError(
                f"topk_ids is {list(topk_ids.shape)} and topk_weights {list(topk_weights.shape)}, "
                f"but x has {len(tokens)} tokens"
            )
        rows, top_k = _place(ids, experts), ids.shape[1]
        most = recipe.max_tokens or 1 << max(len(tokens) - 1, 1).bit_length()
        room = _count_rows(most, top_k, experts)

        def product(x: Tensor, name: str) -> Tensor:
            weight = getattr(self, name)

            def problems() -> tuple[Problem, Problem]:
                _, n, k = weight.shape
                how = recipe.format, recipe.fp8, room if recipe.max_tokens else 0, len(x), experts
                return grouped_problem(*how, n, k, dtype), grouped_problem(*how, k, n, x.dtype)

            w = self._halves(name, weight, x, problems)
            needs_dw = torch.is_grad_enabled() and weight.requires_grad
            return _Product.apply(x, weight, w, rows, recipe, dtype, room, needs_dw)  # type: ignore[no-untyped-call, no-any-return]

        by_token = rows.pairs // top_k, rows.of_pairs
        h = activate(self._gated, product(move(tokens.to(dtype), *by_token, True), "w13"))
        weights = move(weights.view(-1, 1), rows.pairs, rows.of_pairs.view(-1, 1), True)
        y = move(product(h * weights.to(h.dtype), "w2"), *by_token, False)
        return y.view(x.shape)
