"""`llmmt score`: metrics, significance and output checks for files of translations."""

from itertools import chain
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from llmmt.corpus.identify import is_swapped
from llmmt.corpus.in_memory import is_from_python, shown_name
from llmmt.corpus.languages import LangsField
from llmmt.corpus.lines import without_blank_surplus
from llmmt.corpus.spec import CorpusFiles, Encoding, ReadingSettings, TextFile, TextFiles
from llmmt.metrics.optimised import flattering, of_translations
from llmmt.metrics.scorer import Scorer, ScoreSettings
from llmmt.metrics.scores import Score
from llmmt.metrics.segments import read_aligned, read_segments
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import say
from llmmt.runtime.settings import Role, stage
from llmmt.stages.translate.provenance import SourceText, check_provenance, text_fingerprint


class ScoreJob(ScoreSettings, ReadingSettings):
    hyp: Annotated[TextFiles, Field(min_length=1), Role.POSITIONAL]
    """A file of translations for each system, with one line for each line of the test set."""
    langs: LangsField
    """The source and the target language, as in en-ja."""
    source: TextFile | None = None
    """The sentences that were translated. comet and qe need them, as do some output checks."""
    reference: TextFiles = []
    """The reference translations: one file, or one for each of several. Without any, the metric
    is qe."""
    test_set: CorpusFiles | None = None
    """A corpus or a public set's name, in place of --source and the first --reference."""
    baseline: TextFile | None = None
    """The translations that every other system is tested against."""
    encoding: Encoding = "utf-8"
    """The text encoding of the files that are not UTF-8."""

    @model_validator(mode="after")
    def _has_one_test_set(self) -> Self:
        if not (self.reference or self.test_set or self.source):
            raise ValueError("give --reference, or a --test-set of pairs, or for qe only --source")
        if self.test_set and self.source:
            raise ValueError("--test-set holds the source, so leave out --source")
        return self

    @property
    def test_set_name(self) -> str:
        return shown_name((self.test_set or self.reference or [self.source or Path()])[0])


@stage(ScoreJob)
def score(job: ScoreJob) -> list[Score]:
    """Score translations with COMET, QE, BLEU, chrF or TER, and test them against a baseline."""
    if not (job.source or job.test_set) and "metrics" not in job.model_fields_set:
        say("score: without --source, COMET is left out")
        job = job.model_copy(update={"metrics": ("bleu", "chrf")})
    if not (job.reference or job.test_set) and "metrics" not in job.model_fields_set:
        say("score: without --reference, the metric is qe, which estimates quality")
        job = job.model_copy(update={"metrics": ("qe",)})
    sources, references = _read_test_set(job)
    files, systems = _system_files(job), {}
    source = None
    if sources:
        name = shown_name(job.source) if job.source else f"the source of {job.test_set_name}"
        source = SourceText(name, text_fingerprint(sources))
    for name, file in files.items():
        systems[name] = _read_aligned(file, len(sources or references[0]), job)
        source = check_provenance(file, job.langs, source)
    baseline = next(iter(files)) if job.baseline else None
    optimised = {name: of_translations(file) for name, file in files.items()}
    if references:
        job = job.with_second_metric(list(chain.from_iterable(optimised.values())))
    scores = Scorer(job).compare(job.langs, sources, references or None, systems, baseline).scores
    for found in scores:
        found.optimised_on = flattering(optimised[found.system], found.metric)
    return scores


def _read_test_set(job: ScoreJob) -> tuple[list[str] | None, list[list[str]]]:
    if job.test_set:
        corpus = job.open_other(job.test_set, job.langs)
        corpus.check_direction()
        source_side, lines = map(list, zip(*corpus.rows(), strict=True))
        return source_side, [lines, *(_read_aligned(x, len(lines), job) for x in job.reference)]
    if job.source and not job.reference:
        return _read_source_alone(job.source, job), []
    first, *others = job.reference
    lines = read_segments(first, job.encoding)
    # Blank lines at the reference's end count only if the source, or else a system, has them too.
    lines = without_blank_surplus(lines, len(read_segments(job.source or job.hyp[0], job.encoding)))
    sources = _read_aligned(job.source, len(lines), job) if job.source else None
    if job.source and sources and is_swapped(job.langs, sources, lines):
        raise LlmmtError(
            f"{shown_name(job.source)} and {shown_name(first)} look like {job.langs.reversed}, not "
            f"{job.langs}. Swap --source and --reference, or use --langs {job.langs.reversed}."
        )
    return sources, [lines, *(_read_aligned(file, len(lines), job) for file in others)]


def _read_source_alone(source: Path, job: ScoreJob) -> list[str]:
    outputs = read_segments(job.hyp[0], job.encoding)
    lines = without_blank_surplus(read_segments(source, job.encoding), len(outputs))
    if is_swapped(job.langs, lines, outputs):
        raise LlmmtError(
            f"{shown_name(source)} and {shown_name(job.hyp[0])} look like {job.langs.reversed}, "
            f"not {job.langs}. Swap them, or use --langs {job.langs.reversed}."
        )
    return lines


def _system_files(job: ScoreJob) -> dict[str, Path]:
    """By name, the baseline first. One file is one system, by whichever paths it is named."""
    names = {}
    if job.baseline:
        is_list = is_from_python(job.baseline)
        names[job.baseline.resolve()] = "baseline" if is_list else str(job.baseline), job.baseline
    names |= {file.resolve(): (shown_name(file), file) for file in job.hyp}
    if len(files := dict(names.values())) < len(names):
        raise LlmmtError("Two systems have the same name. Rename one.")
    return files


def _read_aligned(file: Path, count: int, job: ScoreJob) -> list[str]:
    return read_aligned(file, job.encoding, count, job.test_set_name)
