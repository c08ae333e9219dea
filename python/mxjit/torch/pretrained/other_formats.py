"""Dequantizing the formats that models mix with ours: FP8 and integers, with float scales."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

_SCALES = ("_scale", "_scale_inv", "_weight_scale", "scale")  # all of them multiply
_BYTES = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.int8)


def dequantize(given: Mapping[str, Tensor], config: Mapping[str, Any]) -> Tensor | None:
    """From a weight's tensors, by what follows its name in theirs. None if we do not know them."""
    parts = {end: tensor for end, tensor in given.items() if end not in ("_bias", "_input_scale")}
    scales = [parts.pop(end) for end in _SCALES if end in parts]
    if "_zero_point" in parts and not parts["_zero_point"].float().any() and "" in parts:
        del parts["_zero_point"]
    if parts.keys() == {"_packed", "_shape"}:
        codes = _unpack(parts["_packed"], int(parts["_shape"][-1]))
    else:
        codes = parts[""] if parts.keys() == {""} and parts[""].dtype in _BYTES else None
    if codes is None or len(scales) != 1 or scales[0].element_size() == 1:
        return None
    scale = _spread(scales[0].float(), codes.shape, _block_shape(config))
    return None if scale is None else codes.float() * scale


def _unpack(words: Tensor, columns: int) -> Tensor | None:
    """compressed-tensors' symmetric integers: from the low bits up, and offset to be unsigned."""
    bits, rest = divmod(32 * words.shape[-1], columns)
    if words.dtype != torch.int32 or rest or bits not in (4, 8):
        return None
    fields = words.unsqueeze(-1) >> torch.arange(0, 32, bits, dtype=torch.int32, device="cpu")
    return (fields & (1 << bits) - 1).flatten(-2) - (1 << bits - 1)


def _block_shape(config: Mapping[str, Any]) -> list[int]:
    groups = (group.get("weights") or {} for group in (config.get("config_groups") or {}).values())
    shapes = [config.get("weight_block_size"), *(each.get("block_structure") for each in groups)]
    return next((list(shape) for shape in shapes if isinstance(shape, list)), [1, 1])


def _spread(scale: Tensor, shape: torch.Size, block: list[int]) -> Tensor | None:
    """A scale for each tensor, row, group or block, made to broadcast against the codes."""
    if scale.dim() == 4 and len(shape) == 2:  # ModelOpt's [rows, 1, columns, 1]
        scale = scale[:, 0, :, 0]
    if scale.dim() > len(shape):
        return None
    scale = scale.reshape(*scale.shape, *[1] * (len(shape) - scale.dim()))
    for axis, stated in zip((-2, -1), block, strict=True):
        count, size = scale.shape[axis], shape[axis]
        each = stated if count == -(-size // stated) else size // count  # the last may be short
        if each != stated and size % count:
            return None
        if count > 1:
            scale = scale.repeat_interleave(each, axis).narrow(axis, 0, size)
    return scale
