"""Gaussian operands, really quantized, and the fp64 results that they should give."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from comparison.cells import EXPERTS, FORMATS, TOP_K, Cell, Format

PLAIN_TYPES = {"bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}
LARGEST_E4M3 = 448
SWIGLU_ALPHA, SWIGLU_LIMIT = 1.702, 7.0


class Matrix(NamedTuple):
    """[groups, N, K], the first element in the lowest bits. Plain types have no scales."""

    values: Tensor
    codes: Tensor
    scales: Tensor | None = None
    global_scale: float = 1


class Routing(NamedTuple):
    logits: Tensor
    ids: Tensor
    weights: Tensor


class Call(NamedTuple):
    x: Tensor
    y: Tensor
    routing: Routing


class Variant(NamedTuple):
    """One way for a peer to do the work. `launch` is given some deep copy of `weights`."""

    weights: Any
    launch: Callable[[Any, Call], object]


def magnitudes(form: Format) -> Tensor:
    """The value of each code without its sign."""
    fields = (divmod(code, 2**form.mantissa_bits) for code in range(2 ** (form.bits - 1)))
    bias = 2 ** (form.exponent_bits - 1) - 1
    values = (((e > 0) + m / 2**form.mantissa_bits) * 2 ** (max(e, 1) - bias) for e, m in fields)
    return torch.tensor([value for value in values if value <= form.largest])


def pack(codes: Tensor, bits: int) -> Tensor:
    count = 8 // math.gcd(8, bits)  # of codes that fill whole bytes
    words = codes[..., ::count].contiguous()
    for i in range(1, count):
        words |= codes[..., i::count] << i * bits
    return words[..., None].view(torch.uint8)[..., : count * bits // 8].flatten(-2).contiguous()


def quantize(w: Tensor, form: Format) -> Matrix:
    blocks = w.unflatten(-1, (-1, form.block))
    needed = blocks.abs().amax(-1) / form.largest
    if form.has_global_scale:
        global_scale = needed.max().item() / LARGEST_E4M3
        scales = (needed / global_scale).to(torch.float8_e4m3fn)
        factors = scales.float()[..., None] * global_scale
    else:
        global_scale, biased = 1, needed.log2().ceil().int() + 127
        scales = biased.to(torch.uint8).view(torch.float8_e8m0fnu)
        factors = (biased << 23).view(torch.float32)[..., None]
    table = magnitudes(form)
    codes = torch.bucketize(blocks.abs() / factors, (table[1:] + table[:-1]) / 2, out_int32=True)
    values = table[codes].mul_(factors).copysign_(blocks)
    codes |= blocks.signbit().int() << form.bits - 1
    return Matrix(values.flatten(-2), pack(codes.flatten(-2), form.bits), scales, global_scale)


def draw_matrix(name: str, groups: int, n: int, k: int) -> Matrix:
    w = torch.empty(groups, n, k).normal_(std=1 / 32)
    if name in FORMATS:
        return quantize(w, FORMATS[name])
    rounded = w.to(PLAIN_TYPES[name])
    return Matrix(rounded, rounded)


def sketch_matrix(name: str, groups: int, n: int, k: int) -> Matrix:
    """One row over and over, which is enough to have a peer compile and takes little memory."""
    values, codes, scales, global_scale = draw_matrix(name, 1, 1, k)

    def repeated(row: Tensor) -> Tensor:
        return row.view(torch.uint8).repeat(groups, n, 1).view(row.dtype)

    return Matrix(
        values, repeated(codes), None if scales is None else repeated(scales), global_scale
    )


def draw_calls(cell: Cell, count: int) -> list[Call]:
    """They share x and y, and each has its own uniform routing."""
    rows = (cell.groups, cell.m) if cell.op == "bmm" else (cell.m,)
    x = torch.randn(*rows, cell.k).to(PLAIN_TYPES.get(cell.format, torch.bfloat16))
    y = torch.empty(*rows, cell.matrices[-1][0], dtype=torch.bfloat16)
    logits = torch.randn(count, cell.m, EXPERTS)
    chosen, ids = logits.topk(TOP_K)
    routings = zip(logits, ids.int(), chosen.softmax(-1), strict=True)
    return [Call(x, y, Routing(*routing)) for routing in routings]


def expected_result(matrices: list[Matrix], call: Call) -> Tensor:
    x = call.x.double()
    if len(matrices) == 1:
        return (x @ matrices[0].values.double().mT).view(call.y.shape)
    y = torch.zeros_like(x)
    for expert, (w13, w2) in enumerate(zip(*(matrix.values for matrix in matrices), strict=True)):
        tokens, choices = torch.where(call.routing.ids == expert)
        both = x[tokens] @ w13.double().T
        gate = both[:, ::2].clamp(max=SWIGLU_LIMIT)
        up = both[:, 1::2].clamp(-SWIGLU_LIMIT, SWIGLU_LIMIT)
        h = gate * torch.sigmoid(SWIGLU_ALPHA * gate) * (up + 1)
        y[tokens] += call.routing.weights[tokens, choices, None] * (h @ w2.double().T)
    return y
