"""An evaluation as CSV, in which a spreadsheet takes no text for a formula."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from llmmt.report.evaluation import Evaluation, Sentences

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_TESTS = ("difference", "p_value", "holm_p_value", "verdict", "holm_verdict")


def results_csv(evaluation: Evaluation) -> str:
    """A row for each result, then one for each thing that is missing."""
    header = ["system", "test_set", "langs", "metric", "score", "low", "high", "runs", "spread"]
    header += ["baseline", *_TESTS, "signature", "missing"]
    rows: list[Sequence[object]] = [header]
    for x in evaluation.results:
        scores = [x.score, *x.interval, len(x.distinct_runs), x.spread]
        tests = [evaluation.baseline if x.verdict else None, *(getattr(x, key) for key in _TESTS)]
        rows.append([x.system, x.test_set, x.langs, x.metric, *scores, *tests, x.signature, None])
    blank = [None] * (len(header) - 4)
    rows += [[x.system, x.test_set, x.langs, *blank, x.reason] for x in evaluation.missing]
    return _csv(rows)


def sentences_csv(evaluation: Evaluation, texts: Sequence[Sentences]) -> str:
    """A row for each sentence, with every run's translation and its scores side by side."""
    runs = list(dict.fromkeys(run for text in texts for run in text.outputs))
    metrics, more = evaluation.metrics, max((len(x.more_references) for x in texts), default=0)

    def rows() -> Iterator[Sequence[object]]:
        titles = [f"{run} {what}" for run in runs for what in ["output", *metrics]]
        references = ["reference", *(f"reference {n + 2}" for n in range(more))]
        yield ["test_set", "langs", "line", "source", *references, *titles]
        for text in texts:
            columns: list[Sequence[object]] = [text.sources, text.references, *text.more_references]
            columns += [[None] * len(text.sources)] * (more - len(text.more_references))
            for run in runs:
                if run in text.outputs:
                    columns += [text.outputs[run], *(text.scores[run][x] for x in metrics)]
                else:
                    columns += [[None] * len(text.sources)] * (1 + len(metrics))
            for line, cells in enumerate(zip(*columns, strict=True), 1):
                yield [text.test_set, text.langs, line, *cells]

    return _csv(rows())


def _csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    text.write("\ufeff")  # or Excel takes UTF-8 for the local code page
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
