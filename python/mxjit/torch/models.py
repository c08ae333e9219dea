"""Whole models: quantizing one, and loading one that is quantized."""

import fnmatch
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..checkpoint import Checkpoint, Stored
from ..device import FilePath
from ..errors import BadFileError, Error, InvalidArgumentError, UnsupportedError
from ..functions import fit_global_scale
from ..problem import Problem, has_global_scale
from .modules import Linear, MoE, QuantizedLayer
from .tensors import DTYPES, from_stored

Model = TypeVar("Model", bound=nn.Module)

SKIPPED = ("*lm_head", "*.gate", "*.router", "*.shared_expert_gate")
"""The output layer and routers, which the quantizing tools leave alone too."""

_ACTIVATIONS = {  # by the names of their classes
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLUSquaredActivation": "relu2",
}


def problems(model: nn.Module) -> list[Problem]:
    """The distinct problems of its quantized layers, for `mxjit.tune` and `mxjit.pack`."""
    return [*dict.fromkeys(m.problem for m in model.modules() if isinstance(m, QuantizedLayer))]


def _is_experts(module: nn.Module) -> bool:
    return all(hasattr(module, name) for name in ("is_concatenated", "is_transposed", "down_proj"))


def _linear_weight(module: nn.Module) -> Tensor | None:
    """Subclasses of nn.Linear do more than multiply, or have their weight read by others."""
    if type(module) is nn.Linear:
        return module.weight
    is_conv1d = type(module).__name__ == "Conv1D" and hasattr(module, "nf")  # GPT-2's
    return module.get_parameter("weight").T if is_conv1d else None


def _describe_experts(experts: Any) -> dict[str, Any]:  # noqa: ANN401
    config, kind = experts.config, type(experts).__name__
    gate = "none" if not experts.has_gate else "first" if experts.is_concatenated else "interleaved"
    found = {"top_k": getattr(config, "num_experts_per_tok", 0), "gate": gate}
    if kind == "GptOssExperts":
        return {**found, "activation": "swigluoai", "swiglu_limit": experts.limit}
    named = type(getattr(experts, "act_fn", None)).__name__
    if experts._apply_gate.__name__ != "_default_apply_gate" or named not in _ACTIVATIONS:
        raise UnsupportedError(f"mxjit does not know the activation of {kind}")
    return {**found, "activation": _ACTIVATIONS[named]}


def _quantize_experts(experts: Any, format: str, **options: Any) -> MoE:  # noqa: ANN401
    first = "gate_up_proj" if experts.has_gate else "up_proj"
    w13, w2 = (
        w.mT if experts.is_transposed else w for w in (getattr(experts, first), experts.down_proj)
    )
    if experts.has_bias:
        options.update(bias=getattr(experts, f"{first}_bias"), w2_bias=experts.down_proj_bias)
    return MoE.from_float(w13, w2, format=format, **_describe_experts(experts), **options)


def _largest_inputs(layers: dict[str, nn.Module], run: Callable[[], object]) -> dict[str, float]:
    largest: dict[nn.Module, float] = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].numel():
            largest[module] = max(inputs[0].abs().max().item(), largest.get(module, 0))

    hooks = [layer.register_forward_pre_hook(note) for layer in layers.values()]
    try:
        with torch.no_grad():
            run()
    finally:
        for hook in hooks:
            hook.remove()
    if unseen := [name for name, layer in layers.items() if layer not in largest]:
        raise InvalidArgumentError(f"calibrating never ran {unseen[0]}")
    return {name: largest[layer] for name, layer in layers.items()}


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

    NVFP4 activations need `calibrate`, which runs the model on typical input. `options` are fields
    of `Problem`. If a layer is refused, the error names it and the model stays as it was.
    """
    patterns = [skip] if isinstance(skip, str) else skip
    layers = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if name
        and (_is_experts(module) or _linear_weight(module) is not None)
        and not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
    }
    if not layers:
        raise InvalidArgumentError("the model has no layer to quantize")
    scales = {}
    if acts and has_global_scale(acts):
        if not calibrate:
            raise InvalidArgumentError(f"{acts} activations need `calibrate`")
        if any(map(_is_experts, layers.values())):
            raise UnsupportedError(f"experts cannot be calibrated for {acts} activations")
        largest = _largest_inputs(layers, lambda: calibrate(model))
        scales = {name: fit_global_scale(acts, value) for name, value in largest.items()}

    made: dict[nn.Module, nn.Module] = {}
    for name, layer in layers.items():
        try:
            if "weight" in vars(layer) and layer._forward_pre_hooks:  # so it may be out of date
                raise UnsupportedError("a hook computes its weight; remove that, or skip the layer")
            if (weight := _linear_weight(layer)) is None:
                made[layer] = _quantize_experts(layer, format, acts=acts, **options)
            else:
                bias = getattr(layer, "bias", None)
                own: dict[str, Any] = {"acts": acts, "x_global_scale": scales.get(name)}
                made[layer] = Linear.from_float(weight, format, bias=bias, **own, **options)
        except Error as error:
            raise type(error)(f"{name}: {error}") from None
    for name, layer in layers.items():
        model.set_submodule(name, made[layer].train(layer.training))
    return model


# Where transformers has renamed a module since checkpoints were written: theirs, and the stored.
_RENAMED = (".mlp.", ".block_sparse_moe.")


def load_model(
    folder: FilePath,
    device: torch.device | str = "cpu",
    *,
    dtype: torch.dtype | None = None,
    weight_only: bool = False,
    share_x_scale: bool = False,
    **options: Any,  # noqa: ANN401
) -> Any:  # noqa: ANN401
    """The transformers causal language model in a folder of any kind in docs/checkpoints.md.

    `options` are fields of `Problem`, for every quantized layer.
    """
    import transformers
    from transformers.initialization import no_init_weights

    checkpoint = Checkpoint(folder, weight_only=weight_only, share_x_scale=share_x_scale)
    config = transformers.AutoConfig.from_pretrained(folder)
    vars(config).pop("quantization_config", None)
    dtype = dtype or (torch.float16 if config.dtype == torch.float16 else torch.bfloat16)
    with no_init_weights():  # so the layers that we replace never take memory
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.tie_weights()

    refusals: dict[str, Error] = {}
    modules = dict(model.named_modules())
    for stored_name in checkpoint.layers():
        name = stored_name if stored_name in modules else stored_name.replace(*_RENAMED[::-1])
        try:
            problem = checkpoint.problem(stored_name)
        except UnsupportedError as error:
            refusals[name] = error  # which is right if the layer is plain
            continue
        if name not in modules:
            raise UnsupportedError(f"{type(model).__name__} has no module {stored_name}")
        kind = MoE if problem.op == "moe" else Linear
        layer = kind.from_checkpoint(checkpoint, stored_name, device, dtype, **options)
        model.set_submodule(name, layer)

    _load_plain_tensors(model, checkpoint, refusals)
    if (Path(folder) / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model.to(device).eval()


def _load_plain_tensors(
    model: nn.Module, checkpoint: Checkpoint, refusals: dict[str, Error]
) -> None:
    persistent = model.state_dict(keep_vars=True).keys()
    buffers = [(name, buffer) for name, buffer in model.named_buffers() if name in persistent]
    for name, tensor in (*model.named_parameters(), *buffers):
        refusal = refusals.get(name.rpartition(".")[0])
        try:
            stored = _find(checkpoint, name)
        except Error as error:
            raise refusal or error from None
        plain = stored.dtype in DTYPES and stored.dtype != "u8"
        if not plain or stored.shape != tensor.shape:
            raise refusal or BadFileError(
                f"{name} is {stored.dtype} {list(stored.shape)}, "
                f"but the model needs {tensor.dtype} {list(tensor.shape)}"
            )
        tensor.detach().copy_(from_stored(stored))


def _find(checkpoint: Checkpoint, name: str) -> Stored:
    try:
        return checkpoint.tensor(name)
    except Error as error:
        try:
            return checkpoint.tensor(name.replace(*_RENAMED))
        except Error:
            raise error from None
