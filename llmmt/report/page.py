"""An evaluation as one HTML file, which needs nothing else and can reach nothing else."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_json

from llmmt.corpus.languages import Langs, language_name
from llmmt.metrics.scores import LOWER_IS_BETTER, TRUNCATED
from llmmt.report import wording
from llmmt.report.charts.histogram import histogram_chart
from llmmt.report.charts.intervals import interval_chart, is_wide
from llmmt.report.charts.quality import quality_charts
from llmmt.report.charts.training import training_charts
from llmmt.report.evaluation import Evaluation, Sentences
from llmmt.report.scores import METRIC_TITLES

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("text.js", "sentences.js", "view.js")
_WHOLE_OUTPUT_ORDERS = {"unrelated": "line", "length_ratio": "length"}
"""The findings that are about no particular lines, and the order that shows each best."""


def page(evaluation: Evaluation, texts: Sequence[Sentences]) -> str:
    environment = Environment(
        loader=FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data": _data, "spelled_out": _spelled_out, "count": "{:,}".format}
    charts = [histogram_chart, interval_chart, is_wide, quality_charts, training_charts]
    environment.globals |= {function.__name__: function for function in charts}
    style, *scripts = ((_ASSETS / name).read_text("utf-8") for name in ("page.css", *_SCRIPTS))
    script = "\n".join(['"use strict";', *scripts])
    return environment.get_template("page.html").render(
        evaluation=evaluation,
        tables=list(evaluation.tables()),
        remarks=wording.remarks(evaluation),
        texts=[text for text in texts if text.outputs],
        truncations=list(_truncations(texts)),
        titles=METRIC_TITLES,
        lower_is_better=LOWER_IS_BETTER,
        lines_address=_lines_address,
        wording=wording,
        style=Markup(style),
        script=Markup(script),
        script_hash=Markup(b64encode(sha256(script.encode()).digest()).decode()),
    )


def _truncations(texts: Sequence[Sentences]) -> Iterator[tuple[Sentences, str, int]]:
    """For each set, the run with the most lines too long for COMET, and how many it has."""
    for text in texts:
        counts = {run: len(faults.get(TRUNCATED, ())) for run, faults in text.faults.items()}
        if any(counts.values()):
            yield text, *max(counts.items(), key=lambda item: item[1])


def _lines_address(run: str, finding: str, langs: str, test_set: str | None = None) -> str:
    """The view of the lines behind one of a run's checks, in one set or in all of a direction."""
    view = {"set": f"{test_set}.{langs}" if test_set else langs, "a": run}
    if finding in _WHOLE_OUTPUT_ORDERS:
        return f"#sentences?{urlencode(view | {'order': _WHOLE_OUTPUT_ORDERS[finding]})}"
    return f"#sentences?{urlencode(view | {'fault': finding, 'order': 'line'})}"


def _data(value: object) -> Markup:
    """JSON that cannot end its script element. Jinja's own would double the size of Japanese."""
    return Markup(to_json(value).decode().replace("<", "\\u003c"))


def _spelled_out(langs: str) -> str:
    return " to ".join(map(language_name, Langs.stored(langs)))
