"""What bench/against_peers.py does without a GPU: its summary, its reference and its sort."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

BENCH = Path(__file__).parents[2] / "bench"
sys.path.append(str(BENCH))

from comparison import grids, method, operands, ours, rows, sorting, works  # noqa: E402
from comparison.cells import CARDS, Cell  # noqa: E402
from comparison.summary import summarize  # noqa: E402


def summary(*lines, gpu="H100"):
    return summarize(list(rows.parse([rows.HEADER, *lines], "times")), CARDS[gpu])


def test_the_summary_finds_each_cells_rival_and_names_what_is_lost():
    times = (
        "gemm,mxjit,mxfp4,1,4096,4096,5",
        "gemm,humming_pdl,mxfp4,1,4096,4096,40",
        "gemm,triton_kernels,mxfp4,1,4096,4096,90",
        "gemm,mxjit_baseline,mxfp4,1,4096,4096,4.9",
        "gemm,mxjit,mxfp4,1024,4096,4096,80",
        "gemm,triton_kernels,mxfp4,1024,4096,4096,40",
        "gemm,cublas,bf16,1024,4096,4096,120",
        "bmm,mxjit,mxfp4,1,512,128,2",
        "bmm,mxjit_no_pdl,mxfp4,1,512,128,4",
        "bmm,humming,mxfp4,1,512,128,20",
        "bmm,cublas,bf16,1,512,128,10",
    )
    text = summary(*times)
    # The floors are 8,929,280 bytes in 2.79 us, or 1.95 on an H200, and 2^35 flops in 42.9 us.
    assert "MXFP4 | best peer | 2 of 36 | 2.00x | 0.50x |  |  |  | 55% |" in text
    assert "0.50x |  |  |  | 46% |" in summary(*times, gpu="H200")
    assert "M >= 1024 | cuBLAS bf16 | 1 of 24 | 1.50x |" in text
    assert "FP4 | the baseline | 1 of 72 | 0.98x | 0.98x | 1.00x | NO |" in text
    assert "MLA | best peer | 1 of 6 | 5.00x | 5.00x |  |  | 2.50x |" in text
    assert text.endswith(
        "-- |\n| gemm mxfp4 M=1024 4096x4096 | 80.00 | 40.00 | 0.50x | triton_kernels |"
    )


def test_moe_rows_are_told_apart_by_the_end_of_the_peers_name():
    times = (
        "moe,mxjit_g256_top6,mxfp4,64,256,4096,100.00",
        "moe,humming_indexed_g256_top6,mxfp4,64,256,4096,150.00",
        "moe,mxjit_g256_top6_skew1,mxfp4,64,256,4096,50.00",
        "moe,humming_grouped_pdl_g256_top6_skew1,mxfp4,64,256,4096,60.00",
        "moe,mxjit_g256_top6,nvfp4_fp8,4096,256,4096,500.00",
        "moe,humming_indexed_by128_g256_top6,mxfp4_fp8,4096,256,4096,450.00",
        "moe,mxjit,mxfp4,1,2880,2880,20.00",
        "moe,humming_g128_top4,mxfp4,1,2880,2880,40.00",
        "moe,mxjit_eager_g256_top8,mxfp4,1,512,2048,26.00",
    )
    assert tuple(map(str, rows.parse([rows.HEADER, *times], "times"))) == times
    text = summary(*times)
    assert "MoE | Humming | 1 of 50 | 1.50x | 1.50x | 1.35x, none below 1.05x | so far |" in text
    assert "skewed routing | Humming | 1 of 10 | 1.20x |" in text
    assert "NVFP4 | Humming W4A8 | 1 of 5 | 0.90x | 0.90x | 1.25x, none below 1.00x | NO |" in text
    assert "gpt-oss-20b | best peer | 0 of 8 |" in text
    assert "| 26.0 us | under 25 us | NO |" in text


def test_the_chart_leads_with_moe(tmp_path):
    pairs = [("mxjit", cell, 10) for cell in grids.MOE + grids.llama(["mxfp4"])]
    pairs += [("humming_indexed", cell, 13.7) for cell in grids.MOE]
    pairs += [("cublas", cell, 21.5) for cell in grids.llama(["bf16"])]
    path = tmp_path / "times.csv"
    path.write_text("\n".join([rows.HEADER, *(str(rows.Row(*pair)) for pair in pairs)]))
    svg = subprocess.check_output([sys.executable, "-B", BENCH / "chart.py", path], text=True)
    moe, dense = svg.split("Dense MXFP4")
    assert (moe.count(">1.37<"), dense.count(">2.15<")) == (10, 6)


def test_a_gpu_that_is_in_use_is_refused(tmp_path):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 709, op_tests\n")
    tool.chmod(0o755)
    command = [sys.executable, "-B", BENCH / "against_peers.py", "--steps=mxjit", "--mxjit=true"]
    environment = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    output = tmp_path / "times.csv"
    run = subprocess.run([*command, "-o", output], env=environment, capture_output=True, text=True)
    assert (run.returncode, output.exists()) == (1, False)
    assert "in use by 709, op_tests" in run.stderr


def test_the_command_takes_every_kind_of_cell(tmp_path):
    built = Path(os.environ.get("MXJIT_LIBRARY", "")).parent.parent / "bin/mxjit"
    if not built.exists():
        pytest.skip("needs the build's mxjit command")
    cells = [cell for grid in works.GRIDS.values() for work in grid for cell in work.cells]
    kinds = {
        (cell.op, cell.activation, cell.skew): cell for cell in cells if cell.format == "mxfp4"
    }
    (lines := tmp_path / "lines").write_text("mxfp4 1 32 128 default\n")
    for cell in kinds.values():
        options = ours.shared_options(cell._replace(groups=4, top_k=2))
        options += ("--sweep", lines, "--variants", "mxjit", "--check-only", "--device", "sim")
        assert ",ok," in subprocess.check_output([built, "bench", *options], text=True)


def dequantized(matrix):
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)
    codes = torch.stack([matrix.codes & 15, matrix.codes >> 4], -1).long()
    elements = torch.cat([values, -values])[codes].view(*matrix.scales.shape, -1)
    return (elements * matrix.scales.double()[..., None] * matrix.global_scale).flatten(-2)


@pytest.mark.parametrize("name", grids.FP4)
def test_the_reference_follows_the_codes_that_a_peer_is_given(name):
    torch.manual_seed(0)
    cell = Cell("moe", name, 5, 32, 64, groups=6, top_k=3, skew=1)
    matrices = [operands.draw_matrix(name, cell.groups, *shape) for shape in cell.matrices]
    [call] = operands.draw_calls(cell, 1)
    w13, w2 = (dequantized(matrix)[call.routing.ids] for matrix in matrices)
    both = torch.einsum("tk,tcnk->tcn", call.x.double(), w13)
    h = torch.nn.functional.silu(both[..., ::2]) * both[..., 1::2]
    y = torch.einsum("tc,tcn,tckn->tk", call.routing.weights.double(), h, w2).float()
    expected = operands.expected_result(cell, matrices, call)
    torch.testing.assert_close(expected, y, rtol=1e-4, atol=1e-8)

    method.check(cell, y.bfloat16(), expected)
    for wrong in y * 1.03, y.roll(1, 0), y.index_fill(1, torch.tensor(7), torch.nan):
        with pytest.raises(method.WrongResultError):
            method.check(cell, wrong, expected)


def test_pairs_are_sorted_by_expert_and_padded_to_tiles():
    order = sorting.Sorted(torch.tensor([[3, 0], [0, 2], [0, 3]]), experts=5)
    assert order.starts.tolist() == [0, 3, 3, 4, 6, 6]
    assert order.places.tolist() == [[4, 0], [1, 3], [2, 5]]
    lists = order.in_tiles(2)
    assert lists["num_tokens_padded"].tolist() == [8]
    assert lists["sorted_ids"][:8].tolist() == [1, 2, 4, 6, 3, 6, 0, 5]
    assert lists["expert_ids"][:4].tolist() == [0, 0, 2, 3]
