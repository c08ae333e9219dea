"""The cells that are timed."""

import random
from collections.abc import Iterator, Sequence
from itertools import product

from comparison.cells import GPT_OSS, USUAL_GROUPS, Cell

FP4 = ("mxfp4", "nvfp4")

# Experts, top k, N and K, as one rank has them.
Experts = tuple[int, int, int, int]
FINE_GRAINED = (
    (256, 8, 256, 6144),
    (512, 10, 128, 4096),
    (256, 6, 256, 4096),
    (896, 16, 384, 3584),
    (256, 8, 512, 2048),
)
TOKENS = (1, 8, 64, 512, 4096)

LLAMA = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (57344, 8192), (8192, 28672))
MS = (1, 16, 64, 256, 1024, 4096)

# The hidden size, the widths of all query heads and of all key heads, and the intermediate size.
DENSE_MODELS = {
    "Llama 3 8B": (4096, 4096, 1024, 14336),
    "Llama 3 70B": (8192, 8192, 1024, 28672),
    "Qwen3 8B": (4096, 4096, 1024, 12288),
    "Qwen3 14B": (5120, 5120, 1024, 17408),
    "Qwen3 32B": (5120, 8192, 1024, 25600),
    "Gemma 3 27B": (5376, 4096, 2048, 21504),
    "Mistral Small 24B": (5120, 4096, 1024, 32768),
}


def moe(
    layers: Sequence[Experts], formats: Sequence[str], ms: Sequence[int], skew: int = 0
) -> list[Cell]:
    return [
        Cell("moe", name, m, n, k, experts, top_k, skew)
        for (experts, top_k, n, k), name, m in product(layers, formats, ms)
    ]


def llama(formats: Sequence[str], ms: Sequence[int] = MS) -> list[Cell]:
    return [Cell("gemm", name, m, *shape) for name, shape, m in product(formats, LLAMA, ms)]


def shards() -> Iterator[tuple[int, int]]:
    """Of QKV, the attention's output, gate with up, and down, under tensor parallelism."""
    for (hidden, queries, keys, inner), ranks in product(DENSE_MODELS.values(), (1, 2, 4, 8)):
        yield (queries + 2 * keys) // ranks, hidden
        yield hidden, queries // ranks
        yield 2 * inner // ranks, hidden
        yield hidden, inner // ranks


def random_dense(count: int = 200, max_m: int = 8192) -> list[Cell]:
    """M is log-uniform. Only random() is sure to give the same numbers in every Python."""
    draw, layers = random.Random(1).random, list(product(FP4, sorted({*shards()})))
    cells: set[Cell] = set()
    while len(cells) < count:
        name, shape = layers[int(draw() * len(layers))]
        cells.add(Cell("gemm", name, round(max_m ** draw()), *shape))
    return sorted(cells, key=lambda cell: (cell.layer, cell.m))


MOE = moe(FINE_GRAINED, FP4, TOKENS)
SKEWED_MOE = moe(FINE_GRAINED, ["mxfp4"], (64, 4096), skew=1)
# Other layers and other M, to show whether a gain is general.
OTHER_MOE = [
    *moe([(384, 8, 256, 7168), (256, 8, 192, 3072)], ["nvfp4"], (3, 24, 200, 1500)),
    *moe([(128, 4, 384, 6144), (128, 8, 768, 2048)], ["mxfp4"], (3, 24, 200, 1500)),
]
GPT_OSS_20B = moe([(32, 4, *GPT_OSS)], FP4, (1, 16, 256, 4096))
GPT_OSS_120B = moe([(128, 4, *GPT_OSS)], ["mxfp4"], (1, 16, 256, 4096))
RANDOM_DENSE = random_dense()
MLA = [
    Cell("bmm", "mxfp4", m, *shape, *USUAL_GROUPS["bmm"])
    for shape, m in product(((512, 128), (128, 512)), (1, 16, 128))
]
