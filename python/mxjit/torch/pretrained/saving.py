"""A model's tensors and quantization config, as other tools and engines load them."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, revert_weight_conversion
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from ...errors import UnsupportedError
from .. import originals, outcome
from ..modules import Linear, MoE, QuantizedLayer
from ..rows import Rows, gather, is_intact, matrices_in, numbered
from . import writers
from .transforms import InputScale, Rotation

# A family's renamings apply to the path of its experts, but must not catch these names.
_MASKS = {"gate_proj": "<1>", "down_proj": "<2>", "up_proj": "<3>"}


def standard_checkpoint(
    model: Any,  # noqa: ANN401
    transform_config: Mapping[str, Any] | None,
) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    """The tensors by their stored names, and the config, which is None if no layer is ours."""
    modules = dict(model.named_modules(remove_duplicate=False))
    layers = {name: m for name, m in modules.items() if isinstance(m, QuantizedLayer)}
    left = outcome.summary(model).left
    for name, module in modules.items():
        if isinstance(module, InputScale) or outcome.FOLDED in left.get(name, ""):
            raise UnsupportedError(f"no standard checkpoint holds the transform of {name}")
        if name in layers and not isinstance(module, Linear | MoE):
            raise UnsupportedError(
                f"no standard checkpoint holds {name}, a {type(module).__name__}"
            )
    state = revert_weight_conversion(model, _plain_state(model, modules))
    matrices = _matrices(model, layers)
    if both := matrices.keys() & {key.removesuffix(".weight") for key in state}:
        raise UnsupportedError(f"{min(both)} is stored as one matrix, but only a part is quantized")
    if not matrices and not transform_config:
        return state, None

    # transformers matches these against its modules, and engines against the stored names.
    plain = [key[:-7] for key, t in state.items() if key.endswith(".weight") and t.dim() == 2]
    stacks = [rf"re:{re.escape(name)}\..*" for name in left if originals.is_experts(modules[name])]
    ignored = sorted({*plain, *left, *stacks})
    schemes = collections.defaultdict(list)
    for stem, rows in matrices.items():
        schemes[rows.scheme].append(stem)
    for name, layer in layers.items():
        schemes[Rows(layer.problem, {}).scheme].append(name)
    writer = writers.writer_for(schemes, transform_config)
    for stem, rows in matrices.items():
        state.update({f"{stem}.{end}": t for end, t in writer.tensors(stem, rows).items()})
    return state, writer.config({s: sorted({*names}) for s, names in schemes.items()}, ignored)


def _plain_state(model: Any, modules: Mapping[str, Any]) -> dict[str, Tensor]:  # noqa: ANN401
    state, rotations = {}, set()
    for key, tensor in model.state_dict().items():
        owner = key.rpartition(".")[0]
        while owner not in modules:  # an expert's keys are deeper than its layer
            owner = owner.rpartition(".")[0]
        if tensor.is_meta:
            raise UnsupportedError(f"{key} is offloaded, so the model cannot be saved")
        if isinstance(modules[owner], Rotation):  # layers share them, and one copy is stored
            if tensor.data_ptr() not in rotations:
                state[key] = tensor.clone()
            rotations.add(tensor.data_ptr())
        elif not isinstance(modules[owner], QuantizedLayer):
            state[key] = tensor
        elif key == f"{owner}.bias":
            state[key] = tensor.to(modules[owner].dtype)
    for key in model._keys_to_ignore_on_save or ():
        state.pop(key, None)
    untied: dict[str, Tensor] = remove_tied_weights_from_state_dict(state, model)
    return untied


def _matrices(model: Any, layers: Mapping[str, QuantizedLayer]) -> dict[str, Rows]:  # noqa: ANN401
    """By their stored names, with each expert apart."""
    flat: list[Rows] = []
    stand_ins = {}
    splitters = _splitters(model)
    for name, layer in layers.items():
        operands, p = layer.stored, layer.problem
        if isinstance(layer, MoE):
            operands.update({n: t.to(layer.dtype) for n, t in operands.items() if "bias" in n})
            products = {"": "up_proj" if p.gate == "none" else "gate_up_proj", "w2_": "down_proj"}
        else:
            operands.pop("bias", None)  # it is saved as any float is
            products = {"": "weight"}
        for prefix, leaf in products.items():
            rows, key = Rows.of(p, operands, prefix), f"{name}.{leaf}"
            stand_in = numbered(len(flat), *rows.shape[:-1])
            flat.append(rows.flat())
            if leaf == "weight" or any(each.rename_source_key(key)[1] for each in splitters):
                stand_ins[key] = stand_in
            else:
                stand_ins.update(_apart(name, leaf, p.gate, stand_in))
    stored = revert_weight_conversion(model, dict(stand_ins))
    # Where a family stores a matrix in a form that codes cannot take, it keeps its module's name.
    for key in [k for k, each in stored.items() if not (k.endswith(".weight") and is_intact(each))]:
        lost = matrices_in(stored.pop(key))
        stored.update({k: each for k, each in stand_ins.items() if matrices_in(each) <= lost})
    return {_stem(key): gather(flat, each) for key, each in stored.items()}


def _stem(key: str) -> str:
    for member, mask in _MASKS.items():
        key = key.replace(mask, member)
    return key.removesuffix(".weight")


def _splitters(model: Any) -> Sequence[Any]:  # noqa: ANN401
    """The conversions by which transformers itself stores each expert apart."""
    own = model._weight_conversions
    return [
        c.reverse_transform()
        for c in (get_model_conversion_mapping(model, add_legacy=False) if own is None else own)
        if isinstance(c, WeightConverter) and "*" in c.source_patterns[0]
    ]


def _apart(name: str, leaf: str, gate: str, stack: Tensor) -> dict[str, Tensor]:
    """Under the names that llmcompressor gives them."""
    members = {leaf: stack}
    if leaf == "gate_up_proj":
        halves = (
            (stack[:, ::2], stack[:, 1::2]) if gate == "interleaved" else torch.chunk(stack, 2, 1)
        )
        order = ("up_proj", "gate_proj") if gate == "second" else ("gate_proj", "up_proj")
        members = dict(zip(order, halves, strict=True))
    return {
        f"{name}.{e}.{_MASKS[member]}.weight": matrix
        for member, matrices in members.items()
        for e, matrix in enumerate(matrices)
    }
