"""Dense layers that train."""

from typing import Any

import torch
from torch import Tensor, nn

from ...problem import Problem
from .layer import Half, Layer
from .products import dense_problem, training_gemm, training_wgrad, whole_steps
from .recipe import PLAIN, Recipe, learns, refuse_second_derivative, result_type


def _multiply(
    recipe: Recipe, x: list[Tensor], w: Half, n: int, dtype: torch.dtype, bias: Tensor | None = None
) -> Tensor:
    how = recipe.format, recipe.fp8, recipe.max_tokens
    return training_gemm(x, w.parts, n, dtype, *how, bias, w.layout)


def _wgrad(
    recipe: Recipe, dy: list[Tensor], x: list[Tensor], tokens: int, dtype: torch.dtype
) -> Tensor:
    end = x[1].new_full((1,), whole_steps(tokens), dtype=torch.int32)
    return training_wgrad(dy, x, end, dtype, recipe.format, recipe.fp8, recipe.room_for(tokens))[0]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,  # noqa: ANN401
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        w: list[Half],
        recipe: Recipe,
        dtype: torch.dtype,
        needs_dw: bool,
    ) -> Tensor:
        parts, needs_dx = recipe.quantize(x, columnwise=needs_dw), len(w) == 2
        ctx.save_for_backward(*parts[2:], *(w[1].parts if needs_dx else ()))
        ctx.recipe, ctx.layout, ctx.needs_dw, ctx.k = (
            recipe,
            w[-1].layout,
            needs_dw,
            weight.shape[1],
        )
        ctx.dtypes = x.dtype, weight.dtype, getattr(bias, "dtype", None)
        return _multiply(recipe, parts[:2], w[0], len(weight), dtype, bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        refuse_second_derivative()
        saved, recipe = list(ctx.saved_tensors), ctx.recipe
        x_columns, w_columns = (saved[:2], saved[2:]) if ctx.needs_dw else ([], saved)
        dx = dw = db = None
        if saved:
            parts = recipe.quantize(dy, columnwise=ctx.needs_dw, gradient=True)
        if w_columns:
            dx = _multiply(recipe, parts[:2], Half(w_columns, ctx.layout), ctx.k, ctx.dtypes[0])
        if x_columns:
            dw = _wgrad(recipe, parts[2:], x_columns, dy.shape[0], ctx.dtypes[1])
        if ctx.needs_input_grad[2]:
            db = dy.sum(0, dtype=torch.float32).to(ctx.dtypes[2])
        return dx, dw, db, None, None, None, None


class Linear(nn.Linear, Layer):
    """`nn.Linear` with all three products quantized. Its parameters stay plain floats."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        recipe: Recipe = PLAIN,
    ) -> None:
        recipe.check_layer(out_features, in_features)
        super().__init__(in_features, out_features, bias, device, dtype)
        self.recipe = recipe

    def forward(self, input: Tensor) -> Tensor:
        recipe, weight, bias, dtype = self.recipe, self.weight, self.bias, result_type(input)
        n, k = self.out_features, self.in_features
        x = recipe.tokens_of(input, k)

        def problems() -> tuple[Problem, Problem]:
            how = recipe.format, recipe.fp8, recipe.max_tokens
            fprop = dense_problem(*how, n, k, dtype, bias is not None)
            return fprop, dense_problem(*how, k, n, x.dtype)

        w, needs_dw = self._halves("weight", weight, x, learns(x), problems), learns(weight)
        y: Tensor = _Product.apply(x, weight, bias, w, recipe, dtype, needs_dw)  # type: ignore[no-untyped-call]
        return y.view(*input.shape[:-1], n)


class LayerNormLinear(Linear):
    """A LayerNorm, or with `rms` an RMSNorm, and then a `Linear`.

    Backward needs the normalized x only as columnwise codes, so it is not kept as floats.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        eps: float = 1e-5,
        rms: bool = False,
        recipe: Recipe = PLAIN,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype, recipe=recipe)
        norm = nn.RMSNorm if rms else nn.LayerNorm
        self.norm = norm(in_features, eps, device=device, dtype=dtype)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.norm(input))
