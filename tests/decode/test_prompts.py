"""The prompts of translating, against transformers' `apply_chat_template`."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import llmmt
from llmmt.convert.portable import write_companions
from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import write_pairs
from llmmt.models.end_tokens import declared_end_tokens
from llmmt.models.folders import ModelFolder
from llmmt.stages.translate.prompting import under_one_rule
from llmmt.stages.translate.translator import TranslatorSettings
from llmmt.tokens.prompts import untrained_prompts
from llmmt.tokens.tokenizer import load_tokenizer
from tests.decode.chat_models import TEMPLATES, applied

SOURCE = "A red door."
ASKED = "Translate this from English to Japanese. Reply with the translation only.\n\n"
PLAIN = "Translate this from English to Japanese:\nEnglish: {}\nJapanese:"


def job(model, langs="en-ja", **options):
    return TranslatorSettings.parse({"model": str(model), "langs": langs, **options})


def prompt_and_stops(model, source=SOURCE, **options):
    settings = job(model, **options)
    backend = settings.open_backend()
    task = settings.task(backend, settings.langs)
    return backend.requests([source], task)[0].prompt, backend.stops(task)


def prompt(*args, **options):
    return prompt_and_stops(*args, **options)[0]


def spelt(model, ids):
    return AutoTokenizer.from_pretrained(model).decode(ids)


@pytest.mark.parametrize("name", ["plain", "start token", "thinking switch", "marked answers"])
def test_a_chat_model_gets_its_template(chat_model, corpus_file, pairs, name):
    model, off = chat_model(name), {"enable_thinking": False}
    assert prompt(model) == applied(model, [ASKED + SOURCE], **off)
    turns = [text for a, b in pairs[:2] for text in (f"Into ja: {a}", b)] + [f"Into ja: {SOURCE}"]
    options = {"prompt": "Into {target_code}: {source}", "system_prompt": "Read {source_name}."}
    found = prompt(model, examples=corpus_file, shots=2, **options)
    assert found == applied(model, turns, "Read English.", **off)


@pytest.mark.parametrize("place", ["config", "named", "processor"])
def test_templates_are_found_wherever_they_are_stored(chat_model, place):
    model, text = chat_model(None), TEMPLATES["plain"]
    file = model / ("chat_template.json" if place == "processor" else "tokenizer_config.json")
    stored = [{"name": "tools", "template": ""}, {"name": "default", "template": text}]
    config = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps(config | {"chat_template": stored if place == "named" else text}))
    assert prompt(model) == applied(chat_model("plain"), [ASKED + SOURCE])


def test_neither_the_date_nor_open_thinking_reaches_the_translation(chat_model):
    dated, thinking = chat_model("date"), chat_model("always thinks")
    assert spelt(dated, prompt(dated)).startswith("Today is 26 Jul 2024.\n<|turn|>user")
    assert spelt(thinking, prompt(thinking)).endswith("assistant\n<think>\n\n</think>\n\n")
    channels = chat_model("channels")
    assert spelt(channels, prompt(channels)).endswith("<|turn|>assistant\n<s>")


def test_a_template_that_takes_only_lists(chat_model):
    model = chat_model("lists")
    assert prompt(model) == applied(model, [[{"type": "text", "text": ASKED + SOURCE}]])


def test_a_template_that_takes_language_codes(chat_model, corpus_file, pairs):
    model = chat_model("language codes")

    def content(text, target):
        return [
            {"type": "text", "text": text, "source_lang_code": "en", "target_lang_code": target}
        ]

    assert prompt(model, langs="en-pt_br") == applied(model, [content(SOURCE, "pt-BR")])
    turns = [content(pairs[0].source, "ja"), pairs[0].target, content(SOURCE, "ja")]
    assert prompt(model, examples=corpus_file, shots=1) == applied(model, turns)
    own_words = prompt(model, prompt="Politely: {source}")
    assert own_words == applied(chat_model("start token"), [f"Politely: {SOURCE}"])
    with pytest.raises(llmmt.LlmmtError, match="does not know en-de"):
        prompt(model, langs="en-de")


@pytest.mark.parametrize(
    ("template", "options", "message"),
    [
        ("no system", {"system_prompt": "Hi."}, "No system.*Leave --system-prompt out"),
        ("drops system", {"system_prompt": "Hi."}, "no place for a system prompt"),
        (None, {"system_prompt": "Hi."}, "needs a chat template"),
        ("changes text", {}, "unchanged.*--no-chat-template"),
        ("plain", {"prompt": "To {target_nmae}: {source}"}, "{target_nmae}.*target_name"),
        (None, {"prompt": "{source} {target}"}, "{target} that nothing fills"),
        ("plain", {"system_prompt": "{source}"}, "{source} that nothing fills"),
    ],
)
def test_prompts_that_cannot_be_made_are_refused(chat_model, template, options, message):
    with pytest.raises(llmmt.LlmmtError, match=message):
        llmmt.Translator(chat_model(template), "en-ja", **options)


def test_special_tokens_are_tokens_in_a_prompt_and_text_in_a_sentence(chat_model, base):
    for model, token in ((chat_model(None), "<|turn|>"), (base, "[SEP]")):
        tokenizer = load_tokenizer(model)
        id_, start = tokenizer.token_id(token), tokenizer.opening(model == base)
        for source in (SOURCE, f"Type {token} or </s>."):
            (text,) = tokenizer.encode([f"a {source}"])
            assert prompt(model, source, prompt=token + "a {source}" + token) == [
                *start,
                *(id_, *text, id_),
            ]
    assert prompt(base, prompt="<s>{source}").count(2) == 1


def test_examples_stay_text(chat_model, tmp_path, pairs):
    example = pairs[0]._replace(source=r"Open C:\new\table.txt, {source} and <|end|>.")
    write_pairs(tmp_path / "shots.tsv", [example, *pairs[:20]])
    options = {"examples": tmp_path / "shots.tsv", "shots": 1}
    plain, chat = chat_model(None), chat_model("plain")
    tokenizer = load_tokenizer(plain)
    assert tokenizer.decode(prompt(plain, **options)) == (
        f"{PLAIN.format(example.source)} {example.target}\n\n{PLAIN.format(SOURCE)}"
    )
    assert example.source in tokenizer.decode(prompt(chat, **options))


def test_the_start_token_follows_the_tokenizer(chat_model, base, tmp_path):
    model = chat_model("plain")
    text = PLAIN.format(SOURCE)
    assert prompt(model, chat_template=False) == AutoTokenizer.from_pretrained(model).encode(text)
    assert prompt(base)[0] == 2
    without = shutil.copytree(base, tmp_path / "model")
    (without / "tokenizer_config.json").write_text('{"add_bos_token": false}')
    assert prompt(without) == prompt(base)[1:]


def test_every_declared_end_token_stops(chat_model, tuned, tmp_path):
    model = chat_model("plain", eos_token_id=[1, 40])
    (model / "generation_config.json").write_text('{"eos_token_id": [41, 50256]}')
    end_of_turn = load_tokenizer(model).token_id("<|end|>")
    assert prompt_and_stops(model)[1] == {1, 40, 41, end_of_turn}
    released = shutil.copytree(tuned, tmp_path / "model")
    shutil.copy(model / "generation_config.json", released)
    shutil.copy(model / "chat_template.jinja", released)
    assert prompt_and_stops(released) == (prompt(tuned), {3})


def test_a_base_model_with_a_chat_template_is_taught_its_own_end_token(chat_model, tmp_path):
    model, pretrained = chat_model("plain"), tmp_path / "pretrained"
    (model / "generation_config.json").unlink()
    shutil.copytree(model, pretrained)
    write_companions(pretrained, ModelFolder(str(model)), None)
    for folder in (ModelFolder(str(model)), ModelFolder(str(pretrained))):
        tokenizer, both = folder.tokenizer, dict.fromkeys([Langs("en", "ja"), Langs("ja", "en")])
        prompts = untrained_prompts(tokenizer, declared_end_tokens(folder), chat_template=True)
        ends = prompts.extended(tokenizer, both, None).end_ids(tokenizer)
        assert list(map(tokenizer.token, ends)) == ["</s>", "<|end|>"]


def test_a_prompt_replaces_a_fine_tuned_models_own(tuned):
    found = prompt(tuned, langs="en-fr", prompt="Into {target_name}:\\n{source}")
    assert found == [2, *load_tokenizer(tuned).encode([f"Into French:\n{SOURCE}"])[0]]


def test_only_a_changed_prompt_format_makes_translations_stale(chat_model, base, tuned):
    def prompt_files(folder):
        return {name: x for name, x in job(folder).inputs().items() if name != "model"}

    assert prompt_files(base) == prompt_files(tuned) == {}
    (files,) = prompt_files(chat_model("plain")).values()
    assert [file.name for file in files] == ["chat_template.jinja", "generation_config.json"]
    assert prompt_files(chat_model(None))  # it no longer gets a start token


def test_systems_are_compared_under_one_line_break_rule(base, tuned):
    def rules(*jobs):
        return [each.line_break for each in under_one_rule(jobs)]

    assert rules(job(tuned), job(tuned, beam=2)) == [None, None]
    assert rules(job(base), job(tuned)) == [None, "cut"]
    assert rules(job(base), job(tuned, line_break="join")) == ["join", "join"]
    with pytest.raises(llmmt.LlmmtError, match="Set it once"):
        rules(job(base, line_break="cut"), job(tuned, line_break="join"))


def test_smollm2_instruct_equals_apply_chat_template_and_generate():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sources = ["Good morning.", "The cat sleeps on the bed.", "Where is the station?"]
    options = {"prompt": "Translate into French: {source}", "line_break": "join"}
    translator = llmmt.Translator(name, "en-fr", **options)
    found = translator(sources)
    backend = translator.settings.open_backend()
    requests = backend.requests(sources, translator.settings.task(backend, Langs("en", "fr")))
    del translator
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for source, request, text in zip(sources, requests, found, strict=True):
        messages = [{"role": "user", "content": f"Translate into French: {source}"}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        assert inputs.input_ids.tolist() == [request.prompt]
        output = model.generate(**inputs, do_sample=False, max_new_tokens=request.limit)
        expected = tokenizer.decode(output[0, len(request.prompt) :], skip_special_tokens=True)
        assert text.split() == expected.split()
