import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import llmmt
from llmmt.corpus.languages import Langs
from llmmt.decode import transfers
from llmmt.decode.backend import TranslationOptions
from llmmt.decode.engine.trial import DecodingPath, try_engine
from llmmt.decode.loading import open_backend
from llmmt.decode.search import Request, Search
from llmmt.decode.seq2seq.backend import seq2seq_tokenizer
from llmmt.models.folders import ModelFolder
from llmmt.models.seq2seq.loading import load_seq2seq
from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.seq2seq.tokenizers import choose_code
from tests.decode.reference import decode
from tests.decode.traced import TracedSeq2SeqEngine
from tests.helpers import DATA, needs_data
from tests.nmt.families import FAMILIES, as_its_card_says

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize("kind", ["trained", *FAMILIES])
def test_search_equals_generate(request, unseen, kind, beam):
    folder, sources = request.getfixturevalue(kind), [pair.source for pair in unseen[:7]]
    sources += ["The king", "book book book at school?"]
    backend = open_backend(ModelFolder(str(folder)), "fp32", 6 * beam)
    task, end = (
        TranslationOptions(Langs("en", "ja"), Search(beam, 0.8), 0.5),
        backend.tokenizer.end_id,
    )
    requests = [r._replace(limit=r.limit - 22) for r in backend.requests(sources, task)]
    found = backend.decoder().decode(requests, task.search, frozenset([end]), lambda n: None)

    tokenizer, prefix, opening = as_its_card_says(kind, folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    options = {"num_beams": beam, "max_length": None} | (
        {"length_penalty": 0.8} if beam > 1 else {}
    )
    options |= opening
    for source, asked, ((ids, _),) in zip(sources, requests, found, strict=True):
        inputs = tokenizer(prefix + source, return_tensors="pt")
        expected = model.generate(**inputs, max_new_tokens=asked.limit, **options)[0, 1:]
        assert ids == expected.tolist()
        if kind in ("trained", "t5", "madlad", "mbart50"):
            assert backend.tokenizer.decode(ids) == tokenizer.decode(ids, skip_special_tokens=True)
    assert len({tuple(best.ids) for (best,) in found}) > 2


@pytest.mark.parametrize("kind", FAMILIES)
def test_every_family_passes_the_check_that_a_gpu_makes(request, kind):
    backend = open_backend(ModelFolder(str(request.getfixturevalue(kind))), "fp32", None)
    assert try_engine(backend.decoder()) == DecodingPath(engine=True)


def test_recorded_steps_a_pass_ahead_give_the_same_outputs(t5, monkeypatch):
    engine = open_backend(ModelFolder(str(t5)), "fp32", None).decoder()
    requests = [Request(list(range(5, 7 + n)), 3 + n % 7) for n in range(14)]
    expected = decode(engine, requests, Search(2), frozenset([1]))
    monkeypatch.setitem(transfers.PASSES_AHEAD, "cpu", 1)
    traced = TracedSeq2SeqEngine(engine.model, 10, defaults=engine.defaults)
    assert decode(traced, requests, Search(2), frozenset([1])) == expected
    assert traced.replays


def test_samples_do_not_depend_on_their_batch(opus, unseen):
    sources, task = (
        [p.source for p in unseen[:4]],
        TranslationOptions(Langs("en", "ja"), Search(samples=3), 0.1),
    )
    alone, together = (
        open_backend(ModelFolder(str(opus)), "fp32", rows).translate(sources, task, lambda n: None)
        for rows in (1, 64)
    )
    assert alone == together
    assert len(set(alone[0])) == 3


def test_other_directions_are_refused_without_the_weights(trained, opus, nllb, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "model", ignore=shutil.ignore_patterns("model.*"))
    assert llmmt.Translator(folder, langs="en-ja")([""]) == [""]
    for model, langs in [(folder, "ja-en"), (folder, "en-de"), (opus, "ja-ko"), (opus, "en-de")]:
        with pytest.raises(LlmmtError, match=r"translates|no one token"):
            llmmt.Translator(model, langs=langs)
    tokenizer = open_backend(ModelFolder(str(nllb)), "fp32", None).tokenizer
    for langs, codes in {"zh-ar": "zho_Hans arb_Arab", "zh_tw-ja": "zho_Hant jpn_Jpan"}.items():
        tags = tokenizer.tags(Langs.parse(langs))
        assert [tokenizer.source_tokens[id_] for id_ in tags.source + tags.target] == codes.split()


def test_a_source_that_is_too_long_is_named(opus):
    with pytest.raises(LlmmtError, match=r"line 2: .* takes 64"):
        llmmt.Translator(opus, langs="en-ja")(["Short.", "book " * 70])


@pytest.mark.parametrize("format", ["hf", "ctranslate2"])
@pytest.mark.parametrize("kind", ["trained", "opus", "nllb"])
def test_an_export_translates_as_its_model_does(request, unseen, tmp_path, kind, format):
    if format == "ctranslate2":
        pytest.importorskip("ctranslate2")
    folder, sources = request.getfixturevalue(kind), [pair.source for pair in unseen[:5]]
    llmmt.export(model=str(folder), format=format, out=tmp_path / "export")
    # CTranslate2 ends a beam search by a rule of its own.
    options = {"langs": "en-ja", "beam": None if format == "hf" else 1, "length_ratio": 0.1}
    original, exported = (llmmt.Translator(m, **options) for m in (folder, tmp_path / "export"))
    assert exported(sources) == original(sources)
    assert "pipeline_tag: translation" in (tmp_path / "export" / "README.md").read_text()
    with pytest.raises(LlmmtError):
        exported(sources, "de-en")


def test_a_script_that_the_model_lacks_is_refused(nllb):
    with pytest.raises(LlmmtError, match="Choose from: arb_Arab"):
        llmmt.Translator(nllb, langs="en-ar_latn")
    assert llmmt.Translator(nllb, langs="en_gb-ar_eg")([""]) == [""]


def test_a_models_kr_and_tw_are_kanuri_and_twi(opus, tmp_path):
    madlads = ["kr", "kr_Arab", "ko"]
    assert [choose_code(code, madlads, "") for code in ("kau", "kau_arab", "ko")] == madlads
    folder = shutil.copytree(opus, tmp_path / "opus-mt-tw-mul")
    (folder / "tokenizer_config.json").write_text('{"source_lang": "tw", "target_lang": "mul"}')
    llmmt.Translator(folder, langs="twi-ja")
    with pytest.raises(LlmmtError, match="translates tw-mul"):
        llmmt.Translator(folder, langs="zh_tw-ja")


def test_t5_takes_a_prompt_and_other_families_refuse_one(t5, opus, unseen):
    sources, short = [pair.source for pair in unseen[:3]], {"length_ratio": 0.01, "beam": 1}
    with pytest.raises(LlmmtError, match="has a task for en-ja, not for en-fr"):
        llmmt.Translator(t5, langs="en-fr")
    words = "translate {source_name} to Japanese: {source}"
    prompted = llmmt.Translator(t5, langs="en-fr", prompt=words, **short)
    assert prompted(sources) == llmmt.Translator(t5, langs="en-ja", **short)(sources)
    with pytest.raises(LlmmtError, match="only T5 takes a prompt"):
        llmmt.Translator(opus, langs="en-ja", prompt=words)


def test_an_mbart_tuned_for_one_target_refuses_the_others(mbart50, tmp_path):
    folder = shutil.copytree(mbart50, tmp_path / "many-to-one")
    english = transformers.AutoTokenizer.from_pretrained(folder).lang_code_to_id["en_XX"]
    transformers.GenerationConfig(forced_bos_token_id=english).save_pretrained(folder)
    llmmt.Translator(folder, langs="ja-en")
    with pytest.raises(LlmmtError, match="only into en"):
        llmmt.Translator(folder, langs="en-ja")


def test_madlads_embeddings_are_found_under_the_decoders_name(madlad, tmp_path):
    folder = shutil.copytree(madlad, tmp_path / "as-published")
    weights = load_file(madlad / "model.safetensors")
    weights["decoder.embed_tokens.weight"] = weights.pop("shared.weight")
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    model = load_seq2seq(ModelFolder(str(folder)), torch.float32, torch.device("cpu"))
    for layer in (model.encoder.embed_tokens, model.decoder.embed_tokens):
        assert layer.weight.equal(weights["decoder.embed_tokens.weight"])
    assert model.lm_head.weight.equal(weights["lm_head.weight"])


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_source_that_spells_the_end_token_is_text(request, kind):
    tokenizer = seq2seq_tokenizer(ModelFolder(str(request.getfixturevalue(kind))))
    assert tokenizer.end_id not in tokenizer.encode(["The <s>king</s> reads </s>"])[0]


@needs_data
def test_t5_small_equals_generate_on_news():
    sources = (DATA / "wmt-ende/newstest2014.en").read_text().splitlines()[:6]
    sources.append("Cem Özdemir is the chairman.")  # T5 has no token for Ö
    name = "google-t5/t5-small"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    asked = [f"translate English to German: {source}" for source in sources]
    ids = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).generate(
        **tokenizer(asked, padding=True, return_tensors="pt"), max_new_tokens=200
    )
    expected = tokenizer.batch_decode(ids, skip_special_tokens=True)
    assert llmmt.Translator(name, langs="en-de", beam=1)(sources) == expected
