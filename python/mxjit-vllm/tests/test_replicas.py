"""Data parallelism: each replica has tokens of its own, and a share of the experts."""

import dataclasses
import itertools

import pytest
import torch
from engines import CT, Engine, assert_close, checkpoint, inputs, on_ranks, why_experts_stay

WEIGHT_ONLY = checkpoint("qwen3_moe", CT, "mxfp4")
MODELS = {
    "w4a8": checkpoint("qwen3_moe", CT, "mxfp4", "mxfp8_e4m3"),
    "nvfp4": checkpoint("qwen3_moe", CT, "nvfp4", "nvfp4"),
    "mxfp8": checkpoint("qwen3_moe", "quark", "mxfp8_e4m3", "mxfp8_e4m3"),
    "biased": checkpoint("gpt_oss", "gpt-oss", "mxfp4"),
    "shared": checkpoint("deepseek", "modelopt", "nvfp4", "nvfp4"),
}
THREE_EXPERTS = dataclasses.replace(WEIGHT_ONLY, config=WEIGHT_ONLY.config | {"num_experts": 3})


def placed(place, ranks, by_expert=True):
    """The arguments of one process, among two replicas of `ranks` each."""
    replica, rank = divmod(place, ranks)
    return {
        "rank": rank,
        "data_parallel_size": 2,
        "data_parallel_rank": replica,
        "tensor_parallel_size": ranks,
        "enable_expert_parallel": by_expert,
    }


def check_experts(engine, counts):
    """`counts` has the tokens of each replica."""
    x = inputs(sum(counts), 128).split(counts)[engine.config.parallel_config.data_parallel_rank]
    with engine.running(num_tokens=len(x), num_tokens_across_dp=torch.tensor(counts)):
        y = engine.model.model.layers[0].mlp(x.clone())
    expected = engine.checkpoint.dequantized(torch.float64).model.layers[0].mlp(x.double()[None])
    assert_close(y, (expected[0] if isinstance(expected, tuple) else expected)[0], 2**-7)


def check_a_replica(folder, place, ranks):
    for (name, model), by_expert in itertools.product(MODELS.items(), (False, True)):
        engine = Engine(model, folder / name, **placed(place, ranks, by_expert))
        problem, count = engine.problems()["routed_experts"], 8 if name == "biased" else 4
        assert problem.groups == (count // (2 * ranks) if by_expert else count)
        assert problem.fp8_above == (512 if name == "w4a8" else 0)  # however they are shared
        for counts in ([3, 3], [1, 5]):
            check_experts(engine, counts)
    engine.reload(folder / f"new for {place}")
    check_experts(engine, [4, 2])


def check_one_of_two(folder, place):
    check_a_replica(folder, place, 1)
    uneven = Engine(THREE_EXPERTS, folder / "three", **placed(place, 1))
    assert uneven.problems()["routed_experts"].groups == 2 - place
    check_experts(uneven, [3, 4])
    other = placed(place, 1) | {"all2all_backend": "flashinfer_nvlink_two_sided"}
    why = why_experts_stay(MODELS["nvfp4"], folder / "nvfp4", **other)
    assert why == "--all2all-backend is flashinfer_nvlink_two_sided"


def check_one_of_four(folder, place):
    """With expert parallelism, vLLM then also splits each replica's tokens among its ranks."""
    check_a_replica(folder, place, 2)
    why = why_experts_stay(THREE_EXPERTS, folder / "three", **placed(place, 2))
    assert why == "some ranks have no expert"


@pytest.mark.parametrize(("count", "check"), [(2, check_one_of_two), (4, check_one_of_four)])
def test_replicas_share_their_experts(count, check, tmp_path):
    for name, model in (MODELS | {"three": THREE_EXPERTS}).items():
        model.write(tmp_path / name)
    on_ranks(count, check, tmp_path)
