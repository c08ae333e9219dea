"""Seeded random checkpoints as each producer writes them, and the models that they stand for.

Nothing here uses mxjit, so the dequantized model is an independent reference.
"""

import dataclasses
import functools
import json
import math
import re
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

Json = dict[str, Any]

MODELS: dict[str, Json] = {  # where they differ from the defaults of transformers
    "llama-3-8b": {
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    },
    "gpt-oss-20b": {"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32},
    "qwen3-30b-a3b": {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 48,
        "head_dim": 128,
        "norm_topk_prob": True,
    },
    "deepseek-v2-lite": {
        "model_type": "deepseek_v2",
        "hidden_size": 2048,
        "intermediate_size": 10944,
        "moe_intermediate_size": 1408,
        "num_hidden_layers": 27,
        "num_attention_heads": 16,
        "q_lora_rank": None,
        "first_k_dense_replace": 1,
        "num_experts_per_tok": 6,
        "n_group": 1,
        "topk_group": 1,
    },
}

_ELEMENTS = {  # bits of exponent and of mantissa
    "mxfp4": (2, 1),
    "nvfp4": (2, 1),
    "mxfp6_e2m3": (2, 3),
    "mxfp6_e3m2": (3, 2),
    "mxfp8_e4m3": (4, 3),
}
_PLAIN = ["lm_head", "*.mlp.gate"]
X_GLOBAL_SCALE = 2.0**-7


def _block(format: str) -> int:
    return 16 if format == "nvfp4" else 32


def _bits(format: str) -> int:
    return 1 + sum(_ELEMENTS[format])


@functools.cache
def _elements(format: str) -> Tensor:
    """The value of each code."""
    e, m = _ELEMENTS[format]
    code = torch.arange(1 << _bits(format))
    exponent, fraction = code >> m & (1 << e) - 1, (code & (1 << m) - 1) / (1 << m)
    size = (fraction + (exponent > 0)) * 2.0 ** (exponent.clamp(min=1) - (1 << e - 1) + 1)
    return torch.where(code >> e + m == 1, -size, size)


@dataclasses.dataclass(frozen=True)
class Matrix:
    format: str
    codes: Tensor
    """Bytes, in which the first code has the lowest bits."""
    scales: Tensor
    global_scale: float | Tensor
    """For the matrix, or as a column for each row."""

    @staticmethod
    def stacked(members: list["Matrix"], device: str) -> "Matrix":
        codes, scales = (
            torch.cat([m.codes for m in members]),
            torch.cat([m.scales for m in members]),
        )
        by_row = torch.cat(
            [torch.full((*m.codes.shape[:-1], 1), float(m.global_scale)) for m in members]
        )
        return Matrix(members[0].format, codes.to(device), scales.to(device), by_row.to(device))

    def packed(self) -> Tensor:
        return self.codes.view(torch.float8_e4m3fn) if self.format == "mxfp8_e4m3" else self.codes

    def _unpacked(self) -> Tensor:
        if self.format == "mxfp8_e4m3":
            return self.codes
        if self.format.endswith("fp4"):
            return torch.stack([self.codes & 15, self.codes >> 4], -1).flatten(-2)
        a, b, c = (self.codes[..., i::3] for i in range(3))
        return torch.stack([a, a >> 6 | b << 2, b >> 4 | c << 4, c >> 2], -1).flatten(-2) & 63

    def values(self) -> Tensor:
        scales = self.scales.float() if self.format == "nvfp4" else 2 ** (self.scales - 127.0)
        elements = _elements(self.format).to(scales.device)[self._unpacked().int()]
        return elements * (scales * self.global_scale).repeat_interleave(_block(self.format), -1)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    config: Json
    producer: str
    """compressed-tensors, modelopt, quark or gpt-oss."""
    weights: str
    acts: str | None = None
    experts: str | None = None
    """Their format, in a mixed checkpoint."""
    global_scales_differ: bool = False
    """Among the members of a fusion. vLLM's own kernels then take one for all."""
    seed: int = 0

    def write(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        model = self.empty_model()
        config = {**model.config.to_dict(), "architectures": [type(model).__name__]}
        config.update(dtype="bfloat16", quantization_config=self._quantization(model))
        (folder / "config.json").write_text(json.dumps(config))
        files: dict[str, list[tuple[str, torch.Size]]] = {}
        for name, parameter in model.named_parameters():
            part = re.findall(r"layers\.\d+", name) or [name]
            files.setdefault(f"{part[0]}.safetensors", []).append((name, parameter.shape))

        def save(file: str) -> list[str]:
            tensors = {n: t.clone() for p in files[file] for n, t in self._stored(*p)}
            save_file(tensors, folder / file)
            return list(tensors)

        with ThreadPoolExecutor(8) as pool:
            saved = zip(files, pool.map(save, files), strict=True)
            index = {name: file for file, names in saved for name in names}
        listing = {"metadata": {}, "weight_map": index}
        (folder / "model.safetensors.index.json").write_text(json.dumps(listing))
        return folder

    def dequantized(self, dtype: torch.dtype = torch.float32) -> Any:  # noqa: ANN401
        """The model in transformers."""
        model = self.empty_model()
        values = {n: self.values(n, p.shape).to(dtype) for n, p in model.named_parameters()}
        model.load_state_dict(values, assign=True)
        return model

    def empty_model(self) -> Any:  # noqa: ANN401
        """Its parameters are on the meta device."""
        config = transformers.AutoConfig.for_model(max_position_embeddings=131072, **self.config)
        plainly = {"attn_implementation": "eager", "experts_implementation": "eager"}
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config, **plainly)
        model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
        return model.eval().requires_grad_(False)

    # ---- Random tensors. Each follows from its name. ----

    def _generator(self, name: str) -> torch.Generator:
        return torch.Generator().manual_seed(zlib.crc32(name.encode(), self.seed))

    def _plain(self, name: str, shape: torch.Size) -> Tensor:
        noise = torch.randn(shape, generator=self._generator(name))
        if "norm" in name:
            return (1 + noise / 8).bfloat16()
        is_matrix = name.endswith("weight") and "embed" not in name
        return (noise * (shape[-1] ** -0.5 if is_matrix else 0.25)).bfloat16()

    def matrix(self, name: str, *shape: int) -> Matrix:
        """Its products are about half as large as its inputs."""
        format = self.experts if self.experts and ".experts." in name else self.weights
        elements, generator = _elements(format), self._generator(name)

        def draw(low: int, high: int, *size: int) -> Tensor:
            return torch.randint(low, high, size, generator=generator, dtype=torch.uint8)

        words = torch.empty(*shape[:-1], shape[-1] * _bits(format) // 64, dtype=torch.int64)
        codes = words.random_(-(2**63), None, generator=generator).view(torch.uint8)
        blocks = *shape[:-1], shape[-1] // _block(format)
        scale = 0.5 / math.sqrt(shape[-1] * elements.square().mean())
        if format == "nvfp4":
            own = 1 + generator.initial_seed() % 8 / 8 if self.global_scales_differ else 1
            scales = draw(104, 127, *blocks).view(torch.float8_e4m3fn)
            return Matrix(format, codes, scales, own * 2.0 ** round(math.log2(scale / 200)))
        if format == "mxfp8_e4m3":
            codes[codes & 0x7F == 0x7F] = 0  # NaN
        middle = 127 + round(math.log2(scale))
        return Matrix(format, codes, draw(middle - 1, middle + 2, *blocks), 1)

    def _matrices(self, name: str, shape: torch.Size) -> dict[str, Matrix]:
        """The quantized modules behind a parameter of transformers."""
        module, _, last = name.rpartition(".")
        if self.producer == "gpt-oss":
            is_quantized = last in ("gate_up_proj", "down_proj")
            return {name: self.matrix(name, shape[0], shape[2], shape[1])} if is_quantized else {}
        if module.endswith(".experts"):
            members = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
            names = [f"{module}.{e}.{member}" for e in range(shape[0]) for member in members]
            return {n: self.matrix(n, shape[1] // len(members), shape[2]) for n in names}
        is_quantized = "_proj" in module and last == "weight"
        return {module: self.matrix(module, *shape)} if is_quantized else {}

    def values(self, name: str, shape: torch.Size, device: str = "cpu") -> Tensor:
        """Of a parameter of transformers, in fp32."""
        members = list(self._matrices(name, shape).values())
        if not members:
            return self._plain(name, shape).to(device).float()
        values = Matrix.stacked(members, device).values()
        return values.mT if self.producer == "gpt-oss" else values.view(shape)

    # ---- The producers' names and configs ----

    def _stored(self, name: str, shape: torch.Size) -> Iterator[tuple[str, Tensor]]:
        matrices = self._matrices(name, shape)
        if not matrices:
            yield name, self._plain(name, shape)
        for module, matrix in matrices.items():
            yield from ((module + end, part) for end, part in self._parts(matrix).items())

    def _parts(self, matrix: Matrix) -> dict[str, Tensor]:
        if self.producer == "gpt-oss":
            return {"_blocks": matrix.packed().unflatten(-1, (-1, 16)), "_scales": matrix.scales}
        codes, scales = ".weight", torch.tensor([matrix.global_scale, X_GLOBAL_SCALE])
        names = [".weight_scale_2", ".input_scale" + "_2" * (self.producer == "quark")]
        if self.producer == "compressed-tensors":
            codes += "_packed" * (matrix.format != "mxfp8_e4m3")
            names, scales = [".weight_global_scale", ".input_global_scale"], 1 / scales[:, None]
        parts = {codes: matrix.packed(), ".weight_scale": matrix.scales}
        if matrix.format == "nvfp4":
            parts.update(zip(names[: 2 if self.acts else 1], scales, strict=False))
        return parts

    def _quantization(self, model: Any) -> Json:  # noqa: ANN401
        if self.producer == "gpt-oss":
            plain = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"]
            return {"quant_method": "mxfp4", "modules_to_not_convert": plain}
        if self.producer == "modelopt":
            return self._modelopt(model)
        plain = ["lm_head"] + [n for n, _ in model.named_modules() if n.endswith(".mlp.gate")]
        if self.producer == "quark":
            tensors = {"weight": _quark(self.weights, False), "output_tensors": None, "bias": None}
            tensors["input_tensors"] = self.acts and _quark(self.acts, True)
            return {
                "quant_method": "quark",
                "global_quant_config": tensors,
                "layer_quant_config": {},
                "layer_type_quant_config": {},
                "exclude": plain,
                "export": {"kv_cache_group": [], "pack_method": "reorder"},
            }
        format = self.weights[:5] + ("" if "fp8" in self.weights else "-pack") + "-quantized"
        group: Json = {"targets": ["Linear"], "weights": _compressed_tensors(self.weights, False)}
        group["input_activations"] = self.acts and _compressed_tensors(self.acts, True)
        return {
            "quant_method": "compressed-tensors",
            "format": format,
            "quantization_status": "compressed",
            "config_groups": {"group_0": {**group, "format": format}},
            "ignore": plain,
        }

    def _modelopt(self, model: Any) -> Json:  # noqa: ANN401
        def algorithm(format: str) -> Json:
            name = "W4A16_" * (not self.acts) + format[:5].upper()
            return {"quant_algo": name, "group_size": _block(format)}

        config = {"quant_method": "modelopt", "ignore": _PLAIN}
        if not self.experts:
            return {**config, **algorithm(self.weights)}
        names = [name for name, _ in model.named_modules()]
        layers = {n: algorithm(self.weights) for n in names if "_proj" in n}
        layers.update({n: algorithm(self.experts) for n in names if n.endswith(".experts")})
        return {**config, "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}


def _compressed_tensors(format: str, dynamic: bool) -> Json:
    is_nvfp4 = format == "nvfp4"
    return {
        "type": "float",
        "num_bits": _bits(format),
        "symmetric": True,
        "group_size": _block(format),
        "strategy": "tensor_group" if is_nvfp4 else "group",
        "dynamic": dynamic and ("local" if is_nvfp4 else True),
        "scale_dtype": "torch.float8_e4m3fn" if is_nvfp4 else "torch.uint8",
    }


def _quark(format: str, dynamic: bool) -> Any:  # noqa: ANN401
    blocks = {"dtype": format[2:], "qscheme": "per_group", "group_size": _block(format)}
    blocks.update(is_dynamic=dynamic, ch_axis=-1)
    if format == "nvfp4":
        return [blocks, {"dtype": "fp8_e4m3", "qscheme": "per_tensor", "is_dynamic": False}]
    return {**blocks, "scale_format": "e8m0", "scale_calculation_mode": "even"}
