"""A layer's weights, in one buffer.

vLLM loads codes and scales into parameters that are views of that buffer, and they are then
repacked where they lie. So nothing is left over, and a reload keeps the addresses in CUDA graphs.
"""

import torch
from mxjit import BadFileError, Problem, UnsupportedError
from mxjit.problem import MATRICES
from mxjit.torch import ops
from mxjit.torch.tensors import plan_for
from torch import Tensor
from torch.nn import Module, Parameter

from .problems import Scheme

_E4M3_NAN = 0x7F


def keep(layer: Module, name: str, values: Tensor) -> None:
    """As a parameter, which after a reload is where it was."""
    if hasattr(layer, name):
        layer.get_parameter(name).data.copy_(values)
    else:
        layer.register_parameter(name, Parameter(values.contiguous(), requires_grad=False))


def settle(packed: Tensor) -> None:
    """Launches take the weights for constant, so all writes must have ended."""
    if packed.is_cuda:
        torch.cuda.current_stream(packed.device).synchronize()


class Weights:
    """Holds no tensor: vLLM's sleep, reload and LoRA know only those of the layer."""

    def __init__(self, problem: Problem, scheme: Scheme, device: torch.device) -> None:
        """Plans, and so may compile. Raises UnsupportedError if mxjit cannot serve the problem."""
        self.problem, self.scheme = problem, scheme
        self.packed_bytes = plan_for(problem, device).packed_bytes
        self.json, self.layout = problem.to_json(), 0
        self.shapes = {name: shape for name, (_, shape) in problem.operands().items()}
        self.sources = {name: self._source(name) for name in self.shapes}
        self.packed = self.sources["codes"]
        self.terms, self.bias_at = list(problem.terms()), None
        if problem.op == "gemm" and problem.bias:  # it comes with each call
            self.bias_at = self.terms.index("bias")
            self.terms.remove("bias")

    def _source(self, operand: str) -> str:
        """The name of the parameter that vLLM loads an operand into."""
        part = operand.removeprefix("w2_")
        prefix = "w2_" if part != operand else "w13_" if self.problem.op == "moe" else ""
        return prefix + getattr(self.scheme, part, "weight_scale" if part == "scales" else part)

    def _matrices(self, layer: Module) -> dict[str, Parameter]:
        return {n: layer.get_parameter(self.sources[n]) for n in MATRICES if n in self.shapes}

    def house(self, layer: Module) -> None:
        """Moves a new layer's codes and scales into one buffer, with room for the packed form."""
        matrices = self._matrices(layer)
        for name, matrix in matrices.items():
            if matrix.shape != self.shapes[name] or matrix.element_size() != 1:
                raise UnsupportedError(f"{self.sources[name]} is not in the format's usual blocks")
        size = max(self.packed_bytes, sum(map(Tensor.numel, matrices.values())))
        buffer, start = matrices["codes"].data.new_empty(size, dtype=torch.uint8), 0
        for matrix in matrices.values():
            place = buffer[start : start + matrix.numel()].view(matrix.dtype).view(matrix.shape)
            matrix.data = place.copy_(matrix.data)
            start += matrix.numel()

    def global_scales(self, layer: Module) -> list[Parameter]:
        """They must be zero before loading, so that one that the checkpoint lacks is noticed."""
        names = (self.sources[term] for term in self.terms if term.endswith("global_scale"))
        return [layer.get_parameter(name) for name in names]

    def repack(self, layer: Module) -> None:
        """Afterwards the parameter of the codes is the whole buffer, and the others are empty.

        Code that reads them as matrices then fails, rather than computing with packed bytes.
        """
        matrices = self._matrices(layer)
        stored = {name: matrix.data.view(torch.uint8) for name, matrix in matrices.items()}
        for name in ("scales", "w2_scales") if self.problem.weights == "nvfp4" else ():
            if name in stored and (stored[name] & _E4M3_NAN == _E4M3_NAN).any():
                raise BadFileError(f"{self.sources[name]} was not loaded, or holds a NaN")
        packed, self.layout = ops.repack(self.problem, stored)
        storage = stored["codes"].untyped_storage()
        if all(matrix.untyped_storage() is storage for matrix in stored.values()):
            home = packed.new_empty(0).set_(storage)
            packed = home[: self.packed_bytes].copy_(packed)
        for name, matrix in matrices.items():
            at = stored[name].storage_offset()  # from which vLLM makes the view again
            matrix.data = packed if name == "codes" else packed.as_strided((0,), (1,), at)
        for term in self.terms:
            keep(layer, f"mxjit_{term}", self._term(layer, term))
        settle(packed)

    def _term(self, layer: Module, term: str) -> Tensor:
        values, shape = layer.get_parameter(self.sources[term]).data.float(), self.shapes[term]
        if term.endswith("bias"):
            return values
        rows = self.problem.groups or 1
        scales = self._multipliers(values.reshape(rows, -1), self.sources[term])
        if "x_" in term:  # a fusion's members share one x, so none of them may saturate
            return scales.amax(1)
        if self.problem.global_scale == "column":
            widths = torch.tensor(layer.logical_widths, device=scales.device)
            return scales[0].repeat_interleave(widths)
        return scales.reshape(shape)

    def _multipliers(self, scales: Tensor, name: str) -> Tensor:
        """Each row has a fusion's members."""
        if self.problem.op == "moe" and not scales[:, 1:].any():  # gate and up were stored as one
            scales = scales[:, :1].expand_as(scales)
        scales = scales.reciprocal() if self.scheme.divides else scales
        if not (scales.isfinite() & (scales != 0)).all():
            raise BadFileError(f"{name} was not loaded, or is zero or not finite")
        return scales

    def _terms(self, layer: Module) -> list[Tensor]:
        return [getattr(layer, f"mxjit_{term}") for term in self.terms]

    def gemm(self, layer: Module, x: Tensor, bias: Tensor | None) -> Tensor:
        terms, has_bias = self._terms(layer), self.bias_at is not None
        if self.bias_at is not None:  # vLLM withholds it where the caller or another rank adds it
            added = x.new_zeros(self.shapes["bias"]) if bias is None else bias
            terms.insert(self.bias_at, added.float())
        packed = getattr(layer, self.packed)
        y: Tensor = torch.ops.mxjit.gemm(x, self.json, packed, self.layout, terms, not has_bias)
        return y if has_bias or bias is None else y + bias

    def moe(self, layer: Module, x: Tensor, out: Tensor, *routing: Tensor | None) -> None:
        """`routing` is the ids, their weights and the map of experts."""
        held = self.json, getattr(layer, self.packed), self.layout, self._terms(layer)
        torch.ops.mxjit.moe.out(x, *held, *routing, True, out=out)
