"""Whole models: quantizing one, and loading one that is quantized."""

import sys
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import torch
from torch import nn

from ..device import FilePath
from ..errors import InvalidArgumentError
from ..problem import Problem
from . import outcome, quantizing
from .modules import QuantizedLayer
from .quantizing import SKIPPED

Model = TypeVar("Model", bound=nn.Module)


def problems(model: nn.Module) -> list[Problem]:
    """The distinct problems of its quantized layers, for `mxjit.tune` and `mxjit.pack`."""
    return [*dict.fromkeys(m.problem for m in model.modules() if isinstance(m, QuantizedLayer))]


def quantize_model(
    model: Model,
    format: str = "mxfp4",
    *,
    acts: str | None = None,
    skip: Collection[str] = SKIPPED,
    calibrate: Callable[[Model], object] | None = None,
    **options: Any,  # noqa: ANN401
) -> Model:
    """Replaces the linear layers and experts whose names match no pattern of `skip`, in place.

    A layer that ours cannot stand in for stays as it is, and one warning lists all such.
    NVFP4 activations need `calibrate`, which runs the model on typical input. `options` are fields
    of `Problem`. After an error, the model is as it was.
    """
    settings = quantizing.Settings(format, acts, skip, options)
    layers, largest = quantizing.chosen_layers(model, settings), {}
    if settings.needs_calibration:
        if not calibrate:
            raise InvalidArgumentError(f"{acts} activations need `calibrate`")
        largest = quantizing.largest_inputs(layers, lambda: calibrate(model))
    made = {
        name: layer
        for group in quantizing.siblings(model, layers)
        for name, layer in quantizing.quantized(model, group, settings, largest)
    }
    if not made:
        raise InvalidArgumentError(f"the model has no layer to quantize: {outcome.summary(model)}")
    shared: dict[nn.Module, QuantizedLayer] = {}  # a module may have several names
    for name, layer in made.items():
        quantizing.install(model, name, shared.setdefault(layers[name], layer))
    transformers = sys.modules.get("transformers")
    if transformers and isinstance(model, transformers.PreTrainedModel):
        from .pretrained.quantizer import attach

        attach(model, settings)
    outcome.report(model)
    return model


def load_model(
    folder: FilePath,
    device: torch.device | str | None = None,
    *,
    dtype: torch.dtype | None = None,
    format: str | None = None,
    weight_only: bool = False,
    share_x_scale: bool = False,
    **options: Any,  # noqa: ANN401
) -> Any:  # noqa: ANN401
    """The transformers model in a folder or on the Hub, with our layers for its quantized ones.

    With `format`, a float checkpoint is quantized while it loads. `options` are those of
    `MxjitConfig`, fields of `Problem` among them, and any others go to `from_pretrained`.
    """
    from .pretrained.quantizer import load

    options.update(format=format, weight_only=weight_only, share_x_scale=share_x_scale)
    model = load(folder, device, dtype, options)
    outcome.report(model)
    return model
