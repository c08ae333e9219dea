"""The checkpoint reader's model families, held against transformers' models on the meta device.

A family may be refused, unless it is among the published ones. It may never be wrong.
"""

import importlib
import json
import re

import mxjit
import pytest
import torch
from mxjit.checkpoint import Checkpoint
from safetensors.torch import save_file
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

EVERYTHING = {"quant_method": "modelopt", "quant_algo": "W4A16_NVFP4"}
ROUTERS = re.compile(r".*\.(gate|router|router\.layer)")

PUBLISHED = [
    *("deepseek_v32", "deepseek_v4", "gemma4_text", "glm5_next_text", "glm_moe_dsa", "gpt_oss"),
    *("kimi_linear", "llama4_text", "minimax_m2", "minimax_m3_vl_text", "nemotron_h"),
    *("qwen3_5_moe_text", "qwen3_next", "step3p5"),
]

# Settings that the defaults leave off, or leave unusable.
SETTINGS = {
    "bailing_hybrid": {"num_hidden_layers": 8, "expert_swiglu_limit_list": [0] * 7 + [2.5]},
    "deepseek_v2": {"num_experts_per_tok": 6, "moe_intermediate_size": 1408},
    "deepseek_v4": {"num_hidden_layers": 3, "compress_ratios": [0, 4, 128], "swiglu_limit": 3.0},
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 2, "num_experts_per_tok": 2},
    "gemma4_text": {
        **{"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2},
        **{"moe_intermediate_size": 704, "num_kv_shared_layers": 7, "use_double_wide_mlp": True},
        **{"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    },
    "glm_moe_dsa": {"num_hidden_layers": 8, "index_topk_freq": 4, "index_skip_topk_offset": 3},
    "hunyuan_v1_dense": {"head_dim": 64},
    "hunyuan_v1_moe": {"head_dim": 64},
    "llama4_text": {"interleave_moe_layer_step": 2},
    "minimax_m3_vl_text": {
        **{"num_hidden_layers": 2, "moe_layer_freq": [0, 1], "swiglu_alpha": 1.25},
        "sparse_attention_config": {"sparse_attention_freq": [0, 1]},
    },
    "ministral": {"head_dim": 64},
    "nemotron_h": {
        **{"hybrid_override_pattern": "M-*EM", "moe_latent_size": 1024},
        **{"moe_intermediate_size": 1856, "moe_shared_expert_intermediate_size": 3712},
    },
    "qwen3_moe": {"mlp_only_layers": [1], "decoder_sparse_step": 2},
    "step3p5": {
        **{"num_hidden_layers": 5, "swiglu_limits": [0, 0, 0, 0, 2.5], "moe_layers_enum": "1,4"},
        "layer_types": ["full_attention", "sliding_attention"] * 2 + ["full_attention"],
        "attention_other_setting": {"num_attention_heads": 96},
    },
}


def open_config(folder, config, **options):
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": EVERYTHING}))
    return Checkpoint(folder, **options)


def build(kind, flipped):
    """The bare language model. `flipped` turns every bias the other way."""
    usual = CONFIG_MAPPING[kind]().to_dict()
    settings = {k: not v for k, v in usual.items() if flipped and "bias" in k and type(v) is bool}
    if "kv_lora_rank" not in usual and usual.get("num_key_value_heads", 1) != 1:
        settings["num_key_value_heads"] = 2
    settings.update(SETTINGS.get(kind, {}))
    config = CONFIG_MAPPING[kind](**json.loads(json.dumps(settings)))
    module = importlib.import_module(type(config).__module__.replace("configuration_", "modeling_"))
    with torch.device("meta"):
        model = getattr(module, type(config).__name__.removesuffix("Config") + "Model")(config)
    # As transformers saves it, and where that differs, as the model's makers spell it.
    saved = json.loads(config.to_json_string(use_diff=False))
    derived = ("per_layer_config", "mlp_layer_types", "indexer_types", "layers_block_type")
    original = {k: v for k, v in saved.items() if k not in derived} | settings
    spelt_otherwise = kind in ("gemma4_text", "glm_moe_dsa", "nemotron_h", "step3p5")
    return model, [saved, original] if spelt_otherwise else [saved]


def layer_of(name):
    found = re.search(r"layers\.(\d+)\.", name)
    return int(found[1]) if found and not ROUTERS.fullmatch(name) else None


def their_shapes(model):
    """(layer, N, K, bias) of each linear layer, and (layer, N, K, experts) of each MoE layer."""
    shapes = []
    for name, module in model.named_modules():
        if not name.startswith("layers.") or (layer := layer_of(name)) is None:
            continue
        if isinstance(module, torch.nn.Linear):
            n, k = module.weight.shape
            pieces = 2 if "MiniMaxM3" in type(model).__name__ and "gate_up" in name else 1
            shapes += [(layer, n // pieces, k, module.bias is not None)] * pieces
        elif name.endswith(".experts"):
            experts, k, n = module.down_proj.shape
            transposed = getattr(module, "is_transposed", "Llama4" in type(module).__name__)
            shapes.append((layer, *((k, n) if transposed else (n, k)), experts))
    return sorted(shapes)


def our_shapes(checkpoint):
    shapes = []
    for name in checkpoint.layers():
        if (layer := layer_of(name)) is not None:
            p = checkpoint.problem(name)
            n = p.n * p.groups if p.op == "bmm" else p.n
            shapes.append((layer, n, p.k, p.groups if p.op == "moe" else bool(p.bias)))
    return sorted(shapes)


def check_cuts(model, whole, halves):
    """Where transformers cuts a layer of the same name, so do we, and along the same axis."""
    plan = model.config.base_model_tp_plan or {}
    for name in whole.layers():
        style = plan.get(re.sub(r".*layers\.\d+", "layers.*", name))
        half = halves.problem(name) if layer_of(name) is not None else None
        if style in ("colwise", "rowwise") and not re.search(r"\.[kv]_proj$", name):
            p = whole.problem(name)
            assert (half.n, half.k) == ((p.n // 2, p.k) if style == "colwise" else (p.n, p.k // 2))


FUNCTIONS = {
    "silu": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": lambda v: torch.nn.functional.gelu(v, approximate="tanh"),
    "relu2": lambda v: v.relu().square(),
    "min": lambda v, limit: v.clamp(max=limit),
    "sigmoid": torch.sigmoid,
    "clamp": torch.clamp,
}


def our_activation(problem, gate, up):
    text = problem.activation
    if text == "swigluoai":
        limit = problem.swiglu_limit or 7
        low = f"min(gate, {limit})"
        text = f"{low} * sigmoid(1.702 * {low}) * (clamp(up, -{limit}, {limit}) + 1)"
    elif text in FUNCTIONS:
        text += "(gate)" if problem.gate == "none" else "(gate) * up"
    return eval(text, {**FUNCTIONS, "gate": gate, "up": up})


def check_experts(model, config, folder):
    """With the tensors of one expert, since some families have no shapes without weights."""
    gate, up = torch.meshgrid(
        *[torch.linspace(-12, 12, 25, dtype=torch.float64)] * 2, indexing="ij"
    )
    layers = {layer_of(n): m for n, m in model.named_modules() if n.endswith(".experts")}
    for layer, experts in layers.items():
        gated = getattr(experts, "has_gate", True)
        stem = f"model.layers.{layer}.mlp.experts"
        parts = {"weight": (16, 8), "weight_scale": (16, 1)}
        tensors = {
            f"{stem}.0.{matrix}_proj.{part}": torch.ones(parts.get(part, ()), dtype=dtype)
            for matrix in ("gate", "up", "down")[not gated :]
            for part, dtype in zip(
                [*parts, "weight_scale_2"], [torch.uint8] * 2 + [torch.float32], strict=True
            )
        }
        save_file(tensors, folder / "model.safetensors")
        problem = open_config(folder, config).problem(stem)
        if not gated:
            wanted = experts.act_fn(gate)
        elif not hasattr(experts, "_apply_gate"):
            wanted = experts.act_fn(gate) * up
        elif getattr(experts, "is_concatenated", True):
            wanted = experts._apply_gate(torch.cat([gate, up], -1))
        else:
            wanted = experts._apply_gate(torch.stack([gate, up], -1).flatten(-2))
        torch.testing.assert_close(our_activation(problem, gate, up), wanted, rtol=1e-6, atol=1e-6)
        assert problem.groups == len(experts.down_proj)
        assert not getattr(experts, "has_post_expert_norm", False)


def known_kinds():
    """Those of transformers' language models that have a row, which `family` then takes."""
    for kind in sorted(CONFIG_MAPPING.keys()):
        with pytest.raises((mxjit.InvalidArgumentError, mxjit.BadFileError)) as refusal:
            Checkpoint("no such folder", family=kind)
        if refusal.type is mxjit.BadFileError:
            yield kind


def check_family(kind, folder, flips):
    for flipped in flips:
        model, configs = build(kind, flipped)
        for config in configs:
            (folder / "model.safetensors").unlink(missing_ok=True)
            try:
                whole = open_config(folder, config)
            except mxjit.UnsupportedError as error:
                assert kind not in PUBLISHED and "only in the weights" in str(error)
            else:
                assert our_shapes(whole) == their_shapes(model)
                check_cuts(model, whole, open_config(folder, config, tensor_parallel=2))
            check_experts(model, config, folder)


@pytest.mark.parametrize("kind", PUBLISHED)
def test_a_published_family_is_as_in_transformers(kind, tmp_path):
    check_family(kind, tmp_path, [False])


@pytest.mark.slow
@pytest.mark.parametrize("kind", list(known_kinds()))
def test_no_family_differs_from_transformers(kind, tmp_path):
    if "text_config" in CONFIG_MAPPING[kind].sub_configs:
        pytest.skip("a family is tested as its language model")
    try:
        build(kind, False)
    except (AttributeError, ImportError, TypeError):
        pytest.skip("transformers builds no bare model from this family's defaults")
    check_family(kind, tmp_path, [False, True])
