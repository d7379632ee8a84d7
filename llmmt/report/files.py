"""The files of a report, by name."""

from collections.abc import Callable, Sequence

from llmmt.report.documents import latex, markdown
from llmmt.report.evaluation import Evaluation, Sentences
from llmmt.report.page import page
from llmmt.report.sheets import results_csv, sentences_csv

REPORT_FILES: dict[str, Callable[[Evaluation, Sequence[Sentences]], str]] = {
    "report.json": lambda evaluation, _: evaluation.model_dump_json(indent=2) + "\n",
    "report.csv": lambda evaluation, _: results_csv(evaluation),
    "report.md": lambda evaluation, _: markdown(evaluation),
    "report.tex": lambda evaluation, _: latex(evaluation),
    "report.html": page,
    "sentences.csv": sentences_csv,
}
