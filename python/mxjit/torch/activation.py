"""An activation written in torch, as an expression for our kernels, and the other way round."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ..errors import UnsupportedError
from ..problem import Problem

_FUNCTIONS = ("abs", "erf", "exp", "gelu", "relu", "sigmoid", "silu", "softplus", "sqrt", "tanh")
_FORMULAS = {  # by the name of the ATen op, and the count of its operands
    **{(name, 1): name + "({})" for name in _FUNCTIONS},
    ("_to_copy", 1): "{}",
    ("clone", 1): "{}",
    ("neg", 1): "(-{})",
    ("reciprocal", 1): "(1 / {})",
    ("add", 2): "({} + {})",
    ("sub", 2): "({} - {})",
    ("rsub", 2): "({1} - {0})",
    ("mul", 2): "({} * {})",
    ("div", 2): "({} / {})",
    ("pow", 2): "({} ^ {})",
    ("minimum", 2): "min({}, {})",
    ("maximum", 2): "max({}, {})",
    ("clamp_max", 2): "min({}, {})",
    ("clamp_min", 2): "max({}, {})",
}


def expression_of(activate: Callable[[Tensor], Tensor], names: Sequence[str]) -> str:
    """`activate` takes one column for each name, such as "gate" and "up", and gives one column."""
    with torch.inference_mode(False), torch.no_grad():  # so that composite ops come apart
        given = torch.ones(1, len(names), dtype=torch.float32, device="cpu")
        tracer = _Tracer(given, names)
        with tracer:
            result = activate(given)
    return tracer.text(result, 0)


def _address(row: Tensor, column: int) -> int:
    return row.data_ptr() + (column * row.stride(-1) * row.element_size() if row.numel() > 1 else 0)


class _Tracer(TorchDispatchMode):
    """Keeps the text of each element by its address, so that views need no rule."""

    def __init__(self, given: Tensor, names: Sequence[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.texts = {_address(given, i): name for i, name in enumerate(names)}
        self.alive = [given]  # so that no address is used twice

    def text(self, operand: Tensor | float, column: int) -> str:
        if isinstance(operand, Tensor):
            if known := self.texts.get(_address(operand, column)):
                return known
            if operand.dim() or isinstance(operand, nn.Parameter):
                raise UnsupportedError("its activation has weights of its own")
        return f"({float(operand)!r})"

    def __torch_dispatch__(
        self,
        op: Any,  # noqa: ANN401
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        result = op(*args, **(kwargs or {}))
        if op.is_view:
            return result
        name = op.overloadpacket.__name__.removesuffix("_")
        formula, operands = _formula(name, args, kwargs or {})
        columns = range(result.numel())
        texts = [formula.format(*(self.text(each, i) for each in operands)) for i in columns]
        self.texts.update({_address(result, i): texts[i] for i in columns})
        self.alive.append(result)
        return result


def _formula(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[str, Sequence[Any]]:
    if name == "clamp":
        formula, operands = "{}", [args[0]]
        for function, bound in zip(("max", "min"), args[1:], strict=False):
            if bound is not None and not math.isinf(bound):
                formula, operands = f"{function}({formula}, {{}})", [*operands, bound]
        return formula, operands
    if name == "gelu" and kwargs.get("approximate") == "tanh":
        return "gelu_tanh({})", args
    changes_type = name == "_to_copy" and kwargs.get("dtype", torch.float32).is_floating_point
    if (name, len(args)) not in _FORMULAS or (kwargs and not changes_type):
        raise UnsupportedError(f"its activation uses `{name}`, which mxjit's expressions lack")
    return _FORMULAS[name, len(args)], args


# ---- From an expression to torch ----


def _least(a: Tensor | float, b: Tensor | float) -> Tensor:
    return a.clamp(max=b) if isinstance(a, Tensor) else _least(b, a)


def _most(a: Tensor | float, b: Tensor | float) -> Tensor:
    return a.clamp(min=b) if isinstance(a, Tensor) else _most(b, a)


_IN_TORCH = {
    **{name: getattr(torch.ops.aten, name) for name in (*_FUNCTIONS, "square")},
    "min": _least,
    "max": _most,
    "clamp": lambda v, low, high: _least(_most(v, low), high),
    "relu2": lambda v: v.relu().square(),
    "normal_cdf": lambda v: torch.erfc(v * -math.sqrt(0.5)) / 2,
    "gelu_tanh": lambda v: nn.functional.gelu(v, approximate="tanh"),
}


def halves_of(rows: Tensor, gate: str) -> tuple[Tensor, Tensor]:
    """The gate's and up's, along the last axis."""
    if gate == "interleaved":
        return rows[..., 0::2], rows[..., 1::2]
    first, second = rows.chunk(2, -1)
    return (first, second) if gate == "first" else (second, first)


def _evaluate(sums: Tensor, activation: str, rows: str, limit: float) -> Tensor:
    least = Problem(op="moe", weights="mxfp4", groups=1, top_k=1, n=32, k=32, gate=rows)
    text = str(dataclasses.replace(least, activation=activation).resolved().activation)
    gate, up = (sums, 1.0) if rows == "none" else halves_of(sums, rows)
    if text == "swigluoai":
        gate = gate.clamp(max=limit)
        text = f"gate * sigmoid(1.702 * gate) * (clamp(up, {-limit}, {limit}) + 1)"
    elif text in _IN_TORCH:
        text += "(gate) * up"
    # The library has parsed and spelt this text, so it is arithmetic and nothing else.
    result: Tensor = eval(text.replace("^", "**"), {**_IN_TORCH, "gate": gate, "up": up})
    return result


# Dynamo cannot follow `eval`. It stops at an op, and what comes after it looks inside.
torch.library.define("mxjit::activate", torch.library.infer_schema(_evaluate, mutates_args=()))
torch.library.impl("mxjit::activate", "CompositeImplicitAutograd", _evaluate)


def activate(p: Problem, sums: Tensor) -> Tensor:
    """A resolved problem's activation, which autograd can follow."""
    h: Tensor = torch.ops.mxjit.activate(sums, p.activation, p.gate, float(p.swiglu_limit))
    return h
