import csv
import gzip
import json

import pytest
import sacrebleu

from llmmt import LlmmtError
from llmmt.corpus.pairs import Pair, write_pairs
from tests.evaluate.world import World, write_lines

PAIRS = [Pair(f"This is sentence {n}.", f"これは{n}番目の文です。") for n in range(1, 8)]
OUTPUTS = [f"それが{n}番目{'の' * n}文だ。" for n in range(1, 8)]


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path, {})
    write_pairs(tmp_path / "news.tsv", PAIRS)
    world.suite = {"news": {"corpus": tmp_path / "news.tsv", "langs": "en-ja"}}
    write_lines(tmp_path / "base/news.en-ja.txt", OUTPUTS)
    return world


def evaluate(world, **options):
    return world.evaluate({"base": world.folder / "base"}, **options)


def test_seen_lines_are_left_out_and_the_rest_keep_their_numbers(world):
    folder, second = world.folder, [f"第{n}の文。" for n in range(1, 8)]
    write_lines(folder / "second.ja", second)
    write_lines(folder / "pairs.tsv", ["ＴＨＩＳ is  sentence ２.\tほかの文", "", "sentence 3."])
    (folder / "mono.txt.gz").write_bytes(gzip.compress(f"{PAIRS[3][1]}\r\n{second[4]}".encode()))
    (folder / "empty.txt").touch()
    news = {"corpus": "news.tsv", "langs": "en-ja", "references": "second.ja"}
    news["seen_in"] = ["pairs.tsv", "mono.txt.gz", "empty.txt"]
    (folder / "suite.yaml").write_text(json.dumps({"news": news}))
    found = evaluate(world, suite=folder / "suite.yaml")

    left = [0, 2, 5, 6]
    references = [[PAIRS[n].target for n in left], [second[n] for n in left]]
    expected = sacrebleu.corpus_chrf([OUTPUTS[n] for n in left], references).score
    assert (found.results[0].score, found.columns[0].lines) == (pytest.approx(expected), 4)
    for text in [str(found), *((world.out / f"report.{x}").read_text() for x in ("html", "md"))]:
        assert "3 of 7 lines are in the training data" in text
    with (world.out / "sentences.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["line"], row["source"], row["base output"]) for row in csv.DictReader(file)]
    assert rows == [(str(n + 1), PAIRS[n].source, OUTPUTS[n]) for n in left]
    assert len((world.out / "sources/news.en-ja.txt").read_text().splitlines()) == 7


def test_a_set_with_no_line_left_is_missing(world):
    world.suite["old"] = world.suite["news"] | {"seen_in": world.folder / "news.tsv"}
    found = evaluate(world)
    ((gap,), (result,)) = found.missing, found.results
    assert (gap.system, gap.test_set, result.test_set, found.notes) == (None, "old", "news", [])
    assert "7 of 7" in gap.reason
    world.suite = {"news": world.suite["old"]}
    with pytest.raises(LlmmtError, match="Every test sentence is in the training data"):
        evaluate(world)


def test_cells_that_a_spreadsheet_quoted_are_found(world):
    pairs = [Pair('He said "hi".', "彼は言った。"), *PAIRS[1:]]
    write_pairs(world.folder / "news.tsv", pairs)
    lines = ['"He said ""hi""."\t"別の文"', f'"other"\t"{pairs[1].target}"']
    world.suite["news"]["seen_in"] = write_lines(world.folder / "train.tsv", lines)
    assert "2 of 7" in evaluate(world).notes[0]


def test_training_text_that_is_not_there_or_not_plain_is_an_error(world):
    world.suite["news"]["seen_in"] = write_lines(world.folder / "train.csv", [",".join(PAIRS[0])])
    with pytest.raises(LlmmtError, match=r"train\.csv is not plain or tab-separated"):
        evaluate(world)
    world.suite["news"]["seen_in"] = world.folder / "lost.txt"
    with pytest.raises(LlmmtError, match=r"lost\.txt: no such file"):
        evaluate(world)
