"""From translations to results: cached scores, verdicts over runs, and Holm's correction."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import fmean, stdev

import xxhash
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from llmmt.corpus.languages import Langs
from llmmt.metrics.checks import check_outputs
from llmmt.metrics.scorer import Scorer, ScoreSettings
from llmmt.metrics.scores import FAULTS, FaultyLines, Score
from llmmt.metrics.significance import holm, verdict
from llmmt.report.evaluation import Result, Sentences
from llmmt.runtime.files import replace_file
from llmmt.runtime.version import VERSION
from llmmt.stages.evaluate.systems import Run


class _Scored(BaseModel):
    """One run on one set, against one run of the baseline or none."""

    scores: list[Score]
    segments: dict[str, list[float]]
    faults: FaultyLines = {}
    """An older cache lacks some faults, or all."""


class SetScorer:
    """Scores are cached under a hash of all that they depend on, so only new outputs are scored."""

    def __init__(self, settings: ScoreSettings, folder: Path, redo: bool) -> None:
        self._redo = redo
        self._scorer, self._settings, self._folder = Scorer(settings), settings, folder
        chosen = {name: getattr(settings, name) for name in ScoreSettings.model_fields}
        if "qe" not in settings.metrics:
            del chosen["qe_model"]
        self._identity = [chosen, VERSION, version("sacrebleu"), version("numpy")]
        if "comet" in settings.metrics:
            self._identity.append(settings.comet().signature)
        if "qe" in settings.metrics:
            self._identity.append(settings.qe().signature)

    def results(self, text: Sentences, runs: Sequence[Run], baseline: str | None) -> list[Result]:
        """A result for each system and metric. It also fills in `text.scores` and `text.faults`."""
        controls = [run for run in runs if run.system == baseline]
        groups: dict[Run | None, list[Run]] = {}
        for run in runs:
            for control in _partners(run, controls) or [None]:
                groups.setdefault(control, []).append(run)
        scores: dict[tuple[str, str], list[Score]] = {
            (run.system, metric): [] for run in runs for metric in self._settings.metrics
        }
        for control, members in groups.items():
            for run, scored in self._score(text, members, control).items():
                text.scores[str(run)], text.faults[str(run)] = scored.segments, scored.faults
                for score in scored.scores:
                    scores[run.system, score.metric].append(score)
        alpha = self._settings.alpha
        return [_over_runs(system, text, found, alpha) for (system, _), found in scores.items()]

    def _score(self, text: Sentences, runs: list[Run], control: Run | None) -> dict[Run, _Scored]:
        against = {str(control): text.outputs[str(control)]} if control else {}
        references = [text.references, *text.more_references]
        shared = _digest([self._identity, text.langs, text.sources, *references, against])
        files = {
            run: self._folder / f"{_digest([shared, str(run), text.outputs[str(run)]])}.json"
            for run in runs
        }
        found = {
            run: kept for run, file in files.items() if not self._redo and (kept := _read(file))
        }
        langs = Langs.parse(text.langs)
        if not self._settings.needs_references and not any(text.references):
            references = []
        for run in [run for run, scored in found.items() if set(FAULTS) - scored.faults.keys()]:
            # The checks are cheap, so an older cache keeps its scores and gets new checks.
            outputs = [text.outputs[str(run)]]
            ((checks, faults),) = check_outputs(langs, text.sources, references, outputs)
            found[run].faults = faults | {
                x: lines for x, lines in found[run].faults.items() if x not in faults
            }
            for score in found[run].scores:
                score.checks = checks
            replace_file(files[run], to_json(found[run]))
        if new := [run for run in runs if run not in found]:
            systems = against | {str(run): text.outputs[str(run)] for run in new}
            name = next(iter(against), None)
            compared = self._scorer.compare(langs, text.sources, references or None, systems, name)
            for run in new:
                scores = [score for score in compared.scores if score.system == str(run)]
                for score in scores:
                    score.holm_p_value = None  # corrected later, over all systems and sets
                segments = {x.metric: compared.segments[x.system, x.metric] for x in scores}
                rounded = {metric: values.round(2).tolist() for metric, values in segments.items()}
                faults = compared.faults[str(run)]
                found[run] = _Scored(scores=scores, segments=rounded, faults=faults)
                replace_file(files[run], to_json(found[run]))
        return {run: found[run] for run in runs}


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(to_json(value))


def _read(file: Path) -> _Scored | None:
    try:
        return _Scored.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _partners(run: Run, controls: Sequence[Run]) -> list[Run | None]:
    """The baseline's run with the same suffix or, if it has none, each of its runs."""
    return [control for control in controls if control.suffix == run.suffix] or [*controls]


def _over_runs(system: str, text: Sentences, tests: Sequence[Score], alpha: float) -> Result:
    runs = list({score.system: score for score in tests}.values())
    values = [run.score for run in runs]
    result = Result(
        system=system,
        test_set=text.test_set,
        langs=text.langs,
        metric=runs[0].metric,
        score=fmean(values),
        interval=(fmean(x.interval[0] for x in runs), fmean(x.interval[1] for x in runs)),
        spread=stdev(values) if len(values) > 1 else None,
        signature=runs[0].signature,
        runs=list(tests),
    )
    if differences := [test.difference for test in tests if test.difference is not None]:
        # An intersection-union test: every run must be significant, so the largest p counts.
        agree = min(differences) > 0 or max(differences) < 0
        p_values = [test.p_value for test in tests if test.p_value is not None]
        result.difference = fmean(differences)
        result.p_value = max(p_values) if agree else 1.0
        result.verdict = verdict(result.metric, result.difference, result.p_value, alpha)
    return result


def families(results: Sequence[Result]) -> Mapping[tuple[str, str], list[Result]]:
    """The tests that are corrected together: all of one direction and one metric."""
    found: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.verdict:
            found.setdefault((result.langs, result.metric), []).append(result)
    return found


def correct_by_holm(results: Sequence[Result], alpha: float) -> None:
    for family in families(results).values():
        corrected = holm([result.p_value or 0 for result in family])
        for result, p_value in zip(family, corrected, strict=True):
            result.holm_p_value = p_value
            result.holm_verdict = verdict(result.metric, result.difference or 0, p_value, alpha)
