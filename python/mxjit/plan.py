"""Plans and their launches, for callers who own their buffers and streams.

Nothing here compiles, allocates or waits, so a CUDA graph can capture it. A stream is the address
of a CUstream or a hipStream_t; 0 is the default stream.
"""

import ctypes
import dataclasses
import functools
import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import _c
from .arrays import CPU, Array, Place, View, view
from .errors import InvalidArgumentError
from .problem import MATRICES, Problem, code_bytes

Operand = Array | View

RawGemm = Callable[[int, int, int, int, int, int, int, int], None]
"""(stream, m, x, x's stride, y, y's stride, workspace, its bytes), with arrays as addresses."""

_LAUNCHES = {
    "gemm": ("gemm", _c.GemmArgs),
    "bmm": ("bmm", _c.BmmArgs),
    "grouped": ("grouped", _c.GroupedArgs),
    "masked": ("grouped", _c.GroupedArgs),
    "moe": ("moe", _c.MoeArgs),
}


class Weights(NamedTuple):
    """Repacked weights. They must not be stored."""

    packed: Operand
    layout: int


@dataclasses.dataclass(frozen=True)
class Layer:
    """Weights and their terms, checked against a plan once. It keeps their arrays alive."""

    plan: "Plan"
    fields: Mapping[str, int]
    views: Mapping[str, View]

    def __call__(
        self,
        x: Operand,
        y: Operand,
        workspace: Operand | None = None,
        *,
        stream: int = 0,
        **inputs: Operand | None,
    ) -> None:
        """Launches the plan's op. `inputs` are what else it reads, by their names in C:

        gemm: x_scales, if x comes as codes. bmm: y_scale. grouped and masked: counts.
        moe: topk_ids, topk_weights, and optionally expert_map.
        """
        take = _Taker(self.plan.place, stream)
        _take_call(take, self.plan.problem, x, y, inputs)
        if workspace is not None:
            take.fields["workspace_bytes"] = take.buffer("workspace", workspace)
        self.plan.launch({**self.fields, **take.fields}, stream)

    def raw_gemm(self) -> RawGemm:
        """The dense product with the least host time. It cannot check types or shapes."""
        if self.plan.problem.op != "gemm":
            raise InvalidArgumentError(f"the plan is for {self.plan.problem.op}, not for gemm")
        return self.plan.prepare_gemm(self)


class Plan:
    """The kernels of one problem on one device. `Device.plan` makes it."""

    def __init__(self, problem: Problem, place: Place, handle: _c.Handle | None) -> None:
        self.problem = problem.resolved()
        self.place = place
        self._handle = handle
        self.workspace_bytes: Callable[[int], int] = functools.lru_cache(4096)(
            functools.partial(_c.library.mxjit_workspace_bytes, handle)
        )
        """What is enough for every M up to this one. Often 0."""

    @functools.cached_property
    def packed_bytes(self) -> int:
        return int(_c.library.mxjit_packed_bytes(self._handle))

    @functools.cached_property
    def _operands(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        return self.problem.operands()

    def repack(self, packed: Operand, *, stream: int = 0, **matrices: Operand | None) -> Weights:
        """Fills `packed` from `codes` and `scales`, and for moe `w2_codes` and `w2_scales`."""
        take = _Taker(self.place, stream)
        take.all({n: v for n, v in self._operands.items() if n in MATRICES}, matrices)
        take.fields["packed_bytes"] = take.buffer("packed", packed, self.packed_bytes)
        return Weights(packed, self._repack(take.fields, stream))

    def bind(
        self,
        weights: Weights,
        *,
        stream: int = 0,
        constant_weights: bool = False,
        overlap: bool = True,
        **terms: Operand | None,
    ) -> Layer:
        """`terms` are the rest of `Problem.operands`: bias, global_scale and so on.

        Pass `constant_weights` only if no launch will follow unfinished work that writes them.
        """
        take = _Taker(self.place, stream)
        take.all({n: v for n, v in self._operands.items() if n not in MATRICES}, terms)
        take.buffer("packed", weights.packed, self.packed_bytes)
        take.fields["layout"] = weights.layout % 2**64
        take.fields["flags"] = _c.flags(constant_weights, not overlap)
        return Layer(self, take.fields, take.views)

    def quantize(
        self,
        values: Operand,
        codes: Operand,
        scales: Operand,
        *,
        stream: int = 0,
        hadamard_signs: int = 0,
        **rest: Operand | None,
    ) -> None:
        """`rest` may hold global_scale, seed (an i64), column_codes and column_scales."""
        p = self._expect("quantize")
        take = _Taker(self.place, stream, written=("codes", "scales", *_COLUMNWISE))
        rows, columns = take.matrix("values", values, p.x)
        take.scaled("", codes, scales, p.acts, p.acts_block, rows, columns)
        if p.columnwise:
            padded = -(-rows // p.acts_block) * p.acts_block
            given = [rest.pop(name, None) for name in _COLUMNWISE]
            take.scaled("column_", given[0], given[1], p.acts, p.acts_block, columns, padded)
        take.all(_given(rest, global_scale="f32", seed="i64"), rest)
        c = p.to_c()
        args = _c.QuantizeArgs(
            **take.fields,
            format=c.acts,
            block=c.acts_block,
            scale_rule=c.scale_rule,
            values_type=c.x,
            rounding=c.rounding,
            flags=c.quantize_flags,
            hadamard_signs=hadamard_signs,
            stream=stream,
        )
        self._cast("quantize", args)

    def dequantize(
        self,
        codes: Operand,
        scales: Operand,
        values: Operand,
        *,
        stream: int = 0,
        global_scale: Operand | None = None,
    ) -> None:
        p = self._expect("dequantize")
        take = _Taker(self.place, stream, written=("values",))
        rows, columns = take.matrix("values", values, p.y)
        take.scaled("", codes, scales, p.x, p.acts_block, rows, columns)
        if global_scale is not None:
            take.one("global_scale", global_scale, "f32", (1,))
        c = p.to_c()
        args = _c.DequantizeArgs(
            **take.fields, format=c.x, block=c.acts_block, values_type=c.y, stream=stream
        )
        self._cast("dequantize", args)

    def _expect(self, op: str) -> Problem:
        if self.problem.op != op:
            raise InvalidArgumentError(f"the plan is for {self.problem.op}, not for {op}")
        return self.problem

    # What follows is all that the host does differently.

    def _cast(self, name: str, args: _c.Struct) -> None:
        _c.call(name, self._handle, args)

    def _repack(self, fields: Mapping[str, int], stream: int) -> int:
        weights = (ctypes.c_uint64 * 2)()
        _c.call("repack", self._handle, _c.RepackArgs(**fields, stream=stream), weights)
        return int(weights[1])

    def launch(self, fields: Mapping[str, int], stream: int) -> None:
        """Takes the fields of the op's struct in C, unchecked."""
        name, args = _LAUNCHES[self.problem.op]
        _c.call(name, self._handle, args(**fields, stream=stream))

    def prepare_gemm(self, layer: Layer) -> RawGemm:
        # Packing the struct as bytes is several times faster than setting its fields.
        fixed, at = bytes(_c.GemmArgs(**layer.fields)), _c.GemmArgs
        size, middle, end = (
            len(fixed),
            fixed[at.packed.offset : at.y.offset],
            fixed[at.flags.offset :],
        )
        pack = struct.Struct(f"NPqPq{len(middle)}sPqPN{len(end)}s").pack
        assert self._handle
        launch, handle = _c.library.mxjit_gemm, self._handle._as_parameter_

        def gemm(
            stream: int, m: int, x: int, x_stride: int, y: int, y_stride: int, work: int, room: int
        ) -> None:
            args = pack(size, stream, m, x, x_stride, middle, y, y_stride, work, room, end)
            if status := launch(handle, args):
                raise _c.error(status)

        vars(gemm)["layer"] = layer  # keeps its plan and its arrays alive
        return gemm


class HostPlan(Plan):
    """Its "packed" weights are the matrices end to end, and its kernel is the reference."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, CPU, None)

    @functools.cached_property
    def extents(self) -> dict[str, slice]:
        """Where each matrix lies in the packed weights."""
        extents, end = {}, 0
        for name in filter(self._operands.__contains__, MATRICES):
            extents[name] = slice(end, end := end + math.prod(self._operands[name][1]))
        return extents

    @functools.cached_property
    def packed_bytes(self) -> int:
        return max(extent.stop for extent in self.extents.values())  # type: ignore[no-any-return]

    @functools.cached_property
    def layout(self) -> int:
        shapes = [self._operands[name][1] for name in self.extents]
        return hash((self.problem.to_c().weights, *shapes)) % 2**63

    def _cast(self, name: str, args: _c.Struct) -> None:
        _c.call(f"host_{name}", args)

    def _repack(self, fields: Mapping[str, int], stream: int) -> int:
        for name, at in self.extents.items():
            ctypes.memmove(fields["packed"] + at.start, fields[name], at.stop - at.start)
        return self.layout

    def check_layout(self, layout: int) -> None:
        if layout != self.layout:
            raise InvalidArgumentError("the weights were repacked for another device or problem")

    def launch(self, fields: Mapping[str, int], stream: int) -> None:
        self.check_layout(fields["layout"])
        args = _c.CheckArgs(
            **{name: value for name, value in fields.items() if hasattr(_c.CheckArgs, name)},
            **{name: fields["packed"] + at.start for name, at in self.extents.items()},
            y_before=fields["y"] if self.problem.accumulate else 0,
        )
        _c.call("host_product", self.problem.to_c(), args, ctypes.c_void_p(fields["y"]))

    def prepare_gemm(self, layer: Layer) -> RawGemm:
        def gemm(
            stream: int, m: int, x: int, x_stride: int, y: int, y_stride: int, work: int, room: int
        ) -> None:
            call = {"m": m, "x": x, "x_stride": x_stride, "y": y, "y_stride": y_stride}
            self.launch({**layer.fields, **call}, stream)

        return gemm


def check(problem: Problem, x: Operand, y: Operand, **operands: Operand | None) -> None:
    """Raises WrongResultError unless every element of y keeps the numeric contract.

    It takes host copies of all that `Plan.repack`, `Plan.bind` and the launch were given, and for
    an accumulating product `y_before`, with y's strides.
    """
    p, take = problem.resolved(), _Taker(CPU, 0, written=())
    held = p.operands()
    take.all(held, {name: operands.pop(name, None) for name in held})
    before = operands.pop("y_before", None)
    _take_call(take, p, x, y, operands)
    if before is not None:
        if view(before).strides != view(y).strides:
            raise InvalidArgumentError("y_before must have the strides of y")
        take.one("y_before", before, "f32", view(y).shape, free=1)
    _c.call("host_check", p.to_c(), _c.CheckArgs(**take.fields), None)


# ---- From arrays to the fields of a struct ----

_COLUMNWISE = ("column_codes", "column_scales")


class _Taker:
    """C sees only addresses, so the types and shapes of arrays are checked here."""

    def __init__(
        self, place: Place, stream: int, written: tuple[str, ...] = ("y", "workspace", "packed")
    ) -> None:
        self.place, self.stream, self.written = place, stream, written
        self.fields: dict[str, int] = {}
        self.views: dict[str, View] = {}

    def see(self, name: str, array: Operand | None, rank: int) -> View:
        if array is None:
            raise InvalidArgumentError(f"the problem needs {name}")
        seen = view(array, self.stream, writable=name in self.written)
        if len(seen.shape) != rank:
            raise InvalidArgumentError(f"{name} is {list(seen.shape)}, but must have {rank} axes")
        return seen

    def one(
        self,
        name: str,
        array: Operand | None,
        dtype: str | None,
        shape: tuple[int, ...],
        free: int = 0,
    ) -> View:
        seen = self.see(name, array, len(shape))
        self.fields[name] = seen.expect(name, self.place, dtype, shape, free)
        self.views[name] = seen
        return seen

    def all(
        self,
        wanted: Mapping[str, tuple[str, tuple[int, ...]]],
        given: Mapping[str, Operand | None],
    ) -> None:
        for name, array in given.items():
            if array is not None and name not in wanted:
                raise InvalidArgumentError(f"this call of the problem takes no {name}")
        for name, (dtype, shape) in wanted.items():
            self.one(name, given.get(name), dtype, shape)

    def rows(
        self, name: str, array: Operand | None, dtype: str | None, shape: tuple[int, ...]
    ) -> None:
        seen = self.one(name, array, dtype, shape, free=len(shape) - 1)
        self.fields[f"{name}_stride"] = seen.stride(-2)
        if len(shape) == 3:
            self.fields[f"{name}_group_stride"] = seen.stride(0)

    def buffer(self, name: str, array: Operand, least: int = 0) -> int:
        seen = self.see(name, array, 1)
        if self.one(name, seen, "u8", seen.shape).shape[0] < least:
            raise InvalidArgumentError(f"{name} has {seen.shape[0]} bytes, and needs {least}")
        return seen.shape[0]

    def matrix(self, name: str, array: Operand, dtype: str | None) -> tuple[int, int]:
        seen = self.see(name, array, 2)
        self.rows(name, seen, dtype, seen.shape)
        self.fields["rows"], self.fields["columns"] = rows, columns = seen.shape
        return rows, columns

    def scaled(
        self,
        prefix: str,
        codes: Operand | None,
        scales: Operand | None,
        format: str | None,
        block: int,
        rows: int,
        columns: int,
    ) -> None:
        assert format
        self.rows(prefix + "codes", codes, "u8", (rows, code_bytes(format, columns)))
        self.rows(prefix + "scales", scales, "u8", (rows, columns // block))


def _given(given: Mapping[str, Any], **types: str) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Those of some optional single numbers that are there."""
    return {name: (dtype, (1,)) for name, dtype in types.items() if given.get(name) is not None}


def _take_call(
    take: _Taker, p: Problem, x: Operand, y: Operand, inputs: dict[str, Operand | None]
) -> None:
    stack = (p.groups,) if p.op in ("bmm", "masked") else ()
    x = take.see("x", x, len(stack) + 2)
    take.fields["m"] = m = x.shape[-2]
    if p.acts and p.x == p.acts:
        take.rows("x", x, "u8", (m, code_bytes(p.acts, p.k)))
        take.rows("x_scales", inputs.pop("x_scales", None), "u8", (m, p.k // p.acts_block))
    else:
        take.rows("x", x, p.x, (*stack, m, p.k))
    take.rows("y", y, p.y, (*stack, m, p.k if p.op == "moe" else p.n))

    wanted: dict[str, tuple[str, tuple[int, ...]]] = {}
    if p.y_scale:
        wanted["y_scale"] = "f32", (1,)
    if p.op in ("grouped", "masked"):
        wanted["counts"] = "i32", (p.groups,)
    if p.op == "moe":
        wanted.update(topk_ids=("i32", (m, p.top_k)), topk_weights=("f32", (m, p.top_k)))
        if inputs.get("expert_map") is not None:
            inputs["expert_map"] = seen = take.see("expert_map", inputs["expert_map"], 1)
            wanted["expert_map"] = "i32", seen.shape
            take.fields["expert_map_count"] = seen.shape[0]
    take.all(wanted, inputs)
