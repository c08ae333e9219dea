"""What a checkpoint does to values at run time: compressed-tensors' rotations (QuIP, SpinQuant),
and AWQ's scale on a layer's input."""

import dataclasses
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import BadFileError, UnsupportedError
from .files import Files

_HADAMARDS = ("hadamard", "random-hadamard")


class Rotation(nn.Module):
    """Multiplies each run of columns by one matrix. Its buffers are those of the checkpoint."""

    weight: Tensor
    perm: Tensor | None

    def __init__(self, weight: Tensor, perm: Tensor | None, hadamard: bool, inverse: bool) -> None:
        super().__init__()
        self.register_buffer("weight", weight.to(torch.float32 if hadamard else None, copy=True))
        self.register_buffer("perm", perm)
        self.transposes, self.factor = hadamard and inverse, len(weight) ** -0.5 if hadamard else 1

    def matrix(self) -> Tensor:
        matrix = self.weight if self.perm is None else self.weight[self.perm][:, self.perm]
        return matrix.T if self.transposes else matrix

    def forward(self, x: Tensor, transposed: bool = False) -> Tensor:
        matrix = self.matrix().T if transposed else self.matrix()
        with torch.autocast(x.device.type, enabled=False):
            y: Tensor = x.unflatten(-1, (-1, len(matrix))).to(matrix.dtype) @ matrix * self.factor
        return y.flatten(-2).to(x.dtype)


class InputScale(nn.Module):
    scale: Tensor

    def __init__(self, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale.flatten().clone())

    def forward(self, x: Tensor, transposed: bool = False) -> Tensor:
        return (x * self.scale).to(x.dtype)


@dataclasses.dataclass(frozen=True)
class Step:
    name: str
    on_input: bool
    module: nn.Module

    def hook(self, layer: nn.Module, device: torch.device) -> None:
        layer.add_module(self.name, self.module.to(device))
        if self.on_input:
            layer.register_forward_pre_hook(functools.partial(_before, self.name), prepend=True)
        else:
            layer.register_forward_hook(functools.partial(_after, self.name))

    def fold(self, weight: Tensor) -> Tensor:
        """The weight [N, K] that does this step too."""
        folded: Tensor = self.module(weight, True) if self.on_input else self.module(weight.T).T
        return folded


def _before(name: str, layer: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return getattr(layer, name)(args[0]), *args[1:]


def _after(name: str, layer: nn.Module, args: object, y: Tensor) -> object:
    return getattr(layer, name)(y)


def _matches(
    patterns: Collection[str] | str, names: Collection[str], kinds: Collection[str]
) -> bool:
    return any(
        any(re.match(p[3:], name) for name in names) if p[:3] == "re:" else p in (*names, *kinds)
        for p in ([patterns] if isinstance(patterns, str) else patterns)
    )


class Transforms:
    def __init__(self, files: Files) -> None:
        self._files = files
        stated = files.config.get("transform_config") or {}
        self._uses = [*_run_time_uses(stated.get("config_groups") or {})]
        self.config: dict[str, Any] | None = stated if self._uses else None
        self._unmatched = set(range(len(self._uses)))
        self._rotation = functools.cache(self._make_rotation)

    def rotations(self, names: Collection[str], kinds: Collection[str]) -> list[int]:
        """Those that apply to a module with these names and classes, from the innermost out."""
        found = [
            i
            for i, (_, _, use) in enumerate(self._uses)
            if _matches(use["targets"], names, kinds)
            and not _matches(use.get("ignore") or (), names, kinds)
        ]
        self._unmatched -= set(found)
        return found

    def steps(
        self, stem: str, rotations: Collection[int], shape: Sequence[int], device: torch.device
    ) -> list[Step]:
        """For the stored matrix `stem`, which is [N, K]."""
        steps = []
        if (key := f"{stem}.pre_quant_scale") in self._files:
            steps.append(Step("pre_quant", True, InputScale(self._files.tensor(key))))
        for i in rotations:
            group, scheme, use = self._uses[i]
            name, on_input = f"{group}_{use['location']}", use["location"] == "input"
            size = scheme.get("head_dim") or shape[1 if on_input else 0]
            own = f"{stem}.{name}" if f"{stem}.{name}.weight" in self._files else None
            steps.append(Step(name, on_input, self._rotation(i, size, own, device)))
        return steps

    def check_all_matched(self) -> None:
        if self._unmatched:
            group, _, use = self._uses[min(self._unmatched)]
            raise UnsupportedError(f"the transform '{group}' finds no layer {use['targets']}")

    def _make_rotation(self, i: int, size: int, own: str | None, device: torch.device) -> Rotation:
        """Layers share a matrix, which the checkpoint then holds under one of their names."""
        group, scheme, use = self._uses[i]
        hadamard, files = scheme["type"] in _HADAMARDS, self._files
        ends = [f".{group}_{side}" for side in ("input", "output")]
        ends = ends if hadamard else [f".{group}_{use['location']}"]
        stems = [stem for stem in files.leaves if stem.endswith(tuple(ends))]

        def find(leaf: str) -> Tensor | None:
            keys = [f"{stem}.{leaf}" for stem in stems if f"{stem}.{leaf}" in files]
            keys = [f"{own}.{leaf}"] if f"{own}.{leaf}" in keys else keys
            found = [files.tensor(key) for key in keys if files.shape(key)[0] == size]
            if not all(torch.equal(found[0], other) for other in found[1:]):
                raise BadFileError(f"the transform '{group}' has several matrices of size {size}")
            return found[0] if found else None

        weight, perm = (
            find("weight"),
            find("perm") if scheme.get("randomize") and hadamard else None,
        )
        if weight is None and scheme["type"] == "hadamard" and size.bit_count() == 1:
            pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]], device="cpu")
            weight = functools.reduce(torch.kron, [pair] * (size.bit_length() - 1))
        if weight is None or (perm is None and scheme.get("randomize") and hadamard):
            raise BadFileError(f"the transform '{group}' has no stored matrix of size {size}")
        return Rotation(weight, perm, hadamard, bool(use.get("inverse")))


def _run_time_uses(groups: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """The others are already in the weights."""
    for name, scheme in groups.items():
        uses = [use for use in scheme["apply"] if not use["location"].startswith("weight_")]
        if uses and scheme["type"] not in (*_HADAMARDS, "random-matrix"):
            raise UnsupportedError(f"the transform '{name}' is of unknown type '{scheme['type']}'")
        on_layers = [use for use in uses if use["location"] in ("input", "output")]
        others = {use["location"]: {**use, "location": 0} for use in uses if use not in on_layers}
        # One rotation of queries and keys cancels, and we leave the KV cache unquantized.
        cancels = len(others) == 2 and others.get("q_attn", 0) == others.get("k_cache")
        if others and not (cancels and scheme["type"] in _HADAMARDS):
            raise UnsupportedError(f"the transform '{name}' changes attention, at {min(others)}")
        yield from ((name, scheme, use) for use in on_layers)
