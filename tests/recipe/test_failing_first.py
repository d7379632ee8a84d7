"""A broken recipe stops before its first training step."""

import shutil
from collections import namedtuple

import pytest
import transformers

import llmmt
from llmmt.corpus.pairs import Pair, write_pairs
from llmmt.recipe.advice import in_recipe_terms
from llmmt.stages.llm.sft.settings import SftJob
from llmmt.train.planning import hardware
from llmmt.train.worker import Worker

SMALL_TRANSFORMER = "nmt_train={size: tiny, width: 16, max_steps: 1, batch_size: 4}"


@pytest.fixture(autouse=True)
def no_training(monkeypatch):
    monkeypatch.setattr(Worker, "__init__", lambda *_, **__: pytest.fail("training began"))


def test_a_comet_checkpoint_that_cannot_be_loaded(run, tmp_path):
    (tmp_path / "comet/checkpoints").mkdir(parents=True)
    (tmp_path / "comet/checkpoints/model.ckpt").write_bytes(b"cut short")
    settings = "class_identifier: regression_metric\nencoder_model: XLM-RoBERTa\npool: avg\n"
    settings += "layer: mix\npretrained_model: FacebookAI/xlm-roberta-base\n"
    (tmp_path / "comet/hparams.yaml").write_text(settings)
    with pytest.raises(llmmt.LlmmtError, match=r"model\.ckpt"):
        run("evaluate={metrics: comet, comet_model: ./comet}")
    assert not (tmp_path / "out").exists()


def test_a_metrics_tokenizer_that_is_not_installed(run, tmp_path):
    with pytest.raises(llmmt.LlmmtError, match=r"sacrebleu\[ko\]"):
        run("evaluate={metrics: bleu, tokenizer: ko-mecab}")
    assert not (tmp_path / "out").exists()


def test_a_given_model_without_its_tokenizer(run, tiny_neox, tmp_path):
    shutil.copytree(tiny_neox, tmp_path / "bare", ignore=shutil.ignore_patterns("spiece.model"))
    with pytest.raises(llmmt.LlmmtError, match=r"system old: .* has no tokenizer"):
        run("systems.old={kind: given, given: bare}")


@pytest.mark.parametrize(
    "system",
    [
        "{scratch: null, model: MODEL}",
        "{scratch: {positions: 256}}",
        "{kind: transformer, nmt_vocabulary: {vocabulary_size: 500}}",
    ],
)
def test_a_test_sentence_too_long_for_a_model_yet_to_be_trained(
    run, system, tiny_neox, pairs, tmp_path
):
    write_pairs(tmp_path / "test.tsv", [*pairs[:2], Pair(*(x * 200 for x in pairs[2]))])
    systems = f"systems={{mono: {system.replace('MODEL', str(tiny_neox))}}}"
    with pytest.raises(llmmt.LlmmtError, match=r"system mono.*: toy en-ja, line 3: "):
        run(systems, SMALL_TRANSFORMER)


def test_a_given_model_of_the_wrong_kind(run, tiny_neox, tmp_path):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=700, intermediate_size=16, **shape)
    transformers.BertForMaskedLM(config).save_pretrained(tmp_path / "bert")
    shutil.copy(tiny_neox / "spiece.model", tmp_path / "bert")
    with pytest.raises(llmmt.LlmmtError, match="bert"):
        run("systems.old={kind: given, given: bert}")


def test_a_given_model_of_the_wrong_direction(run, tiny_neox, tmp_path):
    model = shutil.copytree(tiny_neox, tmp_path / "ja-en")
    (model / "prompts.json").write_text('{"templates": {"ja-en": "{source}:"}}')
    with pytest.raises(llmmt.LlmmtError, match=r"system old:en-ja: .*not for en-ja"):
        run("systems.old={kind: given, given: {en-ja: ja-en, ja-en: ja-en}}")


@pytest.mark.parametrize(
    ("side", "lines", "message"), [(1, 4, "has 4 lines"), (0, 5, "not in the target language")]
)
def test_given_outputs_of_the_wrong_length_or_language(run, pairs, tmp_path, side, lines, message):
    (tmp_path / "old.txt").write_text("".join(f"{pair[side]}\n" for pair in pairs[:lines]))
    with pytest.raises(llmmt.LlmmtError, match=message):
        run("systems.old={kind: given, given: {en-ja: old.txt}}")
    assert not (tmp_path / "out/rows").exists()


def test_training_that_will_not_fit_after_training_that_does(run, tmp_path):
    big = "scratch={width: 2048, layers: 24, heads: 16}"  # 1.2B: in full it needs over 18 GiB
    with pytest.MonkeyPatch.context() as machine:
        machine.setattr(hardware, "available_host_memory", lambda: 12 * 2**30)
        with pytest.raises(llmmt.LlmmtError, match="sft/mix-full: This job cannot fit"):
            run(big, "pretrain.method=lora")
        with pytest.raises(llmmt.LlmmtError, match=r"nmt-train/mono\.en-ja: This job cannot fit"):
            run("systems={mono: {kind: transformer}}", "nmt_train={width: 8192, heads: 8}")
    assert not (tmp_path / "out").exists()


def test_a_disk_too_small_for_the_checkpoints(run, monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10_000))
    with pytest.raises(llmmt.LlmmtError, match="for its models and checkpoints"):
        run()
    assert not (tmp_path / "out").exists()


def test_a_quality_curve_without_a_snapshot(run):
    with pytest.raises(llmmt.LlmmtError, match=r"2 updates.* Lower `pretrain.snapshot_every`"):
        run("quality_curve=true", "pretrain.snapshot_every=2")


def test_fine_tuning_that_would_have_no_examples_after_its_pretraining(run):
    with pytest.raises(llmmt.LlmmtError, match=r"Check `data.sft_dev` and `sft.max_length`"):
        run("sft.max_length=5")


def test_advice_names_only_settings_that_a_recipe_has():
    with pytest.raises(llmmt.LlmmtError) as raised, in_recipe_terms("x", {"sft": SftJob}):
        raise llmmt.LlmmtError("Use --no-start-token, --epochs 2, --model or --also.")
    assert str(raised.value) == (
        "x: Use `sft.start_token=false`, `sft.epochs=2`, `model` or --also (which a recipe cannot "
        "set here)."
    )


def test_under_a_launcher_the_described_cards_are_planned_for(run, monkeypatch):
    cluster = ["launcher=no-such-launcher -m", "scratch={width: 8192, layers: 80, heads: 64}"]
    with pytest.raises(llmmt.LlmmtError, match=r"cannot fit.* 2 x a6000"):
        run(*cluster, "card=a6000", "gpus=2")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**9))
    with pytest.raises(llmmt.LlmmtError, match="for its models and checkpoints"):
        run(*cluster)


def test_copying_the_source_is_a_baseline_and_no_mistake(run, pairs, tmp_path):
    (tmp_path / "copy.txt").write_text("".join(f"{pair.source}\n" for pair in pairs[297:302]))
    copy = "copy: {kind: given, given: {en-ja: copy.txt}}"
    outcome = run(f"systems={{mono: {{pretrain: null, sft: null}}, {copy}}}", "baseline=copy")
    assert outcome.systems == ["copy", "mono"]
