"""Tensors, devices and streams, as the rest of the package sees them."""

import ctypes
import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ..arrays import CPU, Place, View
from ..checkpoint import Stored
from ..device import device_at
from ..errors import UnsupportedError
from ..plan import Plan
from ..problem import Problem

DTYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e8m0": torch.float8_e8m0fnu,
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# The public calls build objects, which takes longer than a launch.
current_gpu: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", int)
gpu_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", int)


def allocator(gpu: int) -> Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]:
    """From a shape, strides and a dtype to a new tensor on the current GPU, or for -1 on the CPU.

    These are what compiled code calls, and take a third of the time of `torch.empty`.
    """
    guards: Any = torch._C._dynamo.guards
    return guards._empty_strided_cuda if gpu >= 0 else guards._empty_strided_cpu  # type: ignore[no-any-return]


_PLAIN = Tensor, torch.nn.Parameter
_is_tracing, _dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack


def is_watched(x: Tensor) -> bool:
    """Whether a compiler, a tracer or a subclass must see all the work on x as ops.

    The dispatcher takes as long as a launch, so other calls go around it.
    """
    return is_compiling() or type(x) not in _PLAIN or _is_tracing() or _dispatch_modes() > 0


def name_of(dtype: torch.dtype) -> str:
    return _NAMES.get(dtype) or str(dtype)


@functools.cache
def place_of(device: torch.device) -> Place:
    if device.type == "cpu":
        return CPU
    if device.type != "cuda":
        raise UnsupportedError(f"mxjit does not run on {device}")
    return "hip" if torch.version.hip else "cuda", device.index


def view(tensor: Tensor) -> View:
    shape, place = tuple(tensor.shape), place_of(tensor.device)
    return View(tensor.data_ptr(), name_of(tensor.dtype), shape, tensor.stride(), place, tensor)


def views(tensors: Mapping[str, Tensor | None]) -> dict[str, Any]:
    return {name: view(tensor) for name, tensor in tensors.items() if tensor is not None}


def in_host_memory(seen: View) -> Tensor:
    """A view as a tensor, which does not keep the memory alive."""
    dtype = DTYPES[seen.dtype]
    if not all(seen.shape):
        return torch.empty(seen.shape, dtype=dtype, device="cpu")
    span = 1 + sum(
        (size - 1) * stride for size, stride in zip(seen.shape, seen.strides, strict=True)
    )
    memory = (ctypes.c_char * (span * dtype.itemsize)).from_address(seen.address)
    return torch.frombuffer(memory, dtype=dtype).as_strided(seen.shape, seen.strides)


def from_stored(stored: Stored) -> Tensor:
    return torch.frombuffer(stored.data, dtype=DTYPES[stored.dtype]).view(stored.shape)


def plan_for(problem: Problem, device: torch.device) -> Plan:
    return device_at(place_of(device)).plan(problem)


@contextmanager
def stream_of(device: torch.device) -> Iterator[int]:
    """Makes the device current, and gives its current stream."""
    if device.type == "cpu":
        yield 0
    else:
        with torch.cuda.device(device):
            yield gpu_stream(device.index)


def aligned(x: Tensor) -> Tensor:
    """x, or a copy if its rows are not dense, overlap, or do not all start on 16 bytes."""
    offsets = x.data_ptr(), *(stride * x.element_size() for stride in x.stride()[:-1])
    apart = all(stride >= x.shape[-1] for stride in x.stride()[:-1])
    if x.stride(-1) == 1 and apart and not any(offset % 16 for offset in offsets):
        return x
    return x.clone(memory_format=torch.contiguous_format)
