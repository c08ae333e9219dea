"""The lines of the summary: which cells are held against which rival, and to what target."""

from typing import NamedTuple

from comparison import grids
from comparison.cells import Cell
from comparison.grids import FINE_GRAINED, FP4, llama, moe

BASELINE, EAGER = "mxjit_baseline", "mxjit_eager"


class Rival(NamedTuple):
    """The fastest of some peers. Each has the format in which it is timed, or None for our own."""

    name: str
    peers: dict[str, str | None]
    tie: float = 1  # a lesser speedup counts as lost

    def counterparts(self, cell: Cell) -> list[tuple[str, Cell]]:
        return [(peer, cell._replace(format=f or cell.format)) for peer, f in self.peers.items()]


HUMMING = Rival("Humming", {"humming": None})
HUMMING_W4A8 = Rival("Humming W4A8", {"humming": "mxfp4_fp8"})  # it has none for NVFP4
BEST = Rival("best peer", dict.fromkeys(("humming", "triton_kernels", "triton_dot_scaled")))
BEST_BATCHED = Rival("best peer", {**BEST.peers, "cublas": "bf16"})
CUBLAS = Rival("cuBLAS bf16", {"cublas": "bf16"})
CUBLAS_FP8 = Rival("cuBLAS fp8", {"cublas": "fp8"})
EARLIER = Rival("the baseline", {BASELINE: None}, tie=0.97)  # equal kernels differ by so much


class Work(NamedTuple):
    name: str
    cells: list[Cell]
    rival: Rival
    mean: float | None = None  # the target for the geometric mean
    worst: float | None = None  # and for each cell


def fp8_moe(name: str) -> list[Cell]:
    return moe(FINE_GRAINED, [f"{name}_fp8"], [4096])


FEW, MANY = (1, 16, 64, 256), (1024, 4096)
FP6, FP8 = ("mxfp6_e2m3", "mxfp6_e3m2"), ("mxfp8_e4m3", "mxfp8_e5m2")
W4A4, W4A8 = llama(["mxfp4_a4_fp8"], MANY), llama(["mxfp4_a_mxfp8_e4m3_fp8"], MANY)

# By the name that --grids takes. The most telling come first, for a run that is cut short.
GRIDS = {
    "moe": [Work("fine-grained MoE", grids.MOE, HUMMING, 1.35, 1.05)],
    "moe_fp8": [
        Work("its 4096 tokens, FP8 path, MXFP4", fp8_moe("mxfp4"), HUMMING_W4A8, 1.25, 1),
        Work("its 4096 tokens, FP8 path, NVFP4", fp8_moe("nvfp4"), HUMMING_W4A8, 1.25, 1),
    ],
    "random": [
        Work("dense FP4, random cells", grids.RANDOM_DENSE, HUMMING, 1.4, 1),
        Work("dense FP4, random cells", grids.RANDOM_DENSE, CUBLAS, worst=0.95),
    ],
    "gpt_oss": [
        Work("gpt-oss-20b", grids.GPT_OSS_20B, BEST),
        Work("gpt-oss-120b", grids.GPT_OSS_120B, BEST),
        Work("gpt-oss-20b and 120b", grids.GPT_OSS_20B + grids.GPT_OSS_120B, EARLIER, 1),
    ],
    "moe_skewed": [Work("fine-grained MoE, skewed routing", grids.SKEWED_MOE, HUMMING)],
    "moe_other": [Work("other fine-grained layers", grids.OTHER_MOE, HUMMING)],
    "llama_fp4": [
        Work("Llama, MXFP4", llama(["mxfp4"]), BEST),
        Work("Llama, NVFP4", llama(["nvfp4"]), BEST),
        Work("Llama, FP4, M <= 256", llama(FP4, FEW), CUBLAS),
        Work("Llama, FP4, M >= 1024", llama(FP4, MANY), CUBLAS),
        Work("Llama, FP4", llama(FP4), EARLIER, 1),
    ],
    "mla": [Work("MLA", grids.MLA, BEST_BATCHED), Work("MLA", grids.MLA, EARLIER, 1)],
    "llama_fp8_path": [
        Work("Llama, FP8 path, W4A4", W4A4, CUBLAS),
        Work("Llama, FP8 path, W4A8", W4A8, CUBLAS),
        Work("Llama, FP8 path, W4A8", W4A8, HUMMING_W4A8),
        Work("Llama, FP8 path", W4A4 + W4A8, CUBLAS_FP8),
        Work("Llama, FP8 path", W4A4 + W4A8, EARLIER, 1),
    ],
    "llama_wide": [
        Work("Llama, MXFP6, M <= 256", llama(FP6, FEW), BEST),
        Work("Llama, MXFP8, M <= 256", llama(FP8, FEW), BEST),
        Work("Llama, MXFP6 and MXFP8, M >= 1024", llama(FP6 + FP8, MANY), CUBLAS),
        Work("Llama, MXFP6 and MXFP8", llama(FP6 + FP8), EARLIER, 1),
    ],
}

# These are also timed with no overlap between our kernels.
WITHOUT_PDL = {"moe", "gpt_oss", "llama_fp4", "mla"}

# The host's time in an eager call, which has a limit instead of a rival.
EAGER_CELLS, EAGER_LIMIT = moe([FINE_GRAINED[-1]], ["mxfp4"], (1, 8)), 25
