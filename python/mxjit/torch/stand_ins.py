"""Makes the layer that stands in for a float module, once a probe shows that it can."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import UnsupportedError
from ..problem import Problem
from . import originals
from .activation import expression_of
from .modules import Linear, MoE, QuantizedLayer, with_options
from .rows import Rows


class NormedMoE(MoE):
    """Experts with a norm after each, which comes before the router's weights and the sum."""

    normalize: Callable[[nn.Module, Tensor, Tensor], Tensor]

    def forward(
        self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor, expert_map: Tensor | None = None
    ) -> Tensor:
        ids, top_k = topk_ids.reshape(-1, 1), topk_ids.shape[-1]
        pairs = x.reshape(-1, x.shape[-1]).repeat_interleave(top_k, 0)
        y = super().forward(pairs, ids, torch.ones_like(ids, dtype=torch.float32), expert_map)
        known = ids.clamp(0, (self.num_experts if expert_map is None else len(expert_map)) - 1)
        y = self.normalize(self, y, known[:, 0]).float() * topk_weights.reshape(-1, 1)
        y = torch.where(known == ids, y, 0).view(-1, top_k, x.shape[-1])
        return y.sum(1).to(x.dtype).view(x.shape)


class RoutedRowsMoE(MoE):
    """Llama 4's experts. In their x [E * T, K], a token's row is zero unless routed there."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        rows = x.reshape(self.num_experts, -1, x.shape[-1])
        ids = torch.arange(self.num_experts, device=x.device)[:, None]
        ids = torch.where(rows.any(-1), ids, -1).view(-1, 1)
        return super().forward(rows.flatten(0, 1), ids, torch.ones_like(ids, dtype=torch.float32))


@dataclasses.dataclass(frozen=True)
class StandIn:
    """What a module's replacement is, apart from its weights."""

    kind: type[QuantizedLayer]
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    rows_per_token: int = 1

    @staticmethod
    def of(module: nn.Module, parent: nn.Module) -> "StandIn":
        """Raises UnsupportedError with the reason if nothing of ours computes its function."""
        _check_plain(module)
        try:
            with torch.no_grad(), torch.device("cpu"), torch.autocast("cpu", enabled=False):
                if not originals.is_experts(module):
                    _probe_linear(module)
                    return StandIn(Linear)
                stand_in = _describe_experts(module, parent)
                _probe_experts(module, stand_in)
                return stand_in
        except UnsupportedError:
            raise
        except Exception as error:  # from the module's own code, on weights that it did not expect
            raise UnsupportedError(f"{type(module).__name__} failed on a probe: {error}") from None

    def make(
        self,
        module: nn.Module,
        matrices: Sequence[Rows],
        device: torch.device,
        options: Mapping[str, Any],
        share_x_scale: bool = False,
    ) -> QuantizedLayer:
        """The layer with these weights, and the module's biases, children and hooks."""
        first, experts = matrices[0], len(matrices) == 2
        biases = [getattr(module, name) for name in originals.bias_names(module)]
        problem = dataclasses.replace(
            first.scheme,
            op=self.kind.OP,  # type: ignore[arg-type]
            n=matrices[1].shape[-1] if experts else first.shape[0],
            k=first.shape[-1],
            groups=first.shape[0] if experts else 0,
            bias="f32" if biases else None,
            **self.fields,
        )
        problem = dataclasses.replace(problem, global_scale=_global_scale_kind(problem, matrices))
        counts = {m: self.rows_per_token * options[m] for m in ("min_m", "max_m") if m in options}
        problem = with_options(problem, {**options, **counts})
        operands = _operands(problem, matrices, share_x_scale)
        operands.update(zip(("bias", "w2_bias"), biases, strict=False))
        layer = self.kind(problem, operands, device, originals.weights_of(module)[0].dtype)
        _take_children(module, layer)
        _take_hooks(module, layer)
        return layer


def _take_children(module: Any, layer: QuantizedLayer) -> None:  # noqa: ANN401
    layer.training = module.training
    layer._modules.update(module._modules)
    if isinstance(layer, NormedMoE):
        layer.normalize = type(module)._apply_post_expert_norm


def _take_hooks(module: nn.Module, layer: QuantizedLayer) -> None:
    """In the same dicts, so that their handles still remove them."""
    vars(layer).update({name: vars(module)[name] for name in _CALL_HOOKS})
    if hasattr(module, "_hf_hook"):
        from accelerate.hooks import add_hook_to_module

        add_hook_to_module(layer, module._hf_hook)


_HOOKS = [name for name in vars(nn.Module()) if "hook" in name]
_CALL_HOOKS = [name for name in _HOOKS if "state_dict" not in name]


def _check_plain(module: nn.Module) -> None:
    """Refuses what a probe could miss, such as an adapter whose weights are still zero."""
    ours = {*originals.weight_names(module), *originals.bias_names(module)}
    own = {**module._parameters, **module._buffers}
    forward = vars(module).get("_old_forward" if hasattr(module, "_hf_hook") else "forward")
    if not ours <= own.keys():
        raise UnsupportedError("a hook computes its weight")
    if others := [type(own[name]) for name in ours if type(own[name]) is not nn.Parameter]:
        raise UnsupportedError(f"its weight is a {others[0].__name__}")
    if getattr(getattr(module, "_hf_hook", None), "offload", False):
        raise UnsupportedError("it is offloaded")
    if forward and getattr(forward, "__func__", None) is not type(module).forward:
        raise UnsupportedError("its forward is patched")
    if any(vars(module)[name] for name in _HOOKS if name not in _CALL_HOOKS):
        raise UnsupportedError("it has hooks on its state dict")
    if extras := [name for name, t in own.items() if t is not None and name not in ours]:
        raise UnsupportedError(f"it also holds `{extras[0]}`")
    is_subclass = isinstance(module, nn.Linear) and type(module) is not nn.Linear
    if is_subclass and (module._modules or type(module).forward is nn.Linear.forward):
        raise UnsupportedError(f"{type(module).__name__} is more than a linear layer")


def _describe_experts(experts: nn.Module, parent: nn.Module) -> StandIn:
    w13, w2 = originals.weights_of(experts)
    if {len(w13), getattr(experts, "num_experts", len(w2))} != {len(w2)}:
        raise UnsupportedError("some of its experts have no weights")
    gate = originals.gate_of(experts)
    names = ["gate"] if gate == "none" else ["gate", "up"]
    activation = expression_of(lambda sums: originals.activate(experts, sums), names)
    fields = {"gate": gate, "activation": activation, "top_k": 1}
    if originals.takes_routed_rows(experts):
        return StandIn(RoutedRowsMoE, fields, len(w13))
    top_k = originals.top_k_of(experts, parent)
    if getattr(experts, "has_post_expert_norm", False):
        return StandIn(NormedMoE, fields, top_k)
    return StandIn(MoE, {**fields, "top_k": top_k})


# ---- Probes ----
# A twin of the module runs with few rows of weights, so a probe is quick at any size, and works
# on a module whose own weights are yet to be loaded.

_MAGNITUDES = (1 / 16, 1, 4, 16, 64, 256)  # of a token's sums, to reach any clamp


def _twin(module: nn.Module, **tensors: Tensor) -> Any:  # noqa: ANN401
    twin: Any = copy.copy(module)
    twin._parameters = {**module._parameters, **tensors}
    if hasattr(module, "config"):
        twin.config = copy.copy(twin.config)
        twin.config._experts_implementation_internal = "eager"
    return twin


def _small_numbers(*shape: int) -> Tensor:
    """Multiples of 1/2 up to 2, which MXFP8 holds exactly. Torch's own generator is left alone."""
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randint(-4, 5, shape, generator=generator, dtype=torch.float32) / 2


def _tokens(k: int) -> Tensor:
    return _small_numbers(len(_MAGNITUDES), k) * torch.tensor(_MAGNITUDES)[:, None]


def _compare(module: nn.Module, ours: Tensor, theirs: object, tolerance: float) -> None:
    if not (
        isinstance(theirs, Tensor)
        and (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype)
        and ((theirs - ours).norm(dim=-1) <= tolerance * ours.norm(dim=-1)).all()
    ):
        raise UnsupportedError(f"on a probe, {type(module).__name__} computes something else")


def _probe_linear(module: nn.Module) -> None:
    (own,), rows = originals.weights_of(module), 8
    k = own.shape[1]
    for dtype, tolerance in ((torch.float32, 1e-5), (own.dtype, 0.02)):
        x = (_tokens(k) / 16).view(2, -1, k).to(dtype)
        weight = _small_numbers(rows, k).to(dtype)
        bias = dict.fromkeys(originals.bias_names(module), _small_numbers(rows).to(dtype))
        twin = _twin(module, weight=originals.oriented(module, weight), **bias)
        twin.nf = twin.out_features = rows
        expected = nn.functional.linear(x, weight, bias.get("bias"))
        _compare(module, expected, type(module).forward(twin, x), tolerance)


def _probe_experts(experts: nn.Module, stand_in: StandIn) -> None:
    count, k, _ = originals.weights_of(experts)[1].shape
    count = 3 if stand_in.kind is RoutedRowsMoE else count
    n, rows = 32, 32 if stand_in.fields["gate"] == "none" else 64
    w13, w2 = (  # each expert is the one before it, moved by an element
        (_small_numbers(a * b + count) / 2 ** (b.bit_length() // 2)).as_strided(
            (count, a, b), (1, b, 1)
        )
        for a, b in ((rows, k), (k, n))
    )
    biases = [_small_numbers(count, width) for width in (rows, k)]
    weights = (originals.oriented(experts, w) for w in (w13, w2))
    tensors = dict(zip(originals.weight_names(experts), weights, strict=True))
    tensors.update(zip(originals.bias_names(experts), biases, strict=False))
    twin = _twin(experts, **tensors)
    twin._modules = {name: copy.deepcopy(m).cpu().float() for name, m in experts.named_children()}

    live = torch.tensor([0, count // 2, count - 1]).unique()
    terms = dict(zip(("bias", "w2_bias"), biases, strict=True)) if len(tensors) > 2 else {}
    options: dict[str, Any] = {name: term[live] for name, term in terms.items()}
    options.update(stand_in.fields, top_k=2 if stand_in.kind is MoE else 1, block=16, max_m=32)
    assert issubclass(stand_in.kind, MoE)
    ours = stand_in.kind.from_float(w13[live], w2[live], format="mxfp8_e4m3", **options)
    _take_children(twin, ours)

    x = _tokens(k)
    if stand_in.kind is RoutedRowsMoE:
        x = torch.cat([x, 0 * x, -x])
        _compare(experts, ours(x), type(twin).forward(twin, x), 0.01)
        return
    expert_map = torch.full((count,), -1, dtype=torch.int32)
    expert_map[live] = torch.arange(len(live), dtype=torch.int32)
    ids = live[(torch.arange(len(x))[:, None] + torch.arange(2)) % len(live)]
    routing = torch.tensor([0.75, 0.5]).repeat(len(x), 1)
    theirs = type(twin).forward(twin, x, ids, routing)
    _compare(experts, ours(x, ids, routing, expert_map), theirs, 0.01)


# ---- Operands ----


def _is_uniform(scales: Tensor) -> bool:
    return bool((scales == scales[..., :1]).all())


def _by_half(problem: Problem, by_row: Tensor) -> Tensor:
    """[E, 2, N]: the gate's rows, and then up's."""
    alternates, count = problem.gate == "interleaved", len(by_row)
    return by_row.reshape(count, -1, 2).mT if alternates else by_row.reshape(count, 2, -1)


def _global_scale_kind(problem: Problem, matrices: Sequence[Rows]) -> str | None:
    """The kind that the weights came with, so that packs made for them serve, or else a finer."""
    if "global_scale" not in matrices[0].parts:
        return None
    first, *second = (rows.parts["global_scale"] for rows in matrices)
    source = matrices[0].problem
    if source.global_scale == "column" and not second:
        return "column"
    gated = bool(second) and problem.gate != "none"
    stored_apart = source.op != "moe" and source.global_scale is not None
    in_one = not gated or not (stored_apart or source.global_scale == "half")
    if in_one and all(map(_is_uniform, (first, *second))):
        return "tensor"
    in_halves = gated and all(map(_is_uniform, (_by_half(problem, first), *second)))
    return "half" if in_halves else "column"


def _operands(problem: Problem, matrices: Sequence[Rows], share_x_scale: bool) -> dict[str, Tensor]:
    operands = {}
    wanted = problem.operands()
    for prefix, rows in zip(("", "w2_"), matrices, strict=False):
        for name, part in rows.parts.items():
            if name == "bias" or prefix + name not in wanted:
                continue
            if name == "x_global_scale" and not (share_x_scale or _is_uniform(part)):
                raise UnsupportedError(
                    "its matrices round x with unequal global scales; "
                    "pass weight_only or share_x_scale"
                )
            if name == "global_scale" and (problem.global_scale, prefix) == ("half", ""):
                part = _by_half(problem, part)
            shape = wanted[prefix + name][1]
            operands[prefix + name] = part if part.shape == shape else part.amax(-1).view(shape)
    return operands
