"""Reading monolingual text."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from llmmt.corpus.identify import SAMPLE_LINES, LanguageCheck
from llmmt.corpus.in_memory import shown_name
from llmmt.corpus.lines import one_line, read_lines
from llmmt.corpus.streams import format_of
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file
from llmmt.runtime.progress import progress
from llmmt.stages.data.gather import sample_of
from llmmt.stages.data.synthesize.settings import SynthesizeJob

_STRUCTURED = "csv json jsonl ndjson tmx xml xlf xliff sgm po parquet arrow xlsx"


def sentences(files: Sequence[Path], encoding: str) -> Iterator[str]:
    """The lines that have text."""
    for file in files:
        yield from filter(None, map(one_line, read_lines(file, encoding)))


def check_text(job: SynthesizeJob, file: Path) -> None:
    """Refuse, by its first lines, a file that is not plain text in the language to translate."""
    name, (source, target) = shown_name(require_file(file)), job.translated
    remedy = "Take one side of a corpus with `llmmt data side`."
    if format_of(file) in _STRUCTURED.split():
        raise LlmmtError(f"{name} is not plain text with one sentence a line. {remedy}")
    lines = list(islice(filter(None, map(str.strip, read_lines(file, job.encoding))), SAMPLE_LINES))
    if not lines:
        raise LlmmtError(f"{name} holds no text. Check the path.")
    if _most("\t" in line for line in lines):
        raise LlmmtError(f"{name} has columns, so it is not monolingual text. {remedy}")
    if _most(map(LanguageCheck(source, target).is_foreign, lines)):
        side, change = ("target", "leave --back out") if job.back else ("source", "add --back")
        raise LlmmtError(
            f"{name} is not in {source}, the {side} of {job.langs}. Check --langs or, if the text "
            f"is in {target}, {change}."
        )


def lines_to_translate(job: SynthesizeJob) -> tuple[Iterator[str], int]:
    """The lines, and their number. A fault anywhere in the files is raised here."""
    for file in job.text:
        check_text(job, file)
    counted = progress(
        "checking the text", None, "lines", iterable=sentences(job.text, job.encoding)
    )
    lines, total = sentences(job.text, job.encoding), sum(1 for _ in counted)
    wanted = min(total, job.most_lines or total)
    # Not the job's seed, so that different teachers and searches get the same lines.
    return sample_of(lines, total, wanted, random.Random(0)), wanted


def _most(found: Iterable[bool]) -> bool:
    return sum(1 if each else -1 for each in found) > 0
