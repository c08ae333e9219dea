"""The training layers: each product against fp64 on the operands that the recipe prescribes."""

import copy

import mxjit
import numpy as np
import pytest
import reference
import torch
from mxjit.torch import ops
from mxjit.torch.training import LayerNormLinear, Linear, Recipe, constant_weights
from reference import assert_close, f64
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

TOKENS, WIDTH = 40, 64  # so that all three products share their kernels

SIGNS = np.array([[(-1) ** (i & j).bit_count() for i in range(16)] for j in range(16)])


def rounded(matrix, hadamard):
    """Along the rows, which are first extended with zeros to whole blocks."""
    values = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % 32)))
    if hadamard:
        values = (values.reshape(-1, 16) @ SIGNS / 4).reshape(values.shape)
    return reference.values_of(mxjit.quantize(np.ascontiguousarray(values, "f4"), "mxfp4"))


def products(x, w, dy, hadamard=False):
    x, w, dy = f64(x), f64(w), f64(dy)
    pairs = (x, w), (dy, w.T), (dy.T, x.T)
    return [rounded(a, hadamard) @ rounded(b, hadamard).T for a, b in pairs]


def normal(where, *shape):
    """Few bits, so that the transform is exact in fp32 too."""
    return (torch.randn(shape or (TOKENS, WIDTH)) * 64).round().div(64).to(where)


def layer_on(where, kind=Linear, n=WIDTH, **options):
    layer = kind(WIDTH, n, device=where, **options)
    with torch.no_grad():
        layer.weight.copy_(normal(where, n, WIDTH))
    return layer


def assert_trains(layer, run, where, tokens=TOKENS):
    x, dy = normal(where, tokens, WIDTH).requires_grad_(), normal(where, tokens, layer.out_features)
    y = run(x)
    got = y, *torch.autograd.grad(y, (x, layer.weight, layer.bias), dy)
    fprop, dgrad, wgrad = products(x, layer.weight, dy, layer.recipe.hadamard)
    for result, expected in zip(
        got, (fprop + f64(layer.bias), dgrad, wgrad, f64(dy).sum(0)), strict=True
    ):
        assert_close(result, expected, 1e-6)


@pytest.mark.parametrize("hadamard", [False, True])
def test_the_three_products(where, hadamard):
    layer = layer_on(where, recipe=Recipe(hadamard=hadamard))
    assert_trains(layer, layer, where)


def test_the_fp8_path_loses_nothing_on_such_values(where):
    layer = layer_on(where, recipe=Recipe(fp8=True))
    assert_trains(layer, layer, where)


def test_the_fp8_path_is_taken_by_all_three_products():
    """It drops what is 2^30 times smaller than the rest of its row."""
    ones = torch.ones(WIDTH, WIDTH)
    faint, hiding = ones.clone(), ones.clone()
    faint[32:] *= 2**-30
    faint[:, 32:] *= 2**-30
    hiding[:32, :32] = 0
    for fp8 in (False, True):
        layer, x = Linear(WIDTH, WIDTH, False, recipe=Recipe(fp8=fp8)), hiding.clone()
        layer.weight.data = hiding
        gradients = torch.autograd.grad(layer(x.requires_grad_()), (x, layer.weight), faint)
        assert [bool(result[0, 0] == 0) for result in (layer(faint), *gradients)] == [fp8] * 3


@pytest.mark.parametrize("max_tokens", [0, 130])
def test_no_count_of_tokens_compiles_after_the_first_step(where, monkeypatch, max_tokens):
    layer = layer_on(where, recipe=Recipe(max_tokens=max_tokens))
    assert_trains(layer, layer, where, 3)
    monkeypatch.setattr(mxjit.Device, "_make_plan", None)
    for tokens in (130, 1, 70):
        assert_trains(layer, layer, where, tokens)


def test_more_tokens_than_usual_get_more_room(where):
    layer = layer_on(where)
    assert_trains(layer, layer, where, 8200)
    layer.recipe = Recipe(max_tokens=130)
    with pytest.raises(mxjit.InvalidArgumentError, match="131 tokens, and max_tokens is 130"):
        layer(normal(where, 131, WIDTH))


def test_other_shapes_and_autocast():
    layer = layer_on("cpu", n=96)
    assert_trains(layer, layer, "cpu", tokens=7)
    with torch.autocast("cpu"):
        y = layer(torch.zeros(2, 0, WIDTH))
    y.sum().backward()
    assert (y.dtype, y.shape) == (torch.bfloat16, (2, 0, 96))
    assert not layer.weight.grad.any()
    with pytest.raises(mxjit.InvalidArgumentError, match="48 x 64, not whole blocks of 32"):
        Linear(64, 48)


def test_compiled(where):
    layer = layer_on(where)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for tokens in (TOKENS, 50):
            assert_trains(layer, compiled, where, tokens)


def test_a_trace_follows_the_weight():
    layer, x = layer_on("cpu").requires_grad_(False), normal("cpu")
    layer(x)
    traced = make_fx(layer)(x)
    layer.weight.copy_(normal("cpu", WIDTH, WIDTH))
    assert_close(traced(x), products(x, layer.weight, x)[0] + f64(layer.bias), 1e-6)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_batches_accumulate(reentrant):
    layer, expected = layer_on("cpu"), 0
    for _ in range(2):
        x, dy = normal("cpu").requires_grad_(), normal("cpu")
        checkpoint(layer, x, use_reentrant=reentrant).backward(dy)
        _, dgrad, wgrad = products(x, layer.weight, dy)
        expected += wgrad
        assert_close(x.grad, dgrad, 1e-6)
    assert_close(layer.weight.grad, expected, 1e-6)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_write_through_data_is_followed_after_an_optimizer_has_stepped(frozen):
    """As in a loop without an optimizer, and in a teacher that averages a student."""
    layer, x = layer_on("cpu").requires_grad_(not frozen), normal("cpu").requires_grad_()
    for _ in range(3):
        y = layer(x)
        assert_close(y, products(x, layer.weight, x)[0] + f64(layer.bias), 1e-6)
        y.sum().backward()
        torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0).step()
        layer(x)
        layer.weight.data -= normal("cpu", WIDTH, WIDTH)


def test_a_compiled_optimizer_is_followed_without_recompiling():
    layer, x = layer_on("cpu"), normal("cpu")
    optimizer = torch.optim.SGD(layer.parameters(), 1.0)
    torch.compiler.reset()
    step = torch.compile(lambda: optimizer.step(), backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for _ in range(3):
            layer(x).sum().backward()
            step()
            assert_trains(layer, layer, "cpu")


def test_a_stream_does_not_read_what_another_has_yet_to_quantize(gpu):
    layer, x = layer_on(gpu).requires_grad_(False), normal(gpu)
    layer(x)
    layer.weight.copy_(normal(gpu, WIDTH, WIDTH))
    torch.cuda.synchronize()
    with constant_weights(layer):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)
            layer(x)
        y = layer(x)
    torch.cuda.synchronize()
    assert_close(y, products(x, layer.weight, x)[0] + f64(layer.bias), 1e-6)


def test_an_optimizer_in_a_graph_is_followed(gpu):
    layer = layer_on(gpu)
    layer.weight.grad = normal(gpu, WIDTH, WIDTH)
    optimizer, graph = torch.optim.SGD([layer.weight], 1.0), torch.cuda.CUDAGraph()
    assert_trains(layer, layer, gpu)
    with torch.cuda.graph(graph):
        optimizer.step()
    for _ in range(2):
        graph.replay()
        assert_trains(layer, layer, gpu)


@pytest.mark.parametrize("rms", [False, True])
def test_layer_norm_linear(rms):
    layer, x, dy = (
        layer_on("cpu", LayerNormLinear, rms=rms),
        normal("cpu").requires_grad_(),
        normal("cpu"),
    )
    normalize = torch.nn.functional.rms_norm if rms else torch.nn.functional.layer_norm
    normalized = normalize(x, (WIDTH,), layer.norm.weight, eps=1e-5)
    fprop, dgrad, wgrad = products(normalized, layer.weight, dy)
    expected = torch.autograd.grad(normalized, (x, layer.norm.weight), torch.tensor(dgrad).float())
    y = layer(x)
    got = torch.autograd.grad(y, (x, layer.norm.weight, layer.weight), dy)
    for result, wanted in zip((y, *got), (fprop + f64(layer.bias), *expected, wgrad), strict=True):
        assert_close(result, wanted, 1e-5)


def test_stochastic_gradients_are_unbiased_and_follow_the_seed():
    layer, x, dy = layer_on("cpu", recipe=Recipe(stochastic=True)), normal("cpu"), normal("cpu")

    def gradient(seed):
        torch.manual_seed(seed)
        return torch.autograd.grad(layer(x.requires_grad_()), x, dy)[0]

    assert torch.equal(gradient(1), gradient(1))
    expected = f64(dy) @ rounded(f64(layer.weight).T, False).T
    assert abs(f64(gradient(0)) - expected).max() > 0.08 * abs(expected).max()
    assert_close(sum(map(gradient, range(100))) / 100, expected, 0, 0.03)


@pytest.fixture
def quantized(monkeypatch):
    """What was quantized since the last look: its rows, and whether columnwise too."""
    calls, quantize = [], ops.quantize

    def noting(x, format, block, columnwise, *rest):
        calls.append((len(x), columnwise))
        return quantize(x, format, block, columnwise, *rest)

    monkeypatch.setattr(ops, "quantize", noting)
    return lambda: [calls.pop(0) for _ in calls[:]]


def test_constant_weights_are_quantized_once(quantized):
    layer, x = layer_on("cpu"), normal("cpu").requires_grad_()
    optimizer = torch.optim.Adam(layer.parameters(), 0.5, fused=True)
    for _ in range(2):
        quantized()
        with constant_weights(layer):
            for _ in range(3):
                with constant_weights(layer):
                    checkpoint(layer, x, use_reentrant=False).sum().backward()
            assert_trains(layer, layer, "cpu")
            copied = copy.deepcopy(layer)
        assert quantized().count((WIDTH, True)) == 1
        optimizer.step()
    for changed in (layer, copied, copied):
        changed.weight.data.copy_(normal("cpu", WIDTH, WIDTH))
        assert_trains(changed, changed, "cpu")


def test_columnwise_copies_are_made_only_for_gradients(quantized):
    layer, x = layer_on("cpu"), normal("cpu")
    with torch.no_grad():
        layer(x.clone().requires_grad_())
    assert quantized() == [(WIDTH, False), (TOKENS, False)]
    layer(x).sum().backward()
    assert quantized() == [(WIDTH, False), (TOKENS, True), (TOKENS, True)]
    layer.requires_grad_(False)(x.requires_grad_()).sum().backward()
    assert quantized() == [(WIDTH, True), (TOKENS, False), (TOKENS, False)]
