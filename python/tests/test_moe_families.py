"""Every MoE family of the installed transformers is quantized, saved and loaded again."""

import copy
import warnings

import families
import pytest
import torch
from families import distance, logits
from mxjit.torch import MoE, load_model, quantize_model, summary

ALL = families.moe_families()

# Their experts stay in floats, and the summary says so.
REFUSED = {"dbrx": "DbrxExpertGLU", "jetmoe": "JetMoeParallelExperts"}

# Between them: a clamp, biases, no gate, linear attention, and Llama 4's routed rows.
QUICK = ("deepseek_v4", "gpt_oss", "llama4", "mixtral", "nemotron_h", "qwen3_5_moe")


@pytest.mark.sweep
def test_few_families_are_refused():
    assert len(REFUSED.keys() & ALL) <= 0.05 * len(ALL)


@pytest.mark.parametrize(
    "family", [f if f in QUICK else pytest.param(f, marks=pytest.mark.sweep) for f in ALL]
)
def test_a_family(tmp_path, family):
    plain = families.tiny_model(family)
    plain.save_pretrained(tmp_path / "floats")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        model = quantize_model(copy.deepcopy(plain), "nvfp4")
    left = summary(model).left
    if family in REFUSED:
        assert any(REFUSED[family] in str(warning.message) for warning in warned)
    else:
        stacks = [name for name in left if name.endswith(".experts")]
        assert not stacks, left[stacks[0]]

    names = families.dequantize_into(plain, model)
    assert family in REFUSED or any("expert" in name for name in names)
    with families.each_layer_compared(plain, model, names) as errors:
        expected = logits(plain)
    assert max(errors.values()) < 0.02, max(errors, key=errors.get)
    assert all(
        name in errors
        for name in names
        if isinstance(model.get_submodule(name), MoE) and "vision" not in name
    )
    got = logits(model)
    assert distance(got, expected) < 0.05

    model.save_pretrained(tmp_path / "quantized")
    for loaded in (
        load_model(tmp_path / "quantized", dtype=torch.float32),
        load_model(tmp_path / "floats", dtype=torch.float32, format="nvfp4"),
    ):
        assert type(loaded) is type(model)
        assert summary(loaded).replaced == summary(model).replaced
        assert distance(logits(loaded), got) < 0.01
