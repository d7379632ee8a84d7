import io
import json
import shutil

import pytest
import sentencepiece
import torch
from huggingface_hub import ModelCard
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import llmmt
from llmmt.convert.tokenizer import save_portable
from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import one_line
from llmmt.metrics.optimised import Optimised, recorded
from llmmt.runtime.manifest import Manifest
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.tokenizer import load_tokenizer
from tests.decode.run_cards import run_card
from tests.helpers import DATA, needs_data

AWKWARD = ["a\nb  c ", " 鬱𠮷 😀", "literal </s> and <s> and <0x0A>", "Hello , world !"]


def test_a_merged_adapter_runs_in_plain_transformers(tuned, load, tmp_path, pairs):
    torch.manual_seed(0)
    lora = LoraConfig(target_modules=["query_key_value"], init_lora_weights=False)
    adapted = get_peft_model(load(tuned), lora).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    prompts = Prompts.load(tuned)
    prompts.save(tmp_path / "adapter")
    out = tmp_path / "merged"
    llmmt.export(model=str(tmp_path / "adapter"), out=out)

    text = prompts.templates["en-ja"].format(source=pairs[0].source)
    ids = AutoTokenizer.from_pretrained(out)(text, return_tensors="pt").input_ids
    assert ids.tolist() == prompts.encode(load_tokenizer(tuned), Langs("en", "ja"), pairs[0][:1])
    logits = AutoModelForCausalLM.from_pretrained(out)(ids).logits
    torch.testing.assert_close(logits, adapted(ids).logits, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(logits, load(tuned)(ids).logits, atol=1e-2)
    card = ModelCard.load(out / "README.md")
    assert card.data.language == ["en", "ja"]
    assert "日本語: {source}" in card.text
    assert Prompts.load(out) == prompts


def test_transformers_reads_the_exported_rinna_tokenizer_as_sentencepiece_does(base, tmp_path):
    llmmt.export(model=str(base), weights="bf16", out=tmp_path / "hf")
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(base / "spiece.model"))
    exported = AutoTokenizer.from_pretrained(tmp_path / "hf")
    for text in AWKWARD:
        assert exported.encode(text) == [2, *pieces.encode(text)]
        assert exported.decode(pieces.encode(text)) == text
    assert json.loads((tmp_path / "hf" / "config.json").read_text())["dtype"] == "bfloat16"


@needs_data
@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_other_sentencepiece_models_convert_too(kind, tmp_path):
    files = [DATA / "wmt20" / f"newstest2020-enja.{code}" for code in ("en", "ja")]
    lines = [line for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines[::4]),
        model_writer=model,
        model_type=kind,
        vocab_size=2500,
        byte_fallback=True,
        minloglevel=2,
    )
    (tmp_path / "tokenizer.model").write_bytes(model.getvalue())
    (out := tmp_path / "out").mkdir()
    save_portable(load_tokenizer(tmp_path), out, False)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    assert AutoTokenizer.from_pretrained(out)(lines).input_ids == pieces.encode(lines)


@pytest.mark.parametrize("kind", ["gpt_neox", "llama"])
def test_ctranslate2_translates_as_the_original_does(kind, lively, tmp_path, pairs):
    pytest.importorskip("ctranslate2")
    model, sources = lively(kind), [pair.source for pair in pairs[:12]]
    if kind == "llama":
        Prompts.for_directions([Langs("en", "ja")], {}).save(model)
    llmmt.export(model=str(model), format="ctranslate2", out=tmp_path / "ct2")
    exported = llmmt.Translator(tmp_path / "ct2", "en-ja")
    assert exported.translations(sources) == llmmt.Translator(model, "en-ja").translations(sources)
    with pytest.raises(llmmt.LlmmtError, match=r"line 1: .* 256 tokens"):
        exported(["鬱" * 100])

    small = llmmt.export(model=str(model), format="ctranslate2", weights="int8", out=tmp_path / "8")
    assert small.results["bytes"] < sum(f.stat().st_size for f in (tmp_path / "ct2").iterdir())
    assert any(llmmt.Translator(tmp_path / "8", "en-ja", beam=2)(sources[:3]))


def test_a_chat_model_keeps_its_format_in_ctranslate2(chat_model, tmp_path, pairs):
    pytest.importorskip("ctranslate2")
    model, sources = chat_model("start token"), [pair.source for pair in pairs[:4]]
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [*range(260, 300)]}))
    llmmt.export(model=str(model), format="ctranslate2", out=tmp_path / "ct2")
    expected = llmmt.Translator(model, "en-ja").translations(sources)
    assert llmmt.Translator(tmp_path / "ct2", "en-ja").translations(sources) == expected


def test_the_conversion_is_checked_on_the_cpu(base, tmp_path, monkeypatch):
    ctranslate2 = pytest.importorskip("ctranslate2")
    monkeypatch.setattr(ctranslate2, "get_cuda_device_count", lambda: 1)  # one that it cannot use
    assert llmmt.export(model=str(base), format="ctranslate2", out=tmp_path / "ct2").results


def test_a_card_keeps_the_attentions_soft_cap(chat_model, tmp_path, pairs, monkeypatch):
    model = chat_model(
        None,
        "gemma2",
        attn_logit_softcapping=0.5,
        query_pre_attn_scalar=1,
        tie_word_embeddings=False,
    )
    Prompts.for_directions([Langs("en", "ja")], {}).save(model)
    llmmt.export(model=str(model), out=tmp_path / "hf")
    monkeypatch.chdir(tmp_path)
    sources = [pair.source for pair in pairs[:4]]
    expected = [best for (best,) in llmmt.Translator(model, "en-ja").n_best(sources, 1)]
    requests = [(source, best.tokens) for source, best in zip(sources, expected, strict=True)]
    found = run_card(tmp_path / "hf", "transformers", requests)
    assert [one_line(text.replace("\0", "")) for text in found] == [x.text for x in expected]


def test_what_a_model_was_optimised_on_follows_it(tuned, tmp_path):
    model = shutil.copytree(tuned, tmp_path / "model")
    Manifest(stage="sft", settings={"select": "chrf"}, inputs={}).write(model / "manifest.json")
    exported = llmmt.export(model=str(model), out=tmp_path / "hf")
    (tmp_path / "in").write_text("Hi.\n")
    options = {"model": str(tmp_path / "hf"), "langs": "en-ja", "out": tmp_path / "out"}
    for manifest in (exported, llmmt.translate(tmp_path / "in", **options)):
        assert recorded(manifest) == [Optimised(metric="chrf", by="selection")]


def test_a_conversion_that_changes_the_model_is_refused(lively, tmp_path):
    pytest.importorskip("ctranslate2")
    model = lively("gpt_neox", rotary_emb_base=20)
    with pytest.raises(llmmt.LlmmtError, match="does not compute"):
        llmmt.export(model=str(model), format="ctranslate2", out=tmp_path / "ct2")
    assert not list(tmp_path.iterdir())
