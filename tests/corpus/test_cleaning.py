import pickle
import random

import numpy as np
import pytest

from llmmt.corpus import cleaning
from llmmt.corpus.cleaning import RULES, judge
from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import Overlap
from llmmt.corpus.pairs import Corpus, Pair, write_pairs
from tests.helpers import DATA, needs_data

GOOD = ("The museum is closed on Mondays.", "博物館は月曜日が休みです。")
GERMAN = "Das Museum ist montags geschlossen, und wir bleiben zu Hause."
CASES = [
    (GOOD, None),
    (("Hiroyasu WATANABE", "渡辺広康"), None),
    (("The iPhone", "iPhone"), None),
    (("A bell\x07 rang \uffff here.", "ベルが鳴った。"), None),
    (GOOD, "duplicate"),
    (("Page 12", "ＰＡＧＥ　１２"), "copy"),
    ((GOOD[0] * 5, "はい"), "ratio"),
    ((GERMAN, GOOD[1]), "language"),
    ((GOOD[0], "博物馆星期一不开门，我们只好待在家里看电视。"), "language"),
    ((GOOD[0], "We are closed on Mondays."), "language"),
]


def saved(folder, pairs, langs="en-ja"):
    write_pairs(folder / "pairs.tsv", pairs)
    return Corpus((folder / "pairs.tsv",), Langs.parse(langs))


@pytest.mark.parametrize("rules", [RULES, ["duplicate"], ["ratio"], []])
def test_each_rule_gives_its_own_reason(tmp_path, rules):
    corpus = saved(tmp_path, [("no translation", ""), *(pair for pair, _ in CASES)])
    expected = [1 + RULES.index(rule) if rule in rules else 0 for _, rule in CASES]
    assert judge(corpus, rules, tmp_path).tolist() == expected


def test_languages_that_share_a_script(tmp_path):
    pairs = [(GOOD[0], GERMAN), (GOOD[0], "We are closed on Mondays, so please stay at home.")]
    assert judge(saved(tmp_path, pairs, "en-de"), RULES, tmp_path).tolist() == [0, 4]


def test_workers_keep_the_first_of_each_pair(tmp_path, pairs, monkeypatch):
    monkeypatch.setattr(cleaning, "_BLOCK_PAIRS", 50)
    drawn = random.Random(0).choices(pairs, k=1000)
    corpus = saved(tmp_path, drawn)
    expected = [int(pair in drawn[:place]) for place, pair in enumerate(drawn)]
    assert judge(corpus, RULES, tmp_path).tolist() == expected


@needs_data
@pytest.mark.parametrize(
    ("pattern", "langs"), [("wmt-ende/newstest2014.*", "en-de"), ("kftt*/*/*/*-test.*", "en-ja")]
)
def test_few_good_pairs_are_lost(tmp_path, pattern, langs):
    corpus = Corpus(tuple(DATA.glob(pattern)), Langs.parse(langs))
    assert np.mean(judge(corpus, ["copy", "ratio", "language"], tmp_path) > 0) < 0.01


def test_overlap_ignores_width_case_and_spaces(tmp_path):
    held_out = saved(tmp_path, [("Room 12", "１２号室"), ("Alone", "")])
    overlap = pickle.loads(pickle.dumps(Overlap([held_out])))
    assert len(overlap) == 3
    for pair in [Pair("ROOM  12", "別"), Pair("Other", "12 号室"), Pair("別", "alone")]:
        assert pair in overlap
    assert Pair("Room 13", "１３号室") not in overlap
    assert Pair("Room 12", "別") not in Overlap([])
