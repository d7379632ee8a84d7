import json
import math
from dataclasses import replace

import pytest

import llmmt
from llmmt.models.folders import ModelFolder
from llmmt.stages.llm.model import size_of
from llmmt.train.planning.bandwidth import store_all_reduce
from llmmt.train.planning.cards import CARDS, identify_card
from llmmt.train.planning.hardware import Hardware
from llmmt.train.planning.plan import Workload
from llmmt.train.planning.planner import Planner
from llmmt.train.settings import TrainSettings

GIB = 2**30


@pytest.fixture(scope="module")
def rinna(tmp_path_factory):
    """rinna-4b's config, and nothing else."""
    folder = tmp_path_factory.mktemp("rinna")
    config = {"model_type": "gpt_neox", "num_hidden_layers": 36, "hidden_size": 2816}
    config |= {"num_attention_heads": 22, "intermediate_size": 11264, "vocab_size": 65536}
    config |= {"rotary_pct": 1.0, "use_parallel_residual": False, "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 2048}))
    return folder


def test_the_papers_job_fits_two_48_gb_cards_without_offloading(rinna):
    plan = llmmt.plan(model=rinna, gpus=2, memory=48, tokens=1.84e9)
    assert (plan.parameters, plan.updates) == (3_796_120_064, 3510)
    assert plan.peak <= plan.available < 47 * GIB
    assert not plan.offload
    assert "selective recomputation" in plan.choice
    assert plan.recompute < 5
    assert plan.micro_batch > 1  # fewer passes, so fewer exchanges over PCIe
    assert "Estimated" in str(plan)


def test_memory_is_near_what_stock_deepspeed_was_seen_to_take(rinna):
    """39.2 GiB a rank, with every block recomputed, two rows a pass and nothing compiled."""
    plan = llmmt.plan(model=rinna, gpus=2, memory=48, micro_batch=2, recompute=36, compile=False)
    assert plan.peak == pytest.approx(39.2 * GIB, rel=0.1)


def test_recomputation_and_offloading_come_only_when_memory_needs_them(rinna):
    big, small = (llmmt.plan(model=rinna, memory=gigabytes) for gigabytes in (80, 48))
    assert (big.recompute, big.offload) == (0, False)
    assert small.offload


def test_lora_has_the_papers_parameter_count(rinna):
    assert llmmt.plan(model=rinna, memory=24, method="lora").trained_parameters == 6_488_064


def test_a_job_that_cannot_fit_is_told_what_would(rinna):
    with pytest.raises(llmmt.LlmmtError, match=r"cannot fit.*such devices.*LoRA"):
        llmmt.plan(model=rinna, memory=16)
    with pytest.raises(llmmt.LlmmtError, match="left unset"):
        llmmt.plan(model=rinna, gpus=2, memory=48, micro_batch=64, recompute=0, offload=False)
    with pytest.raises(llmmt.LlmmtError, match="no FP8"):
        llmmt.plan(model=rinna, card="a6000", fp8=True)


def test_measuring_starts_its_own_ranks(tiny_neox):
    plan = llmmt.plan(model=tiny_neox, gpus=2, batch_size=8, length=32, measure=True)
    assert "2 x CPU, ZeRO-2" in plan.choice
    assert plan.measured.seconds > 0
    assert "Measured" in str(plan)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"zero_optimization": {"stage": 2}, "bf16": {"enabled": true}}', "remove bf16"),
        ('{"zero_optimization": {"stage": 1}}', "stage 2 or 3"),
        ("{", "must be JSON"),
    ],
)
def test_a_zero_file_cannot_overrule_the_job(rinna, tmp_path, content, message):
    (tmp_path / "zero.json").write_text(content)
    with pytest.raises(llmmt.LlmmtError, match=message):
        llmmt.plan(model=rinna, memory=80, deepspeed=str(tmp_path / "zero.json"))


@pytest.fixture(scope="module")
def planner(rinna):
    shape = size_of(ModelFolder(str(rinna)), None)

    def make(gpus=1, card="a6000", host_gib=math.inf, nodes=1, bandwidth=None, **settings):
        hardware = Hardware.described(gpus, None, card)
        hardware = replace(
            hardware, host_memory=host_gib * GIB, nodes=nodes, measured_bandwidth=bandwidth
        )
        return Planner(shape, Workload(256, 2048), hardware, TrainSettings(**settings))

    return make


def test_offloading_counts_pinned_buffers_and_is_refused_if_they_do_not_fit(planner):
    """Two buffers of 14.1 GiB are pinned as 16, one of 7.1 as 8, and the moments take 28.3."""
    assert planner(host_gib=70).choose().host_memory == pytest.approx(68.3 * GIB, rel=1e-3)
    with pytest.raises(llmmt.LlmmtError, match=r"68\.3 GiB of host memory.*69 GiB.*2 such devices"):
        planner(host_gib=64).choose()
    with pytest.raises(llmmt.LlmmtError, match="host memory"):
        planner(host_gib=64, offload=True, micro_batch=1, recompute=36).choose()
    on_two_nodes = planner(gpus=2, nodes=2, host_gib=40, offload=True).choose()
    assert on_two_nodes.host_memory == pytest.approx(68.3 / 2 * GIB, rel=1e-3)


def test_both_overrides_do_not_turn_offloading_on(planner):
    plan = planner(gpus=2, micro_batch=4, recompute=0).choose()
    assert plan.peak > plan.available
    assert not any(step.offload for step in [plan, *plan.fallbacks])


@pytest.mark.parametrize(("card", "teraflops"), [("a6000", 38.7), ("h100", 67), ("v100", 14)])
def test_an_fp32_forecast_stays_under_the_data_sheet(planner, card, teraflops):
    precision = "auto" if card == "v100" else "fp32"
    plan = planner(gpus=16, card=card, precision=precision).choose()
    reached = 22.9e9 * 256 * 2048 / 16 / plan.seconds / 1e12
    assert 0.2 * teraflops < reached < 0.7 * teraflops


def test_cards_are_known_by_whole_words_or_by_what_they_can_do():
    assert identify_card("NVIDIA L40S", 45, (8, 9)) == CARDS["l40s"]
    assert identify_card("Tesla V100-SXM2-16GB", 16, (7, 0)) == CARDS["v100"]
    assert identify_card("Quadro RTX 8000", 48, (7, 5)).bf16_teraflops is None


def test_fallbacks_get_leaner_and_offload_last(planner):
    plan = planner(gpus=2).choose()
    peaks = [step.peak for step in [plan, *plan.fallbacks]]
    assert peaks == sorted(set(peaks), reverse=True)
    assert [step.offload for step in plan.fallbacks] == [False, False, False, True]
    assert not planner(gpus=2, host_gib=32).choose().fallbacks[-1].offload


def test_ranks_sum_in_fp32_unless_two_share_a_slow_link(planner, tmp_path):
    def dtype(**options):
        return planner(**options).choose().zero_config["communication_data_type"]

    assert (dtype(gpus=2), dtype(gpus=2, bandwidth=100e9), dtype(gpus=4)) == (
        "bf16",
        "fp32",
        "fp32",
    )
    own = {"zero_optimization": {"stage": 2}, "communication_data_type": "bf16"}
    (tmp_path / "zero.json").write_text(json.dumps(own))
    assert dtype(gpus=4, deepspeed=str(tmp_path / "zero.json")) == "bf16"


def test_the_plan_uses_a_measured_bandwidth(tiny_neox, tmp_path, monkeypatch):
    monkeypatch.setenv("LLMMT_CACHE", str(tmp_path))
    assumed = llmmt.plan(model=tiny_neox, gpus=2)
    assert store_all_reduce("cpu", 2, size=1000, seconds=1) == 1000
    measured = llmmt.plan(model=tiny_neox, gpus=2)
    assert measured.seconds > 100 * assumed.seconds
    assert llmmt.plan(model=tiny_neox, gpus=4).seconds < assumed.seconds


def test_muon_under_zero3_is_refused_before_any_weights_load(planner):
    with pytest.raises(llmmt.LlmmtError, match="Muon needs whole matrices"):
        planner(gpus=8, optimizer="muon", deepspeed="zero3").choose()
