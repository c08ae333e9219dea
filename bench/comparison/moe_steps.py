"""What an engine does around a library's two grouped products, in one Triton kernel a step."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from comparison.cells import EXPERTS, TOP_K
from comparison.operands import SWIGLU_ALPHA, SWIGLU_LIMIT

COLUMNS = 512


@triton.jit
def sort_kernel(
    ids: tl.tensor,
    sorted_ids: tl.tensor,
    expert_ids: tl.tensor,
    total: tl.tensor,
    tile: tl.tensor,
    pairs: tl.constexpr,
    experts: tl.constexpr,
) -> None:
    expert, everyone, pair = tl.program_id(0), tl.arange(0, experts), tl.arange(0, pairs)
    chosen = tl.load(ids + pair)
    counts = tl.histogram(chosen, experts)
    padded = (counts + tile - 1) // tile * tile
    first = tl.sum(tl.where(everyone < expert, padded, 0))
    count = tl.sum(tl.where(everyone == expert, counts, 0))
    tiles = (count + tile - 1) // tile
    mine = chosen == expert
    tl.store(sorted_ids + first + tl.cumsum(mine.to(tl.int32), 0) - 1, pair, mask=mine)
    tl.store(expert_ids + first // tile + pair, expert, mask=pair < tiles)
    spare = count + tl.arange(0, 256)
    tl.store(sorted_ids + first + spare, pairs, mask=spare < tiles * tile)
    tl.store(total, tl.sum(padded), mask=expert == 0)


def sort(ids: Tensor, tile: int) -> dict[str, Tensor]:
    """Lists the pairs of token and choice by expert, padded to whole tiles of up to 256 rows."""
    pairs = ids.numel()
    most_tiles = pairs // tile + EXPERTS
    lists = {
        "sorted_ids": ids.new_empty(most_tiles * tile),
        "expert_ids": ids.new_empty(most_tiles),
        "num_tokens_padded": ids.new_empty(1),
    }
    warps = min(max(pairs // 256, 1), 32)
    sort_kernel[(EXPERTS,)](ids, *lists.values(), tile, pairs, EXPERTS, num_warps=warps)
    return lists


@triton.jit
def activate_kernel(
    both: tl.tensor,
    h: tl.tensor,
    count: tl.tensor,
    alpha: tl.constexpr,
    limit: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    source = tl.program_id(0) * 2 * columns + tl.arange(0, 2 * columns)
    values = tl.load(both + source, mask=source < 2 * count).to(tl.float32)
    gate, up = tl.split(tl.reshape(values, (columns, 2)))
    gate, up = tl.minimum(gate, limit), tl.clamp(up, -limit, limit)
    at = tl.program_id(0) * columns + tl.arange(0, columns)
    tl.store(h + at, gate * tl.sigmoid(alpha * gate) * (up + 1), mask=at < count)


def activate(both: Tensor) -> Tensor:
    h = torch.empty(len(both), both.shape[1] // 2, dtype=both.dtype)
    programs = (triton.cdiv(h.numel(), COLUMNS),)
    activate_kernel[programs](both, h, h.numel(), SWIGLU_ALPHA, SWIGLU_LIMIT, COLUMNS)
    return h


@triton.jit
def combine_kernel(
    results: tl.tensor,
    weights: tl.tensor,
    y: tl.tensor,
    k: tl.constexpr,
    top_k: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    token, column = tl.program_id(0), tl.program_id(1) * columns + tl.arange(0, columns)
    total = tl.zeros((columns,), tl.float32)
    for choice in tl.static_range(top_k):
        pair = token * top_k + choice
        total += tl.load(weights + pair) * tl.load(results + pair * k + column, mask=column < k)
    tl.store(y + token * k + column, total, mask=column < k)


def combine(results: Tensor, weights: Tensor, y: Tensor) -> None:
    tokens, k = y.shape
    combine_kernel[(tokens, triton.cdiv(k, COLUMNS))](results, weights, y, k, TOP_K, COLUMNS)
