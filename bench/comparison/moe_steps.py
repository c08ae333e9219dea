"""What an engine does after each of a library's two grouped products, as one Triton kernel each.

Under PDL each kernel lets the next one start at once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from comparison.operands import SWIGLU_ALPHA, SWIGLU_LIMIT

COLUMNS, FEW_TOKENS = 1024, 32


@triton.jit
def activate_kernel(
    both: tl.tensor,
    h: tl.tensor,
    count: tl.tensor,
    is_silu: tl.constexpr,
    alpha: tl.constexpr,
    limit: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    gdc_wait()
    gdc_launch_dependents()
    source = tl.program_id(0) * 2 * columns + tl.arange(0, 2 * columns)
    values = tl.load(both + source, mask=source < 2 * count).to(tl.float32)
    gate, up = tl.split(tl.reshape(values, (columns, 2)))
    if is_silu:
        result = gate * tl.sigmoid(gate) * up
    else:
        gate = tl.minimum(gate, limit)
        result = gate * tl.sigmoid(alpha * gate) * (tl.clamp(up, -limit, limit) + 1)
    at = tl.program_id(0) * columns + tl.arange(0, columns)
    tl.store(h + at, result, mask=at < count)


def activate(name: str, both: Tensor, pdl: bool) -> Tensor:
    h = torch.empty(len(both), both.shape[1] // 2, dtype=both.dtype)
    activate_kernel[(triton.cdiv(h.numel(), COLUMNS),)](
        both, h, h.numel(), name == "silu", SWIGLU_ALPHA, SWIGLU_LIMIT, COLUMNS, launch_pdl=pdl
    )
    return h


@triton.jit
def combine_kernel(
    results: tl.tensor,
    places: tl.tensor,
    weights: tl.tensor,
    y: tl.tensor,
    k: tl.tensor,
    top_k: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    blocks = tl.cdiv(k, columns)
    token = tl.program_id(0) // blocks
    column = tl.program_id(0) % blocks * columns + tl.arange(0, columns)
    total = tl.zeros((columns,), tl.float32)
    gdc_wait()
    gdc_launch_dependents()
    for choice in tl.static_range(top_k):
        pair = token * top_k + choice
        row = pair if places is None else tl.load(places + pair)
        total += tl.load(weights + pair) * tl.load(results + row * k + column, mask=column < k)
    tl.store(y + token * k + column, total, mask=column < k)


def combine(results: Tensor, places: Tensor | None, weights: Tensor, y: Tensor, pdl: bool) -> None:
    """`places` has each pair's row of the results, unless they are in the order of the pairs."""
    tokens, k = y.shape
    # Few tokens wait on latency, and ptxas issues all of a thread's loads at once only if narrow.
    columns = COLUMNS if tokens > FEW_TOKENS else COLUMNS // 4
    combine_kernel[(tokens * triton.cdiv(k, columns),)](
        results, places, weights, y, k, weights.shape[1], columns, launch_pdl=pdl
    )
