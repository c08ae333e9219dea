"""Quantized weights as other code hands them to a layer, and as it reads them from one."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..errors import InvalidArgumentError, UnsupportedError
from ..functions import Quantized
from ..problem import has_global_scale
from . import ops

CODE_TYPES = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "nvfp4": torch.float4_e2m1fn_x2,
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
}


def scale_type(format: str) -> torch.dtype:
    return torch.float8_e4m3fn if has_global_scale(format) else torch.float8_e8m0fnu


def as_quantized(
    weight: "Quantized[Tensor] | Tensor | Weight",
    scales: Tensor | None = None,
    global_scale: Tensor | float | None = None,
) -> Quantized[Tensor]:
    """From a `Quantized`, a layer's weight, a torchao tensor, or torch's codes and their scales."""
    if isinstance(weight, Tensor) and scales is not None:
        format = _format_of(weight.dtype, scales.dtype)
        multiplier = None if global_scale is None else torch.as_tensor(global_scale)
        weight = Quantized(format, weight, scales, multiplier)
    elif scales is not None or global_scale is not None:
        raise InvalidArgumentError("`scales` and `global_scale` go with a tensor of codes")
    elif isinstance(weight, Tensor) and hasattr(weight, "qdata"):
        weight = _from_torchao(weight)
    if not isinstance(weight, Quantized | Weight):
        raise InvalidArgumentError(
            "weights must be a Quantized, a torchao tensor, or float8 or float4 codes with `scales`"
        )
    format, multiplier = weight.format, weight.global_scale
    return Quantized(
        format,
        _as_bytes("codes", weight.codes, format, CODE_TYPES.get(format)),
        _as_bytes("scales", weight.scales, format, scale_type(format)),
        None if multiplier is None else multiplier.detach().float().reshape(-1),
    )


def _as_bytes(name: str, tensor: Tensor, format: str, own: torch.dtype | None) -> Tensor:
    if tensor.dtype not in (torch.uint8, own):
        raise InvalidArgumentError(f"{name} of {tensor.dtype} are not those of {format}")
    return tensor.detach().view(torch.uint8)


def _format_of(codes: torch.dtype, scales: torch.dtype) -> str:
    for format, own in CODE_TYPES.items():
        if (codes, scales) == (own, scale_type(format)):
            return format
    raise InvalidArgumentError(
        f"no block-scaled format has codes of {codes} and scales of {scales}"
    )


def _from_torchao(tensor: Any) -> Quantized[Tensor]:  # noqa: ANN401
    kind = type(tensor).__name__
    if kind not in ("MXTensor", "NVFP4Tensor") or not hasattr(tensor, "is_swizzled_scales"):
        raise UnsupportedError(
            f"mxjit takes MXTensor and NVFP4Tensor of torchao 0.16 on, not {kind}"
        )
    codes, scales = tensor.qdata, tensor.scale.view(torch.uint8)
    if tensor.dim() != 2 or not codes.is_contiguous():
        raise InvalidArgumentError(f"the {kind} must be [N, K], with its blocks along K")
    rows, blocks = len(codes), tensor.shape[1] // tensor.block_size
    if tensor.is_swizzled_scales:  # in cuBLAS's tiles of 128 rows by 4 blocks
        tiles = scales.reshape(-(-rows // 128), -(-blocks // 4), 32, 4, 4)
        scales = tiles.permute(0, 3, 2, 1, 4).flatten(0, 2).flatten(1)[:rows, :blocks]
    if kind == "NVFP4Tensor":
        format = "nvfp4"
    elif isinstance(tensor.elem_dtype, str):  # "fp6_e2m3" or "fp6_e3m2", a code to a byte
        format, codes = "mx" + tensor.elem_dtype, _pack_sixes(codes)
    else:
        format = _format_of(tensor.elem_dtype, torch.float8_e8m0fnu)
    multiplier = getattr(tensor, "per_tensor_scale", None)
    return Quantized(format, codes, scales.reshape(rows, blocks), multiplier)


def _pack_sixes(codes: Tensor) -> Tensor:
    a, b, c, d = codes.unflatten(-1, (-1, 4)).unbind(-1)
    return torch.stack([a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2], -1).flatten(-2)


def dequantize(
    format: str, codes: Tensor, scales: Tensor, global_scale: Tensor | None = None
) -> Tensor:
    """float32 [..., N, K]. The global scale is one number, or one for each row."""
    values = ops.dequantize(codes.flatten(0, -2), scales.flatten(0, -2), format, torch.float32)
    values = values.view(*codes.shape[:-1], -1)
    return values if global_scale is None else values * global_scale.unsqueeze(-1)


@dataclasses.dataclass(frozen=True, eq=False)
class Weight:
    """A layer's `weight`, for a parent that reads it as that of an `nn.Linear`.

    Its shape, dtype and device cost nothing. Any other use dequantizes it, and writing raises.
    """

    format: str
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    _stored: Mapping[str, Tensor] = dataclasses.field(repr=False)
    requires_grad = False
    ndim = 2

    @property
    def codes(self) -> Tensor:
        return self._stored["codes"].clone()

    @property
    def scales(self) -> Tensor:
        return self._stored["scales"].clone()

    @property
    def global_scale(self) -> Tensor | None:
        return self._stored["global_scale"].clone() if "global_scale" in self._stored else None

    def size(self, dim: int | None = None) -> torch.Size | int:
        return self.shape if dim is None else self.shape[dim]

    def dequantize(self) -> Tensor:
        parts = (self._stored.get(name) for name in ("codes", "scales", "global_scale"))
        with torch.inference_mode():  # whose tensors refuse a write, which would be lost
            held: list[Any] = [part if part is None else part.to(self.device) for part in parts]
            return dequantize(self.format, *held).to(self.dtype)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if (
            name == "data"
            or name.startswith("_")
            or name.endswith("_")
            or not hasattr(Tensor, name)
        ):
            raise AttributeError(f"a quantized weight can only be read, and has no `{name}`")
        return getattr(self.dequantize(), name)

    def __getitem__(self, index: Any) -> Tensor:  # noqa: ANN401
        return self.dequantize()[index]

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        first = args[0] if args else kwargs.get("tensor")  # as `nn.init` passes it
        written = first if function.__name__.endswith("_") else kwargs.get("out")
        if isinstance(written, cls):
            raise UnsupportedError("a quantized weight changes only by `load_state_dict`")
        args, kwargs = tree_map_only(cls, cls.dequantize, (args, kwargs))
        return function(*args, **kwargs)
