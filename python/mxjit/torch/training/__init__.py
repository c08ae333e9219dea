"""Layers that train in a block-scaled format. docs/training.md has the recipe."""

from .layer import constant_weights
from .linear import LayerNormLinear, Linear
from .moe import MoE
from .recipe import Recipe

__all__ = ["LayerNormLinear", "Linear", "MoE", "Recipe", "constant_weights"]
