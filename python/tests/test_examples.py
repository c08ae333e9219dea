"""The programs in examples/ still run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *map(str, arguments)]
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def test_own_buffers():
    assert run("own_buffers.py").count("within the bound") == 3


@pytest.fixture
def hub():
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json")
    except OSError:
        pytest.skip("needs the Hugging Face hub")


@pytest.mark.slow
def test_a_real_model_answers(hub):
    assert "Paris" in run("generate.py", "--tokens", 10)


@pytest.mark.slow
def test_lora_lowers_a_real_models_held_out_loss(hub):
    printed = run("fine_tune.py", ROOT / "docs/design.md", "--steps=4", "--window=64")
    before, after = map(float, re.findall(r"[\d.]+$", printed, re.MULTILINE))
    assert after < before - 0.05


@pytest.mark.slow
@pytest.mark.parametrize("experts", [0, 2])
def test_every_recipe_learns(experts):
    table = run(
        "train_transformer.py",
        ROOT / "README.md",
        "--device=cpu",
        "--steps=5",
        "--batch=1",
        f"--experts={experts}",
    )
    held_out = [float(loss) for loss in re.findall(r"([\d.]+) \|$", table, re.MULTILINE)]
    assert len(held_out) == 3
    assert max(held_out) < 4.8  # guessing gives log(256), which is 5.5
