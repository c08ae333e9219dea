"""What is timed, and how fast an H100 could do it."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

HEADS, EXPERTS, TOP_K = 128, 32, 4
BYTES_PER_US, BF16_FLOPS_PER_US, FP8_FLOPS_PER_US = 3.2e6, 801e6, 1465e6  # all three measured


class Format(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    largest: float
    block: int = 32
    has_global_scale: bool = False  # and E4M3 block scales, where the others have E8M0

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits


FORMATS = {
    "mxfp4": Format(2, 1, 6),
    "nvfp4": Format(2, 1, 6, block=16, has_global_scale=True),
    "mxfp6_e2m3": Format(2, 3, 7.5),
    "mxfp6_e3m2": Format(3, 2, 28),
    "mxfp8_e4m3": Format(4, 3, 448),
    "mxfp8_e5m2": Format(5, 2, 57344),
}
PLAIN_BITS = {"bf16": 16, "fp8": 8}
FP8_PATHS = {"mxfp4_a4_fp8": ("mxfp4", "mxfp4"), "mxfp4_a_mxfp8_e4m3_fp8": ("mxfp4", "mxfp8_e4m3")}


class Cell(NamedTuple):
    op: str
    format: str
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.op} {self.format} M={self.m} {self.n}x{self.k}"

    @property
    def weights(self) -> str:
        return FP8_PATHS[self.format][0] if self.format in FP8_PATHS else self.format

    @property
    def groups(self) -> int:
        return {"gemm": 1, "bmm": HEADS, "moe": EXPERTS}[self.op]

    @property
    def matrices(self) -> list[tuple[int, int]]:
        """The rows and columns of each product's weights."""
        return [(2 * self.n, self.k), (self.k, self.n)] if self.op == "moe" else [(self.n, self.k)]

    @property
    def weight_bytes(self) -> float:
        if self.weights in PLAIN_BITS:
            each = PLAIN_BITS[self.weights] / 8
        else:
            each = FORMATS[self.weights].bits / 8 + 1 / FORMATS[self.weights].block
        return each * self.groups * sum(n * k for n, k in self.matrices)

    @property
    def flops(self) -> int:
        rows = self.m * (TOP_K if self.op == "moe" else self.groups)
        return 2 * rows * sum(n * k for n, k in self.matrices)

    @property
    def floor(self) -> float:
        """Microseconds at the full rate of memory or of the tensor cores, whichever is longer."""
        if self.op == "moe":
            experts_met = 1 - (1 - TOP_K / EXPERTS) ** self.m
            moved = experts_met * self.weight_bytes + 2 * self.m * 2 * self.k
        else:
            moved = self.weight_bytes + 2 * self.groups * self.m * (self.n + self.k)
        rate = FP8_FLOPS_PER_US if self.format in FP8_PATHS else BF16_FLOPS_PER_US
        return max(moved / BYTES_PER_US, self.flops / rate)


@dataclass(frozen=True)
class Grid:
    op: str
    format: str
    shapes: tuple[tuple[int, int], ...]
    ms: tuple[int, ...]

    @property
    def cells(self) -> list[Cell]:
        return [Cell(self.op, self.format, m, *shape) for shape, m in product(self.shapes, self.ms)]


LLAMA = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (57344, 8192), (8192, 28672))
MS = (1, 16, 64, 256, 1024, 4096)
FP4 = ("mxfp4", "nvfp4")

# The most telling come first, for a run that is cut short.
GRIDS = [
    *(Grid("gemm", name, LLAMA, MS) for name in (*FP4, *PLAIN_BITS)),
    *(Grid("gemm", name, LLAMA, (1024, 4096)) for name in FP8_PATHS),
    *(Grid("moe", name, ((2880, 2880),), (1, 16, 256, 4096)) for name in FP4),
    *(Grid("bmm", name, ((512, 128), (128, 512)), (1, 16, 128)) for name in ("mxfp4", "bf16")),
    *(Grid("gemm", name, LLAMA, MS) for name in FORMATS if name not in FP4),
]
