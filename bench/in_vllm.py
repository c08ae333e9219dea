#!/usr/bin/env python3
"""Runs a random checkpoint in vLLM, on mxjit's kernels and on vLLM's own. It needs a GPU.

An engine is default, one of vLLM's backends, mxjit, or mxjit with a suffix: -fp8 takes the FP8
path, -mla has MLA's products in FP4, and -pack starts from a pack. Each starts with no kernels
cached. Agreement is the mean distance of teacher-forced log-probabilities from those of the
dequantized model in fp32. A profile leaves each kernel's time in ENGINE.json, under --folder.
Several runs may share the GPU.

examples:
  in_vllm.py llama-3-8b compressed-tensors nvfp4 --acts nvfp4 --engines mxjit,mxjit-fp8,default
  in_vllm.py gpt-oss-20b gpt-oss mxfp4 --layers 4 --steps agreement,reload,serve
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from serving.checkpoints import MODELS, Checkpoint, Json
from serving.engine import BATCHES
from serving.reference import log_probabilities
from serving.server import serve
from serving.turns import turn

OFFLINE = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
}
OURS: dict[str, dict[str, str]] = {
    "mxjit": {},
    "mxjit-fp8": {"MXJIT_VLLM_FP8": "on"},
    "mxjit-mla": {"MXJIT_VLLM_MLA": "mxfp4"},
    "mxjit-pack": {},
}
QUICK_START = {  # an engine's own warm-up compiles whatever is timed
    "compilation_config": {"cudagraph_capture_sizes": BATCHES},
    "kernel_config": {"enable_jit_warmup": False},
}
STEPS = "speed", "profile", "agreement", "reload", "serve"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model", choices=MODELS)
    add("producer", choices=["compressed-tensors", "modelopt", "quark", "gpt-oss"])
    add("weights", help="a format")
    add("--acts", help="the format that the checkpoint rounds x to")
    add("--layers", type=int, help="fewer than the model has")
    add("--vocabulary", type=int, help="smaller than the model's, but at least 1000")
    add("--config", type=json.loads, default={}, metavar="JSON", help="other changes to the model")
    add("--engines", default="mxjit,default")
    add("--steps", default="speed", help=f"some of {','.join(STEPS)}")
    add("--arguments", type=json.loads, default={}, metavar="JSON", help="more, for vllm.LLM")
    add("--folder", type=Path, help="keeps the checkpoint, the logs and the raw results")
    arguments = parser.parse_args()
    arguments.engines, arguments.steps = arguments.engines.split(","), arguments.steps.split(",")
    if unknown := set(arguments.steps) - set(STEPS):
        parser.error(f"there is no step '{min(unknown)}'")
    return arguments


def environment_of(engine: str, folder: Path, given: argparse.Namespace) -> dict[str, str]:
    environment = {**os.environ, **OFFLINE, **OURS.get(engine, {"MXJIT_VLLM": "off"})}
    environment["MXJIT_CACHE_DIR"] = tempfile.mkdtemp(prefix="cache-", dir=folder)
    if engine == "mxjit-pack":
        environment["MXJIT_PACK"] = str(folder / "model.pack")
    return environment


def arguments_of(engine: str, folder: Path, given: argparse.Namespace) -> Json:
    arguments = {
        "model": str(folder / "model"),
        "skip_tokenizer_init": True,
        "max_model_len": 2304,
        "max_num_seqs": 64,
        "max_num_batched_tokens": 8192,
        "enable_prefix_caching": False,
        "enable_sleep_mode": "reload" in given.steps,
        "gpu_memory_utilization": 0.02,  # only a check at the start, given the next
        "kv_cache_memory_bytes": (5 if "llama" in given.model else 3) << 29,
    }
    if engine not in OURS and engine != "default":
        arguments["linear_backend" if "llama" in given.model else "moe_backend"] = engine
    return {**arguments, **given.arguments}


def run(engine: str, folder: Path, given: argparse.Namespace) -> Json:
    environment = environment_of(engine, folder, given)
    steps = [step for step in given.steps if step != "serve"]
    job, result, log = (folder / f"{engine}.{end}" for end in ("job", "json", "log"))
    arguments = QUICK_START | arguments_of(engine, folder, given)
    job.write_text(json.dumps({"arguments": arguments, "steps": steps}))
    result.write_text("{}")
    with log.open("w") as output:
        command = [sys.executable, "-m", "serving.engine", str(job), str(result)]
        subprocess.run(
            command, cwd=Path(__file__).parent, env=environment, stdout=output, stderr=output
        )
    facts: Json = json.loads(result.read_text())
    if not facts.pop("is_done", False):  # not by its status: after sleep, it may abort at exit
        facts["failed"] = log.read_text().strip().rpartition("\n")[2]
    elif engine in OURS and not facts["mxjit_layers"]:
        facts["failed"] = "mxjit ran no layer"
    if engine in OURS:
        facts["compiled"] = any(map(Path.is_file, Path(environment["MXJIT_CACHE_DIR"]).rglob("*")))
    return facts


def run_server(folder: Path, given: argparse.Namespace) -> Json:
    with turn():
        how = arguments_of("mxjit", folder, given), environment_of("mxjit", folder, given)
        return serve(*how, folder / "server.log")


def add_distances(checkpoint: Checkpoint, results: list[Json]) -> None:
    """Replaces each engine's texts by their mean distance from the dequantized model."""
    found = [
        (facts, f"{phase}_{suffix}", texts)
        for facts in results
        for step, suffix in (("texts", "distance"), ("reloaded", "distance_reloaded"))
        for phase, texts in facts.pop(step, {}).items()
    ]
    if not found:
        return
    every = (tuple(text["tokens"]) for _, _, texts in found for text in texts)
    expected = log_probabilities(checkpoint, every, "cuda")
    for facts, name, texts in found:
        right = [expected[tuple(text["tokens"])][-len(text["last"]) :] for text in texts]
        given = torch.tensor([each for text in texts for each in text["last"]])
        facts[name] = float((given - torch.cat(right)).abs().mean())


def add_shares(facts: Json) -> None:
    """Replaces a profile by each step's time on the GPU, and by mxjit's part of that."""
    for step, kernels in facts.pop("kernels", {}).items():
        facts[f"{step}_us"] = round(sum(kernels.values()))
        facts[f"{step}_mxjit_us"] = round(sum(us for n, us in kernels.items() if "mxjit" in n))


def compare(given: argparse.Namespace, folder: Path) -> bool:
    sizes = {"num_hidden_layers": given.layers, "vocab_size": given.vocabulary}
    config = MODELS[given.model] | {n: size for n, size in sizes.items() if size} | given.config
    checkpoint = Checkpoint(config, given.producer, given.weights, given.acts)
    with turn():
        checkpoint.write(folder / "model")
        if "mxjit-pack" in given.engines:
            command = ["mxjit", "pack", "--model", folder / "model", "-o", folder / "model.pack"]
            subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    with ThreadPoolExecutor(len(given.engines) + 1) as pool:
        engines = given.engines if given.steps != ["serve"] else []
        running = {engine: pool.submit(run, engine, folder, given) for engine in engines}
        if "serve" in given.steps:
            running["server"] = pool.submit(run_server, folder, given)
    results = {engine: future.result() for engine, future in running.items()}
    with turn():
        add_distances(checkpoint, list(results.values()))
    for engine, facts in results.items():
        add_shares(facts)
        row = {"model": given.model, "weights": given.weights, "engine": engine, **facts}
        print(json.dumps({k: round(v, 4) if isinstance(v, float) else v for k, v in row.items()}))
    return not any("failed" in facts for facts in results.values())


def main() -> None:
    given = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not compare(given, (given.folder or Path(scratch)).resolve()))


if __name__ == "__main__":
    main()
