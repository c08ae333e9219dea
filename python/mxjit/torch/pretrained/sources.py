"""Which stored tensors make each parameter of a model, by transformers' own conversions."""

import copy
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, dot_natural_key, rename_source_key

from ...errors import BadFileError
from .. import originals

# Quantizing tools store each expert apart, also in families whose own checkpoints are stacks.
_EXPERT = re.compile(r"(?P<experts>.+)\.(?P<index>\d+)\.(?P<leaf>\w+)\.(?P<kind>weight|bias)")
_ROLES = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


@dataclasses.dataclass(eq=False)
class Source:
    """Stored tensors, and the parameters that they make together."""

    targets: list[str]
    converter: Any = None
    apart: bool = False
    """They are single experts' tensors, for which transformers has no converter."""
    names: dict[str, str] = dataclasses.field(default_factory=dict)
    """Each with the converter's pattern that it matched."""

    @property
    def is_renaming(self) -> bool:
        return not (self.converter or self.apart)

    def convert(self, model: Any, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:  # noqa: ANN401
        """The targets' values, from a tensor for each name."""
        first = self.targets[0]
        if self.apart:
            return {first: _stack(model.get_submodule(first.rpartition(".")[0]), first, tensors)}
        if not self.converter:
            return {first: next(iter(tensors.values()))}
        converter = copy.deepcopy(self.converter)
        for name, pattern in self.names.items():
            converter.add_tensor(first, name, pattern, lambda name=name: tensors[name])
        made = converter.convert(first, model=model, config=model.config)
        made = made[0] if isinstance(made, tuple) else made  # transformers 5.0 adds its errors
        return {
            name: value[0] if isinstance(value, list) else value for name, value in made.items()
        }


def _stack(experts: nn.Module, target: str, tensors: Mapping[str, Tensor]) -> Tensor:
    found: dict[str, dict[int, Tensor]] = {}
    for name, tensor in tensors.items():
        _, index, leaf, _ = name.rsplit(".", 3)
        found.setdefault(_ROLES.get(leaf, leaf), {})[int(index)] = tensor
    count = len(originals.weights_of(experts)[0])
    if any(each.keys() != set(range(count)) for each in found.values()):
        raise BadFileError(f"the tensors of {target} are not those of {count} experts")
    stacks = [torch.stack([each[e] for e in range(count)]) for _, each in sorted(found.items())]
    alternates = originals.gate_of(experts) == "interleaved"
    stack = torch.stack(stacks, 2 if alternates else 1).flatten(1, 2)
    return stack if target.endswith("_bias") else originals.oriented(experts, stack)


class Sources:
    def __init__(self, model: Any) -> None:  # noqa: ANN401
        self._model, self._state = model, model.state_dict()
        self._all = get_model_conversion_mapping(model)
        self._converters = [c for c in self._all if isinstance(c, WeightConverter)]
        self._renamings = [c for c in self._all if not isinstance(c, WeightConverter)]
        self._by_pattern = {p: c for c in self._converters for p in c.source_patterns}

    def target_of(self, name: str) -> tuple[str | None, str | None]:
        """Its parameter, if the model has one, and the converter's pattern that it matches."""
        key, pattern = rename_source_key(
            name, self._renamings, self._converters, self._model.base_model_prefix, self._state
        )
        if key not in self._state and name in self._state:
            return name, None
        return (key, pattern) if key in self._state else (None, None)

    def _target_of_expert(self, name: str) -> str | None:
        found = _EXPERT.fullmatch(name)
        if not found:
            return None
        role = _ROLES.get(found["leaf"], found["leaf"])
        leaves = ["gate_up_proj", role] if role in ("gate_proj", "up_proj") else [role]
        end = "_bias" * (found["kind"] == "bias")
        # The family's own names, for a stack or for an expert, lead to the module.
        own = (f"{found['experts']}.{leaf}" for leaf in ("down_proj", "0.w2.weight"))
        stems = [key.rpartition(".")[0] for each in own if (key := self.target_of(each)[0])]
        keys = (f"{stem}.{leaf}{end}" for stem in stems for leaf in leaves)
        owner = self._model.get_submodule
        known = (key for key in keys if key in self._state)
        return next((k for k in known if originals.is_experts(owner(k.rpartition(".")[0]))), None)

    def group(self, names: Iterable[str]) -> list[Source]:
        """Names that feed nothing are left out, as are those of a layer for multi-token drafts."""
        sources: dict[str, Source] = {}
        for name in sorted(names, key=dot_natural_key):
            key, pattern = self.target_of(name)
            if key and pattern:
                converter = self._by_pattern[pattern]
                ends = converter.target_patterns
                source = Source([key.replace(ends[0], end) for end in ends], converter)
            elif key:
                source = Source([key])
            elif key := self._target_of_expert(name):
                source = Source([key], apart=True)
            else:
                continue
            sources.setdefault(key, source).names[name] = pattern or name
        return [*sources.values()]

    def used(self) -> list[Any]:
        """The conversions that saving must undo."""
        return [c for c in self._all if not hasattr(c, "was_used") or c.was_used()]
