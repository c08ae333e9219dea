"""How the layers quantize, and what they plan for."""

import dataclasses

import torch
from torch import Tensor

from ...errors import InvalidArgumentError, UnsupportedError
from ...problem import default_block, has_global_scale
from .. import ops

USUAL_ROOM = 8192


@dataclasses.dataclass(frozen=True)
class Recipe:
    format: str = "mxfp4"
    hadamard: bool = False
    """Transform both operands of each product first, which spreads outliers."""
    stochastic: bool = False
    """Round dY stochastically, under scales at which nothing saturates, so without bias."""
    fp8: bool = False
    """Run all three products on Hopper's FP8 path."""
    max_tokens: int = 0
    """The most that a call may have, if you know it. The kernels are made for that many."""

    def room_for(self, tokens: int) -> int:
        """The tokens that wgrad's kernels hold. Only beyond `USUAL_ROOM` does that change."""
        room = USUAL_ROOM
        while room < tokens:
            room *= 2
        return self.max_tokens or room

    def rounding(self, x: Tensor, gradient: bool) -> tuple[str, Tensor | None]:
        """The scale rule, and a seed if the rounding is stochastic."""
        if gradient and self.stochastic:
            return "rceil", torch.randint(2**62, (1,), device=x.device)
        return "even", None

    def quantize(self, x: Tensor, columnwise: bool, gradient: bool = False) -> list[Tensor]:
        rule, seed = self.rounding(x, gradient)
        return ops.quantize(x, self.format, 0, columnwise, rule, 0 if self.hadamard else None, seed)

    def check_layer(self, rows: int, columns: int) -> None:
        block = default_block(self.format)
        if has_global_scale(self.format):
            raise UnsupportedError(f"training takes an MX format, not {self.format}")
        if rows % block or columns % block:
            raise InvalidArgumentError(
                f"the layer is {rows} x {columns}, not whole blocks of {block}"
            )

    def tokens_of(self, x: Tensor, width: int) -> Tensor:
        """From [..., width] to a matrix."""
        if x.shape[-1:] != (width,):
            raise InvalidArgumentError(f"x is {list(x.shape)}, not [..., {width}]")
        x = x.reshape(-1, width)
        if self.max_tokens and len(x) > self.max_tokens:
            raise InvalidArgumentError(
                f"x has {len(x)} tokens, and max_tokens is {self.max_tokens}"
            )
        return x


PLAIN = Recipe()


def result_type(x: Tensor) -> torch.dtype:
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def learns(tensor: Tensor) -> bool:
    return torch.is_grad_enabled() and tensor.requires_grad


def refuse_second_derivative() -> None:
    if torch.is_grad_enabled() and not torch.compiler.is_compiling():
        raise UnsupportedError("mxjit's training layers have no second derivative")
