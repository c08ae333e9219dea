"""What quantizing or loading did to each layer of a model."""

import collections
import dataclasses
import logging
import re
import warnings

from torch import nn

from . import originals
from .modules import QuantizedLayer

SKIPPED_BY_CALLER, IN_FLOATS = "it matches `skip`", "it is in floats"
FOLDED = "its run-time transform had to be folded into its weights"


@dataclasses.dataclass(frozen=True)
class Summary:
    replaced: dict[str, str]
    """The scheme of each of our layers, by its name in the model."""
    left: dict[str, str]
    """Why each other linear layer, or module of experts, is not one of ours."""

    def __str__(self) -> str:
        lines = [f"mxjit runs {len(self.replaced)} layers, and leaves {len(self.left)} to torch"]
        for verb, layers in (("runs", self.replaced), ("leaves", self.left)):
            alike = collections.defaultdict(list)
            for name, text in layers.items():
                alike[text].append(re.sub(r"\b\d+\b", "*", name))
            for text, names in alike.items():
                lines.append(f"  {verb} {len(names)} ({text}): {', '.join(dict.fromkeys(names))}")
        return "\n".join(lines)


def note(module: nn.Module, text: str) -> None:
    vars(module)["_mxjit_note"] = text


def holds_experts(module: nn.Module) -> bool:
    """In any layout, known to us or not."""
    matrices = any(p.dim() > 1 for p in module.parameters(recurse=False))
    named = re.search("Expert(s|GLU)$", type(module).__name__)
    return originals.is_experts(module) or bool(named and matrices)


def summary(model: nn.Module) -> Summary:
    """Says which layers mxjit runs, in which scheme, and why it leaves the others."""
    replaced, left = {}, {}
    for name, module in model.named_modules():
        noted = vars(module).get("_mxjit_note")
        if isinstance(module, QuantizedLayer):
            p = module.problem
            x = f"{p.acts} activations" if p.acts else noted or "weight-only"
            replaced[name] = f"{p.weights}, {x}"
        elif noted or originals.weight_names(module) or holds_experts(module):
            left[name] = noted or IN_FLOATS
    return Summary(replaced, left)


def report(model: nn.Module) -> None:
    """Logs the summary. It is a warning if a layer was left against what the caller asked."""
    found = summary(model)
    if set(found.left.values()) - {SKIPPED_BY_CALLER, IN_FLOATS}:
        warnings.warn(str(found), stacklevel=3)
    else:
        logging.getLogger("mxjit").info("%s", found)
