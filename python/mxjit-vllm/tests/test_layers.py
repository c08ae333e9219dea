"""Each producer's checkpoints, loaded by vLLM itself."""

import dataclasses

import engines
import mxjit
import pytest
import torch
from engines import CT, Engine, checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from vllm.compilation.counter import compilation_counter
from vllm.lora.layers import LoRAMapping
from vllm.lora.punica_wrapper.punica_cpu import PunicaWrapperCPU
from vllm.lora.utils import from_layer

SCHEMES = [
    ("llama", CT, "mxfp4"),
    ("llama", CT, "nvfp4", "nvfp4"),
    ("llama", CT, "mxfp6_e2m3"),
    ("llama", "modelopt", "nvfp4"),
    ("qwen3_moe", CT, "mxfp4"),
    ("qwen3_moe", CT, "mxfp4", "mxfp4"),
    ("qwen3_moe", CT, "mxfp4", "mxfp8_e4m3"),
    ("qwen3_moe", CT, "nvfp4"),
    ("qwen3_moe", CT, "nvfp4", "nvfp4"),
    ("qwen3_moe", CT, "mxfp8_e4m3", "mxfp8_e4m3"),
    ("qwen3_moe", "modelopt", "nvfp4"),
    ("qwen3_moe", "modelopt", "nvfp4", "nvfp4"),
    ("qwen3_moe", "modelopt", "mxfp8_e4m3", "mxfp8_e4m3"),
    ("qwen3_moe", "modelopt", "mxfp8_e4m3", "nvfp4", "nvfp4"),
    ("qwen3_moe", "quark", "mxfp4", "mxfp4"),
    ("qwen3_moe", "quark", "mxfp6_e2m3", "mxfp6_e2m3"),
    ("qwen3_moe", "quark", "mxfp6_e3m2", "mxfp6_e3m2"),
    ("qwen3_moe", "quark", "nvfp4", "nvfp4"),
    ("qwen3_moe", "quark", "mxfp8_e4m3", "mxfp8_e4m3"),
    ("gpt_oss", "gpt-oss", "mxfp4"),
    ("deepseek", "modelopt", "nvfp4", "nvfp4"),
]
RELOADED = [
    ("llama", CT, "nvfp4", "nvfp4"),
    ("qwen3_moe", CT, "mxfp4"),
    ("qwen3_moe", "modelopt", "nvfp4", "nvfp4"),
    ("gpt_oss", "gpt-oss", "mxfp4"),
]


@pytest.mark.parametrize("scheme", SCHEMES, ids="-".join)
def test_layers_agree_with_the_dequantized_model(scheme, tmp_path):
    Engine(checkpoint(*scheme), tmp_path).check()


def test_a_model_in_f16(tmp_path):
    engine = Engine(checkpoint("llama", CT, "mxfp4", "mxfp4"), tmp_path, dtype="float16")
    assert {(p.x, p.fp8_above) for p in engine.problems().values()} == {("f16", 0)}
    engine.check()


@pytest.mark.parametrize("mode", ["direct", "layerwise"])
@pytest.mark.parametrize("scheme", RELOADED, ids="-".join)
def test_a_reload_changes_the_values_and_keeps_the_addresses(scheme, mode, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_RELOAD_MODE", mode)
    engine = Engine(checkpoint(*scheme), tmp_path / "old")
    addresses = {name: p.data_ptr() for name, p in engine.model.named_parameters()}
    for again in ("new", "newer"):
        engine.reload(tmp_path / again)
        assert addresses == {name: p.data_ptr() for name, p in engine.model.named_parameters()}
        engine.check()


@pytest.mark.parametrize("family", ["qwen3_moe", "qwen3", "llama"])
def test_vllm_compiles_the_model_and_finds_it_again_in_its_cache(family, tmp_path):
    model = checkpoint(family, CT, "nvfp4", "nvfp4")
    expected = Engine(model, tmp_path).hidden_states().double()
    compiled = {"enforce_eager": False, "compilation_config": {"cudagraph_mode": "NONE"}}
    starts = {"num_aot_artifacts_saved": 1}, {"num_aot_artifacts_loaded": 1}
    if family == "llama":  # a model of transformers, for which vLLM relies on the caches of torch
        starts = ({"num_inductor_compiles": 2},) * 2
    for news in starts:
        torch.compiler.reset()
        with compilation_counter.expect(**news):
            got = Engine(model, tmp_path, **compiled).hidden_states()
        engines.assert_close(got, expected, 2**-6)


class Work(TorchDispatchMode):
    """The ops that may launch a kernel."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        if not op.is_view and "empty" not in op.name():
            self.ops.append(op.name())
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("scheme", RELOADED[1:], ids="-".join)
@pytest.mark.parametrize("tokens", [1, 1025])
def test_a_call_is_one_op_and_plans_nothing(scheme, tokens, tmp_path, monkeypatch):
    mxjit.set_device(host := mxjit.Host())
    engine = Engine(checkpoint(*scheme), tmp_path)
    monkeypatch.setattr(host, "_make_plan", lambda *_: pytest.fail("planned after loading"))
    for layer in engine.served().values():
        problem = layer.quant_method.mxjit.problem
        x = engines.inputs(tokens, problem.k)
        ids = torch.arange(problem.top_k, dtype=torch.int32).repeat(tokens, 1)
        weights = torch.ones(ids.shape)
        with engine.running(), Work() as work:
            if problem.op == "moe":
                layer.forward_modular(x, weights, ids)
            else:
                layer(x)
        assert work.ops == ["mxjit::moe.out" if problem.op == "moe" else "mxjit::gemm"]


@pytest.mark.parametrize("scheme", RELOADED[1:3], ids="-".join)
def test_dummy_weights_load(scheme, tmp_path):
    engine = Engine(checkpoint(*scheme), tmp_path, load_format="dummy")
    assert len(engine.served()) == 3
    assert engine.hidden_states().shape == (5, 128)


def test_lora_adds_to_a_linear_layer(tmp_path):
    model = checkpoint("qwen3_moe", CT, "mxfp4")
    engine = Engine(model, tmp_path, enable_lora=True, lora_target_modules=["o_proj"])
    a, b, x = engines.inputs(8, 256) / 16, engines.inputs(128, 8) / 4, engines.inputs(3, 256)
    with engine.running():
        base = engine.model.model.layers[0].self_attn.o_proj
        layer = from_layer(base, 1, engine.config.lora_config, [])
        layer.set_lora(0, a, b)
        layer.set_mapping(punica := PunicaWrapperCPU(64, 4, "cpu"))
        punica.update_metadata(LoRAMapping([1] * 3, [1]), [1], 1, 128)
        y = layer(x)[0]
    weight = model.dequantized(torch.float64).model.layers[0].self_attn.o_proj.weight
    engines.assert_close(y, x.double() @ (weight + b.double() @ a.double()).T, 2**-7)


@pytest.mark.parametrize("module", ["o_proj", "k_proj", "experts.1.up_proj"])
def test_scales_that_the_checkpoint_lacks_are_refused(module, tmp_path):
    weight_only = checkpoint("qwen3_moe", CT, "nvfp4")
    engines.drop_tensors(weight_only.write(tmp_path), f"{module}.weight_global_scale")
    with pytest.raises(mxjit.BadFileError, match="weight_global_scale was not loaded"):
        Engine(weight_only, tmp_path)


def test_mla_absorbs_the_values_of_a_quantized_projection(tmp_path):
    engine = Engine(checkpoint("deepseek", "modelopt", "nvfp4", "nvfp4"), tmp_path)
    (mla,) = (module for module in engine.model.modules() if hasattr(module, "W_UV"))
    weight = engine.checkpoint.dequantized().model.layers[0].self_attn.kv_b_proj.weight
    assert torch.equal(mla.W_UV, weight.view(2, 256, 512)[:, 128:].mT.bfloat16())


SPLIT = [("llama", CT, "nvfp4", "nvfp4"), *RELOADED[1:], SCHEMES[-1]]


def check_a_pack_would_serve(engine):
    library = mxjit.Checkpoint(engine.folder, tensor_parallel=engine.ranks, weight_only=True)
    for name, layer in engine.served().items():
        exact = dataclasses.replace(layer.quant_method.mxjit.problem, fp8_above=0)
        assert exact.resolved() == engines.library_problem(library, name)


def check_a_share(folder, rank):
    for index, scheme in enumerate(SPLIT):
        for by_expert in {False, scheme[0] != "llama"}:
            parallel = {"tensor_parallel_size": 2, "enable_expert_parallel": by_expert}
            engine = Engine(checkpoint(*scheme), folder / str(index), rank, **parallel)
            engine.check()
            if not by_expert:
                check_a_pack_would_serve(engine)
            if scheme[0] == "gpt_oss":  # the padding of an uneven share must become zeros again
                engine.reload(folder / f"new for {rank}")
                engine.check()
    overlapping = {"tensor_parallel_size": 2, "enable_dbo": True}
    why = engines.why_experts_stay(checkpoint(*SPLIT[1]), folder / "1", rank, **overlapping)
    assert why == "batches are split to overlap"


def test_two_ranks(tmp_path):
    for index, scheme in enumerate(SPLIT):
        checkpoint(*scheme).write(tmp_path / str(index))
    engines.on_ranks(2, check_a_share, tmp_path)
