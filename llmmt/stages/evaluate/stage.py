"""`llmmt evaluate`: which system is better, where, and how sure that is."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeInt

from llmmt.corpus.lines import read_lines, without_blank_surplus
from llmmt.corpus.overlap import comparable
from llmmt.corpus.sets.catalogue import SetUnavailable
from llmmt.metrics.comet.folder import DEFAULT_COMET
from llmmt.metrics.scorer import ScoreSettings
from llmmt.report.evaluation import Column, Gap, Result, Sample, Sentences
from llmmt.report.files import REPORT_FILES
from llmmt.report.terminal import PrintableEvaluation
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.progress import progress, say
from llmmt.runtime.settings import as_list, split_assignments, stage
from llmmt.stages.evaluate.folder import ReportFolder
from llmmt.stages.evaluate.history import read_history
from llmmt.stages.evaluate.scores import SetScorer, correct_by_holm, families
from llmmt.stages.evaluate.suite import Suite, SuiteEntry
from llmmt.stages.evaluate.systems import SOURCES, Outputs, Run, System, Systems, parse_systems
from llmmt.stages.translate.stage import TranslateJob, TranslateSettings, translate_all

_SAMPLES = 5
Texts = dict[str, Sentences]
"""The sets that are at hand, by their file name."""


class EvaluateSettings(ScoreSettings, TranslateSettings):
    """Where both name a setting it is scoring's, and translation's begins with `mbr_`."""

    resamples: Annotated[int, Field(ge=100, le=1_000_000)] = 10_000
    """How many bootstrap resamples to draw. Holm's correction needs 20 or more for each test."""
    mbr_seed: NonNegativeInt = 0
    """The seed of --mbr's sampling."""
    mbr_comet_model: str = DEFAULT_COMET
    """The COMET model for --mbr."""

    @property
    def translation(self) -> TranslateSettings:
        shared = {name: getattr(self, name) for name in TranslateSettings.model_fields}
        own = {"seed": self.mbr_seed, "comet_model": self.mbr_comet_model}
        return TranslateSettings.parse(shared | own)

    def check(self) -> None:
        ScoreSettings.check(self)
        self.translation.check()


class EvaluateJob(EvaluateSettings):
    suite: Suite
    """A shipped suite such as paper, a public set's name, or a YAML file of test sets."""
    system: Annotated[dict[str, System], Field(min_length=1), BeforeValidator(split_assignments)]
    """NAME=PATH, for a model, a folder of SET.en-ja.txt files, or one file. NAME:en-ja=PATH serves
    one direction, and NAME@1, NAME@2 are runs with different seeds."""
    baseline: str | None = None
    """The system that every other is tested against."""
    out: Path
    """The folder for the report, and for translations and scores, which later jobs reuse."""
    manifests: Annotated[list[Path], BeforeValidator(as_list)] = []
    """Outputs of filter, data exclude and training, or their manifests, to show in the report."""
    overwrite: bool = False
    """Allow replacing files that this command did not write, or that were edited since."""


@stage(EvaluateJob)
def evaluate(job: EvaluateJob) -> PrintableEvaluation:
    """Compare systems on a suite of test sets, and write the report."""
    systems, suite = parse_systems(job.system), job.suite.entries()
    names = _system_names(systems, job.baseline)
    outputs = Outputs(job.out, job.translation, job.overwrite)
    for run, parts in systems.items():
        outputs.add(run, parts, suite)
    history = read_history(job.manifests, systems)
    ScoreSettings.check(job)
    with ReportFolder.held(job.out, job.overwrite) as folder:
        folder.require_free(REPORT_FILES)
        texts, unavailable = _read_sets(suite)
        _gather_translations(outputs, texts, folder)
        results = _score(job, list(systems), texts)
        evaluation = PrintableEvaluation(
            out=job.out,
            systems=names,
            baseline=job.baseline,
            metrics=list(dict.fromkeys(job.metrics)),
            alpha=job.alpha,
            columns=[_column(entry, texts) for entry in suite],
            results=results,
            missing=unavailable + [x for x in outputs.gaps if not _is_among(x, unavailable)],
            notes=list(_notes(job, results)),
            history=history,
            samples=_samples(texts),
        )
        for name, render in REPORT_FILES.items():
            folder.write(name, render(evaluation, list(texts.values())))
    return evaluation


def _system_names(systems: Systems, baseline: str | None) -> list[str]:
    names = list(dict.fromkeys(run.system for run in systems))
    if baseline is not None and baseline not in names:
        raise LlmmtError(f"The baseline {baseline!r} is no system. {suggestion(baseline, names)}")
    return sorted(names, key=lambda name: name != baseline)


def _read_sets(suite: Sequence[SuiteEntry]) -> tuple[Texts, list[Gap]]:
    texts, gaps = {}, []
    for entry in suite:
        try:
            rows = _rows(entry)
        except SetUnavailable as error:
            gaps.append(Gap(test_set=entry.name, langs=str(entry.langs), reason=str(error)))
            say(f"evaluate: going on without {entry.name} {entry.langs}, which is not available")
        else:
            sources, references = map(list, zip(*rows, strict=True))
            texts[entry.file_name] = Sentences(entry.name, str(entry.langs), sources, references)
    if not texts:
        raise LlmmtError("\n  ".join(["No set of the suite is available.", *map(str, gaps)]))
    return texts, gaps


def _rows(entry: SuiteEntry) -> Sequence[tuple[str, str]]:
    found = entry.spec.availability(entry.spec.read_as(entry.langs))
    if found.state == "missing":
        raise SetUnavailable(f"there is no {' or '.join(found.places)}")
    return entry.spec.rows(entry.langs)


def _gather_translations(outputs: Outputs, texts: Texts, folder: ReportFolder) -> None:
    """Files made elsewhere are read first, so that a fault in one costs no translating."""
    for name, text in texts.items():
        folder.write(f"{SOURCES}/{name}", "".join(f"{line}\n" for line in text.sources))
    jobs = [job for job in outputs.jobs if job.source and job.source.name in texts]
    _refuse_leaked_examples(jobs, texts)
    to_make = {job.out for job in jobs}
    files = {key: file for key, file in outputs.files.items() if key[1] in texts}
    for (run, name), file in files.items():
        if file not in to_make:
            texts[name].outputs[str(run)] = _read_outputs(file, texts[name])
    # Jobs that share a model must be neighbours, for it to load once.
    translate_all(sorted(jobs, key=lambda job: (job.model, job.precision, job.batch_size or 0)))
    for (run, name), file in files.items():
        if file in to_make:
            texts[name].outputs[str(run)] = _read_outputs(file, texts[name])


def _refuse_leaked_examples(jobs: Sequence[TranslateJob], texts: Texts) -> None:
    for job in (job for job in jobs if job.examples):
        text = texts[Path(job.source or "").name]
        shown = {tuple(map(comparable, pair)) for pair in job.shown_pairs(job.langs)}
        for line, pair in enumerate(zip(text.sources, text.references, strict=True), 1):
            if tuple(map(comparable, pair)) in shown:
                raise LlmmtError(
                    f"The examples for {job.model} give away line {line} of {text.test_set} "
                    f"{text.langs}. Take them from a training or a dev set."
                )


def _read_outputs(file: Path, text: Sentences) -> list[str]:
    lines = without_blank_surplus([line.strip() for line in read_lines(file)], len(text.sources))
    if len(lines) != len(text.sources):
        raise LlmmtError(
            f"{file} has {len(lines):,} lines, but {text.test_set} {text.langs} has "
            f"{len(text.sources):,}. It needs one line for each of the set's, blank ones too."
        )
    return lines


def _score(job: EvaluateJob, runs: Sequence[Run], texts: Texts) -> list[Result]:
    scorer, results = SetScorer(job, job.out / "scores"), []
    with progress("scoring", len(texts), "sets") as bar:
        for text in texts.values():
            # A mean over some of a system's runs would pass for the mean over all.
            partial = {run.system for run in runs if str(run) not in text.outputs}
            whole = [run for run in runs if run.system not in partial]
            text.outputs = {str(run): text.outputs[str(run)] for run in whole}
            results += scorer.results(text, whole, job.baseline)
            bar.update()
    if not results:
        raise LlmmtError("No system has outputs for a set that is available. Check the systems.")
    correct_by_holm(results, job.alpha)
    return results


def _column(entry: SuiteEntry, texts: Texts) -> Column:
    text = texts.get(entry.file_name)
    lines = len(text.sources) if text else None
    return Column(test_set=entry.name, langs=str(entry.langs), lines=lines)


def _is_among(gap: Gap, unavailable: Sequence[Gap]) -> bool:
    return any((gap.test_set, gap.langs) == (x.test_set, x.langs) for x in unavailable)


def _notes(job: EvaluateJob, results: Sequence[Result]) -> Iterator[str]:
    resampled = [
        len(family)
        for (_, metric), family in families(results).items()
        if job.test != "t-test" or metric != "comet"
    ]
    if (tests := max(resampled, default=0)) / (job.resamples + 1) >= job.alpha:
        yield (
            f"With {job.resamples:,} resamples, none of {tests} tests can pass Holm's correction. "
            f"Use --resamples {10 * math.ceil(tests / job.alpha)}"
        )
    for name, system in job.system.items():
        settings = system.translate or job.translation
        same = settings.utility != "comet" or settings.comet_model == job.comet_model
        if system.is_model and settings.mbr and settings.utility in job.metrics and same:
            yield f"{name} chose its outputs by {settings.utility}, so that metric flatters it"


def _samples(texts: Texts) -> list[Sample]:
    """The opening sentences of each direction's first set."""
    firsts: dict[str, Sentences] = {}
    for text in texts.values():
        if text.outputs:
            firsts.setdefault(text.langs, text)
    return [
        Sample(
            langs=text.langs,
            source=source,
            reference=text.references[line],
            outputs={run: lines[line] for run, lines in text.outputs.items()},
        )
        for text in firsts.values()
        for line, source in enumerate(text.sources[:_SAMPLES])
    ]
