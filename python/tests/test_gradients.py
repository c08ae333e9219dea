"""Gradients through frozen layers, against fp64 autograd over the same quantized values."""

import dataclasses

import mxjit
import pytest
import reference
import torch
from mxjit.torch import FusedLinear, Linear, MoE, load_model, ops, quantize_model
from reference import assert_close
from test_models import TOKENS, new_model
from test_modules import FEW, experts, linear, normal, routing
from torch.nn import functional

ROUNDINGS = 2**-7, 2**-7  # of an element itself, and of the largest: bf16 lies between the products


@pytest.fixture
def where(anywhere):
    return anywhere


def assert_unpacks(where, format, rows=70, k=352, spread=3, **options):
    problem = mxjit.Problem(op="bmm", groups=2, weights=format, n=rows, k=k, unpack=True, **options)
    q = mxjit.quantize(normal(*problem.matrix_shape()), format, block=problem.block)
    scales = q.scales
    if format != "nvfp4":  # only the first strip is wide
        scales[:, :9] += torch.randint(-spread, spread + 1, scales[:, :9].shape).to(torch.uint8)
    packed, layout = ops.repack(problem, {"codes": q.codes.to(where), "scales": scales.to(where)})
    values = ops.unpack(packed, problem.to_json(), layout)
    assert_close(values, reference.decode(format, q.codes, scales), 0, 0)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("mxfp4", {"spread": 60, "activation": "silu", "gate": "second"}),
        ("nvfp4", {"x": "f16"}),
        ("mxfp6_e3m2", {"spread": 60, "x": "f16"}),
        ("mxfp8_e4m3", {"block": 128, "k": 384}),
    ],
)
def test_unpacking_gives_every_weight_exactly(where, format, options):
    assert_unpacks(where, format, **options)


@pytest.mark.parametrize(
    ("anywhere", "format", "options"),
    [
        ("sm_90a", "mxfp4", {"acts": "mxfp4", "fp8": True}),
        ("sm_90a", "nvfp4", {"fp8": True}),
        ("sm_80", "mxfp4", {"spread": 60}),
        ("sm_100a", "nvfp4", {}),
        ("sm_120a", "mxfp4", {"spread": 60}),
        ("gfx942", "nvfp4", {}),
        ("gfx950", "mxfp6_e3m2", {}),
        ("gfx950", "mxfp4", {"acts": "mxfp4"}),
        ("gfx950", "mxfp6_e2m3", {"acts": "mxfp4"}),
        ("gfx950", "mxfp8_e5m2", {"acts": "mxfp4"}),
        ("sm_100a", "nvfp4", {"acts": "nvfp4"}),
        ("sm_100a", "mxfp6_e2m3", {"acts": "mxfp8_e4m3"}),
        ("sm_120a", "nvfp4", {"acts": "nvfp4"}),
        ("sm_120a", "mxfp4", {"acts": "mxfp8_e4m3"}),
        ("sm_120a", "mxfp6_e3m2", {"acts": "mxfp8_e4m3"}),
    ],
    indirect=["anywhere"],
)
def test_unpacking_knows_every_layout(anywhere, format, options):
    assert_unpacks(anywhere, format, **options)


def test_unpacking_refuses_other_weights_and_products(where):
    json, packed, layout, terms = linear(where).operands()
    with pytest.raises(mxjit.InvalidArgumentError, match="repacked for another"):
        ops.unpack(packed, json, layout ^ 2)
    with pytest.raises(mxjit.InvalidArgumentError, match="no matrix 1"):
        ops.unpack(packed, json, layout, 1)
    if not isinstance(
        mxjit.device.device_at(mxjit.torch.tensors.place_of(packed.device)), mxjit.Host
    ):
        json = dataclasses.replace(mxjit.Problem.from_json(json), unpack=True).to_json()
        with pytest.raises(mxjit.InvalidArgumentError, match="no product"):
            ops.gemm(normal(2, 64, device=where), json, packed, layout, terms)


def affine(layer, x, expert=..., prefix=""):
    """One of the layer's products in fp64, which rounds x as the layer does."""
    held = {
        name.removeprefix(prefix): t[expert]
        for name, t in layer.stored.items()
        if name.startswith("w2_") == bool(prefix)
    }
    w = torch.from_numpy(reference.decode(layer.problem.weights, held["codes"], held["scales"]))
    if acts := layer.problem.acts:
        x_scale = held["x_global_scale"].item() if "x_global_scale" in held else None
        rounded = reference.values_of(
            mxjit.quantize(x.detach().float(), acts, global_scale=x_scale)
        )
        x = x + (torch.from_numpy(rounded) - x).detach()
    scale = held.get("global_scale", torch.ones(1)).double().view(-1)
    return x @ w.T * scale.repeat_interleave(len(w) // len(scale)) + held.get("bias", 0)


def assert_gradients(run, exact, *inputs, tolerance=ROUNDINGS):
    """y must also have the bits that it has in serving."""
    served = run(*inputs)
    ours = [x.clone().requires_grad_() for x in inputs]
    theirs = [x.cpu().double().requires_grad_() for x in inputs]
    y, dy = run(*ours), torch.randn_like(served)
    assert torch.equal(y, served)
    wanted = torch.autograd.grad(exact(*theirs), theirs, dy.cpu().double())
    for got, expected in zip(torch.autograd.grad(y, ours, dy), wanted, strict=True):
        assert_close(got, expected, *tolerance)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_linear(where, dtype):
    layer = linear(where).to(dtype)
    for x in (normal(2, 3, 64), normal(64), normal(0, 64)):
        assert_gradients(layer, lambda x: affine(layer, x), x.to(where, dtype))


def test_a_layer_of_real_size(gpu):
    layer = Linear.from_float(normal(14336, 4096, device=gpu), "nvfp4", min_m=512, max_m=512)
    w = layer.weight.codes.to(gpu), layer.weight.scales.to(gpu)
    w = ops.dequantize(*w, "nvfp4", torch.float32).cpu().double() * layer.weight.global_scale
    assert_gradients(layer, lambda x: x @ w.T, normal(512, 4096, device=gpu))


def test_a_batch_with_a_scale_for_y(where):
    w = mxjit.quantize(normal(3, 16, 64, device=where), "mxfp4")
    problem = mxjit.Problem(op="bmm", weights="mxfp4", groups=3, n=16, k=64, y_scale=True, **FEW)
    weights = ops.repack(problem, {"codes": w.codes, "scales": w.scales})
    rest = problem.to_json(), *weights, [], False, torch.tensor([3.0], device=where)
    values = torch.from_numpy(reference.values_of(w))
    x = normal(3, 4, 64, device=where)
    assert_gradients(lambda x: ops.bmm(x, *rest), lambda x: x @ values.mT / 3, x)


def test_fused_layers_with_two_global_scales(where):
    gate, up = (
        linear(where),
        Linear.from_float(
            normal(48, 64, device=where) / 8, "nvfp4", bias=normal(48, device=where), **FEW
        ),
    )
    x = normal(5, 64, device=where) / 4
    assert_gradients(
        FusedLinear.from_layers(gate, up),
        lambda x: functional.silu(affine(gate, x)) * affine(up, x),
        x,
    )


def gpt_oss(gate, up):
    gate = gate.clamp(max=2)
    return gate * (1.702 * gate).sigmoid() * (up.clamp(-2, 2) + 1)


@pytest.mark.parametrize(
    ("options", "exact"),
    [
        (
            {"activation": "swigluoai(1.702, 2)", "gate": "interleaved"},
            lambda s: gpt_oss(s[:, ::2], s[:, 1::2]),
        ),
        ({"activation": "relu2", "gate": "none"}, lambda s: s.relu() ** 2),
        (
            {"activation": "gelu_tanh", "gate": "second"},
            lambda s: functional.gelu(s[:, 32:], approximate="tanh") * s[:, :32],
        ),
        ({"activation": "gelu", "acts": "mxfp4"}, lambda s: functional.gelu(s[:, :32]) * s[:, 32:]),
        (
            {
                "activation": "-gate^2 / sqrt(1 + abs(up)) + max(0.5, softplus(up))"
                " * normal_cdf(gate) - min(erf(up), tanh(exp(gate)))"
            },
            lambda s: (
                lambda g, u: (
                    -(g**2) / (1 + u.abs()).sqrt()
                    + functional.softplus(u).clamp(min=0.5) * torch.special.ndtr(g)
                    - u.erf().minimum(g.exp().tanh())
                )
            )(*s.chunk(2, -1)),
        ),
    ],
)
def test_any_activation(options, exact):
    torch.manual_seed(0)
    layer = FusedLinear.from_float(normal(64, 64) / 6, **options)
    assert_gradients(layer, lambda x: exact(affine(layer, x)), normal(5, 64))


def routed(layer, ids):
    def exact(x, weights):
        y = 0 * x
        for e in range(layer.num_experts):
            for j in range(ids.shape[1]):
                weight = weights[:, j, None]
                on_input = layer.problem.weight_on_input
                gate, up = affine(layer, x * weight if on_input else x, e).chunk(2, -1)
                share = affine(layer, functional.silu(gate) * up, e, "w2_")
                y = y + (ids[:, j, None].cpu() == e) * (share if on_input else share * weight)
        return y

    return exact


@pytest.mark.parametrize("options", [{}, {"weight_on_input": True}])
def test_experts_pass_gradients_to_x_and_the_router(where, options):
    w13, w2 = normal(4, 64, 96, device=where) / 8, normal(4, 96, 32, device=where) / 4
    biases = {"bias": normal(4, 64, device=where), "w2_bias": normal(4, 96, device=where)}
    layer = MoE.from_float(w13, w2, 2, "nvfp4", **biases, **FEW, **options)
    ids = torch.tensor([[0, 1], [4, -1], [1, 1], [3, 0], [2, 7], [1, 3]], device=where)
    expert_map = torch.tensor([3, 0, -1, 1, 0], dtype=torch.int32, device=where)
    mapped = torch.tensor([[3, 0], [0, -1], [0, 0], [1, 3], [-1, -1], [0, 1]])  # none for expert 2
    inputs = normal(6, 96, device=where), normal(6, 2, device=where).float()
    tolerance = 2**-6, 2**-6
    assert_gradients(
        lambda x, w: layer(x, ids, w), routed(layer, ids), *inputs, tolerance=tolerance
    )
    assert_gradients(
        lambda x, w: layer(x, ids, w, expert_map),
        routed(layer, mapped),
        *inputs,
        tolerance=tolerance,
    )


@pytest.mark.parametrize(
    "options",
    [{"acts": "mxfp4"}, {"format": "nvfp4", "acts": "nvfp4", "x_global_scales": (0.25, 2)}],
)
def test_experts_that_round_their_inputs(where, options):
    w13, w2 = normal(4, 64, 64, device=where) / 8, normal(4, 64, 32, device=where) / 4
    layer, (ids, weights) = MoE.from_float(w13, w2, 2, **options, **FEW), routing(6, where)
    x = normal(6, 64, device=where)
    assert_gradients(
        lambda x, w: layer(x, ids, w), routed(layer, ids), x, weights, tolerance=(2**-6, 2**-6)
    )


@pytest.mark.slow
def test_gradients_under_torch_compile():
    torch.manual_seed(0)
    dense, layer, (ids, weights) = linear("cpu"), experts("cpu"), routing(6, "cpu")
    run = torch.compile(lambda x, w: dense(layer(x, ids, w)), fullgraph=True, backend="aot_eager")
    exact = routed(layer, ids)
    assert_gradients(
        run,
        lambda x, w: affine(dense, exact(x, w)),
        normal(6, 64),
        weights,
        tolerance=(2**-6, 2**-6),
    )


def test_y_may_be_written_and_only_packed_weights_are_kept():
    layer, x, saved = linear("cpu"), normal(2, 64).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, print):
        y = layer(x)
    assert saved == []
    y.mul_(2).sum().backward()
    assert_close(x.grad, 2 * layer.weight.float().sum(0).expand(2, -1), *ROUNDINGS)


def test_a_layer_that_was_written_since_the_forward_pass_refuses_the_backward():
    layer, x = Linear.from_float(normal(48, 64)), normal(2, 64).requires_grad_()
    biased, other = linear("cpu"), Linear.from_float(normal(48, 64))
    results = layer(x), biased(x)
    layer.load_state_dict(other.state_dict())
    biased.bias += 1
    for y in results:
        with pytest.raises(mxjit.InvalidArgumentError, match="between its forward and backward"):
            y.sum().backward()
    layer(x).sum().backward()
    assert_close(x.grad, other.weight.float().sum(0).expand(2, -1), *ROUNDINGS)


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_lora_learns_on_a_loaded_model(tmp_path, kind):
    import peft

    quantize_model(new_model(kind), "nvfp4").save_pretrained(tmp_path / "base")
    base = load_model(tmp_path / "base")
    served = base(TOKENS).logits
    model = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear"))
    assert torch.equal(model(TOKENS).logits, served)
    learning = [p for p in model.parameters() if p.requires_grad]
    optimizer, losses = torch.optim.Adam(learning, 0.01), []
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(model(TOKENS, labels=TOKENS).loss)
        losses[-1].backward()
        optimizer.step()
    assert all(p.grad.any() for p in learning)
    assert losses[-1] < losses[0] - 1
    model.save_pretrained(tmp_path / "adapter")
    again = peft.PeftModel.from_pretrained(load_model(tmp_path / "base"), tmp_path / "adapter")
    assert torch.equal(again(TOKENS).logits, model(TOKENS).logits)
    with pytest.raises(AttributeError, match="can only be read"):
        again.merge_and_unload()


def test_transformers_does_not_initialize_a_quantized_layer():
    model = quantize_model(new_model("llama"), "mxfp4")
    before = model(TOKENS).logits
    model.init_weights()
    assert torch.equal(model(TOKENS).logits, before)
