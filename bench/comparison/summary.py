"""How our times compare with the rivals', as Markdown."""

from statistics import geometric_mean
from typing import NamedTuple

from comparison.cells import Card
from comparison.rows import Row, fastest
from comparison.works import EAGER, EAGER_CELLS, EAGER_LIMIT, GRIDS, Work

COLUMNS = "work,against,cells,speedup,worst cell,target,met,without PDL,share of the floor"


class Match(NamedTuple):
    ours: Row
    theirs: Row

    @property
    def speedup(self) -> float:
        return self.theirs.us / self.ours.us


def matches(work: Work, rows: list[Row], variant: str = "mxjit") -> list[Match]:
    ours = {row.cell: row for row in rows if row.peer == variant}
    times = {p: fastest(row for row in rows if row.is_of(p)) for p in work.rival.peers}
    found = []
    for cell in work.cells:
        theirs = [
            times[p][other] for p, other in work.rival.counterparts(cell) if other in times[p]
        ]
        if cell in ours and theirs:
            found.append(Match(ours[cell], min(theirs, key=lambda row: row.us)))
    return found


def mean_speedup(found: list[Match]) -> float:
    return geometric_mean(match.speedup for match in found)


def verdict(met: bool, whole: bool) -> str:
    return "NO" if not met else "yes" if whole else "so far"


def work_line(work: Work, rows: list[Row], card: Card) -> list[str]:
    found, unaided = matches(work, rows), matches(work, rows, "mxjit_no_pdl")
    goals = [f"{work.mean:.2f}x"] if work.mean else []
    goals += [f"none below {work.worst:.2f}x"] if work.worst else []
    start, target = (
        [work.name, work.rival.name, f"{len(found)} of {len(work.cells)}"],
        ", ".join(goals),
    )
    if not found:
        return [*start, "", "", target, "", "", ""]
    mean, worst = mean_speedup(found), min(match.speedup for match in found)
    met = round(mean, 2) >= (work.mean or 0) and round(worst, 2) >= (work.worst or 0)
    share = geometric_mean(ours.cell.floor(card) / ours.us for ours, _ in found)
    return [
        *start,
        f"{mean:.2f}x",
        f"{worst:.2f}x",
        target,
        verdict(met, len(found) == len(work.cells)) if target else "",
        f"{mean_speedup(unaided):.2f}x" if len(unaided) == len(found) else "",
        f"{share:.0%}",
    ]


def eager_line(rows: list[Row]) -> list[str]:
    times = {row.cell: row.us for row in rows if row.peer == EAGER}.values()
    count, target = f"{len(times)} of {len(EAGER_CELLS)}", f"under {EAGER_LIMIT} us"
    worst = f"{max(times):.1f} us" if times else ""
    met = verdict(max(times) < EAGER_LIMIT, len(times) == len(EAGER_CELLS)) if times else ""
    return ["eager MoE call, host time", "", count, "", worst, target, met, "", ""]


def markdown(columns: str, lines: list[list[str]]) -> str:
    names = columns.split(",")
    return "\n".join(f"| {' | '.join(line)} |" for line in [names, ["---"] * len(names), *lines])


def losses(works: list[Work], rows: list[Row]) -> list[list[str]]:
    lost = {
        match for work in works for match in matches(work, rows) if match.speedup < work.rival.tie
    }
    lines = []
    for match in sorted(lost, key=lambda match: (match.speedup, match)):
        ours, theirs = match
        peer = theirs.peer + (f", {theirs.cell.format}" if theirs.cell != ours.cell else "")
        lines.append(
            [str(ours.cell), f"{ours.us:.2f}", f"{theirs.us:.2f}", f"{match.speedup:.2f}x", peer]
        )
    return lines


def summarize(rows: list[Row], card: Card) -> str:
    works = [work for grid in GRIDS.values() for work in grid]
    table = markdown(COLUMNS, [*(work_line(work, rows, card) for work in works), eager_line(rows)])
    lost = losses(works, rows)
    return f"{table}\n\n{markdown('cell lost,ours,theirs,speedup,to', lost)}" if lost else table
