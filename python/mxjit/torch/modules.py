"""Quantized layers for inference."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from .. import functions
from ..checkpoint import Checkpoint
from ..errors import InvalidArgumentError
from ..functions import Quantized
from ..problem import MATRICES, Problem
from . import ops, state
from .tensors import DTYPES, from_stored, name_of, stream_of

_is_tracing, _dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack

Self = TypeVar("Self", bound="QuantizedLayer")


class QuantizedLayer(nn.Module):
    """Holds a problem's operands twice: in `stored` as checkpoints do, always on the CPU, and on
    its device as kernels read them. Moving it or changing its dtype repacks.

    A float32 layer rounds x to bfloat16, and gives float32.
    """

    OP: ClassVar[str]
    packed: Tensor

    def __init__(
        self,
        problem: Problem,
        operands: Mapping[str, Tensor],
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        super().__init__()
        if problem.op != self.OP or problem.accumulate:
            raise InvalidArgumentError(f"{type(self).__name__} cannot run {problem.to_json()}")
        self.problem = dataclasses.replace(problem, bias=problem.bias and "f32")
        self.stored = {
            name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in operands.items()
        }
        for name in MATRICES:
            if name in self.stored and self.stored[name].element_size() == 1:
                self.stored[name] = self.stored[name].view(torch.uint8)
        if self.stored.keys() != self.problem.operands().keys():
            raise InvalidArgumentError(
                f"the layer needs {[*self.problem.operands()]}, and was given {[*self.stored]}"
            )
        self.register_buffer("bias", None)
        self._place(torch.device(device or operands["codes"].device), dtype)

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
        problem = dataclasses.replace(checkpoint.problem(layer), **options)
        operands = {name: from_stored(stored) for name, stored in checkpoint.read(layer).items()}
        return cls(problem, operands, device, dtype)

    @property
    def device(self) -> torch.device:
        return self.packed.device

    def _place(self, device: torch.device, dtype: torch.dtype, again: bool = False) -> None:
        """With `again`, the tensors stay where they are, so that graphs go on working."""
        x = "bf16" if dtype == torch.float32 else name_of(dtype)
        problem = dataclasses.replace(self.problem, x=x, y=name_of(dtype))
        matrices = {name: t.to(device) for name, t in self.stored.items() if name in MATRICES}
        terms = [self.stored[name].to(device, torch.float32, copy=True) for name in problem.terms()]
        if again:
            terms = [old.copy_(new) for old, new in zip(self._terms(), terms, strict=True)]
        packed, layout = ops.repack(problem, matrices, self.packed if again else None)
        if packed.is_cuda:  # from here on the weights are constant
            torch.cuda.current_stream(packed.device).synchronize()
        self.problem, self.dtype, self._layout = problem, dtype, layout
        self._json, self._term_names, self._x_dtype = problem.to_json(), problem.terms(), DTYPES[x]
        for name, tensor in zip(("packed", *self._term_names), (packed, *terms), strict=True):
            self.register_buffer(name, tensor, persistent=False)
        self._layer, self._product = ops.bind(*self.operands(), constant_weights=True)
        self._bound = packed, terms  # which those two refer to by address

    def _cast(self, x: Tensor) -> Tensor:
        may = self.dtype is torch.float32 or torch.is_autocast_enabled(x.device.type)
        return x.to(self._x_dtype) if may else x

    def _terms(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._term_names]

    def operands(self) -> tuple[str, Tensor, int, list[Tensor]]:
        """What its custom op takes after x."""
        return self._json, self.packed, self._layout, self._terms()

    def _apply(self: Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        moved = fn(torch.empty(0, dtype=self.dtype, device=self.device))
        if (moved.device, moved.dtype) != (self.device, self.dtype):
            self._place(moved.device, moved.dtype)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Without what lives on the device."""
        dropped = {**dict.fromkeys(("_layer", "_product", "_bound")), "_buffers": {"bias": None}}
        return {**super().__getstate__(), **dropped, "_device": self.device}  # type: ignore[no-untyped-call]

    def __setstate__(self, saved: dict[str, Any]) -> None:
        device = saved.pop("_device")
        super().__setstate__(saved)  # type: ignore[no-untyped-call]
        self.stored = {name: tensor.cpu() for name, tensor in self.stored.items()}
        self._place(device, self.dtype)

    def _save_to_state_dict(
        self, destination: dict[str, Tensor], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in state.checkpoint_views(self.problem, self.stored).items():
            shares_memory = self.problem.op == "moe"  # which safetensors would refuse
            destination[prefix + name] = tensor.clone() if shares_memory else tensor

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Tensor],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        views = state.checkpoint_views(self.problem, self.stored)
        wanted = {prefix + name: tensor for name, tensor in views.items()}
        given = {key: state_dict[key] for key in wanted if key in state_dict}
        missing_keys += [key for key in wanted if key not in given]
        unexpected_keys += [k for k in state_dict if k.startswith(prefix) and k not in wanted]
        if reasons := state.load(wanted, given):
            error_msgs += reasons
        elif given:
            self._place(self.device, self.dtype, again=True)

    def extra_repr(self) -> str:
        p = self.problem
        shown = {"weights": p.weights, "acts": p.acts, "n": p.n, "k": p.k, "bias": bool(p.bias)}
        if p.op == "moe":
            shown.update(experts=p.groups, top_k=p.top_k, activation=p.resolved().activation)
        return ", ".join(f"{name}={value}" for name, value in shown.items())


def _needs_op(x: Tensor) -> bool:
    """The dispatcher takes as long as a launch, so calls that nothing watches go around it."""
    return is_compiling() or type(x) is not Tensor or _is_tracing() or _dispatch_modes() > 0


def _without_gradient(y: Tensor, *inputs: Tensor) -> Tensor:
    if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
        y = ops.WithoutGradient.apply(y, *inputs)  # type: ignore[no-untyped-call]
    return y


def _quantize(weight: Tensor, format: str, block: int) -> Quantized[Tensor]:
    if not isinstance(weight, Tensor):
        raise InvalidArgumentError(f"the weight is a {type(weight).__name__}, not a tensor")
    with stream_of(weight.device):
        return functions.quantize(weight.detach().contiguous(), format, block=block)


class Linear(QuantizedLayer):
    """Stands in for `nn.Linear`, for inference."""

    OP = "gemm"

    @classmethod
    def from_quantized(
        cls,
        weight: Quantized[Tensor],
        bias: Tensor | None = None,
        *,
        x_global_scale: float | None = None,
        dtype: torch.dtype = torch.bfloat16,
        **options: Any,  # noqa: ANN401
    ) -> "Linear":
        """`options` are fields of `Problem`, such as `acts` and `max_m`."""
        problem, operands = functions.describe(
            "gemm",
            weight,
            bias=None if bias is None else bias.detach(),
            x_global_scale=None if x_global_scale is None else torch.tensor([x_global_scale]),
        )
        return cls(dataclasses.replace(problem, **options), operands, dtype=dtype)

    @classmethod
    def from_float(
        cls,
        weight: Tensor,
        format: str = "mxfp4",
        *,
        bias: Tensor | None = None,
        block: int = 0,
        **options: Any,  # noqa: ANN401
    ) -> "Linear":
        """Quantizes a weight [N, K]. The layer gets its device and its dtype."""
        quantized = _quantize(weight, format, block)
        return cls.from_quantized(quantized, bias, **{"dtype": weight.dtype, **options})

    @property
    def weight(self) -> Quantized[Tensor]:
        """On the CPU."""
        parts = self.stored["codes"], self.stored["scales"], self.stored.get("global_scale")
        return Quantized(str(self.problem.weights), *parts)

    @property
    def in_features(self) -> int:
        return self.problem.k

    @property
    def out_features(self) -> int:
        return self.problem.n

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype is not self._x_dtype:
            x = self._cast(x)
        if _needs_op(x) or not self._product:
            y = ops.gemm(x.detach(), *self.operands(), True)
        else:
            y = self._product(x)
        return _without_gradient(y, x) if x.requires_grad else y


class MoE(QuantizedLayer):
    """Stands in for the `experts` of a transformers model. Routing is the caller's."""

    OP = "moe"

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
            terms[prefix + "x_global_scale"] = torch.full((len(w13),), scale)
        first, second = _quantize(w13, format, block), _quantize(w2, format, block)
        problem, operands = functions.describe("moe", first, second, **terms)
        dtype = options.pop("dtype", w13.dtype)
        return cls(dataclasses.replace(problem, top_k=top_k, **options), operands, dtype=dtype)

    def forward(
        self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor, expert_map: Tensor | None = None
    ) -> Tensor:
        """x is [..., K], and the routing [..., top k]."""
        rows = self._cast(x).flatten(end_dim=-2)
        ids, weights = topk_ids.flatten(end_dim=-2).int(), topk_weights.flatten(end_dim=-2).float()
        if _needs_op(x):
            y = ops.moe(rows.detach(), *self.operands(), ids, weights.detach(), expert_map, True)
        else:
            y = ops.launch_moe(self._layer, rows, ids, weights, expert_map)
        return _without_gradient(y.view(x.shape), x, weights)
