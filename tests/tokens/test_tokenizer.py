import json

import pytest
import sentencepiece
import tokenizers
from transformers import AutoTokenizer

from llmmt.corpus.languages import Langs
from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.tokenizer import load_tokenizer

AWKWARD = [
    "one\ntwo",
    "two  spaces ",
    " 鬱蒼🙂",
    "a </s> b <s>",
    "ﾊﾝｶｸ ＡＢＣ\ttab",
    "<|endoftext|>",
]


def test_rinna_layout_gives_sentencepieces_ids_and_the_same_text_back(rinna_tokenizer):
    reference = sentencepiece.SentencePieceProcessor(str(rinna_tokenizer / "spiece.model"))
    tokenizer = load_tokenizer(rinna_tokenizer)
    encoded = tokenizer.encode(AWKWARD)
    assert encoded == [reference.encode(text) for text in AWKWARD]
    assert [tokenizer.decode(ids) for ids in encoded] == AWKWARD
    assert (tokenizer.start_id, tokenizer.end_id) == (2, 3)
    assert not {2, 3} & {id_ for ids in encoded for id_ in ids}


def test_a_tokenizer_json_saved_beside_spiece_by_transformers_is_not_trusted(
    rinna_tokenizer, tmp_path
):
    original = load_tokenizer(rinna_tokenizer)
    try:
        converted = AutoTokenizer.from_pretrained(rinna_tokenizer)
    except Exception as error:
        pytest.skip(f"this transformers cannot load rinna's layout at all: {error}")
    assert converted(AWKWARD, add_special_tokens=False).input_ids != original.encode(AWKWARD)
    converted.save_pretrained(tmp_path)
    original.copy_to(tmp_path)
    assert (tmp_path / "tokenizer.json").exists()
    assert load_tokenizer(tmp_path).encode(AWKWARD) == original.encode(AWKWARD)


@pytest.mark.parametrize("model", ["EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"])
def test_published_tokenizers_match_transformers_and_keep_special_text_as_text(model):
    tokenizer = load_tokenizer(model)
    reference = AutoTokenizer.from_pretrained(model, split_special_tokens=True)
    encoded = tokenizer.encode(AWKWARD)
    assert encoded == reference(AWKWARD, add_special_tokens=False).input_ids
    assert [tokenizer.decode(ids) for ids in encoded] == AWKWARD
    assert tokenizer.end_id == reference.eos_token_id


def test_a_unigram_model_keeps_special_text_as_text_except_in_prompts_of_0_1(tmp_path):
    pieces = [("<s>", 0), ("</s>", 0), *((character, -5) for character in "▁</s>a")]
    unigram = tokenizers.SentencePieceUnigramTokenizer(pieces)
    unigram.add_special_tokens(["<s>", "</s>"])
    unigram.save(str(tmp_path / "tokenizer.json"))
    tokenizer, langs = load_tokenizer(tmp_path), Langs("en", "ja")
    assert list(map(tokenizer.token, tokenizer.encode(["<s>a</s>"])[0])) == list("▁<s>a</s>")
    for special_tokens, ends in [(True, 1), (False, 2)]:
        prompts = Prompts(templates={"en-ja": "{source}</s>"}, special_tokens=special_tokens)
        assert prompts.encode(tokenizer, langs, ["a</s>a"])[0].count(tokenizer.end_id) == ends


def test_a_tokenizer_that_cannot_write_the_language_is_refused(pairs):
    with pytest.raises(LlmmtError, match="cannot write 400 of 400"):
        load_tokenizer("google-t5/t5-small").check_round_trip([pair.target for pair in pairs])


def test_a_tokenizer_with_no_end_token_is_refused(rinna_tokenizer, tmp_path):
    load_tokenizer(rinna_tokenizer).copy_to(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<absent>"}))
    with pytest.raises(LlmmtError, match="no end token"):
        load_tokenizer(tmp_path)


def test_the_default_prompts_are_the_papers(rinna_tokenizer):
    tokenizer, en_ja = load_tokenizer(rinna_tokenizer), Langs("en", "ja")
    prompts = Prompts.for_directions([en_ja, en_ja.reversed], {})
    (forward,), (backward,) = (
        prompts.encode(tokenizer, d, ["{x}"]) for d in (en_ja, en_ja.reversed)
    )
    assert forward[0] == backward[0] == tokenizer.start_id
    expected = "Translate this from English to Japanese:\nEnglish: {x}\nJapanese:"
    assert tokenizer.decode(forward) == expected
    assert (
        tokenizer.decode(backward) == "これを日本語から英語に翻訳してください:\n日本語: {x}\n英語:"
    )
