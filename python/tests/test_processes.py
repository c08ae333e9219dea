"""What takes processes of its own. Each function named `in_...` is the body of one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def start(body, *arguments, **environment):
    code = f"import test_processes; test_processes.{body.__name__}{arguments!r}"
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    variables = {**os.environ, "PYTHONPATH": path, **environment}
    return subprocess.Popen([sys.executable, "-c", code], env=variables)


def assert_succeed(*processes):
    try:
        assert [process.wait(300) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


def in_a_fresh_process(backend):
    threads = len(list(Path("/proc/self/task").iterdir()))
    import mxjit

    assert not {"torch", "numpy"} & sys.modules.keys()
    assert "libcuda" not in Path("/proc/self/maps").read_text()
    assert len(list(Path("/proc/self/task").iterdir())) == threads
    assert not list(Path(os.environ["MXJIT_CACHE_DIR"]).iterdir())
    import mxjit.torch
    import torch

    # A driver that had been started would be unusable in the child.
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    from reference import assert_close, decode

    mxjit.set_device(device := mxjit.Device(backend))
    where = "cpu" if backend == "sim" else "cuda"
    x, w = (torch.randn(rows, 64, device=where).bfloat16() for rows in (4, 32))
    layer = mxjit.torch.Linear.from_float(w, max_m=8)

    def cold(x):
        """Quantizing f32 is planned only when the compiled graph runs."""
        return layer(x), mxjit.torch.ops.quantize(x.float(), "mxfp8_e4m3")

    before = device.info.compiled
    compiler = "aot_eager" if backend == "sim" else "inductor"
    y, parts = torch.compile(cold, fullgraph=True, backend=compiler)(x)
    assert 0 < before < device.info.compiled
    assert_close(y, x.double().cpu().numpy() @ decode("mxfp4", *layer.stored.values()).T)
    assert_close(decode("mxfp8_e4m3", *parts), x, 2**-3, 1e-4)


@pytest.mark.parametrize("backend", ["sim", "cuda"])
def test_importing_does_no_work_and_a_forked_child_compiles(request, tmp_path, backend):
    environment = {"MXJIT_CACHE_DIR": str(tmp_path)}
    if backend == "cuda":
        request.getfixturevalue("gpu")
    else:  # the C tests' mock, so that there is a driver to leave alone
        environment["LD_LIBRARY_PATH"] = str(Path(__file__).parents[2] / "build" / "mock")
    assert_succeed(start(in_a_fresh_process, backend, **environment))


def in_a_rank(rank, meeting):
    import mxjit
    import reference
    import torch
    import torch.distributed as dist
    from mxjit.torch import Linear, MoE, parallel
    from reference import assert_close, f64

    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    torch.manual_seed(0)
    x, wide = torch.randn(5, 64).bfloat16(), torch.randn(5, 96).bfloat16()
    ids, weights = torch.randint(4, (5, 2)), torch.rand(5, 2)
    few = {"format": "mxfp6_e2m3", "max_m": 8}
    up = Linear.from_float(torch.randn(96, 64), bias=torch.randn(96), **few)
    down = Linear.from_float(torch.randn(64, 96), bias=torch.randn(64), **few)
    moe = MoE.from_float(torch.randn(4, 64, 64) / 4, torch.randn(4, 64, 32) / 4, 2, **few)

    def weight(layer, prefix=""):
        parts = layer.stored[prefix + "codes"], layer.stored[prefix + "scales"]
        return reference.decode("mxfp6_e2m3", *parts)

    mxjit.set_device(mxjit.Device("sim", compute_units=4))
    columns, rows = parallel.ColumnParallelLinear(up, gather=True), parallel.RowParallelLinear(down)
    assert columns.share == rows.share == [slice(0, 32), slice(32, 96)][rank]
    assert_close(columns(x), f64(x) @ weight(up).T + f64(up.bias), 1e-6)
    assert_close(rows(wide[:, rows.share]), f64(wide) @ weight(down).T + f64(down.bias), 1e-6)
    experts = parallel.ExpertParallelMoE(moe)
    for run in (columns, parallel.ColumnParallelLinear(up), lambda x: experts(x, ids, weights)):
        with pytest.raises(mxjit.UnsupportedError, match="no gradients"):
            (run(leaf := x.clone().requires_grad_()).sum() + leaf.sum()).backward()
    assert len(experts.local.stored["codes"]) == 2
    expected = reference.moe(x, weight(moe), weight(moe, "w2_"), ids, weights)
    assert_close(experts(x, ids, weights), expected, 0, 0.01)
    with pytest.raises(mxjit.InvalidArgumentError, match="2 ranks cannot share 32"):
        parallel.shares(32, 32, 2)

    # Both ranks have just raced to compile the experts, and each has compiled its own shards.
    dist.barrier()
    stored_only = mxjit.Device("sim", compute_units=4, jit=False)
    everyone_s = [None, None]
    dist.all_gather_object(everyone_s, [m.local.problem for m in (columns, rows, experts)])
    for problem in everyone_s[1 - rank]:
        assert stored_only.plan(problem).packed_bytes > 0
    dist.destroy_process_group()


def test_two_ranks_share_layers_and_a_cache(tmp_path):
    environment = {"MXJIT_CACHE_DIR": str(tmp_path / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
    assert_succeed(*(start(in_a_rank, r, str(tmp_path / "meeting"), **environment) for r in (0, 1)))
