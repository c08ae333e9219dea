"""Problems and formats, by the names that the command line and manifests use."""

import ctypes
import dataclasses
import functools
import json
from typing import Any, Literal

from . import _c
from .errors import InvalidArgumentError

Op = Literal["gemm", "bmm", "grouped", "masked", "moe", "quantize", "dequantize"]

FORMATS = tuple(name for name, i in _c.TYPES.items() if _c.library.mxjit_type_block(i))
_FORMATS = {name: _c.TYPES[name] for name in FORMATS}

MATRICES = ("codes", "scales", "w2_codes", "w2_scales")
"""The operands that a repack takes. A layer's others are its terms."""

_CHOICES = {
    "op": _c.enum("gemm bmm grouped masked moe quantize dequantize"),
    "global_scale": {"tensor": 1, "column": 2, "half": 3},
    "scale_rule": _c.enum("even floor ceil rceil even175"),
    "gate": _c.enum("first second interleaved none"),
    "rounding": _c.enum("even away zero stochastic"),
    **dict.fromkeys(("weights", "acts"), _FORMATS),
    **dict.fromkeys(("x", "y", "bias"), _c.TYPES),
}
_FLAGS = {
    "unaligned": ("flags", 0),
    "batch_invariant": ("flags", 1),
    "fp8": ("flags", 2),
    "accumulate": ("flags", 7),
    "y_scale": ("flags", 8),
    "weight_on_input": ("flags", 9),
    "columnwise": ("quantize_flags", 0),
    "hadamard": ("quantize_flags", 1),
    "plain_zeros": ("quantize_flags", 2),
    "as_acts": ("quantize_flags", 3),
}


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
    columnwise: bool = False
    hadamard: bool = False
    plain_zeros: bool = False
    as_acts: bool = False

    def resolved(self) -> "Problem":
        """The same with its defaults filled in. Raises if no device could serve it."""
        return _resolve(self)

    def to_json(self) -> str:
        fields = dataclasses.fields(self)
        given = {f.name: v for f in fields if (v := getattr(self, f.name)) != f.default}
        return json.dumps(given, default=lambda number: number.item())  # as NumPy's have

    @staticmethod
    @functools.cache
    def from_json(text: str) -> "Problem":
        return Problem(**json.loads(text))

    def to_c(self) -> _c.Struct:
        values: dict[str, Any] = {"flags": 0, "quantize_flags": 0}
        for name, value in vars(self).items():
            if name in _FLAGS:
                word, bit = _FLAGS[name]
                values[word] |= bool(value) << bit
            elif name != "activation":
                values[name] = _c.choose(name, value, _CHOICES[name]) if name in _CHOICES else value
        struct = _c.Problem(**values)
        if self.activation is not None:
            _c.call("problem_set_activation", struct, _c.text(self.activation))
        return struct

    @staticmethod
    def from_c(struct: _c.Struct) -> "Problem":
        values: dict[str, Any] = {}
        for name in (field.name for field in dataclasses.fields(Problem)):
            if name in _FLAGS:
                word, bit = _FLAGS[name]
                values[name] = bool(getattr(struct, word) >> bit & 1)
            else:
                value = getattr(struct, name)
                values[name] = _c.name_of(value, _CHOICES[name]) if name in _CHOICES else value
        activation = _c.library.mxjit_problem_activation(ctypes.byref(struct)).decode()
        return Problem(**{**values, "activation": None if activation == "none" else activation})

    def operands(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and shape of everything that a layer holds, by the names that plans take."""
        p = self.resolved()
        if not p.n:
            raise InvalidArgumentError(f"{p.op} has no weights")
        assert p.weights
        stack = () if p.op == "gemm" else (p.groups,)
        experts = () if p.op == "bmm" else stack  # a batch shares its terms
        rows = 2 * p.n if p.activation and p.gate != "none" else p.n
        products = [("", rows, p.k), ("w2_", p.k, p.n)] if p.op == "moe" else [("", rows, p.k)]
        found: dict[str, tuple[str, tuple[int, ...]]] = {}
        for prefix, n, k in products:
            found[prefix + "codes"] = "u8", (*stack, n, code_bytes(p.weights, k))
            found[prefix + "scales"] = "u8", (*stack, n, k // p.block)
            if p.global_scale:
                each = {"column": (n,), "half": () if prefix else (2,)}.get(p.global_scale, ())
                found[prefix + "global_scale"] = "f32", (*experts, *each) or (1,)
            if p.bias:
                found[prefix + "bias"] = p.bias, (*experts, n)
            if has_global_scale(p.acts):
                found[prefix + "x_global_scale"] = "f32", experts or (1,)
        return found

    def terms(self) -> tuple[str, ...]:
        return _terms(self)


@functools.cache
def _terms(problem: Problem) -> tuple[str, ...]:
    return tuple(name for name in problem.operands() if name not in MATRICES)


@functools.cache
def _resolve(problem: Problem) -> Problem:
    resolved = _c.Problem()
    _c.call("problem_resolve", problem.to_c(), resolved)
    return Problem.from_c(resolved)
