"""Activations as expressions, on arrays and in layers, against PyTorch's functions in fp64."""

import copy

import mxjit
import numpy as np
import pytest
import reference
import torch
from mxjit.torch import FusedLinear, Linear, MoE, parallel
from reference import assert_close, f64
from torch.nn import functional

FEW = {"max_m": 8}
FORMULAS = {
    "silu": lambda g, u: functional.silu(g) * u,
    "situ(0.5, 1)": lambda g, u: 0.5 * (g / 0.5).tanh() * g.sigmoid() * u.tanh(),
    "gate * tanh(softplus(gate)) - clamp(up, -1, 2)**2": lambda g, u: (
        functional.mish(g) - u.clamp(-1, 2) ** 2
    ),
}


def activate(text, gate, up):
    return FORMULAS[text](torch.tensor(gate), torch.tensor(up)).numpy()


def weight_of(layer, prefix=""):
    parts = (layer.stored.get(prefix + name) for name in ("codes", "scales", "global_scale"))
    return reference.decode(layer.problem.weights, *parts)


@pytest.mark.parametrize(
    ("text", "gate"), list(zip(FORMULAS, ["first", "second", "interleaved"], strict=True))
)
def test_products_of_arrays_take_an_activation(on_cpu, text, gate):
    random = np.random.default_rng(0)
    x = random.standard_normal((2, 5, 64)).astype("f2")
    w = mxjit.quantize(random.standard_normal((2, 66, 64)).astype("f4") / 4, "mxfp4")
    sums = np.einsum("bmk,bnk->bmn", f64(x), reference.values_of(w))
    halves = [sums[..., ::2], sums[..., 1::2]] if gate == "interleaved" else np.split(sums, 2, -1)
    expected = activate(text, *halves[:: -1 if gate == "second" else 1])
    options = {"activation": text, "gate": gate, "y": "f32", **FEW}
    assert_close(mxjit.bmm(x, w, **options), expected, 1e-5)
    first = mxjit.Quantized("mxfp4", w.codes[0], w.scales[0])
    assert_close(mxjit.gemm(x[0], first, **options), expected[0], 1e-5)


def projection(where, size=1.0, format="nvfp4", rows=48, **options):
    weight, bias = (torch.randn(shape).to(where, torch.bfloat16) for shape in ((rows, 64), rows))
    return Linear.from_float(weight * size / 8, format, bias=bias, **FEW, **options)


def sums_of(layer, x):
    return f64(x) @ weight_of(layer).T + f64(layer.stored["bias"])


def test_two_projections_fuse_into_one_layer(where):
    text = [*FORMULAS][-1]
    gate, up = projection(where), projection(where, 3)
    x = torch.randn(2, 3, 64).to(where, torch.bfloat16)
    fused = FusedLinear.from_layers(gate, up, text)
    assert (fused.in_features, fused.out_features) == (64, 48)
    assert_close(fused(x), activate(text, sums_of(gate, x), sums_of(up, x)))
    assert torch.equal(copy.deepcopy(fused)(x), fused(x))
    assert torch.equal(torch.compile(fused, backend="eager", fullgraph=True)(x), fused(x))

    other = FusedLinear.from_layers(up, gate, text)
    other.load_state_dict(fused.state_dict())
    assert torch.equal(other(x), fused(x))


def test_a_projection_without_a_gate_fuses_too(where):
    up, x = projection(where), torch.randn(3, 64).to(where, torch.bfloat16)
    fused = FusedLinear.from_layers(up, activation="relu2")
    assert_close(fused(x), np.maximum(sums_of(up, x), 0) ** 2)


def test_a_fused_weight_is_quantized_whole(where):
    weight, x = (torch.randn(rows, 64).to(where, torch.bfloat16) / 2 for rows in (80, 3))
    fused = FusedLinear.from_float(weight, activation="silu", **FEW)
    assert_close(fused(x), activate("silu", *np.split(f64(x) @ weight_of(fused).T, 2, -1)))


def test_experts_take_an_expression(where):
    text = [*FORMULAS][-1]
    w13, w2 = (torch.randn(3, 64, k).to(where, torch.bfloat16) / 4 for k in (64, 32))
    layer = MoE.from_float(w13, w2, 1, activation=text, **FEW)
    x = torch.randn(3, 64).to(where, torch.bfloat16)
    y = layer(x, torch.arange(3, device=where)[:, None], torch.ones(3, 1, device=where))
    h = activate(text, *np.split(np.einsum("tk,tnk->tn", f64(x), weight_of(layer)), 2, -1))
    assert_close(y, np.einsum("tn,tkn->tk", h, weight_of(layer, "w2_")), of_largest=2**-8)


def test_a_problem_resolves_to_the_canonical_form():
    def resolved(text):
        return mxjit.Problem(weights="mxfp4", n=8, k=32, activation=text).resolved()

    assert resolved("up * relu( gate )").activation == "relu(gate)*up"
    assert resolved("up * silu(gate)") == resolved("silu")
    assert (resolved("relu2_no_mul").activation, resolved("relu2_no_mul").gate) == ("relu2", "none")
    with pytest.raises(mxjit.InvalidArgumentError, match="position 8: 'pu' is none of"):
        resolved("gate * pu")


def test_what_would_misapply_an_activation_is_refused():
    weight, gate = torch.randn(33, 64, dtype=torch.bfloat16), projection("cpu")
    with pytest.raises(mxjit.UnsupportedError, match="Linear has no activation"):
        Linear.from_float(weight, activation="relu2_no_mul")
    with pytest.raises(mxjit.UnsupportedError, match="FusedLinear needs an activation"):
        FusedLinear.from_float(weight)
    with pytest.raises(mxjit.InvalidArgumentError, match="33 rows of weights"):
        FusedLinear.from_float(weight, activation="silu")
    with pytest.raises(mxjit.InvalidArgumentError, match="the gate has n = 48, and up has 32"):
        FusedLinear.from_layers(gate, projection("cpu", rows=32))
    with pytest.raises(mxjit.InvalidArgumentError, match="different global scales"):
        FusedLinear.from_layers(
            *(projection("cpu", acts="nvfp4", x_global_scale=s) for s in (1, 2))
        )
    with pytest.raises(mxjit.InvalidArgumentError, match="reads up"):
        FusedLinear.from_layers(gate, activation="situ")
    with pytest.raises(mxjit.InvalidArgumentError, match="a fused layer cannot be shared"):
        parallel.ColumnParallelLinear(FusedLinear.from_layers(gate, gate))
