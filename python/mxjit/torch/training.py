"""Layers that train in a block-scaled format. docs/training.md has the recipe."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InvalidArgumentError, UnsupportedError
from ..plan import Weights
from ..problem import Problem, default_block, has_global_scale
from . import eager, ops
from .tensors import gpu_stream, is_watched, name_of, plan_for, view, views


@dataclasses.dataclass(frozen=True)
class Recipe:
    format: str = "mxfp4"
    hadamard: bool = False
    """Transform both operands of each product first, which spreads outliers."""
    stochastic: bool = False
    """Round dY stochastically, under scales at which nothing saturates, so without bias."""

    def quantize(self, x: Tensor, columnwise: bool, gradient: bool = False) -> list[Tensor]:
        noisy = gradient and self.stochastic
        seed = torch.randint(2**62, (1,), device=x.device) if noisy else None
        rule, signs = "rceil" if noisy else "even", 0 if self.hadamard else None
        return ops.quantize(x, self.format, 0, columnwise, rule, signs, seed)


@functools.cache
def _problem(format: str, m: int, n: int, k: int, dtype: torch.dtype, biased: bool) -> Problem:
    """Training keeps to a few M, so a plan serves only those of one power of two."""
    most = 1 << max(m - 1, 1).bit_length()
    return Problem(
        weights=format,
        x=format,
        y=name_of(dtype),
        bias="f32" if biased else None,
        n=n,
        k=k,
        min_m=most // 2 + 1 if most > 2 else 1,
        max_m=most,
    )


def _fake(
    x: Sequence[Tensor], w: object, n: int, format: str, dtype: torch.dtype, *_: object
) -> Tensor:
    return x[0].new_empty(x[0].shape[0], n, dtype=dtype)


@ops.define(_fake)
def training_gemm(
    x: Sequence[Tensor],
    w: Sequence[Tensor],
    n: int,
    format: str,
    dtype: torch.dtype,
    bias: Tensor | None = None,
    layout: int | None = None,
) -> Tensor:
    """x is codes and scales. So is w, unless it has a layout: then it is packed already."""
    m, k = len(x[0]), x[1].shape[1] * default_block(format)
    if k == 0:  # the weight's gradient, without tokens
        return x[0].new_zeros(m, n, dtype=dtype)
    problem = _problem(format, m, n, k, dtype, bias is not None)
    packed, layout = (w[0], layout) if layout is not None else _repack(problem, w)
    terms = views({"bias": None if bias is None else bias.float()})
    layer = plan_for(problem, packed.device).bind(Weights(view(packed), layout), **terms)
    return eager.product(layer)(x[0], x_scales=x[1])


def _repack(problem: Problem, w: Sequence[Tensor]) -> tuple[Tensor, int]:
    return ops.repack(problem, {"codes": w[0], "scales": w[1]})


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
        return training_gemm(
            parts[:2], w[:half], len(weight), recipe.format, dtype, bias, layouts[0]
        )

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            raise UnsupportedError("mxjit's training layers have no second derivative")
        saved, format = list(ctx.saved_tensors), ctx.recipe.format
        x_columns, w_columns = (saved[:2], saved[2:]) if ctx.needs_dw else ([], saved)
        dx = dw = db = None
        if saved:
            parts = ctx.recipe.quantize(dy, columnwise=ctx.needs_dw, gradient=True)
        if w_columns:
            dx = training_gemm(parts[:2], w_columns, ctx.k, format, ctx.dtypes[0], None, ctx.layout)
        if x_columns:
            dw = training_gemm(parts[2:], x_columns, ctx.k, format, ctx.dtypes[1])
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
        recipe: Recipe = Recipe(),
    ) -> None:
        block = default_block(recipe.format)
        if has_global_scale(recipe.format):
            raise UnsupportedError(f"training takes an MX format, not {recipe.format}")
        if in_features % block or out_features % block:
            raise InvalidArgumentError(
                f"the layer is {out_features} x {in_features}, not whole blocks of {block}"
            )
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
        w, format = self.weight, self.recipe.format
        use, kept = self._use_of(w), self._kept
        if not (kept and kept.use == use and len(kept.halves) >= halves):
            parts = self.recipe.quantize(w.detach(), columnwise=halves == 2)
            fprop = _problem(format, len(x), *w.shape, dtype, self.bias is not None)
            dgrad = _problem(format, len(x), *w.shape[::-1], x.dtype, False)
            packed = [_repack(p, parts[2 * i :]) for i, p in enumerate((fprop, dgrad)[:halves])]
            kept = _Kept(use, w.detach(), packed)
            self._kept = kept if use else None
        return kept.halves[:halves]

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-1:] != (self.in_features,):
            raise InvalidArgumentError(f"x is {list(input.shape)}, not [..., {self.in_features}]")
        x, kind = input.reshape(-1, self.in_features), input.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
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
        recipe: Recipe = Recipe(),
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype, recipe=recipe)
        norm = nn.RMSNorm if rms else nn.LayerNorm
        self.norm = norm(in_features, eps, device=device, dtype=dtype)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.norm(input))
