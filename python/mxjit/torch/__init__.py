"""mxjit in PyTorch. Training layers are in `.training`, and those for many GPUs in `.parallel`."""

from typing import TYPE_CHECKING

from . import gradients, ops, parallel, training  # noqa: F401 (it registers itself with the ops)
from .fused import FusedLinear
from .models import load_model, problems, quantize_model
from .modules import Linear, MoE
from .outcome import Summary, summary
from .quantizing import SKIPPED

if TYPE_CHECKING:
    from .pretrained.quantizer import MxjitConfig as MxjitConfig

__all__ = [
    "SKIPPED",
    "FusedLinear",
    "Linear",
    "MoE",
    "Summary",
    "load_model",
    "ops",
    "parallel",
    "problems",
    "quantize_model",
    "summary",
    "training",
]


def __getattr__(name: str) -> object:
    """transformers is optional, and slow to import."""
    if name != "MxjitConfig":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .pretrained.quantizer import MxjitConfig

    return MxjitConfig
