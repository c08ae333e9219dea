"""Layers shared among the ranks of a process group, for inference.

Each is made from the whole layer, which may be on the CPU, and keeps only this rank's share.
"""

import dataclasses
import math
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..errors import InvalidArgumentError, UnsupportedError
from ..problem import Problem, code_bytes
from . import ops
from .modules import Linear, MoE

Device = torch.device | str | int | None
Layer = TypeVar("Layer", Linear, MoE)


def shares(extent: int, unit: int, ranks: int) -> list[slice]:
    """Cuts between units, as evenly as can be. The last unit may be short."""
    units = -(-extent // unit)
    if units < ranks:
        raise InvalidArgumentError(f"{ranks} ranks cannot share {extent} in pieces of {unit}")
    cuts = [min(units * rank // ranks * unit, extent) for rank in range(ranks + 1)]
    return [slice(cuts[rank], cuts[rank + 1]) for rank in range(ranks)]


def _block(layer: Linear) -> int:
    problem = layer.problem.resolved()
    if problem.activation:
        raise InvalidArgumentError("a fused layer cannot be shared; fuse each rank's own shares")
    return math.lcm(problem.block, problem.acts_block or 1)


def _like(whole: Layer, problem: Problem, operands: dict[str, Tensor], device: Device) -> Layer:
    if whole._forward_pre_hooks or whole._forward_hooks or whole._modules:
        raise UnsupportedError("the layer has hooks or submodules, which a shard would lose")
    return type(whole)(problem, operands, whole.device if device is None else device, whole.dtype)


class ColumnParallelLinear(nn.Module):
    """Each rank computes some columns of y: its `share`, or with `gather` all get all.

    The shares are those that a `RowParallelLinear` of the same format takes next.
    """

    def __init__(
        self,
        whole: Linear,
        group: dist.ProcessGroup | None = None,
        device: Device = None,
        *,
        gather: bool = False,
    ) -> None:
        super().__init__()
        self.group, self.gather = group, gather
        every = shares(whole.out_features, _block(whole), dist.get_world_size(group))
        self.widths = [share.stop - share.start for share in every]
        self.share = every[dist.get_rank(group)]
        by_row = ["codes", "scales", "bias"] + ["global_scale"] * (
            whole.problem.global_scale == "column"
        )
        operands = {n: t[self.share] if n in by_row else t for n, t in whole.stored.items()}
        problem = dataclasses.replace(whole.problem, n=len(operands["codes"]))
        self.local = _like(whole, problem, operands, device)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.local(x)
        if not self.gather:
            return ops.without_gradient(y, x)  # which would lack the other ranks' shares
        y = nn.functional.pad(y, (0, max(self.widths) - y.shape[-1]))  # pieces must be equal
        pieces = [torch.empty_like(y) for _ in self.widths]
        dist.all_gather(pieces, y.detach(), self.group)
        y = torch.cat([p[..., :width] for p, width in zip(pieces, self.widths, strict=True)], -1)
        return ops.without_gradient(y, x)


class RowParallelLinear(nn.Module):
    """Each rank takes its `share` of x's columns, and all get the sum."""

    def __init__(
        self, whole: Linear, group: dist.ProcessGroup | None = None, device: Device = None
    ) -> None:
        super().__init__()
        p, rank = whole.problem.resolved(), dist.get_rank(group)
        self.group = group
        self.share = shares(p.k, _block(whole), dist.get_world_size(group))[rank]
        start, stop, format = self.share.start, self.share.stop, str(p.weights)
        operands = {n: t for n, t in whole.stored.items() if n != "bias" or rank == 0}
        operands["codes"] = operands["codes"][
            :, code_bytes(format, start) : code_bytes(format, stop)
        ]
        operands["scales"] = operands["scales"][:, start // p.block : stop // p.block]
        problem = dataclasses.replace(whole.problem, k=stop - start, bias=None if rank else p.bias)
        self.local = _like(whole, problem, operands, device)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.local(x)
        dist.all_reduce(y.detach(), group=self.group)
        return ops.without_gradient(y, x)


class ExpertParallelMoE(nn.Module):
    """Each rank holds its `share` of the experts. All take the same tokens, and get the sum."""

    expert_map: Tensor

    def __init__(
        self, whole: MoE, group: dist.ProcessGroup | None = None, device: Device = None
    ) -> None:
        super().__init__()
        experts = whole.problem.groups
        self.group = group
        self.share = shares(experts, 1, dist.get_world_size(group))[dist.get_rank(group)]
        operands = {name: tensor[self.share] for name, tensor in whole.stored.items()}
        problem = dataclasses.replace(whole.problem, groups=len(operands["codes"]))
        self.local = _like(whole, problem, operands, device)
        expert_map = torch.full((experts,), -1, dtype=torch.int32)
        expert_map[self.share] = torch.arange(problem.groups)
        self.register_buffer("expert_map", expert_map.to(self.local.device), persistent=False)

    def forward(self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        y: Tensor = self.local(x, topk_ids, topk_weights, self.expert_map)
        dist.all_reduce(y.detach(), group=self.group)
        return ops.without_gradient(y, x, topk_weights)
