"""A layer's weights from outside: state dicts, other libraries' tensors, and `layer.weight`."""

import copy
from pathlib import Path

import mxjit
import pytest
import reference
import safetensors.torch
import torch
from mxjit.torch import Linear, MoE
from reference import assert_close
from torch import nn

STORED = Path(__file__).parents[2] / "tests/stored"


def normal(*shape):
    return torch.randn(shape).bfloat16()


def test_the_state_dicts_of_the_first_release_load():
    """That release wrote the file: the state of these layers, an x, and their results."""
    state = safetensors.torch.load_file(STORED / "version_1_state_dict.safetensors")
    layers = {f: Linear.from_float(normal(4, 32), f, bias=normal(4)) for f in mxjit.FORMATS}
    w13, w2 = normal(2, 64, 32), normal(2, 32, 32)
    layers["experts"] = MoE.from_float(w13, w2, 2, "nvfp4")
    layers["interleaved"] = MoE.from_float(w13, w2, 2, "mxfp4", gate="interleaved")
    x, results = state.pop("x"), {name: state.pop(f"y.{name}") for name in layers}
    nn.ModuleDict(layers).load_state_dict(state)
    routing = torch.tensor([[0, 1], [1, 0]]), torch.full((2, 2), 0.5)
    for name, layer in layers.items():
        y = layer(x, *routing) if isinstance(layer, MoE) else layer(x)
        assert_close(y, results[name], 2**-7, 1e-3)


@pytest.mark.parametrize("format", mxjit.FORMATS)
def test_a_state_dict_loads_only_into_its_own_format(format):
    source, x = Linear.from_float(normal(8, 64), format, block=16), normal(3, 64)
    state = safetensors.torch.load(safetensors.torch.save(source.state_dict()))
    for other in mxjit.FORMATS:
        layer = Linear.from_float(normal(8, 64), other, block=16)
        expected = source(x) if other == format else layer(x)
        if other == format:
            layer.load_state_dict(state)
        else:
            with pytest.raises(RuntimeError, match="weight"):
                layer.load_state_dict(state, strict=False)
        assert torch.equal(layer(x), expected)


def test_a_layer_and_its_copies_agree_after_any_write():
    layer, x = Linear.from_float(normal(8, 64), "nvfp4", bias=normal(8)), normal(3, 64)
    before, state = layer(x), layer.state_dict()
    for tensor in (*state.values(), *layer.stored.values(), layer.weight.codes):
        tensor.view(-1).view(torch.uint8).zero_()
    for same in (layer, copy.deepcopy(layer), copy.deepcopy(layer).half().bfloat16()):
        assert torch.equal(same(x), before)
    layer.load_state_dict(state)
    assert not layer(x).any()


def test_a_shard_does_not_lose_the_layer_s_hooks(tmp_path):
    layer = Linear.from_float(normal(64, 64))
    layer.register_forward_pre_hook(lambda _, args: (2 * args[0],))
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        with pytest.raises(mxjit.UnsupportedError, match="a shard would lose"):
            mxjit.torch.parallel.RowParallelLinear(layer)
    finally:
        torch.distributed.destroy_process_group()


def test_a_parent_reads_the_weight_as_floats(where):
    layer = Linear.from_float(normal(8, 64).to(where), "nvfp4", dtype=torch.float32, max_m=8)
    weight, x = layer.weight, torch.randn(3, 64).to(where)
    values = reference.values_of(weight)
    assert (weight.dtype, weight.shape, weight.device) == (torch.float32, (8, 64), x.device)
    assert_close(weight.T[5], values[:, 5], 1e-6)
    assert_close(nn.functional.linear(x, weight), reference.f64(x) @ values.T, 1e-5)
    writes = nn.init.zeros_, nn.init.normal_, lambda w: w.data.zero_(), lambda w: w.T.zero_()
    for write in writes:
        with pytest.raises((AttributeError, RuntimeError, mxjit.UnsupportedError)):
            write(weight)


def test_a_compiled_parent_reads_the_weight_s_type():
    layer, x = Linear.from_float(normal(8, 64)), torch.randn(3, 64)

    def parent(x):
        return layer(x.to(layer.weight.dtype)).view(-1, layer.weight.shape[0])

    assert torch.equal(torch.compile(parent, fullgraph=True, backend="eager")(x), parent(x))


@pytest.mark.parametrize(
    ("format", "code_type", "scale_type"),
    [
        ("mxfp4", torch.float4_e2m1fn_x2, torch.float8_e8m0fnu),
        ("nvfp4", torch.float4_e2m1fn_x2, torch.float8_e4m3fn),
        ("mxfp8_e4m3", torch.float8_e4m3fn, torch.float8_e8m0fnu),
        ("mxfp8_e5m2", torch.float8_e5m2, torch.float8_e8m0fnu),
    ],
)
def test_torch_s_own_types_are_taken(format, code_type, scale_type):
    q, x = mxjit.quantize(normal(8, 64), format), normal(3, 64)
    codes, scales = nn.Parameter(q.codes.view(code_type), False), q.scales.view(scale_type)
    bias = nn.Parameter(normal(8))
    expected = reference.f64(x) @ reference.values_of(q).T + reference.f64(bias)
    for layer in (
        Linear.from_quantized(codes, bias, scales=scales, global_scale=q.global_scale),
        Linear.from_quantized(mxjit.Quantized(format, codes, scales, q.global_scale), bias),
    ):
        assert_close(layer(x), expected)
    with pytest.raises(mxjit.InvalidArgumentError, match="not those of mxfp6_e2m3"):
        Linear.from_quantized(mxjit.Quantized("mxfp6_e2m3", codes, scales))
