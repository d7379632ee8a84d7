from collections import Counter

import pytest

from llmmt import LlmmtError
from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import write_pairs
from llmmt.stages.evaluate.stage import EvaluateJob
from llmmt.stages.evaluate.suite import Suite
from tests.evaluate.world import write_lines
from tests.helpers import ROOT


def test_the_papers_suite_has_ten_and_eight_columns_and_downloads_nothing():
    entries = Suite.model_validate("paper").entries()
    assert Counter(str(entry.langs) for entry in entries) == {"en-ja": 10, "ja-en": 8}
    states = {(name, spec.availability(langs).state) for name, langs, spec in entries}
    assert {name for name, state in states if state != "download"} == {
        "aspec",
        "ted2015",
        "iwslt21-dev",
    }


@pytest.mark.parametrize(("name", "directions"), [("wmt14", "en-de"), ("wmt22", "en-ja ja-en")])
def test_a_shipped_suite_or_a_public_set_is_a_suite(name, directions):
    assert [str(x.langs) for x in Suite.model_validate(name).entries()] == directions.split()


def test_a_users_file_is_read_from_its_own_folder_and_serves_both_ways(tmp_path, pairs):
    write_pairs(tmp_path / "a.tsv", pairs[:5])
    write_lines(tmp_path / "b.en", [pairs[6].source, "", pairs[7].source])
    write_lines(tmp_path / "b.ja", [pairs[6].target, "", pairs[7].target])
    yaml = ["a:", "  corpus: a.tsv", "  langs: en-ja,ja-en", "2022:ja-en: [b.ja, b.en]"]
    entries = Suite.model_validate(write_lines(tmp_path / "suite.yaml", yaml)).entries()
    assert {(name, langs): spec.rows(langs) for name, langs, spec in entries} == {
        ("a", Langs("en", "ja")): pairs[:5],
        ("a", Langs("ja", "en")): [pair[::-1] for pair in pairs[:5]],
        ("2022", Langs("ja", "en")): [pairs[6][::-1], ("", ""), pairs[7][::-1]],
    }


def test_a_job_survives_being_written_out(world):
    job = EvaluateJob.parse({"suite": world.suite, "system": {"a": "b"}, "out": "c"})
    assert EvaluateJob.parse(job.model_dump(mode="json")) == job


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ("papr", "Did you mean 'paper'"),
        ({}, "maps names to test sets"),
        ({"../a": "wmt22"}, "cannot name a test set"),
        ({"a": "a.tsv"}, "give this test set's langs"),
        ({"a": {"corpus": "a.tsv", "langs": "en-ja,en-de"}}, "give this test set's langs"),
        ({"a": {"corpus": "wmt22", "lang": "en-ja"}}, "Did you mean 'langs'"),
        ({"a:ja-en": "iwslt21-dev"}, "has no ja-en"),
        ({"a": "wmt22", "a:en-ja": "kftt"}, "a en-ja twice"),
    ],
)
def test_a_faulty_suite_is_explained(suite, message):
    with pytest.raises(LlmmtError, match=message):
        EvaluateJob.parse({"suite": suite, "system": {"a": "b"}, "out": "c"}).suite.entries()


def test_the_manuals_example_is_a_suite(tmp_path):
    manual = (ROOT / "docs" / "evaluation.md").read_text("utf-8")
    file = write_lines(tmp_path / "suite.yaml", [manual.split("```yaml")[1].split("```")[0]])
    assert Counter(entry.name for entry in Suite.model_validate(file).entries()) == {
        "news": 2,
        "kyoto": 1,
        "manuals": 2,
        "chat": 2,
    }
