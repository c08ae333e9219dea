"""A plugin that runs vLLM's block-scaled layers on mxjit's kernels. docs/vllm.md is its manual."""

from importlib import import_module, metadata

from .options import Options, log

VLLM_RELEASE = "0.36"


def register() -> None:
    """vLLM calls this in each of its processes."""
    options = Options.from_environment()
    if options.serve == "off":
        return
    found = metadata.version("vllm")
    if found.split(".")[:2] != VLLM_RELEASE.split(".") and options.serve != "force":
        log.warning(
            f"mxjit steps aside: it was written for vLLM {VLLM_RELEASE}, and this is {found}. "
            "MXJIT_VLLM=force overrides that."
        )
        return
    try:
        engine = import_module(".engine", __name__)
    except (ImportError, AttributeError) as error:
        if options.serve == "force":
            raise
        log.warning(f"mxjit steps aside: it cannot attach to vLLM {found}: {error}")
    else:
        engine.attach()
