"""The training MoE, and the segments of K that give its weights' gradients."""

import mxjit
import numpy as np
import pytest
import reference
import torch
from mxjit.torch import eager, ops
from mxjit.torch.tensors import plan_for, view
from mxjit.torch.training import MoE, Recipe, constant_weights
from reference import assert_close, f64
from test_training import normal, rounded

ENDS = [128, 128, 511, -7, 256, 2**31 - 1]
SEGMENTS = [(0, 128), (0, 0), (128, 384), (0, 0), (0, 256), (256, 640)]


def assert_segments(where, m=40, n=72, spread=0, **options):
    q, x = (mxjit.quantize(normal(where, rows, 640), "mxfp4") for rows in (n, m))
    q.scales[:3, 5::7] -= spread
    problem = mxjit.Problem(
        weights="mxfp4",
        x="mxfp4",
        y="f32",
        n=n,
        k=640,
        min_m=m,
        max_m=m,
        segments=len(ENDS),
        **options,
    )
    packed, layout = ops.repack(problem, {"codes": q.codes, "scales": q.scales})
    run = eager.product(plan_for(problem, packed.device).bind(mxjit.Weights(view(packed), layout)))
    y = normal(where, len(ENDS), m, n)
    y[1, 0, 0] = -0.0
    before = y.clone() if problem.accumulate else torch.zeros_like(y)
    run(x.codes, y, x_scales=x.scales, segment_ends=torch.tensor(ENDS, device=where).int())
    xs, w = reference.values_of(x), reference.values_of(q)
    assert_close(y, f64(before) + np.stack([xs[:, a:b] @ w[:, a:b].T for a, b in SEGMENTS]), 1e-6)
    assert torch.equal(y[1].view(torch.int32), before[1].view(torch.int32))


@pytest.mark.parametrize("options", [{"spread": 120}, {"accumulate": True}])
def test_each_segment_has_its_own_sums(anywhere, options):
    assert_segments(anywhere, **options)


@pytest.mark.parametrize(
    ("anywhere", "options"),
    [
        ("sm_90a", {"fp8": True, "m": 300, "n": 256}),
        ("gpu", {"fp8": True, "m": 1536, "n": 2048}),
        ("gpu", {"m": 1536, "n": 2048}),
        *((target, {}) for target in ("sm_80", "sm_100a", "sm_120a", "gfx942")),
    ],
    indirect=["anywhere"],
)
def test_segments_in_every_loop(anywhere, options):
    assert_segments(anywhere, **options)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"k": 96}, "multiple of 128"),
        ({"bias": "f32"}, "without a bias"),
        ({"segments": -1}, "at least 1"),
    ],
)
def test_segments_have_rules(options, reason):
    with pytest.raises(mxjit.InvalidArgumentError, match=reason):
        mxjit.Problem(**{"weights": "mxfp4", "n": 8, "k": 128, "segments": 2, **options}).resolved()


class Quantized(torch.autograd.Function):
    """One expert's x w^T in fp64, with the operands of each pass rounded as the recipe says.

    Results have the layer's dtype, or the next pass would round other values.
    """

    @staticmethod
    def product(a, b, hadamard):
        return torch.from_numpy(rounded(f64(a), hadamard) @ rounded(f64(b), hadamard).T).to(a.dtype)

    @staticmethod
    def forward(ctx, x, w, hadamard):
        ctx.operands = x, w, hadamard
        return Quantized.product(x, w, hadamard)

    @staticmethod
    def backward(ctx, dy):
        x, w, hadamard = ctx.operands
        return Quantized.product(dy, w.T, hadamard), Quantized.product(dy.T, x.T, hadamard), None


def swiglu(gate, up):
    return torch.nn.functional.silu(gate) * up


def exact(x, weights, w13, w2, ids, hadamard, activate):
    y = 0 * x.double()
    for e in ids[(ids >= 0) & (ids < len(w2))].unique():
        token, choice = (ids == e).nonzero().T
        gate, up = Quantized.apply(x[token], w13[e], hadamard).double().chunk(2, -1)
        h = (activate(gate, up) * weights[token, choice, None]).to(x.dtype)
        y = y.index_add(0, token, Quantized.apply(h, w2[e], hadamard).double())
    return y


def new_layer(where, experts=3, activation="silu", **recipe):
    layer = MoE(experts, 64, 32, where, activation=activation, recipe=Recipe(**recipe))
    for weight in layer.parameters():
        weight.data = normal(where, *weight.shape) / 8
    return layer


def step_inputs(where, tokens):
    """Expert 1 has no token, and some choices have no expert."""
    ids = torch.tensor([0, 0, 0, 2, 2, -1, 3])[torch.randint(7, (tokens, 2))].to(where)
    x, weights = normal(where, tokens, 64), normal(where, tokens, 2)
    return x.requires_grad_(), ids, weights.requires_grad_(), normal(where, tokens, 64)


def step(run, layer, x, ids, weights, dy):
    y = run(x, ids, weights)
    return y, *torch.autograd.grad(y, (x, weights, layer.w13, layer.w2), dy)


def assert_step(results, layer, x, ids, weights, dy, tolerance=(1e-5,), activate=swiglu):
    leaves = [t.detach().cpu().requires_grad_() for t in (x, weights, layer.w13, layer.w2)]
    y = exact(*leaves, ids.cpu(), layer.recipe.hadamard, activate)
    for got, wanted in zip(
        results, (y, *torch.autograd.grad(y, leaves, dy.cpu().double())), strict=True
    ):
        assert_close(got, wanted, *tolerance)
    assert not any(gradient[1].any() for gradient in results[-2:])


def assert_trains(layer, where, tokens, run=None):
    inputs = step_inputs(where, tokens)
    assert_step(step(layer if run is None else run, layer, *inputs), layer, *inputs)


def test_all_gradients(anywhere):
    assert_trains(new_layer(anywhere), anywhere, 170)


def test_with_the_hadamard_transform_on_the_fp8_path(where):
    assert_trains(new_layer(where, fp8=True, hadamard=True), where, 20)


def test_an_activation_keeps_its_limit(where):
    def activate(gate, up):
        gate = gate.clamp(max=0.3)
        return gate * (1.702 * gate).sigmoid() * (up.clamp(-0.3, 0.3) + 1)

    layer, inputs = new_layer(where, activation="swigluoai(1.702, 0.3)"), step_inputs(where, 20)
    assert_step(step(layer, layer, *inputs), layer, *inputs, activate=activate)


def test_autocast_chooses_the_type_of_y(where):
    layer, (x, ids, weights, dy) = new_layer(where), step_inputs(where, 20)
    run = torch.autocast(where, torch.bfloat16)(layer.forward)
    results = step(run, layer, x, ids, weights, dy.bfloat16())
    wanted = step(
        lambda x, *rest: layer(x.bfloat16(), *rest), layer, x, ids, weights, dy.bfloat16()
    )
    assert results[0].dtype == torch.bfloat16
    assert all(map(torch.equal, results, wanted))


def test_a_routing_without_choices_is_refused():
    x, ids, weights, _ = step_inputs("cpu", 20)
    with pytest.raises(mxjit.InvalidArgumentError, match="top k must be at least 1"):
        new_layer("cpu")(x, ids[:, :0], weights[:, :0])


def test_a_bf16_layer_on_the_fp8_path(where):
    layer, (x, ids, weights, dy) = new_layer(where, fp8=True).bfloat16(), step_inputs(where, 20)
    x, dy = x.detach().bfloat16().requires_grad_(), dy.bfloat16()
    results = step(layer, layer, x, ids, weights, dy)
    assert_step(results, layer, x, ids, weights, dy, tolerance=(2**-6, 2**-6))


@pytest.mark.parametrize("max_tokens", [0, 200])
def test_any_count_of_tokens_takes_the_plans_of_the_first(monkeypatch, max_tokens):
    torch.manual_seed(0)
    layer, planned = new_layer("cpu", max_tokens=max_tokens), []
    assert_trains(layer, "cpu", 3)
    monkeypatch.setattr(
        mxjit.plan.HostPlan,
        "bind",
        lambda plan, *a, **k: planned.append(plan) or mxjit.Plan.bind(plan, *a, **k),
    )
    for tokens in (3, 200, 70):
        assert_trains(layer, "cpu", tokens)
    assert planned == planned[:6] * 3
    y = layer(*step_inputs("cpu", 0)[:3])
    y.sum().backward()
    assert y.shape == (0, 64)
    assert not layer.w2.grad.any()


def test_constant_weights_are_packed_once(where, monkeypatch):
    layer, shapes, repack = new_layer(where), [], ops.repack
    monkeypatch.setattr(ops, "repack", lambda p, w: shapes.append((p.op, p.n, p.k)) or repack(p, w))
    with constant_weights(layer):
        for tokens in (20, 5):
            assert_trains(layer, where, tokens)
    assert sorted(s[1:] for s in shapes if s[0] == "grouped") == [
        (32, 64),
        (64, 32),
        *[(64, 64)] * 2,
    ]
    layer.w2.data *= 2
    assert_trains(layer, where, 20)


@pytest.mark.parametrize("learner", range(4))
def test_any_one_gradient_alone(learner):
    torch.manual_seed(0)
    layer, (x, ids, weights, dy) = new_layer("cpu"), step_inputs("cpu", 20)
    wanted = step(layer, layer, x, ids, weights, dy)[1 + learner]
    leaves = [t.requires_grad_(False) for t in (x, weights, layer.w13, layer.w2)]
    leaves[learner].requires_grad_()
    layer(x, ids, weights).backward(dy)
    assert torch.equal(leaves[learner].grad, wanted)


def test_padding_does_not_pass_through_the_activation(where):
    """A plain quotient would fall on ties of FP4, which a GPU's last bit then decides."""
    layer, inputs = new_layer(where, activation="pi * gate / up"), step_inputs(where, 20)
    for factor in (inputs[0], layer.w13):  # so that only padding has sums of zero
        factor.data.abs_()
    assert_step(step(layer, layer, *inputs), layer, *inputs, activate=lambda g, u: torch.pi * g / u)


@pytest.mark.slow
def test_compiled():
    torch.manual_seed(0)
    layer = new_layer("cpu")
    assert_trains(layer, "cpu", 20, torch.compile(layer, fullgraph=True, backend="aot_eager"))


def test_a_graph_replays_with_another_routing(gpu):
    torch.manual_seed(0)
    layer, graph = new_layer(gpu), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        inputs = step_inputs(gpu, 170)
        step(layer, layer, *inputs)
        with torch.cuda.graph(graph, stream=stream):
            results = step(layer, layer, *inputs)
        inputs[1].copy_(step_inputs(gpu, 170)[1])
        graph.replay()
        assert_step(results, layer, *inputs)
