"""`llmmt extend`, for each kind of tokenizer."""

import io
import json
import lzma
from itertools import islice

import pytest
import sentencepiece
import tokenizers
import torch
from peft import PeftModel
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer

import llmmt
from llmmt.corpus.pairs import write_pairs
from llmmt.tokens.extension.learning import add_tokens
from llmmt.tokens.extension.vocabularies import Vocabulary
from llmmt.tokens.tokenizer import load_tokenizer, write_byte_bpe
from tests.families import logit_error, save_family
from tests.helpers import DATA, needs_data, save_rinna_tokenizer
from tests.train import reference

ODD_TEXTS = ["Grüße,  𠮷 and 😀\n", "<s>text</s><|turn|>", "Привет, мир", "本 <0xE6>"]
LATE_SPECIAL = "<|turn|>"


def sentencepiece_bpe(folder, texts):
    """As Llama 2's tokenizer.model."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    added = {"400": {"content": LATE_SPECIAL, "special": True}}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))


def sentencepiece_style(model, trainer):
    """As Gemma's and Mistral's tokenizer.json: characters, with a fallback to bytes."""

    def write(folder, texts):
        learner = tokenizers.Tokenizer(model())
        learner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
        reserved = ["<s>", "</s>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
        options = {"unk_token": "<unk>"} if model is models.Unigram else {}
        learner.train_from_iterator(
            texts, trainer(vocab_size=400, special_tokens=reserved, show_progress=False, **options)
        )
        definition = json.loads(learner.to_str())
        definition["model"]["byte_fallback"] = True
        definition |= {"added_tokens": definition["added_tokens"][:3], "pre_tokenizer": None}
        final = tokenizers.Tokenizer.from_str(json.dumps(definition))
        final.normalizer = normalizers.Replace(" ", "▁")
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        final.decoder = decoders.Sequence(steps)
        final.save(str(folder / "tokenizer.json"))
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))

    return write


KINDS = {
    "byte-level BPE": lambda folder, texts: write_byte_bpe(folder, texts, 400),
    "BPE tokenizer.json": sentencepiece_style(models.BPE, trainers.BpeTrainer),
    "Unigram tokenizer.json": sentencepiece_style(models.Unigram, trainers.UnigramTrainer),
    "BPE tokenizer.model": sentencepiece_bpe,
    "Unigram spiece.model": lambda folder, texts: save_rinna_tokenizer(folder, texts, 140),
}


def english_model(folder, kind, pairs, family="llama", **config):
    """A model whose tokenizer has seen no Japanese, with a special token after its vocabulary."""
    (own := folder / "tokenizer").mkdir()
    KINDS[kind](own, [pair.source for pair in pairs] + ["< | / > turn"] * 20)
    if (file := own / "tokenizer.json").exists():
        backend = tokenizers.Tokenizer.from_file(str(file))
        backend.add_special_tokens([LATE_SPECIAL])
        backend.save(str(file))
    return save_family(folder / "base", own, family, **config)


@pytest.mark.parametrize("kind", KINDS)
def test_new_tokens_shorten_one_language_and_change_nothing_else(kind, pairs, tmp_path):
    base, out = english_model(tmp_path, kind, pairs), tmp_path / "out"
    write_pairs(tmp_path / "pairs.tsv", pairs[:300])
    results = llmmt.extend(tmp_path / "pairs.tsv", langs="en-ja", model=base, tokens=150, out=out)
    old, new = load_tokenizer(base), load_tokenizer(out)
    assert len(new) - len(old) == results.results["new_tokens"] == 150
    assert [new.token(id_) for id_ in range(len(old))] == list(map(old.token, range(len(old))))
    assert new.special_tokens == old.special_tokens

    english, japanese = map(list, zip(*pairs[300:], strict=True))
    texts = english + japanese + ODD_TEXTS
    for before, after in zip(old.encode(texts), new.encode(texts), strict=True):
        assert new.decode(after) == old.decode(before)
        assert after == before or max(after) >= len(old)
    assert new.encode(english) == old.encode(english)
    assert sum(map(len, new.encode(japanese))) < 0.5 * sum(map(len, old.encode(japanese)))
    assert AutoTokenizer.from_pretrained(out)(japanese, add_special_tokens=False).input_ids == (
        new.encode(japanese)
    )

    was, now = map(AutoModelForCausalLM.from_pretrained, (base, out))
    checked = 0
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        before, after = was.get_parameter(name), now.get_parameter(name)
        assert torch.equal(after[: len(old)], before)
        for id_ in range(len(old), len(new)):
            text = new.decode([id_])
            if "\ufffd" not in text:  # whole characters, which the old tokenizer spelt in bytes
                count = len(text.encode()) + new.token(id_).startswith("▁")
                pieces = old.encode([text])[0][-count:]
                torch.testing.assert_close(after[id_], before[pieces].mean(0))
                checked += 1
    assert checked > 100


@pytest.mark.parametrize("family", ["llama", "gemma3"])  # apart, and tied
def test_lora_trains_the_new_embeddings_and_exports(family, pairs, corpus_file, tmp_path):
    base, extended = english_model(tmp_path, "byte-level BPE", pairs, family), tmp_path / "extended"
    llmmt.extend(corpus_file, langs="en-ja", model=base, tokens=100, out=extended)
    llmmt.pack(pairs[:12], langs="en-ja", tokenizer=extended, length=64, out=tmp_path / "rows")
    settings = {"data": tmp_path / "rows", "dev": tmp_path / "rows", "learning_rate": 0.01}
    done = llmmt.pretrain(model=extended, method="lora", out=tmp_path / "tuned", **settings)
    llmmt.export(model=str(tmp_path / "tuned"), out=tmp_path / "merged")
    start, merged = reference.load(extended), reference.load(tmp_path / "merged")
    old = len(load_tokenizer(base))
    for end in ("get_input_embeddings", "get_output_embeddings"):
        before, after = (getattr(model, end)().weight for model in (start, merged))
        assert torch.equal(after[:old], before[:old])
        assert (after[old : old + 100] - before[old : old + 100]).abs().max() > 0.005
    assert merged.config.tie_word_embeddings == (family == "gemma3")
    assert logit_error(merged, PeftModel.from_pretrained(start, tmp_path / "tuned")) < 1e-5
    examples = reference.row_examples(tmp_path / "rows")
    loss = reference.padded_loss(merged, examples).item()
    assert loss == pytest.approx(done.results["dev_loss"], rel=1e-4)


def test_a_corpus_with_nothing_to_add_is_refused(pairs, tmp_path):
    base = english_model(tmp_path, "byte-level BPE", pairs)
    with pytest.raises(llmmt.LlmmtError, match="No new ja token occurs 500 times"):
        llmmt.extend(pairs[:3], langs="en-ja", model=base, min_count=500, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@needs_data
def test_smollm2_needs_under_half_the_tokens_for_held_out_japanese(tmp_path):
    old = load_tokenizer("HuggingFaceTB/SmolLM2-135M")
    with lzma.open(DATA / "kyoto-wiki/train.tsv.xz", "rt", encoding="utf-8") as lines:
        texts = [line.rstrip("\n").split("\t")[2] for line in islice(lines, 0, None, 10)]
    vocabulary = Vocabulary.of(old)
    add_tokens(vocabulary, texts, count=8000, min_count=5)
    old.copy_to(tmp_path)
    vocabulary.save(tmp_path / "tokenizer.json")
    held_out = (DATA / "kftt-data-1.0/data/orig/kyoto-test.ja").read_text("utf-8").splitlines()
    before, after = (sum(map(len, t.encode(held_out))) for t in (old, load_tokenizer(tmp_path)))
    assert after < before / 2
