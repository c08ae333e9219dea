"""Quantized matrices as rows that can be regrouped, as loading and saving a model must."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..errors import UnsupportedError
from ..problem import Problem
from . import weights

_SCHEME = ("weights", "block", "acts", "acts_block", "scale_rule")


@dataclasses.dataclass
class Rows:
    """Codes and scales [..., N, bytes], and any of a layer's terms with a number for each row."""

    problem: Problem
    parts: dict[str, Tensor]

    @staticmethod
    def of(problem: Problem, operands: Mapping[str, Tensor], prefix: str = "") -> "Rows":
        """One product of a layer: with the prefix "w2_", the experts' second."""
        parts = {name: operands[prefix + name] for name in ("codes", "scales")}
        *stack, count, _ = parts["codes"].shape
        for name in ("global_scale", "x_global_scale", "bias"):
            if (term := operands.get(prefix + name)) is not None:
                term = term.reshape(*(stack if problem.op == "moe" else [1] * len(stack)), -1)
                if (name, problem.global_scale, problem.gate) == ("global_scale", "half", "second"):
                    term = term.flip(-1)  # the gate's comes first, wherever its rows are
                each = count // term.shape[-1]
                alternates = problem.gate == "interleaved"
                term = term.tile(each) if alternates else term.repeat_interleave(each, -1)
                parts[name] = term.expand(*stack, count)
        return Rows(problem, parts)

    @property
    def scheme(self) -> Problem:
        """The fields that say how the weights and x are quantized."""
        p = self.problem.resolved()
        return Problem(**{name: getattr(p, name) for name in _SCHEME})

    @property
    def shape(self) -> tuple[int, ...]:
        *rows, blocks = self.parts["scales"].shape
        return *rows, blocks * self.problem.resolved().block

    def __getitem__(self, index: Tensor | tuple[slice, Tensor]) -> "Rows":
        return Rows(self.problem, {name: part[index] for name, part in self.parts.items()})

    def flat(self) -> "Rows":
        last = len(self.shape) - 2
        return Rows(
            self.problem, {name: part.flatten(0, last) for name, part in self.parts.items()}
        )

    def dequantize(self) -> Tensor:
        parts, format = self.parts, str(self.problem.weights)
        return weights.dequantize(
            format, parts["codes"], parts["scales"], parts.get("global_scale")
        )


# To learn what a rearrangement does to rows, we give it a stand-in for each matrix, with two
# columns: each row's number, and its complement. What moves columns or changes values spoils them.


def numbered(matrix: int, *shape: int) -> Tensor:
    numbers = torch.arange(torch.Size(shape).numel(), device="cpu").view(shape) + (matrix << 32)
    return torch.stack([numbers, ~numbers], -1)


def is_intact(stand_in: Tensor) -> bool:
    fits = stand_in.dtype == torch.int64 and stand_in.shape[-1] == 2
    return fits and torch.equal(stand_in[..., 1], ~stand_in[..., 0])


def matrices_in(stand_in: Tensor) -> set[int]:
    return set((stand_in[stand_in >= 0] >> 32).tolist())


def gather(matrices: Sequence[Rows], stand_in: Tensor) -> Rows:
    """The rows of these flat matrices that a rearranged stand-in names."""
    if not is_intact(stand_in):
        raise UnsupportedError("it is stored with its blocks along another axis")
    numbers = stand_in[..., 0]
    used, which = (numbers >> 32).unique(return_inverse=True)
    first, *others = chosen = [matrices[i] for i in used.tolist()]
    kinds = {(rows.scheme, *sorted(rows.parts)) for rows in chosen}
    if len(kinds) > 1:
        raise UnsupportedError("its matrices are in several schemes")
    parts = {
        name: torch.cat([rows.parts[name] for rows in chosen]) if others else part
        for name, part in first.parts.items()
    }
    starts = torch.tensor(
        [0, *itertools.accumulate(rows.shape[0] for rows in chosen)], device="cpu"
    )
    return Rows(first.problem, parts)[starts[which] + (numbers & 0xFFFFFFFF)]
