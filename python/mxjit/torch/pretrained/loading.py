"""Our part in `from_pretrained`.

Before transformers loads the weights, we hide those that are quantized or are to be. It loads all
the others. Afterwards we make the hidden ones, a layer at a time.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import BadFileError, InvalidArgumentError, UnsupportedError
from .. import originals, outcome, quantizing
from ..quantizing import Settings
from ..rows import Rows, gather, numbered
from ..stand_ins import StandIn
from .deferring import ROOM, Deferral
from .files import Files, as_floats
from .sources import Source
from .transforms import Transforms

_CPU = torch.device("cpu")
_WITHOUT_ACTS = "weight-only, since mxjit lacks the checkpoint's format for x"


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
        self.deferral = Deferral(model, self.files, self.transforms, settings)
        self.ready: dict[str, Rows | Tensor] = {}
        """Parameters that were made along with another, and wait for their module's turn."""
        self.notes: dict[str, str] = {}

    def finish(self) -> None:
        self.deferral.check_loaded()
        self._hook_transforms()
        if self.settings:
            self._quantize(self.settings)
        for name in [*self.deferral.hidden]:
            self._make(name)
        if self.files.config:
            self.model._weight_conversions = self.deferral.sources.used()

    def _hook_transforms(self) -> None:
        """On the float modules, from which our layers take their hooks."""
        stored = {s.targets[0]: min(s.names) for s in self.deferral.groups if s.is_renaming}
        for name, module in [*self.model.named_modules()]:
            stem = stored.get(f"{name}.weight", name).removesuffix(".weight")
            kinds = [kind.__name__ for kind in type(module).__mro__]
            rotations = self.transforms.rotations((name, stem), kinds)
            if not rotations and f"{stem}.pre_quant_scale" not in self.files:
                continue
            if not isinstance(module, nn.Linear | nn.Embedding):
                raise UnsupportedError(f"the checkpoint transforms {name}, a {kinds[0]}")
            shape = module.weight.shape[:: -1 if isinstance(module, nn.Embedding) else 1]
            device = getattr(module, ROOM, module.weight).device
            for step in self.transforms.steps(stem, rotations, shape, device):
                step.hook(module, device)
        self.transforms.check_all_matched()

    def _quantize(self, settings: Settings) -> None:
        groups = quantizing.siblings(self.model, self.deferral.chosen)
        self.deferral.chosen.clear()
        while groups:  # each goes once it is replaced, and its floats with it
            group = groups.pop(0)
            for name in group.keys() & self.deferral.hidden.keys():
                self._make(name)
            for name, layer in quantizing.quantized(self.model, group, settings, {}):
                quantizing.install(self.model, name, layer)

    def _make(self, name: str) -> None:
        """Replaces the module by a layer of ours, or else gives it its weights in floats."""
        module, sources = self.model.get_submodule(name), self.deferral.hidden.pop(name)
        device = module._buffers.pop(ROOM).device
        values = {leaf: self._value(f"{name}.{leaf}", each) for leaf, each in sources.items()}
        for leaf in sources:
            module._parameters[leaf] = vars(module).pop(leaf)
        matrices = {leaf: value for leaf, value in values.items() if isinstance(value, Rows)}
        for leaf in values.keys() - matrices.keys():
            _fill(module, leaf, values[leaf], device)  # type: ignore[arg-type]
        if name in self.notes:
            outcome.note(module, self.notes[name])
        if matrices:
            self._replace(name, module, matrices, device)

    def _replace(
        self, name: str, module: nn.Module, matrices: Mapping[str, Rows], device: torch.device
    ) -> None:
        leaves = originals.weight_names(module)
        try:
            if matrices.keys() != set(leaves):
                raise UnsupportedError("mxjit has no layer for it")
            if len({rows.scheme for rows in matrices.values()}) > 1:
                raise UnsupportedError("its matrices are in several schemes")
            stand_in = StandIn.of(module, self.model.get_submodule(name.rpartition(".")[0]))
        except UnsupportedError as error:
            for leaf, rows in matrices.items():
                _fill(module, leaf, originals.oriented(module, rows.dequantize()), device)
            outcome.note(module, f"dequantized, since {error}")
            return
        ordered = [matrices[leaf] for leaf in leaves]
        with quantizing.naming(name):
            layer = stand_in.make(module, ordered, device, self.options, self.share_x_scale)
        if name in self.notes:
            outcome.note(layer, self.notes[name])
        self.model.set_submodule(name, layer)

    def _value(self, key: str, source: Source | str) -> Rows | Tensor:
        """Rows are [..., N, K], and floats are as the module holds them."""
        if key not in self.ready:
            made = self._from_stack(key, source) if isinstance(source, str) else self._from(source)
            for target, value in made.items():
                tied = self.deferral.aliases.get(target, ())
                self.ready.update(dict.fromkeys((target, *tied), value))
        (owner, leaf), value = self.deferral.owner(key), self.ready.pop(key)
        own = getattr(owner, leaf)
        shape = (originals.oriented(owner, own) if isinstance(value, Rows) else own).shape
        if tuple(value.shape) != shape:
            raise BadFileError(f"{key} is {list(value.shape)}, but the model needs {list(shape)}")
        return value

    def _note(self, keys: Sequence[str], text: str) -> None:
        self.notes.update({key.rpartition(".")[0]: text for key in keys})

    def _from_stack(self, key: str, layer: str) -> dict[str, Rows | Tensor]:
        name, experts = key.rpartition(".")[0], self.deferral.owner(key)[0]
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
        rotated = self.deferral.rotated
        steps = {
            name: self.transforms.steps(stems[name], rotated.get(name, ()), matrix.shape, _CPU)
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

        owner, leaf = self.deferral.owner(source.targets[0])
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
            key: gather(matrices, originals.oriented(self.deferral.owner(key)[0], stand_in))
            for key, stand_in in made.items()
        }


def _fill(module: nn.Module, leaf: str, value: Tensor, device: torch.device) -> None:
    old = getattr(module, leaf)
    value = value.to(device, old.dtype, memory_format=torch.contiguous_format, copy=True)
    module._parameters[leaf] = nn.Parameter(value, old.requires_grad)
