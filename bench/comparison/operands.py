"""Gaussian operands, really quantized, and the fp64 results that they should give.

A layer has up to billions of weights, so its rows are drawn from a small pool. That changes nothing
for a kernel, and lets the reference multiply by the pool and look up every element of the result.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from comparison.cells import FORMATS, Cell, Format

PLAIN_TYPES = {"bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}
LARGEST_E4M3, POOL_ROWS = 448, 1021
SWIGLU_ALPHA, SWIGLU_LIMIT = 1.702, 7.0


class Matrix(NamedTuple):
    """[groups, N, K], the first element in the lowest bits. Plain types have no scales."""

    pool: Tensor  # [POOL_ROWS, K], the values in fp64
    picks: Tensor  # [groups, N], the row of the pool that each row is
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
    """One way for a peer to do the work.

    `launch` is timed. It is given some deep copy of `weights`, and what `prepare` made of a call.
    """

    name: str
    weights: Any
    launch: Callable[[Any, Any], object]
    prepare: Callable[[Call], object] = lambda call: call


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


def quantize(w: Tensor, form: Format) -> tuple[Tensor, Tensor, Tensor, float]:
    """The values, codes, scales and global scale."""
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
    return values.flatten(-2), pack(codes.flatten(-2), form.bits), scales, global_scale


def picked(rows: Tensor, picks: Tensor) -> Tensor:
    return rows.view(torch.uint8)[picks].view(rows.dtype)


def draw_matrix(name: str, groups: int, n: int, k: int) -> Matrix:
    w, picks = torch.empty(POOL_ROWS, k).normal_(std=1 / 32), torch.randint(POOL_ROWS, (groups, n))
    if name in PLAIN_TYPES:
        rounded = w.to(PLAIN_TYPES[name])
        return Matrix(rounded.double(), picks, picked(rounded, picks))
    values, codes, scales, global_scale = quantize(w, FORMATS[name])
    return Matrix(values.double(), picks, picked(codes, picks), picked(scales, picks), global_scale)


def draw_routing(cell: Cell) -> Routing:
    """The top k of log chances plus Gumbel noise are draws without replacement."""
    noise = torch.empty(cell.m, cell.groups).exponential_().log_().neg_()
    logits = noise - cell.skew * torch.arange(1, cell.groups + 1).log()
    chosen, ids = logits.topk(cell.top_k)
    return Routing(logits, ids, chosen.softmax(-1))


def draw_calls(cell: Cell, count: int) -> list[Call]:
    """They share x and y, and each call of an MoE layer has its own routing."""
    rows = (cell.groups, cell.m) if cell.op == "bmm" else (cell.m,)
    x = torch.randn(*rows, cell.k).to(PLAIN_TYPES.get(cell.format, torch.bfloat16))
    y = torch.empty(*rows, cell.matrices[-1][0], dtype=torch.bfloat16)
    unrouted = Routing(*torch.empty(3, 0))
    return [Call(x, y, draw_routing(cell) if cell.top_k else unrouted) for _ in range(count)]


def activate(name: str, gate: Tensor, up: Tensor) -> Tensor:
    if name == "silu":
        return gate * torch.sigmoid(gate) * up
    gate, up = gate.clamp(max=SWIGLU_LIMIT), up.clamp(-SWIGLU_LIMIT, SWIGLU_LIMIT)
    return gate * torch.sigmoid(SWIGLU_ALPHA * gate) * (up + 1)


def expected_result(cell: Cell, matrices: list[Matrix], call: Call) -> Tensor:
    """In f32, which halves what the check moves. Gate and up alternate in the rows of w13."""
    first, last = matrices[0], matrices[-1]
    products = call.x.double() @ first.pool.T
    if cell.op != "moe":
        picks = first.picks[:, None].expand(-1, cell.m, -1)
        return products.float().view(cell.groups, cell.m, -1).gather(2, picks).view(call.y.shape)
    y = torch.zeros_like(call.y, dtype=torch.float64)
    for experts, weights in zip(call.routing.ids.T, call.routing.weights.T, strict=True):
        both = products.gather(1, first.picks[experts])
        h = activate(cell.activation, both[:, ::2], both[:, 1::2])
        y += (weights[:, None] * h @ last.pool.T).gather(1, last.picks[experts])
    return y.float()
