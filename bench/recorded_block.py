"""Holds one block of a real model, on a GPU, against the host reference.

    python bench/recorded_block.py record block.pt    # anywhere that reaches the hub
    python bench/recorded_block.py check block.pt

Every element of each projection must keep the numeric contract, on the x that it met. The block's
output is compared with that of the same block on the CPU.
"""

import argparse
import copy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxjit
import mxjit.torch
import torch
import transformers
from torch import Tensor, nn
from transformers.models.llama import modeling_llama as llama

TEXT = """Four score and seven years ago our fathers brought forth on this continent, a new nation,
conceived in Liberty, and dedicated to the proposition that all men are created equal. Now we are
engaged in a great civil war, testing whether that nation, or any nation so conceived and so
dedicated, can long endure. We are met on a great battle-field of that war."""


@torch.no_grad()
def record(path: Path, name: str, index: int) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
    x = model(**tokens, output_hidden_states=True).hidden_states[index]
    weights = model.model.layers[index].state_dict()
    torch.save({"config": model.config.to_dict(), "weights": weights, "x": x}, path)


class Block(nn.Module):
    def __init__(self, path: Path) -> None:
        super().__init__()
        recording = torch.load(path)
        config = transformers.LlamaConfig(**recording["config"], attn_implementation="sdpa")
        self.x: Tensor = recording["x"]
        self.rotary = llama.LlamaRotaryEmbedding(config)
        self.layer = llama.LlamaDecoderLayer(config, 0).bfloat16()
        self.layer.load_state_dict(recording["weights"])

    def forward(self, device: str) -> Tensor:
        """What the block adds to x, since x itself would hide an error."""
        x = self.x.to(device)
        rotation = self.rotary(x, torch.arange(x.shape[1], device=device)[None])
        y: Tensor = self.layer(x, position_embeddings=rotation)
        return (y.float() - x.float())[0].cpu()


def check_projection(layer: mxjit.torch.Linear, inputs: tuple[Tensor], y: Tensor) -> None:
    mxjit.check(layer.problem, inputs[0][0].cpu(), y[0].cpu(), **layer.stored)


@torch.no_grad()
def compare(plain: Block, format: str, acts: str | None, device: str) -> str:
    block = mxjit.torch.quantize_model(
        copy.deepcopy(plain),
        format,
        acts=acts,
        calibrate=lambda b: b("cpu"),
        min_m=plain.x.shape[1],
        max_m=plain.x.shape[1],
    )
    expected = block("cpu")
    for layer in block.to(device).modules():
        if isinstance(layer, mxjit.torch.Linear):
            layer.register_forward_hook(check_projection)
    shares = [(y - expected).norm() / expected.norm() for y in (block(device), plain("cpu"))]
    return f"| `{format}` | {acts or 'bf16'} | {shares[0]:.2%} | {shares[1]:.2%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--block", type=int, default=15)
    parser.add_argument("--formats", nargs="+", default=mxjit.FORMATS)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    if args.action == "record":
        record(args.file, args.model, args.block)
        return

    plain = Block(args.file)
    schemes = [(format, acts) for format in args.formats for acts in (None, format)]
    with ThreadPoolExecutor(4) as pool:  # so that kernels compile side by side
        rows = [pool.submit(compare, plain, *scheme, args.device) for scheme in schemes]
    print("| weights | x | device less host | unquantized less host |\n|---|---|---|---|")
    print(*(row.result() for row in rows), sep="\n")
    print(f"every projection keeps the numeric contract, on {plain.x.shape[1]} tokens")


if __name__ == "__main__":
    main()
