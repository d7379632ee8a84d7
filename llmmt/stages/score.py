"""`llmmt score`: metrics, significance and output checks for files of translations."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from llmmt.corpus.identify import is_swapped
from llmmt.corpus.languages import LangsField
from llmmt.corpus.lines import read_lines, without_blank_surplus
from llmmt.corpus.spec import Encoding
from llmmt.metrics.scorer import Scorer, ScoreSettings
from llmmt.metrics.scores import Score
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import Role, as_list, stage


class ScoreJob(ScoreSettings):
    hyp: Annotated[list[Path], Field(min_length=1), BeforeValidator(as_list), Role.POSITIONAL]
    """A file of translations for each system, with one line for each line of the source."""
    langs: LangsField
    """The source and the target language, as in en-ja."""
    source: Path
    """The sentences that were translated."""
    reference: Path
    """Their reference translations."""
    baseline: Path | None = None
    """The translations that every other system is tested against."""
    encoding: Encoding = "utf-8"
    """The text encoding of all the files."""


@stage(ScoreJob)
def score(job: ScoreJob) -> list[Score]:
    """Score translations with COMET, BLEU and chrF, and test them against a baseline."""
    references = without_blank_surplus(_read(job.reference, job), len(_read(job.source, job)))
    sources = _read_aligned(job.source, references, job)
    if is_swapped(job.langs, sources, references):
        raise LlmmtError(
            f"{job.source} and {job.reference} look like {job.langs.reversed}, not {job.langs}. "
            f"Swap --source and --reference, or use --langs {job.langs.reversed}."
        )
    # One file is one system, however often and by whichever path it is named.
    files = {path.resolve(): path for path in filter(None, [job.baseline, *job.hyp])}
    systems = {str(path): _read_aligned(path, references, job) for path in files.values()}
    baseline = str(files[job.baseline.resolve()]) if job.baseline else None
    return Scorer(job).compare(job.langs, sources, references, systems, baseline).scores


def _read(path: Path, job: ScoreJob) -> list[str]:
    lines = [line.strip() for line in read_lines(path, job.encoding)]
    if not lines:
        raise LlmmtError(f"{path} is empty. Check the path, or the job that wrote it.")
    return lines


def _read_aligned(path: Path, references: list[str], job: ScoreJob) -> list[str]:
    lines = without_blank_surplus(_read(path, job), len(references))
    if len(lines) != len(references):
        raise LlmmtError(
            f"{path} has {len(lines):,} lines but {job.reference} has {len(references):,}. "
            "Each file needs one line for each sentence of the test set."
        )
    return lines
