"""Dense layers that train."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...problem import default_block
from ..tensors import gpu_stream, is_watched
from .products import dense_problem, repack, training_gemm, training_wgrad, whole_steps
from .recipe import PLAIN, Recipe, refuse_second_derivative, result_type


def _wgrad(recipe: Recipe, dy: list[Tensor], x: list[Tensor], dtype: torch.dtype) -> Tensor:
    if not recipe.max_tokens:
        return training_gemm(dy, x, len(x[0]), dtype, recipe.format, recipe.fp8)
    tokens = x[1].shape[1] * default_block(recipe.format)
    end = x[1].new_full((1,), whole_steps(tokens), dtype=torch.int32)
    return training_wgrad(dy, x, end, dtype, recipe.format, recipe.fp8, recipe.max_tokens)[0]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,  # noqa: ANN401
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        recipe: Recipe,
        dtype: torch.dtype,
        needs_dw: bool,
        layouts: tuple[int | None, int | None],
        *w: Tensor,
    ) -> Tensor:
        """`w` is the quantized weight, and then its transpose if x needs a gradient."""
        parts, half = recipe.quantize(x, columnwise=needs_dw), 2 if layouts[0] is None else 1
        ctx.save_for_backward(*parts[2:], *w[half:])
        ctx.recipe, ctx.layout, ctx.needs_dw, ctx.count = recipe, layouts[1], needs_dw, len(w)
        ctx.k, ctx.dtypes = weight.shape[1], (x.dtype, weight.dtype, getattr(bias, "dtype", None))
        how = recipe.format, recipe.fp8, recipe.max_tokens
        return training_gemm(parts[:2], w[:half], len(weight), dtype, *how, bias, layouts[0])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        refuse_second_derivative()
        saved, recipe = list(ctx.saved_tensors), ctx.recipe
        x_columns, w_columns = (saved[:2], saved[2:]) if ctx.needs_dw else ([], saved)
        dx = dw = db = None
        if saved:
            parts = recipe.quantize(dy, columnwise=ctx.needs_dw, gradient=True)
        if w_columns:
            how = recipe.format, recipe.fp8, recipe.max_tokens
            dx = training_gemm(parts[:2], w_columns, ctx.k, ctx.dtypes[0], *how, None, ctx.layout)
        if x_columns:
            dw = _wgrad(recipe, parts[2:], x_columns, ctx.dtypes[1])
        if ctx.needs_input_grad[2]:
            db = dy.sum(0, dtype=torch.float32).to(ctx.dtypes[2])
        return dx, dw, db, *[None] * (4 + ctx.count)


class _Kept(NamedTuple):
    use: object  # all that must be the same for another call to use it
    weight: Tensor  # so that no other weight gets its address
    halves: list[tuple[Tensor, int]]  # packed, with their layouts


@contextlib.contextmanager
def constant_weights(model: nn.Module) -> Iterator[None]:
    """Promises that the model's weights do not change inside the block, as across microbatches.

    Its layers then quantize each weight once, and not at every call. Torch cannot tell us this:
    it does not count writes through `.data`, by fused optimizers or by CUDA graphs.
    """
    layers = [m for m in model.modules() if isinstance(m, Linear) and not m._constant]
    for layer in layers:
        layer._constant = True
    try:
        yield
    finally:
        for layer in layers:
            layer._constant = False
            layer.forget()


class Linear(nn.Linear):
    """`nn.Linear` with all three products quantized. Its parameters stay plain floats.

    It quantizes its weight at every call, unless that is inside `constant_weights`.
    """

    _constant = False
    _kept: _Kept | None = None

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

    def forget(self) -> None:
        """Drops the quantized weight, after a write inside `constant_weights`."""
        self._kept = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_constant": False, "_kept": None}  # type: ignore[no-untyped-call]

    def _use_of(self, w: Tensor) -> object:
        """None where the quantized weight cannot be kept. A graph must do its own quantizing."""
        if not self._constant or (w.is_cuda and torch.cuda.is_current_stream_capturing()):
            return None
        stream = gpu_stream(w.device.index) if w.is_cuda else 0  # no other waits for our kernels
        mode = torch.is_inference_mode_enabled()  # whose tensors autograd refuses
        return w.data_ptr(), stream, mode, self.recipe

    def _packed_weight(
        self, x: Tensor, dtype: torch.dtype, halves: int
    ) -> list[tuple[Tensor, int]]:
        w, recipe = self.weight, self.recipe
        use, kept = self._use_of(w), self._kept
        if not (kept and kept.use == use and len(kept.halves) >= halves):
            parts = recipe.quantize(w.detach(), columnwise=halves == 2)
            how, (n, k) = (recipe.format, recipe.fp8, recipe.max_tokens, len(x)), w.shape
            fprop = dense_problem(*how, n, k, dtype, self.bias is not None)
            dgrad = dense_problem(*how, k, n, x.dtype)
            packed = [repack(p, parts[2 * i :]) for i, p in enumerate((fprop, dgrad)[:halves])]
            kept = _Kept(use, w.detach(), packed)
            self._kept = kept if use else None
        return kept.halves[:halves]

    def forward(self, input: Tensor) -> Tensor:
        x, dtype = self.recipe.tokens_of(input, self.in_features), result_type(input)
        needs_dx = torch.is_grad_enabled() and x.requires_grad
        needs_dw = torch.is_grad_enabled() and self.weight.requires_grad
        layouts: tuple[int | None, ...] = (None, None)
        if is_watched(x):
            w = self.recipe.quantize(self.weight.detach(), columnwise=needs_dx)
        else:
            kept = self._packed_weight(x, dtype, 1 + needs_dx)
            w, layouts = [packed for packed, _ in kept], (kept[0][1], kept[-1][1])
        settings = self.recipe, dtype, needs_dw, layouts
        y: Tensor = _Product.apply(x, self.weight, self.bias, *settings, *w)  # type: ignore[no-untyped-call]
        return y.view(*input.shape[:-1], self.out_features)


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
