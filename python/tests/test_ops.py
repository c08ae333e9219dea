"""The bare ops: their gradients, their `out`, and what they are given."""

import dataclasses

import mxjit
import pytest
import reference
import torch
from mxjit.torch import Linear, MoE, ops
from reference import assert_close
from test_modules import FEW, assert_routed, experts, linear, normal, product, routing
from torch import nn
from torch.autograd import forward_ad


def batch(where):
    w = mxjit.quantize(normal(3, 16, 64, device=where), "mxfp4")
    problem = mxjit.Problem(op="bmm", weights="mxfp4", groups=3, n=16, k=64, **FEW)
    return w, (problem.to_json(), *ops.repack(problem, {"codes": w.codes, "scales": w.scales}), [])


def calls(where):
    x = normal(4, 64, device=where)
    return {
        "gemm": (ops.gemm, x, *linear(where).operands()),
        "bmm": (ops.bmm, normal(3, 4, 64, device=where), *batch(where)[1]),
        "moe": (ops.moe, x, *experts(where).operands(), *routing(4, where)),
    }


@pytest.mark.parametrize("name", ["gemm", "bmm", "moe"])
def test_a_gradient_that_an_op_lacks_is_refused(where, name):
    op, x, *rest = calls(where)[name]
    expected = op(x, *rest)
    for wanting in rest[3]:  # the terms
        wanting.requires_grad_()
        y = op(x, *rest)
        assert torch.equal(y, expected)
        with pytest.raises(mxjit.UnsupportedError, match="no gradients"):
            (y.sum() + wanting.sum()).backward()
        wanting.requires_grad_(False)
    with pytest.raises(mxjit.UnsupportedError, match="no_grad"):
        op(x.clone().requires_grad_(), *rest, out=torch.empty_like(expected))
    with forward_ad.dual_level(), pytest.raises(mxjit.UnsupportedError, match="forward mode"):
        op(forward_ad.make_dual(x, x), *rest)


def test_a_gradient_to_the_scale_of_dequantized_values_is_refused(where):
    q = mxjit.quantize(normal(2, 32, device=where), "nvfp4")
    scale = nn.Parameter(q.global_scale)
    for values in (
        ops.dequantize(q.codes, q.scales, "nvfp4", torch.float32, scale),
        mxjit.dequantize(dataclasses.replace(q, global_scale=scale)),
    ):
        with pytest.raises(mxjit.UnsupportedError, match="no gradients"):
            (values.sum() + scale.sum()).backward()


@pytest.mark.parametrize("name", ["gemm", "bmm", "moe"])
def test_out_receives_y_and_nothing_else_changes(where, name):
    op, x, *rest = calls(where)[name]
    expected = op(x, *rest)
    wide = expected.new_full((*expected.shape[:-1], expected.shape[-1] + 16), torch.nan)
    op(x, *rest, out=wide[..., 8:-8])
    assert torch.equal(wide[..., 8:-8], expected)
    assert wide.isnan().sum() == wide.numel() - expected.numel()
    torch.library.opcheck(
        op.out, (x, *rest), {"out": expected}, test_utils=("test_schema", "test_faketensor")
    )

    for out, cause in [(wide, r"out is \["), (expected.float(), "y is f32")]:
        with pytest.raises(mxjit.InvalidArgumentError, match=cause):
            op(x, *rest, out=out)


def test_backward_notices_that_out_overwrote_what_it_saved(where):
    op, x, *rest = calls(where)["gemm"]
    y = op(x, *rest)
    loss = (nn.Parameter(torch.ones_like(y)) * y).sum()
    op(x, *rest, out=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_may_not_be_x(where):
    op, x, *rest = calls(where)["moe"]
    with pytest.raises(mxjit.InvalidArgumentError, match="y overlaps x"):
        op(x, *rest, out=x)


def test_compiled_code_writes_to_out(where):
    layer, x = linear(where), normal(4, 64, device=where)

    def write(x, y):
        ops.gemm(x * 2, *layer.operands(), out=y)
        return y + 1

    y = x.new_zeros(4, 48)
    after = torch.compile(write, fullgraph=True, backend="aot_eager")(x, y)
    assert_close(y, product(layer, x * 2))
    assert torch.equal(after, y + 1)


def test_an_op_accumulates_into_out(where):
    w, x = mxjit.quantize(normal(16, 64, device=where), "mxfp4"), normal(2, 2, 64, device=where)
    problem = mxjit.Problem(weights="mxfp4", y="f32", n=16, k=64, accumulate=True, **FEW)
    held = problem.to_json(), *ops.repack(problem, {"codes": w.codes, "scales": w.scales}), []
    y = torch.ones(2, 2, 16, device=where)
    ops.gemm(x, *held, out=y)
    assert_close(y, 1 + reference.f64(x) @ reference.values_of(w).T, 1e-6)
    with pytest.raises(mxjit.InvalidArgumentError, match="to accumulate"):
        ops.gemm(x, *held)


def test_an_id_beyond_32_bits_is_out_of_range(where):
    layer, x, (ids, weights) = experts(where), normal(3, 64, device=where), routing(3, where)
    ids[:, 1] = torch.tensor([2**32, 2**32 + 1, -(2**32)])
    for y in (layer(x, ids, weights), ops.moe(x, *layer.operands(), ids, weights)):
        assert_routed(layer, y, x, ids[:, :1], weights[:, :1])


def test_a_parameter_does_for_a_tensor(where):
    weight, bias, x = (nn.Parameter(normal(*s, device=where)) for s in [(48, 64), (48,), (3, 64)])
    q = mxjit.quantize(weight, "nvfp4")
    expected = reference.f64(x.data) @ reference.values_of(q).T + reference.f64(bias.data)
    layer = Linear.from_quantized(q, bias, **FEW)
    for y in (mxjit.gemm(x, q, bias, **FEW), layer(x), ops.gemm(x, *layer.operands())):
        assert_close(y.detach(), expected)
    with pytest.raises(mxjit.UnsupportedError, match="no gradients"):
        (mxjit.gemm(x, q, bias, **FEW).sum() + x.sum()).backward()


def test_a_tensor_without_memory_is_refused(where):
    with pytest.raises(mxjit.Error, match=r"x is a null pointer|meta"):
        linear(where)(normal(3, 64, device="meta"))


def test_a_layer_is_exact_up_to_an_m_and_takes_fp8_above(where):
    w13, w2 = normal(4, 256, 128, device=where) / 8, normal(4, 128, 128, device=where) / 8
    exact, fast, both = (
        MoE.from_float(w13, w2, 2, "nvfp4", **FEW, **options)
        for options in ({}, {"fp8": True}, {"fp8_above": 4})
    )
    assert len(both.packed) == len(exact.packed)
    for tokens, same, other in ((4, exact, fast), (5, fast, exact)):
        call = normal(tokens, 128, device=where), *routing(tokens, where)
        assert_close(both(*call), reference.f64(same(*call)))
        assert not torch.equal(both(*call), other(*call))
    with pytest.raises(mxjit.InvalidArgumentError, match="fp8_above"):
        both.half()


def test_x_comes_as_fp8_with_scales_in_rows_or_columns(where):
    w = mxjit.quantize(normal(16, 256, device=where), "mxfp4")
    problem = mxjit.Problem(weights="mxfp4", x="e4m3", acts_block=128, fp8=True, n=16, k=256, **FEW)
    held = problem.to_json(), *ops.repack(problem, {"codes": w.codes, "scales": w.scales}), []
    x = torch.randint(-8, 9, (3, 256), device=where).to(torch.float8_e4m3fn)
    scales = torch.tensor([[1, 2], [0.25, 1], [3, 1.5]], device=where)
    values = reference.f64(x.float() * scales.repeat_interleave(128, 1))
    for given in (scales, scales.T.contiguous().T):
        assert_close(ops.gemm(x, *held, x_scales=given), values @ reference.values_of(w).T)
    with pytest.raises(mxjit.InvalidArgumentError, match="x is e5m2"):
        ops.gemm(x.to(torch.float8_e5m2), *held, x_scales=scales)
