"""Block-scaled matrix products, compiled at run time. `mxjit.torch` has the PyTorch layers."""

from . import _c
from .arrays import Array, View
from .checkpoint import Checkpoint
from .device import Device, DeviceInfo, Host, device_at, set_device
from .errors import (
    BadFileError,
    BadScheduleError,
    CompileError,
    DeviceError,
    Error,
    InvalidArgumentError,
    NoDeviceError,
    NoKernelError,
    OutOfMemoryError,
    UnsupportedError,
    WrongResultError,
)
from .functions import Quantized, bmm, dequantize, gemm, moe, quantize
from .kernels import TuneProgress, pack, tune
from .plan import Layer, Plan, Weights, check
from .problem import FORMATS, Problem

__version__: str = _c.library.mxjit_version().decode()

__all__ = [
    "FORMATS",
    "Array",
    "BadFileError",
    "BadScheduleError",
    "Checkpoint",
    "CompileError",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "Host",
    "InvalidArgumentError",
    "Layer",
    "NoDeviceError",
    "NoKernelError",
    "OutOfMemoryError",
    "Plan",
    "Problem",
    "Quantized",
    "TuneProgress",
    "UnsupportedError",
    "View",
    "Weights",
    "WrongResultError",
    "bmm",
    "check",
    "dequantize",
    "device_at",
    "gemm",
    "moe",
    "pack",
    "quantize",
    "set_device",
    "tune",
]
