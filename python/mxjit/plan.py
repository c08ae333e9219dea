"""Plans and their launches, for callers who own their buffers and streams.

Nothing here compiles, allocates or waits, so a CUDA graph can capture it. A stream is the address
of a CUstream or a hipStream_t; 0 is the default stream.
"""

import ctypes
import dataclasses
import functools
import math
import struct
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from . import _c
from .arrays import CPU, Array, Place, View, check_place, dense_strides, view
from .errors import InvalidArgumentError
from .problem import MATRICES, Problem, code_bytes

Operand = Array | View

RawGemm = Callable[[int, int, int, int, int, int, int, int], None]
"""(stream, m, x, x's stride, y, y's stride, workspace, its bytes), with arrays as addresses."""

Launch = Callable[[bytes, int, int, int], None]
"""(a call's own operands from `_c.operand`, x first; stream, workspace, its bytes)"""


class Weights(NamedTuple):
    """Repacked weights. They must not be stored."""

    packed: Operand
    layout: int


@dataclasses.dataclass(frozen=True)
class Layer:
    """Weights and their terms, checked against a plan once. It keeps their arrays alive."""

    plan: "Plan"
    layout: int
    views: Mapping[str, View]
    launch: Launch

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

        gemm: segment_ends. bmm: y_scale. grouped and masked: counts. moe: topk_ids, topk_weights,
        and optionally expert_map. Any op: x_scales, if x comes as codes or as FP8.
        """
        seen = _see(self.plan.place, stream, {"x": x, "y": y, **inputs}, written=("y",))
        address = room = 0
        if workspace is not None:
            work = _buffer("workspace", workspace, self.plan.place, stream)
            address, room = work.address, work.shape[0]
        self.launch(_listed(seen), stream, address, room)

    def raw_gemm(self) -> RawGemm:
        """The dense product on addresses, whose types and shapes it cannot check."""
        p = self.plan.problem
        if p.op != "gemm":
            raise InvalidArgumentError(f"the plan is for {p.op}, not for gemm")
        pack = _c.OPERAND[2].pack
        x_name, x_type, y_name, y_type = map(_c.address_of, ("x", p.x, "y", p.y))

        def gemm(
            stream: int, m: int, x: int, x_stride: int, y: int, y_stride: int, work: int, room: int
        ) -> None:
            operands = pack(x_name, x_type, x, 2, m, p.k, x_stride or p.k, 1)
            operands += pack(y_name, y_type, y, 2, m, p.n, y_stride or p.n, 1)
            self.launch(operands, stream, work, room)

        return gemm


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

    def repack(self, packed: Operand, *, stream: int = 0, **matrices: Operand | None) -> Weights:
        """Fills `packed` from `codes` and `scales`, and for moe `w2_codes` and `w2_scales`."""
        seen = _see(self.place, stream, matrices)
        check_operands(self.problem.to_c(), _c.MATRIX, _listed(seen))
        to = _buffer("packed", packed, self.place, stream, self.packed_bytes)
        return Weights(packed, self._repack(seen, to, stream))

    def unpack(
        self, weights: Weights, values: Operand, matrix: int = 0, *, stream: int = 0
    ) -> None:
        """Fills dense bf16 `values` with each code times its scale. The problem has `unpack`."""
        if not self.problem.unpack:
            raise InvalidArgumentError("the plan's problem lacks `unpack`")
        packed = _buffer("packed", weights.packed, self.place, stream, self.packed_bytes)
        to = view(values, stream, writable=True)
        to.expect("values", self.place, "bf16", self.problem.matrix_shape(matrix))
        self._unpack(packed.address, weights.layout % 2**64, matrix, to, stream)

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
        seen = _see(self.place, stream, terms)
        check_operands(self.problem.to_c(), _c.TERM, held := _listed(seen))
        packed = _buffer("packed", weights.packed, self.place, stream, self.packed_bytes)
        layout, flags = weights.layout % 2**64, _c.flags(constant_weights, not overlap)
        launch = self._launcher(packed.address, layout, flags, held + _c.NO_MORE_OPERANDS)
        return Layer(self, layout, {**seen, "packed": packed}, launch)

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
        """`rest` may hold global_scale, seed (an i64), column_codes and column_scales; and on a
        device row_indices, row_weights, gradient and row_weight_gradients."""
        p = self._expect("quantize")
        given = {"values": values, "codes": codes, "scales": scales, **rest}
        written = "codes", "scales", "column_codes", "column_scales", "row_weight_gradients"
        seen = _see(self.place, stream, given, written)
        c = p.to_c()
        args = _c.QuantizeArgs(
            **_cast_fields(p, seen),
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
        given = {"values": values, "codes": codes, "scales": scales, "global_scale": global_scale}
        seen = _see(self.place, stream, given, written=("values",))
        c = p.to_c()
        args = _c.DequantizeArgs(
            **_cast_fields(p, seen), format=c.x, block=c.acts_block, values_type=c.y, stream=stream
        )
        self._cast("dequantize", args)

    def _expect(self, op: str) -> Problem:
        if self.problem.op != op:
            raise InvalidArgumentError(f"the plan is for {self.problem.op}, not for {op}")
        return self.problem

    # What follows is all that the host does differently.

    def _cast(self, name: str, args: _c.Struct) -> None:
        _c.call(name, self._handle, args)

    def _repack(self, matrices: Mapping[str, View], to: View, stream: int) -> int:
        weights, operands = (ctypes.c_uint64 * 2)(), _listed(matrices) + _c.NO_MORE_OPERANDS
        where = ctypes.c_void_p(stream), ctypes.c_void_p(to.address), ctypes.c_size_t(to.shape[0])
        _c.call("repack_operands", self._handle, operands, *where, weights)
        return int(weights[1])

    def _unpack(self, packed: int, layout: int, matrix: int, to: View, stream: int) -> None:
        args = _c.UnpackArgs(
            stream=stream,
            weights=(packed, layout),
            matrix=matrix,
            values=to.address,
            values_bytes=2 * math.prod(to.shape),
        )
        _c.call("unpack", self._handle, args)

    def _launcher(self, packed: int, layout: int, flags: int, held: bytes) -> Launch:
        assert self._handle
        call, handle = _c.library.mxjit_launch, self._handle._as_parameter_
        pack, size = _c.LAUNCH_ARGS.pack, _c.LAUNCH_ARGS.size

        def launch(operands: bytes, stream: int, workspace: int, room: int) -> None:
            args = pack(size, stream, packed, layout, workspace, room, flags)
            if status := call(handle, operands + held, args):
                raise _c.error(status)

        return launch


class HostPlan(Plan):
    """Its "packed" weights are the matrices end to end, and its kernel is the reference."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, CPU, None)

    def matrices(self, packed: int) -> dict[str, View]:
        """Where each lies in the packed weights."""
        found = {}
        for name, (dtype, shape) in self.problem.operands().items():
            if name in MATRICES:
                found[name] = View(packed, dtype, shape, dense_strides(shape), CPU)
                packed += math.prod(shape)
        return found

    @functools.cached_property
    def packed_bytes(self) -> int:
        return sum(math.prod(matrix.shape) for matrix in self.matrices(0).values())

    @functools.cached_property
    def layout(self) -> int:
        shapes = (matrix.shape for matrix in self.matrices(0).values())
        return hash((_c.TYPES[str(self.problem.weights)], *shapes)) % 2**63

    def _cast(self, name: str, args: _c.Struct) -> None:
        _c.call(f"host_{name}", args)

    def _repack(self, matrices: Mapping[str, View], to: View, stream: int) -> int:
        for name, seen in matrices.items():
            start = seen.expect(name, CPU, "u8", seen.shape)
            if -math.prod(seen.shape) < start - to.address < self.packed_bytes:
                raise InvalidArgumentError(f"packed overlaps {name}")
        for name, at in self.matrices(to.address).items():
            ctypes.memmove(at.address, matrices[name].address, math.prod(at.shape))
        return self.layout

    def _unpack(self, packed: int, layout: int, matrix: int, to: View, stream: int) -> None:
        self.check_layout(layout)
        p, held = self.problem, self.matrices(packed)
        codes, scales = (_as_rows(held[name]) for name in MATRICES[2 * matrix :][:2])
        cast = Problem(op="dequantize", x=p.weights, y="bf16", acts_block=p.block)
        HostPlan(cast).dequantize(codes, scales, _as_rows(to))

    def check_layout(self, layout: int) -> None:
        if layout != self.layout:
            raise InvalidArgumentError("the weights were repacked for another device or problem")

    def _launcher(self, packed: int, layout: int, flags: int, held: bytes) -> Launch:
        problem, rest = self.problem.to_c(), _listed(self.matrices(packed)) + held

        def launch(operands: bytes, stream: int, workspace: int, room: int) -> None:
            self.check_layout(layout)
            _c.call("host_launch", problem, operands + rest)

        return launch


class TwoPathPlan(Plan):
    """For `fp8_above`: each launch takes one of two plans, which read the same weights."""

    def __init__(self, problem: Problem, exact: Plan, fast: Plan) -> None:
        super().__init__(problem, exact.place, None)
        self._exact, self._fast = exact, fast
        self.packed_bytes = exact.packed_bytes
        self.workspace_bytes = lambda m: max(exact.workspace_bytes(m), fast.workspace_bytes(m))

    def _repack(self, matrices: Mapping[str, View], to: View, stream: int) -> int:
        return self._exact._repack(matrices, to, stream)

    def _launcher(self, packed: int, layout: int, flags: int, held: bytes) -> Launch:
        exact, fast = (p._launcher(packed, layout, flags, held) for p in (self._exact, self._fast))
        m_offset = _c.Operand.shape.offset + 8 * self.problem.is_batched()  # in x's shape
        m_of, above = struct.Struct(f"{m_offset}xq").unpack_from, self.problem.fp8_above

        def launch(operands: bytes, stream: int, workspace: int, room: int) -> None:
            (fast if m_of(operands)[0] > above else exact)(operands, stream, workspace, room)

        return launch


def check(problem: Problem, x: Operand, y: Operand, **operands: Operand | None) -> None:
    """Raises WrongResultError unless every element of y keeps the numeric contract.

    It takes host copies of all that `Plan.repack`, `Plan.bind` and the launch were given, and for
    an accumulating product `y_before`, with y's strides.
    """
    seen = _see(CPU, 0, {"x": x, "y": y, **operands})
    before = seen.pop("y_before", None)
    if before and before.strides != seen["y"].strides:
        raise InvalidArgumentError("y_before must have the strides of y")
    address = before and before.expect("y_before", CPU, "f32", seen["y"].shape, free=1)
    listed = _listed(seen) + _c.NO_MORE_OPERANDS
    m, paths = math.prod(seen["x"].shape[-2:-1]), problem.paths()
    path = paths[-1] if m > problem.fp8_above else paths[0]
    _c.call("host_check_operands", path.to_c(), listed, ctypes.c_void_p(address), None)


# ---- From arrays to operands. C checks their types and shapes, but cannot see their place. ----


def _see(
    place: Place, stream: int, arrays: Mapping[str, Operand | None], written: Collection[str] = ()
) -> dict[str, View]:
    seen = {}
    for name, array in arrays.items():
        if array is not None:
            seen[name] = view(array, stream, writable=name in written)
            check_place(name, seen[name].place, place)
    return seen


def _listed(seen: Mapping[str, View]) -> bytes:
    return b"".join(_c.operand(n, v.dtype, v.address, v.shape, v.strides) for n, v in seen.items())


def check_operands(problem: _c.Struct, roles: int, listed: bytes) -> None:
    _c.call("operands_check", problem, roles, listed + _c.NO_MORE_OPERANDS)


def _buffer(name: str, array: Operand, place: Place, stream: int, least: int = 0) -> View:
    seen = view(array, stream, writable=True)
    seen.expect(name, place, "u8", (size := math.prod(seen.shape),))
    if size < least:
        raise InvalidArgumentError(f"{name} has {size} bytes, and needs {least}")
    return seen


def _as_rows(dense: View) -> View:
    shape = math.prod(dense.shape[:-1]), dense.shape[-1]
    return View(dense.address, dense.dtype, shape, dense_strides(shape), dense.place)


def _cast_fields(p: Problem, seen: Mapping[str, View]) -> dict[str, int]:
    """Casts have no rows in the library's table of operands, so they are checked here."""
    if len(seen["values"].shape) != 2:
        raise InvalidArgumentError(f"values is {list(seen['values'].shape)}, but must have 2 axes")
    rows, columns = seen["values"].shape
    wanted: dict[str, tuple[str | None, tuple[int, ...]]]
    wanted = {"values": (p.x if p.op == "quantize" else p.y, (rows, columns))}
    fields = {}
    if p.gather:
        fields["values_rows"] = rows
        rows = math.prod(seen["row_indices"].shape) if "row_indices" in seen else 0
        wanted["row_indices"] = "i32", (rows,)
    if p.activation:
        wanted["row_weights"] = "f32", (rows,)
        activated = p.activated_columns(columns)
        if p.backward:
            wanted["gradient"] = p.x, (seen["values"].shape[0], activated)
            wanted["row_weight_gradients"] = "f32", (rows, activated // p.acts_block)
        else:
            columns = activated
    sides = {"": (rows, columns), "column_": (columns, -(-rows // p.acts_block) * p.acts_block)}
    for prefix, (height, width) in [*sides.items()][: 1 + p.columnwise]:
        wanted[prefix + "codes"] = "u8", (height, code_bytes(str(p.acts), width))
        wanted[prefix + "scales"] = "u8", (height, width // p.acts_block)
    if missing := wanted.keys() - seen.keys():
        raise InvalidArgumentError(f"the problem needs {min(missing)}")
    wanted.update(global_scale=("f32", (1,)), seed=("i64", (1,)))
    fields.update(rows=rows, columns=columns)
    for name, array in seen.items():
        if name not in wanted:
            raise InvalidArgumentError(f"this call of the problem takes no {name}")
        dtype, shape = wanted[name]
        has_stride = hasattr(_c.QuantizeArgs, f"{name}_stride")
        fields[name] = array.expect(name, array.place, dtype, shape, free=int(has_stride))
        if has_stride:
            fields[f"{name}_stride"] = array.stride(0)
    if p.gather and not fields["values_rows"]:
        fields["values"] = 0
    return fields
