"""Small models as vLLM loads them, held layer by layer to their dequantized twins in fp64."""

import contextlib
import dataclasses
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import hopper  # noqa: F401
import torch
from mxjit_vllm import options
from mxjit_vllm.problems import with_activation
from safetensors.torch import load_file, save_file
from serving.checkpoints import MODELS, Checkpoint
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.linear import LinearBase, RowParallelLinear
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.model_loader.reload.inplace import reload_weights
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.worker.workspace import init_workspace_manager

CT = "compressed-tensors"
HERE = Path(__file__).parent
SMALL = {
    "vocab_size": 128,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}
ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 128}
FAMILIES = {
    "llama": MODELS["llama-3-8b"] | SMALL | {"attention_bias": True, "mlp_bias": True},
    "qwen3": SMALL | {"model_type": "qwen3"},
    "qwen3_moe": MODELS["qwen3-30b-a3b"] | SMALL | ROUTED | {"num_experts": 4},
    # Three blocks, which two ranks share unevenly.
    "gpt_oss": MODELS["gpt-oss-20b"] | SMALL | {"num_local_experts": 8, "intermediate_size": 96},
    "deepseek": MODELS["deepseek-v2-lite"]
    | SMALL
    | ROUTED
    | {"n_routed_experts": 4, "first_k_dense_replace": 0},
}
MEMBERS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


def checkpoint(family, *scheme, **more):
    return Checkpoint(FAMILIES[family], *scheme, **{"global_scales_differ": True, **more})


def library_problem(library, name):
    """What the library, reading the folder by itself, makes of a layer that the plugin took."""
    problem = library.problem(name.removesuffix(".routed_experts"))
    if name.endswith("gate_up_proj"):
        problem = with_activation(problem, "silu")
    return problem.resolved()


def drop_tensors(folder, ending):
    for file in folder.glob("*.safetensors"):
        kept = {name: t.clone() for name, t in load_file(file).items() if not name.endswith(ending)}
        save_file(kept, file)


def make_pack(file, *arguments):
    command = Path(os.environ["MXJIT_LIBRARY"]).parents[1] / "bin/mxjit"
    subprocess.run([command, "pack", *arguments, "-o", file], check=True)
    return file


def configure(folder, **arguments):
    small = {"max_model_len": 64, "max_num_batched_tokens": 64, "max_num_seqs": 4}
    eager = {"enforce_eager": True, "compilation_config": {"custom_ops": ["none"]}}
    arguments = {"skip_tokenizer_init": True, **small, **eager, **arguments}
    return EngineArgs(str(folder), **arguments).create_engine_config()


def join(config, meeting_place, rank=0):
    """`rank` counts within one replica."""
    parallel = config.parallel_config
    ranks, address = parallel.tensor_parallel_size, meeting_place.as_uri()
    with set_current_vllm_config(config):
        if not torch.distributed.is_initialized():
            # With replicas, vLLM would choose a port for this.
            among_all = parallel.data_parallel_rank * ranks + rank
            torch.distributed.init_process_group(
                "gloo", address, world_size=parallel.world_size_across_dp, rank=among_all
            )
            distributed.init_distributed_environment(ranks, rank, address, 0, "gloo")
            init_workspace_manager(torch.device("cpu"))
        distributed.destroy_model_parallel()
        distributed.initialize_model_parallel(ranks)


def on_ranks(count, function, folder):
    """Calls a test module's `function(folder, rank)` in a process for each rank."""
    script = (
        f"import pathlib, sys, {function.__module__} as tests;"
        f"tests.{function.__name__}(pathlib.Path(sys.argv[1]), int(sys.argv[2]))"
    )
    command = [sys.executable, "-c", script, folder]
    ranks = [subprocess.Popen([*command, str(rank)], cwd=HERE) for rank in range(count)]
    try:
        assert [rank.wait(900) for rank in ranks] == [0] * count
    finally:
        for rank in ranks:
            rank.kill()


def assert_close(got, expected, of_largest):
    slack = of_largest * float(expected.abs().max())
    torch.testing.assert_close(got.double(), expected, rtol=2**-8, atol=slack)


def inputs(rows, columns):
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(0)).bfloat16()


class Engine:
    def __init__(self, checkpoint, folder, rank=0, load=True, **arguments):
        self.checkpoint, self.folder, self.rank = checkpoint, folder, rank
        if not (folder / "config.json").exists():
            checkpoint.write(folder)
        self.config = configure(folder, **arguments)
        self.ranks = self.config.parallel_config.tensor_parallel_size
        join(self.config, folder / "meeting", rank)
        with set_current_vllm_config(self.config), set_default_torch_dtype(torch.bfloat16):
            self.model = (get_model if load else initialize_model)(vllm_config=self.config)

    @contextlib.contextmanager
    def running(self, **batch):
        with (
            set_current_vllm_config(self.config),
            set_forward_context(None, self.config, **batch),
            torch.inference_mode(),
        ):
            yield

    def served(self):
        """The layers that are mxjit's, by name."""
        modules = self.model.named_modules()
        return {n: m for n, m in modules if hasattr(getattr(m, "quant_method", None), "mxjit")}

    def problems(self):
        return {
            n.rpartition(".")[2]: m.quant_method.mxjit.problem for n, m in self.served().items()
        }

    def hidden_states(self):
        """As in vLLM's run for profiling, where attention gives zeros."""
        with self.running():
            return self.model(torch.arange(5), torch.arange(5))

    def reload(self, folder):
        """As vLLM's worker does after its deeper sleep, which leaves any bytes in the weights."""
        for layer in self.served().values():
            for parameter in layer.parameters():
                parameter.data.view(torch.uint8).fill_(0xFF)
        self.checkpoint = dataclasses.replace(self.checkpoint, seed=self.checkpoint.seed + 1)
        with set_current_vllm_config(self.config):
            reload_weights(self.config, self.model, None, str(self.checkpoint.write(folder)), True)

    def check(self):
        """Every quantized layer must be mxjit's, and right."""
        twin, served = self.checkpoint.dequantized(torch.float64), self.served()
        for name, layer in self.model.named_modules():
            if isinstance(layer, LinearBase) and "_proj" in name:
                assert (name in served) == (self.checkpoint.producer != "gpt-oss"), name
            if name in served and isinstance(layer, LinearBase):
                self.check_linear(layer, twin, name)
        mlp = twin.model.layers[0].mlp
        assert hasattr(mlp, "experts") == ("model.layers.0.mlp.experts.routed_experts" in served)
        x = inputs(6, 128).to(self.config.model_config.dtype)
        with self.running():
            y = self.model.get_submodule("model.layers.0.mlp")(x.clone())
        expected = mlp(x.double()[None])
        expected = expected[0] if isinstance(expected, tuple) else expected
        assert_close(y, expected[0], 2**-7)  # h and the router's logits are rounded to bf16

    def check_linear(self, layer, twin, name):
        parent, _, last = name.rpartition(".")
        x = inputs(3, layer.input_size).to(layer.params_dtype)
        wholes = [
            twin.get_submodule(f"{parent}.{m}")(x.double()) for m in MEMBERS.get(last, [last])
        ]
        if layer.input_size_per_partition < layer.input_size:
            x = x.chunk(self.ranks, 1)[self.rank]
        elif layer.output_size_per_partition < layer.output_size:
            wholes = [whole.chunk(self.ranks, 1)[self.rank] for whole in wholes]
        if layer.quant_method.mxjit.problem.activation:
            wholes = [twin.get_submodule(parent).act_fn(wholes[0]) * wholes[1]]
        with self.running():
            y = layer(x)
        y = y[0] if isinstance(y, tuple) else y
        is_summed = self.ranks > 1 and isinstance(layer, RowParallelLinear)
        if is_summed and not layer.reduce_results:  # a shared expert leaves that to its MoE layer
            y = distributed.tensor_model_parallel_all_reduce(y)
        assert_close(y, torch.cat(wholes, 1), 2**-7 if is_summed else 1e-5)


def why_experts_stay(checkpoint, folder, rank, **arguments):
    """The reason that the plugin logs for leaving them to vLLM."""
    options.say_once.cache_clear()
    with mock.patch.object(options.log, "info") as info:
        engine = Engine(checkpoint, folder, rank, load=False, **arguments)
    assert "routed_experts" not in engine.problems()
    (line,) = (call.args[0] for call in info.call_args_list if "MoE" in call.args[0])
    return line.removeprefix(f"mxjit leaves {checkpoint.weights} MoE layers to vLLM: ")
