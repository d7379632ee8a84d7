"""An evaluation as CSV, in which a spreadsheet takes no text for a formula."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from llmmt.report.evaluation import Evaluation, Sentences
from llmmt.report.wording import LINE_LABELS

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_TESTS = ("difference", "p_value", "holm_p_value", "verdict", "holm_verdict")


def results_csv(evaluation: Evaluation) -> str:
    """A row for each result, then one for each thing that is missing."""
    header = ["system", "test_set", "langs", "metric", "score", "low", "high", "runs", "spread"]
    header += ["baseline", *_TESTS, "signature", "missing", "curve", "pretraining_tokens"]
    header += ["optimised_by", "second_metric", "second_score"]
    rows: list[Sequence[object]] = [header]
    points = evaluation.curve_points
    seconds = {(table.langs, table.metric): table.second for table in evaluation.tables()}
    for x in evaluation.results:
        scores = [x.score, *x.interval, len(x.distinct_runs), x.spread]
        tests = [evaluation.baseline if x.verdict else None, *(getattr(x, key) for key in _TESTS)]
        row = [x.system, x.test_set, x.langs, x.metric, *scores, *tests, x.signature, None]
        on_curves = [point for point in points if point.system == x.system]
        curves = "; ".join(point.curve for point in on_curves)
        tokens = "; ".join(dict.fromkeys(str(point.tokens) for point in on_curves))
        means = "; ".join(dict.fromkeys(record.by for record in x.optimised_on))
        second = seconds[x.langs, x.metric]
        beside = second.results.get((x.system, x.test_set)) if second else None
        rows.append(
            [*row, curves, tokens, means, beside and beside.metric, beside and beside.score]
        )
    blank = [None] * (header.index("missing") - 3)
    rest = [None] * (len(header) - header.index("missing") - 1)
    rows += [[x.system, x.test_set, x.langs, *blank, x.reason, *rest] for x in evaluation.missing]
    return _csv(rows)


def sentences_csv(evaluation: Evaluation, texts: Sequence[Sentences]) -> str:
    """A row for each sentence, with every run's translation, scores and fault side by side."""
    runs = list(dict.fromkeys(run for text in texts for run in text.outputs))
    metrics, more = evaluation.metrics, max((len(x.more_references) for x in texts), default=0)

    def rows() -> Iterator[Sequence[object]]:
        titles = [f"{run} {what}" for run in runs for what in ["output", *metrics, "fault"]]
        references = ["reference", *(f"reference {n + 2}" for n in range(more))]
        yield ["test_set", "langs", "line", "source", *references, *titles]
        for text in texts:
            columns: list[Sequence[object]] = [text.sources, text.references, *text.more_references]
            columns += [[None] * len(text.sources)] * (more - len(text.more_references))
            for run in runs:
                if run in text.outputs:
                    columns += [text.outputs[run], *(text.scores[run][x] for x in metrics)]
                    columns.append(_fault_names(text, run))
                else:
                    columns += [[None] * len(text.sources)] * (2 + len(metrics))
            for cells in zip(text.line_numbers, *columns, strict=True):
                yield [text.test_set, text.langs, *cells]

    return _csv(rows())


def _fault_names(text: Sentences, run: str) -> list[str]:
    names: list[list[str]] = [[] for _ in text.sources]
    for fault, places in text.faults[run].items():
        for place in places:
            names[place].append(LINE_LABELS[fault])
    return list(map("; ".join, names))


def _csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    text.write("\ufeff")  # or Excel takes UTF-8 for the local code page
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
