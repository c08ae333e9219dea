"""The quantizer "mxjit", which importing this module registers. It takes over no other method."""

import copy
import dataclasses
import os
from collections.abc import Collection
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
from transformers.utils import cached_file
from transformers.utils.quantization_config import QuantizationConfigMixin

from ...device import FilePath
from ...errors import BadFileError, InvalidArgumentError
from ...problem import Problem
from ..quantizing import SKIPPED, Settings
from .files import UnreadableError
from .loading import Loader
from .saving import standard_checkpoint

_FIELDS = {field.name for field in dataclasses.fields(Problem)}
_HUB = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")


@register_quantization_config("mxjit")
class MxjitConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """The `quantization_config` with which `from_pretrained` quantizes a layer at a time.

    The arguments are those of `quantize_model` and `load_model`. Without a format, the layers run
    as the checkpoint stores them.
    """

    def __init__(
        self,
        format: str | None = None,
        *,
        skip: Collection[str] = SKIPPED,
        weight_only: bool = False,
        share_x_scale: bool = False,
        **options: Any,  # noqa: ANN401
    ) -> None:
        self.quant_method = options.pop("quant_method", "mxjit")
        self.format, self.skip = format, [skip] if isinstance(skip, str) else list(skip)
        self.weight_only, self.share_x_scale = weight_only, share_x_scale
        self.options = {**options.pop("options", {}), **options}  # `to_dict` nests them
        if unknown := self.options.keys() - _FIELDS:
            raise InvalidArgumentError(f"a problem has no field `{min(unknown)}`")

    def settings(self) -> Settings | None:
        options = {name: value for name, value in self.options.items() if name != "acts"}
        acts = self.options.get("acts")
        return Settings(self.format, acts, self.skip, options) if self.format else None


@register_quantizer("mxjit")
class MxjitQuantizer(HfQuantizer):  # type: ignore[misc]
    is_compileable = is_trainable = True  # the latter with adapters
    transform_config: dict[str, Any] | None = None
    """That of the checkpoint, if the model rotates values at run time."""

    def _process_model_before_weight_loading(
        self,
        model: Any,  # noqa: ANN401
        checkpoint_files: list[str] | None = None,
        **_: object,
    ) -> None:
        c = self.quantization_config
        self._loader = Loader(
            model, checkpoint_files or [], c.settings(), c.options, c.weight_only, c.share_x_scale
        )

    def _process_model_after_weight_loading(self, model: Any, **_: object) -> None:  # noqa: ANN401
        self._loader.finish()
        self.transform_config = self._loader.transforms.config
        del self._loader  # and its open files
        model.is_quantized = False  # which would forbid `half` and `float`, and our layers follow

    def is_serializable(self, *_: object, **__: object) -> bool:
        return True

    def get_state_dict_and_metadata(
        self,
        model: Any,  # noqa: ANN401
    ) -> tuple[dict[str, Tensor], dict[str, str]]:
        """`save_pretrained` calls this before it writes the config."""
        # The state that we return has its stored names, so transformers must not rename it again.
        if not hasattr(self, "_conversions"):
            self._conversions = getattr(model, "_weight_conversions", None)
        model._weight_conversions = self._conversions
        state, config = standard_checkpoint(model, self.transform_config)
        model._weight_conversions = []
        vars(model.config).pop("quantization_config", None)
        if config:
            model.config.quantization_config = config
        return state, {}


def attach(model: Any, settings: Settings) -> None:  # noqa: ANN401
    """So that `save_pretrained` knows of the layers that `quantize_model` made."""
    if getattr(model, "hf_quantizer", None) is None:
        config = MxjitConfig(settings.format, acts=settings.acts, skip=settings.skip)
        model.hf_quantizer = MxjitQuantizer(config, pre_quantized=False)
        model.config.quantization_config = config
    elif not isinstance(model.hf_quantizer, MxjitQuantizer):
        model.hf_quantizer.is_serializable = _never  # it would save our layers as plain floats


def _never(*_: object, **__: object) -> bool:
    return False


def load(
    folder: FilePath,
    device: torch.device | str | None,
    dtype: torch.dtype | None,
    options: dict[str, Any],
) -> Any:  # noqa: ANN401
    names = {*_FIELDS, "format", "skip", "weight_only", "share_x_scale"}
    ours = MxjitConfig(**{name: value for name, value in options.items() if name in names})
    theirs = {name: value for name, value in options.items() if name not in names}
    hub = {name: theirs[name] for name in _HUB if name in theirs}
    name, trust = os.fspath(folder), theirs.get("trust_remote_code")
    stored = theirs.pop("config", None)
    stored = stored or transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust, **hub)
    if device is not None and "device_map" in theirs:
        raise InvalidArgumentError("pass a device or a device_map, and not both")
    dtype = dtype or (torch.float16 if stored.dtype == torch.float16 else torch.bfloat16)
    theirs.update(dtype=dtype, output_loading_info=True)
    theirs.setdefault("use_kernels", False)  # the Hub's MoE kernels read the experts' float weights

    # With a quantization config, transformers would pick that method's own quantizer.
    config = copy.deepcopy(stored)
    found = [vars(c).pop("quantization_config", None) for c in (config, config.get_text_config())]
    method = dict(found[0] or found[1] or {}).get("quant_method")
    if not method:  # fetches it, for a model on the Hub
        cached_file(
            name, "hf_quant_config.json", _raise_exceptions_for_missing_entries=False, **hub
        )
    kind = _class_of(config)
    try:
        model, info = kind.from_pretrained(name, config=config, quantization_config=ours, **theirs)
    except UnreadableError as error:
        if method == "mxjit" or method not in AUTO_QUANTIZER_MAPPING or ours.format:
            raise
        try:
            model, info = kind.from_pretrained(name, config=stored, **theirs)
        except ImportError as missing:
            raise UnreadableError(f"{error}; nor can transformers load it: {missing}") from None
    if info["missing_keys"]:  # to which transformers gives random values
        raise BadFileError(f"{name} has no tensor for {min(info['missing_keys'])}")
    return model if device is None else model.to(device)


def _class_of(config: Any) -> Any:  # noqa: ANN401
    """The class that was saved, such as a vision-language model's."""
    saved = getattr(transformers, (config.architectures or [""])[0], None)
    fits = getattr(saved, "config_class", None) is type(config)
    return saved if fits else transformers.AutoModelForCausalLM
