import json

import pytest

import llmmt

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
    assert plan.peak < 45 * GIB
    assert not plan.offload
    assert plan.recompute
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
