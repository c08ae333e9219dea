"""The dense product on the CPU, summed in fp32 by BLAS: the reference is too slow for a model."""

import torch
from torch import Tensor

from .. import _c
from ..arrays import CPU, View
from ..device import Host
from ..plan import HostPlan, Launch, Layer, Plan, check_operands
from ..problem import Problem, code_bytes
from .tensors import in_host_memory, view, views

_HOST = Host()


def _decode(format: str, block: int, codes: Tensor, scales: Tensor) -> Tensor:
    values = codes.new_empty(len(codes), scales.shape[1] * block, dtype=torch.float32)
    plan = _HOST.plan(Problem(op="dequantize", x=format, y="f32", acts_block=block))
    plan.dequantize(view(codes), view(scales), view(values))
    return values


def _round(p: Problem, x: Tensor, global_scale: Tensor | None) -> Tensor:
    if not p.acts:
        return x.float()
    codes = x.new_empty(len(x), code_bytes(p.acts, p.k), dtype=torch.uint8)
    scales = codes.new_empty(len(x), p.k // p.acts_block)
    rounding = Problem(
        op="quantize",
        x=p.x,
        acts=p.acts,
        acts_block=p.acts_block,
        scale_rule=p.scale_rule,
        as_acts=True,
    )
    extras = views({"global_scale": global_scale})
    _HOST.plan(rounding).quantize(view(x), view(codes), view(scales), **extras)
    return _decode(p.acts, p.acts_block, codes, scales)


def _multiply(layer: Layer, x: Tensor) -> Tensor:
    plan, p = layer.plan, layer.plan.problem
    assert isinstance(plan, HostPlan)
    plan.check_layout(layer.layout)
    seen = {**layer.views, **plan.matrices(layer.views["packed"].address)}
    held = {name: in_host_memory(one) for name, one in seen.items()}
    w = _decode(str(p.weights), p.block, held["codes"], held["scales"])
    with torch.autocast("cpu", enabled=False):
        y = _round(p, x, held.get("x_global_scale")) @ w.T
    for name in ("global_scale", "x_global_scale"):
        if name in held:
            y *= held[name]
    return y.add_(held["bias"]) if "bias" in held else y


def serves(plan: Plan) -> bool:
    p = plan.problem
    is_plain = p.op == "gemm" and p.x in ("bf16", "f16") and not p.activation and not p.accumulate
    return (
        isinstance(plan, HostPlan) and is_plain and not (p.fp8 or p.batch_invariant or p.segments)
    )


def launcher(layer: Layer) -> Launch:
    """Stands in for the layer's own. Its operands are x and then y."""
    problem = layer.plan.problem.to_c()

    def launch(operands: bytes, stream: int, workspace: int, room: int) -> None:
        check_operands(problem, _c.INPUT | _c.OUTPUT, operands)
        x, y = (
            in_host_memory(
                View(one.data, one.dtype.decode(), (*one.shape[:2],), (*one.strides[:2],), CPU)
            )
            for one in (_c.Operand * 2).from_buffer_copy(operands)
        )
        y.copy_(_multiply(layer, x))

    return launch
