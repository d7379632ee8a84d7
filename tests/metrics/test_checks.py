import random

import pytest
import sacrebleu

from llmmt.corpus.languages import Langs
from llmmt.metrics.checks import FaultFinder, check_outputs
from llmmt.metrics.relatedness import is_unrelated
from llmmt.metrics.scores import FAULTS
from tests.helpers import needs_data
from tests.metrics import wmt22

SOURCE = "先生は昨日、駅の近くの店で赤い本を買いました。"
REFERENCE = "The teacher bought a red book at a shop near the station yesterday."


def faults(source, reference, output):
    ((checks, lines),) = check_outputs(Langs("ja", "en"), [source], [[reference]], [[output]])
    assert lines == {name: [0] * getattr(checks, name) for name in FAULTS}
    return [name for name in FAULTS if getattr(checks, name)]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Yesterday the teacher got a red book near the station.", []),
        ("He bought it.", []),
        (" ", ["empty"]),
        (SOURCE, ["copied"]),
        (f"{SOURCE} {REFERENCE}", ["copied"]),
        ("Der Lehrer hat gestern in einem Laden am Bahnhof ein Buch gekauft.", ["wrong_language"]),
        ("The teacher bought" + " a red book and" * 8, ["looping"]),
        ("The teacher bought a", ["cut_off"]),
    ],
)
def test_each_fault_is_counted_once(output, expected):
    assert faults(SOURCE, REFERENCE, output) == expected


def test_faults_of_detail_count_together_but_not_in_a_spoilt_line():
    source, reference = "<b>15</b>冊の本を買いました。", "I bought <b>15</b> books."
    assert faults(source, reference, "I bought 50 books.") == list(FAULTS[-2:])
    assert faults(source, reference, "") == ["empty"]


@pytest.mark.parametrize(
    ("source", "output", "expected"),
    [
        ("New York", "New York", None),
        ("12:30 www.example.org/a-page", "12:30 www.example.org/a-page", None),
        ("Thank You.", "Thank You.", "copied"),
        ("New York", REFERENCE, "wrong_language"),
        ("see above", "See above", "copied"),
        ("I like cats.", "I like cats!", "copied"),
        (REFERENCE, "...", "empty"),
        ("...", "…", None),
        (REFERENCE, "Der Lehrer kaufte", "cut_off"),
        (REFERENCE, "Er kaufte es.", None),
        ("", "", None),
    ],
)
def test_without_a_reference_the_source_decides(source, output, expected):
    assert FaultFinder(Langs("en", "de")).fault(source, output) == expected


@pytest.mark.parametrize("text", ["iPhone 15", "ha " * 20])
def test_what_the_reference_does_too_is_no_fault(text):
    assert faults(text, text, text) == []


@needs_data
def test_only_the_failed_submission_is_flagged():
    sources, references, systems = wmt22.texts("ja-en")
    found = check_outputs(Langs("ja", "en"), sources, [references], list(systems.values()))
    warned = {name: x for name, (x, _) in zip(systems, found, strict=True) if x.warnings}
    assert list(warned) == ["AIST"]
    assert "unrelated to its references" in warned["AIST"].warnings[0]


@needs_data
@pytest.mark.parametrize(("direction", "space"), [("ja-en", " "), ("en-ja", "")])
def test_misaligned_output_is_unrelated_and_a_weak_one_is_not(direction, space):
    _, references, systems = wmt22.texts(direction)
    assert not any(is_unrelated(references, x) for name, x in systems.items() if name != "AIST")
    good, rng = systems["NT5"], random.Random(0)
    for lines in [[*good[1:], ""], ["", *good[:-1]], rng.sample(good, len(good))]:
        assert is_unrelated(references, lines)
    split = [line.split() if space else list(line) for line in systems["KYB"]]
    weak = [
        space.join(x if rng.random() < 0.2 else rng.choice(rng.choice(split)) for x in line)
        for line in split
    ]
    assert sacrebleu.corpus_bleu(weak, [references], tokenize="13a" if space else "char").score < 2
    for size in (1, 2, 5, 20, 100, len(weak)):
        assert not is_unrelated(references[:size], weak[:size])


def test_references_that_resemble_each_other_raise_no_alarm():
    references = [f"Press button {n} to go on." for n in range(200)]
    assert not is_unrelated(references, [f"Push key {n} to continue." for n in range(200)])
    assert not is_unrelated(references, [""] * 200)


def test_a_fault_that_any_reference_shares_is_not_counted():
    sources, outputs = ["Café Mozart", SOURCE], ["Café Mozart", "The teacher bought a book"]
    first, second = ["The Mozart Café", REFERENCE], ["Café Mozart", "The teacher bought a book."]
    one, two = (
        check_outputs(Langs("de", "en"), sources, references, [outputs])[0].checks
        for references in ([first], [first, second])
    )
    assert (one.copied, one.cut_off, two.copied, two.cut_off) == (1, 1, 0, 0)
