"""What the layers that train share: how their weights reach the products."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...problem import Problem
from ..tensors import gpu_stream, is_watched
from .products import repack
from .recipe import Recipe


class Half(NamedTuple):
    """A weight quantized rowwise, for fprop, or columnwise, for dgrad."""

    parts: Sequence[Tensor]  # codes and scales, or if there is a layout, the packed weight
    layout: int | None = None


def _quantize(recipe: Recipe, weight: Tensor, columnwise: bool) -> list[Half]:
    """Experts are quantized as one matrix, so their transposes lie side by side."""
    parts = recipe.quantize(weight.detach().flatten(0, -2), columnwise)
    rows, columns = parts[:2], parts[2:]
    if weight.dim() == 3:
        rows = [part.unflatten(0, (len(weight), -1)) for part in rows]
        columns = [part.unflatten(1, (len(weight), -1)).transpose(0, 1) for part in columns]
    return [Half(rows), Half(columns)] if columnwise else [Half(rows)]


class _Kept(NamedTuple):
    use: object  # all that must be the same for another call to use it
    weight: Tensor  # so that no other weight gets its address
    halves: list[Half]


class Layer(nn.Module):
    """It quantizes its weights at every call, unless that is inside `constant_weights`."""

    recipe: Recipe
    _kept: dict[str, _Kept] | None = None  # by the weight's name; None outside the block

    def forget(self) -> None:
        """Drops the quantized weights, after a write inside `constant_weights`."""
        if self._kept:
            self._kept.clear()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_kept": None}  # type: ignore[no-untyped-call]

    def _halves(
        self,
        name: str,
        weight: Tensor,
        x: Tensor,
        needs_dx: bool,
        problems: Callable[[], Sequence[Problem]],
    ) -> list[Half]:
        """For fprop in a call on x, and with `needs_dx` for dgrad. `problems` gives those two."""
        if is_watched(x) or self._kept is None or _is_captured(weight):
            return _quantize(self.recipe, weight, needs_dx)
        stream = gpu_stream(weight.device.index) if weight.is_cuda else 0  # no other waits for ours
        mode = torch.is_inference_mode_enabled()  # whose tensors autograd refuses
        use, kept = (weight.data_ptr(), stream, mode, self.recipe), self._kept.get(name)
        if not (kept and kept.use == use and len(kept.halves) >= 1 + needs_dx):
            halves = zip(problems(), _quantize(self.recipe, weight, needs_dx), strict=False)
            packed = [Half(*repack(problem, half.parts)) for problem, half in halves]
            kept = self._kept[name] = _Kept(use, weight.detach(), packed)
        return kept.halves[: 1 + needs_dx]


def _is_captured(weight: Tensor) -> bool:
    """A graph must do its own quantizing."""
    return weight.is_cuda and torch.cuda.is_current_stream_capturing()


@contextlib.contextmanager
def constant_weights(model: nn.Module) -> Iterator[None]:
    """Promises that the model's weights do not change inside the block, as across microbatches.

    Its layers then quantize each weight once, and not at every call. Torch cannot tell us this:
    it does not count writes through `.data`, by fused optimizers or by CUDA graphs.
    """
    layers = [m for m in model.modules() if isinstance(m, Layer) and m._kept is None]
    for layer in layers:
        layer._kept = {}
    try:
        yield
    finally:
        for layer in layers:
            layer._kept = None
