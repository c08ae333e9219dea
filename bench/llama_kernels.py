"""What a Llama block does between its projections when it decodes, in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _add_and_normalize(
    residual: tl.tensor, y: tl.tensor, weight: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr
) -> None:
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * WIDTH + columns
    total = tl.load(residual + at).to(tl.float32) + tl.load(y + at).to(tl.float32)
    tl.store(residual + at, total)
    factor = tl.rsqrt(tl.sum(total * total) / WIDTH + 1e-5)
    tl.store(out + at, total * factor * tl.load(weight + columns).to(tl.float32))


def add_and_normalize(residual: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """Adds y to the residual, in place, and gives the RMSNorm of that."""
    out = torch.empty_like(y)
    _add_and_normalize[(len(y),)](residual, y, weight, out, y.shape[1], num_warps=8)
    return out


@triton.jit
def _gate(gate_up: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, PIECE: tl.constexpr) -> None:
    row, columns = tl.program_id(0), tl.program_id(1) * PIECE + tl.arange(0, PIECE)
    gate = tl.load(gate_up + 2 * row * WIDTH + columns).to(tl.float32)
    up = tl.load(gate_up + (2 * row + 1) * WIDTH + columns).to(tl.float32)
    tl.store(out + row * WIDTH + columns, gate * tl.sigmoid(gate) * up)


def gate(gate_up: Tensor) -> Tensor:
    rows, width, piece = len(gate_up), gate_up.shape[1] // 2, 1024
    out = gate_up.new_empty(rows, width)
    _gate[rows, width // piece](gate_up, out, width, piece)
    return out


@triton.jit
def _rotated(head: tl.tensor, position: tl.tensor, HEAD: tl.constexpr) -> tl.tensor:
    i = tl.arange(0, HEAD)[None, :]
    angle = position * tl.exp2(-tl.log2(500000.0) * (i % (HEAD // 2)) / (HEAD // 2))
    partner = tl.load(head + (i ^ (HEAD // 2))).to(tl.float32) * tl.where(i < HEAD // 2, -1, 1)
    return tl.load(head + i).to(tl.float32) * tl.cos(angle) + partner * tl.sin(angle)


@triton.jit
def _attend(
    qkv: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    positions: tl.tensor,
    out: tl.tensor,
    LENGTH: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD: tl.constexpr,
    PIECE: tl.constexpr,
) -> None:
    """One program serves the queries that share a KV head, repeated to fill an instruction."""
    row, kv_head, position = tl.program_id(0), tl.program_id(1), tl.load(positions)
    group: tl.constexpr = HEADS // KV_HEADS
    slots, i = tl.arange(0, 16)[:, None], tl.arange(0, HEAD)[None, :]
    heads = kv_head * group + slots % group
    qkv += row * (HEADS + 2 * KV_HEADS) * HEAD
    keys += (row * KV_HEADS + kv_head) * LENGTH * HEAD
    values += (row * KV_HEADS + kv_head) * LENGTH * HEAD

    query = _rotated(qkv + heads * HEAD, position, HEAD).to(keys.dtype.element_ty)
    tl.store(keys + position * HEAD + i, _rotated(qkv + (HEADS + kv_head) * HEAD, position, HEAD))
    tl.store(values + position * HEAD + i, tl.load(qkv + (HEADS + KV_HEADS + kv_head) * HEAD + i))
    tl.debug_barrier()

    most = tl.full((16,), -1e30, tl.float32)
    total = tl.zeros((16,), tl.float32)
    result = tl.zeros((16, HEAD), tl.float32)
    for first in range(0, position + 1, PIECE):
        t = first + tl.arange(0, PIECE)
        at, known = t[:, None] * HEAD + i, t <= position
        scores = tl.dot(query, tl.trans(tl.load(keys + at, known[:, None], 0.0))) * HEAD**-0.5
        scores = tl.where(known[None, :], scores, -1e30)
        higher = tl.maximum(most, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(most - higher)
        seen = tl.load(values + at, known[:, None], 0.0)
        result = result * decay[:, None] + tl.dot(weights.to(seen.dtype), seen)
        most, total = higher, total * decay + tl.sum(weights, 1)
    tl.store(out + (row * HEADS + heads) * HEAD + i, result / total[:, None], slots < group)


def attend(qkv: Tensor, cache: Tensor, position: Tensor, heads: int) -> Tensor:
    """Rotates, appends to the cache [2, batch, KV heads, length, head], and attends."""
    _, rows, kv_heads, length, head = cache.shape
    out = qkv.new_empty(rows, heads * head)
    sizes = length, heads, kv_heads, head, 128
    _attend[rows, kv_heads](qkv, cache[0], cache[1], position, out, *sizes, num_warps=8)
    return out
