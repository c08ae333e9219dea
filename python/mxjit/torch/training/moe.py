"""A layer of experts that trains. Nothing here waits for the host."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...errors import InvalidArgumentError
from ...problem import SEGMENT_STEP, Problem
from .. import ops
from ..pairs import Pairs
from .casts import training_cast
from .layer import Half, Layer
from .products import grouped_problem, training_grouped, training_wgrad, whole_steps
from .recipe import PLAIN, Recipe, learns, refuse_second_derivative, result_type


class _Rows(NamedTuple):
    """Where the pairs of a token and an expert lie. Each expert's rows are padded to whole
    segments, so that no columnwise block spans two experts. The last row is always padding."""

    of_pairs: Tensor  # [tokens, top k]; the last row for a pair without an expert
    tokens: Tensor  # for each row: its token, which for padding is out of range,
    own: Tensor  # its own index, likewise,
    weights: Tensor  # and its router's weight
    counts: Tensor  # of the experts' rows, without padding
    ends: Tensor  # of their segments


def _count_rows(tokens: int, top_k: int, experts: int) -> int:
    rows: int = whole_steps(tokens * top_k + experts * (SEGMENT_STEP - 1) + 1)
    return rows


def _place(ids: Tensor, weights: Tensor, experts: int) -> _Rows:
    pairs, rows = Pairs(ids, experts), _count_rows(ids.shape[0], ids.shape[1], experts)
    counts = pairs.ends.diff(prepend=pairs.ends.new_zeros(1))
    padded = whole_steps(counts)
    ends = padded.cumsum(0, dtype=torch.int32)
    shifts = (ends - padded) - (pairs.ends - counts)
    every = torch.arange(ids.numel(), device=ids.device)
    of_pairs = torch.empty_like(every).index_copy_(0, pairs.order, every + pairs.of_experts(shifts))
    of_pairs = of_pairs.where(pairs.has_expert, rows - 1)
    of_rows = counts.new_full((rows,), len(every))
    of_rows.index_copy_(0, of_pairs, every.where(pairs.has_expert, len(every)).int())
    own = torch.arange(rows, dtype=torch.int32, device=ids.device).where(of_rows < len(every), -1)
    weights = nn.functional.pad(weights.flatten(), (0, 1)).index_select(0, of_rows)
    return _Rows(of_pairs.view(ids.shape), of_rows // pairs.top_k, own, weights, counts, ends)


class _Steps(NamedTuple):
    """What the two passes of one call are made of."""

    recipe: Recipe
    activation: tuple[str, str]  # and its gate
    room: int  # the most rows that the kernels take
    rows: _Rows

    def cast(
        self,
        x: Tensor,
        columnwise: bool,
        is_gradient: bool,
        activates: bool,
        dh: Tensor | None = None,
    ) -> list[Tensor]:
        """x has a row for each token, or if it `activates`, the sums of the rows."""
        recipe, rows = self.recipe, self.rows
        rule, seed = recipe.rounding(x, is_gradient)
        activation, gate = self.activation
        how = recipe.format, recipe.hadamard, columnwise, rule, activation if activates else None
        indices, weights = (rows.own, rows.weights) if activates else (rows.tokens, None)
        return training_cast(x, indices, *how, gate if activates else "first", seed, weights, dh)

    def multiply(self, x: Sequence[Tensor], w: Half, n: int, dtype: torch.dtype) -> Tensor:
        how = self.recipe.format, self.recipe.fp8, self.room if self.recipe.max_tokens else 0
        return training_grouped(x, w.parts, self.rows.counts, n, dtype, *how, w.layout)

    def wgrad(self, dy: Sequence[Tensor], x: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        how = self.recipe.format, self.recipe.fp8, self.room
        return training_wgrad(dy, x, self.rows.ends, dtype, *how)

    def collect(self, rows: Tensor) -> Tensor:
        """Adds up each token's rows, without atomics. `embedding_bag` would need no copy, but its
        threads wait for each element in turn."""
        rows[-1].zero_()
        places = self.rows.of_pairs
        by_token = rows.index_select(0, places.flatten()).view(*places.shape, rows.shape[1])
        return by_token.sum(1, dtype=rows.dtype)  # or a GPU's autocast would give f32


class _Experts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,  # noqa: ANN401
        x: Tensor,
        topk_weights: Tensor,
        w13: Tensor,
        w2: Tensor,
        halves: tuple[list[Half], list[Half]],
        steps: _Steps,
        needs_dw: tuple[bool, bool],
    ) -> Tensor:
        x_parts = steps.cast(x, needs_dw[0], is_gradient=False, activates=False)
        sums = steps.multiply(x_parts[:2], halves[0][0], w13.shape[1], x.dtype)
        h_parts = steps.cast(sums, needs_dw[1], is_gradient=False, activates=True)
        y = steps.collect(steps.multiply(h_parts[:2], halves[1][0], w2.shape[1], x.dtype))

        transposes = [each[1].parts if len(each) == 2 else [] for each in halves]
        kept = [steps.rows, x_parts[2:], h_parts[2:], *transposes, [sums] if transposes[1] else []]
        ctx.save_for_backward(*(tensor for tensors in kept for tensor in tensors))
        ctx.lengths, ctx.layouts = (
            [len(each) for each in kept],
            [each[-1].layout for each in halves],
        )
        ctx.how = steps.recipe, steps.activation, steps.room
        ctx.dtypes, ctx.n = (w13.dtype, w2.dtype), w2.shape[2]
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        refuse_second_derivative()
        saved = iter(ctx.saved_tensors)
        rows, x, h, w13, w2, sums = ([next(saved) for _ in range(n)] for n in ctx.lengths)
        recipe, activation, room = ctx.how
        steps = _Steps(recipe, activation, room, _Rows(*rows))
        dx = dweights = dw13 = dw2 = None
        dy_parts = steps.cast(dy, len(h) > 0, is_gradient=True, activates=False)
        if h:
            dw2 = steps.wgrad(dy_parts[2:], h, ctx.dtypes[1])
        if w2:
            dh = steps.multiply(dy_parts[:2], Half(w2, ctx.layouts[1]), ctx.n, dy.dtype)
            *parts, shares = steps.cast(
                sums[0], len(x) > 0, is_gradient=True, activates=True, dh=dh
            )
            dweights = shares.sum(1)[steps.rows.of_pairs]
        if w13:
            w = Half(w13, ctx.layouts[0])
            dx = steps.collect(steps.multiply(parts[:2], w, dy.shape[1], dy.dtype))
        if x:
            dw13 = steps.wgrad(parts[2:], x, ctx.dtypes[0])
        return dx, dweights, dw13, dw2, None, None, None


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
        gated = Problem(
            op="grouped", weights=recipe.format, groups=num_experts, n=n, k=k, activation=activation
        ).resolved()
        self._activation = activation, gated.gate  # a resolved name would lack swigluoai's limit
        rows = gated.matrix_shape()[1]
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
        top_k, w13, w2 = ids.shape[1], self.w13, self.w2
        if top_k == 0:
            raise InvalidArgumentError(
                f"topk_ids is {list(topk_ids.shape)}, but top k must be at least 1"
            )
        room = _count_rows(recipe.room_for(len(tokens)), top_k, experts)
        steps = _Steps(recipe, self._activation, room, _place(ids, weights.detach(), experts))

        def halves_of(name: str, weight: Tensor, needs_dx: bool) -> list[Half]:
            def problems() -> tuple[Problem, Problem]:
                _, n, k = weight.shape
                how = recipe.format, recipe.fp8, room if recipe.max_tokens else 0, experts
                return grouped_problem(*how, n, k, dtype), grouped_problem(*how, k, n, dtype)

            return self._halves(name, weight, tokens, needs_dx, problems)

        needs_dh = learns(tokens) or learns(weights) or learns(w13)
        halves = halves_of("w13", w13, learns(tokens)), halves_of("w2", w2, needs_dh)
        needs_dw = learns(w13), learns(w2)
        y: Tensor = _Experts.apply(tokens.to(dtype), weights, w13, w2, halves, steps, needs_dw)  # type: ignore[no-untyped-call]
        return y.view(x.shape)
