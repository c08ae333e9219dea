"""Quantized layers with frozen weights."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from .. import functions
from ..checkpoint import Checkpoint
from ..errors import InvalidArgumentError, UnsupportedError
from ..functions import Quantized
from ..problem import MATRICES, Problem
from . import ops, state
from .tensors import DTYPES, from_stored, is_watched, name_of, stream_of
from .weights import Weight, as_quantized

Self = TypeVar("Self", bound="QuantizedLayer")
Dense = TypeVar("Dense", bound="DenseLayer")


class QuantizedLayer(nn.Module):
    """Holds a problem's operands twice: in `stored` as checkpoints do, always on the CPU, and on
    its device as kernels read them. Moving it or changing its dtype repacks.

    A float32 layer rounds x to bfloat16, and gives float32.
    """

    OP: ClassVar[str]
    ACTIVATES: ClassVar[bool] = False
    packed: Tensor

    def __init__(
        self,
        problem: Problem,
        operands: Mapping[str, Tensor],
        device: torch.device | str | int | None = None,
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        nn.Module.__init__(self)  # and not that of nn.Linear, which would make a weight
        if problem.op != self.OP or problem.accumulate:
            raise InvalidArgumentError(f"{type(self).__name__} cannot run {problem.to_json()}")
        if bool(problem.resolved().activation) != self.ACTIVATES:
            how = "needs an activation" if self.ACTIVATES else "has no activation; FusedLinear does"
            raise UnsupportedError(f"{type(self).__name__} {how}")
        self.problem = dataclasses.replace(problem, bias=problem.bias and "f32")
        self._stored = {
            name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in operands.items()
        }
        for name in MATRICES:
            if name in self._stored and self._stored[name].element_size() == 1:
                self._stored[name] = self._stored[name].view(torch.uint8)
        if self._stored.keys() != self.problem.operands().keys():
            raise InvalidArgumentError(
                f"the layer needs {[*self.problem.operands()]}, and was given {[*self._stored]}"
            )
        self.register_buffer("bias", None)
        self._place(torch.device(operands["codes"].device if device is None else device), dtype)

    @classmethod
    def from_checkpoint(
        cls: type[Self],
        checkpoint: Checkpoint,
        layer: str,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.bfloat16,
        **options: Any,  # noqa: ANN401
    ) -> Self:
        """`options` are fields of `Problem`, such as `max_m`."""
        problem = with_options(checkpoint.problem(layer), options)
        operands = {name: from_stored(stored) for name, stored in checkpoint.read(layer).items()}
        return cls(problem, operands, device, dtype)

    @property
    def device(self) -> torch.device:
        return self.packed.device

    @property
    def stored(self) -> dict[str, Tensor]:
        """Copies of the operands by name, on the CPU."""
        self._read_terms_back()
        return {name: tensor.clone() for name, tensor in self._stored.items()}

    def _read_terms_back(self) -> None:
        """They are plain buffers, which anyone may have written, as in `layer.bias += change`."""
        for name, term in zip(self._term_names, self._terms(), strict=True):
            now = term.detach().to("cpu", torch.float32, copy=True)
            if not torch.equal(now, self._stored[name].float()):
                self._stored[name] = now

    def _place(self, device: torch.device, dtype: torch.dtype, again: bool = False) -> None:
        """With `again`, the tensors stay where they are, so that graphs go on working."""
        x = "bf16" if dtype == torch.float32 else name_of(dtype)
        problem = dataclasses.replace(self.problem, x=x, y=name_of(dtype))
        matrices = {name: t.to(device) for name, t in self._stored.items() if name in MATRICES}
        terms = [
            self._stored[name].to(device, torch.float32, copy=True) for name in problem.terms()
        ]
        if again:
            terms = [old.copy_(new) for old, new in zip(self._terms(), terms, strict=True)]
        packed, layout = ops.repack(problem, matrices, self.packed if again else None)
        if packed.is_cuda:  # from here on the weights are constant
            torch.cuda.current_stream(packed.device).synchronize()
        self.problem, self.dtype, self._layout = problem, dtype, layout
        self._json, self._term_names, self._x_dtype = problem.to_json(), problem.terms(), DTYPES[x]
        for name, tensor in zip(("packed", *self._term_names), (packed, *terms), strict=True):
            self.register_buffer(name, tensor, persistent=False)
        self._product = ops.bind(*self.operands(), constant_weights=True)
        self._bound_addresses = self._addresses()
        self._bound_terms = [term.detach() for term in terms]  # so no other type gets an address

    def _addresses(self) -> list[int]:
        """Offloading, `functional_call` and assignments all move buffers without telling us."""
        return [buffer.data_ptr() for buffer in self._buffers.values() if buffer is not None]

    def _needs_op(self) -> bool:
        return self._addresses() != self._bound_addresses or ops.may_have_tangents()

    def _cast(self, x: Tensor) -> Tensor:
        may = self.dtype is torch.float32 or torch.is_autocast_enabled(x.device.type)
        return x.to(self._x_dtype) if may else x

    def _terms(self) -> list[Tensor]:
        if (self.bias is None) != (self.problem.bias is None):
            how = "with" if self.problem.bias else "without"
            raise InvalidArgumentError(f"the layer was made {how} a bias, and must stay so")
        return [getattr(self, name) for name in self._term_names]

    def operands(self) -> tuple[str, Tensor, int, list[Tensor]]:
        """What its custom op takes after x."""
        return self._json, self.packed, self._layout, self._terms()

    def _apply(self: Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        moved = fn(torch.empty(0, dtype=self.dtype, device=self.device))
        if (moved.device, moved.dtype) != (self.device, self.dtype):
            self._read_terms_back()
            self._place(moved.device, moved.dtype)
        for child in self.children() if recurse else ():
            child._apply(fn)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Without what lives on the device."""
        self._read_terms_back()
        saved: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        saved.update(_product=None, _bound_terms=None, _buffers={"bias": None})
        saved["_on_device"] = self.packed.new_empty(0)  # a tensor, which `map_location` moves
        return saved

    def __setstate__(self, saved: dict[str, Any]) -> None:
        device = saved.pop("_on_device").device
        super().__setstate__(saved)  # type: ignore[no-untyped-call]
        self._stored = {name: tensor.cpu() for name, tensor in self._stored.items()}
        self._place(device, self.dtype)

    def _save_to_state_dict(
        self, destination: dict[str, Tensor], prefix: str, keep_vars: bool
    ) -> None:
        self._read_terms_back()
        for name, tensor in state.copies(self.problem, self._stored).items():
            destination[prefix + name] = tensor

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Tensor],
        prefix: str,
        local_metadata: dict[str, object],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # This runs the hooks. It loads nothing, since no buffer is persistent.
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, False, missing_keys, unexpected_keys, error_msgs
        )
        self._read_terms_back()
        views = state.checkpoint_views(self.problem, self._stored)
        wanted = {prefix + name: tensor for name, tensor in views.items()}
        given = {key: state_dict[key] for key in wanted if key in state_dict}
        missing_keys += [key for key in wanted if key not in given]
        others = (key.removeprefix(prefix) for key in state_dict if key.startswith(prefix))
        known = {*views, *self._modules, state.FORMAT}
        unexpected_keys += [prefix + k for k in others if known.isdisjoint((k, k.split(".")[0]))]
        with torch.inference_mode():  # the only mode that can write tensors made in either
            reasons = state.other_format(self.problem, prefix, state_dict)
            if reasons := reasons or state.load(wanted, given):
                error_msgs += reasons
            elif given:
                self._place(self.device, self.dtype, again=True)

    def extra_repr(self) -> str:
        p = self.problem
        shown = {"weights": p.weights, "acts": p.acts, "n": p.n, "k": p.k, "bias": bool(p.bias)}
        if p.op == "moe":
            shown.update(experts=p.groups, top_k=p.top_k)
        if self.ACTIVATES:
            shown.update(activation=p.resolved().activation)
        return ", ".join(f"{name}={value}" for name, value in shown.items())


def with_options(problem: Problem, options: Mapping[str, object]) -> Problem:
    return functions.with_options(problem, options, also_fixed=("x", "y"))  # which `dtype` sets


def _x_global_scale(scale: float, count: int) -> Tensor:
    if not 0 < scale < math.inf:
        raise InvalidArgumentError(f"x's global scale is {scale}, but must be positive")
    return torch.full((count,), float(scale), dtype=torch.float32)


def _quantize(weight: Tensor, format: str, block: int) -> Quantized[Tensor]:
    if not isinstance(weight, Tensor):
        raise InvalidArgumentError(f"the weight is a {type(weight).__name__}, not a tensor")
    with stream_of(weight.device):
        return functions.quantize(weight.detach().contiguous(), format, block=block)


class DenseLayer(QuantizedLayer):
    """One product."""

    OP = "gemm"

    @classmethod
    def from_quantized(
        cls: type[Dense],
        weight: Quantized[Tensor] | Tensor,
        bias: Tensor | None = None,
        *,
        scales: Tensor | None = None,
        global_scale: Tensor | float | None = None,
        x_global_scale: float | None = None,
        dtype: torch.dtype = torch.bfloat16,
        **options: Any,  # noqa: ANN401
    ) -> Dense:
        """The weight is a `Quantized`, torchao's MXTensor or NVFP4Tensor, or torch's float8 or
        float4 codes with their row-major `scales`.

        `options` are fields of `Problem`, such as `acts` and `max_m`.
        """
        problem, operands = functions.describe(
            "gemm",
            as_quantized(weight, scales, global_scale),
            bias=None if bias is None else bias.detach(),
            x_global_scale=None if x_global_scale is None else _x_global_scale(x_global_scale, 1),
        )
        return cls(with_options(problem, options), operands, dtype=dtype)

    @classmethod
    def from_float(
        cls: type[Dense],
        weight: Tensor,
        format: str = "mxfp4",
        *,
        bias: Tensor | None = None,
        block: int = 0,
        **options: Any,  # noqa: ANN401
    ) -> Dense:
        """Quantizes a weight [N, K]. The layer gets its device and its dtype."""
        quantized = _quantize(weight, format, block)
        return cls.from_quantized(quantized, bias, **{"dtype": weight.dtype, **options})

    @property
    def in_features(self) -> int:
        return self.problem.k

    @property
    def out_features(self) -> int:
        return self.problem.n

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype is not self._x_dtype:
            x = self._cast(x)
        if (watched := is_watched(x)) or x.requires_grad or self._needs_op():
            # Whatever moved the weights may still be writing them.
            return ops.gemm(x, *self.operands(), watched)
        return self._product(x)


class Linear(DenseLayer, nn.Linear):  # type: ignore[override]
    """Stands in for `nn.Linear`, and so has no activation. PEFT adapts only such subclasses."""

    _is_hf_initialized = True  # or transformers would draw new weights for it

    @property
    def weight(self) -> Weight:  # type: ignore[override]
        if not torch.compiler.is_compiling():
            self._read_terms_back()
        p = self.problem
        return Weight(str(p.weights), torch.Size((p.n, p.k)), self.dtype, self.device, self._stored)


class MoE(QuantizedLayer):
    """Stands in for the `experts` of a transformers model. Routing is the caller's."""

    OP = "moe"
    ACTIVATES = True

    @classmethod
    def from_float(
        cls,
        w13: Tensor,
        w2: Tensor,
        top_k: int,
        format: str = "mxfp4",
        *,
        bias: Tensor | None = None,
        w2_bias: Tensor | None = None,
        x_global_scales: tuple[float, float] | None = None,
        block: int = 0,
        **options: Any,  # noqa: ANN401
    ) -> "MoE":
        """Quantizes w13 [E, 2N, K] and w2 [E, K, N]. `options` are fields of `Problem`."""
        biases = {"bias": bias, "w2_bias": w2_bias}
        terms = {name: tensor.detach() for name, tensor in biases.items() if tensor is not None}
        for prefix, scale in zip(("", "w2_"), x_global_scales or (), strict=False):
            terms[prefix + "x_global_scale"] = _x_global_scale(scale, len(w13))
        first, second = _quantize(w13, format, block), _quantize(w2, format, block)
        problem, operands = functions.describe("moe", first, second, **terms)
        dtype = options.pop("dtype", w13.dtype)
        return cls(with_options(problem, {"top_k": top_k, **options}), operands, dtype=dtype)

    @property
    def num_experts(self) -> int:
        return self.problem.groups

    def forward(
        self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor, expert_map: Tensor | None = None
    ) -> Tensor:
        """x is [..., K], and the routing [..., top k]."""
        if x.dtype is not self._x_dtype:
            x = self._cast(x)
        ids, weights = ops.routing(topk_ids, topk_weights)
        wants_gradient = x.requires_grad or weights.requires_grad
        if (watched := is_watched(x)) or wants_gradient or self._needs_op():
            return ops.moe(x, *self.operands(), ids, weights, expert_map, watched)
        return self._product(x, topk_ids=ids, topk_weights=weights, expert_map=expert_map)
