"""The C library: its structs, its functions, and its statuses as exceptions."""

import ctypes
import functools
import itertools
import operator
import os
import struct
import weakref
from collections.abc import Iterator, Mapping, Sequence
from ctypes import c_char_p, c_double, c_float, c_int, c_int32, c_int64, c_size_t, c_void_p
from ctypes import c_uint32 as c_flags
from ctypes import c_uint64 as c_long_flags
from pathlib import Path
from typing import Any, SupportsIndex

from . import errors

PREFIX = Path(__file__).parent / "prefix"  # what `cmake --install` leaves, in a wheel


def _load() -> ctypes.CDLL:
    path = os.environ.get("MXJIT_LIBRARY") or PREFIX / "lib" / "libmxjit.so.0"
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise ImportError(f"{error}; install mxjit's wheel, or set MXJIT_LIBRARY") from None


library = _load()


def text(value: "str | os.PathLike[str]") -> bytes:
    if b"\0" in (encoded := os.fsencode(value)):
        raise errors.InvalidArgumentError(f"{value!r} holds a zero byte")
    return encoded


# ---- Structs ----


class Struct(ctypes.Structure):
    """Unlike its base, it fills in `size`, and refuses unknown fields and numbers that overflow."""

    def __init__(self, **values: object) -> None:
        super().__init__(ctypes.sizeof(self))
        for name, value in values.items():
            if not hasattr(type(self), name):
                raise errors.InvalidArgumentError(f"{type(self).__name__} takes no {name}")
            if isinstance(value, str | os.PathLike):
                value = text(value)
            elif isinstance(value, SupportsIndex):
                value = operator.index(value)
            setattr(self, name, value)
            if isinstance(value, int) and (getattr(self, name) or 0) != value:
                raise errors.InvalidArgumentError(f"{name} is {value}, which is out of range")


def _struct(name: str, *runs: tuple[Any, str]) -> type[Struct]:
    fields = [(field, kind) for kind, names in runs for field in names.split()]
    return type(name, (Struct,), {"_fields_": [("size", c_size_t), *fields]})


def _strided(name: str) -> list[tuple[Any, str]]:
    return [(c_void_p, name), (c_int64, f"{name}_stride")]


_CODES = [*_strided("codes"), *_strided("scales")]

Observer = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)

# fmt: off
DeviceOptions = _struct(
    "mxjit_device_options", (c_int, "backend ordinal"), (c_char_p, "target cache_dir"),
    (c_flags, "flags"), (c_int32, "compute_units"), (c_char_p, "records"),
    (c_int64, "cache_limit"), (c_char_p, "pack manifest"))
DeviceInfo = _struct(
    "mxjit_device_info", (c_int, "backend compute_units"), (c_char_p, "name target cache_dir"),
    (c_int64, "shared_bytes compiled"), (c_char_p, "records"), (c_int64, "cache_limit"))
Problem = _struct(
    "mxjit_problem", (c_int, "op weights block x y bias global_scale"), (c_flags, "flags"),
    (c_int64, "n k min_m max_m"),
    (c_int, "acts acts_block scale_rule groups top_k activation gate"),
    (c_float, "swiglu_limit"), (c_int, "rounding"), (c_flags, "quantize_flags"),
    (ctypes.c_char * 512, "expression"), (c_int64, "segments"))
PlanOptions = _struct("mxjit_plan_options", (c_char_p, "schedule schedule_name"))
UnpackArgs = _struct(
    "mxjit_unpack_args", (c_void_p, "stream"), (ctypes.c_uint64 * 2, "weights"),
    (c_int64, "matrix"), (c_void_p, "values"), (c_size_t, "values_bytes"))
QuantizeArgs = _struct(
    "mxjit_quantize_args", (c_int, "format block scale_rule values_type"),
    (c_int64, "rows columns"), *_strided("values"), (c_void_p, "global_scale"), *_CODES,
    (c_int, "codes_layout scales_layout rounding"), (c_flags, "flags"),
    (c_long_flags, "hadamard_signs"), (c_void_p, "seed"), *_strided("column_codes"),
    *_strided("column_scales"), (c_int, "column_codes_layout column_scales_layout"),
    (c_void_p, "stream"), (c_long_flags, "launch_flags"), (c_void_p, "row_indices"),
    (c_int64, "values_rows"), (c_void_p, "row_weights"), *_strided("gradient"),
    (c_void_p, "row_weight_gradients"))
DequantizeArgs = _struct(
    "mxjit_dequantize_args", (c_int, "format block"), (c_int64, "rows columns"), *_CODES,
    (c_int, "codes_layout scales_layout"), (c_void_p, "global_scale"), (c_int, "values_type"),
    *_strided("values"), (c_void_p, "stream"), (c_long_flags, "launch_flags"))
TuneOptions = _struct(
    "mxjit_tune_options", (c_char_p, "schedule schedule_name"), (c_double, "seconds"),
    (c_int32, "candidates shard shards"), (c_flags, "flags"), (Observer, "observer"),
    (c_void_p, "context stream"))
TuneProgress = _struct(
    "mxjit_tune_progress", (c_int, "event"), (c_int64, "done total"), (c_char_p, "problem"),
    (c_int64, "min_m max_m"), (c_char_p, "note"), (c_double, "microseconds default_microseconds"))
PackOptions = _struct(
    "mxjit_pack_options", (ctypes.POINTER(c_char_p), "targets"), (c_char_p, "records"),
    (c_long_flags, "flags"), (c_void_p, "progress context"))
CheckpointOptions = _struct(
    "mxjit_checkpoint_options", (c_int, "x y tensor_parallel rank weights acts"),
    (c_flags, "flags problem_flags"), (c_char_p, "family activation"))
Tensor = _struct(
    "mxjit_tensor", (c_char_p, "name dtype"), (c_int64, "rank"), (c_int64 * 8, "shape"),
    (c_void_p, "data"), (c_size_t, "bytes"))
StoredMatrix = _struct(
    "mxjit_stored_matrix", (c_int32, "expert product"), (c_int64, "row rows columns"), *_CODES,
    (c_float, "global_scale x_global_scale"), (c_void_p, "bias"), (c_int, "bias_type"),
    (c_void_p, "input_scale"), (c_int, "input_scale_type"))
# fmt: on


class Operand(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("data", c_void_p),
        ("rank", c_int32),
        ("shape", c_int64 * 3),
        ("strides", c_int64 * 3),
        ("role", c_int),
        ("bytes", c_size_t),
    )


# Launches pack their structs as bytes, which is several times faster than setting fields.
LAUNCH_ARGS = struct.Struct("NPPQPNQ")
OPERAND = [struct.Struct("PPPi4x" + 2 * f"{rank}q{24 - 8 * rank}x" + "16x") for rank in range(4)]
"""For each rank: the name, the dtype, the data, the rank, the shape and the strides."""
NO_MORE_OPERANDS = bytes(ctypes.sizeof(Operand))
FIELD = struct.Struct("PiNPI0P")
MAX_OPERANDS = 64
MATRIX, TERM, INPUT, OUTPUT = 1, 2, 4, 8


# ---- Functions ----


def _declare(name: str, result: object, *parameters: object) -> None:
    function = getattr(library, name)
    function.restype, function.argtypes = result, parameters


_declare("mxjit_last_error", c_char_p)
_declare("mxjit_version", c_char_p)
_declare("mxjit_problem_activation", c_char_p, c_void_p)
_declare("mxjit_choice_name", c_char_p, c_char_p, c_int)
_declare("mxjit_problem_fields", c_void_p)
_declare("mxjit_packed_bytes", c_size_t, c_void_p)
_declare("mxjit_workspace_bytes", c_size_t, c_void_p, c_int64)
_declare("mxjit_checkpoint_layer", c_char_p, c_void_p, c_size_t)


def error(status: int) -> errors.Error:
    reason = library.mxjit_last_error().decode(errors="replace")
    return errors.BY_STATUS.get(status, errors.Error)(reason)


def call(name: str, *arguments: object) -> None:
    """Calls a function that gives a status. Structs and arrays go by reference."""
    passed = (ctypes.byref(a) if isinstance(a, Struct) else a for a in arguments)
    if status := getattr(library, f"mxjit_{name}")(*passed):
        raise error(status)


class Handle:
    """Owns what one function makes, and has another end it. It outlives none of its arguments."""

    def __init__(self, make: str, end: str, *arguments: object) -> None:
        self._as_parameter_ = c_void_p()
        call(make, *arguments, ctypes.byref(self._as_parameter_))
        owner = os.getpid()

        def close(pointer: c_void_p, _kept: object) -> None:
            if os.getpid() == owner:  # a forked child must leave the driver alone
                getattr(library, f"mxjit_{end}")(pointer)

        weakref.finalize(self, close, self._as_parameter_, arguments).atexit = False


# ---- Names ----


@functools.cache
def choices(field: str) -> dict[str, int]:
    """The values of a problem's field by name. Empty if it is no choice."""
    names = (library.mxjit_choice_name(field.encode(), value) for value in range(256))
    return {name.decode(): value for value, name in enumerate(names) if name}


TYPES = choices("x")


def fields() -> Iterator[tuple[str, int, int]]:
    """The name, the offset and the flag of each field of a problem."""
    for address in itertools.count(library.mxjit_problem_fields(), FIELD.size):
        name, _, offset, _, flag = FIELD.unpack(ctypes.string_at(address, FIELD.size))
        if not name:
            return
        yield ctypes.string_at(name).decode(), offset, flag


@functools.cache
def address_of(name: str) -> int:
    """Of a C string that is never freed."""
    _kept_strings.append(kept := ctypes.create_string_buffer(text(name)))
    return ctypes.addressof(kept)


_kept_strings: list[object] = []


def operand(
    name: str, dtype: str, address: int, shape: Sequence[int], strides: Sequence[int]
) -> bytes:
    """No operand has a fourth axis, so C refuses it without looking."""
    rank = len(shape)
    return OPERAND[min(rank, 3)].pack(
        address_of(name), address_of(dtype), address, rank, *shape[:3], *strides[:3]
    )


def enum(names: str) -> dict[str, int]:
    return {name: i for i, name in enumerate(names.split())}


def choose(what: str, name: str | None, choices: Mapping[str, int]) -> int:
    """None is the default, which is always 0."""
    if name is not None and name not in choices:
        raise errors.InvalidArgumentError(f"{what} is {name!r}, not one of {', '.join(choices)}")
    return choices[name] if name else 0


def name_of(value: int, choices: Mapping[str, int]) -> str | None:
    return next((name for name, known in choices.items() if known == value), None)


def flags(*bits: bool) -> int:
    """From the lowest bit up."""
    return sum(bool(bit) << i for i, bit in enumerate(bits))
