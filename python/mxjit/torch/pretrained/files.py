"""The tensors of a checkpoint, by the names that they would have in floats."""

import collections
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from ...checkpoint import Checkpoint
from ...errors import BadFileError, InvalidArgumentError, UnsupportedError
from ..rows import Rows
from ..tensors import from_stored
from . import other_formats

_FLOATS = ("BF16", "F16", "F32", "F64")


class UnreadableError(UnsupportedError):
    """A method or a format that we can neither run nor dequantize."""


class Files:
    def __init__(self, paths: Sequence[str], weight_only: bool) -> None:
        opened = [safe_open(path, "pt") for path in paths if path.endswith(".safetensors")]
        self._file_of = {key: file for file in opened for key in file.keys()}  # noqa: SIM118
        self.folder = Path(paths[0]).parent if paths else None
        model = self._json("config.json")
        self.config: dict[str, Any] = (
            model.get("quantization_config")
            or (model.get("text_config") or {}).get("quantization_config")
            or self._json("hf_quant_config.json")
        )
        """The quantization config, or an empty one."""
        self.had_linear_routers = str(model.get("transformers_version")).startswith("4.")
        """Then a transform of every linear layer has changed the routers too."""
        self._weight_only = weight_only
        self.leaves = collections.defaultdict(list)
        """The last parts of the keys, by what comes before."""
        for key in self._file_of:
            stem, _, leaf = key.rpartition(".")
            self.leaves[stem].append(leaf)
        self.keys = {key.removesuffix("_packed"): key for key in self._file_of}
        """The stored key of each name."""
        self.without_acts: set[str] = set()
        """The layers whose activations are in a format that we lack."""
        if self.config.get("quant_method") == "mxjit":
            raise BadFileError(
                f"{self.folder} was saved from a model of which only a part went through "
                "quantize_model, so its config does not describe its tensors"
            )
        # transformers would load such a model too, but without its rotations.
        self._refusal = UnsupportedError if self.config.get("transform_config") else UnreadableError
        index = self._json("model.safetensors.index.json").get("weight_map", {})
        others = {Path(path).name for path in paths} - {"model.safetensors", *index.values()}
        if self.config and others:  # the library's reader would open other files than these
            raise self._refusal(f"mxjit reads codes from model.safetensors, not from {min(others)}")
        self._reader = functools.cache(self._open)
        self._layers = set(self._reader(True).layers() if self.config else ())

    def _json(self, name: str) -> dict[str, Any]:
        path = self.folder and self.folder / name
        return dict(json.loads(path.read_bytes())) if path and path.exists() else {}

    def _open(self, weight_only: bool) -> Checkpoint:
        assert self.folder
        rotates = self.config.get("quant_method") == "compressed-tensors"  # the one kind we apply
        try:
            # Any activation will do, for we take that of the experts from their module.
            return Checkpoint(
                self.folder,
                weight_only=weight_only,
                scales_input=True,
                rotates=rotates,
                activation="silu",
            )
        except UnsupportedError as error:
            raise self._refusal(str(error)) from None

    def __contains__(self, key: str) -> bool:
        return key in self._file_of

    def tensor(self, key: str) -> Tensor:
        tensor: Tensor = self._file_of[key].get_tensor(key)
        return tensor

    def shape(self, key: str) -> list[int]:
        return list(self._file_of[key].get_slice(key).get_shape())

    def is_coded(self, name: str) -> bool:
        key = self.keys[name]
        return self._file_of[key].get_slice(key).get_dtype() not in _FLOATS

    def _stack_of(self, name: str) -> str | None:
        above = [name.rsplit(".", steps)[0] for steps in (1, 2)]
        layer = next((stem for stem in above if stem in self._layers), None)
        is_stack = layer and self.is_coded(name) and len(self.shape(self.keys[name])) > 2
        return layer if is_stack else None

    def stacks(self) -> dict[str, list[str]]:
        """The layers of experts that are stored as stacks of codes, and their tensors' names."""
        found = collections.defaultdict(list)
        for name in self.keys:
            if layer := self._stack_of(name):
                found[layer].append(name)
        return found

    def format_of(self, layer: str) -> str | None:
        """None unless it is one of ours."""
        try:
            return self._reader(True).problem(layer).weights if self.config else None
        except (UnsupportedError, InvalidArgumentError):
            return None

    def quantized(self, layer: str) -> list[Rows]:
        """A matrix, or a stack's w13 and w2. Raises UnsupportedError if the format is not ours."""
        if not self.config:
            raise UnsupportedError("the folder has no quantization config")
        reader = self._reader(self._weight_only)
        try:
            problem = reader.problem(layer)
        except UnsupportedError:
            reader = self._reader(True)
            problem = reader.problem(layer)
            self.without_acts.add(layer)
        read = reader.read(layer)
        operands = {
            name: from_stored(stored) for name, stored in read.items() if "bias" not in name
        }
        if problem.op == "moe":
            return [Rows.of(problem, operands, prefix) for prefix in ("", "w2_")]
        return [Rows.of(problem, operands).flat()]

    def read(self, name: str) -> Rows | Tensor:
        """In one of our formats if it is stored so, and otherwise in floats."""
        if not self.is_coded(name):
            return self.tensor(self.keys[name])
        layer = self._stack_of(name) or name.removesuffix(".weight")
        try:
            matrix, *others = self.quantized(layer)
            if not others:
                return matrix
            reason = "its module is no stack of experts that mxjit knows"
        except (UnsupportedError, InvalidArgumentError) as error:
            reason = str(error)
        stem, _, leaf = name.rpartition(".")
        own = [each for each in self.leaves[stem] if each.startswith(leaf) or each == "scale"]
        parts = {each.removeprefix(leaf): self.tensor(f"{stem}.{each}") for each in own}
        values = other_formats.dequantize(parts, self.config)
        if values is None:
            raise self._refusal(f"mxjit cannot read {self.keys[name]}: {reason}")
        return values


def as_floats(matrix: Rows | Tensor) -> Tensor:
    return matrix.dequantize() if isinstance(matrix, Rows) else matrix.to(torch.float32)
