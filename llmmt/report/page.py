"""An evaluation as one HTML file, which needs nothing else and can reach nothing else."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_json

from llmmt.corpus.languages import Langs, language_name
from llmmt.metrics.scores import LOWER_IS_BETTER
from llmmt.report import charts, wording
from llmmt.report.evaluation import Evaluation, Sentences
from llmmt.report.scores import METRIC_TITLES

_ASSETS = Path(__file__).with_name("assets")


def page(evaluation: Evaluation, texts: Sequence[Sentences]) -> str:
    environment = Environment(
        loader=FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data": _data, "spelled_out": _spelled_out, "count": "{:,}".format}
    style, script = ((_ASSETS / name).read_text("utf-8") for name in ("page.css", "page.js"))
    return environment.get_template("page.html").render(
        evaluation=evaluation,
        tables=list(evaluation.tables()),
        remarks=wording.remarks(evaluation),
        texts=[text for text in texts if text.outputs],
        titles=METRIC_TITLES,
        lower_is_better=LOWER_IS_BETTER,
        charts=charts,
        wording=wording,
        style=Markup(style),
        script=Markup(script),
        script_hash=Markup(b64encode(sha256(script.encode()).digest()).decode()),
    )


def _data(value: object) -> Markup:
    """JSON that cannot end its script element. Jinja's own would double the size of Japanese."""
    return Markup(to_json(value).decode().replace("<", "\\u003c"))


def _spelled_out(langs: str) -> str:
    return " to ".join(map(language_name, Langs.stored(langs)))
