"""Everything that knows vLLM's names.

vLLM chooses a quantization method for each layer as always. If mxjit can serve the layer, we then
mix our own steps into that method's class. The method still creates and loads the parameters, so
vLLM alone reads checkpoints and cuts them for ranks, and any layer that we leave is untouched.
"""

import contextlib
import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias

import torch
from mxjit import InvalidArgumentError, Problem, UnsupportedError
from mxjit.problem import default_block, has_global_scale
from mxjit.torch.tensors import name_of
from torch import Tensor
from vllm import envs, model_inspection
from vllm.config import get_current_vllm_config
from vllm.config.quantization import user_activation_override
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.activation import GeluAndMul, SiluAndMul
from vllm.model_executor.layers.attention import MLAAttention
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase, modular_kernel, routed_experts
from vllm.model_executor.layers.fused_moe.config import FUSED_MOE_UNQUANTIZED_CONFIG
from vllm.model_executor.layers.fused_moe.oracle.base import make_moe_kernel
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceNoOP
from vllm.model_executor.layers.quantization import resolve_quant_method
from vllm.model_executor.layers.quantization.utils import quant_utils as keys
from vllm.model_executor.model_loader import utils as loading
from vllm.model_executor.utils import move_parameter, set_weight_attrs
from vllm.platforms import current_platform

from .mla import Absorbed
from .options import Options, say_once
from .problems import OTHER_ACTS, Activation, Scheme, describe, with_activation, with_numerics
from .weights import Weights

Layer: TypeAlias = Any
Method: TypeAlias = Any
_REFUSALS = UnsupportedError, InvalidArgumentError

# ---- Schemes -----------------------------------------------------------------------------------

_FORMATS = {
    keys.kMxfp4Static: "mxfp4",
    keys.kMxfp4Dynamic: "mxfp4",
    keys.kNvfp4Static: "nvfp4",
    keys.kNvfp4Dynamic: "nvfp4",
    keys.kMxfp6E2M3Static: "mxfp6_e2m3",
    keys.kMxfp6E2M3Dynamic: "mxfp6_e2m3",
    keys.kMxfp6E3M2Static: "mxfp6_e3m2",
    keys.kMxfp6E3M2Dynamic: "mxfp6_e3m2",
    keys.kMxfp8Static: "mxfp8_e4m3",
    keys.kMxfp8Dynamic: "mxfp8_e4m3",
}


def _acts(key: keys.QuantKey | None) -> str | None:
    return None if key is None else _FORMATS.get(key, OTHER_ACTS)


def _compressed_tensors(weights: str, layer: Layer, prefix: str) -> Scheme:
    """vLLM's schemes forget whether x is rounded, so this asks the config."""
    config, names = layer.quant_config, [prefix]
    if isinstance(layer, routed_experts.RoutedExperts):
        names = [f"{prefix}.{expert}{layer.ckpt_down_proj_name}" for expert in ("0.", "")]
    group = next(filter(None, (config.get_scheme_dict(layer, name) for name in names)))
    x, acts = group.get("input_activations"), None
    if x is not None:
        blocked = {(4, 16): "nvfp4", (4, 32): "mxfp4", (8, 32): "mxfp8_e4m3"}
        acts = blocked.get((x.num_bits, x.group_size)) if x.type == "float" else None
        if not acts or (acts == "nvfp4" and (weights != "nvfp4" or x.dynamic != "local")):
            acts = OTHER_ACTS
    return Scheme(
        weights,
        acts,
        "even175" if acts == "mxfp8_e4m3" else "even",
        codes="weight" if weights == "mxfp8_e4m3" else "weight_packed",
        global_scale="weight_global_scale",
        x_global_scale="input_global_scale",
        divides=True,
    )


def _quark(source: Method) -> Scheme:
    weights, acts = _FORMATS[source.weight_quant_key], _acts(source.activation_quant_key)
    return Scheme(weights, acts, x_global_scale="input_scale_2")


def _scheme_of(method: Method, layer: Layer, prefix: str) -> Scheme | None:
    """By the exact class, since a subclass or a wrapper may do more, such as rotating x."""
    if type(method).__name__ in ("CompressedTensorsLinearMethod", "QuarkLinearMethod"):
        method = layer.scheme
    producer = layer.quant_config.get_name()
    match type(method).__name__:
        case (
            "CompressedTensorsW4A4Mxfp4"
            | "CompressedTensorsW4A8Mxfp4"
            | "CompressedTensorsW4A4Mxfp4MoEMethod"
            | "CompressedTensorsW4A8Mxfp4MoEMethod"
            | "PackedMxfp4MoEMethod"
        ) if producer == "compressed-tensors":
            return _compressed_tensors("mxfp4", layer, prefix)
        case "CompressedTensorsW4A4Fp4" | "CompressedTensorsW4A4Nvfp4MoEMethod":
            return _compressed_tensors("nvfp4", layer, prefix)
        case "CompressedTensorsW6A8Mxfp6":
            return _compressed_tensors("mxfp6_e2m3", layer, prefix)
        case "CompressedTensorsW8A8Mxfp8" | "CompressedTensorsW8A8Mxfp8MoEMethod":
            return _compressed_tensors("mxfp8_e4m3", layer, prefix)
        case "ModelOptLinearMethod" if method.spec.weight in _FORMATS:
            return Scheme(_FORMATS[method.spec.weight], _acts(method.spec.activation), "rceil")
        case "ModelOptNvFp4FusedMoE":
            acts = OTHER_ACTS if method.per_token_activation else "nvfp4"
            return Scheme("nvfp4", None if method.use_a16 else acts)
        case "ModelOptMxFp8FusedMoE":
            return Scheme("mxfp8_e4m3", "mxfp8_e4m3", "rceil")
        case (
            "QuarkOCP_MX"
            | "QuarkNVFP4"
            | "QuarkOCP_MX_MoEMethod"
            | "QuarkNvfp4MoEMethod"
            | "QuarkW8A8Mxfp8MoEMethod"
        ):
            return _quark(method)
        case "GptOssMxfp4MoEMethod":
            return Scheme("mxfp4", None)
        case "Mxfp4MoEMethod" | "MarlinMxfp4MoEMethod" if producer == "deepseek_v4_fp8":
            return Scheme("mxfp4", "mxfp8_e4m3", "rceil")
    return None


def _vllm_takes_fp8(method: Method, scheme: Scheme) -> bool:
    """Whether its default kernel on Hopper, Humming, rounds x to FP8 as the checkpoint allows.

    It runs other weights at 16 bits, and so too experts whose x should be MXFP4.
    """
    if scheme.weights != "mxfp4" or not scheme.acts:
        return False
    if isinstance(method, FusedMoEMethodBase):
        return type(method).__name__ in (
            "CompressedTensorsW4A8Mxfp4MoEMethod",
            "Mxfp4MoEMethod",
            "MarlinMxfp4MoEMethod",  # despite its name
        )
    return not scheme.acts.startswith("mxfp6")


# ---- When to step aside ------------------------------------------------------------------------

# The others save or share a layer's parameters in the form that its kernel reads.
_PLAIN_LOADERS = "auto hf safetensors fastsafetensors instanttensor runai_streamer mistral pt dummy"
_PLAIN_EXPERTS = "RoutedExperts", "GptOssRoutedExperts", "TransformersRoutedExperts"


def _check(*obstacles: tuple[object, str]) -> None:
    for is_there, reason in obstacles:
        if is_there:
            raise UnsupportedError(reason)


def _is_hopper() -> bool:
    return bool(current_platform.is_cuda() and current_platform.is_device_capability(90))


def _check_engine(kind: str, options: Options) -> None:
    config = get_current_vllm_config()
    offload, loader = config.offload_config, config.load_config
    model = loading.get_model_cls(config.model_config).__module__
    is_known = kind == "moe" and model.startswith("vllm.models.deepseek_v4.")
    _check(
        (
            not _is_hopper() and options.serve != "force",
            "mxjit has run only on Hopper GPUs; MXJIT_VLLM=force overrides that",
        ),
        (
            offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size,
            "weights are offloaded",
        ),
        (
            loader.load_format not in _PLAIN_LOADERS.split(),
            f"--load-format is {loader.load_format}",
        ),
        (
            model.startswith("vllm.models.") and not is_known,
            "this model has kernels of its own, which may read the weights",
        ),
    )


def _check_choices(layer: Layer, kind: str) -> None:
    """The user's own choice of a kernel or a scheme stands."""
    config = get_current_vllm_config()
    kernels = config.kernel_config
    backend = getattr(kernels, f"{kind}_backend")
    _check(
        (backend != "auto", f"--{kind}-backend is {backend}"),
        (kind == "linear" and kernels.linear_backend_per_quant, "linear_backend_per_quant is set"),
        (
            layer.quant_config.online_quantization_config
            or user_activation_override(kind, config)[1],
            "--quantization-config is set",
        ),
    )


def _check_experts(layer: Layer) -> None:
    moe, ranks, kind = layer.moe_config, layer.moe_config.moe_parallel_config, type(layer).__name__
    exchanges_tokens = (
        ranks.dp_size > 1 or ranks.use_all2all_kernels or ranks.use_passthrough_all2all
    )
    _check(
        (kind not in _PLAIN_EXPERTS, f"mxjit does not know {kind}"),
        (moe.is_lora_enabled, "LoRA is on"),
        (ranks.enable_eplb, "experts are rebalanced"),
        (ranks.pcp_size > 1, "the context is parallel"),
        (
            exchanges_tokens and ranks.all2all_backend != "allgather_reducescatter",
            f"--all2all-backend is {ranks.all2all_backend}",
        ),
        (get_current_vllm_config().parallel_config.use_ubatching, "batches are split to overlap"),
        # The ranks exchange tensors, so all of them must choose alike.
        (moe.num_experts < ranks.ep_size, "some ranks have no expert"),
        (moe.require_partial_expert_execution, "some experts run elsewhere"),
        (moe.tp_shard_with_padding, "the ranks' shares are padded"),
    )


# ---- Our steps in a method's class -------------------------------------------------------------

_compiled_in: dict[str, tuple[str, int]] = {}
"""By layer, the constants that torch.compile writes into its graphs."""


def _options_for(prefix: str, vllm_takes_fp8: bool = False) -> Options:
    options = Options.from_environment()
    round_x, fp8 = options.round_x or envs.VLLM_STRICT_QUANT_SCHEME, options.fp8
    if fp8 == "auto":  # the path is Hopper's alone
        fp8 = "on" if vllm_takes_fp8 and _is_hopper() else "off"
    if prefix.endswith("kv_b_proj"):  # MLA reads its values by multiplying an identity matrix
        round_x, fp8 = False, "off"
    invariant = envs.VLLM_BATCH_INVARIANT
    return dataclasses.replace(options, fp8=fp8, round_x=round_x, batch_invariant=invariant)


def _plan(problem: Problem, scheme: Scheme, options: Options, experts: int = 0) -> Weights:
    return Weights(with_numerics(problem, scheme, options, experts), scheme, torch.empty(0).device)


def _house(weights: Weights, layer: Layer) -> None:
    weights.house(layer)
    for scale in weights.global_scales(layer):
        scale.data.zero_()
        set_weight_attrs(scale, {"fill_on_reload": True})


def _mix_in(steps: type, method: Method, weights: Weights) -> None:
    method.__class__, method.mxjit = _mixed(steps, method.__class__), weights
    kind = "MoE" if weights.problem.op == "moe" else "linear"
    say_once(f"mxjit runs {kind} layers with {describe(weights.problem)}")


@functools.cache
def _mixed(steps: type, native: type) -> type:
    """It keeps the name, by which vLLM's loaders tell methods apart."""
    return type(native.__name__, (steps, native), {"__module__": __name__})


def _leave(kind: str, scheme: Scheme, why: Exception) -> None:
    say_once(f"mxjit leaves {scheme.weights} {kind} layers to vLLM: {why}")


class _LinearSteps(linear.LinearMethodBase):
    mxjit: Weights

    def process_weights_after_loading(self, layer: Layer) -> None:
        self.mxjit.repack(layer)
        if self.mxjit.packed != "weight":  # vLLM asks any linear layer for its device by that name
            move_parameter(layer, self.mxjit.packed, "weight")
        _compiled_in[layer.prefix] = self.mxjit.json, self.mxjit.layout

    def apply(self, layer: Layer, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.mxjit.gemm(layer, x, bias)


def _take_linear(layer: Layer, scheme: Scheme, options: Options, activation: str | None) -> None:
    widths = layer.logical_widths
    global_scale = "column" if len(widths) > 1 else "tensor"
    problem = Problem(
        weights=scheme.weights,
        x=name_of(layer.params_dtype),
        bias="f32" if layer.has_bias else None,
        global_scale=global_scale if has_global_scale(scheme.weights) else None,
        n=sum(widths),
        k=layer.weight_scale.shape[-1] * default_block(scheme.weights),
    )
    if activation:
        problem = with_activation(problem, activation)
    weights = _plan(problem, scheme, options)
    _house(weights, layer)
    layer._input_quant_key = None  # or x would come quantized for vLLM's kernel
    _mix_in(_LinearSteps, layer.quant_method, weights)


def _offer_linear(layer: Layer, scheme: Scheme, options: Options) -> None:
    try:
        _take_linear(layer, scheme, options, None)
    except _REFUSALS as refusal:
        _leave("linear", scheme, refusal)


_waiting: ContextVar[dict[Layer, tuple[Scheme, Options]] | None] = ContextVar("mxjit", default=None)
"""While a known MLP is being built, its linear layers, which wait to learn its activation."""


def _await_sizes(method: Method, scheme: Scheme, options: Options) -> None:
    """A linear layer's sizes are known only once vLLM creates its parameters."""

    def create_weights(layer: Layer, *args: object, **kwargs: object) -> None:
        del method.create_weights
        method.create_weights(layer, *args, **kwargs)
        if (waiting := _waiting.get()) is None:
            _offer_linear(layer, scheme, options)
        else:
            waiting[layer] = scheme, options

    method.create_weights = create_weights


class _Experts(modular_kernel.FusedMoEExpertsModular):
    expects_unquantized_inputs = True

    def __init__(self, layer: Layer, **configs: object) -> None:
        super().__init__(**configs)
        self.layer = weakref.proxy(layer)

    @staticmethod
    def activation_format() -> object:
        return modular_kernel.FusedMoEActivationFormat.Standard

    def router_weight_application(self) -> object:
        return modular_kernel.RouterWeightApplication.GEMM1

    def finalize_weight_and_reduce_impl(self) -> object:
        return TopKWeightAndReduceNoOP()

    def moe_problem_size(self, x: Tensor, _w1: Tensor, _w2: Tensor, ids: Tensor) -> tuple[int, ...]:
        p = self.layer.quant_method.mxjit.problem
        return p.groups, len(x), p.n, p.k, ids.shape[1]

    def workspace_shapes(self, m: int, _n: int, k: int, *_: object) -> tuple[tuple[int, ...], ...]:
        return (0,), (0,), (m, k)

    def apply(self, output: Tensor, hidden_states: Tensor, **call: Tensor | None) -> None:
        routing = call["topk_ids"], call["topk_weights"], call["expert_map"]
        self.layer.quant_method.mxjit.moe(self.layer, hidden_states, output, *routing)

    # Only vLLM's own choice of a kernel asks these.
    _supports_current_device = _supports_no_act_and_mul = _supports_quant_scheme = None
    _supports_activation = _supports_parallel_config = None


class _MoESteps(FusedMoEMethodBase):
    mxjit: Weights
    is_monolithic = skip_forward_padding = has_unpadded_output = False
    accepts_quantized_input = supports_eplb = False

    def maybe_roundup_sizes(self, *_: object, **__: object) -> tuple[int, int]:
        return self.mxjit.problem.k, self.mxjit.problem.n

    def create_weights(self, layer: Layer, **sizes: object) -> None:
        self.experts_cls = _Experts
        self.use_global_sf = False  # scales of x for this rank's experts alone
        super().create_weights(layer, **sizes)
        _house(self.mxjit, layer)

    def get_fused_moe_quant_config(self, _layer: Layer) -> object:
        return FUSED_MOE_UNQUANTIZED_CONFIG

    def process_weights_after_loading(self, layer: Layer) -> None:
        self.mxjit.repack(layer)
        self.moe_quant_config = FUSED_MOE_UNQUANTIZED_CONFIG
        self.moe_kernel = make_moe_kernel(
            self.moe_quant_config, self.moe, _Experts, experts_kwargs={"layer": layer}
        )
        _compiled_in[layer.layer_name] = self.mxjit.json, self.mxjit.layout

    def apply(
        self, layer: Layer, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **shared: object
    ) -> Tensor:
        packed = getattr(layer, self.mxjit.packed)
        y: Tensor = self.moe_kernel.apply(
            x,
            packed,
            packed,
            topk_weights,
            topk_ids,
            activation=layer.activation,
            global_num_experts=layer.global_num_experts,
            expert_map=layer.expert_map,
            apply_router_weight_on_input=layer.apply_router_weight_on_input,
            **shared,
        )
        return y


def _take_experts(method: Method, scheme: Scheme, options: Options, layer: Layer) -> None:
    moe, block = layer.moe_config, default_block(scheme.weights)
    _check_experts(layer)
    activation = Activation(
        moe.activation.value,
        layer.swiglu_limit,
        layer.swiglu_alpha,
        layer.swiglu_beta,
        moe.activation_situ_beta,
        moe.activation_situ_linear_beta,
    )
    n = moe.intermediate_size_per_partition
    if type(layer).__name__ == "GptOssRoutedExperts" and scheme.weights == "mxfp4":
        n += -n % block  # its loader alone cuts between blocks, and pads a short share with zeros
    global_scale = "tensor" if activation.gate() == "none" else "half"
    problem = Problem(
        op="moe",
        weights=scheme.weights,
        x=name_of(moe.in_dtype),
        bias="f32" if moe.has_bias else None,
        global_scale=global_scale if has_global_scale(scheme.weights) else None,
        n=n,
        k=moe.hidden_dim,
        groups=moe.num_local_experts,
        top_k=moe.experts_per_token,
        activation=activation.expression(),
        gate=activation.gate(),
        weight_on_input=layer.apply_router_weight_on_input,
    )
    _check((moe.has_bias and scheme.weights != "mxfp4", "the experts have a bias"))
    _mix_in(_MoESteps, method, _plan(problem, scheme, options, moe.num_experts))


def _resolve(quant_config: object, layer: Layer, prefix: str) -> Method:
    method = resolve_quant_method(quant_config, layer, prefix)
    if scheme := _scheme_of(method, layer, prefix):
        is_moe = isinstance(layer, routed_experts.RoutedExperts)
        options = _options_for(prefix, _vllm_takes_fp8(method, scheme))
        try:
            _check_engine("moe" if is_moe else "linear", options)
            _check_choices(layer, "moe" if is_moe else "linear")
            if is_moe:
                _take_experts(method, scheme, options, layer)
            else:
                _await_sizes(method, scheme, options)
        except _REFUSALS as refusal:
            _leave("MoE" if is_moe else "linear", scheme, refusal)
    return method


# ---- Dense MLPs --------------------------------------------------------------------------------

# The forward of each gives gate_up_proj's result to act_fn alone, and nothing else calls either.
# They go by module and exact class, since a subclass may do more.
_VLLM_MLPS = {
    f"vllm.model_executor.models.{model}": name
    for model, name in {
        "deepseek_v2": "DeepseekV2MLP",
        "gemma2": "Gemma2MLP",
        "gemma3": "Gemma3MLP",
        "glm4_moe": "Glm4MoeMLP",
        "granite": "GraniteMLP",
        "llama": "LlamaMLP",
        "mistral": "MistralMLP",
        "qwen3": "Qwen3MLP",
        "qwen3_moe": "Qwen3MoeMLP",
    }.items()
}
# vLLM runs Llama and Qwen2 as modules of transformers, which its GLUFuser rewrites to that form.
_TRANSFORMERS_MLPS = {
    f"transformers.models.{model}.modeling_{model}": name
    for model, name in {
        "llama": "LlamaMLP",
        "mistral": "MistralMLP",
        "qwen2": "Qwen2MLP",
        "qwen3": "Qwen3MLP",
    }.items()
}
_GLU = "vllm.model_executor.models.transformers.fusers.glu"


class _Fused(torch.nn.Module):
    """Stands in for an activation that gate_up_proj has applied. GLUFuser passes down_proj too."""

    def forward(self, x: Tensor, _down_proj: Layer = None) -> Tensor:
        return x


def _activation_of(act_fn: Layer) -> str | None:
    if (type(act_fn).__module__, type(act_fn).__name__) == (_GLU, "ActAndMulQuant"):
        act_fn = act_fn.act
    if type(act_fn) is GeluAndMul:
        return "gelu_tanh" if act_fn.approximate == "tanh" else "gelu"
    return "silu" if type(act_fn) is SiluAndMul else None


def _fuse(mlp: Layer, scheme: Scheme, options: Options) -> None:
    layer, activation = mlp.gate_up_proj, _activation_of(mlp.act_fn)
    _check(
        (get_current_vllm_config().lora_config, "LoRA is on"),  # it adds before the activation
        (not activation, "mxjit does not know the activation"),
        (type(layer) is not linear.MergedColumnParallelLinear, "mxjit does not know the layer"),
    )
    _take_linear(layer, scheme, options, activation)
    mlp.act_fn = _Fused()


@contextlib.contextmanager
def _building(mlp: Layer, known: dict[str, str]) -> Iterator[None]:
    waiting: dict[Layer, tuple[Scheme, Options]] = {}
    is_known = known.get(type(mlp).__module__) == type(mlp).__qualname__
    token = _waiting.set(waiting if is_known else None)
    try:
        yield
    finally:
        _waiting.reset(token)
    for layer, choices in waiting.items():
        if layer is mlp.gate_up_proj:
            try:
                _fuse(mlp, *choices)
                continue
            except _REFUSALS as refusal:
                say_once(f"mxjit does not fuse an MLP's activation: {refusal}")
        _offer_linear(layer, *choices)


@functools.cache
def _watch_mlp(kind: Layer) -> None:
    native: Callable[..., None] = kind.__init__

    @functools.wraps(native)
    def init(mlp: Layer, *args: object, **kwargs: object) -> None:
        with _building(mlp, _VLLM_MLPS):
            native(mlp, *args, **kwargs)

    kind.__init__ = init


@functools.cache
def _watch_fuser(kind: Layer) -> None:
    native: Callable[..., None] = kind.update_attrs

    @functools.wraps(native)
    def update_attrs(fuser: object, module: Layer, *args: object, **kwargs: object) -> None:
        with _building(module, _TRANSFORMERS_MLPS):
            native(fuser, module, *args, **kwargs)

    kind.update_attrs = update_attrs


_configure_native_quantization = loading.configure_quant_config


def _configure_quantization(*args: object, **kwargs: object) -> None:
    """vLLM calls this between importing a model and building it.

    To import the models ourselves would slow every process, and might start CUDA before a fork.
    """
    _configure_native_quantization(*args, **kwargs)
    for module, name in _VLLM_MLPS.items():
        if kind := getattr(sys.modules.get(module), name, None):
            _watch_mlp(kind)
    if kind := getattr(sys.modules.get(_GLU), "GLUFuser", None):
        _watch_fuser(kind)


# ---- Latent attention --------------------------------------------------------------------------


class _MLASteps(MLAAttention):
    mxjit: dict[str, Absorbed]
    """By the name of the parameter that each displaces."""

    def process_weights_after_loading(self) -> None:
        for name in self.mxjit:
            if hasattr(self, name):  # on a reload
                delattr(self, name)
        super().process_weights_after_loading()
        for name, absorbed in self.mxjit.items():
            absorbed.load(self._parameters.pop(name).data)
            setattr(self, name, absorbed)


def _take_mla(layer: Layer, options: Options) -> None:
    ranks, kind = get_current_vllm_config().parallel_config, type(layer)
    _check_engine("mla", options)
    _check(
        (kind is not MLAAttention, f"mxjit does not know {kind.__name__}"),
        (not current_platform.is_cuda(), "vLLM has other code for them on this GPU"),
        (
            ranks.decode_context_parallel_size > 1 or ranks.prefill_context_parallel_size > 1,
            "the context is parallel",
        ),
    )
    query = Problem(
        op="bmm",
        weights=options.mla,
        x=name_of(layer.act_dtype),
        global_scale="tensor" if has_global_scale(options.mla) else None,
        groups=layer.num_heads,
        n=layer.kv_lora_rank,
        k=layer.qk_nope_head_dim,
        batch_invariant=options.batch_invariant,
    )
    value = dataclasses.replace(query, n=layer.v_head_dim, k=layer.kv_lora_rank)
    problems, device = {"W_UK_T": query, "W_UV": value}, torch.empty(0).device
    layer.mxjit = {name: Absorbed(layer, name, p, device) for name, p in problems.items()}
    layer.__class__ = _mixed(_MLASteps, MLAAttention)
    say_once(f"mxjit runs MLA's absorbed products with {describe(query)}")


_init_native_mla = MLAAttention.__init__


@functools.wraps(_init_native_mla)
def _init_mla(layer: Layer, *args: object, **kwargs: object) -> None:
    _init_native_mla(layer, *args, **kwargs)
    options = _options_for(layer.layer_name)
    if options.mla != "off":
        try:
            _take_mla(layer, options)
        except _REFUSALS as refusal:
            say_once(f"mxjit leaves MLA's absorbed products to vLLM: {refusal}")


# ---- Attaching ---------------------------------------------------------------------------------

_describe_native_layer = model_inspection._describe_layer


def _describe_layer(layer: Layer) -> object:
    """For vLLM's table of backends, which would name the kernel that we displaced."""
    described = _describe_native_layer(layer)
    is_ours = hasattr(getattr(layer, "quant_method", None), "mxjit")
    return (described[0], "mxjit", ()) if is_ours else described


def attach() -> None:
    linear.resolve_quant_method = routed_experts.resolve_quant_method = _resolve
    loading.configure_quant_config = _configure_quantization
    MLAAttention.__init__ = _init_mla
    model_inspection._describe_layer = _describe_layer
    # vLLM's cache of compiled graphs knows no plugins, but its key has every entry of this table.
    envs.environment_variables["MXJIT_VLLM_LAYERS"] = lambda: str(sorted(_compiled_in.items()))
