"""A cell is one problem at one M. Its floor is the least time in which a GPU could do it."""

from typing import NamedTuple

# The groups and the top k that `mxjit bench` takes by default, and leaves out of a peer's name.
USUAL_GROUPS = {"gemm": (1, 0), "bmm": (128, 0), "moe": (32, 4)}
GPT_OSS = (2880, 2880)


class Card(NamedTuple):
    bytes_per_us: float
    bf16_flops_per_us: float = 801e6
    fp8_flops_per_us: float = 1465e6


# Measured on an H100. The H200 is the same chip, with memory rated at 4.8 TB/s instead of 3.35.
CARDS = {"H100": Card(3.2e6), "H200": Card(3.2e6 * 4.8 / 3.35)}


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

# Each label of the FP8 path, with its weights and the format that x is rounded to first, if any.
FP8_PATHS = {
    "mxfp4_fp8": ("mxfp4", None),
    "nvfp4_fp8": ("nvfp4", None),
    "mxfp4_a4_fp8": ("mxfp4", "mxfp4"),
    "mxfp4_a_mxfp8_e4m3_fp8": ("mxfp4", "mxfp8_e4m3"),
}


class Cell(NamedTuple):
    op: str
    format: str
    m: int
    n: int
    k: int
    groups: int = 1
    top_k: int = 0
    skew: int = 0  # expert e is drawn in proportion to (e + 1) ** -skew

    def __str__(self) -> str:
        experts = f", top {self.top_k} of {self.groups}" if self.top_k else ""
        skew = ", skewed" if self.skew else ""
        return f"{self.op} {self.format} M={self.m} {self.n}x{self.k}{experts}{skew}"

    @property
    def layer(self) -> "Cell":
        """What the cells that share weights have in common."""
        return self._replace(m=0, skew=0)

    @property
    def weights(self) -> str:
        return FP8_PATHS[self.format][0] if self.format in FP8_PATHS else self.format

    @property
    def activation(self) -> str:
        return "swigluoai" if (self.n, self.k) == GPT_OSS else "silu"

    @property
    def rows(self) -> int:
        """Of each product, over all its groups."""
        return self.m * (self.top_k or self.groups)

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
        return 2 * self.rows * sum(n * k for n, k in self.matrices)

    @property
    def share_of_experts_met(self) -> float:
        """On average. With a skew, each of a token's choices counts as an independent draw."""
        if not self.skew:
            return 1 - (1 - self.top_k / self.groups) ** self.m
        chances: list[float] = [(e + 1) ** -self.skew for e in range(self.groups)]
        total = sum(chances)
        return 1 - sum((1 - chance / total) ** self.rows for chance in chances) / self.groups

    def floor(self, card: Card) -> float:
        """Microseconds at the full rate of memory or of the tensor cores, whichever is longer."""
        if self.op == "moe":
            moved = self.share_of_experts_met * self.weight_bytes + 2 * self.m * 2 * self.k
        else:
            moved = self.weight_bytes + 2 * self.rows * (self.n + self.k)
        rate = card.fp8_flops_per_us if self.format in FP8_PATHS else card.bf16_flops_per_us
        return max(moved / card.bytes_per_us, self.flops / rate)
