"""Measures the FP8 path against the exact one, on the GPU: python fp8_error.py PATH/TO/mxjit."""

import itertools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Tensors = dict[str, NDArray[np.generic]]
TOKENS = 64
ROWS = 256
# For each format of the weights, those that x is rounded to before the product.
ACTS = {"mxfp4": ("none", "mxfp4", "mxfp8_e4m3"), "nvfp4": ("none",), "mxfp8_e4m3": ("none",)}


def run(command: list[str], tensors: Tensors) -> Tensors:
    with tempfile.TemporaryDirectory() as folder:
        given, made = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        save_file(tensors, given)
        files = ["--input", str(given), "--output", str(made)]
        subprocess.run(command + files, check=True, stdout=subprocess.DEVNULL)
        return dict(load_file(made))


def distance(got: NDArray[np.generic], wanted: NDArray[np.generic]) -> float:
    exact = wanted.astype(np.float64)
    return float(np.linalg.norm(got.astype(np.float64) - exact) / np.linalg.norm(exact))


def measure(mxjit: str, weights: str, k: int, data: str) -> str:
    random = np.random.default_rng(1)
    x, w = random.normal(size=(TOKENS, k)), random.normal(size=(ROWS, k)) / 50
    if data == "outliers":
        x[:, :: k // 8] *= 1000
    if data == "one sign":
        x, w = abs(x), abs(w)
    packed = run([mxjit, "quantize", "--format", weights], {"x": w.astype(np.float32)})
    tensors = {"x": x.astype(np.float16), "w": packed["q"], "w_scale": packed["scale"]}
    if "global_scale" in packed:
        tensors["w_global_scale"] = packed["global_scale"]
    # So small a layer would have its K split, and shorter sums lose less than a real layer's do.
    unsplit = "--batch-invariant"
    product = [mxjit, "run", "--op", "gemm", "--weights", weights, "--out", "f32", unsplit]
    weight_only = run(product, tensors)["y"]
    lines = []
    for acts in ACTS[weights]:
        rounding = [*product, "--acts", acts] if acts != "none" else product
        exact = run(rounding, tensors)["y"] if acts != "none" else weight_only
        fast = run([*rounding, "--fp8"], tensors)["y"]
        errors = f"{distance(fast, exact):.1e},{distance(exact, weight_only):.1e}"
        lines.append(f"{data},{k},{weights},{acts},{errors}")
    return "\n".join(lines)


if __name__ == "__main__":
    print("data,k,weights,acts,fp8_from_exact,exact_from_weight_only")
    cases = itertools.product(ACTS, (4096, 28672), ("gaussian", "outliers", "one sign"))
    with ThreadPoolExecutor() as pool:
        print(*pool.map(lambda case: measure(sys.argv[1], *case), cases), sep="\n")
