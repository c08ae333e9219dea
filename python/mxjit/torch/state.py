"""A layer's operands under the names that checkpoints give them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..problem import Problem, code_bytes, has_global_scale
from .weights import CODE_TYPES

# Quark's names and ModelOpt's, which agree wherever both have one.
_NAMES = {
    "codes": "weight",
    "scales": "weight_scale",
    "bias": "bias",
    "global_scale": "weight_scale_2",
    "x_global_scale": "input_scale",
}
_PROJECTIONS = {
    "first": ["gate_proj", "up_proj"],
    "second": ["up_proj", "gate_proj"],
    "interleaved": ["gate_up_proj"],
    "none": ["up_proj"],
}


FORMAT = "weight_format"
"""Only MXFP6 has this entry, since nothing else tells the bytes of E2M3 from those of E3M2."""


def copies(p: Problem, operands: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A layer's state dict. A write to a view would reach copies of the layer, but no kernel."""
    found = {name: tensor.clone() for name, tensor in checkpoint_views(p, operands).items()}
    if p.weights not in CODE_TYPES:
        found[FORMAT] = torch.tensor([*str(p.weights).encode()], dtype=torch.uint8)
    return found


def other_format(p: Problem, prefix: str, state: Mapping[str, Tensor]) -> list[str]:
    """The reason to refuse a state dict whose bytes fit the layer, but mean other numbers."""
    theirs = p.weights
    if prefix + FORMAT in state:
        theirs = bytes(state[prefix + FORMAT].tolist()).decode(errors="replace")
    elif has_global_scale(p.weights) and not any(key.endswith("_scale_2") for key in state):
        scales = (tensor for key, tensor in state.items() if key.endswith("weight_scale"))
        theirs = "an MX format" if any(s.dtype == torch.uint8 for s in scales) else theirs
    same = theirs == p.weights
    return [] if same else [f"{prefix}weight is in {theirs}, but the layer is in {p.weights}"]


def checkpoint_views(p: Problem, operands: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Writing to them writes the operands."""
    if p.op != "moe":
        return _matrix(p, "", operands)
    w13 = {name: t for name, t in operands.items() if not name.startswith("w2_")}
    w2 = {name.removeprefix("w2_"): t for name, t in operands.items() if name not in w13}
    if (p.gate, p.weights, p.global_scale, p.acts) == ("interleaved", "mxfp4", None, None):
        return _stacked("gate_up_proj", w13) | _stacked("down_proj", w2)
    found = {}
    for expert in range(p.groups):
        for names, parts in ((_PROJECTIONS[p.gate], w13), (["down_proj"], w2)):
            for i, name in enumerate(names):
                own = {part: _member(t[expert], i, len(names)) for part, t in parts.items()}
                found.update(_matrix(p, f"{expert}.{name}.", own))
    return found


def _matrix(p: Problem, stem: str, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
    dtypes = {
        "codes": code_type(str(p.weights)),
        "scales": torch.float8_e4m3fn if has_global_scale(p.weights) else None,
    }
    found = {}
    for name, tensor in parts.items():
        single = name.endswith("global_scale") and tensor.numel() == 1
        tensor = tensor.view(dtypes.get(name) or tensor.dtype)
        found[stem + _NAMES[name]] = tensor.view(()) if single else tensor
    return found


def code_type(format: str) -> torch.dtype:
    """As checkpoints hold them."""
    return CODE_TYPES[format] if code_bytes(format, 8) == 8 else torch.uint8


def _member(tensor: Tensor, index: int, count: int) -> Tensor:
    """Gate and up each have half of an expert's rows, and share its single numbers."""
    return tensor.chunk(count)[index] if tensor.dim() else tensor


def _stacked(stem: str, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As in gpt-oss."""
    found = {f"{stem}_{name}": tensor for name, tensor in parts.items() if name != "codes"}
    return {f"{stem}_blocks": parts["codes"].view(*parts["scales"].shape, -1), **found}


def load(views: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> list[str]:
    """Copies each given tensor into its view; or else copies none, and gives the reasons."""
    reasons = []
    first_at: dict[int, str] = {}
    for key, source in given.items():
        to = views[key]
        twin = first_at.setdefault(to.data_ptr(), key)
        if not _fits(to, source):
            reasons.append(
                f"{key} is {source.dtype} {list(source.shape)}, "
                f"but must be {to.dtype} {list(to.shape)}"
            )
        elif twin != key and not torch.equal(source, given[twin]):
            reasons.append(f"{key} differs from {twin}, and the layer holds one number for both")
    for key, source in () if reasons else given.items():
        to = views[key]
        to.copy_((source.view(to.dtype) if to.element_size() == 1 else source.detach()).view_as(to))
    return reasons


def _fits(to: Tensor, source: Tensor) -> bool:
    if to.element_size() == 1:
        return source.shape == to.shape and source.dtype in (to.dtype, torch.uint8)
    return source.is_floating_point() and source.squeeze().shape == to.squeeze().shape
