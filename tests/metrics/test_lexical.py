import csv
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import BLEU, CHRF, TER

import llmmt
from llmmt.metrics import lexical
from llmmt.metrics.lexical import Bleu, Chrf, Ter, bleu_tokenizer
from llmmt.metrics.utility import mbr_utility
from tests.helpers import DATA, needs_data
from tests.metrics import wmt22

# Few words, so that n-grams repeat and match.
WORDS = ["a", "b", "A", "ab", "猫", "犬猫", "😀", "1.5,", "(a)", "(b", ".", "\u3000"]
sentences = st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join)
ASIAN_TER = TER(normalized=True, asian_support=True)


@pytest.mark.parametrize(
    ("ours", "corpus_level", "sentence_level"),
    [
        (Bleu("13a"), BLEU(), BLEU(effective_order=True)),
        (Chrf(), CHRF(), CHRF()),
        (Chrf(word_orders=2), CHRF(word_order=2), CHRF(word_order=2)),
        (Ter("de"), TER(), TER()),
        (Ter("zh"), ASIAN_TER, ASIAN_TER),
    ],
    ids=["bleu", "chrf", "chrf++", "ter", "asian ter"],
)
@pytest.mark.parametrize("count", [1, 3])
@given(rows=st.lists(st.tuples(*[sentences] * 4), min_size=1, max_size=6))
def test_scores_are_sacrebleus(ours, corpus_level, sentence_level, count, rows):
    outputs, *references = list(map(list, zip(*rows, strict=True)))[: 1 + count]
    with patch.object(lexical, "_BLOCK_CHARACTERS", 60):
        _, measured = ours.measure(None, references, [references[-1], outputs])
    whole = ours.score(measured.statistics.sum(axis=0, keepdims=True)).item()
    assert whole == pytest.approx(corpus_level.corpus_score(outputs, references).score, abs=1e-9)
    each = [sentence_level.sentence_score(row[0], row[1 : 1 + count]).score for row in rows]
    assert measured.segment_scores == pytest.approx(each, abs=1e-9)


def test_ter_counts_characters_where_words_are_not_spaced():
    (measured,) = Ter("th").measure(None, [["กขคง"]], [["กขคจ"]])
    assert measured.segment_scores.tolist() == [25]


@needs_data
@pytest.mark.parametrize(("direction", "tokenizer"), [("en-ja", "char"), ("ja-en", None)])
def test_the_published_wmt22_table_is_reproduced(direction, tokenizer):
    with (DATA / "wmt22/scores/automatic-scores.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["pair"] == direction]
    published = {(row["system"], row["metric"]): float(row["score"]) for row in rows}
    source, reference, outputs = wmt22.files(direction)
    options = {"source": source, "reference": reference, "tokenizer": tokenizer}
    scores = llmmt.score(list(outputs.values()), langs=direction, metrics="bleu,chrf", **options)
    names = {str(path): name for name, path in outputs.items()}
    assert len(scores) == 10
    for score in scores:
        expected = published[names[score.system], f"{score.metric}-all"]
        assert score.score == pytest.approx(expected, abs=1e-9)


@needs_data
def test_japanese_bleu_is_counted_on_mecabs_words():
    source, reference, outputs = wmt22.files("en-ja")
    (score,) = llmmt.score(
        outputs["NT5"], langs="en-ja", source=source, reference=reference, metrics="bleu"
    )
    assert score.score == pytest.approx(27.6086, abs=1e-4)
    assert "tok:ja-mecab" in score.signature


def test_the_target_language_chooses_the_tokenizer():
    chosen = [bleu_tokenizer(code) for code in ("ja", "jpn", "zh_tw", "ko", "th", "de")]
    assert chosen == ["ja-mecab", "ja-mecab", "zh", "ko-mecab", "char", "13a"]


@given(st.lists(sentences, min_size=2, max_size=5))
def test_chrf_utility_is_the_mean_against_the_other_candidates(candidates):
    candidates = [*candidates, candidates[0]]
    expected = [
        np.mean(
            [CHRF().sentence_score(text, [x]).score for j, x in enumerate(candidates) if j != i]
        )
        for i, text in enumerate(candidates)
    ]
    found, alone = mbr_utility("chrf")(["source", "source"], [candidates, ["only"]])
    assert found == pytest.approx(expected, abs=1e-9)
    assert alone.tolist() == [0]
