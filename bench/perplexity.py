"""The perplexity of a model in every format, on any device.

python bench/perplexity.py /usr/share/dictd/devil.dict.dz
"""

import argparse
import copy
import gzip
import math
from pathlib import Path

import mxjit
import mxjit.torch
import torch
import transformers
from torch import Tensor, nn


def read_text(path: Path) -> str:
    """With each run of white space as one space, since the files are wrapped and indented."""
    data = path.read_bytes()
    return " ".join((gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).decode().split())


def perplexity(model: nn.Module, windows: Tensor) -> float:
    total = 0.0
    for window in windows:
        logits = model(window[None, :-1], use_cache=False).logits[0]
        total += nn.functional.cross_entropy(logits.float(), window[1:]).item()
    return math.exp(total / len(windows))


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="plain or gzipped")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--formats", nargs="+", default=mxjit.FORMATS)
    parser.add_argument("--windows", type=int, default=20)
    parser.add_argument("--window", type=int, default=1024, help="tokens predicted in each")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    tokens = torch.tensor(tokenizer(read_text(args.text), verbose=False).input_ids)
    windows = tokens.unfold(0, args.window + 1, args.window).to(args.device)
    if len(windows) < args.windows + 2:
        parser.error(f"the text has only {len(windows)} windows")
    calibration, windows = windows[-2:], windows[: args.windows]
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    model.to(args.device)

    print(f"{args.windows * args.window} tokens; unquantized: {perplexity(model, windows):.2f}")
    print("| format | weight-only | activations too |\n|---|---|---|", flush=True)
    for format in args.formats:
        row = []
        for acts in (None, format):
            quantized = mxjit.torch.quantize_model(
                copy.deepcopy(model), format, acts=acts, calibrate=lambda m: m(calibration)
            )
            row.append(f"{perplexity(quantized, windows):.2f}")
        print(f"| `{format}` | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
