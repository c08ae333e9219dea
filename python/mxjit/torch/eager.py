"""Any product on tensors. At small M, the host's time in here is all that a call takes.

So this only describes the tensors, and C checks them.
"""

import functools
import math
from typing import Protocol

import torch
from torch import Tensor

from .. import _c
from ..arrays import check_place, dense_strides
from ..errors import InvalidArgumentError, UnsupportedError
from ..plan import Layer, Plan
from . import host
from .tensors import DTYPES, aligned, allocator, current_gpu, gpu_stream, name_of, place_of

_pack_matrix = _c.OPERAND[2].pack
_name = _c.address_of


class Product(Protocol):
    def __call__(self, x: Tensor, out: Tensor | None = None, **inputs: Tensor | None) -> Tensor:
        """Runs on the current stream. `inputs` are those of `Layer`."""


@functools.cache
def _dtype(dtype: torch.dtype) -> int:
    return _name(name_of(dtype))


@functools.lru_cache(16384)
def _sizes(plan: Plan, x: torch.Size) -> tuple[int, tuple[int, ...], tuple[int, ...], int]:
    """M, the shape and the strides of y, and the bytes of the workspace."""
    if not x:
        raise InvalidArgumentError("x is a single number, but must have rows")
    m = math.prod(x[-2:-1] if plan.problem.is_batched() else x[:-1])
    rows = (plan.problem.segments, m) if plan.problem.segments else x[:-1]
    y = *rows, plan.problem.y_columns()
    return m, y, dense_strides(y), plan.workspace_bytes(m)


def _describe(name: str, tensor: Tensor, gpu: int, layer: Layer) -> bytes:
    if tensor.get_device() != gpu:
        check_place(name, place_of(tensor.device), layer.plan.place)
    shape, address = tensor.shape, tensor.data_ptr()
    if len(shape) == 2:
        return _pack_matrix(_name(name), _dtype(tensor.dtype), address, 2, *shape, *tensor.stride())
    return _c.operand(name, name_of(tensor.dtype), address, shape, tensor.stride())


def _checked_out(out: Tensor, shape: tuple[int, ...], flat: tuple[int, int] | None) -> Tensor:
    if out.shape != shape:
        raise InvalidArgumentError(f"out is {list(out.shape)}, but must be {list(shape)}")
    try:
        return out.view(flat) if flat and len(shape) != 2 else out
    except RuntimeError:
        raise InvalidArgumentError(
            f"out has strides {out.stride()}, but its rows must be evenly spaced"
        ) from None


def product(layer: Layer) -> Product:
    """x is [..., K], or for a batch [B, M, K]. Without `out` it allocates y."""
    plan, p = layer.plan, layer.plan.problem
    gpu = -1 if plan.place[0] == "cpu" else plan.place[1]
    launch = host.launcher(layer) if host.serves(plan) else layer.launch
    is_batched, n, y_type = p.is_batched(), p.y_columns(), DTYPES[str(p.y)]
    y_is_batched, allocate = is_batched or p.segments, allocator(gpu)
    x_name, y_name, y_dtype, uint8 = _name("x"), _name("y"), _dtype(y_type), torch.uint8

    def run(x: Tensor, out: Tensor | None = None, **inputs: Tensor | None) -> Tensor:
        if gpu >= 0 and gpu != current_gpu():
            with torch.cuda.device(gpu):
                return product(layer)(x, out, **inputs)
        shape, address = x.shape, x.data_ptr()
        m, y_shape, y_strides, room = _sizes(plan, shape)
        if is_batched or address % 16 or not x.is_contiguous() or x.get_device() != gpu:
            x = aligned(x if is_batched else x.reshape(m, shape[-1]))
            operands = _describe("x", x, gpu, layer)
        else:
            operands = _pack_matrix(x_name, _dtype(x.dtype), address, 2, m, shape[-1], shape[-1], 1)
        for name, tensor in inputs.items():
            if tensor is not None:
                operands += _describe(name, tensor, gpu, layer)

        if out is not None:
            y = _checked_out(out, y_shape, None if y_is_batched else (m, n))
            operands += _describe("y", y, gpu, layer)
        elif p.accumulate:
            raise InvalidArgumentError("to accumulate, pass the y that is added to as `out`")
        else:
            out = allocate(y_shape, y_strides, y_type)
            if y_is_batched:
                operands += _describe("y", out, gpu, layer)
            else:
                operands += _pack_matrix(y_name, y_dtype, out.data_ptr(), 2, m, n, n, 1)
        stream = gpu_stream(gpu) if gpu >= 0 else 0
        workspace = allocate((room,), (1,), uint8) if room else None
        try:
            launch(operands, stream, 0 if workspace is None else workspace.data_ptr(), room)
        except (InvalidArgumentError, UnsupportedError):
            ids = inputs.get("topk_ids")
            if ids is None or ids.dtype is not torch.int64:
                raise
        else:
            return out
        # The reference and older packs read only 32 bits. Clamping keeps ids from wrapping.
        inputs["topk_ids"] = ids.clamp(-1, 2**31 - 1).int()
        return product(layer)(x.view(shape), out, **inputs)

    return run
