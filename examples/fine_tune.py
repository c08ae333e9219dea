"""Quantizes a model from the hub to NVFP4, and fine-tunes it on a text with LoRA.

python examples/fine_tune.py README.md
"""

import argparse
from pathlib import Path

import mxjit.torch
import peft
import torch
import transformers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="in UTF-8; its end is held out")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--window", type=int, default=128, help="tokens in a step")
parser.add_argument("--save", type=Path, help="a folder for the adapter")
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
tokens = tokenizer(args.text.read_text("utf-8-sig"), return_tensors="pt").input_ids[0].to(device)
if len(tokens) < 4 * args.window:
    parser.error(f"the text has {len(tokens)} tokens, and needs {4 * args.window}")
seen = tokens[: -2 * args.window].unfold(0, args.window, 1)
held_out = tokens[-2 * args.window :].view(2, -1)

torch.manual_seed(0)
dtype = torch.bfloat16 if device == "cuda" else torch.float32
base = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
mxjit.torch.quantize_model(base, "nvfp4").to(device)
model = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear"))
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3)


@torch.no_grad()
def report(when: str) -> None:
    print(f"held-out loss {when}: {model(held_out, labels=held_out).loss:.3f}", flush=True)


report("before")
for batch in seen[torch.randint(len(seen), (args.steps, 1))]:
    optimizer.zero_grad()
    model(batch, labels=batch).loss.backward()
    optimizer.step()
report("after")
if args.save:
    model.save_pretrained(args.save)
