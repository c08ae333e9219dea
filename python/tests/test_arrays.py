"""The package without torch, on NumPy's arrays."""

import dataclasses

import mxjit
import numpy as np
import pytest
import reference
from reference import assert_close, values_of

rng = np.random.default_rng(0)
FEW = {"max_m": 8}  # one kernel for each plan


def normal(*shape, dtype="f2"):
    return rng.standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("format", mxjit.FORMATS)
def test_quantizing_is_close_and_dequantizing_is_exact(format):
    values = normal(3, 5, 128, dtype="f4")
    q = mxjit.quantize(values, format)
    assert (q.shape, q.block) == (values.shape, 16 if format == "nvfp4" else 32)
    step = 2.0 ** -reference.ELEMENTS[format][1]
    assert_close(values_of(q), values, 0, step / 2)
    assert_close(mxjit.dequantize(q), values_of(q), 2**-23, 0)
    assert_close(
        mxjit.gemm(values[0].astype("f2"), mxjit.quantize(values[1], format), y="f32"),
        values[0].astype("f2") @ values_of(mxjit.quantize(values[1], format)).T,
        1e-6,
    )


def test_gemm(on_cpu):
    x, w, bias = normal(2, 3, 64), mxjit.quantize(normal(24, 64), "nvfp4"), normal(24)
    y = mxjit.gemm(x, w, bias, **FEW)
    assert y.dtype == np.float16
    assert_close(y, x @ values_of(w).T + bias, 2**-11)
    assert_close(mxjit.dequantize(w), values_of(w), 2**-23, 0)


def test_bmm_of_a_token_major_view(on_cpu):
    x, w = normal(5, 3, 64).swapaxes(0, 1), mxjit.quantize(normal(3, 16, 64), "mxfp4")
    assert_close(mxjit.bmm(x, w, y="f32", **FEW), x @ values_of(w).swapaxes(1, 2), 1e-6)


def test_moe(on_cpu):
    w13, w2 = (mxjit.quantize(normal(3, *s) / 4, "nvfp4") for s in ((64, 64), (64, 32)))
    x, ids, weights = normal(5, 64), rng.integers(0, 3, (5, 2), "i4"), normal(5, 2, dtype="f4")
    expected = reference.moe(x, values_of(w13), values_of(w2), ids, weights)
    assert_close(mxjit.moe(x, w13, w2, ids, weights, **FEW), expected, 2**-11, 1e-3)


def engine_layer(device, problem, w):
    plan = device.plan(problem)
    weights = plan.repack(np.empty(plan.packed_bytes, "u1"), codes=w.codes, scales=w.scales)
    return plan.bind(weights), np.empty(plan.workspace_bytes(8), "u1")


DENSE = mxjit.Problem(weights="mxfp4", x="f16", y="f32", n=16, k=64, accumulate=True, **FEW)


def test_an_engine_accumulates_into_its_own_columns(on_cpu):
    x, w = normal(7, 128)[:, 64:], mxjit.quantize(normal(16, 64), "mxfp4")
    layer, workspace = engine_layer(on_cpu, DENSE, w)
    wide = np.full((7, 48), np.nan, "f4")
    wide[:, 16:32] = 1
    y, before = wide[:, 16:32], wide.copy()[:, 16:32]
    layer(x, y, workspace)
    assert_close(y, 1 + x @ values_of(w).T, 1e-6)
    assert np.isnan(wide).sum() == 7 * 32

    operands = {"codes": w.codes, "scales": w.scales, "y_before": before}
    mxjit.check(DENSE, x, y, **operands)
    y[3, 5] *= 1.01
    with pytest.raises(mxjit.WrongResultError, match=r"y\[3\]\[5\]"):
        mxjit.check(DENSE, x, y, **operands)


def test_an_engine_routes_for_itself(on_cpu):
    problem = mxjit.Problem(op="grouped", weights="mxfp4", x="f16", n=16, k=64, groups=3, **FEW)
    x, w = normal(8, 64), mxjit.quantize(normal(3, 16, 64), "mxfp4")
    layer, workspace = engine_layer(on_cpu, problem, w)
    y = np.full((8, 16), np.nan, "f2")
    layer(x, y, workspace, counts=np.array([2, 0, 5], "i4"))
    assert_close(y[:7], np.einsum("mk,mnk->mn", x[:7], values_of(w)[[0] * 2 + [2] * 5]), 2**-11)
    assert np.isnan(y[7]).all()


def test_y_may_share_a_matrix_with_x_but_no_byte(on_cpu):
    w = mxjit.quantize(normal(16, 64), "mxfp4")
    layer, work = engine_layer(on_cpu, dataclasses.replace(DENSE, y="f16", accumulate=False), w)
    both = normal(8, 80)
    x, y = both[:4, :64], both[::2, 64:]
    layer(x, y, work)
    assert_close(y, x @ values_of(w).T, 2**-11)
    for y in (both[:4, :16], both[2:6, 48:64], both.ravel()[64:448].reshape(4, 96)[:, :16]):
        with pytest.raises(mxjit.InvalidArgumentError, match="y overlaps x"):
            layer(x, y, work)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": normal(4, 96)}, r"x is f16 \[4, 96\], but must be f16 \[4, 64\]"),
        ({"x": normal(4, 64, dtype="f4")}, "x is f32"),
        ({"x": normal(64, 4).T}, "x has strides"),
        ({"x": normal(4, 64)[::-1]}, "x has strides"),
        ({"x": np.broadcast_to(normal(64), (4, 64))}, "x has strides"),
        ({"x": [[1.0] * 64]}, "a list is not an array"),
        ({"y": np.zeros((3, 16), "f4")}, r"y is f32 \[3, 16\]"),
        ({"y": read_only(np.zeros((4, 16), "f4"))}, "read-only"),
        ({"x": mxjit.View(4096, "f16", (4, 64), (64, 1), ("cuda", 1))}, "x is on cuda:1"),
        ({"counts": np.zeros(3, "i4")}, "takes no counts"),
    ],
)
def test_a_bad_launch_names_its_cause(on_cpu, change, cause):
    layer, _ = engine_layer(on_cpu, DENSE, mxjit.quantize(normal(16, 64), "mxfp4"))
    with pytest.raises(mxjit.InvalidArgumentError, match=cause):
        layer(**{"x": normal(4, 64), "y": np.zeros((4, 16), "f4"), **change})


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda: mxjit.quantize(normal(2, 32), "fp4"), ValueError, "'fp4', not one of mxfp4"),
        (lambda: mxjit.quantize(normal(2, 40), "mxfp4"), ValueError, "40.*block"),
        (lambda: mxjit.quantize(normal(2, 32, dtype="f8"), "mxfp4"), ValueError, "f64"),
        (lambda: mxjit.quantize(normal(2, 32) * np.inf, "nvfp4"), ValueError, "magnitude of inf"),
        (
            lambda: dataclasses.replace(DENSE, block=np.int64(2**32 + 32)).resolved(),
            ValueError,
            "range",
        ),
        (lambda: dataclasses.replace(DENSE, n=2**23).resolved(), mxjit.UnsupportedError, "limit"),
        (lambda: mxjit.gemm(normal(2, 32), normal(2, 32)), ValueError, "must be a Quantized"),
        (lambda: mxjit.Checkpoint("/tmp\0"), ValueError, "zero byte"),
        (lambda: mxjit.Device("cuda", 99), mxjit.NoDeviceError, "."),
        (lambda: mxjit.Device("sim").plan(DENSE, "oops("), mxjit.BadScheduleError, ":1:"),
        (lambda: mxjit.Checkpoint("/no/such/folder"), mxjit.BadFileError, "/no/such/folder"),
    ],
)
def test_a_refusal_is_an_exception(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call()


def test_weights_of_another_shape_are_refused(on_cpu):
    plan, w = on_cpu.plan(DENSE), mxjit.quantize(normal(16, 64), "mxfp4")
    weights = plan.repack(np.empty(plan.packed_bytes, "u1"), codes=w.codes, scales=w.scales)
    layer = on_cpu.plan(dataclasses.replace(DENSE, k=32)).bind(weights)
    with pytest.raises(mxjit.InvalidArgumentError, match="repacked for another"):
        layer(normal(4, 32), np.zeros((4, 16), "f4"))


def test_a_pack_serves_a_device_that_cannot_compile(tmp_path):
    mxjit.pack([DENSE], "sm_80", tmp_path / "kernels.pack", with_ir=True)
    device = mxjit.Device("sim", target="sm_80", pack=tmp_path / "kernels.pack", jit=False)
    x, w, y = normal(3, 64), mxjit.quantize(normal(16, 64), "mxfp4"), np.zeros((3, 16), "f4")
    layer, workspace = engine_layer(device, DENSE, w)
    layer(x, y, workspace)
    assert_close(y, x @ values_of(w).T, 1e-6)
    with pytest.raises(mxjit.NoKernelError, match="128"):
        device.plan(dataclasses.replace(DENSE, k=128))


def test_the_simulator_cannot_be_tuned(simulator):
    with pytest.raises(mxjit.UnsupportedError, match="needs a GPU"):
        mxjit.tune([DENSE], simulator)
