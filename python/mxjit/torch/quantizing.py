"""Quantizing the float layers of a model."""

import collections
import contextlib
import dataclasses
import fnmatch
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import functions
from ..errors import Error, InvalidArgumentError, UnsupportedError
from ..problem import Problem, default_block, has_global_scale
from . import originals, outcome
from .modules import QuantizedLayer
from .rows import Rows
from .stand_ins import StandIn
from .tensors import stream_of

SKIPPED = ("*lm_head", "*.gate", "*.gate.*", "*.router", "*.router.*", "*.shared_expert_gate")
"""The output layer and routers, which the quantizing tools leave alone too."""

Layers = dict[str, nn.Module]


@dataclasses.dataclass(frozen=True)
class Settings:
    format: str
    acts: str | None
    skip: Collection[str]
    options: Mapping[str, Any]

    @property
    def block(self) -> int:
        return self.options.get("block") or default_block(self.format)

    @property
    def needs_calibration(self) -> bool:
        return has_global_scale(self.acts)

    def skips(self, name: str) -> bool:
        patterns = [self.skip] if isinstance(self.skip, str) else self.skip
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)

    def check_blocks(self, module: nn.Module) -> None:
        acts_block = self.acts and (self.options.get("acts_block") or default_block(self.acts))
        block = max(self.block, acts_block or 0)
        for weight in originals.weights_of(module):
            if weight.shape[-1] % block or not weight.numel():
                raise UnsupportedError(f"K is {weight.shape[-1]}, not whole blocks of {block}")


def chosen_layers(model: nn.Module, settings: Settings) -> Layers:
    """Those to quantize. The others get a note of why not."""
    layers = {}
    for name, module in model.named_modules(remove_duplicate=False):
        known = originals.weight_names(module)
        if not name or not (known or outcome.holds_experts(module)):
            continue
        try:
            if settings.skips(name):
                raise UnsupportedError(outcome.SKIPPED_BY_CALLER)
            if not known:
                raise UnsupportedError(f"mxjit does not know the layout of {type(module).__name__}")
            settings.check_blocks(module)
            layers[name] = module
        except UnsupportedError as error:
            outcome.note(module, str(error))
    return layers


def siblings(model: nn.Module, layers: Layers) -> list[Layers]:
    """Linear layers of one parent and one K, among which are any that an engine fuses."""
    groups: dict[object, Layers] = collections.defaultdict(dict)
    for name, module in layers.items():
        parent, _, leaf = name.rpartition(".")
        alone = originals.is_experts(module) or leaf.isdigit() or not hasattr(model, "config")
        groups[name if alone else (parent, originals.weights_of(module)[0].shape[1])][name] = module
    return [*groups.values()]


def quantized(
    model: nn.Module,
    group: Layers,
    settings: Settings,
    largest_inputs: Mapping[nn.Module, Sequence[float]],
) -> Iterator[tuple[str, QuantizedLayer]]:
    """The replacements of these siblings. They share NVFP4's global scale, since vLLM keeps only
    one for a fusion such as q, k and v; E4M3's range makes that cost next to nothing."""
    stand_ins = {}
    for name, module in group.items():
        try:
            stand_ins[name] = StandIn.of(module, model.get_submodule(name.rpartition(".")[0]))
        except UnsupportedError as error:
            outcome.note(module, str(error))
    own = {name: originals.weights_of(group[name]) for name in stand_ins}
    shared = [*zip(*own.values(), strict=True)]  # for each product, the siblings' weights
    options = {name: value for name, value in settings.options.items() if name != "block"}
    scales: list[float | None] = []
    for name, stand_in in stand_ins.items():
        module, weights = group[name], own[name]
        with naming(name):
            scales = scales or [_global_scale(settings.format, each) for each in shared]
            inputs: Sequence[float | None] = largest_inputs.get(module) or [None] * len(weights)
            matrices = [
                _quantize(settings, *each) for each in zip(weights, scales, inputs, strict=True)
            ]
            layer = stand_in.make(module, matrices, weights[0].device, options)
        yield name, layer


@contextlib.contextmanager
def naming(layer: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{layer}: {error}") from None


def _global_scale(format: str, weights: Sequence[Tensor]) -> float | None:
    if not has_global_scale(format):
        return None
    largest = torch.stack([torch.linalg.vector_norm(w, torch.inf).float().cpu() for w in weights])
    return functions.fit_global_scale(format, largest.max().item())


def _quantize(
    settings: Settings, weight: Tensor, global_scale: float | None, largest_input: float | None
) -> Rows:
    format, acts, block = settings.format, settings.acts, settings.block
    with stream_of(weight.device):
        q = functions.quantize(weight.contiguous(), format, block=block, global_scale=global_scale)
    parts = {"codes": q.codes.cpu(), "scales": q.scales.cpu()}
    x_scale = (
        None if largest_input is None else functions.fit_global_scale(str(acts), largest_input)
    )
    for name, scale in (("global_scale", global_scale), ("x_global_scale", x_scale)):
        if scale is not None:
            parts[name] = torch.full(weight.shape[:-1], scale, dtype=torch.float32, device="cpu")
    n, k = weight.shape[-2:]
    acts_block = settings.options.get("acts_block", 0)
    scheme = Problem(weights=format, block=block, acts=acts, acts_block=acts_block, n=n, k=k)
    return Rows(scheme, parts)


def install(model: nn.Module, name: str, layer: QuantizedLayer) -> None:
    outputs = getattr(model, "get_output_embeddings", lambda: None)()
    if outputs is model.get_submodule(name):
        untie(model, f"{name}.weight")
    model.set_submodule(name, layer)


def untie(model: Any, key: str) -> None:  # noqa: ANN401
    """Else transformers, and whoever loads what it saves, would put the embedding in its place."""
    if getattr(model, "all_tied_weights_keys", {}).pop(key, None):
        for config in (model.config, model.config.get_text_config()):
            config.tie_word_embeddings = False


def largest_inputs(layers: Layers, run: Callable[[], object]) -> dict[nn.Module, list[float]]:
    """The largest magnitude that each product of each layer is given while `run` runs.

    Experts share theirs, so one that `run` never reaches still gets a scale.
    """
    largest: dict[nn.Module, list[float]] = {}

    def note(module: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        x, *routing = (*args, *kwargs.values())
        if x.numel():
            found = [x.abs().max().item()]
            if originals.is_experts(module):
                found.append(_largest_h(module, x.reshape(-1, x.shape[-1]), *routing[:1]))
            largest[module] = [*map(max, found, largest.get(module, found))]

    hooks = [m.register_forward_pre_hook(note, with_kwargs=True) for m in layers.values()]
    try:
        with torch.no_grad():
            run()
    finally:
        for hook in hooks:
            hook.remove()
    if unseen := [name for name, layer in layers.items() if layer not in largest]:
        raise InvalidArgumentError(f"calibrating never ran {unseen[0]}")
    return largest


def _largest_h(experts: nn.Module, x: Tensor, ids: Tensor | None = None) -> float:
    w13, _ = originals.weights_of(experts)
    biases = [getattr(experts, name) for name in originals.bias_names(experts)]
    largest = 0.0
    for e, weight in enumerate(w13):
        rows = x.chunk(len(w13))[e] if ids is None else x[(ids.reshape(len(x), -1) == e).any(-1)]
        if len(rows):
            sums = nn.functional.linear(
                rows.to(weight.dtype), weight, biases[0][e] if biases else None
            )
            largest = max(originals.activate(experts, sums).abs().max().item(), largest)
    return largest
