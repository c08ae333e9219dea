"""Arrays of any library, seen through DLPack."""

import ctypes
import math
import sys
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple, Protocol

from .errors import InvalidArgumentError, UnsupportedError


class Array(Protocol):
    def __dlpack__(self, *, stream: Any = ...) -> Any: ...  # noqa: ANN401
    def __dlpack_device__(self) -> Any: ...  # noqa: ANN401


Place = tuple[str, int]
"""Whose memory: ("cpu", 0), ("cuda", ordinal) or ("hip", ordinal)."""

CPU: Place = ("cpu", 0)

FLOAT8 = {"e4m3": 10, "e5m2": 12, "e8m0": 14}
"""With DLPack's codes."""


class View(NamedTuple):
    """An array by its address. Every call takes one in place of an array, which spares DLPack."""

    address: int
    dtype: str  # "bf16", "f16", "f32", "u8", "i32", "e4m3"; "u8" does for any 8-bit float
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    place: Place
    owner: object = None  # keeps the memory alive

    def stride(self, axis: int) -> int:
        """As the C library takes it: 0, the default, where it makes no difference."""
        return self.strides[axis] if self.shape[axis] > 1 else 0

    def expect(
        self, name: str, place: Place, dtype: str | None, shape: tuple[int, ...], free: int = 0
    ) -> int:
        """The address, if the array is as described, and dense but for its first `free` axes."""
        check_place(name, self.place, place)
        if ("u8" if self.dtype in FLOAT8 else self.dtype, self.shape) != (dtype, shape):
            raise InvalidArgumentError(
                f"{name} is {self.dtype} {list(self.shape)}, but must be {dtype} {list(shape)}"
            )
        dense = dense_strides(shape)
        for axis, (extent, stride) in enumerate(zip(shape, self.strides, strict=True)):
            if (
                extent > 1
                and all(shape)
                and (stride <= 0 if axis < free else stride != dense[axis])
            ):
                rule = "have dense rows at positive strides" if free else "be contiguous"
                raise InvalidArgumentError(f"{name} has strides {self.strides}, but must {rule}")
        return self.address


def check_place(name: str, place: Place, wanted: Place) -> None:
    if place != wanted:
        raise InvalidArgumentError(f"{name} is on {_spell(place)}, not {_spell(wanted)}")


def _spell(place: Place) -> str:
    return "the CPU" if place == CPU else f"{place[0]}:{place[1]}"


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(size or 1 for size in shape[axis + 1 :]) for axis in range(len(shape)))


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _DLVersioned(ctypes.Structure):
    _fields_ = (("head", c_uint64 * 3), ("flags", c_uint64), ("tensor", _DLTensor))


_READ_ONLY = 1
_KINDS = {0: "i", 1: "u", 2: "f", 4: "bf", 5: "complex", 6: "bool", 17: "u"}  # FP4 pairs are bytes
_FLOAT8_NAMES = {code: name for name, code in FLOAT8.items()}
_BACKENDS = {1: "cpu", 2: "cuda", 3: "cpu", 10: "hip", 11: "cpu", 13: "cuda"}

_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def place_of(array: Array | View) -> Place:
    if isinstance(array, View):
        return array.place
    if not hasattr(array, "__dlpack_device__"):
        raise InvalidArgumentError(f"a {type(array).__name__} is not an array with DLPack")
    kind, ordinal = array.__dlpack_device__()
    if kind not in _BACKENDS:
        raise UnsupportedError(f"mxjit does not run on DLPack's device type {int(kind)}")
    return CPU if _BACKENDS[kind] == "cpu" else (_BACKENDS[kind], ordinal)


def detached(array: Any) -> Any:  # noqa: ANN401
    """torch exports no tensor that wants a gradient, such as an `nn.Parameter`."""
    return array.detach() if getattr(array, "requires_grad", False) else array


def _export(array: Any, place: Place, stream: int) -> object:  # noqa: ANN401
    # DLPack calls CUDA's default stream 1.
    order = {"cpu": None, "cuda": stream or 1, "hip": stream}[place[0]]
    try:
        return array.__dlpack__(stream=order, max_version=(1, 0))
    except TypeError:  # from before DLPack had versions
        return array.__dlpack__(stream=order)


def view(array: Array | View, stream: int = 0, *, writable: bool = False) -> View:
    """Makes `stream` wait for the work that produces the array."""
    if isinstance(array, View):
        return array
    place = place_of(array)
    capsule = _export(detached(array), place, stream)  # never consumed, so it frees what it holds
    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        managed = _DLVersioned.from_address(_capsule_pointer(capsule, name))
        if writable and managed.flags & _READ_ONLY:
            raise InvalidArgumentError("the array for a result is read-only")
        tensor = managed.tensor
    else:
        tensor = _DLTensor.from_address(_capsule_pointer(capsule, name))
    shape = tuple(tensor.shape[: tensor.rank])
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else dense_strides(shape)
    dtype = (
        _FLOAT8_NAMES.get(tensor.code)
        or f"{_KINDS.get(tensor.code, 'other_f')}{tensor.bits * tensor.lanes}"
    )
    return View((tensor.data or 0) + tensor.byte_offset, dtype, shape, strides, place, capsule)


_LONG_NAMES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32", "u8": "uint8"}


def new_array(like: Any, dtype: str, shape: tuple[int, ...], fill: float | None = None) -> Any:  # noqa: ANN401
    """An array of the same library as `like`, in the same place."""
    if hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
    else:
        homes = (sys.modules.get(c.__module__.partition(".")[0]) for c in type(like).__mro__)
        library = next((h for h in reversed([*homes]) if hasattr(h, "empty")), None)
    kind = getattr(library, _LONG_NAMES.get(dtype, ""), None)
    if kind is None:
        raise UnsupportedError(f"mxjit cannot make a {type(like).__name__} of {dtype}")
    make, given = (library.empty, (shape,)) if fill is None else (library.full, (shape, fill))
    if library.__name__ == "cupy":  # which takes its device from the context
        with like.device:
            return make(*given, dtype=kind)
    if place_of(like) == CPU and library.__name__ == "numpy":
        return make(*given, dtype=kind)
    return make(*given, dtype=kind, device=like.device)
