"""cuBLAS through PyTorch, on weights that have no block scales."""

from collections.abc import Iterator

import torch
from torch import Tensor

from comparison.cells import Cell
from comparison.operands import Call, Matrix, Variant


def load(layer: Cell, matrices: list[Matrix]) -> Iterator[Variant]:
    one = torch.ones(())

    def launch(w: Tensor, call: Call) -> None:
        if w.itemsize == 1:
            torch._scaled_mm(call.x, w.mT, one, one, out_dtype=call.y.dtype, out=call.y)
        else:
            torch.matmul(call.x, w.mT, out=call.y)

    yield Variant("", matrices[0].codes.squeeze(0), launch)
