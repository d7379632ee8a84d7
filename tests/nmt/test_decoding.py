import json
import shutil

import pytest
import tokenizers
import torch
import transformers

import llmmt
from llmmt.corpus.languages import Langs
from llmmt.decode.backend import TranslationOptions
from llmmt.decode.loading import open_backend
from llmmt.decode.search import Search
from llmmt.models.folders import ModelFolder
from llmmt.runtime.errors import LlmmtError

SHAPE = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 2, "init_std": 0.4}
SHAPE |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "scale_embedding": True}
SHAPE |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "max_position_embeddings": 64}
CODES = ["eng_Latn", "jpn_Jpan", "zho_Hans", "zho_Hant", "arb_Arab"]
pytestmark = pytest.mark.filterwarnings("ignore:Recommended")


@pytest.fixture(scope="module")
def opus(tmp_path_factory, trained):
    """Random weights in OPUS-MT's layout: its own ids, padding last, a bias, language tokens."""
    folder = tmp_path_factory.mktemp("opus")
    pieces = list(json.loads((trained / "vocab.json").read_text()))[:259:-1]
    tokens = ["</s>", "<unk>", ">>jpn<<", ">>kor<<", *pieces, "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    config = {"source_lang": "eng", "target_lang": "mul"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    for name in ("source.spm", "target.spm"):
        shutil.copy(trained / name, folder)
    pad = len(tokens) - 1
    ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "forced_eos_token_id": None}
    torch.manual_seed(0)
    config = transformers.MarianConfig(
        vocab_size=len(tokens), activation_function="swish", **ids, **SHAPE
    )
    model = transformers.MarianMTModel(config)
    model.final_logits_bias[0, [0, pad]] = torch.tensor([4.0, 6.0])
    model.generation_config.bad_words_ids = [[pad]]
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def nllb(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("nllb")
    learnt = tokenizers.SentencePieceBPETokenizer()
    texts, specials = [x for pair in pairs for x in pair], ["<s>", "<pad>", "</s>", "<unk>"]
    learnt.train_from_iterator(texts, 400, special_tokens=specials, show_progress=False)
    bpe = json.loads(learnt.to_str())["model"]
    tokenizer = transformers.NllbTokenizer(
        bpe["vocab"], list(map(tuple, bpe["merges"])), extra_special_tokens=CODES
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.M2M100Config(
        vocab_size=len(tokenizer), tie_word_embeddings=False, **SHAPE
    )
    model = transformers.M2M100ForConditionalGeneration(config)
    model.lm_head.weight.data[2] *= 2.5  # so that some outputs end
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize("kind", ["trained", "opus", "nllb"])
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

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    options = {"num_beams": beam, "max_length": None} | (
        {"length_penalty": 0.8} if beam > 1 else {}
    )
    if kind == "nllb":
        options["forced_bos_token_id"] = tokenizer.convert_tokens_to_ids("jpn_Jpan")
    for source, asked, (ids,) in zip(sources, requests, found, strict=True):
        inputs = tokenizer((">>jpn<<" if kind == "opus" else "") + source, return_tensors="pt")
        expected = model.generate(**inputs, max_new_tokens=asked.limit, **options)[0, 1:]
        assert ids == expected.tolist()
        if kind == "trained":
            assert backend.tokenizer.decode(ids) == tokenizer.decode(ids, skip_special_tokens=True)
    assert len({tuple(ids) for (ids,) in found}) > 2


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
        assert [tokenizer.source_tokens[id_] for (id_,) in tags] == codes.split()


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
    with pytest.raises(LlmmtError, match="Choose from: arb_arab"):
        llmmt.Translator(nllb, langs="en-ar_latn")
    assert llmmt.Translator(nllb, langs="en_gb-ar_eg")([""]) == [""]
