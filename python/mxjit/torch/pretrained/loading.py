"""Our part in `from_pretrained`.

Before transformers loads the weights, we hide those that are quantized or are to be. It loads all
the others. Afterwards we make the hidden ones, a layer at a time.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import BadFileError, Error, InvalidArgumentError, UnsupportedError
from ...problem import code_bytes
from .. import originals, outcome, quantizing
from ..quantizing import Settings
from ..rows import Rows, gather, numbered
from ..stand_ins import StandIn, UnequalScalesError
from .files import Files, as_floats
from .sources import Source, Sources
from .transforms import Transforms

_ROOM = "_mxjit_room"
_CPU = torch.device("cpu")


class Loader:
    def __init__(
        self,
        model: Any,  # noqa: ANN401
        paths: Sequence[str],
        settings: Settings | None,
        options: Mapping[str, Any],
        weight_only: bool,
        share_x_scale: bool,
    ) -> None:
        self.model, self.settings, self.options = model, settings, options
        self.share_x_scale = share_x_scale
        self.files = Files(paths, weight_only)
        self.transforms = Transforms(self.files)
        if settings and self.files.config:
            raise InvalidArgumentError("the checkpoint is quantized already, so pass no format")
        if settings and settings.needs_calibration:
            raise InvalidArgumentError(
                f"{settings.acts} activations need quantize_model's `calibrate`"
            )
        self.chosen = quantizing.chosen_layers(model, settings) if settings else {}
        self.hidden: dict[str, dict[str, Source | str]] = {}
        """For each module, what makes each hidden parameter: a source, or a stack by its name."""
        self.ready: dict[str, Rows | Tensor] = {}
        self.notes: dict[str, str] = {}
        self.rotated: dict[str, list[int]] = {}
        """The rotations of each stored matrix that does not become a module of its own."""

        self.sources = Sources(model)
        stacked = self._hide_stacks()
        self.groups = self.sources.group(self.files.keys.keys() - stacked)
        self.aliases = self._tied_and_not_stored()
        for source in self.groups:
            if self._is_ours(source):
                for target in (*source.targets, *self.aliases.get(source.targets[0], ())):
                    self._hide(target, source)
        self.shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        self._expect_hidden_keys()

    # ---- Before transformers loads the weights ----

    def _owner(self, key: str) -> tuple[Any, str]:
        name, _, leaf = key.rpartition(".")
        return self.model.get_submodule(name), leaf

    def _hide_stacks(self) -> set[str]:
        taken = set()
        for layer, names in self.files.stacks().items():
            targets = (self.sources.target_of(name)[0] for name in (*names, f"{layer}.down_proj"))
            key = next((k for k in targets if k and originals.is_experts(self._owner(k)[0])), None)
            if key and self.files.format_of(layer):
                taken.update(names)
                for leaf in originals.weight_names(self._owner(key)[0]):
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
        owner, leaf = self._owner(source.targets[0])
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
            and self._owner(key)[1] in originals.weight_names(self._owner(key)[0])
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
            if found and (not coded or self._has_bias([stem])):
                raise UnsupportedError(f"mxjit cannot tell how the transforms apply to {stem}")

    def _hide(self, key: str, source: Source | str) -> None:
        """The parameter stays as an attribute, on the meta device, for code that initializes it.

        A buffer takes its place in the reckoning of a `device_map`, and so learns its device.
        """
        owner, leaf = self._owner(key)
        quantizing.untie(self.model, key)
        parameter = vars(owner)[leaf] = getattr(owner, leaf)
        owner._parameters[leaf] = None
        room = self._final_bytes(key, source, parameter) + len(getattr(owner, _ROOM, ()))
        owner.register_buffer(_ROOM, parameter.new_empty(room, dtype=torch.uint8), persistent=False)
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

    # ---- Afterwards ----

    def finish(self) -> None:
        model = self.model
        for name, tensor in model.state_dict().items():  # with a quantizer, transformers does not
            if tensor.shape != self.shapes.get(name, tensor.shape):
                raise BadFileError(
                    f"{name} is {list(tensor.shape)}, but the model needs {list(self.shapes[name])}"
                )
        self._check_not_offloaded()
        self._hook_transforms()
        if self.settings:
            self._quantize(self.settings)
        for name in [*self.hidden]:
            self._make(name)
        if self.files.config:
            model._weight_conversions = self.sources.used()

    def _check_not_offloaded(self) -> None:
        places = getattr(self.model, "hf_device_map", {})
        away = {"disk", "cpu"} if set(places.values()) - {"disk", "cpu"} else {"disk"}
        for part in (part for part, place in places.items() if place in away):
            if name := next(
                (n for n in self.hidden if f"{n}.".startswith(part and f"{part}.")), ""
            ):
                raise UnsupportedError(f"the device_map offloads {name}, which is quantized")

    def _hook_transforms(self) -> None:
        """On the float modules, from which our layers take their hooks."""
        stored = {s.targets[0]: min(s.names) for s in self.groups if s.is_renaming}
        for name, module in [*self.model.named_modules()]:
            stem = stored.get(f"{name}.weight", name).removesuffix(".weight")
            kinds = [kind.__name__ for kind in type(module).__mro__]
            rotations = self.transforms.rotations((name, stem), kinds)
            if not rotations and f"{stem}.pre_quant_scale" not in self.files:
                continue
            if not isinstance(module, nn.Linear | nn.Embedding):
                raise UnsupportedError(f"the checkpoint transforms {name}, a {kinds[0]}")
            shape = module.weight.shape[:: -1 if isinstance(module, nn.Embedding) else 1]
            device = getattr(module, _ROOM, module.weight).device
            for step in self.transforms.steps(stem, rotations, shape, device):
                step.hook(module, device)
        self.transforms.check_all_matched()

    def _quantize(self, settings: Settings) -> None:
        groups, self.chosen = quantizing.siblings(self.model, self.chosen), {}
        while groups:  # each goes once it is replaced, and its floats with it
            group = groups.pop(0)
            for name in group.keys() & self.hidden.keys():
                self._make(name)
            for name, layer in quantizing.quantized(self.model, group, settings, {}):
                quantizing.install(self.model, name, layer)

    def _make(self, name: str) -> None:
        """Replaces the module by a layer of ours, or else gives it its weights in floats."""
        module, sources = self.model.get_submodule(name), self.hidden.pop(name)
        device = module._buffers.pop(_ROOM).device
        values = {leaf: self._value(f"{name}.{leaf}", each) for leaf, each in sources.items()}
        for leaf in sources:
            module._parameters[leaf] = vars(module).pop(leaf)
        matrices = {leaf: value for leaf, value in values.items() if isinstance(value, Rows)}
        for leaf in values.keys() - matrices.keys():
            _fill(module, leaf, values[leaf], device)  # type: ignore[arg-type]
        if name in self.notes:
            outcome.note(module, self.notes[name])
        if not matrices:
            return
        try:
            if matrices.keys() != set(originals.weight_names(module)):
                raise UnsupportedError("mxjit has no layer for it")
            stand_in = StandIn.of(module, self.model.get_submodule(name.rpartition(".")[0]))
            ordered = [matrices[leaf] for leaf in originals.weight_names(module)]
            layer = stand_in.make(module, ordered, device, self.options, self.share_x_scale)
        except Error as error:
            if not isinstance(error, UnsupportedError) or isinstance(error, UnequalScalesError):
                raise type(error)(f"{name}: {error}") from None
            for leaf, rows in matrices.items():
                _fill(module, leaf, originals.oriented(module, rows.dequantize()), device)
            outcome.note(module, f"dequantized, since {error}")
            return
        if name in self.notes:
            outcome.note(layer, self.notes[name])
        self.model.set_submodule(name, layer)

    def _value(self, key: str, source: Source | str) -> Rows | Tensor:
        """Rows are [..., N, K], and floats are as the module holds them."""
        if key not in self.ready:
            made = self._from_stack(key, source) if isinstance(source, str) else self._from(source)
            for target, value in made.items():
                self.ready.update(dict.fromkeys((target, *self.aliases.get(target, ())), value))
        (owner, leaf), value = self._owner(key), self.ready.pop(key)
        own = getattr(owner, leaf)
        shape = (originals.oriented(owner, own) if isinstance(value, Rows) else own).shape
        if tuple(value.shape) != shape:
            raise BadFileError(f"{key} is {list(value.shape)}, but the model needs {list(shape)}")
        return value

    def _note(self, keys: Sequence[str], text: str) -> None:
        self.notes.update({key.rpartition(".")[0]: text for key in keys})

    def _from_stack(self, key: str, layer: str) -> dict[str, Rows | Tensor]:
        name, experts = key.rpartition(".")[0], self._owner(key)[0]
        w13, w2 = self.files.quantized(layer)
        stored, wanted = w13.problem.gate, originals.gate_of(experts)
        if stored != wanted and "none" not in (stored, wanted):
            rows = torch.arange(w13.shape[1], device="cpu")
            halves = rows.view(-1, 2).T if stored == "interleaved" else rows.view(2, -1)
            halves = halves.flip(0) if stored == "second" else halves
            w13 = w13[:, (halves.T if wanted == "interleaved" else halves).flatten()]
        if layer in self.files.without_acts:
            self._note([key], _WITHOUT_ACTS)
        leaves = originals.weight_names(experts)
        return {f"{name}.{leaf}": rows for leaf, rows in zip(leaves, (w13, w2), strict=True)}

    def _from(self, source: Source) -> Mapping[str, Rows | Tensor]:
        matrices = {name: self.files.read(name) for name in source.names}
        stems = {name: name.removesuffix(".weight") for name in matrices}
        steps = {
            name: self.transforms.steps(stems[name], self.rotated.get(name, ()), matrix.shape, _CPU)
            for name, matrix in matrices.items()
            if not source.is_renaming and len(matrix.shape) == 2
        }
        try:
            if any(steps.values()):
                raise UnsupportedError(outcome.FOLDED)
            rows = [matrix for matrix in matrices.values() if isinstance(matrix, Rows)]
            if len(rows) == len(matrices):
                if not self.files.without_acts.isdisjoint(stems.values()):
                    self._note(source.targets, _WITHOUT_ACTS)
                return self._rearrange(source, rows)
            if any(map(self.files.is_coded, matrices)):
                raise UnsupportedError("its format is not one of mxjit's")
        except UnsupportedError as error:
            self._note(source.targets, f"dequantized, since {error}")

        owner, leaf = self._owner(source.targets[0])
        floats = {}
        for name in [*matrices]:
            matrix = matrices.pop(name)
            if steps.get(name) or self.files.is_coded(name):
                matrix = as_floats(matrix)
                for step in steps.get(name, ()):
                    matrix = step.fold(matrix)
                matrix = originals.oriented(owner, matrix) if leaf == "weight" else matrix
            floats[name] = matrix.to(getattr(owner, leaf).dtype)  # type: ignore[union-attr]
        return source.convert(self.model, floats)

    def _rearrange(self, source: Source, matrices: Sequence[Rows]) -> dict[str, Rows]:
        """Does to the quantized rows what the source's conversion would do to floats."""
        if source.is_renaming:
            return {source.targets[0]: matrices[0]}
        stand_ins = {
            name: numbered(i, rows.shape[0])
            for i, (name, rows) in enumerate(zip(source.names, matrices, strict=True))
        }
        try:
            made = source.convert(self.model, stand_ins)
        except (RuntimeError, ValueError) as error:
            raise UnsupportedError(f"its conversion needs floats ({error})") from None
        return {
            key: gather(matrices, originals.oriented(self._owner(key)[0], stand_in))
            for key, stand_in in made.items()
        }


_WITHOUT_ACTS = "weight-only, since mxjit lacks the checkpoint's format for x"


def _fill(module: nn.Module, leaf: str, value: Tensor, device: torch.device) -> None:
    old = getattr(module, leaf)
    value = value.to(device, old.dtype, memory_format=torch.contiguous_format, copy=True)
    module._parameters[leaf] = nn.Parameter(value, old.requires_grad)
