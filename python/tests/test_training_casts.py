"""Casts that gather and activate as they read, and the grouped product on their codes."""

import mxjit
import numpy as np
import pytest
import reference
import torch
from mxjit.torch import eager, ops
from mxjit.torch.tensors import plan_for, view, views
from mxjit.torch.training.casts import training_cast
from mxjit.torch.training.products import training_gemm
from reference import assert_close, f64
from torch.nn import functional

ROWS, N = 150, 96  # ragged against a tile both ways


def indices_into(count, where):
    indices = torch.randint(count, (ROWS,), dtype=torch.int32)
    indices[3:6] = torch.tensor([-1, count, 2**31 - 1])
    return indices.to(where)


def gathered(x, indices):
    exists = (indices >= 0) & (indices < len(x))
    return x[indices.where(exists, 0)].where(exists[:, None], 0).cpu()


@pytest.mark.parametrize("columnwise", [False, True])
def test_gathered_rows_have_the_bytes_of_a_copy(anywhere, columnwise):
    x = torch.randn(40, 2 * N, device=anywhere).bfloat16()[:, 32:]
    indices = indices_into(len(x), anywhere)
    how = "mxfp4", False, columnwise, "even", None, "first"
    got = training_cast(x, indices, *how, None, None, None)
    mxjit.set_device(mxjit.Host())
    wanted = ops.quantize(gathered(x, indices), "mxfp4", 0, columnwise)
    assert [part.tolist() for part in got] == [part.tolist() for part in wanted]


def test_gathering_from_no_rows_gives_zeros(where):
    indices = torch.zeros(3, dtype=torch.int32, device=where)
    how = "mxfp4", False, True, "even", None, "first"
    parts = training_cast(torch.ones(1, 32, device=where)[:0], indices, *how, None, None, None)
    assert [part.tolist() for part in parts[::2]] == [[[0] * 16] * 3, [[0] * 16] * 32]


def assert_nearest(codes, scales, matrix):
    """Each element lies within half a step of E4M3, after one rounding to bf16."""
    matrix = np.pad(f64(matrix), ((0, 0), (0, -matrix.shape[1] % 32)))
    scale = 2.0 ** (f64(scales) - 127).repeat(32, 1)
    step = np.maximum(2.0 ** np.frexp(matrix)[1] / 16, scale * 2**-9)
    error = abs(reference.decode("mxfp8_e4m3", codes, scales) - matrix)
    assert (
        error <= np.where(matrix == 0, 0, step) / 2 + abs(matrix) * 2**-8 + scale * 2**-12
    ).all()
    largest = abs(matrix).reshape(len(matrix), -1, 32).max(2).repeat(32, 1)
    assert ((largest > 200 * scale) | (largest == 0)).all()


def all_functions(gate, up):
    smooth = gate.tanh() * up.erf() - functional.softplus(up) / (gate.exp() + 1)
    return smooth + functional.gelu(gate) * (up.abs() + 1).sqrt()


ACTIVATIONS = [
    ("silu", "first", lambda gate, up: functional.silu(gate) * up),
    ("relu2", "none", lambda gate, up: gate.relu() ** 2),
    (
        "min(gate, 1) * clamp(up, -1, 0.5)",
        "interleaved",
        lambda gate, up: gate.clamp(max=1) * up.clamp(-1, 0.5),
    ),
    (
        "tanh(gate) * erf(up) - softplus(up) / (exp(gate) + 1) + gelu(gate) * sqrt(abs(up) + 1)",
        "second",
        all_functions,
    ),
]


@pytest.mark.parametrize(
    ("anywhere", "case"),
    [("gfx950", 0), ("host", 2), *((w, i) for w in ("sm_90a", "gpu") for i in range(4))],
    indirect=["anywhere"],
)
def test_an_activation_and_its_gradients(anywhere, case):
    activation, gate, function = ACTIVATIONS[case]
    x = torch.randn(40, N if gate == "none" else 2 * N, device=anywhere).bfloat16()
    dh, weights = torch.randn(40, N, device=anywhere).bfloat16(), torch.randn(ROWS, device=anywhere)
    indices = indices_into(len(x), anywhere)
    how = "mxfp8_e4m3", False, True, "rceil", activation, gate, None
    forward = training_cast(x, indices, *how, weights, None)
    *backward, shares = training_cast(x, indices, *how, weights, dh)

    sums, weights = (t.double().requires_grad_() for t in (gathered(x, indices), weights.cpu()))
    halves = {
        "none": (sums, None),
        "first": (sums[:, :N], sums[:, N:]),
        "second": (sums[:, N:], sums[:, :N]),
        "interleaved": (sums[:, ::2], sums[:, 1::2]),
    }
    h = function(*halves[gate]) * weights[:, None] * gathered(torch.ones_like(dh), indices)
    dsums, dweights = torch.autograd.grad(h, (sums, weights), gathered(dh, indices).double())
    for parts, matrix in ((forward, h), (backward, dsums)):
        assert_nearest(*parts[:2], matrix)
        assert_nearest(*parts[2:], matrix.T)
    assert_close(shares.sum(1), dweights, 1e-5)


def test_what_a_cast_refuses(simulator):
    plain = {"op": "quantize", "x": "f32", "acts": "mxfp4"}
    for changes, reason in [
        ({"backward": True}, "needs an activation"),
        ({"activation": "silu", "acts_block": 64}, "at most 32"),
        ({"padded": True}, "means nothing"),
    ]:
        with pytest.raises(mxjit.Error, match=reason):
            mxjit.Problem(**plain, **changes).resolved()
    with pytest.raises(mxjit.InvalidArgumentError, match="does not take the flags"):
        mxjit.Problem(weights="mxfp4", n=8, k=32, gather=True).resolved()

    parts = np.ones((2, 32), "f4"), np.zeros((1, 16), "u1"), np.zeros((1, 1), "u1")
    problem = mxjit.Problem(**plain, gather=True)
    with pytest.raises(mxjit.InvalidArgumentError, match="needs row_indices"):
        simulator.plan(problem).quantize(*parts)
    with pytest.raises(mxjit.UnsupportedError, match="only a device"):
        mxjit.Host().plan(problem).quantize(*parts, row_indices=np.zeros(1, "i4"))


@pytest.mark.parametrize("anywhere", ["sm_90a", "gpu"], indirect=True)
def test_codes_fold_under_any_scale(anywhere):
    """Each row of x has one code, and zeros under another scale. The weights pick its elements."""
    codes, scales = torch.zeros(64, 64, dtype=torch.uint8), torch.zeros(64, 4, dtype=torch.uint8)
    for row in range(64):
        codes[row, row % 32] = row % 16 << row // 32 * 4
        scales[row] = torch.tensor([40 + row * 2, 40 + row * 2, 254, 0])
    scales[63, 3] = 255
    w = mxjit.quantize(torch.eye(128, device=anywhere), "mxfp4")
    x = [codes.to(anywhere), scales.to(anywhere)]
    y = training_gemm(x, [w.codes, w.scales], 128, torch.float32, "mxfp4", True)
    assert_close(y[:63], reference.decode("mxfp4", codes[:63], scales[:63]), 0, 0)
    assert y[63].isnan().all()


@pytest.mark.parametrize(
    ("anywhere", "fp8", "m", "n"),
    [
        *((where, True, 400, 40) for where in ("sm_90a", "gpu")),
        *((where, False, 400, 40) for where in ("sm_100a", "sm_120a")),
        # The tallest tiles, whose x two blocks share.
        *((where, fp8, 4200, 256) for where in ("sm_90a", "gpu") for fp8 in (False, True)),
    ],
    indirect=["anywhere"],
)
def test_padded_groups_of_codes(anywhere, fp8, m, n):
    """Within 400 rows the last group is cut short. Scales spread too far for FP8 to be exact."""
    k, counts = 160, torch.tensor([130, 0, 5, 530], dtype=torch.int32)
    x, w = (mxjit.quantize(torch.randn(rows, k), "mxfp4") for rows in (m, 4 * n))
    for q in (x, w):
        q.scales[:, 1:] -= torch.randint(20, (len(q.scales), 4), dtype=torch.uint8)
        q.codes[::3, :16] &= 0x99  # under the highest scale, only the least magnitude
        q.codes[1::3, :16] &= 0x88
    problem = mxjit.Problem(
        op="grouped", weights="mxfp4", x="mxfp4", y="f32", groups=4, n=n, k=k, fp8=fp8, padded=True,
        min_m=m, max_m=m,
    )  # fmt: skip
    matrices = {"codes": w.codes.view(4, n, -1), "scales": w.scales.view(4, n, -1)}
    packed, layout = ops.repack(problem, {name: t.to(anywhere) for name, t in matrices.items()})
    run = eager.product(plan_for(problem, packed.device).bind(mxjit.Weights(view(packed), layout)))
    y = torch.full((m, n), torch.nan, device=anywhere)
    run(x.codes.to(anywhere), y, x_scales=x.scales.to(anywhere), counts=counts.to(anywhere))

    written = [*range(130), *range(256, 261), *range(384, min(914, m))]
    assert y[:, 0].isfinite().nonzero().flatten().tolist() == written
    given = {**matrices, "x_scales": x.scales, "counts": counts}
    mxjit.check(problem, view(x.codes), view(y.cpu()), **views(given))
