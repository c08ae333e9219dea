"""A product as an engine runs it: planned and repacked once, on buffers of its own.

It needs only NumPy, since the simulator runs the GPU's kernel on arrays in host memory. On a GPU,
open `mxjit.Device()`, make the arrays with torch or CuPy, and pass `stream=` to each call.
"""

import mxjit
import numpy as np

N, K, MAX_M = 128, 256, 16
rng = np.random.default_rng(0)
w = mxjit.quantize(rng.standard_normal((N, K), np.float32), "mxfp4")
problem = mxjit.Problem(weights="mxfp4", x="f16", n=N, k=K, max_m=MAX_M)

plan = mxjit.Device("sim").plan(problem)
weights = plan.repack(np.empty(plan.packed_bytes, np.uint8), codes=w.codes, scales=w.scales)
layer = plan.bind(weights)
workspace = np.empty(plan.workspace_bytes(MAX_M), np.uint8)

for m in (1, 5, MAX_M):
    x, y = rng.standard_normal((m, K)).astype(np.float16), np.full((m, N), np.nan, np.float16)
    layer(x, y, workspace)
    mxjit.check(problem, x, y, codes=w.codes, scales=w.scales)
    print(f"M = {m}: every element is within the bound")
