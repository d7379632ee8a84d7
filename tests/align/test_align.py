"""`llmmt align` from its settings to its model."""

import json
import math

import pytest
import sacrebleu
from peft import PeftModel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import llmmt
from llmmt.metrics.rewards import RewardSettings, concise
from llmmt.models import onednn
from llmmt.models.folders import ModelFolder
from llmmt.stages.llm.align import triples as triples_module
from llmmt.stages.llm.align.triples import TripleMaker
from llmmt.tokens.tokenizer import load_tokenizer
from llmmt.train.alignment.preferences import PreferenceBatches
from llmmt.train.worker import Worker
from tests.helpers import ROOT, save_tiny_model
from tests.train.faults.runs import weights
from tests.train.reference import flat, load, relative_error


def by_step(results):
    return {point["step"]: point for point in results["details"]["curve"]}


def reward_file(folder, body):
    (folder / "reward.py").write_text(
        f"def reward(outputs):\n    return [{body} for x in outputs]\n"
    )
    return f"{folder / 'reward.py'}:reward"


def interrupt(monkeypatch, owner, name, call):
    """Make the `call`th call of a method fail. Returns the list of all its calls' arguments."""
    original, calls = getattr(owner, name), []

    def failing(*arguments, **named):
        calls.append(arguments)
        if len(calls) == call:
            raise llmmt.LlmmtError("interrupted")
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, failing)
    return calls


def test_grpo_follows_the_user_s_reward(align, tmp_path):
    """This one is for short outputs."""
    reward = reward_file(tmp_path, "1 - len(x) / 200")
    results = align(reward=reward, max_steps=10, eval_every=10, learning_rate=3e-3)
    assert results["length"] < 0.8 * results["length_before"]
    assert results["reward"] > results["reward_before"]
    assert results["kl_before"] == 0 < results["kl"]
    assert results["details"]["optimised_on"][0]["metric"] == reward


def test_concise_chrf_lowers_only_longer_outputs():
    outputs, reference = ["a red cat", "a red cat sat on it, a red cat sat on it"], "a red cat sat"
    plain = [sacrebleu.sentence_chrf(x, [reference], word_order=2).score / 100 for x in outputs]
    expected = [plain[0], plain[1] * (13 / 40) ** 0.5]
    assert concise.chrf(outputs, [reference] * 2) == pytest.approx(expected)


def test_the_starting_model_is_kept_if_training_harms(align, translator, tmp_path, capfd):
    results = align(learning_rate=1.0, eval_every=1)
    assert results["kept_update"] == 0
    assert by_step(results)[2]["reward"] < results["reward"] == results["reward_before"]
    assert weights(tmp_path / "out") == weights(translator)
    assert "no update beat the starting model" in capfd.readouterr().err
    assert align(out="last", learning_rate=1.0, select="last")["kept_update"] == 2


def test_the_dev_figures_are_those_of_the_saved_model(align, ja_en, few_pairs, tmp_path):
    results = align(ja_en[7:], dev=few_pairs, select="chrf", max_steps=4, eval_every=1)
    sources, references = zip(*ja_en[:7], strict=True)
    outputs = llmmt.Translator(tmp_path / "out", langs="ja-en")(sources)
    assert results["chrf"] == pytest.approx(sacrebleu.corpus_chrf(outputs, [references]).score)
    assert results["chrf"] == max(point["chrf"] for point in by_step(results).values())
    each = [sacrebleu.sentence_chrf(x, [y]).score for x, y in zip(outputs, references, strict=True)]
    assert results["reward"] == pytest.approx(sum(each) / 700)
    events = EventAccumulator(str(tmp_path / "out/logs")).Reload()
    names = ["train/reward", "train/margin", "train/length", "dev/reward", "dev/kl", "dev/length"]
    assert [len(events.Scalars(name)) for name in names] == [4, 4, 4, 5, 5, 5]


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "grpo", "beta": 0.1},
        {"method": "grpo", "tune": "lora", "lora_dropout": 0.1},
        {"method": "dpo"},
    ],
    ids=str,
)
def test_a_resumed_run_ends_as_an_unbroken_one(align, monkeypatch, tmp_path, settings):
    settings = settings | {"max_steps": 5, "save_every": 2, "eval_every": 3, "select": "last"}
    unbroken = align(out="unbroken", **settings)
    calls = interrupt(monkeypatch, Worker, "learn", 4)
    with pytest.raises(llmmt.LlmmtError, match="interrupted"):
        align(**settings)
    assert by_step(align(**settings)) == by_step(unbroken)
    assert len(calls) == 4 + 1 + 3  # one idle update loads the checkpoint
    assert weights(tmp_path / "out") == weights(tmp_path / "unbroken")


def test_ranking_goes_on_where_it_was_interrupted(align, monkeypatch, tmp_path):
    monkeypatch.setattr(triples_module, "_BLOCK", 6)
    align(out="unbroken", method="cpo", select="last")
    calls = interrupt(monkeypatch, TripleMaker, "_triples", 3)
    with pytest.raises(llmmt.LlmmtError, match="interrupted"):
        align(method="cpo", select="last")
    results = align(method="cpo", select="last")
    assert [len(examples) for _, _, examples, _ in calls] == [6, 6, 4, 4]
    assert results["triples"] + results["tied"] == 16  # all that two updates need
    assert weights(tmp_path / "out") == weights(tmp_path / "unbroken")


@pytest.mark.parametrize("rank_reference", [True, False])
def test_the_best_candidate_is_chosen_and_the_worst_rejected(
    align, translator, ja_en, few_pairs, monkeypatch, rank_reference
):
    calls = interrupt(monkeypatch, PreferenceBatches, "update", None)
    align(few_pairs, method="cpo", rank_reference=rank_reference)
    made, decode = calls[0][0].triples, load_tokenizer(translator).decode
    assert len(made) == 7
    for n, (source, reference) in enumerate(ja_en[:7]):
        assert decode(made[n].prompt) == f"{source}="
        chosen, rejected = map(decode, made[n].outputs)
        assert (chosen == reference) == rank_reference
        scores = [sacrebleu.sentence_chrf(x, [reference]).score for x in (chosen, rejected)]
        assert scores[0] > scores[1] or made[n].outputs[1][-1] != 3


def test_samples_that_do_not_end_get_the_lowest_reward(align, tiny_llama, few_pairs, tmp_path):
    """A random model's samples run on to their limit, so all groups tie and nothing is learnt."""
    reward = reward_file(tmp_path, "len(x)")
    results = align(few_pairs, model=tiny_llama, reward=reward, max_steps=1, samples=2)
    assert results["train_faulty"] > 0.7
    assert results["train_tied_groups"] > 0.5


def test_an_update_of_tied_groups_changes_nothing(align, translator, few_pairs, tmp_path):
    assert align(few_pairs, temperature=1e-6, max_steps=1)["train_tied_groups"] == 1
    assert weights(tmp_path / "out") == weights(translator)


@pytest.mark.parametrize("tune", ["lora", "qlora"])
def test_an_adapter_is_trained_further_against_itself(align, translator, tmp_path, tune):
    """Its reference model is the adapter as it came, and not the base model."""
    settings = {"tune": tune, "select": "last", "learning_rate": 0.02, "eval_every": 1}
    first = align(out="first", **settings)
    adapted = PeftModel.from_pretrained(load(translator), tmp_path / "first").merge_and_unload()
    assert relative_error(flat(adapted), flat(load(translator))) > 0.01
    del settings["tune"]
    curve = by_step(align(model=tmp_path / "first", tune="lora", beta=0.1, **settings))
    assert curve[0]["reward"] == first["reward"]
    assert ModelFolder(str(tmp_path / "out")).is_four_bit == (tune == "qlora")
    assert curve[1]["train_kl"] < 1e-9 < 1e-4 < curve[2]["train_kl"]
    results = align(out="dpo", model=tmp_path / "first", tune="lora", method="dpo", **settings)
    assert by_step(results)[1]["train_loss"] == pytest.approx(math.log(2), 1e-5)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_adapter_on_the_head(
    align, rinna_tokenizer, triples_file, tmp_path, monkeypatch, precision
):
    """Its logits are computed twice. A head this large would get oneDNN only the first time."""
    monkeypatch.setattr(onednn, "_pays", lambda: True)
    model = save_tiny_model(tmp_path / "model", rinna_tokenizer, vocab_size=5000)
    settings = {"tune": "lora", "lora_modules": "embeddings", "learning_rate": 0.02}
    results = align(triples_file, model=model, method="dpo", precision=precision, **settings)
    assert results["details"]["precision"] == precision
    assert results["train_loss"] < 0.68


def test_the_model_keeps_its_prompts_and_only_its_directions_are_learnt(
    align, translator, tmp_path
):
    results = align()
    assert [name for name in results if name.startswith("examples")] == ["examples ja-en"]
    prompts = [json.loads((x / "prompts.json").read_text()) for x in (translator, tmp_path / "out")]
    assert prompts[0] == prompts[1]


def test_the_plan_counts_the_kv_cache_and_the_reward_model(monkeypatch):
    monkeypatch.setattr(RewardSettings, "reward_bytes", lambda self, on_gpu: 3e9)
    job = {"model": ROOT / "configs/models/rinna--bilingual-gpt-neox-4b", "card": "h100"}
    job |= {"method": "lora", "align": "grpo", "length": 100}
    plan = llmmt.plan(**job)
    tokens = 16 * 50 + 128 * 75  # 16 prompts at a time, and room for their samples
    assert plan.memory["KV cache"] == tokens * 36 * 2 * 2816 * 2 + 128 * 32 * 65536
    assert plan.memory["reward model"] == 3e9
    assert plan.memory["reference model"] == 0
    assert plan.peak > plan.memory["weights"] + plan.memory["KV cache"] + 3e9
    assert llmmt.plan(**job, beta=0.04).memory["reference model"] == 2 * plan.trained_parameters
    with pytest.raises(llmmt.LlmmtError, match="cannot fit"):
        llmmt.plan(**job, memory=14)
    llmmt.plan(**job | {"align": None}, memory=14)
