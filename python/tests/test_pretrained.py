"""Loading and saving through transformers."""

import copy
import json
import subprocess
import sys

import families
import mxjit
import mxjit.torch
import pytest
import torch
import transformers
from families import distance, logits, tiny_model
from mxjit.torch import Linear, load_model, quantize_model, summary
from mxjit.torch.pretrained import loading
from reference import assert_close
from safetensors.torch import load_file, save_file

DOWN = "model.layers.0.mlp.down_proj"


def edit(folder, tensors=lambda state: None, config=lambda config: None):
    """Changes a saved model in place."""
    state = {k: t.clone() for k, t in load_file(folder / "model.safetensors").items()}
    fields = json.loads((folder / "config.json").read_text())
    tensors(state)
    config(fields)
    save_file(state, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(fields))


def save_as(folder, model, state, **scheme):
    save_file({key: t.contiguous() for key, t in state.items()}, folder / "model.safetensors")
    config = {**model.config.to_dict(), "quantization_config": scheme}
    (folder / "config.json").write_text(json.dumps(config))


def load(folder, **options):
    return load_model(folder, dtype=torch.float32, **options)


@pytest.mark.parametrize("with_acts", [False, True])
@pytest.mark.parametrize("format", mxjit.FORMATS)
def test_a_saved_model_loads_the_same(tmp_path, format, with_acts):
    acts = format if with_acts else None
    model = quantize_model(tiny_model("mixtral"), format, acts=acts, calibrate=logits)
    for _ in range(2):
        model.save_pretrained(tmp_path / "first", max_shard_size="40KB")
    loaded = load(tmp_path / "first")
    loaded.save_pretrained(tmp_path / "second")
    for each in (loaded, load(tmp_path / "second")):
        assert summary(each).replaced == summary(model).replaced
        assert distance(logits(each), logits(model)) < 1e-4
    config = json.loads((tmp_path / "second/config.json").read_text())["quantization_config"]
    assert config["quant_method"] == ("quark" if format[-2:] == "m2" else "compressed-tensors")
    stem = "model.layers.1.block_sparse_moe.experts.3.w3"
    assert f"{stem}.weight_scale" in load_file(tmp_path / "second/model.safetensors")


def test_a_pack_for_the_folder_serves_the_loaded_model(tmp_path):
    quantize_model(tiny_model("mixtral"), "nvfp4").save_pretrained(tmp_path)
    checkpoint = mxjit.Checkpoint(tmp_path)
    layers = [name for name in checkpoint.layers() if checkpoint.kind(name) != "plain"]
    ours = {problem.resolved() for problem in mxjit.torch.problems(load_model(tmp_path))}
    assert ours == {checkpoint.problem(name).resolved() for name in layers}


def test_a_mix_of_schemes_is_saved(tmp_path):
    model = quantize_model(tiny_model("mixtral"), "nvfp4", skip=["*lm_head", "*_proj"])
    quantize_model(model, "mxfp8_e4m3", skip=["*lm_head", "*o_proj"]).save_pretrained(tmp_path)
    assert summary(load(tmp_path)).replaced == summary(model).replaced
    assert distance(logits(load(tmp_path)), logits(model)) < 1e-4


def test_what_vllm_fuses_has_one_global_scale(tmp_path):
    """It keeps only the largest, and the rest of the fusion is then wrong."""
    model = quantize_model(tiny_model("llama"), "nvfp4", acts="nvfp4", calibrate=logits)
    model.save_pretrained(tmp_path)
    state = load_file(tmp_path / "model.safetensors")
    for fusion in (["self_attn.q", "self_attn.k", "self_attn.v"], ["mlp.gate", "mlp.up"]):
        for operand in ("weight", "input"):
            keys = [f"model.layers.1.{member}_proj.{operand}_global_scale" for member in fusion]
            assert len({state[key].item() for key in keys}) == 1


def test_a_folder_that_does_not_describe_its_tensors_is_refused(tmp_path):
    model = tiny_model("llama")
    quantize_model(model.model, "mxfp8_e4m3")
    model.save_pretrained(tmp_path)
    with pytest.raises(mxjit.BadFileError, match="only a part went through quantize_model"):
        load(tmp_path)
    edit(tmp_path, config=lambda config: config.pop("quantization_config"))
    with pytest.raises(mxjit.UnsupportedError, match="no quantization config"):
        load(tmp_path)


def test_a_misshapen_tensor_is_refused(tmp_path):
    quantize_model(tiny_model("llama"), "mxfp4").save_pretrained(tmp_path)
    edit(tmp_path, lambda state: state.update({"model.norm.weight": torch.ones(1)}))
    causes = r"model\.norm\.weight is \[1\]|mismatched_sizes"  # newer transformers sees it first
    with pytest.raises((mxjit.BadFileError, RuntimeError), match=causes):
        load(tmp_path)


def test_files_that_the_reader_would_not_open_are_refused(tmp_path):
    model = quantize_model(tiny_model("llama"), "mxfp4")
    for variant in (None, "other"):
        model.save_pretrained(tmp_path, variant=variant)
    with pytest.raises(mxjit.UnsupportedError, match=r"not from model\.other\.safetensors"):
        load(tmp_path, variant="other")


def test_a_bad_option_does_not_dequantize_the_model(tmp_path):
    quantize_model(tiny_model("llama"), "mxfp4").save_pretrained(tmp_path)
    with pytest.raises(mxjit.UnsupportedError, match=r"^model\.layers\.0.*has no activation"):
        load(tmp_path, activation="silu", gate="none")


@pytest.mark.parametrize(("family", "gate"), [("gpt_oss", "interleaved"), ("llama4", "first")])
def test_experts_stored_as_stacks(tmp_path, family, gate):
    """As ModelOpt stores them: transposed, and with one global scale."""
    model = quantize_model(tiny_model(family), "nvfp4", skip=["*lm_head", "*_proj", "*router"])
    state = {k: t for k, t in model.state_dict().items() if ".experts." not in k}
    for name in summary(model).replaced:
        stored = model.get_submodule(name).stored
        for prefix, key in (("", f"{name}.gate_up_proj"), ("w2_", f"{name}.down_proj")):
            scales = stored[prefix + "scales"].view(torch.float8_e4m3fn)
            state[key], state[f"{key}_weight_scale"] = stored[prefix + "codes"].mT, scales.mT
            state[f"{key}_weight_scale_2"] = stored[prefix + "global_scale"][0].clone()
            if prefix + "bias" in stored:
                state[f"{key}_bias"] = stored[prefix + "bias"]
    save_as(tmp_path, model, state, quant_method="modelopt", quant_algo="W4A16_NVFP4")
    loaded = load(tmp_path)
    assert loaded.get_submodule(name).problem.gate == gate
    assert distance(logits(loaded), logits(model)) < 1e-4


def test_the_router_s_bias_stays_in_float32(tmp_path):
    model = tiny_model("deepseek_v3")
    bias = model.model.layers[1].mlp.gate.e_score_correction_bias
    bias.copy_(5 + torch.arange(4) / 1000)
    quantize_model(model, "mxfp4").save_pretrained(tmp_path)
    loaded = load_model(tmp_path)
    assert loaded.dtype == torch.bfloat16
    assert torch.equal(loaded.model.layers[1].mlp.gate.e_score_correction_bias, bias)


@pytest.mark.parametrize("skip", [["lm_head"], []])
def test_a_stored_head_prevails_over_a_config_that_ties_it(tmp_path, skip):
    model = quantize_model(tiny_model("llama"), "mxfp4", skip=skip)
    model.save_pretrained(tmp_path)
    edit(tmp_path, config=lambda config: config.update(tie_word_embeddings=True))
    assert distance(logits(load(tmp_path)), logits(model)) < 1e-4


@pytest.mark.parametrize("skip", [["lm_head"], []])
def test_a_tied_model_is_saved(tmp_path, skip):
    model = quantize_model(tiny_model("llama", tie_word_embeddings=True), "mxfp4", skip=skip)
    model.save_pretrained(tmp_path)
    loaded = load(tmp_path)
    assert loaded.config.tie_word_embeddings == bool(skip)
    assert distance(logits(loaded), logits(model)) < 1e-4


def test_from_pretrained_quantizes_a_few_layers_at_a_time(tmp_path, monkeypatch):
    plain, most = tiny_model("llama"), []
    plain.save_pretrained(tmp_path)
    make = loading.Loader._make

    def counting(loader, name):
        make(loader, name)
        layers = (m for m in loader.model.modules() if type(m) is torch.nn.Linear)
        most.append(sum(not layer.weight.is_meta for layer in layers))

    monkeypatch.setattr(loading.Loader, "_make", counting)
    config = mxjit.torch.MxjitConfig("nvfp4", acts="mxfp8_e4m3")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=config)
    assert (len(most), max(most)) == (14, 5)  # those of attention, and the head
    assert torch.equal(logits(model), logits(quantize_model(plain, "nvfp4", acts="mxfp8_e4m3")))
    assert logits(copy.deepcopy(model).half()).isfinite().all()


@pytest.mark.parametrize("format", [None, "mxfp4"])
def test_loading_onto_a_device(tmp_path, where, format):
    plain = tiny_model("mixtral", num_hidden_layers=1)
    model = quantize_model(copy.deepcopy(plain), "mxfp4", max_m=16)
    (plain if format else model).save_pretrained(tmp_path)
    loaded = load(tmp_path, device=where, format=format, max_m=16)
    families.dequantize_into(plain, model)
    got = loaded(families.TOKENS.to(where)).logits.cpu()
    assert distance(got, logits(plain)) < 0.02


def test_a_device_map_places_the_layers(tmp_path, gpu):
    pytest.importorskip("accelerate")
    model = quantize_model(tiny_model("llama"), "mxfp4")
    model.save_pretrained(tmp_path)
    loaded = load(tmp_path, device_map="auto", max_m=16)
    assert loaded.get_submodule(DOWN).device.type == "cuda"
    assert distance(loaded(families.TOKENS.to(gpu)).logits.cpu(), logits(model)) < 0.02


@pytest.mark.parametrize("blocks", [(1, 1), (64, 1), (2, 2)])
def test_fp8_with_float_scales_is_dequantized(tmp_path, blocks):
    """By tensor, by channel, and in blocks of which the last is short."""
    quantize_model(tiny_model("llama"), "nvfp4", skip=["lm_head", DOWN]).save_pretrained(tmp_path)
    codes, scales = torch.randn(64, 96).to(torch.float8_e4m3fn), torch.rand(blocks)
    edit(
        tmp_path,
        lambda state: state.update({f"{DOWN}.weight": codes, f"{DOWN}.weight_scale": scales}),
        lambda config: config["quantization_config"]["config_groups"].update(
            fp8={
                "targets": [DOWN],
                "weights": {"type": "float", "num_bits": 8, "block_structure": [32, 64]},
            }
        ),
    )
    with pytest.warns(UserWarning, match="dequantized, since its format is not one of"):
        model = load(tmp_path)
    rows, columns = torch.arange(64)[:, None] * blocks[0] // 64, torch.arange(96) // 64 % blocks[1]
    assert_close(model.get_submodule(DOWN).weight, codes.double() * scales[rows, columns], 1e-6)
    assert len(summary(model).replaced) == 13


def test_awq_s_input_scale(tmp_path):
    model = quantize_model(tiny_model("llama"), "nvfp4")
    scale, x = torch.rand(96) + 0.5, torch.randn(3, 96)
    state = {**model.state_dict(), f"{DOWN}.pre_quant_scale": scale}
    save_as(tmp_path, model, state, quant_method="modelopt", quant_algo="NVFP4_AWQ")
    loaded = load(tmp_path, weight_only=True)
    assert isinstance(loaded.get_submodule(DOWN), Linear)
    assert torch.equal(loaded.get_submodule(DOWN)(x), model.get_submodule(DOWN)(x * scale))
    with pytest.raises(mxjit.UnsupportedError, match="no standard checkpoint holds the transform"):
        loaded.save_pretrained(tmp_path / "again")


def test_importing_registers_one_method_and_changes_no_other():
    program = """
import sys, mxjit.torch
assert "transformers" not in sys.modules
from transformers.quantizers import auto
tables = auto.AUTO_QUANTIZER_MAPPING, auto.AUTO_QUANTIZATION_CONFIG_MAPPING
before = [dict(table) for table in tables]
mxjit.torch.MxjitConfig
assert all(table.pop("mxjit") for table in tables) and list(tables) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
