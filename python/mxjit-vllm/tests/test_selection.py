"""Which layers the plugin takes, with what numerics, and what it says."""

import dataclasses
import sys
from importlib import metadata

import hopper
import mxjit
import mxjit_vllm
import pytest
import torch
from engines import (
    CT,
    Engine,
    assert_close,
    checkpoint,
    inputs,
    library_problem,
    make_pack,
    on_ranks,
)
from serving.checkpoints import X_GLOBAL_SCALE
from vllm import envs
from vllm.model_executor.layers import linear
from vllm.model_inspection import collect_layer_backends

W4A4 = checkpoint("qwen3_moe", "modelopt", "nvfp4", "nvfp4")
W4A8 = checkpoint("qwen3_moe", CT, "mxfp4", "mxfp8_e4m3")
W4A16 = checkpoint("qwen3_moe", CT, "mxfp4")


@pytest.mark.parametrize(
    ("model", "variables", "linear", "moe"),
    [
        (W4A16, "", "x in bf16", None),
        (W4A16, "MXJIT_VLLM_ROUND_X=on", "x in bf16", None),
        (W4A16, "MXJIT_VLLM_FP8=1", "x in bf16 up to 256 tokens and FP8 above", "512"),
        (W4A4, "", "x in bf16", None),
        (W4A4, "MXJIT_VLLM_FP8=on", "x in bf16 up to 256 tokens and FP8 above", "512"),
        (W4A8, "", "x in bf16 up to 256 tokens and FP8 above", "512"),
        (W4A8, "MXJIT_VLLM_FP8= Off", "x in bf16", None),
        (W4A8, "MXJIT_VLLM_ROUND_X=on", "x rounded to mxfp8_e4m3", None),
        (W4A4, "MXJIT_VLLM_ROUND_X=on", "x rounded to nvfp4", None),
        (W4A4, "VLLM_BATCH_INVARIANT=1,MXJIT_VLLM_FP8=on", "x in bf16, batch-invariant", None),
    ],
)
def test_the_log_says_what_runs(model, variables, linear, moe, log, tmp_path, monkeypatch):
    for setting in filter(None, variables.split(",")):
        monkeypatch.setenv(*setting.split("="))
    Engine(model, tmp_path, load=False)
    assert log == [
        f"mxjit runs linear layers with {model.weights} weights, {linear}",
        f"mxjit runs MoE layers with {model.weights} weights, {linear.replace('256', moe or '')}",
    ]


@pytest.mark.parametrize(
    ("scheme", "in_fp8"),
    [
        ((CT, "mxfp4", "mxfp4"), {"qkv_proj", "o_proj"}),
        (("quark", "mxfp4", "mxfp4"), {"qkv_proj", "o_proj"}),
        (("quark", "mxfp6_e2m3", "mxfp6_e2m3"), set()),
        ((CT, "mxfp8_e4m3", "mxfp8_e4m3"), set()),
        ((CT, "nvfp4", "nvfp4"), set()),
    ],
)
def test_by_default_x_stays_at_16_bits_wherever_vllm_keeps_it_so(scheme, in_fp8, tmp_path):
    problems = Engine(checkpoint("qwen3_moe", *scheme), tmp_path, load=False).problems()
    assert len(problems) == 3
    assert {name for name, problem in problems.items() if problem.fp8_above} == in_fp8


def test_the_table_of_backends_names_mxjit(tmp_path):
    backends = collect_layer_backends(Engine(W4A4, tmp_path, load=False).model)
    ours = {row.kind: len(row.modules) for row in backends if row.backend == "mxjit"}
    assert ours == {"linear": 2, "moe": 1}


def test_only_large_batches_take_fp8(tmp_path):
    engine = Engine(W4A8, tmp_path)
    layer, x = engine.model.model.layers[0].self_attn.o_proj, inputs(257, 256)
    exact = W4A8.dequantized(torch.float64).model.layers[0].self_attn.o_proj(x.double())
    with engine.running():
        assert_close(layer(x[:256])[0], exact[:256], 1e-5)
        assert 0.01 < (layer(x)[0] - exact).norm() / exact.norm() < 0.06


@pytest.mark.parametrize("producer", [CT, "modelopt", "quark"])
def test_x_is_rounded_as_the_checkpoint_says(producer, tmp_path, monkeypatch):
    from vllm.model_executor.layers.quantization.utils.nvfp4_emulation_utils import ref_nvfp4_quant

    monkeypatch.setenv("MXJIT_VLLM_ROUND_X", "on")
    engine = Engine(model := dataclasses.replace(W4A4, producer=producer), tmp_path)
    block, x = engine.model.model.layers[0], inputs(3, 256)
    elements, scales = ref_nvfp4_quant(x, torch.tensor(1 / X_GLOBAL_SCALE), 16)
    rounded = elements.double() * scales.repeat_interleave(16, 1) * X_GLOBAL_SCALE
    twin = model.dequantized(torch.float64).model.layers[0]
    with engine.running():
        assert_close(block.self_attn.o_proj(x)[0], twin.self_attn.o_proj(rounded), 1e-5)
        y, exact = block.mlp(x[:, :128].clone()), twin.mlp(x[None, :, :128].double())[0]
    assert 0.05 < (y - exact).norm() / exact.norm() < 0.3
    experts = block.mlp.experts.routed_experts
    assert experts.mxjit_w2_x_global_scale.tolist() == [X_GLOBAL_SCALE] * 4


@pytest.mark.parametrize(
    ("arguments", "kinds", "why"),
    [
        ({"linear_backend": "marlin"}, ["linear"], "--linear-backend is marlin"),
        ({"moe_backend": "marlin"}, ["MoE"], "--moe-backend is marlin"),
        ({"enable_lora": True}, ["MoE"], "LoRA is on"),
        ({"cpu_offload_gb": 1}, ["linear", "MoE"], "weights are offloaded"),
        ({"load_format": "sharded_state"}, ["linear", "MoE"], "--load-format is sharded_state"),
    ],
)
def test_it_leaves_what_it_cannot_serve(arguments, kinds, why, log, tmp_path):
    served = Engine(W4A4, tmp_path, load=False, **arguments).problems()
    assert ("o_proj" not in served, "routed_experts" not in served) == (
        "linear" in kinds,
        "MoE" in kinds,
    )
    left = [line for line in log if "leaves" in line]
    assert left == [f"mxjit leaves nvfp4 {kind} layers to vLLM: {why}" for kind in kinds]


def test_it_steps_aside_on_another_gpu_unless_the_user_insists(log, tmp_path, monkeypatch):
    monkeypatch.setattr(hopper.H100, "capability", hopper.DeviceCapability(8, 0))
    assert not Engine(W4A4, tmp_path, load=False).served()
    assert all("only on Hopper" in line for line in log) and len(log) == 2
    monkeypatch.setenv("MXJIT_VLLM", "force")
    assert {
        p.fp8_above for p in Engine(W4A8, tmp_path / "fp8", load=False).problems().values()
    } == {0}


def test_it_steps_aside_on_another_vllm_unless_the_user_insists(log, monkeypatch):
    mxjit_vllm.register()
    ours = linear.resolve_quant_method
    monkeypatch.setattr(linear, "resolve_quant_method", theirs := object())
    monkeypatch.setenv("MXJIT_VLLM", "off")
    mxjit_vllm.register()
    monkeypatch.delenv("MXJIT_VLLM")
    monkeypatch.setattr(metadata, "version", lambda _: "0.37.1")
    mxjit_vllm.register()
    assert linear.resolve_quant_method is theirs
    assert "0.37.1" in log[0]
    with monkeypatch.context() as broken:
        broken.setattr(metadata, "version", lambda _: "0.36.1")
        broken.setitem(sys.modules, "mxjit_vllm.engine", None)
        mxjit_vllm.register()
    assert linear.resolve_quant_method is theirs
    assert "cannot attach" in log[1]
    monkeypatch.setenv("MXJIT_VLLM", "force")
    mxjit_vllm.register()
    assert linear.resolve_quant_method is ours


def test_a_misspelt_option_is_refused(monkeypatch):
    monkeypatch.setenv("MXJIT_VLLM_FP8", "of")
    with pytest.raises(ValueError, match="MXJIT_VLLM_FP8 is 'of', but must be one of: auto, on"):
        mxjit_vllm.register()


def test_graphs_compiled_for_other_kernels_are_not_reused(tmp_path, monkeypatch):
    keys = []
    for fp8 in ("on", "off", "on"):
        monkeypatch.setenv("MXJIT_VLLM_FP8", fp8)
        Engine(W4A16, tmp_path)
        keys.append(envs.compile_factors())
    assert keys[0] == keys[2] != keys[1]


@pytest.mark.parametrize(
    "model",
    [
        W4A4,
        W4A16,
        checkpoint("llama", CT, "nvfp4"),
        checkpoint("qwen3_moe", CT, "nvfp4", "nvfp4", global_scales_differ=False),
        checkpoint("qwen3_moe", CT, "mxfp8_e4m3", "mxfp8_e4m3"),
        checkpoint("qwen3_moe", "modelopt", "mxfp8_e4m3", "mxfp8_e4m3"),
        checkpoint("qwen3_moe", "quark", "mxfp4", "mxfp4"),
        checkpoint("gpt_oss", "gpt-oss", "mxfp4"),
    ],
)
def test_problems_are_those_of_the_library(model, tmp_path, monkeypatch):
    """That reads the folder by itself, for packs and tuning."""
    monkeypatch.setenv("MXJIT_VLLM_ROUND_X", "on")
    served, library = Engine(model, tmp_path, load=False).served(), mxjit.Checkpoint(tmp_path)
    assert served
    for name, layer in served.items():
        assert layer.quant_method.mxjit.problem.resolved() == library_problem(library, name)


def serve_from_the_pack(folder, rank):
    device = mxjit.Device("sim", pack=folder / "model.pack", cache=False, compute_units=4)
    mxjit.set_device(device)
    engine = Engine(W4A8, folder, rank, tensor_parallel_size=2)
    assert {problem.fp8_above for problem in engine.problems().values()} == {256, 512}
    engine.check()
    block, twin = engine.model.model.layers[0], W4A8.dequantized(torch.float64).model.layers[0]
    x, heads = inputs(513, 128), inputs(257, 256)
    with engine.running():
        projected = block.self_attn.o_proj(heads.chunk(2, 1)[rank])[0]
        pairs = [
            (projected, twin.self_attn.o_proj(heads.double())),
            (block.mlp(x.clone()), twin.mlp(x.double()[None])[0]),
        ]
    for in_fp8, exact in pairs:
        assert 0.01 < (in_fp8 - exact).norm() / exact.norm() < 0.15
    assert device.info.compiled == 0
    device.plan(mxjit.Problem(weights="mxfp4", n=32, k=64, max_m=1))
    assert device.info.compiled > 0


def test_one_command_packs_all_that_two_ranks_run_where_x_is_quantized(tmp_path):
    make_pack(tmp_path / "model.pack", "--model", W4A8.write(tmp_path), "--tp", "2", "--with-ir")
    on_ranks(2, serve_from_the_pack, tmp_path)


def test_a_pack_serves_the_model_with_no_compiler(tmp_path):
    model = checkpoint("gpt_oss", "gpt-oss", "mxfp4")
    pack = make_pack(tmp_path / "model.pack", "--model", model.write(tmp_path), "--with-ir")
    mxjit.set_device(device := mxjit.Device("sim", pack=pack, jit=False, compute_units=4))
    engine = Engine(model, tmp_path)
    engine.check()  # here, unlike on the host, the packed form differs from the stored one
    engine.reload(tmp_path / "new")
    engine.check()
    (layer,) = engine.served().values()
    storages = {p.untyped_storage() for p in layer.parameters() if p.dtype == torch.uint8}
    packed_bytes = device.plan(layer.quant_method.mxjit.problem).packed_bytes
    assert [len(storage) for storage in storages] == [packed_bytes]
