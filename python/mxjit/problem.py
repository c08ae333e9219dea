"""Problems and formats, by the names that the command line and manifests use."""

import ctypes
import dataclasses
import functools
import json
from typing import Any, Literal

from . import _c
from .errors import InvalidArgumentError

Op = Literal["gemm", "bmm", "grouped", "masked", "moe", "quantize", "dequantize"]

_FORMATS = _c.choices("weights")
FORMATS = tuple(_FORMATS)

MATRICES = ("codes", "scales", "w2_codes", "w2_scales")
"""The operands that a repack takes. A layer's others are its terms."""

SEGMENT_STEP = 128

_WORDS = {getattr(_c.Problem, word).offset: word for word in ("flags", "quantize_flags")}
_FLAGS = {name: (_WORDS[offset], flag) for name, offset, flag in _c.fields() if flag}


def code_bytes(format: str, elements: int) -> int:
    """What the codes of so many elements take."""
    bits: int = _c.library.mxjit_type_bits(_c.choose("the format", format, _FORMATS))
    return elements * bits // 8


def default_block(format: str) -> int:
    block: int = _c.library.mxjit_type_block(_c.choose("the format", format, _FORMATS))
    return block


def has_global_scale(format: str | None) -> bool:
    return format == "nvfp4"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """`mxjit_problem`, whose header documents each field. None and 0 select the default."""

    op: Op = "gemm"
    weights: str | None = None
    block: int = 0
    x: str | None = None
    y: str | None = None
    bias: str | None = None
    global_scale: str | None = None
    n: int = 0
    k: int = 0
    min_m: int = 0
    max_m: int = 0
    acts: str | None = None
    acts_block: int = 0
    scale_rule: str = "even"
    groups: int = 0
    top_k: int = 0
    segments: int = 0
    activation: str | None = None
    gate: str = "first"
    swiglu_limit: float = 0
    rounding: str = "even"
    unaligned: bool = False
    batch_invariant: bool = False
    fp8: bool = False
    accumulate: bool = False
    y_scale: bool = False
    weight_on_input: bool = False
    unpack: bool = False
    padded: bool = False
    gather: bool = False
    backward: bool = False
    columnwise: bool = False
    hadamard: bool = False
    plain_zeros: bool = False
    as_acts: bool = False
    fp8_above: int = 0
    """Python's own: the exact path up to this M and the FP8 path beyond, on the same weights."""

    def resolved(self) -> "Problem":
        """The same with its defaults filled in. Raises if no device could serve it."""
        return _resolve(self)

    def paths(self) -> list["Problem"]:
        """The problems that the C library plans for this one: itself, unless it has `fp8_above`."""
        if not self.fp8_above:
            return [self]
        p = dataclasses.replace(self, fp8_above=0)
        whole = p.resolved()
        if self.fp8_above < 0 or whole.x != "bf16" or whole.acts or p.fp8 or p.batch_invariant:
            raise InvalidArgumentError(
                "fp8_above must be positive, with a bf16 x and no acts, fp8 or batch_invariant"
            )
        exact = dataclasses.replace(p, max_m=min(whole.max_m, self.fp8_above))
        fast = dataclasses.replace(p, fp8=True, min_m=max(whole.min_m, self.fp8_above + 1))
        return [exact] * (whole.min_m <= exact.max_m) + [fast] * (fast.min_m <= whole.max_m)

    def to_json(self) -> str:
        fields = dataclasses.fields(self)
        given = {f.name: v for f in fields if (v := getattr(self, f.name)) != f.default}
        return json.dumps(given, default=lambda number: number.item())  # as NumPy's have

    @staticmethod
    @functools.cache
    def from_json(text: str) -> "Problem":
        return Problem(**json.loads(text))

    def to_c(self) -> _c.Struct:
        values: dict[str, Any] = dict.fromkeys(_WORDS.values(), 0)
        for name, value in vars(self).items():
            if name in _FLAGS:
                word, flag = _FLAGS[name]
                values[word] |= flag if value else 0
            elif name not in ("activation", "fp8_above"):
                choices = _c.choices(name)
                values[name] = _c.choose(name, value, choices) if choices else value
        struct = _c.Problem(**values)
        if self.activation is not None:
            _c.call("problem_set_activation", struct, _c.text(self.activation))
        return struct

    @staticmethod
    def from_c(struct: _c.Struct) -> "Problem":
        values: dict[str, Any] = {}
        for field in dataclasses.fields(Problem):
            word, flag = _FLAGS.get(field.name, (field.name, 0))
            if value := getattr(struct, word, 0):
                choice = _c.name_of(value, _c.choices(word))
                values[field.name] = bool(value & flag) if flag else choice or value
        activation = _c.library.mxjit_problem_activation(ctypes.byref(struct)).decode()
        return Problem(**{**values, "activation": None if activation == "none" else activation})

    def operands(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and shape of everything that a layer holds, by the names that plans take."""
        return dict(_operands(self, _c.MATRIX | _c.TERM))

    def terms(self) -> tuple[str, ...]:
        return tuple(_operands(self, _c.TERM))

    def matrix_shape(self, matrix: int = 0) -> tuple[int, ...]:
        """That of the weights' values. Matrix 1 is a MoE layer's w2."""
        if matrix not in range(1 + (self.op == "moe")):
            raise InvalidArgumentError(f"a problem of {self.op} has no matrix {matrix}")
        _, shape = self.operands()[MATRICES[2 * matrix]]
        return *shape[:-1], self.n if matrix else self.k

    def is_batched(self) -> bool:
        return self.op in ("bmm", "masked")

    def activated_columns(self, columns: int) -> int:
        """What the activation makes of so many."""
        if not self.activation or self.gate == "none":
            return columns
        if columns % 2:
            raise InvalidArgumentError(f"{columns} columns do not divide into a gate's and up's")
        return columns // 2

    def y_columns(self) -> int:
        return self.k if self.op == "moe" else self.n


@functools.cache
def _operands(problem: Problem, roles: int) -> dict[str, tuple[str, tuple[int, ...]]]:
    listed = (_c.Operand * _c.MAX_OPERANDS)()
    _c.call("problem_operands", problem.to_c(), ctypes.c_int64(0), listed)
    return {
        one.name.decode(): (one.dtype.decode(), tuple(one.shape[: one.rank]))
        for one in listed
        if one.role & roles
    }


@functools.cache
def _resolve(problem: Problem) -> Problem:
    resolved = _c.Problem()
    _c.call("problem_resolve", problem.to_c(), resolved)
    for path in problem.paths() if problem.fp8_above else ():
        path.resolved()
    return dataclasses.replace(Problem.from_c(resolved), fp8_above=problem.fp8_above)
