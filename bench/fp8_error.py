"""Measures the FP8 path against the exact one, on the GPU: python fp8_error.py PATH/TO/mxjit."""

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


def measure(mxjit: str, k: int, data: str) -> str:
    random = np.random.default_rng(1)
    x, w = random.normal(size=(TOKENS, k)), random.normal(size=(ROWS, k)) / 50
    if data == "outliers":
        x[:, :: k // 8] *= 1000
    if data == "one sign":
        x, w = abs(x), abs(w)
    packed = run([mxjit, "quantize", "--format", "mxfp4"], {"x": w.astype(np.float32)})
    tensors = {"x": x.astype(np.float16), "w": packed["q"], "w_scale": packed["scale"]}
    product = [mxjit, "run", "--op", "gemm", "--weights", "mxfp4", "--out", "f32"]
    weight_only = run(product, tensors)["y"]
    lines = []
    for acts in ("mxfp4", "mxfp8_e4m3"):
        exact = run([*product, "--acts", acts], tensors)["y"]
        fast = run([*product, "--acts", acts, "--fp8"], tensors)["y"]
        errors = f"{distance(fast, exact):.1e},{distance(exact, weight_only):.1e}"
        lines.append(f"{data},{k},{acts},{errors}")
    return "\n".join(lines)


if __name__ == "__main__":
    print("data,k,acts,fp8_from_exact,exact_from_weight_only")
    cases = [(k, data) for data in ("gaussian", "outliers", "one sign") for k in (4096, 28672)]
    with ThreadPoolExecutor() as pool:
        print(*pool.map(lambda case: measure(sys.argv[1], *case), cases), sep="\n")
