"""Programmatic dependent launch, next to another library's kernels."""

import mxjit.torch
import pytest
import torch

REPLAYS = 100
WIDTH = 256


def early_reader():
    """Reads before its own wait, as a fused all-reduce reads the residual of two launches back."""
    triton = pytest.importorskip("triton")
    global tl  # Triton looks a kernel's names up in its module
    import triton.language as tl

    @triton.jit
    def copy_before_waiting(source, target, count: tl.constexpr):
        index = tl.arange(0, count)
        early = tl.load(source + index, volatile=True)
        tl.extra.cuda.gdc_wait()
        tl.store(target + index, early)

    return copy_before_waiting


def linear(n, k):
    weight = torch.randn(n, k, dtype=torch.bfloat16)
    return mxjit.torch.Linear.from_float(weight, "mxfp4", max_m=256).cuda()


@pytest.mark.parametrize("rows", [1, 200])
@torch.no_grad()
def test_the_next_kernel_starts_only_after_the_previous_one_has_ended(gpu, rows):
    if torch.version.hip or torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs programmatic dependent launch")
    reader = early_reader()
    writer, between = linear(WIDTH, 65536), linear(128, 128)
    x, unrelated, seen = (
        torch.randn(shape, device=gpu, dtype=torch.bfloat16)
        for shape in [(1, 65536), (rows, 128), (1, WIDTH)]
    )

    def three_launches():
        written = writer(x)
        kept = between(unrelated)
        reader[(1,)](written, seen, WIDTH, launch_pdl=True)
        return written, kept

    three_launches()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        written, _ = three_launches()
    for _ in range(REPLAYS):
        x.normal_()
        graph.replay()
        assert torch.equal(seen, written)
