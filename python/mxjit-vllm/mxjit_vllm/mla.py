"""The two products by which latent attention decodes, with their weights rounded to FP4."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from mxjit import Problem
from mxjit.functions import fit_global_scale
from mxjit.torch import ops
from mxjit.torch.tensors import plan_for
from torch import Tensor
from torch.nn import Module

from .weights import keep, settle


class Absorbed:
    """Stands for weights of [heads, K, N] in `torch.bmm`, so attention's own code runs as it is.

    Any other use fails, since it is no tensor. The packed weights are parameters of the layer.
    """

    def __init__(self, layer: Module, name: str, problem: Problem, device: torch.device) -> None:
        """Plans, and so may compile. Raises UnsupportedError if mxjit cannot serve the problem."""
        plan_for(problem, device)
        self.layer: Any = weakref.proxy(layer)
        self.problem = problem
        self.json, self.layout = problem.to_json(), 0
        self.shape = problem.groups, problem.k, problem.n
        self.packed = f"mxjit_{name}"
        self.terms = [f"{self.packed}_{term}" for term in problem.terms()]

    def load(self, weights: Tensor) -> None:
        p = self.problem
        rows, scale = weights.mT.reshape(-1, p.k).contiguous(), None
        if p.global_scale:
            fitted = fit_global_scale(str(p.weights), float(rows.abs().max()))
            scale = rows.new_full((1,), fitted, dtype=torch.float32)
            keep(self.layer, self.terms[0], scale)
        parts = ops.quantize(rows, str(p.weights), global_scale=scale)
        codes, scales = (part.view(p.groups, p.n, -1) for part in parts)
        packed, self.layout = ops.repack(p, {"codes": codes, "scales": scales})
        keep(self.layer, self.packed, packed)
        settle(packed)

    def multiply(self, x: Tensor, out: Tensor) -> Tensor:
        packed, *terms = (getattr(self.layer, name) for name in (self.packed, *self.terms))
        torch.ops.mxjit.bmm.out(x, self.json, packed, self.layout, terms, True, out=out)
        return out

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        _types: object,
        args: tuple[Any, ...],
        kwargs: dict[str, Tensor] | None = None,
    ) -> object:
        if function is torch.bmm and isinstance(args[-1], cls) and kwargs and "out" in kwargs:
            return args[1].multiply(args[0], kwargs["out"])
        return NotImplemented
