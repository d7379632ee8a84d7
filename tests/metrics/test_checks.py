import pytest

from llmmt.corpus.languages import Langs
from llmmt.metrics.checks import check_outputs
from tests.helpers import needs_data
from tests.metrics import wmt22

SOURCE = "先生は昨日、駅の近くの店で赤い本を買いました。"
REFERENCE = "The teacher bought a red book at a shop near the station yesterday."
FAULTS = ("empty", "copied", "wrong_language", "looping", "cut_off")


def faults(source, reference, output):
    (checks,) = check_outputs(Langs("ja", "en"), [source], [[reference]], [[output]])
    return [name for name in FAULTS if getattr(checks, name)]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Yesterday the teacher got a red book near the station.", []),
        ("He bought it.", []),
        (" ", ["empty"]),
        (SOURCE, ["copied"]),
        ("Der Lehrer hat gestern in einem Laden am Bahnhof ein Buch gekauft.", ["wrong_language"]),
        ("The teacher bought" + " a red book and" * 8, ["looping"]),
        ("The teacher bought a", ["cut_off"]),
    ],
)
def test_each_fault_is_counted_once(output, expected):
    assert faults(SOURCE, REFERENCE, output) == expected


@pytest.mark.parametrize("text", ["iPhone 15", "ha " * 20])
def test_what_the_reference_does_too_is_no_fault(text):
    assert faults(text, text, text) == []


@needs_data
def test_only_the_failed_submission_is_flagged():
    sources, references, systems = wmt22.texts("ja-en")
    checks = check_outputs(Langs("ja", "en"), sources, [references], list(systems.values()))
    assert [name for name, x in zip(systems, checks, strict=True) if x.warnings] == ["AIST"]


def test_a_fault_that_any_reference_shares_is_not_counted():
    sources, outputs = ["Café Mozart", SOURCE], ["Café Mozart", "The teacher bought a book"]
    first, second = ["The Mozart Café", REFERENCE], ["Café Mozart", "The teacher bought a book."]
    (one,), (two,) = (
        check_outputs(Langs("de", "en"), sources, references, [outputs])
        for references in ([first], [first, second])
    )
    assert (one.copied, one.cut_off, two.copied, two.cut_off) == (1, 1, 0, 0)
