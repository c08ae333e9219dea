"""Hides from transformers' loader the weights that are quantized, or are to be."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import BadFileError, UnsupportedError
from ...problem import code_bytes
from .. import originals, quantizing
from ..quantizing import Settings
from .files import Files
from .sources import Source, Sources
from .transforms import Transforms

ROOM = "_mxjit_room"


class Deferral:
    """Made on the model's skeleton, before any weight is loaded."""

    def __init__(
        self,
        model: Any,  # noqa: ANN401
        files: Files,
        transforms: Transforms,
        settings: Settings | None,
    ) -> None:
        self.model, self.files, self.transforms, self.settings = model, files, transforms, settings
        self.chosen = quantizing.chosen_layers(model, settings) if settings else {}
        """The float layers to quantize."""
        self.hidden: dict[str, dict[str, Source | str]] = {}
        """For each module, what makes each hidden parameter: a source, or a stack by its name."""
        self.rotated: dict[str, list[int]] = {}
        """The rotations of each expert's stored matrix."""

        self.sources = Sources(model)
        stacked = self._hide_stacks()
        self.groups = self.sources.group(files.keys.keys() - stacked)
        self.aliases = self._tied_and_not_stored()
        for source in self.groups:
            if self._is_ours(source):
                for target in (*source.targets, *self.aliases.get(source.targets[0], ())):
                    self._hide(target, source)
        self.shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        self._expect_hidden_keys()

    def owner(self, key: str) -> tuple[Any, str]:
        """A parameter's module, and its name there."""
        name, _, leaf = key.rpartition(".")
        return self.model.get_submodule(name), leaf

    def _hide_stacks(self) -> set[str]:
        taken = set()
        for layer, names in self.files.stacks().items():
            targets = (self.sources.target_of(name)[0] for name in (*names, f"{layer}.down_proj"))
            key = next((k for k in targets if k and originals.is_experts(self.owner(k)[0])), None)
            if key and self.files.format_of(layer):
                taken.update(names)
                for leaf in originals.weight_names(self.owner(key)[0]):
                    self._hide(f"{key.rpartition('.')[0]}.{leaf}", layer)
        return taken

    def _tied_and_not_stored(self) -> dict[str, list[str]]:
        stored = {target for source in self.groups for target in source.targets}
        aliases: dict[str, list[str]] = {}
        for target, source in self.model.all_tied_weights_keys.items():
            if target not in stored:
                aliases.setdefault(source, []).append(target)
        return aliases

    def _is_ours(self, source: Source) -> bool:
        owner, leaf = self.owner(source.targets[0])
        if leaf not in owner._parameters or not getattr(owner, leaf).is_floating_point():
            return False
        coded = any(map(self.files.is_coded, source.names))
        stems = [name.removesuffix(".weight") for name in source.names if name.endswith(".weight")]
        if originals.is_experts(owner) and leaf in originals.weight_names(owner):
            self._note_rotated_experts(source, stems, coded)
        elif getattr(owner, "bias", 0) is None and coded and self._has_bias(stems):
            # A tool has added one, which the config does not mention.
            owner.bias = nn.Parameter(owner.weight.new_empty(owner.out_features))
        scaled = any(f"{stem}.pre_quant_scale" in self.files for stem in stems)
        if coded or source.apart or (scaled and not source.is_renaming):
            return True
        tied = self.model.all_tied_weights_keys
        return not self._kept_in_float32(source.targets[0]) and any(
            key.rpartition(".")[0] in self.chosen
            and self.owner(key)[1] in originals.weight_names(self.owner(key)[0])
            and key not in (*tied, *tied.values())
            for key in source.targets
        )

    def _has_bias(self, stems: Sequence[str]) -> bool:
        return any(f"{stem}.bias" in self.files for stem in stems)

    def _kept_in_float32(self, key: str) -> bool:
        names = "_keep_in_fp32_modules", "_keep_in_fp32_modules_strict"
        kept = [word for name in names for word in getattr(self.model, name, None) or ()]
        return any(word in key.split(".") for word in kept)

    def _note_rotated_experts(self, source: Source, stems: Sequence[str], coded: bool) -> None:
        """compressed-tensors sees experts as linear layers only if the tool took them apart."""
        module = source.targets[0].rpartition(".")[0]
        for stem in stems if self.transforms.config else ():
            names = stem, ".".join([module, *stem.split(".")[-2:]])
            found = self.rotated[f"{stem}.weight"] = self.transforms.rotations(names, ["Linear"])
            if found and (not coded or self._has_bias([stem]) or self.files.had_linear_routers):
                raise UnsupportedError(f"mxjit cannot tell how the transforms apply to {stem}")

    def _hide(self, key: str, source: Source | str) -> None:
        """The parameter stays as an attribute, on the meta device, for code that initializes it.

        A buffer takes its place in the reckoning of a `device_map`, and so learns its device.
        """
        owner, leaf = self.owner(key)
        quantizing.untie(self.model, key)
        parameter = vars(owner)[leaf] = getattr(owner, leaf)
        owner._parameters[leaf] = None
        room = self._final_bytes(key, source, parameter) + len(getattr(owner, ROOM, ()))
        owner.register_buffer(ROOM, parameter.new_empty(room, dtype=torch.uint8), persistent=False)
        self.hidden.setdefault(key.rpartition(".")[0], {})[leaf] = source

    def _final_bytes(self, key: str, source: Source | str, parameter: Tensor) -> int:
        count = parameter.numel()
        if self.settings and key.rpartition(".")[0] in self.chosen:
            format: str | None = self.settings.format
        else:
            first = source if isinstance(source, str) else min(source.names).removesuffix(".weight")
            format = self.files.format_of(first)
        return code_bytes(format, count) + count // 16 if format else parameter.nbytes

    def _expect_hidden_keys(self) -> None:
        """Else transformers lists them, and their scales, as keys that it did not expect."""
        prefix = self.model.base_model_prefix + "."
        patterns = [rf"(^|\.){re.escape(name.removeprefix(prefix))}\." for name in self.hidden]
        if self.files.config:
            patterns.append(r"(_packed|_shape|scale(_2|_inv)?|_(in|out)put\.(weight|perm))$")
        known = self.model._keys_to_ignore_on_load_unexpected
        kind = set if isinstance(known, set) else list  # by the version of transformers
        self.model._keys_to_ignore_on_load_unexpected = kind([*(known or ()), *patterns])

    def check_loaded(self) -> None:
        """Refuses what transformers did with the rest, if our layers cannot join it."""
        # With a quantizer, older transformers does not check shapes.
        for name, tensor in self.model.state_dict().items():
            if tensor.shape != self.shapes.get(name, tensor.shape):
                raise BadFileError(
                    f"{name} is {list(tensor.shape)}, but the model needs {list(self.shapes[name])}"
                )
        if getattr(self.model, "_device_mesh", None) is not None:
            raise UnsupportedError("transformers cannot shard our layers; see mxjit.torch.parallel")
        places = getattr(self.model, "hf_device_map", {})
        away = {"disk", "cpu"} if set(places.values()) - {"disk", "cpu"} else {"disk"}
        offloaded = tuple(part and f"{part}." for part, place in places.items() if place in away)
        for name in self.hidden:
            if f"{name}.".startswith(offloaded):
                raise UnsupportedError(f"the device_map offloads {name}, which is quantized")
