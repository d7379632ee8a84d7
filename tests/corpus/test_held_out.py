import shutil

import numpy as np
import pytest

from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import Overlap
from llmmt.corpus.pairs import Corpus, write_pairs
from llmmt.stages.data.held_out import describe_overlap, hold_out
from tests.helpers import DATA, needs_data

EN_JA = Langs("en", "ja")
SINGLE = [(f"Line {n}.", f"{n}行目です。") for n in range(200)]
RECURRING = [("OKAY." if n % 2 else "Okay.", f"はい{n}") for n in range(200)]


def saved(path, pairs):
    write_pairs(path, pairs)
    return Corpus((path,), EN_JA)


def split(corpus, draft):
    (draft / "examples").mkdir(parents=True, exist_ok=True)
    return hold_out(corpus, corpus.check().pairs, draft / "examples" / "dev.tsv")


def test_the_default_split_holds_no_recurring_sentence(tmp_path):
    dev = list(split(saved(tmp_path / "all.tsv", RECURRING + SINGLE), tmp_path).pairs())
    assert len(set(dev)) == 20
    assert set(dev) <= set(SINGLE)


def test_where_all_pairs_recur_the_rarest_are_taken(tmp_path):
    dev = list(split(saved(tmp_path / "all.tsv", RECURRING + SINGLE * 2), tmp_path).pairs())
    assert len(set(dev)) == 30
    assert set(dev) <= set(SINGLE)


@pytest.mark.parametrize("began_with_plain_sample", [False, True])
def test_a_run_resumes_with_the_split_that_it_began_with(tmp_path, began_with_plain_sample):
    pairs = RECURRING + SINGLE
    corpus, draft = saved(tmp_path / "all.tsv", pairs), tmp_path / "run.partial"
    if began_with_plain_sample:
        first = [pairs[x] for x in sorted(np.random.default_rng(0).choice(400, 20, replace=False))]
    else:
        first = list(split(corpus, draft).pairs())
    (draft / "checkpoints").mkdir(parents=True)
    for _ in range(2):
        shutil.rmtree(draft / "examples", ignore_errors=True)
        assert list(split(corpus, draft).pairs()) == first


@needs_data
def test_meeting_speech_loses_only_what_is_held_out(tmp_path):
    corpus = Corpus((DATA / "ami/dev.json.gz",), EN_JA)
    held_out = Overlap([split(corpus, tmp_path)])
    assert sum(pair in held_out for pair in corpus.pairs()) == 100


def test_a_dev_set_that_overlaps_a_test_set_is_described(tmp_path):
    dev = saved(tmp_path / "dev.tsv", SINGLE[:10])
    tests = {"news": saved(tmp_path / "a", SINGLE[7:20]), "talk": saved(tmp_path / "b", RECURRING)}
    (warning,) = describe_overlap(dev, "dev.tsv", tests)
    assert warning.startswith("3 of the 13 pairs of news share a sentence with dev.tsv")
