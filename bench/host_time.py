"""The host's time in one eager call, beside that of torch's own linear layer."""

import time
from collections.abc import Callable

import mxjit.torch
import torch
from torch import Tensor, nn


def microseconds(call: Callable[[Tensor], object], x: Tensor, calls: int = 20) -> float:
    """Too few calls to fill the GPU's queue, so none of them waits."""
    call(x)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        call(x)
    return (time.perf_counter() - start) / calls * 1e6


@torch.no_grad()
def main() -> None:
    plain = nn.Linear(4096, 4096, bias=False, device="cuda", dtype=torch.bfloat16)
    layer = mxjit.torch.Linear.from_float(plain.weight, max_m=256)
    weight, held = plain.weight, layer.operands()
    w13, w2 = weight.view(8, 512, 4096), weight[:2048].view(8, 4096, 256)
    experts = mxjit.torch.MoE.from_float(w13, w2, 2, max_m=256)
    routing = {
        m: (torch.randint(8, (m, 2)).int().cuda(), torch.rand(m, 2).cuda()) for m in (1, 16, 256)
    }
    wide = {m: (ids.long(), weights) for m, (ids, weights) in routing.items()}
    both = experts.operands()
    calls: dict[str, Callable[[Tensor], object]] = {
        "`mxjit.torch.Linear`": layer,
        "`torch.ops.mxjit.gemm`": lambda x: torch.ops.mxjit.gemm(x, *held),
        "`mxjit.torch.MoE`": lambda x: experts(x, *routing[x.shape[0]]),
        "the same, with int64 ids": lambda x: experts(x, *wide[x.shape[0]]),
        "`torch.ops.mxjit.moe`": lambda x: torch.ops.mxjit.moe(x, *both, *routing[x.shape[0]]),
        "`nn.Linear`, bf16": plain,
        "`F.linear`, bf16": lambda x: nn.functional.linear(x, weight),
    }
    inputs = [weight.new_empty(m, 4096).normal_() for m in routing]
    print(torch.cuda.get_device_name())
    print("| µs for a call |", " | ".join(f"M = {len(x)}" for x in inputs), "|\n|" + "---|" * 4)
    # Rounds take every call in turn, so that a busy moment of the host spoils none of them alone.
    rounds = [
        [[microseconds(call, x) for x in inputs] for call in calls.values()] for _ in range(75)
    ]
    for name, medians in zip(calls, torch.tensor(rounds).median(0).values.tolist(), strict=True):
        print(f"| {name} |", " | ".join(f"{median:.1f}" for median in medians), "|")


if __name__ == "__main__":
    main()
