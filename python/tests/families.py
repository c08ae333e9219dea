"""A tiny random model of any family in transformers, and its twin with our layers' values."""

import contextlib
import copy
import re
from pathlib import Path

import reference
import torch
import transformers
from mxjit.torch import Linear, MoE
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import model_type_to_module_name

TOKENS = torch.arange(3, 19).view(2, 8)

# By a pattern of the config's field, the first that matches. Other fields keep their defaults.
SIZES = {
    r"(.*_)?vocab_size(_.*)?": 128,
    r"hidden_size_per_layer_input": 32,
    r"(moe_|out_|text_)?hidden_size|d_model|embed_dim|n_embd|.*projector_hidden_size": 64,
    r".*intermediate_size.*|.*ffn_(hidden_size|dim)|d_ff|moe_latent_size|share_expert_dim": 96,
    r"(zero_expert_num|n_shared_experts|num_shared_experts)": 1,
    r"num_experts_per_tok(en)?|top_k_experts|moe_top_?k|moe_k": 2,
    r"(n_|num_|moe_num_)(routed_|local_)?experts": 4,
    r"n_group|topk_group|num_expert_group|n_groups|mamba_n_groups|first_k_dense_replace": 1,
    r"(num_|n_)(hidden_|decoder_)?layers|depth|(en|de)coder_layers": 2,
    r"(swa_)?num_(global_)?(attention|key_value)_heads|n_heads|kv_n_heads|num_heads": 2,
    r"(en|de)coder_attention_heads|linear_num_(key_|value_)?heads|index_n(um)?_heads": 2,
    r"(q|kv|o)_lora_rank|linear_(key_|value_)?head_dim|kv_channels": 32,
    r"(mamba_d|ssm)_state(_size)?|(mamba_)?chunk_size": 16,
    r"mamba_n(um)?_heads": 4,
    r"mamba_(d_head|head_dim)": 32,
}
_ROUTED = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
_GEMMA = {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
_SPARSE = {"mlp_layer_types": ["dense", "sparse"]}
OTHERS = {  # where the defaults are unset, or would leave two layers without experts
    "beam": _SPARSE,
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2": {"text_config": _ROUTED | _SPARSE},
    "deepseek_v2": _ROUTED,
    "diffusion_gemma": {"text_config": _GEMMA, "canvas_length": 8},
    "dots1": _ROUTED,
    "ernie4_5_vl_moe": {"text_config": {"moe_intermediate_size": [32, 64], "head_dim": 128}},
    "flint": {"mlp_only_layers": [0]},
    "gemma4": {"text_config": _GEMMA | {"enable_moe_block": True}},
    "glm4v_moe": {"text_config": {"head_dim": 128}},
    "glm5_next": {"text_config": _SPARSE},
    "hunyuan_v1_moe": {"head_dim": 32},
    "kolibri1_1": {"index_num_heads": 1, "mlp_only_layers": [0]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "muse_spark": {"audio_config": {"num_hidden_layers": 4, "hidden_sizes": [32] * 4}},
    "nllb_moe": {"encoder_sparse_step": 2, "decoder_sparse_step": 2},
    "step3p7": {"text_config": {"sliding_window": 4, "swiglu_limits": [0.0, 0.5], **_SPARSE}},
    "switch_transformers": {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
    "zaya": {"num_experts_per_tok": 1},
}


def moe_families():
    """Every folder of transformers' models that has a class of experts."""
    folder = Path(transformers.__file__).parent / "models"
    pattern = re.compile(r"^class \w+Experts\(", re.MULTILINE)
    files = folder.glob("*/modeling_*.py")
    return sorted({file.parent.name for file in files if pattern.search(file.read_text())})


def _model_class(family):
    tasks = "CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "TOKEN_CLASSIFICATION"
    mappings = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in tasks]
    for mapping in (*mappings, modeling_auto.MODEL_MAPPING_NAMES):
        for kind, name in mapping.items():
            if model_type_to_module_name(kind) == family:
                return getattr(transformers, name if isinstance(name, str) else name[0])
    raise LookupError(family)


def _shrunk(config, others):
    fields = {}
    for name, value in vars(config).items():
        size = next((v for pattern, v in SIZES.items() if re.fullmatch(pattern, name)), None)
        if isinstance(value, transformers.PreTrainedConfig):
            fields[name] = {**_shrunk(value, others.get(name, {})), "model_type": value.model_type}
        elif size and type(value) is int and value > 0:
            fields[name] = size
        elif name.endswith("token_id") and value is not None and "image" not in name:
            fields[name] = {"pad_token_id": 0, "bos_token_id": 1}.get(name, 2)
    return fields | {k: v for k, v in others.items() if not isinstance(fields.get(k), dict)}


def tiny_model(family, **fields):
    kind = _model_class(family)
    config = kind.config_class(**_shrunk(kind.config_class(), OTHERS.get(family, {}) | fields))
    with torch.device("meta"):
        count = sum(p.numel() for p in kind(copy.deepcopy(config)).parameters())
    assert count < 2e7, f"{family} still has {count} parameters"
    torch.manual_seed(0)
    model = kind(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1 or name.endswith("bias"):  # large enough for each layer to matter
            parameter.normal_(std=0.12)
    return model


def logits(model):
    inputs = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    torch.manual_seed(0)  # a diffusion model starts from noise
    with torch.no_grad():
        output = model(input_ids=TOKENS, use_cache=False, **inputs)
    return (output.logits if "logits" in output else output[0]).float()


def distance(got, expected):
    """Of the median token, since a last bit can send a token to another expert."""
    return ((got - expected).norm(dim=-1) / expected.norm(dim=-1)).median().item()


def decoded(layer, prefix=""):
    stored = layer.stored
    values = torch.tensor(
        reference.decode(
            layer.problem.weights, *(stored[prefix + name] for name in ("codes", "scales"))
        )
    )
    return values * stored.get(prefix + "global_scale", torch.ones(1)).view(-1)[0]


def dequantize_into(plain, model):
    """Gives the float model the values of the quantized one. Returns the names of its layers."""
    layers = {name: m for name, m in model.named_modules() if isinstance(m, Linear | MoE)}
    for name, layer in layers.items():
        twin = plain.get_submodule(name)
        transposed = getattr(
            twin, "is_transposed", type(twin).__name__ in ("Conv1D", "Llama4TextExperts")
        )
        first = "gate_up_proj" if hasattr(twin, "gate_up_proj") else "up_proj"
        leaves = {"": "weight"} if isinstance(layer, Linear) else {"": first, "w2_": "down_proj"}
        for prefix, leaf in leaves.items():
            weight, values = getattr(twin, leaf), decoded(layer, prefix)
            values = values.mT if transposed else values
            reference.assert_close(values, weight, 0, 0.25)
            weight.copy_(values)
    return [*layers]


@contextlib.contextmanager
def each_layer_compared(plain, model, names):
    """While `plain` runs, each of its layers' inputs also goes through ours. Yields the errors."""
    errors = {}

    def compare(name):
        def hook(module, args, kwargs, expected):
            got = model.get_submodule(name)(*args, **kwargs)
            error = (got - expected).norm(dim=-1) / expected.norm(dim=-1).max().clamp(min=1e-20)
            errors[name] = max([errors.get(name, 0), *error.nan_to_num(9).flatten().tolist()])

        return plain.get_submodule(name).register_forward_hook(hook, with_kwargs=True)

    hooks = [compare(name) for name in names]
    yield errors
    for hook in hooks:
        hook.remove()
