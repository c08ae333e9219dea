"""Dense MLPs, whose gate, up and activation are one kernel."""

import dataclasses
import importlib

import mxjit
import pytest
import torch
from engines import (
    CT,
    ROUTED,
    SMALL,
    Engine,
    assert_close,
    checkpoint,
    drop_tensors,
    inputs,
    make_pack,
    on_ranks,
)
from serving.checkpoints import X_GLOBAL_SCALE, Checkpoint
from test_layers import Work
from vllm import envs
from vllm.model_executor.model_loader import utils as loading
from vllm.utils.torch_utils import set_default_torch_dtype

LLAMA = checkpoint("llama", CT, "nvfp4", "nvfp4")
MXFP4 = checkpoint("llama", CT, "mxfp4", "mxfp4")
THEN_EXPERTS = ROUTED | {"num_hidden_layers": 2}  # vLLM refuses these models without any


def dense(model_type, **config):
    sizes = (
        SMALL | {"model_type": model_type, "head_dim": 64, "tie_word_embeddings": False} | config
    )
    return Checkpoint(sizes, CT, "nvfp4", global_scales_differ=True)


def mlp_of(engine):
    return engine.model.get_submodule("model.layers.0.mlp")


def twin_of(model):
    return model.dequantized(torch.float64).model.layers[0].mlp


def distance(got, expected):
    return (got - expected).norm() / expected.norm()


@pytest.mark.parametrize(
    ("model", "arguments", "activation"),
    [
        (LLAMA, {}, "silu"),
        (dense("llama", hidden_act="gelu"), {}, "gelu"),
        (dense("qwen2"), {}, "silu"),
        (dense("qwen3"), {}, "silu"),
        (dense("qwen3"), {"model_impl": "transformers"}, "silu"),
        (dense("mistral"), {}, "silu"),
        (dense("mistral"), {"model_impl": "transformers"}, "silu"),
        (dense("granite", mlp_bias=True), {}, "silu"),
        (dense("gemma2"), {}, "gelu_tanh"),
        (dense("gemma3_text"), {}, "gelu_tanh"),
        (dense("qwen3_moe", mlp_only_layers=[0], num_experts=4, **THEN_EXPERTS), {}, "silu"),
    ],
)
def test_the_activation_is_fused(model, arguments, activation, log, tmp_path):
    if model.config["model_type"] == "gemma2":  # vLLM's is always tied
        drop_tensors(model.write(tmp_path), "lm_head.weight")
    engine = Engine(model, tmp_path, **arguments)
    assert engine.problems()["gate_up_proj"].activation == activation
    line = f"nvfp4 weights, x in bf16, and an MLP's gate, up and {activation} fused"
    assert f"mxjit runs linear layers with {line}" in log
    engine.check()


def test_shared_experts_are_fused(tmp_path):
    engine = Engine(checkpoint("deepseek", CT, "nvfp4"), tmp_path)
    assert engine.problems()["gate_up_proj"].activation == "silu"
    engine.check()


@pytest.mark.parametrize("producer", [CT, "modelopt", "quark"])
def test_a_gate_and_up_that_are_stored_as_one_are_fused(producer, tmp_path):
    """GLM-4 borrows Llama's class, and has one global scale for both halves."""
    model = dataclasses.replace(dense("glm4", pad_token_id=0), producer=producer, acts="nvfp4")
    engine, x = Engine(model, tmp_path), inputs(3, 128)
    assert engine.problems()["gate_up_proj"].activation == "silu"
    with engine.running():
        assert distance(mlp_of(engine)(x), twin_of(model)(x.double())) < 0.01


def test_an_mlp_is_two_ops(tmp_path):
    engine, x = Engine(dense("llama"), tmp_path), inputs(1, 128)
    with engine.running(), Work() as work:
        mlp_of(engine)(x)
    assert work.ops == ["mxjit::gemm"] * 2


def test_lora_keeps_the_activation_apart_and_has_other_graphs(log, tmp_path):
    Engine(LLAMA, tmp_path)
    fused = envs.compile_factors()["MXJIT_VLLM_LAYERS"]
    engine = Engine(LLAMA, tmp_path, enable_lora=True)
    assert engine.problems()["gate_up_proj"].activation is None
    assert "mxjit does not fuse an MLP's activation: LoRA is on" in log
    assert envs.compile_factors()["MXJIT_VLLM_LAYERS"] != fused
    engine.check()


def test_a_class_that_is_not_known_is_not_fused(tmp_path):
    engine = Engine(dense("olmo2"), tmp_path)
    assert engine.problems()["gate_up_proj"].activation is None
    engine.check()


@pytest.mark.parametrize(("model", "name"), [("llama", "LlamaMLP"), ("glm4_moe", "Glm4MoeMLP")])
def test_a_class_is_fused_in_any_model_but_its_subclass_is_not(model, name, tmp_path):
    engine = Engine(LLAMA, tmp_path, load=False)
    module = importlib.import_module(f"vllm.model_executor.models.{model}")
    known, quantization = getattr(module, name), engine.config.quant_config
    loading.configure_quant_config(quantization, type(engine.model))
    for kind, activation in (known, "silu"), (type(name, (known,), {}), None):
        with engine.running(), set_default_torch_dtype(torch.bfloat16):
            mlp = kind(128, 256, "silu", quantization, prefix="another.mlp")
        assert mlp.gate_up_proj.quant_method.mxjit.problem.activation == activation


def test_x_is_rounded_before_the_fused_product(tmp_path, monkeypatch):
    from vllm.model_executor.layers.quantization.utils.nvfp4_emulation_utils import ref_nvfp4_quant

    monkeypatch.setenv("MXJIT_VLLM_ROUND_X", "on")
    engine, twin, x = Engine(LLAMA, tmp_path), twin_of(LLAMA), inputs(3, 128)
    elements, scales = ref_nvfp4_quant(x, torch.tensor(1 / X_GLOBAL_SCALE), 16)
    rounded = elements.double() * scales.repeat_interleave(16, 1) * X_GLOBAL_SCALE
    with engine.running():
        y = mlp_of(engine).gate_up_proj(x)
    assert_close(y, twin.act_fn(twin.gate_proj(rounded)) * twin.up_proj(rounded), 1e-5)


def test_a_fused_product_is_batch_invariant_on_request(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    problem = Engine(LLAMA, tmp_path, load=False).problems()["gate_up_proj"]
    assert (problem.activation, problem.batch_invariant) == ("silu", True)


def serve_from_the_pack(model, folder, rank, ranks):
    device = mxjit.Device("sim", pack=folder / "model.pack", jit=False, compute_units=4)
    mxjit.set_device(device)
    engine = Engine(model, folder, rank, tensor_parallel_size=ranks)
    layer = mlp_of(engine).gate_up_proj
    problem, addresses = (
        layer.quant_method.mxjit.problem,
        [p.data_ptr() for p in layer.parameters()],
    )
    assert problem.activation == "silu"
    storages = {p.untyped_storage() for p in layer.parameters() if p.element_size() == 1}
    assert [len(storage) for storage in storages] == [device.plan(problem).packed_bytes]
    engine.check()
    engine.reload(folder / f"new for {rank}")
    assert addresses == [p.data_ptr() for p in layer.parameters()]
    engine.check()
    x = inputs(257, 128)
    with engine.running():
        return distance(mlp_of(engine)(x), twin_of(engine.checkpoint)(x.double()))


def test_a_pack_serves_a_fused_mlp_in_nvfp4(tmp_path):
    model = dataclasses.replace(LLAMA, acts=None)
    make_pack(tmp_path / "model.pack", "--model", model.write(tmp_path), "--with-ir")
    assert serve_from_the_pack(model, tmp_path, 0, 1) < 0.01


def serve_a_share_in_fp8(folder, rank):
    assert 0.01 < serve_from_the_pack(MXFP4, folder, rank, 2) < 0.15


def test_a_pack_serves_a_fused_mlp_on_two_ranks_and_in_fp8(tmp_path):
    make_pack(tmp_path / "model.pack", "--model", MXFP4.write(tmp_path), "--tp", "2", "--with-ir")
    on_ranks(2, serve_a_share_in_fp8, tmp_path)
