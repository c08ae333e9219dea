"""A Triton kernel around dot_scaled, for N and K that fill its tiles. Three tiles vie in a cell."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from comparison.cells import Cell
from comparison.operands import Call, Matrix, Variant


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int


TILES_UP_TO_M = {
    16: [Tile(16, 64, 256, 4, 4), Tile(16, 32, 512, 4, 4), Tile(16, 128, 256, 4, 3)],
    64: [Tile(64, 64, 256, 4, 4), Tile(32, 64, 256, 4, 4), Tile(64, 128, 128, 4, 4)],
    256: [Tile(256, 128, 64, 8, 4), Tile(128, 64, 128, 4, 4), Tile(128, 128, 128, 8, 4)],
    2**24: [Tile(256, 128, 64, 8, 4), Tile(256, 128, 128, 8, 3), Tile(128, 128, 128, 4, 3)],
}


@triton.jit
def kernel(
    x: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    y: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.constexpr,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    token = tl.program_id(0) * tile_m + tl.arange(0, tile_m)[:, None]
    row = tl.program_id(1) * tile_n + tl.arange(0, tile_n)
    x += token % m * k + tl.arange(0, tile_k)[None, :]
    codes += row[None, :] * (k // 2) + tl.arange(0, tile_k // 2)[:, None]
    scales += row[:, None] * (k // 32) + tl.arange(0, tile_k // 32)[None, :]
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for _ in range(k // tile_k):
        total = tl.dot_scaled(
            tl.load(x), None, "bf16", tl.load(codes), tl.load(scales), "e2m1", total, fast_math=True
        )
        x += tile_k
        codes += tile_k // 2
        scales += tile_k // 32
    tl.store(y + token * n + row[None, :], total, mask=token < m)


def launch(choice: int, weights: tuple[Tensor, Tensor], call: Call) -> None:
    (m, k), n = call.x.shape, call.y.shape[1]
    tile = next(tiles[choice] for most, tiles in TILES_UP_TO_M.items() if m <= most)
    kernel[(triton.cdiv(m, tile.m), n // tile.n)](
        call.x, *weights, call.y, m, n, k, *tile[:3], num_warps=tile.warps, num_stages=tile.stages
    )


def load(_: Cell, matrices: list[Matrix]) -> Iterator[Variant]:
    codes, scales = matrices[0].codes, matrices[0].scales
    assert scales is not None
    for choice in range(3):
        yield Variant("", (codes, scales.view(torch.uint8)), functools.partial(launch, choice))
