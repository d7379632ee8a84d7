"""The files of a report, by name."""

from collections.abc import Callable, Sequence

from llmmt.report.evaluation import Evaluation, Sentences

REPORT_FILES: dict[str, Callable[[Evaluation, Sequence[Sentences]], str]] = {
    "report.json": lambda evaluation, _: evaluation.model_dump_json(indent=2) + "\n",
}
