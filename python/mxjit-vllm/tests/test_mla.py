"""MLA's two absorbed products, through vLLM's own steps around attention."""

import json

import mxjit
import pytest
import torch
from engines import CT, Engine, assert_close, checkpoint, inputs, on_ranks

MODEL = checkpoint("deepseek", "modelopt", "nvfp4", "nvfp4")
FORMATS = ["mxfp4", "nvfp4"]


def attention_of(engine):
    return engine.model.model.layers[0].self_attn.mla_attn.mla_attn


def products(engine, tokens, kv_b_proj=None):
    """Each is x, y and the unrounded weights of [heads, N, K]."""
    if kv_b_proj is None:
        kv_b_proj = engine.checkpoint.dequantized().model.layers[0].self_attn.kv_b_proj
    mla, weights = attention_of(engine), kv_b_proj.weight.bfloat16().view(-1, 256, 512)
    weights, heads = weights.chunk(engine.ranks)[engine.rank], mla.num_heads
    q, latent = (inputs(tokens, heads * k).view(tokens, heads, k) for k in (192, 512))
    out = torch.full((tokens, heads * 128), torch.nan, dtype=torch.bfloat16)
    with engine.running():
        absorbed, rotary = mla._prepare_mqa_query(q, qrep_decode=False)
        mla._v_up_proj(latent, out)
    assert torch.equal(rotary, q[..., 128:])
    return [
        (q[..., :128], absorbed, weights[:, :128].mT),
        (latent, out.view(tokens, heads, 128), weights[:, 128:]),
    ]


def multiply(x, weights):
    return torch.einsum("thk,hnk->thn", x.double(), weights.double())


def check(engine, format, tokens=3, kv_b_proj=None):
    for x, y, weights in products(engine, tokens, kv_b_proj):
        rounded = mxjit.dequantize(mxjit.quantize(weights.contiguous(), format))
        assert_close(y, multiply(x, rounded), 1e-5)
        exact = multiply(x, weights)
        assert (y - exact).norm() < 0.15 * exact.norm()


def test_by_default_they_stay_at_16_bits(tmp_path, log):
    for x, y, weights in products(Engine(MODEL, tmp_path), 3):
        assert_close(y, multiply(x, weights), 1e-5)
    assert not any("MLA" in line for line in log)


@pytest.mark.parametrize("format", FORMATS)
def test_they_agree_with_the_rounded_weights(format, tmp_path, monkeypatch, log):
    monkeypatch.setenv("MXJIT_VLLM_MLA", format)
    engine = Engine(MODEL, tmp_path)
    assert f"mxjit runs MLA's absorbed products with {format} weights, x in bf16" in log
    for tokens in (1, 5):
        check(engine, format, tokens)
    own = attention_of(engine).parameters(recurse=False)
    assert sum(parameter.untyped_storage().nbytes() for parameter in own) < 0.6 * 2 * 256 * 512


@pytest.mark.parametrize("mode", ["direct", "layerwise"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_reload_after_sleep_keeps_their_addresses(format, mode, tmp_path, monkeypatch):
    monkeypatch.setenv("MXJIT_VLLM_MLA", format)
    monkeypatch.setenv("VLLM_RELOAD_MODE", mode)
    engine = Engine(MODEL, tmp_path / "old")
    addresses = {name: p.data_ptr() for name, p in engine.model.named_parameters()}
    for parameter in attention_of(engine).parameters(recurse=False):
        parameter.data.zero_()
    assert not any(y.any() for _, y, _ in products(engine, 1))  # so there is no other copy
    engine.reload(tmp_path / "new")
    assert addresses == {name: p.data_ptr() for name, p in engine.model.named_parameters()}
    check(engine, format)


def test_hoppers_kernels_take_vllms_strides_and_are_planned_at_loading(tmp_path, monkeypatch):
    monkeypatch.setenv("MXJIT_VLLM_MLA", "mxfp4")
    engine = Engine(MODEL, tmp_path)
    mla, weights = attention_of(engine), [w.mT for _, _, w in products(engine, 1)]
    mxjit.set_device(device := mxjit.Device("sim", cache=False, compute_units=4))
    for absorbed, values in zip((mla.W_UK_T, mla.W_UV), weights, strict=True):
        delattr(mla, absorbed.packed)  # the host's form has another size
        absorbed.load(values)
    compiled = device.info.compiled
    products(engine, 1), products(engine, 70)
    assert device.info.compiled == compiled > 0
    for tokens in (1, 5, 70):
        check(engine, "mxfp4", tokens)


def test_the_query_for_a_cache_in_fp8(tmp_path, monkeypatch):
    monkeypatch.setenv("MXJIT_VLLM_MLA", "mxfp4")
    engine = Engine(MODEL, tmp_path)
    mla, (x, y, _) = attention_of(engine), products(engine, 3)[0]
    mla.kv_cache_dtype, mla.impl.supports_quant_query_input = "fp8", True
    mla._decode_concat_quant_fp8_op.forward = lambda whole, _rest, _scale: whole
    q = torch.cat([x, x[..., :64]], -1)
    with engine.running():
        whole = mla._prepare_mqa_query(q, qrep_decode=False)
    assert torch.equal(whole, torch.cat([y, x[..., :64]], -1))


def test_they_are_batch_invariant_when_asked(tmp_path, monkeypatch, log):
    monkeypatch.setenv("MXJIT_VLLM_MLA", "mxfp4")
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    absorbed = attention_of(Engine(MODEL, tmp_path, load=False)).mxjit
    assert [each.problem.batch_invariant for each in absorbed.values()] == [True, True]


def test_a_projection_that_is_not_quantized_is_rounded_too(tmp_path, monkeypatch):
    monkeypatch.setenv("MXJIT_VLLM_MLA", "nvfp4")
    config = json.loads((file := MODEL.write(tmp_path) / "config.json").read_text())
    del config["quantization_config"]
    file.write_text(json.dumps(config))
    engine = Engine(MODEL, tmp_path, load_format="dummy")
    check(engine, "nvfp4", kv_b_proj=attention_of(engine).kv_b_proj)


def test_an_mxfp4_checkpoint_keeps_its_values_in_the_second_product(tmp_path, monkeypatch):
    monkeypatch.setenv("MXJIT_VLLM_MLA", "mxfp4")
    x, y, weights = products(Engine(checkpoint("deepseek", CT, "mxfp4"), tmp_path), 3)[1]
    assert_close(y, multiply(x, weights), 1e-5)


def test_they_stay_with_vllm_where_it_saves_parameters_as_they_are(tmp_path, monkeypatch, log):
    monkeypatch.setenv("MXJIT_VLLM_MLA", "mxfp4")
    engine = Engine(MODEL, tmp_path, load=False, load_format="sharded_state")
    assert not hasattr(attention_of(engine), "mxjit")
    assert "mxjit leaves MLA's absorbed products to vLLM: --load-format is sharded_state" in log


def check_a_share(folder, rank):
    check(Engine(MODEL, folder, rank, tensor_parallel_size=2), "mxfp4")


def test_two_ranks_each_round_their_own_heads(tmp_path, monkeypatch):
    monkeypatch.setenv("MXJIT_VLLM_MLA", "mxfp4")
    on_ranks(2, check_a_share, MODEL.write(tmp_path))
