"""How our times compare with the peers', as Markdown."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from comparison.cells import FP4, FP8_PATHS, GRIDS, Cell
from comparison.rows import Row, fastest

PEER, CUBLAS = "best peer", "cuBLAS bf16"
FP6, FP8 = ("mxfp6_e2m3", "mxfp6_e3m2"), ("mxfp8_e4m3", "mxfp8_e5m2")
W4A4, W4A8 = FP8_PATHS
FEW, MANY = range(257), range(1024, 2**24)


class Work(NamedTuple):
    name: str
    rival: str
    target: float
    op: str
    formats: Sequence[str]
    ms: range = range(2**24)

    @property
    def cells(self) -> list[Cell]:
        grids = [grid for grid in GRIDS if grid.op == self.op and grid.format in self.formats]
        return [cell for grid in grids for cell in grid.cells if cell.m in self.ms]


WORKS = [
    Work("MXFP4", PEER, 1.3, "gemm", ["mxfp4"]),
    Work("NVFP4", PEER, 1.3, "gemm", ["nvfp4"]),
    Work("MXFP4 and NVFP4, M >= 1024", CUBLAS, 1, "gemm", FP4, MANY),
    Work("MXFP6, M <= 256", PEER, 1.15, "gemm", FP6, FEW),
    Work("MXFP8, M <= 256", PEER, 1.15, "gemm", FP8, FEW),
    Work("MXFP6 and MXFP8, M >= 1024", CUBLAS, 0.95, "gemm", FP6 + FP8, MANY),
    Work("W4A4 on the FP8 path, M >= 1024", CUBLAS, 1.5, "gemm", [W4A4]),
    Work("W4A8 on the FP8 path, M >= 1024", CUBLAS, 1.5, "gemm", [W4A8]),
    Work("gpt-oss-20b MoE layer", PEER, 1.35, "moe", FP4),
    Work("MLA BMM", PEER, 1.3, "bmm", ["mxfp4"]),
]

CONTESTED = {cell for work in WORKS if work.rival == PEER for cell in work.cells}


class Match(NamedTuple):
    ours: Row
    theirs: Row

    @property
    def speedup(self) -> float:
        return self.theirs.us / self.ours.us


def rival_of(cell: Cell, rival: str, others: dict[Cell, Row]) -> Row | None:
    """cuBLAS is a reference and no peer, except that bf16 counts for a batch."""
    formats = [cell.format] if rival == PEER else []
    if rival == CUBLAS or cell.op == "bmm":
        formats.append("bf16")
    found = (others.get(cell._replace(format=name)) for name in formats)
    return min(filter(None, found), key=lambda row: row.us, default=None)


def matches(work: Work, rows: list[Row], variant: str) -> list[Match]:
    ours = {row.cell: row for row in rows if row.peer == variant}
    others = fastest(row for row in rows if not row.peer.startswith("mxjit"))
    pairs = ((ours.get(cell), rival_of(cell, work.rival, others)) for cell in work.cells)
    return [Match(mine, theirs) for mine, theirs in pairs if mine and theirs]


def mean_speedup(found: list[Match]) -> str:
    return f"{geometric_mean(match.speedup for match in found):.2f}x" if found else "-"


def table_row(work: Work, rows: list[Row]) -> list[str]:
    found = matches(work, rows, "mxjit")
    start = [work.name, work.rival, f"{len(found)} of {len(work.cells)}", f"{work.target:.2f}x"]
    means = [mean_speedup(found), mean_speedup(matches(work, rows, "mxjit_no_pdl"))]
    if not found:
        return [*start, *means, "-", "-", "-"]
    worst = min(match.speedup for match in found)
    lost = sum(match.speedup < 1 for match in found)
    share = geometric_mean(ours.cell.floor / ours.us for ours, _ in found)
    return [*start, *means, f"{worst:.2f}x", str(lost), f"{share:.0%}"]


def markdown(columns: str, lines: list[list[str]]) -> str:
    names = columns.split(",")
    return "\n".join(f"| {' | '.join(line)} |" for line in [names, ["---"] * len(names), *lines])


def summarize(rows: list[Row]) -> str:
    table = markdown(
        "work,against,cells,target,speedup,without PDL,worst cell,cells lost,share of the floor",
        [table_row(work, rows) for work in WORKS],
    )
    found = [
        match for work in WORKS if work.rival == PEER for match in matches(work, rows, "mxjit")
    ]
    lost = [
        [str(ours.cell), f"{ours.us:.2f}", f"{theirs.us:.2f}", theirs.peer]
        for ours, theirs in sorted(found, key=lambda match: match.speedup)
        if theirs.us < ours.us
    ]
    return f"{table}\n\n{markdown('lost to a peer,ours,theirs,peer', lost)}" if lost else table
