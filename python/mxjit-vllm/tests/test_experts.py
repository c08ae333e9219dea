"""MoE layers made one at a time, as a model of vLLM's would make them."""

import engines
import pytest
import torch
import transformers
from engines import CT, Engine, assert_close, checkpoint, inputs
from torch.nn import functional
from vllm.model_executor.layers import activation
from vllm.model_executor.layers.fused_moe import FusedMoEFactory

MODEL = checkpoint("qwen3_moe", CT, "mxfp4")
ACTIVATIONS = [
    ("gelu", {}, lambda: activation.GeluAndMul()),
    ("gelu_tanh", {}, lambda: activation.GeluAndMul("tanh")),
    ("silu", {"swiglu_limit": 0.5}, lambda: activation.SiluAndMulWithClamp(0.5)),
    ("swigluoai", {}, lambda: activation.SwigluOAIAndMul()),
    ("swiglustep", {"swiglu_limit": 0.5}, lambda: activation.SwigluStepAndMul(0.5)),
    (
        "swigluoai_uninterleave",
        {"swiglu_limit": 0.5, "swiglu_alpha": 1.5, "swiglu_beta": 1.0},
        lambda: activation.SiluAndMulWithClamp(0.5, 1.5, 1.0),
    ),
    ("situ", {"activation_situ_beta": 0.5}, lambda: activation.SituAndMul(0.5, None)),
    (
        "situ",
        {"activation_situ_beta": 0.5, "activation_situ_linear_beta": 0.75},
        lambda: activation.SituAndMul(0.5, 0.75),
    ),
    ("relu2_no_mul", {}, lambda: activation.ReLUSquaredActivation()),
    ("silu_no_mul", {}, lambda: functional.silu),
    ("gelu_no_mul", {}, lambda: functional.gelu),
]


def make_experts(quant_config, name="silu", top_k=2, **options):
    up = None if name.endswith("no_mul") else "up_proj"
    return FusedMoEFactory(
        4,
        top_k,
        128,
        128,
        params_dtype=torch.bfloat16,
        quant_config=quant_config,
        prefix="another.experts",
        activation=name,
        ckpt_names=("gate_proj", "down_proj", up),
        **options,
    ).routed_experts


def check(layer, function):
    """`function` is the activation, on all of w13's columns."""
    values = []
    for name, rows in ("w13", 256 if layer.activation.is_gated else 128), ("w2", 128):
        matrix = MODEL.matrix(name, 4, rows, 128)
        codes = getattr(layer, f"{name}_weight_packed", None)
        (getattr(layer, f"{name}_weight") if codes is None else codes).data.copy_(matrix.packed())
        getattr(layer, f"{name}_weight_scale").data.copy_(matrix.scales)
        values.append(matrix.values().double())
    layer.quant_method.process_weights_after_loading(layer)
    x, ids = inputs(3, 128), torch.tensor([[0, 3], [2, 1], [3, -1]])[:, : layer.top_k].contiguous()
    weights = torch.tensor([[0.5, 0.25], [2, 0.125], [0.25, 1]])[:, : layer.top_k].contiguous()
    y = layer.forward_modular(x, weights, ids)
    weights = weights.double()[..., None] * (ids >= 0)[..., None]
    before, after = (weights, 1) if layer.apply_router_weight_on_input else (1, weights)
    h = function(torch.einsum("tk,tjnk->tjn", x.double(), values[0][ids]) * before)
    assert_close(
        y, (torch.einsum("tjn,tjkn->tjk", h.double(), values[1][ids]) * after).sum(1), 2**-7
    )


@pytest.fixture
def quant_config(tmp_path):
    engine = Engine(MODEL, tmp_path, load=False)
    with engine.running():
        yield engine.config.quant_config


@pytest.mark.parametrize(("name", "numbers", "reference"), ACTIVATIONS)
def test_an_activation_is_the_one_of_vllm(name, numbers, reference, quant_config):
    layer, function = make_experts(quant_config, name, **numbers), reference()
    check(layer, getattr(function, "forward_native", function))


def test_router_weights_on_the_input(quant_config):
    layer = make_experts(quant_config, top_k=1, apply_router_weight_on_input=True)
    check(layer, activation.SiluAndMul.forward_native)


def test_an_activation_in_doubt_stays_with_vllm(quant_config, log):
    assert not hasattr(make_experts(quant_config, "gelu", swiglu_limit=3.0).quant_method, "mxjit")
    assert "does not know this activation" in log[0]


def test_the_experts_of_deepseek_v4(tmp_path, log):
    tiles = {"weight_block_size": [128, 128], "scale_fmt": "ue8m0", "activation_scheme": "dynamic"}
    quantization = {"quant_method": "fp8", "fmt": "e4m3", **tiles}
    transformers.DeepseekV4Config(
        architectures=["DeepseekV4ForCausalLM"],
        quantization_config=quantization,
        dtype="bfloat16",
        expert_dtype="fp4",
    ).save_pretrained(tmp_path)
    config = engines.configure(tmp_path)
    engines.join(config, tmp_path / "meeting")
    with engines.set_current_vllm_config(config):
        layer = make_experts(config.quant_config, swiglu_limit=0.5)
        assert log == [
            "mxjit runs MoE layers with mxfp4 weights, x in bf16 up to 512 tokens and FP8 above"
        ]
        check(layer, activation.SiluAndMulWithClamp(0.5).forward_native)
