import json
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from llmmt.metrics.scorer import Scorer
from llmmt.report.documents import latex
from llmmt.report.evaluation import Summary
from tests.evaluate.world import World, write_lines
from tests.report.conftest import BROKEN, FORMULA, MARKUP, ODD_NAME, read_csv


def tables_of(evaluation):
    return str(evaluation).partition("\n\nAgainst")[0]


def test_the_terminal_shows_every_score_within_a_hundred_columns(paper_sized):
    text = tables_of(paper_sized)
    assert max(map(len, text.splitlines())) <= 100
    assert all(f"{x.score:.2f}" in text for x in paper_sized.results)
    assert "exclude: 12 of 1,000 training pairs overlap held-out sets; 0 were" in str(paper_sized)


def test_thirty_systems_on_one_set_take_a_line_each_with_both_p_values(tmp_path):
    world = World(tmp_path, {"news": "en-ja"}, lines=30)
    names = ["base", *(f"30k-zipf-mass-variant-{n}" for n in range(29))]
    found = world.evaluate({x: world.system(x, 0.5) for x in names})
    lines = tables_of(found).splitlines()
    assert max(map(len, lines)) <= 100
    assert len(lines) < 50
    for x, line in zip(found.results[1:], lines[2:31], strict=True):
        name, *_, p_value, holm = line.split()
        assert name == x.system
        shown = float(p_value.lstrip("<")), float(holm)
        assert shown == pytest.approx((x.p_value, x.holm_p_value), abs=1e-3)


def test_the_json_reads_back(paper_sized):
    saved = (paper_sized.out / "report.json").read_bytes()
    assert type(paper_sized).model_validate_json(saved) == paper_sized


def test_csv_keeps_text_as_text_and_numbers_as_numbers(paper_sized):
    sentences, results = (read_csv(paper_sized.out / x) for x in ("sentences.csv", "report.csv"))
    assert len(sentences) == 18 * 30
    assert [row["sft-10m output"] for row in sentences[:2]] == [MARKUP, f"'{FORMULA}"]
    cells = [cell for row in sentences + results for cell in [*row, *row.values()]]
    assert not any(cell.startswith("=") for cell in cells)
    differences = [x.difference for x in paper_sized.results if x.verdict]
    assert [float(row["difference"]) for row in results if row["verdict"]] == differences
    assert min(differences) < 0


def test_the_sheet_of_sentences_names_each_fault(faulty):
    rows, column = read_csv(faulty.out / "sentences.csv"), f"{BROKEN} fault"
    found = {int(row["line"]): row[column] for row in rows if row[column]}
    assert found == {5: "cut off", 9: "cut off", 12: "empty", 40: "cut off"}


def test_a_score_cache_of_format_1_keeps_its_scores_and_gains_the_checks(tmp_path, monkeypatch):
    world = World(tmp_path, {"news": "en-ja"})
    lines = [*world.references["news", "en-ja"][1:], ""]
    systems = {"base": write_lines(tmp_path / "shifted.txt", lines)}
    first, sheet = world.evaluate(systems), read_csv(world.out / "sentences.csv")
    (file,) = (world.out / "scores").iterdir()
    cached = json.loads(file.read_bytes())
    checks = cached["scores"][0]["checks"]
    del cached["faults"], checks["unrelated"], checks["extra_lines"]
    checks["warnings"] = []
    file.write_text(json.dumps(cached))
    monkeypatch.delattr(Scorer, "compare")
    assert world.evaluate(systems) == first
    assert read_csv(world.out / "sentences.csv") == sheet
    assert (first.results[0].runs[0].checks.unrelated, sheet[-1]["base fault"]) == (True, "empty")


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({}, "no significant difference"),
        ({"wins": 1, "holm_wins": 1}, "better"),
        ({"losses": 1}, "worse, but not after Holm"),
        ({"wins": 1, "holm_wins": 1, "untested": 2}, "better on 1 set, not tested on 2 more"),
    ],
)
def test_one_set_gets_a_verdict_in_words(counts, expected):
    none = dict.fromkeys(["untested", "wins", "losses", "holm_wins", "holm_losses"], 0)
    assert (
        str(Summary(system="a", langs="en-ja", metric="bleu", sets=1, **none | counts)) == expected
    )


def test_markdown_renders_names_as_written(paper_sized):
    text = (paper_sized.out / "report.md").read_text("utf-8")
    html = MarkdownIt().enable("table").render(text)
    first = next(x for x in paper_sized.results if x.system == ODD_NAME)
    assert f"<td>[a_b]&amp;&lt;i&gt;50%|$</td>\n<td>{first.score:.2f}" in html
    assert html.count("<table>") == 9


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(paper_sized, faulty, tmp_path):
    tables = latex(paper_sized).replace("日本語モデル", "ja")  # which takes a CJK engine
    tables += latex(faulty)
    preamble = r"\documentclass{article}\usepackage{adjustbox,amssymb,booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout
