"""Scoring systems in memory: every metric, the paired tests and the output checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, Self, cast

from pydantic import BeforeValidator, Field, NonNegativeInt

from llmmt.corpus.languages import Langs
from llmmt.metrics import significance
from llmmt.metrics.base import Lines, Measured, Metric
from llmmt.metrics.checks import check_outputs
from llmmt.metrics.comet.folder import DEFAULT_COMET, DEFAULT_QE, CometFolder
from llmmt.metrics.comet.metric import Comet, CometKind, CometScorer
from llmmt.metrics.lexical import Bleu, BleuTokenizer, Chrf, Ter, bleu_tokenizer, require_spaces
from llmmt.metrics.ngrams import Floats
from llmmt.metrics.optimised import NEURAL, Optimised, with_second_metric
from llmmt.metrics.scores import TRUNCATED, FaultyLines, Score
from llmmt.models.encoders.folder import EncoderPrecision
from llmmt.models.folders import ModelName
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.settings import Settings, split_commas

MetricName = Literal["comet", "qe", "bleu", "chrf", "chrf++", "ter"]
MetricNames = Annotated[tuple[MetricName, ...], Field(min_length=1), BeforeValidator(split_commas)]


class ScoreSettings(Settings, title="Scoring"):
    metrics: MetricNames = ("comet", "bleu", "chrf")
    """Any of comet, qe, bleu, chrf, chrf++ and ter, with commas between. qe, quality estimation,
    needs no reference."""
    comet_model: ModelName = DEFAULT_COMET
    """A COMET model: its hub name with any @REVISION, or the folder that holds its hparams.yaml."""
    qe_model: ModelName = DEFAULT_QE
    """The model of qe: a COMET model that needs no reference, such as CometKiwi."""
    comet_scorer: CometScorer = "auto"
    """What runs those two. auto is llmmt where it can, and otherwise unbabel-comet."""
    comet_precision: EncoderPrecision = "auto"
    """The precision of their encoders. auto is fp16 on a GPU, and fp32 on the CPU."""
    tokenizer: BleuTokenizer | None = None
    """BLEU's tokenizer. By default the target language chooses it."""
    test: significance.PairedTest = "bootstrap"
    """The paired test. t-test is comet-compare's, and applies only to comet and qe."""
    resamples: Annotated[int, Field(ge=100, le=1_000_000)] = 1000
    """How many bootstrap resamples to draw."""
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """A p-value below this is significant."""
    seed: NonNegativeInt = 12345
    """The seed of the resampling."""

    def check(self) -> None:
        if "comet" in self.metrics:
            self.comet()
        if "qe" in self.metrics:
            self.qe()

    @property
    def needs_references(self) -> bool:
        return set(self.metrics) != {"qe"}

    def comet(self) -> Comet:
        return self._neural(self.comet_model, "comet")

    def qe(self) -> Comet:
        return self._neural(self.qe_model, "qe")

    def with_second_metric(self, records: Sequence[Optimised]) -> Self:
        """These settings, with a further metric if the systems were optimised on those chosen."""
        return self.model_copy(update={"metrics": with_second_metric(self.metrics, records)})

    def _neural(self, model: str, kind: CometKind) -> Comet:
        try:
            CometFolder(model).path  # noqa: B018
        except LlmmtError as error:
            remedy = "Given a reference, BLEU and chrF need no model: --metrics bleu,chrf."
            raise LlmmtError(f"{error} {remedy}") from None
        return Comet(model, self.comet_scorer, self.comet_precision, kind)


@dataclass(frozen=True)
class Comparison:
    """The systems of one test set."""

    scores: list[Score]
    """By system, then by metric, in the order given."""
    segments: dict[tuple[str, str], Floats]
    """The score of each segment, by (system, metric)."""
    faults: dict[str, FaultyLines]
    """By system."""


class Scorer:
    """Loads each metric once, on first use, and scores any number of test sets."""

    def __init__(self, settings: ScoreSettings) -> None:
        self.settings = settings
        self._bleus: dict[tuple[BleuTokenizer, int], Bleu] = {}

    def compare(
        self,
        langs: Langs,
        sources: Lines | None,
        references: Lines | Sequence[Lines] | None,
        systems: Mapping[str, Lines],
        baseline: str | None = None,
    ) -> Comparison:
        """Score each system's outputs, and test each against the system named `baseline`.

        `references` is one list of lines or, as in sacrebleu, several such lists. With None,
        the only metric is qe.
        """
        is_one = references is not None and all(isinstance(line, str) for line in references)
        streams = cast(Sequence[Lines], [references] if is_one else references or [])
        if not streams and self.settings.needs_references:
            raise LlmmtError("Only qe needs no reference: give --reference, or use --metrics qe.")
        if sources is None and set(NEURAL) & set(self.settings.metrics):
            raise LlmmtError("COMET reads the source. Give --source, or use --metrics bleu,chrf.")
        _require_aligned(sources, streams, systems)
        if baseline is not None and baseline not in systems:
            raise LlmmtError(f"{baseline!r} is not a system. {suggestion(baseline, systems)}")
        names = self.settings.metrics
        if "ter" in names or ("bleu" in names and not self.settings.tokenizer):
            require_spaces(langs.target, streams[0])
        metrics: dict[str, Metric] = {x: self._metric(x, langs, len(streams)) for x in names}
        outputs = list(systems.values())
        checked = dict(zip(systems, check_outputs(langs, sources, streams, outputs), strict=True))
        measured: dict[tuple[str, str], Measured] = {
            (system, name): result
            for name, metric in metrics.items()
            for system, result in zip(
                systems, metric.measure(sources, streams, outputs), strict=True
            )
        }
        tables = [result.statistics for result in measured.values()]
        sums = significance.resampled_sums(tables, self.settings.resamples, self.settings.seed)
        samples = {
            key: _Sample.of(metrics[key[1]], result, resampled)
            for (key, result), resampled in zip(measured.items(), sums, strict=True)
        }
        scores = {
            (system, name): Score(
                system=system,
                metric=name,
                score=samples[system, name].score,
                interval=significance.interval(samples[system, name].resampled),
                truncated=measured[system, name].truncated,
                signature=self._signature(metric, len(streams), tested=baseline is not None),
                checks=checked[system].checks,
            )
            for system in systems
            for name, metric in metrics.items()
        }
        for name, metric in metrics.items() if baseline is not None else ():
            rivals = [(scores[s, name], samples[s, name]) for s in systems if s != baseline]
            self._test_against(str(baseline), samples[str(baseline), name], rivals, metric)
        segments = {key: result.segment_scores for key, result in measured.items()}
        faults = {system: found.faults for system, found in checked.items()}
        for (system, _), result in measured.items():
            if result.truncated_lines:
                earlier = faults[system].get(TRUNCATED, [])
                faults[system][TRUNCATED] = sorted({*earlier, *result.truncated_lines})
        return Comparison(list(scores.values()), segments, faults)

    @cached_property
    def _comet(self) -> Comet:
        return self.settings.comet()

    @cached_property
    def _qe(self) -> Comet:
        return self.settings.qe()

    def _metric(self, name: MetricName, langs: Langs, reference_count: int) -> Metric:
        if name in NEURAL:
            return self._comet if name == "comet" else self._qe
        if name == "ter":
            return Ter(langs.target, reference_count)
        if name != "bleu":
            return Chrf(word_orders=name.count("+"), reference_count=reference_count)
        key = self.settings.tokenizer or bleu_tokenizer(langs.target), reference_count
        if key not in self._bleus:
            self._bleus[key] = Bleu(*key)
        return self._bleus[key]

    def _test_for(self, metric: Metric) -> significance.PairedTest:
        test = self.settings.test
        return "bootstrap" if test == "t-test" and not metric.is_mean else test

    def _signature(self, metric: Metric, reference_count: int, tested: bool) -> str:
        parts = [metric.signature]
        # sacrebleu's signatures have it.
        if reference_count > 1 and isinstance(metric, Comet) and metric.kind == "comet":
            parts.append(f"nrefs:{reference_count}")
        if tested:
            parts.append(f"test:{self._test_for(metric)}")
        return "|".join([*parts, f"bs:{self.settings.resamples}", f"seed:{self.settings.seed}"])

    def _test_against(
        self, name: str, baseline: "_Sample", rivals: list[tuple[Score, "_Sample"]], metric: Metric
    ) -> None:
        p_values = [sample.p_value(baseline, self._test_for(metric)) for _, sample in rivals]
        corrected = significance.holm(p_values)
        for (score, _), p_value, holm in zip(rivals, p_values, corrected, strict=True):
            score.baseline, score.p_value, score.holm_p_value = name, p_value, holm
            score.difference = score.score - baseline.score
            score.verdict = significance.verdict(
                score.metric, score.difference, p_value, self.settings.alpha
            )


@dataclass(frozen=True)
class _Sample:
    """One system's score on the test set, on each resample of it, and on each segment."""

    score: float
    resampled: Floats
    measured: Measured

    @classmethod
    def of(cls, metric: Metric, measured: Measured, resampled_sums: Floats) -> "_Sample":
        whole = metric.score(measured.statistics.sum(axis=0, keepdims=True)).item()
        return cls(whole, metric.score(resampled_sums), measured)

    def p_value(self, other: "_Sample", test: significance.PairedTest) -> float:
        ours, theirs = self.measured, other.measured
        if test == "t-test":
            return significance.t_test_p(ours.segment_scores - theirs.segment_scores)
        two_sided = test == "bootstrap"
        compute = significance.bootstrap_p if two_sided else significance.sacrebleu_bootstrap_p
        found = compute(self.score - other.score, self.resampled - other.resampled)
        return max(found, significance.least_p(ours.statistics, theirs.statistics))


def _require_aligned(
    sources: Lines | None, references: Sequence[Lines], systems: Mapping[str, Lines]
) -> None:
    if not systems:
        raise LlmmtError("There is no system to score. Name at least one.")
    if not all(any(map(str.strip, lines)) for lines in references):
        raise LlmmtError("The reference holds no text. Check the test set.")
    whole, model = ("reference", references[0]) if references else ("source", sources or [])
    if not any(map(str.strip, model)):
        raise LlmmtError("The source holds no text. Check the test set.")
    named = [(f"Reference {number}", lines) for number, lines in enumerate(references, 1)]
    for name, lines in [("The source", sources), *named, *systems.items()]:
        if lines is not None and len(lines) != len(model):
            raise LlmmtError(
                f"{name} has {len(lines):,} lines but the {whole} has {len(model):,}. "
                "Each needs one line for each sentence of the test set."
            )
