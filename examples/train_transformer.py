"""Trains a small transformer on the bytes of a text, in bf16 and in MXFP4, and plots the losses.

python examples/train_transformer.py /usr/share/dictd/devil.dict.dz --plot losses.svg
"""

import argparse
import dataclasses
import gzip
from pathlib import Path

import torch
from mxjit.torch.training import LayerNormLinear, Linear, MoE, Recipe
from torch import Tensor, nn

RECIPES = {
    "bf16": None,
    "MXFP4": Recipe(),
    "MXFP4, Hadamard, stochastic": Recipe(hadamard=True, stochastic=True),
}
WIDTH, HEADS, LAYERS, WINDOW, BATCH, TOP_K = 256, 4, 4, 128, 32, 2


def projection(inputs: int, outputs: int, recipe: Recipe | None, normalize: bool) -> nn.Module:
    if recipe:
        return (LayerNormLinear if normalize else Linear)(inputs, outputs, recipe=recipe)
    linear = nn.Linear(inputs, outputs)
    return nn.Sequential(nn.LayerNorm(inputs), linear) if normalize else linear


class Mixture(nn.Module):
    """Without a recipe, torch runs every token through every expert, and most get no weight."""

    def __init__(self, recipe: Recipe | None, experts: int) -> None:
        super().__init__()
        self.norm, self.router = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, experts)
        self.experts = MoE(experts, WIDTH, WIDTH, recipe=recipe or Recipe())
        self.is_quantized = recipe is not None

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        chances = self.router(x).softmax(-1)
        weights, ids = chances.topk(TOP_K)
        if self.is_quantized:
            y: Tensor = self.experts(x, ids, weights)
            return y
        gate, up = torch.einsum("btk,enk->bten", x, self.experts.w13).chunk(2, -1)
        shares = torch.zeros_like(chances).scatter(-1, ids, weights)
        h = nn.functional.silu(gate) * up * shares[..., None]
        return torch.einsum("bten,ekn->btk", h, self.experts.w2)


class Block(nn.Module):
    def __init__(self, recipe: Recipe | None, experts: int) -> None:
        super().__init__()
        self.qkv = projection(WIDTH, 3 * WIDTH, recipe, normalize=True)
        self.out = projection(WIDTH, WIDTH, recipe, normalize=False)
        self.mlp = (
            Mixture(recipe, experts)
            if experts
            else nn.Sequential(
                projection(WIDTH, 4 * WIDTH, recipe, normalize=True),
                nn.GELU(),
                projection(4 * WIDTH, WIDTH, recipe, normalize=False),
            )
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        y: Tensor = x + self.mlp(x)
        return y


class Transformer(nn.Module):
    def __init__(self, recipe: Recipe | None, experts: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.randn(WINDOW, WIDTH))
        self.blocks = nn.Sequential(*(Block(recipe, experts) for _ in range(LAYERS)))
        self.output = projection(WIDTH, 256, None, normalize=True)

    def forward(self, windows: Tensor) -> Tensor:
        """The loss of predicting each byte but the first."""
        with torch.autocast(windows.device.type, torch.bfloat16, cache_enabled=False):
            logits = self.output(self.blocks(self.embedding(windows[:, :-1]) + self.positions))
        return nn.functional.cross_entropy(logits.float().flatten(0, 1), windows[:, 1:].flatten())


def train(
    recipe: Recipe | None, experts: int, batches: Tensor, held_out: Tensor
) -> tuple[Tensor, float]:
    """Every recipe starts from the same weights, and sees the same batches."""
    torch.manual_seed(0)
    model = Transformer(recipe, experts).to(batches.device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True, capturable=batches.is_cuda)
    batch, loss = batches[0].clone(), batches.new_zeros((), dtype=torch.float32)

    def step() -> None:
        optimizer.zero_grad()
        found = model(batch)
        found.backward()
        optimizer.step()
        loss.copy_(found.detach())

    losses = loss.new_empty(len(batches))
    graph = torch.cuda.CUDAGraph() if batches.is_cuda else None
    for i, windows in enumerate(batches):
        batch.copy_(windows)
        if graph and i == 3:  # so small a model would otherwise wait for the host
            with torch.cuda.graph(graph):
                step()
        (graph.replay if graph and i >= 3 else step)()
        losses[i] = loss
    with torch.no_grad():
        return losses.cpu(), torch.stack([model(windows) for windows in held_out]).mean().item()


def plot(curves: dict[str, Tensor], path: Path, run: int = 10) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6.4, 3.6), layout="constrained")
    for name, losses in curves.items():
        means = losses.unfold(0, run, run).mean(1)
        axes.plot(torch.arange(1, len(means) + 1) * run, means, label=name, linewidth=1.2)
    axes.set(xlabel="step", ylabel=f"training loss, nats a byte (mean of {run} steps)")
    axes.legend()
    figure.savefig(
        path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="plain or gzipped")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch", type=int, default=BATCH)
    parser.add_argument("--experts", type=int, default=0, help="in place of each MLP")
    parser.add_argument("--fp8", action="store_true", help="run the recipes on the FP8 path")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()

    data = args.text.read_bytes()
    data = b" ".join((gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).split())
    text = torch.tensor(list(data), device=args.device)
    cut = len(text) - 8 * args.batch * WINDOW - 1
    held_out = text[cut:].unfold(0, WINDOW + 1, WINDOW).unflatten(0, (8, args.batch))
    torch.manual_seed(1)
    batches = text.unfold(0, WINDOW + 1, 1)[torch.randint(cut - WINDOW, (args.steps, args.batch))]

    curves = {}
    print("| recipe | loss in the last 50 steps | on held-out text |\n|---|---|---|")
    for name, recipe in RECIPES.items():
        chosen = recipe and dataclasses.replace(recipe, fp8=args.fp8)
        curves[name], tested = train(chosen, args.experts, batches, held_out)
        print(f"| {name} | {curves[name][-50:].mean():.3f} | {tested:.3f} |", flush=True)
    if args.plot:
        plot(curves, args.plot)


if __name__ == "__main__":
    main()
