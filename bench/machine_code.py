"""The table of kernels in docs/targets.md: what the assemblers make of the built-in choices.

It needs no GPU, but ptxas, nvdisasm and llvm-mca-22 on the PATH. Its argument is the mxjit command.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

N, K = 14336, 4096
# The target, and the formats of the weights and of x.
PRODUCTS = [
    ("sm_80", "mxfp4", "bf16"),
    ("sm_90a", "mxfp4", "bf16"),
    *[(t, "mxfp4", x) for t in ("sm_100a", "sm_120a") for x in ("bf16", "mxfp4", "mxfp8_e4m3")],
    ("gfx942", "mxfp4", "bf16"),
    *[("gfx950", "mxfp4", x) for x in ("bf16", "mxfp4", "mxfp8_e4m3")],
    ("gfx950", "mxfp6_e2m3", "bf16"),
    *[("gfx950", both, both) for both in ("mxfp6_e2m3", "mxfp8_e4m3")],
]
MATRIX_INSTRUCTION = re.compile(r"\b(v_mfma|[A-Z]+MMA\b)")
BRANCH = re.compile(r"\b(?:s_c?branch\w*|BRA)\b.*?(\.L\w+)")


class Kernel(NamedTuple):
    threads: int
    registers: int
    spills: int
    lines: list[str]  # labels and instructions


def run(*command: str | Path, text: str | None = None) -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout + done.stderr


def number(pattern: str, text: str) -> int:
    return int(re.findall(pattern, text)[0])


def inspect_ptx(target: str, ptx: str) -> Kernel:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        report = run("ptxas", "-v", f"-arch={target}", source, "-o", cubin)
        listing = run("nvdisasm", "--print-code", cubin)
    return Kernel(
        number(r"\.(?:max|req)ntid (\d+)", ptx),
        number(r"Used (\d+) registers", report),
        number(r"(\d+) bytes spill stores", report),
        re.findall(r"^\.L\w+:|(?<=\*/) +[^/\n]+;", listing, re.MULTILINE),
    )


def inspect_gcn(assembly: str) -> Kernel:
    return Kernel(
        number(r"\.max_flat_workgroup_size: +(\d+)", assembly),
        number(r"\.vgpr_count: +(\d+)", assembly),
        number(r"\.private_segment_fixed_size: +(\d+)", assembly),
        re.findall(r"^\.L\w+:|^\t[a-z][^;\n]*", assembly, re.MULTILINE),
    )


def count_products(lines: list[str]) -> int:
    return sum(bool(MATRIX_INSTRUCTION.search(line)) for line in lines)


def main_loop(lines: list[str]) -> list[str]:
    """Of the loops that multiply and hold no other that does, the one that multiplies most."""
    labels = {line[:-1]: i for i, line in enumerate(lines) if line.endswith(":")}
    spans = [
        (labels[branch[1]], i + 1)
        for i, line in enumerate(lines)
        if (branch := BRANCH.search(line)) and count_products(lines[labels[branch[1]] : i])
    ]
    innermost = [
        lines[start:end]
        for start, end in spans
        if not any(start <= a and b <= end and (a, b) != (start, end) for a, b in spans)
    ]
    innermost.sort(key=len)  # the exact path may have as many, among far more instructions
    return [line for line in max(innermost, key=count_products) if not line.endswith(":")]


def modeled_cycles(target: str, loop: list[str], iterations: int = 100) -> float:
    options = ("-mtriple=amdgcn-amd-amdhsa", f"-mcpu={target}", f"-iterations={iterations}")
    report = run("llvm-mca-22", *options, text="\n".join(loop))
    return number(r"Total Cycles: +(\d+)", report) / iterations


def describe(command: str, target: str, weights: str, x: str, m: int) -> list[object]:
    problem = f"--target {target} --weights {weights} --acts {x} --m {m} --n {N} --k {K}"
    assembly = run(command, "compile", *problem.split(), "-o", "-")
    is_amd = target.startswith("gfx")
    kernel = inspect_gcn(assembly) if is_amd else inspect_ptx(target, assembly)
    if kernel.spills:
        sys.exit(f"{problem} spills {kernel.spills} bytes")
    loop = main_loop(kernel.lines)
    products = count_products(loop)
    return [
        f"`{target}`",
        f"{weights}, {x}",
        m,
        ", ".join(re.findall(r"mxjit_gemm_(\d+)x(\d+)x(\d+)", assembly)[0]),
        kernel.threads,
        kernel.registers,
        f"{products} of {len(loop)}, {products / len(loop):.0%}",
        f"{modeled_cycles(target, loop) / products:.1f}" if is_amd else "",
    ]


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else "mxjit"
    heads = ["target", "weights, x", "M", "tile (M, N, K)", "threads", "registers"]
    heads += ["matrix instructions", "cycles for each"]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    for target, weights, x in PRODUCTS:
        for m in (16, 4096) if x in ("bf16", "mxfp4") else (4096,):
            print("|", " | ".join(map(str, describe(command, target, weights, x, m))), "|")


if __name__ == "__main__":
    main()
