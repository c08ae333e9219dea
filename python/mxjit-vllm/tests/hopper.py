"""Lets vLLM's package for CUDA build and load models on the CPU, believing that it has an H100.

Import this before vLLM. vLLM's compiled ops cannot load here, so they are only declared, and
calling one fails. The router's is written out below.
"""

import contextlib
import os
import re
import sys
import types
from importlib.util import find_spec
from pathlib import Path

import torch

os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_DISABLE_SHARED_EXPERTS_STREAM="1",
)


def declare(namespace):
    """The ops whose schemas are among the strings of a compiled module."""
    module = f"{namespace}_stable_libtorch"
    sys.modules[f"vllm.{module}"] = types.ModuleType(module)
    data = Path(find_spec("vllm").origin).with_name(f"{module}.abi3.so").read_bytes()
    library = torch.library.Library(namespace, "FRAGMENT")
    for arrow in re.finditer(rb"\) ?-> ?(?:\(|Tensor|bool|int|str)[ -~]*\0", data):
        schema = data[data.rfind(b"\0", 0, arrow.start()) + 1 : arrow.end() - 1]
        with contextlib.suppress(RuntimeError, ValueError):  # some other text
            name = library.define(schema.decode())
            if schema.endswith(b"(int cuda_device_capability) -> bool"):  # whether a kernel exists
                library.impl(name, lambda _: False, "CompositeExplicitAutograd")
    return library


def topk_softmax(weights, ids, _rows, logits, renormalize, *_):
    top = logits.float().softmax(-1).topk(ids.shape[1])
    weights.copy_(top.values / top.values.sum(-1, keepdim=True) if renormalize else top.values)
    ids.copy_(top.indices)


ops, moe_ops = declare("_C"), declare("_moe_C")
moe_ops.impl("topk_softmax", topk_softmax, "CPU")
for name in ("_vllm_fa2_C", "_vllm_fa3_C"):
    sys.modules[f"vllm.vllm_flash_attn.{name}"] = types.ModuleType(name)

import vllm.platforms  # noqa: E402
from vllm.platforms.cuda import NonNvmlCudaPlatform  # noqa: E402
from vllm.platforms.interface import DeviceCapability  # noqa: E402


class H100(NonNvmlCudaPlatform):
    device_type, dispatch_key = "cpu", "CPU"
    capability = DeviceCapability(9, 0)
    get_device_capability = classmethod(lambda cls, device_id=0: cls.capability)
    get_device_name = classmethod(lambda cls, device_id=0: "NVIDIA H100 80GB HBM3")
    get_device_total_memory = classmethod(lambda cls, device_id=0: 80 << 30)
    num_compute_units = classmethod(lambda cls, device_id=0: 132)
    device_count = classmethod(lambda cls: 2)
    is_pin_memory_available = classmethod(lambda cls: False)
    use_custom_op_collectives = classmethod(lambda cls: False)

    @classmethod
    def get_device_communicator_cls(cls):
        return "gloo.Communicator"


vllm.platforms._current_platform = H100()
torch.accelerator.empty_cache = torch.accelerator.max_memory_allocated = lambda: 0

from vllm.config import parallel  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402

parallel.get_open_ports_list = lambda count: [0] * count  # ranks meet through a file
registry._run_in_subprocess = lambda inspect: inspect()  # a new process would import it all again
