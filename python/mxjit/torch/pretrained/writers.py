"""The two kinds of checkpoint that we write: compressed-tensors, and Quark for what that lacks."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import UnsupportedError
from ...problem import Problem, code_bytes, has_global_scale
from ..rows import Rows
from ..state import code_type

Schemes = Mapping[Problem, Sequence[str]]
"""The names of the layers in each scheme."""


def _common(rows: Rows, codes: str) -> dict[str, Tensor]:
    format, parts = str(rows.problem.weights), rows.parts
    scales = parts["scales"].view(torch.float8_e4m3fn if has_global_scale(format) else torch.uint8)
    bias = {"bias": parts["bias"]} if "bias" in parts else {}
    return {codes: parts["codes"].view(code_type(format)), "weight_scale": scales, **bias}


def _targets(names: Sequence[str]) -> list[str]:
    """One pattern for a layer's experts, which is also how transformers finds their scheme."""
    found = (re.fullmatch(r"(.*experts)(\.\d+\.\w+)?", name) for name in names)
    patterns = (each and rf"re:{re.escape(each[1])}\." for each in found)
    return sorted({pattern or name for pattern, name in zip(patterns, names, strict=True)})


@dataclasses.dataclass
class CompressedTensors:
    transform_config: Mapping[str, Any] | None

    FORMATS = {  # noqa: RUF012
        "nvfp4": "nvfp4-pack-quantized",
        "mxfp4": "mxfp4-pack-quantized",
        "mxfp6_e2m3": "mxfp6-pack-quantized",
        "mxfp8_e4m3": "mxfp8-quantized",
    }

    def tensors(self, stem: str, rows: Rows) -> dict[str, Tensor]:
        packed = code_type(str(rows.problem.weights)) == torch.uint8
        found = _common(rows, "weight_packed" if packed else "weight")
        for name, end in (("global_scale", "weight"), ("x_global_scale", "input")):
            if name in rows.parts:
                scale = rows.parts[name].unique()
                if len(scale) > 1:
                    raise UnsupportedError(f"{stem} has several global scales, and room for one")
                found[f"{end}_global_scale"] = 1 / scale
        return found

    def config(self, schemes: Schemes, ignored: Sequence[str]) -> dict[str, Any]:
        groups = {
            f"group_{i}": {
                "format": self.FORMATS[str(p.weights)],
                "targets": ["Linear"] if len(schemes) == 1 else _targets(names),
                "weights": self._operand(str(p.weights), p.block),
                "input_activations": p.acts and self._operand(p.acts, p.acts_block, p.scale_rule),
                "output_activations": None,
            }
            for i, (p, names) in enumerate(schemes.items())
        }
        formats = {self.FORMATS[str(p.weights)] for p in schemes} or {"dense"}
        return {
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "format": min(formats) if len(formats) == 1 else "mixed-precision",
            "config_groups": groups,
            "ignore": list(ignored),
            "kv_cache_scheme": None,
            "transform_config": self.transform_config or {},
        }

    @staticmethod
    def _operand(format: str, block: int, x_rule: str | None = None) -> dict[str, Any]:
        two_levels = has_global_scale(format)
        found: dict[str, Any] = {
            "type": "float",
            "num_bits": code_bytes(format, 8),
            "strategy": "tensor_group" if two_levels else "group",
            "group_size": block,
            "symmetric": True,
            "dynamic": bool(x_rule) and ("local" if two_levels else True),
            "scale_dtype": "torch.float8_e4m3fn" if two_levels else "torch.uint8",
        }
        if x_rule and not two_levels:  # for our reader; others have one rule for each format
            found["observer_kwargs"] = {"scale_rule": x_rule}
        return found


class Quark:
    RULES = ("even", "floor", "ceil")

    def tensors(self, stem: str, rows: Rows) -> dict[str, Tensor]:
        return _common(rows, "weight")

    def config(self, schemes: Schemes, ignored: Sequence[str]) -> dict[str, Any]:
        usual = max(schemes, key=lambda p: len(schemes[p]))
        others = {name: self._layer(p) for p in schemes if p != usual for name in schemes[p]}
        export = {"kv_cache_group": [], "pack_method": "reorder", "weight_format": "real_quantized"}
        return {
            "quant_method": "quark",
            "quant_mode": "eager_mode",
            "export": export,
            "exclude": list(ignored),
            "global_quant_config": self._layer(usual),
            "layer_quant_config": others,
            "layer_type_quant_config": {},
        }

    def _layer(self, p: Problem) -> dict[str, Any]:
        return {
            "weight": self._operand(str(p.weights), p.block, "even", False),
            "input_tensors": p.acts and self._operand(p.acts, p.acts_block, p.scale_rule, True),
            "output_tensors": None,
            "bias": None,
        }

    @staticmethod
    def _operand(format: str, block: int, rule: str, dynamic: bool) -> dict[str, Any]:
        return {
            "dtype": format.removeprefix("mx"),
            "qscheme": "per_group",
            "ch_axis": -1,
            "group_size": block,
            "is_dynamic": dynamic,
            "observer_cls": "PerBlockMXObserver",
            "round_method": "half_even",
            "scale_calculation_mode": rule,
            "scale_format": "e8m0",
            "scale_type": "float",
            "symmetric": None,
        }


def writer_for(
    schemes: Collection[Problem], transform_config: Mapping[str, Any] | None
) -> CompressedTensors | Quark:
    formats = {format for p in schemes for format in (p.weights, p.acts) if format}
    if formats <= CompressedTensors.FORMATS.keys():
        return CompressedTensors(transform_config)
    in_quark = not any(map(has_global_scale, formats)) and not transform_config
    if in_quark and all(p.scale_rule in Quark.RULES for p in schemes):
        return Quark()
    raise UnsupportedError(
        f"neither compressed-tensors nor Quark holds this model's mix of {sorted(formats)}; "
        "save its state_dict"
    )
