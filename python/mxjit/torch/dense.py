"""The dense product on tensors. At small M, the host's time in here is all that a call takes."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..device import Host
from ..errors import InvalidArgumentError
from ..plan import HostPlan, Layer
from ..problem import Problem, code_bytes
from .tensors import DTYPES, aligned, current_gpu, gpu_stream, in_host_memory, view, views

Product = Callable[[Tensor], Tensor]


def product(layer: Layer, device: torch.device) -> Product:
    """What takes x [..., K] to y [..., N], on the current stream."""
    p = layer.plan.problem
    x_type, y_type, n, k = DTYPES[str(p.x)], DTYPES[str(p.y)], p.n, p.k
    gpu, empty, uint8 = device.index if device.type == "cuda" else -1, torch.empty, torch.uint8
    launch, workspace_bytes = layer.raw_gemm(), layer.plan.workspace_bytes
    on_host = isinstance(layer.plan, HostPlan) and not (p.fp8 or p.batch_invariant)

    def multiply(x: Tensor) -> Tensor:
        *rows, columns = x.shape or (0,)
        if columns != k or x.dtype is not x_type or x.device != device:
            raise InvalidArgumentError(
                f"x is {x.dtype} {list(x.shape)} on {x.device}, "
                f"but must be {x_type} [..., {k}] on {device}"
            )
        if on_host:
            return _multiply_on_host(layer, aligned(x.reshape(-1, k))).to(y_type).view(*rows, n)
        if gpu >= 0 and gpu != current_gpu():
            with torch.cuda.device(gpu):
                return product(layer, device)(x)
        m, address, stride = x.numel() // k, x.data_ptr(), 0
        if address % 16 or not x.is_contiguous():
            x = aligned(x.reshape(m, k))
            address, stride = x.data_ptr(), x.stride(0)
        y = empty(*rows, n, dtype=y_type, device=device)
        stream = gpu_stream(gpu) if gpu >= 0 else 0
        if room := workspace_bytes(m):
            workspace = empty(room, dtype=uint8, device=device)
            launch(stream, m, address, stride, y.data_ptr(), 0, workspace.data_ptr(), room)
        else:
            launch(stream, m, address, stride, y.data_ptr(), 0, 0, 0)
        return y

    return multiply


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


def _multiply_on_host(layer: Layer, x: Tensor) -> Tensor:
    """The reference's operands, summed in fp32 by BLAS: its own sums are too slow for a model."""
    plan, p = layer.plan, layer.plan.problem
    assert isinstance(plan, HostPlan)
    plan.check_layout(layer.layout)
    seen = {**layer.views, **plan.matrices(layer.views["packed"].address)}
    held = {name: in_host_memory(one) for name, one in seen.items()}
    w = _decode(str(p.weights), p.block, held["codes"], held["scales"])
    with torch.autocast("cpu", enabled=False):
        y = _round(p, x.detach(), held.get("x_global_scale")) @ w.T
    for name in ("global_scale", "x_global_scale"):
        if name in held:
            y *= held[name]
    return y.add_(held["bias"]) if "bias" in held else y
