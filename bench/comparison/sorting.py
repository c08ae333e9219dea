"""Lists an MoE call's pairs of token and choice by expert. Peers are given this for free."""

import torch
from torch import Tensor


def starts_of(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


class Sorted:
    """Pair number p is choice p % top_k of token p // top_k."""

    def __init__(self, ids: Tensor, experts: int) -> None:
        self.experts, self.pairs = ids.flatten().sort(stable=True)
        self.starts = torch.searchsorted(self.experts, torch.arange(experts + 1))
        self.places = self.pairs.argsort().view(ids.shape).int()  # of each pair in that order

    def in_tiles(self, tile: int) -> dict[str, Tensor]:
        """As vLLM lists them: each expert's pairs padded to whole tiles, by a pair past the end."""
        count, counts = len(self.pairs), self.starts.diff()
        first_tiles = starts_of((counts + tile - 1) // tile)
        most_tiles = count // tile + min(len(counts), count)
        padded = torch.full((most_tiles * tile,), count)
        padding_before = first_tiles * tile - self.starts
        padded[torch.arange(count) + padding_before[self.experts]] = self.pairs
        owners = torch.searchsorted(first_tiles, torch.arange(most_tiles), right=True) - 1
        return {
            "sorted_ids": padded.int(),
            "expert_ids": owners.clamp_(max=len(counts) - 1).int(),
            "num_tokens_padded": (first_tiles[-1:] * tile).int(),
        }
