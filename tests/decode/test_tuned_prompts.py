"""The prompts of fine-tuning, and how a fine-tuned model keeps them."""

import json
from functools import partial

import pytest

import llmmt
from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import write_pairs
from llmmt.stages.llm.sft import stage
from llmmt.stages.llm.sft.settings import SftSettings
from llmmt.tokens.examples import Examples
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.tokenizer import load_tokenizer
from tests.decode.chat_models import TEMPLATES, applied

EN_JA = Langs("en", "ja")


@pytest.fixture
def sft(tmp_path, pairs):
    write_pairs(tmp_path / "pairs.tsv", pairs[:8])
    settings = {"langs": "en-ja", "directions": "en-ja", "max_steps": 2, "select": "last"}
    return partial(llmmt.sft, tmp_path / "pairs.tsv", out=tmp_path / "out", **settings)


@pytest.fixture
def first_examples(monkeypatch):
    """The first training example of each run, as its prompt and its answer."""
    found, train = [], stage._train

    def watched(job, folder, prompts, prepared, group, draft):
        examples = Examples.open(draft.work / "examples" / "train", folder.tokenizer)
        ids, cut = examples[0].tolist(), examples.prompt_lengths[0]
        found.append((ids[:cut], ids[cut:]))
        train(job, folder, prompts, prepared, group, draft)

    monkeypatch.setattr(stage, "_train", watched)
    return found


def test_a_chat_model_trains_in_its_template_and_goes_on_in_it(
    sft, chat_model, first_examples, pairs, tmp_path
):
    model, (source, target) = chat_model("start token"), pairs[0]
    tokenizer = load_tokenizer(model)
    words = {"en-ja": "To {target_name}: {source}"}
    sft(model=model, method="full", prompts=words, system_prompt="Be brief.")
    asked = applied(model, [f"To Japanese: {source}"], "Be brief.")
    answer = [*tokenizer.encode([target])[0], tokenizer.token_id("<|end|>")]
    assert first_examples == [(asked, answer)]

    sft(model=tmp_path / "out", directions="ja-en", out=tmp_path / "more")
    default = "Translate this from Japanese to English. Reply with the translation only.\n\n"
    assert first_examples[1][0] == applied(model, [default + target], "Be brief.")
    more = Prompts.load(tmp_path / "more")
    assert more.encode(tokenizer, EN_JA, [source]) == [asked]
    assert all(llmmt.Translator(tmp_path / "more", "en-ja")([source]))

    (model / "chat_template.jinja").write_text(TEMPLATES["plain"])
    with pytest.raises(llmmt.LlmmtError, match="chat template changed"):
        sft(model=model, method="full", prompts=words, system_prompt="Be brief.")


def test_a_field_that_nothing_fills_is_refused(sft, base, tmp_path):
    with pytest.raises(llmmt.LlmmtError, match=r"\{lang\} that nothing fills"):
        sft(model=base, prompts={"en-ja": "To {lang}: {source}"})
    assert not list(tmp_path.glob("out*"))


def test_the_lowest_ter_is_selected(sft, base, corpus_file):
    options = {"dev": corpus_file, "dev_sample": 2, "overlap": "count", "eval_every": 1}
    results = sft(model=base, select="ter", learning_rate=0.05, max_steps=3, **options).results
    scores = [point["ter"] for point in results["details"]["curve"]]
    assert results["ter"] == min(scores) < max(scores)


def test_kept_prompts_of_version_0_1_keep_their_ids(chat_tokenizer):
    tokenizer, backward = load_tokenizer(chat_tokenizer), EN_JA.reversed
    old = Prompts.model_validate({"templates": {"eng_latn-jpn": "<|turn|>{source}"}})
    expected = [[tokenizer.start_id, *tokenizer.encode(["<|turn|>a"])[0]]]
    assert old.extended(tokenizer, {backward: None}, None).encode(tokenizer, EN_JA, "a") == expected
    with pytest.raises(llmmt.LlmmtError, match="en-ja prompt as text"):
        old.extended(tokenizer, {backward: "<|turn|>{source}"}, None)


def as_version_0_1(manifest):
    record = json.loads(manifest.read_text())
    del record["settings"]["chat_template"], record["settings"]["system_prompt"]
    del record["inputs"]["the chat template"]
    record["settings"] |= {"langs": "en-jpn", "directions": ["en-jpn"]}
    manifest.write_text(json.dumps(record))


def test_a_run_of_version_0_1_resumes_with_plain_prompts_and_stays_fresh(
    sft, chat_model, first_examples, pairs, tmp_path, monkeypatch
):
    model, work = chat_model("plain"), tmp_path / "out.partial"
    run = partial(sft, model=model, save_every=1)

    def interrupted():
        with monkeypatch.context() as patch:
            patch.setattr("llmmt.convert.trained.finish_trained", lambda *args: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                run()

    interrupted()
    (work / "prompts.json").unlink()
    as_version_0_1(work / "manifest.json")
    interrupted()
    finished = run()
    tokenizer = load_tokenizer(model)
    template = (
        "Translate this from English to Japanese (Japan):\nEnglish: {source}\nJapanese (Japan):"
    )
    text = template.format(source=pairs[0].source)
    asked, answer = tokenizer.encode([text, pairs[0].target])
    assert first_examples[1:] == 2 * [([tokenizer.start_id, *asked], [*answer, tokenizer.end_id])]
    assert Prompts.load(tmp_path / "out") == Prompts(templates={"en-ja": template})
    assert run() == finished
    assert len(first_examples) == 3


def test_dev_translations_under_zero_3_are_refused_by_the_settings_alone():
    SftSettings.parse({"deepspeed": "zero2", "select": "chrf"}).check()
    with pytest.raises(llmmt.LlmmtError, match="Under ZeRO-3"):
        SftSettings.parse({"deepspeed": "zero3", "select": "chrf"}).check()
