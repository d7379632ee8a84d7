"""`llmmt evaluate`: translating and scoring a suite, with significance tests and a report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from llmmt.corpus.languages import Directions
from llmmt.corpus.spec import CORPUS_TYPES, ReadingSettings
from llmmt.decode.server.address import ServerUrl
from llmmt.metrics.comet.folder import DEFAULT_COMET
from llmmt.metrics.optimised import NEURAL, Optimised, distinct, flattering
from llmmt.metrics.scorer import ScoreSettings
from llmmt.models.folders import ModelName
from llmmt.report.evaluation import Column, Gap, Result, Sample, Sentences
from llmmt.report.files import REPORT_FILES
from llmmt.report.terminal import PrintableEvaluation
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.progress import progress
from llmmt.runtime.settings import Accepts, Escaped, as_list, split_assignments, stage
from llmmt.stages.evaluate.folder import ReportFolder
from llmmt.stages.evaluate.history import read_history
from llmmt.stages.evaluate.optimised import optimised_outputs
from llmmt.stages.evaluate.scores import SetScorer, correct_by_holm, families
from llmmt.stages.evaluate.seen import find_unseen
from llmmt.stages.evaluate.suite import Suite, SuiteEntry, as_suite
from llmmt.stages.evaluate.systems import Outputs, Run, System, Systems, parse_systems, with_setting
from llmmt.stages.evaluate.texts import ExtraLines, Texts, gather_translations, read_sets
from llmmt.stages.translate.stage import TranslateSettings
from llmmt.tokens.prompts import Template

_SAMPLES = 5


class EvaluateSettings(ScoreSettings, TranslateSettings):
    """`seed` and `comet_model` are scoring's. Translation's own have the prefix `mbr_`."""

    resamples: Annotated[int, Field(ge=100, le=1_000_000)] = 10_000
    """How many bootstrap resamples to draw. Holm's correction needs 20 or more for each test."""
    mbr_seed: NonNegativeInt = 0
    """The seed of sampling, for --mbr, --rerank and --temperature."""
    mbr_comet_model: ModelName = DEFAULT_COMET
    """The COMET model for --mbr."""

    @property
    def translation(self) -> TranslateSettings:
        shared = {name: getattr(self, name) for name in TranslateSettings.model_fields}
        own = {"seed": self.mbr_seed, "comet_model": self.mbr_comet_model}
        return TranslateSettings.parse(shared | own)

    def check(self) -> None:
        ScoreSettings.check(self)
        self.translation.check()


def _split_curves(value: Any) -> Any:
    """`["mix:early=1000"]`, as a command line gives it, to `{"mix": {"early": "1000"}}`."""
    if not isinstance(value, list):
        return value
    curves: dict[str, dict[str, str]] = {}
    for key, tokens in split_assignments(value).items():
        curve, _, system = key.rpartition(":")
        if not curve:
            raise ValueError(f"write '{key}={tokens}' as CURVE:SYSTEM=TOKENS")
        curves.setdefault(curve, {})[system] = tokens
    return curves


class EvaluateJob(EvaluateSettings, ReadingSettings):
    suite: Annotated[Suite, Accepts(f"Mapping[str, Any] | {CORPUS_TYPES}")]
    """A shipped suite such as paper, a public set's name, or a YAML file of test sets. With
    --langs also one test set: a file of pairs, or a source file and one or more references."""
    langs: Directions = ()
    """The languages of that test set, as in en-ja. For a suite, the only directions to use."""
    source_only: bool = False
    """That test set is one file of source sentences, with no references. The metric is qe."""
    system: Annotated[dict[str, System], Field(min_length=1), BeforeValidator(split_assignments)]
    """NAME=PATH, for a model, a folder of SET.en-ja.txt files, or one file. NAME:en-ja=PATH serves
    one direction, and NAME@1, NAME@2 are runs with different seeds."""
    prompts: Annotated[dict[str, Template], BeforeValidator(split_assignments)] = {}
    """A prompt for one system, as in 'base=Into French: {source}'. --prompt is for all."""
    system_prompts: Annotated[dict[str, Escaped], BeforeValidator(split_assignments)] = {}
    """A system prompt for one chat model, as NAME=TEXT. --system-prompt is for all."""
    servers: Annotated[dict[str, ServerUrl], BeforeValidator(split_assignments)] = {}
    """A server for one system, as NAME=URL. --server is for all."""
    model_folders: Annotated[dict[str, ModelName], BeforeValidator(split_assignments)] = {}
    """A served system's folder or hub name, as NAME=PATH, to prompt it as it was trained."""
    baseline: str | None = None
    """The system that every other is tested against."""
    curves: Annotated[dict[str, dict[str, NonNegativeInt]], BeforeValidator(_split_curves)] = {}
    """Systems to plot against their pretraining tokens, each as CURVE:SYSTEM=TOKENS."""
    out: Path
    """The folder for the report, and for translations and scores, which later jobs reuse."""
    manifests: Annotated[list[Path], BeforeValidator(as_list)] = []
    """Outputs of filter, data exclude and training, or their manifests, to show in the report."""
    overwrite: bool = False
    """Allow replacing files that this command did not write, or that were edited since."""
    redo: bool = False
    """Translate and score again what is up to date, as after a change to the code."""

    @model_validator(mode="before")
    @classmethod
    def _from_one_test_set(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("langs") and values.get("suite") is not None:
            suite = as_suite(values["suite"], values["langs"], values.get("source_only", False))
            return values | {"suite": suite}
        return values


@stage(EvaluateJob)
def evaluate(job: EvaluateJob) -> PrintableEvaluation:
    """Compare systems on a suite of test sets, and write the report."""
    named = with_setting(job.system, "server", job.servers)
    named = with_setting(named, "model_folder", job.model_folders)
    named = with_setting(named, "prompt", job.prompts)
    named = with_setting(named, "system_prompt", job.system_prompts)
    systems, suite = parse_systems(named), job.suite.entries(job.langs)
    job = _with_possible_metrics(job, suite)
    names = _system_names(systems, job.baseline)
    _check_curves(job.curves, names)
    outputs = Outputs(job.out, job.translation, job, job.overwrite, job.redo)
    for run, parts in systems.items():
        outputs.add(run, parts, suite)
    history = read_history(job.manifests, systems, job.server)
    ScoreSettings.check(job)
    with ReportFolder.held(job.out, job.overwrite) as folder:
        folder.require_free(REPORT_FILES)
        texts, unavailable = read_sets(suite, job)
        unseen = find_unseen(suite, texts, job.encoding)
        unavailable += unseen.gaps
        texts = {name: texts[name] for name in unseen.places}
        extra_lines = gather_translations(outputs, texts, folder, job.encoding)
        # Only now, so that every file of outputs lines up with its whole set.
        texts = {name: text.only(unseen.places[name]) for name, text in texts.items()}
        optimised = optimised_outputs(outputs, texts)
        if not any(entry.spec.source_only for entry in suite):
            job = job.with_second_metric(list(chain.from_iterable(optimised.values())))
        results = _score(job, list(systems), texts, extra_lines, optimised)
        evaluation = PrintableEvaluation(
            out=job.out,
            systems=names,
            baseline=job.baseline,
            metrics=list(dict.fromkeys(job.metrics)),
            alpha=job.alpha,
            columns=[_column(entry, texts) for entry in suite],
            results=results,
            missing=unavailable + [x for x in outputs.gaps if not _is_among(x, unavailable)],
            notes=[*unseen.notes, *_notes(job, results), *_function_notes(optimised)],
            curves=job.curves,
            history=history,
            samples=_samples(texts),
        )
        for name, render in REPORT_FILES.items():
            folder.write(name, render(evaluation, list(texts.values())))
    return evaluation


def _with_possible_metrics(job: EvaluateJob, suite: Sequence[SuiteEntry]) -> EvaluateJob:
    """A suite with a set that has no references is scored by quality estimation."""
    bare = [entry.name for entry in suite if entry.spec.source_only]
    if job.source_only and not bare:
        raise LlmmtError(
            "--source-only is for one file, with --langs. In a suite, give a set source_only: true."
        )
    if bare and job.needs_references and "metrics" in job.model_fields_set:
        raise LlmmtError(f"{bare[0]} has no references, so it can have only --metrics qe.")
    return job.model_copy(update={"metrics": ("qe",)}) if bare else job


def _system_names(systems: Systems, baseline: str | None) -> list[str]:
    names = list(dict.fromkeys(run.system for run in systems))
    if baseline is not None and baseline not in names:
        raise LlmmtError(f"The baseline {baseline!r} is no system. {suggestion(baseline, names)}")
    return sorted(names, key=lambda name: name != baseline)


def _check_curves(curves: Mapping[str, Mapping[str, int]], names: Sequence[str]) -> None:
    for curve, points in curves.items():
        for system in points:
            if system not in names:
                hint = suggestion(system, names)
                raise LlmmtError(f"curve {curve}: {system!r} is no system. {hint}")


def _score(
    job: EvaluateJob,
    runs: Sequence[Run],
    texts: Texts,
    extra_lines: Mapping[tuple[str, str], ExtraLines],
    optimised: Mapping[tuple[str, str], Sequence[Optimised]],
) -> list[Result]:
    scorer, results = SetScorer(job, job.out / "scores", job.redo), []
    with progress("scoring", len(texts), "sets") as bar:
        for name, text in texts.items():
            # A mean over some of a system's runs would pass for the mean over all.
            partial = {run.system for run in runs if str(run) not in text.outputs}
            whole = [run for run in runs if run.system not in partial]
            text.outputs = {str(run): text.outputs[str(run)] for run in whole}
            found = scorer.results(text, whole, job.baseline)
            for score in (score for result in found for score in result.runs):
                if extra := extra_lines.get((score.system, name)):
                    score.checks.extra_lines = extra.record(text, score.system)
            for result in found:
                for run in result.runs:
                    run.optimised_on = flattering(optimised[run.system, name], result.metric)
                result.optimised_on = distinct(x for run in result.runs for x in run.optimised_on)
            results += found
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
        if job.test != "t-test" or metric not in NEURAL
    ]
    if (tests := max(resampled, default=0)) / (job.resamples + 1) >= job.alpha:
        yield (
            f"With {job.resamples:,} resamples, none of {tests} tests can pass Holm's correction. "
            f"Use --resamples {10 * math.ceil(tests / job.alpha)}"
        )


def _function_notes(optimised: Mapping[tuple[str, str], Sequence[Optimised]]) -> list[str]:
    """No table can be marked for a user's function, since what it measures is not known."""
    return sorted(
        {
            f"{run} was optimised on the function {record.metric}, which may flatter any metric."
            for (run, _), records in optimised.items()
            for record in records
            if ":" in record.metric
        }
    )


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
