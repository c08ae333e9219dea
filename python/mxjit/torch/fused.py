"""A dense layer with its activation in the same kernel."""

import dataclasses

import torch
from torch import Tensor

from ..errors import InvalidArgumentError
from .modules import DenseLayer, Linear


class FusedLinear(DenseLayer):
    """activation(gate, up), from weights [2N, K]; with `gate="none"`, from weights [N, K].

    Its `from_*` methods need an `activation`: a name, or an expression in `gate` and `up`.
    """

    ACTIVATES = True

    @classmethod
    def from_layers(
        cls, gate: Linear, up: Linear | None = None, activation: str = "silu"
    ) -> "FusedLinear":
        """Fuses an MLP's quantized projections, with their codes and scales as they are."""
        if not isinstance(gate, Linear) or not isinstance(up, Linear | None):
            raise InvalidArgumentError("the layers to fuse must be mxjit's Linear")
        problem = dataclasses.replace(gate.problem, activation=activation, gate="none")
        operands = gate.stored
        if up is not None:
            _check_alike(gate, up)
            kind = "half" if problem.global_scale == "tensor" else problem.global_scale
            problem = dataclasses.replace(problem, gate="first", global_scale=kind)
            operands = {name: _join(name, operands[name], t) for name, t in up.stored.items()}
        return cls(problem, operands, gate.device, gate.dtype)


def _check_alike(gate: Linear, up: Linear) -> None:
    ours, theirs = (vars(layer.problem.resolved()) for layer in (gate, up))
    for name, value in ours.items():
        if value != theirs[name]:
            raise InvalidArgumentError(f"the gate has {name} = {value}, and up has {theirs[name]}")


def _join(name: str, gate: Tensor, up: Tensor) -> Tensor:
    if name != "x_global_scale":
        return torch.cat([gate, up])
    if not torch.equal(gate, up):
        raise InvalidArgumentError("the gate and up round x with different global scales")
    return gate
