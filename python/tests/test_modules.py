"""The custom ops, and the layers for inference."""

import copy
import io
import weakref

import mxjit
import pytest
import reference
import torch
from mxjit.torch import Linear, MoE, ops
from reference import assert_close
from torch.fx.experimental.proxy_tensor import make_fx

FEW = {"max_m": 8}


def normal(*shape, device="cpu"):
    return torch.randn(shape).to(device, torch.bfloat16)


def weight_of(layer, prefix=""):
    parts = (layer.stored.get(prefix + name) for name in ("codes", "scales", "global_scale"))
    return reference.decode(layer.problem.weights, *parts)


def product(layer, x):
    return reference.f64(x) @ weight_of(layer).T + reference.f64(layer.stored["bias"])


def linear(where, format="nvfp4", **options):
    weight, bias = normal(48, 64, device=where), normal(48, device=where)
    return Linear.from_float(weight, format, bias=bias, **FEW, **options)


def experts(where):
    w13, w2 = normal(4, 64, 64, device=where) / 4, normal(4, 64, 32, device=where) / 4
    return MoE.from_float(w13, w2, 2, "nvfp4", **FEW)


def routing(tokens, where):
    return torch.randint(4, (tokens, 2)).to(where), normal(tokens, 2, device=where)


def assert_routed(layer, y, x, ids, weights):
    expected = reference.moe(x, weight_of(layer), weight_of(layer, "w2_"), ids, weights)
    assert_close(y, expected, 2**-8, 1e-2)


def test_linear_takes_x_as_nn_linear_does(where):
    layer, wide = linear(where), normal(8, 136, device=where)
    strided, shifted, transposed = wide[:, 8:72], wide[:, 1:65], normal(64, 5, device=where).T
    dense_but_shifted, repeated = wide.view(-1)[1:129].view(2, 64), wide[0, :64].expand(3, 64)
    for x in (normal(2, 3, 64), normal(64), normal(0, 64), strided, shifted, transposed):
        assert_close(layer(x.to(where)), product(layer, x))
    for x in (dense_but_shifted, repeated):
        assert_close(layer(x), product(layer, x))
    with torch.autocast(where):
        assert_close(layer(strided.float()), product(layer, strided))
    for x in (wide, wide[:, :64].half(), wide[0, 0]):
        with pytest.raises(mxjit.InvalidArgumentError, match=r"must be bf16 \[\d+, 64\]|have rows"):
            layer(x)


@pytest.mark.parametrize(("acts", "scale"), [("mxfp8_e4m3", None), ("nvfp4", 0.002)])
def test_quantized_activations_keep_the_contract(where, acts, scale):
    layer = linear(where, acts=acts, x_global_scale=scale, dtype=torch.float32)
    x = normal(5, 64)
    y = layer(x.float().to(where)).cpu()
    mxjit.check(layer.problem, x, y, **{**layer.stored, "bias": layer.bias.cpu()})
    assert abs(reference.f64(y) - product(layer, x)).max() > 0.05


def test_a_tangent_is_refused_and_not_dropped():
    layer, x = linear("cpu"), normal(2, 64)
    with torch.autograd.forward_ad.dual_level():
        assert_close(layer(x), product(layer, x))
        with pytest.raises(mxjit.UnsupportedError, match="forward mode"):
            layer(torch.autograd.forward_ad.make_dual(x, x))


def test_moe(where):
    layer, x, (ids, weights) = experts(where), normal(6, 64, device=where), routing(6, where)
    assert_routed(layer, layer(x, ids, weights), x, ids, weights)
    assert layer(x[:0], ids[:0], weights[:0]).shape == (0, 64)
    assert_routed(layer, layer(x[0], ids[0], weights[0])[None], x[:1], ids[:1], weights[:1])
    with pytest.raises(mxjit.InvalidArgumentError, match=r"topk_ids is torch\.bfloat16"):
        layer(x, weights, ids)


def test_a_layer_survives_copying_moving_and_casting(where):
    layer, x = linear("cpu"), normal(3, 64, device=where)
    file = io.BytesIO()
    torch.save(layer.to(where), file)
    file.seek(0)
    copies = [copy.deepcopy(layer), torch.load(file, weights_only=False)]
    expected = product(layer, x)
    layer.packed.zero_()
    for other in copies:
        assert_close(other(x), expected)
    assert_close(copies[0].half()(x.half()), expected, 2**-11)


def test_loading_a_pickle_follows_map_location(where):
    layer, x, file = linear(where), normal(3, 64), io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    assert_close(torch.load(file, "cpu", weights_only=False)(x), product(layer, x))


def add_in_place(layer, change):
    layer.bias += change


def assign(layer, change):
    layer.bias = layer.bias + change


def assign_data(layer, change):
    layer.bias.data = layer.bias + change


@pytest.mark.parametrize("write", [add_in_place, assign, assign_data])
def test_a_new_bias_is_used_and_kept(where, write):
    layer, x, change = linear(where), normal(3, 64, device=where), torch.randn(48).to(where)
    expected = product(layer, x) + reference.f64(change)
    write(layer, change)
    assert_close(layer(x), expected)
    assert_close(copy.deepcopy(layer)(x), expected)
    write(layer, change)
    expected += reference.f64(change)
    assert_close(layer.half()(x.half()), expected, 2**-11)
    write(layer, change)
    assert torch.equal(layer.state_dict()["bias"], layer.bias.cpu())


def test_a_bias_that_the_kernels_lack_is_refused():
    layer = Linear.from_float(normal(48, 64))
    layer.bias = torch.ones(48)
    with pytest.raises(mxjit.InvalidArgumentError, match="made without a bias"):
        layer(normal(3, 64))


def test_buffers_may_move_as_offloading_moves_them(where):
    dense, moe, x = linear(where), experts(where), normal(3, 64, device=where)
    ids, weights = routing(3, where)
    old = [buffer.data for layer in (dense, moe) for buffer in layer.buffers()]
    for buffer in (*dense.buffers(), *moe.buffers()):
        buffer.data = buffer.clone()
    for tensor in old:
        tensor.zero_()
    assert_close(dense(x), product(dense, x))
    assert_routed(moe, moe(x, ids, weights), x, ids, weights)
    other = linear(where)
    y = torch.func.functional_call(dense, dict(other.named_buffers()), x)
    assert_close(y, product(other, x))


def test_a_layer_made_in_inference_mode_loads_outside_it(where):
    with torch.inference_mode():
        layer = linear("cpu").to(where).half()
    source, x = linear(where), normal(3, 64, device=where).half()
    layer.load_state_dict(source.state_dict())
    assert_close(layer(x), product(source, x), 2**-11)


def test_loading_runs_its_hooks():
    source, layer, x = linear("cpu"), linear("cpu"), normal(3, 64)
    layer.register_load_state_dict_pre_hook(lambda _, state, *__: state.update(source.state_dict()))
    layer.load_state_dict({})
    assert_close(layer(x), product(source, x))


def test_a_whole_number_as_a_scale_stays_a_float():
    source = linear("cpu", acts="nvfp4", x_global_scale=0.25)
    layer = linear("cpu", acts="nvfp4", x_global_scale=1)
    layer.load_state_dict(source.state_dict())
    assert layer.x_global_scale.item() == 0.25


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": "nvfp4"}, "`weights` is no option"),
        ({"y": "f32"}, "`y` is no option"),
        ({"maxm": 8}, "no field `maxm`"),
        ({"acts": "nvfp4", "x_global_scale": 0}, "must be positive"),
    ],
)
def test_a_bad_option_is_refused(options, cause):
    with pytest.raises(mxjit.InvalidArgumentError, match=cause):
        Linear.from_float(normal(48, 64), **options)


def test_a_layer_s_memory_goes_with_it(where):
    layer = linear(where)
    ops.gemm(normal(1, 64, device=where), *layer.operands())
    packed = weakref.ref(layer.packed)
    del layer
    assert packed() is None


def test_state_dict_is_a_checkpoint_and_loads_in_place(where):
    source, layer, x = linear(where), linear(where), normal(3, 64, device=where)
    state, address = source.state_dict(), layer.packed.data_ptr()
    assert {name: (t.dtype, *t.shape) for name, t in state.items()} == {
        "weight": (torch.uint8, 48, 32),
        "weight_scale": (torch.float8_e4m3fn, 48, 4),
        "weight_scale_2": (torch.float32,),
        "bias": (torch.bfloat16, 48),
    }
    layer.load_state_dict(state)
    assert layer.packed.data_ptr() == address
    assert_close(layer(x), product(source, x))
    with pytest.raises(RuntimeError, match=r"weight is torch\.bfloat16"):
        layer.load_state_dict({**state, "weight": normal(48, 64), "bias": normal(48)})
    assert_close(layer(x), product(source, x))

    source, layer, (ids, weights) = experts(where), experts(where), routing(3, where)
    layer.load_state_dict(source.state_dict())
    assert_routed(source, layer(x, ids, weights), x, ids, weights)
    with pytest.raises(RuntimeError, match=r"1\.up_proj\.weight_scale_2 differs from 1\.gate_proj"):
        layer.load_state_dict(
            {**source.state_dict(), "1.up_proj.weight_scale_2": torch.tensor(2.0)}
        )


def test_ops_agree_with_their_fakes(where):
    x, (ids, weights) = normal(4, 64, device=where), routing(4, where)
    w = mxjit.quantize(normal(3, 16, 64, device=where), "mxfp4")
    batch = mxjit.Problem(op="bmm", weights="mxfp4", groups=3, n=16, k=64, **FEW)
    held = batch.to_json(), *ops.repack(batch, {"codes": w.codes, "scales": w.scales}), []
    heads = normal(4, 3, 64, device=where).transpose(0, 1)
    assert_close(
        ops.bmm(heads, *held), reference.f64(heads) @ reference.values_of(w).swapaxes(1, 2)
    )
    calls = {
        ops.gemm.default: (x, *linear(where).operands()),
        ops.bmm.default: (heads, *held),
        ops.moe.default: (x, *experts(where).operands(), ids.int(), weights.float()),
        ops.quantize: (x, "mxfp4", 0, True),
        ops.dequantize: (w.codes[0], w.scales[0], "mxfp4", torch.bfloat16),
    }
    for op, arguments in calls.items():
        torch.library.opcheck(op, arguments, test_utils=("test_schema", "test_faketensor"))


def test_one_compiled_graph_serves_every_m(where):
    dense, moe = linear(where), experts(where)

    def both(x, ids, weights):
        return dense(x * 2), moe(x, ids, weights)

    torch.compiler.reset()
    # Inductor's code for the CPU takes a C++ compiler many seconds.
    backend = "inductor" if where == "cuda" else "aot_eager"
    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend=backend)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for m in (3, 8, 5):
            x, (ids, weights) = normal(m, 64, device=where), routing(m, where)
            y, routed = compiled(x, ids, weights)
            assert_close(y, product(dense, x * 2))
            assert_routed(moe, routed, x, ids, weights)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_tracer_sees_the_op(on_cpu):
    layer, example, x = linear("cpu"), normal(3, 64), normal(3, 64)
    exported = torch.export.export(layer, (example,)).module()
    for traced in (exported, make_fx(layer)(example), torch.jit.trace(layer, example)):
        assert_close(traced(x), product(layer, x))


def test_inductor_makes_graphs_of_its_own(gpu):
    layer = linear(gpu)
    compiled = torch.compile(lambda x: layer(x * 2), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = normal(4, 64, device=gpu)
        assert_close(compiled(x), product(layer, x * 2))


def test_a_graph_replays_with_new_inputs_and_weights(gpu):
    dense, moe, x = linear(gpu), experts(gpu), normal(4, 64, device=gpu)
    ids, weights = routing(4, gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, routed = dense(x), moe(x, ids, weights)
    for _ in range(2):
        for tensor, new in zip((x, ids, weights), (normal(4, 64), *routing(4, gpu)), strict=True):
            tensor.copy_(new)
        dense.load_state_dict(linear(gpu).state_dict())
        y.fill_(torch.nan)
        graph.replay()
        assert_close(y, product(dense, x))
        assert_routed(moe, routed, x, ids, weights)


def test_a_call_follows_the_work_on_the_current_stream(gpu):
    layer, x, late = linear(gpu), normal(4, 64, device=gpu), normal(4, 64, device=gpu)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.copy_(late)
        for y in (layer(x), ops.gemm(x, *layer.operands())):
            assert_close(y, product(layer, late))


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_arrays_of_other_libraries(gpu, library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    xp = pytest.importorskip(library)
    x, w = (xp.asarray(normal(rows, 64).half().numpy()) for rows in (5, 48))
    q = mxjit.quantize(w, "nvfp4")
    y = mxjit.gemm(x, q, **FEW)
    assert type(y) is type(x)
    x, y, *parts = map(torch.from_dlpack, (x, y, q.codes, q.scales, q.global_scale))
    assert y.is_cuda
    assert_close(y, reference.f64(x) @ reference.decode("nvfp4", *parts).T, 2**-11)


def test_tuning_reports_its_races_and_stops_on_an_exception(gpu, tmp_path):
    device = mxjit.Device(records=tmp_path / "records.json")
    problem = mxjit.Problem(weights="mxfp4", n=256, k=256, min_m=8, max_m=8)
    with pytest.raises(ZeroDivisionError):
        mxjit.tune([problem], device, observer=lambda _: 1 / 0)
    (race,) = mxjit.tune([problem], device, candidates=2, again=True)
    assert race.min_m <= 8 <= race.max_m
    assert race.microseconds > 0
    assert mxjit.tune([problem], device, candidates=2) == []


def test_tuning_goes_to_the_device_that_serves_tensors(gpu, tmp_path):
    before = mxjit.device_at(("cuda", 0))
    mxjit.set_device(mxjit.Device(records=tmp_path / "records.json"))
    try:
        mxjit.tune([mxjit.Problem(weights="mxfp4", n=256, k=256, min_m=8, max_m=8)], candidates=2)
    finally:
        mxjit.set_device(before)
    assert "n = 256" in (tmp_path / "records.json").read_text()
