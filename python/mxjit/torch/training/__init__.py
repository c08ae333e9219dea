"""Layers that train in a block-scaled format. docs/training.md has the recipe."""

from .linear import LayerNormLinear, Linear, constant_weights
from .moe import MoE
from .recipe import Recipe

__all__ = ["LayerNormLinear", "Linear", "MoE", "Recipe", "constant_weights"]
