"""What the user asks of the plugin, and where it answers."""

import dataclasses
import functools
import logging
import os

log = logging.getLogger("vllm.mxjit")  # under vLLM's, whose handlers and level it inherits


@functools.cache
def say_once(message: str) -> None:
    log.info(message)


def _choice(variable: str, *words: str) -> str:
    """The first word is the default."""
    given = os.environ.get(variable, "").strip().lower() or words[0]
    word = {"0": "off", "1": "on"}.get(given, given)
    if word not in words:
        raise ValueError(f"{variable} is {given!r}, but must be one of: {', '.join(words)}")
    return word


@dataclasses.dataclass(frozen=True)
class Options:
    serve: str
    fp8: str
    round_x: bool
    mla: str
    batch_invariant: bool = False

    @staticmethod
    def from_environment() -> "Options":
        options = Options(
            serve=_choice("MXJIT_VLLM", "on", "off", "force"),
            fp8=_choice("MXJIT_VLLM_FP8", "auto", "on", "off"),
            round_x=_choice("MXJIT_VLLM_ROUND_X", "off", "on") == "on",
            mla=_choice("MXJIT_VLLM_MLA", "off", "mxfp4", "nvfp4"),
        )
        if options.round_x and options.fp8 == "on":
            raise ValueError("MXJIT_VLLM_FP8 and MXJIT_VLLM_ROUND_X cannot both be on")
        return options
