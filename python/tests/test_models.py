"""Whole transformers models, against the same models with their weights decoded."""

import copy
import json

import families
import mxjit
import pytest
import torch
import transformers
from mxjit.torch import Linear, load_model, quantize_model, summary
from reference import assert_close
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils import prune

SIZES = {
    "vocab_size": 32,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "initializer_range": 0.15,
}
ROUTED = {**SIZES, "num_local_experts": 3, "num_experts_per_tok": 2}
CONFIGS = {
    "gpt2": {"vocab_size": 32, "n_embd": 64, "n_layer": 1, "n_head": 2, "initializer_range": 0.15},
    "llama": {**SIZES, "tie_word_embeddings": True},
    "mixtral": ROUTED,
    "gpt_oss": ROUTED,
}
TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 26]])


def new_model(kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(std=0.3)
    return model


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_quantized_model_computes_with_its_rounded_weights(kind):
    plain = new_model(kind)
    model = quantize_model(copy.deepcopy(plain), "mxfp4")
    before = plain(TOKENS).logits
    assert len(families.dequantize_into(plain, model)) == {"gpt2": 4, "llama": 7}.get(kind, 5)
    assert_close(model(TOKENS).logits, plain(TOKENS).logits, 0, 0.02)
    assert (model(TOKENS).logits - before).abs().max() > 0.05 * before.abs().max()


def test_generating_on_a_device(where):
    model = quantize_model(new_model("gpt2"), "mxfp4", skip=["*lm_head", "*mlp*"], max_m=8)
    model.to(where)
    tokens = model.generate(TOKENS.to(where), max_new_tokens=2, do_sample=False, pad_token_id=0)
    assert torch.equal(model(tokens[:, :-1]).logits[0, -2:].argmax(-1), tokens[0, -2:])
    assert sorted(problem.n for problem in mxjit.torch.problems(model)) == [64, 192]


def test_a_model_is_calibrated_and_quantized_on_the_gpu(gpu):
    plain = new_model("mixtral").to(gpu)
    options = {"acts": "nvfp4", "calibrate": lambda model: model(TOKENS.to(gpu)), "max_m": 8}
    model = quantize_model(copy.deepcopy(plain), "nvfp4", **options)
    x, ids = torch.randn(7, 64), torch.rand(7, 3).argsort()[:, :2]
    inputs = x, ids, torch.rand(7, 2)
    experts = model.model.layers[0].mlp.experts
    y = experts(*(each.to(gpu) for each in inputs)).cpu()
    assert families.distance(y, experts.cpu()(*inputs)) < 0.05


def test_a_model_that_looks_at_its_weights():
    config = transformers.T5Config(vocab_size=32, d_model=64, d_ff=64, num_layers=1, num_heads=1)
    plain = transformers.T5EncoderModel(config).eval()
    model = quantize_model(copy.deepcopy(plain), "mxfp8_e4m3")
    assert_close(model(TOKENS).last_hidden_state, plain(TOKENS).last_hidden_state, 0, 0.1)


def test_a_parent_that_multiplies_by_the_weight_itself():
    plain = nn.TransformerEncoderLayer(64, 2, 96, batch_first=True).eval().requires_grad_(False)
    with pytest.warns(UserWarning, match="self_attn.out_proj"):
        model = quantize_model(copy.deepcopy(plain), "mxfp4")
    families.dequantize_into(plain, model)
    x = torch.randn(2, 3, 64)
    assert_close(model(x), plain(x), 0, 0.01)


def test_after_an_error_nothing_has_changed():
    model = new_model("llama")
    with pytest.raises(mxjit.InvalidArgumentError, match="need `calibrate`"):
        quantize_model(model, "nvfp4", acts="nvfp4")
    model.model.layers[0].mlp.down_proj.weight[0, 0] = torch.inf
    with pytest.raises(mxjit.InvalidArgumentError, match=r"mlp\.down_proj: .*inf"):
        quantize_model(model, "nvfp4")
    assert mxjit.torch.problems(model) == []


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_what_ours_cannot_stand_in_for_stays_and_is_named():
    model = new_model("llama")
    attention, mlp = model.model.layers[0].self_attn, model.model.layers[0].mlp
    prune.identity(mlp.up_proj, "weight")
    attention.q_proj.__class__ = Doubling
    attention.k_proj.forward = lambda x, own=attention.k_proj.forward: -own(x)
    with pytest.warns(UserWarning, match="runs 3 layers, and leaves 5") as warned:
        quantize_model(model, "mxfp4", block=64)
    assert len(warned) == 1
    assert {name.split(".")[-1]: why for name, why in summary(model).left.items()} == {
        "q_proj": "on a probe, Doubling computes something else",
        "k_proj": "its forward is patched",
        "up_proj": "a hook computes its weight",
        "down_proj": "K is 96, not whole blocks of 64",
        "lm_head": "it matches `skip`",
    }


def test_hooks_move_to_the_new_layers():
    plain = new_model("mixtral")
    model, handles = copy.deepcopy(plain), []
    for each in (plain, model):
        layer = each.model.layers[0]
        handles += [
            layer.self_attn.v_proj.register_forward_pre_hook(lambda _, args: (3 * args[0],)),
            layer.mlp.experts.register_forward_hook(lambda _, args, y: -y),
        ]
    families.dequantize_into(plain, quantize_model(model, "mxfp4"))
    hooked = plain(TOKENS).logits
    assert_close(model(TOKENS).logits, hooked, 0, 0.02)
    for handle in handles:
        handle.remove()
    assert_close(model(TOKENS).logits, plain(TOKENS).logits, 0, 0.02)
    assert families.distance(plain(TOKENS).logits, hooked) > 0.2


def test_experts_that_do_more_than_we_know_stay():
    model = new_model("mixtral")
    experts = model.model.layers[0].mlp.experts

    class Capped(type(experts)):
        def forward(self, *args):
            return super().forward(*args).clamp(-30, 30)

    experts.__class__ = Capped
    with pytest.warns(UserWarning, match="on a probe, Capped computes something else"):
        quantize_model(model, "mxfp4")
    assert model.model.layers[0].mlp.experts is experts


@pytest.mark.parametrize("normed", [False, True])
def test_experts_keep_their_own_activation_and_norm(where, normed):
    plain = new_model("mixtral")
    experts = plain.model.layers[0].mlp.experts

    class Own(type(experts)):
        has_post_expert_norm = normed

        def _apply_gate(self, sums):
            gate, up = sums.float().chunk(2, -1)
            return nn.functional.silu(gate).clamp(max=0.5) * (1 - 2 * torch.tanh(up / 3))

        def _apply_post_expert_norm(self, y, ids):
            return self.norm(y) * (1 + ids[:, None])

        def forward(self, x, ids, weights):
            h = self._apply_gate(torch.einsum("tk,tjnk->tjn", x, self.gate_up_proj[ids]))
            y = torch.einsum("tjn,tjkn->tjk", h, self.down_proj[ids])
            if normed:
                y = self._apply_post_expert_norm(y.flatten(0, 1), ids.flatten()).view(y.shape)
            return (y * weights[..., None]).sum(1)

    experts.__class__, experts.norm = Own, nn.RMSNorm(64).requires_grad_(False)
    vars(experts).pop("has_post_expert_norm", None)
    model = quantize_model(copy.deepcopy(plain), "mxfp4", skip=["*lm_head", "*_proj"], max_m=8)
    assert families.dequantize_into(plain, model) == ["model.layers.0.mlp.experts"]
    assert_close(model.to(where)(TOKENS.to(where)).logits, plain(TOKENS).logits, 0, 0.02)


def test_llama_4_s_experts(where):
    plain = families.tiny_model("llama4")
    model = quantize_model(copy.deepcopy(plain), "mxfp4", skip=["*lm_head", "*_proj", "*router"])
    name = families.dequantize_into(plain, model)[0]
    x = (torch.randn(4, 3, 64) * (torch.rand(4, 3, 1) > 0.5)).flatten(0, 1)
    y = model.get_submodule(name).to(where)(x.to(where))
    assert_close(y, plain.get_submodule(name)(x), 0, 0.01)


def test_nvfp4_activations_are_calibrated_with_experts():
    plain, seen = new_model("mixtral"), []
    experts = plain.model.layers[0].mlp.experts
    model = quantize_model(
        copy.deepcopy(plain), "nvfp4", acts="nvfp4", calibrate=lambda m: m(TOKENS)
    )
    experts.register_forward_pre_hook(lambda _, args: seen.extend(args))
    plain(TOKENS)
    x, ids, weights = seen
    gate, up = torch.einsum("tk,tjnk->tjn", x, experts.gate_up_proj[ids]).chunk(2, -1)
    ours = model.model.layers[0].mlp.experts
    for scale, values in (
        (ours.x_global_scale, x),
        (ours.w2_x_global_scale, gate * gate.sigmoid() * up),
    ):
        assert_close(scale, (values.abs().max() / (6 * 448)).expand(3), 1e-5)
    assert families.distance(ours(x, ids, weights), experts(x, ids, weights)) < 0.3


QUARK_FP8 = {"dtype": "fp8_e4m3", "qscheme": "per_group", "scale_format": "e8m0"}


@pytest.mark.parametrize(
    ("kind", "format", "options", "scheme"),
    [
        (
            "llama",
            "nvfp4",
            {"acts": "nvfp4", "calibrate": lambda model: model(TOKENS)},
            {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        ),
        ("mixtral", "nvfp4", {}, {"quant_method": "modelopt", "quant_algo": "W4A16_NVFP4"}),
        (
            "mixtral",
            "mxfp8_e4m3",
            {},
            {"quant_method": "quark", "global_quant_config": {"weight": QUARK_FP8}},
        ),
        ("gpt_oss", "mxfp4", {"skip": ["*lm_head", "*_proj"]}, {"quant_method": "mxfp4"}),
    ],
)
def test_a_saved_state_dict_is_a_checkpoint(tmp_path, kind, format, options, scheme):
    model = quantize_model(new_model(kind), format, **options)
    state = model.state_dict()
    if model.config.tie_word_embeddings:
        del state["lm_head.weight"]
    if kind == "mixtral":
        state = {name.replace(".mlp.", ".block_sparse_moe."): t for name, t in state.items()}
    save_file(state, tmp_path / "model.safetensors")
    config = {**model.config.to_dict(), "quantization_config": scheme}
    (tmp_path / "config.json").write_text(json.dumps(config))
    loaded = load_model(tmp_path, dtype=torch.float32)
    assert torch.equal(loaded(TOKENS).logits, model(TOKENS).logits)

    del state["model.norm.weight"]
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(mxjit.Error, match=r"model\.norm\.weight"):
        load_model(tmp_path)


KINDS = ["ct_mxfp4", "ct_mxfp8", "ct_nvfp4", "modelopt_nvfp4", "quark_mxfp4", "quark_mxfp6_e2m3"]


@pytest.mark.parametrize("kind", [*KINDS, "quark_mxfp6_e3m2", "quark_w4_a6_e3m2"])
def test_checkpoints_of_other_tools(vectors, kind):
    folder = vectors / f"ckpt_{kind}"
    expected = load_file(vectors / f"ckpt_{kind}_expected.safetensors")
    model = load_model(folder, dtype=torch.float32)
    for name in ("model.layers.0.self_attn.k_proj", "model.layers.0.mlp.down_proj"):
        assert_close(model.get_submodule(name)(expected[f"{name}.x"]), expected[f"{name}.y"], 1e-5)

    config = copy.deepcopy(model.config)
    plain = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    stored = {**load_file(folder / "model.safetensors"), **expected}
    plain.load_state_dict({name: stored[name] for name in plain.state_dict()})
    weight_only = load_model(folder, dtype=torch.float32, weight_only=True)
    assert_close(weight_only(TOKENS).logits, plain(TOKENS).logits, 0, 0.01)


def test_the_experts_of_gpt_oss(vectors, where):
    expected = load_file(vectors / "ckpt_gptoss_expected.safetensors")
    x, ids, weights, y = (expected[f"moe.{n}"] for n in ("x", "topk_ids", "topk_weights", "y"))
    model = load_model(vectors / "ckpt_gptoss", where, min_m=len(x), max_m=len(x))
    experts = model.model.layers[0].mlp.experts
    assert_close(experts(x.bfloat16().to(where), ids.to(where), weights.to(where)), y, 2**-8, 0.01)
    stored = load_file(vectors / "ckpt_gptoss" / "model.safetensors")
    assert model.state_dict().keys() == stored.keys()
    for name, tensor in model.state_dict().items():
        assert torch.equal(tensor.cpu().float(), stored[name].float()), name


def test_a_fusion_and_a_rank_s_share(vectors):
    expected = load_file(vectors / "ckpt_ct_nvfp4_expected.safetensors")
    checkpoint = mxjit.Checkpoint(
        vectors / "ckpt_ct_nvfp4", weight_only=True, tensor_parallel=2, rank=1
    )
    stem = "model.layers.0.mlp."
    gate, up, down = (expected[f"{stem}{name}_proj.weight"] for name in ("gate", "up", "down"))
    for name, weight in (("gate_up", torch.cat([gate[80:], up[80:]])), ("down", down[:, 80:])):
        name = f"{stem}{name}_proj"
        layer = Linear.from_checkpoint(checkpoint, name, dtype=torch.float32)
        assert_close(layer(torch.eye(layer.in_features)).T, weight, 1e-6)
