"""The float modules that our layers can replace: where their weights are, and what they compute."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from ..errors import UnsupportedError
from .modules import QuantizedLayer

_TOP_K = ("top_k", "num_experts_per_tok", "top_k_experts", "moe_topk", "moe_k")


def _is_conv1d(module: nn.Module) -> bool:
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")  # GPT-2's


def takes_routed_rows(module: nn.Module) -> bool:
    """Such experts get a copy of x each, already multiplied by the router's weights."""
    return type(module).__name__ == "Llama4TextExperts"


def weight_names(module: nn.Module) -> tuple[str, ...]:
    """One for a linear layer, two for stacked experts, and none for anything else."""
    if isinstance(module, QuantizedLayer):
        return ()
    if isinstance(module, nn.Linear) or _is_conv1d(module):
        return ("weight",)
    own = module._parameters
    names = "gate_up_proj" if "gate_up_proj" in own else "up_proj", "down_proj"
    stacked = all(name in own and getattr(getattr(module, name), "ndim", 0) == 3 for name in names)
    return names if stacked and "gate_proj" not in own else ()


def is_experts(module: nn.Module) -> bool:
    return len(weight_names(module)) == 2


def bias_names(module: nn.Module) -> tuple[str, ...]:
    names = ["bias" if name == "weight" else f"{name}_bias" for name in weight_names(module)]
    return tuple(name for name in names if getattr(module, name, None) is not None)


def oriented(module: nn.Module, weight: Tensor) -> Tensor:
    """Between the module's orientation and [..., N, K], either way."""
    transposed = getattr(module, "is_transposed", _is_conv1d(module) or takes_routed_rows(module))
    return weight.mT if transposed else weight


def weights_of(module: nn.Module) -> list[Tensor]:
    return [oriented(module, getattr(module, name).detach()) for name in weight_names(module)]


def gate_of(experts: nn.Module) -> str:
    if weight_names(experts)[0] == "up_proj":
        return "none"
    halves = getattr(experts, "is_concatenated", type(experts).__name__ != "GptOssExperts")
    return "first" if halves else "interleaved"


def activate(experts: Any, sums: Tensor) -> Tensor:  # noqa: ANN401
    """h, from the results of the first product."""
    if gate_of(experts) == "none":
        return cast(Tensor, experts.act_fn(sums))
    if hasattr(experts, "_apply_gate"):
        return cast(Tensor, experts._apply_gate(sums))
    gate, up = torch.chunk(sums, 2, -1)
    return cast(Tensor, experts.act_fn(gate) * up)


def top_k_of(experts: nn.Module, parent: nn.Module) -> int:
    """Only the parent passes the routing, and a layer refuses any other width."""
    for owner in (parent, *parent.children(), getattr(experts, "config", None)):
        for name in _TOP_K:
            if isinstance(found := getattr(owner, name, None), int):
                return found
    raise UnsupportedError("neither its router nor its config says how many experts a token takes")
