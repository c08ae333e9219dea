"""Against the real llmcompressor, compressed-tensors, torchao and accelerate, which CI installs."""

import copy

import mxjit
import pytest
import torch
import transformers
from families import TOKENS, decoded, distance, logits, tiny_model
from mxjit.torch import Linear, MoE, load_model, quantize_model, summary
from reference import assert_close
from safetensors.torch import load_file

pytestmark = pytest.mark.producers


def compress(folder, family, recipe):
    """Returns the logits of llmcompressor's own simulation, and each linear layer's x and y."""
    import llmcompressor

    plain = tiny_model(family, head_dim=32, intermediate_size=128)
    plain.to(torch.bfloat16).save_pretrained(folder / "floats")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "floats")
    batches = torch.utils.data.DataLoader([{"input_ids": row} for row in TOKENS])
    llmcompressor.oneshot(model=model, recipe=recipe, dataset=batches, processor=object())
    calls = {}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and "experts" not in name:
            call = calls[name] = []
            layer.register_forward_pre_hook(lambda _, x, call=call: call.extend(x), prepend=True)
            layer.register_forward_hook(lambda _, x, y, call=call: call.append(y))
    expected = logits(model)
    model.save_pretrained(folder / "compressed")
    return expected, calls


def modifier(**options):
    from llmcompressor.modifiers.quantization import QuantizationModifier

    return QuantizationModifier(ignore=["lm_head"], **options)


def assert_matches(folder, expected, share=0.2):
    """`share` is of the distance by which quantizing moved the producer's logits."""
    model, (theirs, calls) = load_model(folder / "compressed"), expected
    floats = transformers.AutoModelForCausalLM.from_pretrained(folder / "floats")
    assert distance(logits(model), theirs) < share * distance(logits(floats), theirs)
    for name, (x, y) in calls.items():
        assert distance(model.get_submodule(name)(x).float(), y.float()) < share / 20, name
    return model


def layout(folder):
    return {key: (t.dtype, t.shape) for key, t in load_file(folder / "model.safetensors").items()}


# It simulates NVFP4 activations in bf16, which flips codes, and a tiny model magnifies each flip.
@pytest.mark.parametrize(
    ("family", "scheme", "share"),
    [
        ("llama", "NVFP4A16", 0.2),
        ("llama", "MXFP6A16", 0.2),
        ("llama", "MXFP8A16", 0.2),
        ("llama", "NVFP4", 0.9),
        ("llama", "MXFP4", 0.2),
        ("qwen3_moe", "NVFP4", 0.9),
        ("qwen3_moe", "MXFP4A16", 0.2),
        ("mixtral", "NVFP4A16", 0.2),
    ],
)
def test_llmcompressor_s_checkpoints(tmp_path, family, scheme, share):
    expected = compress(tmp_path, family, modifier(targets="Linear", scheme=scheme))
    model = assert_matches(tmp_path, expected, share)
    assert [*summary(model).left] == ["lm_head"]
    assert any(isinstance(m, MoE) for m in model.modules()) == (family != "llama")
    p = mxjit.torch.problems(model)[0]
    floats = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "floats")
    quantize_model(floats, p.weights, acts=p.acts, calibrate=logits).save_pretrained(tmp_path)
    if family != "mixtral":  # whose experts we give their published names, and it does not
        assert layout(tmp_path) == layout(tmp_path / "compressed")


@pytest.mark.parametrize("other", ["FP8_DYNAMIC", "W8A16"])
def test_a_mix_with_another_format(tmp_path, other):
    scheme = {"NVFP4A16": ["re:.*(gate|up|[qkvo])_proj"], other: ["re:.*down_proj"]}
    expected = compress(tmp_path, "llama", modifier(scheme=scheme))
    with pytest.warns(UserWarning, match="dequantized, since its format"):
        assert len(summary(assert_matches(tmp_path, expected, 0.7)).replaced) == 12


@pytest.mark.parametrize(
    ("family", "kind", "options"),
    [
        ("llama", "QuIP", {"rotations": ["v", "u"], "transform_type": "random-hadamard"}),
        ("llama", "SpinQuant", {"rotations": ["R1", "R2", "R4"]}),
        ("qwen3_moe", "QuIP", {"rotations": ["v", "u"]}),
    ],
)
def test_rotations(tmp_path, family, kind, options):
    from llmcompressor.modifiers import transform

    rotate = getattr(transform, f"{kind}Modifier")(transform_block_size=32, **options)
    expected = compress(tmp_path, family, [rotate, modifier(targets="Linear", scheme="MXFP4A16")])
    model = assert_matches(tmp_path, expected)
    if family == "llama":
        assert len(summary(model).replaced) == 14
        model.save_pretrained(tmp_path / "again")
        assert torch.equal(logits(load_model(tmp_path / "again")), logits(model))


@pytest.mark.parametrize(
    ("family", "format", "acts"),
    [
        ("llama", "nvfp4", None),
        ("llama", "nvfp4", "nvfp4"),
        ("llama", "mxfp4", "mxfp4"),
        ("llama", "mxfp6_e2m3", None),
        ("llama", "mxfp8_e4m3", None),
        ("mixtral", "mxfp4", None),
    ],
)
def test_compressed_tensors_loads_what_we_save(tmp_path, family, format, acts):
    plain = tiny_model(family, head_dim=32).to(torch.bfloat16)
    model = quantize_model(copy.deepcopy(plain), format, acts=acts, calibrate=logits)
    model.save_pretrained(tmp_path)
    theirs, info = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(info.values())
    ours, share = logits(model), 0.9 if acts == "nvfp4" else 0.2
    assert distance(logits(theirs), ours) < share * distance(logits(plain), ours)


def test_compressed_tensors_decodes_our_nvfp4_experts(tmp_path):
    """transformers drops their global scales, llmcompressor's too, so this goes around it."""
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationConfig

    model = quantize_model(tiny_model("qwen3_moe"), "nvfp4")
    model.save_pretrained(tmp_path)
    config = QuantizationConfig.model_validate(model.config.quantization_config)
    stem, state = "model.layers.1.mlp.experts.2.up_proj.", load_file(tmp_path / "model.safetensors")
    own = {key.removeprefix(stem): t for key, t in state.items() if key.startswith(stem)}
    compressor = BaseCompressor.get_value_from_registry(config.format)
    weight = compressor.decompress(own, config.config_groups["group_0"])["weight"]
    assert_close(weight, decoded(model.model.layers[1].mlp.experts)[2, 96:], 2**-7)


@pytest.mark.parametrize("swizzled", [False, True])
@pytest.mark.parametrize("format", mxjit.FORMATS)
def test_torchao_s_tensors(format, swizzled):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    weight, x = torch.randn(136, 160) * torch.rand(136, 1), torch.randn(3, 160).bfloat16()
    if format == "nvfp4":
        scale = torch.tensor(0.003)
        theirs = NVFP4Tensor.to_nvfp4(weight, per_tensor_scale=scale, is_swizzled_scales=swizzled)
    else:
        element = mxjit.torch.weights.CODE_TYPES.get(format, format[2:])
        theirs = MXTensor.to_mx(weight, element, is_swizzled_scales=swizzled)
    layer = Linear.from_quantized(torch.nn.Parameter(theirs, False))
    assert layer.problem.weights == format
    assert_close(layer(x), x.double() @ theirs.dequantize(torch.float32).double().T)


def test_a_device_map_reckons_with_the_quantized_sizes(tmp_path):
    plain = tiny_model("mixtral", num_hidden_layers=4)
    plain.save_pretrained(tmp_path)
    half = sum(p.nbytes for p in plain.parameters()) // 2
    options = {"dtype": torch.float32, "format": "mxfp4", "offload_folder": tmp_path / "spill"}
    model = load_model(tmp_path, device_map="auto", max_memory={"cpu": half}, **options)
    assert torch.equal(logits(model), logits(quantize_model(plain, "mxfp4")))
    with pytest.raises(mxjit.UnsupportedError, match="the device_map offloads"):
        load_model(tmp_path, device_map="auto", max_memory={"cpu": half // 5}, **options)
