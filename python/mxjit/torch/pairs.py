"""A routing's pairs of a token and an expert, sorted by expert without waiting for the host."""

import torch
from torch import Tensor


class Pairs:
    """Each pair has a row. Those without an expert come last, and their rows may hold anything."""

    def __init__(self, topk_ids: Tensor, experts: int, expert_map: Tensor | None = None) -> None:
        ids = topk_ids.flatten().long()
        if expert_map is not None:
            places = len(expert_map)
            ids = torch.cat([expert_map, expert_map.new_full((1,), -1)])[_or_past(ids, places)]
        ids = _or_past(ids.long(), experts)
        self.top_k, self.has_expert = topk_ids.shape[-1], ids < experts
        in_order, self.order = ids.sort(stable=True)
        self.experts = in_order.clamp(max=experts - 1)
        every = torch.arange(experts, device=ids.device)
        self.ends = torch.searchsorted(in_order, every, right=True, out_int32=True)

    def of_tokens(self, x: Tensor) -> Tensor:
        """From [..., K] to rows."""
        return x.reshape(-1, x.shape[-1])[self.order // self.top_k]

    def of_experts(self, terms: Tensor) -> Tensor:
        """From [E, R] to rows."""
        return terms[self.experts]

    def sorted(self, numbers: Tensor) -> Tensor:
        """From [..., top k] to rows of one number."""
        return numbers.reshape(-1, 1)[self.order]

    def unsorted(self, rows: Tensor) -> Tensor:
        """From rows to [tokens, top k, K], with zeros for the pairs that have no expert."""
        rows = torch.empty_like(rows).index_copy_(0, self.order, rows)
        return rows.masked_fill_(~self.has_expert[:, None], 0).view(-1, self.top_k, rows.shape[-1])

    def multiply(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each row by its expert's matrix, in bf16."""
        return torch._grouped_mm(rows, matrices, self.ends)


def _or_past(indices: Tensor, count: int) -> Tensor:
    return indices.where((indices >= 0) & (indices < count), count)
