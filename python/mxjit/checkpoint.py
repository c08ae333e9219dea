"""Quantized Hugging Face folders. docs/checkpoints.md has the schemes."""

import ctypes
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from . import _c
from .device import FilePath
from .errors import UnsupportedError
from .problem import Problem

_Visitor = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_BRIEF_MATRICES = True
_KINDS = ("plain", "other_format", "block_scaled")


class Stored(NamedTuple):
    """A dense tensor in host memory, for `torch.frombuffer` or `numpy.frombuffer`."""

    dtype: str
    shape: tuple[int, ...]
    data: bytearray


class Checkpoint:
    """The options are among those of `mxjit_checkpoint_options`."""

    def __init__(
        self,
        folder: FilePath,
        *,
        x: str | None = None,
        tensor_parallel: int = 1,
        rank: int = 0,
        weight_only: bool = False,
        share_x_scale: bool = False,
        scales_input: bool = False,
        rotates: bool = False,
        family: str | None = None,
        activation: str | None = None,
    ) -> None:
        options = _c.CheckpointOptions(
            x=_c.choose("x", x, _c.TYPES),
            tensor_parallel=tensor_parallel,
            rank=rank,
            flags=_c.flags(weight_only, share_x_scale, scales_input, rotates, _BRIEF_MATRICES),
            family=family,
            activation=activation,
        )
        self._handle = _c.Handle("checkpoint_open", "checkpoint_close", _c.text(folder), options)
        self._shares_x_scale = share_x_scale

    def layers(self) -> list[str]:
        """The linear and MoE layers, quantized or not."""
        names = (_c.library.mxjit_checkpoint_layer(self._handle, i) for i in itertools.count())
        return [name.decode() for name in itertools.takewhile(bool, names)]

    def kind(self, layer: str) -> str:
        """Is "plain", "other_format" or "block_scaled". The last may still be refused."""
        kind = ctypes.c_int()
        _c.call("checkpoint_kind", self._handle, _c.text(layer), ctypes.byref(kind))
        return _KINDS[kind.value]

    def problem(self, layer: str) -> Problem:
        """Raises UnsupportedError if the layer is not quantized, or not in a way that we know."""
        struct = _c.Problem()
        _c.call("checkpoint_problem", self._handle, _c.text(layer), struct)
        return Problem.from_c(struct)

    def tensor(self, name: str) -> Stored:
        """Any tensor of the folder. Its dtype is as the file spells it, in lower case."""
        found = _c.Tensor()
        _c.call("checkpoint_tensor", self._handle, _c.text(name), found)
        data = bytearray((ctypes.c_char * found.bytes).from_address(found.data or 0))
        return Stored(found.dtype.decode().lower(), tuple(found.shape[: found.rank]), data)

    def read(self, layer: str) -> dict[str, Stored]:
        """The `Problem.operands` of a layer, or of a fusion such as "...qkv_proj"."""
        problem = self.problem(layer)
        operands = {
            name: Stored(dtype, shape, bytearray(math.prod(shape) * (1 if dtype == "u8" else 4)))
            for name, (dtype, shape) in problem.operands().items()
        }

        def place(matrix: _c.Struct) -> None:
            prefix = "w2_" if matrix.product else ""
            own = {n: operands[prefix + n] for n in _TERMS if prefix + n in operands}
            rows = operands[prefix + "codes"].shape[-2]
            first = matrix.expert * rows + matrix.row
            for part in ("codes", "scales"):
                source, stride = getattr(matrix, part), getattr(matrix, f"{part}_stride")
                _copy_rows(operands[prefix + part], first, source, stride, matrix.rows)
            if matrix.bias:
                _convert(own["bias"], first, matrix.bias, matrix.bias_type, matrix.rows)
            if "global_scale" in own:  # they split the rows evenly
                scales = _floats(own["global_scale"])
                share = rows * problem.groups // len(scales)
                for i in range(first // share, (first + matrix.rows) // share):
                    scales[i] = matrix.global_scale
            if "x_global_scale" in own:
                self._place_x_scale(layer, matrix, _floats(own["x_global_scale"]))

        self._visit(layer, place)
        return operands

    def input_scale(self, layer: str) -> Stored | None:
        """What the caller multiplies x by, given `scales_input`: f32 [K], or None."""
        scales = []

        def convert(matrix: _c.Struct) -> None:
            if matrix.input_scale:
                scales.append(Stored("f32", (matrix.columns,), bytearray(4 * matrix.columns)))
                _convert(scales[-1], 0, matrix.input_scale, matrix.input_scale_type, matrix.columns)

        self._visit(layer, convert)
        return scales[0] if scales else None

    def _visit(self, layer: str, use: Callable[[_c.Struct], None]) -> None:
        """A matrix's pointers live only for its visit, and an exception cannot pass through C."""
        raised: list[BaseException] = []

        def visit(_context: int, address: int) -> int:
            try:
                if not raised:
                    use(_c.StoredMatrix.from_address(address))
            except BaseException as error:
                raised.append(error)
            return 0

        _c.call("checkpoint_matrices", self._handle, _c.text(layer), _Visitor(visit), None)
        if raised:
            raise raised[0]

    def _place_x_scale(
        self, layer: str, matrix: _c.Struct, scales: "ctypes.Array[ctypes.c_float]"
    ) -> None:
        index = matrix.expert % len(scales)  # the matrices of a batch share one
        before = scales[index]
        if matrix.row and before != matrix.x_global_scale and not self._shares_x_scale:
            raise UnsupportedError(
                f"the matrices of '{layer}' round x with unequal global scales ({before:g} and "
                f"{matrix.x_global_scale:g}); pass weight_only or share_x_scale"
            )
        scales[index] = max(before, matrix.x_global_scale)


_TERMS = ("bias", "global_scale", "x_global_scale")


def _floats(stored: Stored) -> "ctypes.Array[ctypes.c_float]":
    return (ctypes.c_float * math.prod(stored.shape)).from_buffer(stored.data)


def _convert(to: Stored, first: int, source: int, source_type: int, count: int) -> None:
    given = ctypes.c_void_p(source), source_type, ctypes.c_size_t(count)
    _c.call("host_convert", ctypes.byref(_floats(to), 4 * first), _c.TYPES["f32"], *given)


def _copy_rows(to: Stored, first: int, source: int, stride: int, rows: int) -> None:
    width = to.shape[-1]
    start = ctypes.addressof(ctypes.c_char.from_buffer(to.data, first * width))
    if stride == width:
        width, rows = width * rows, 1
    for row in range(rows):
        ctypes.memmove(start + row * width, source + row * stride, width)
