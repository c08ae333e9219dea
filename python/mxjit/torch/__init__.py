"""mxjit in PyTorch. Training layers are in `.training`, and those for many GPUs in `.parallel`."""

from . import ops, parallel, training
from .fused import FusedLinear
from .models import SKIPPED, load_model, problems, quantize_model
from .modules import Linear, MoE

__all__ = [
    "SKIPPED",
    "FusedLinear",
    "Linear",
    "MoE",
    "load_model",
    "ops",
    "parallel",
    "problems",
    "quantize_model",
    "training",
]
