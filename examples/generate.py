"""Quantizes a model from the hub, and lets it answer. It runs on the GPU if there is one."""

import argparse

import mxjit.torch
import torch
import transformers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt", nargs="?", default="What is the capital of France?")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--format", default="mxfp4", choices=mxjit.FORMATS)
parser.add_argument("--tokens", type=int, default=40)
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16)
mxjit.torch.quantize_model(model, args.format).to(device)

text = args.prompt
if tokenizer.chat_template:
    chat = [{"role": "user", "content": text}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
prompt = tokenizer(text, return_tensors="pt").to(device)
tokens = model.generate(**prompt, max_new_tokens=args.tokens, do_sample=False)
print(tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True))
