"""Trying out the evaluation before any training: its metrics, its systems and its sentences."""

from collections.abc import Iterable, Mapping
from typing import Any

from llmmt.corpus.identify import UnknownDirection
from llmmt.corpus.languages import Langs
from llmmt.metrics.rewards import Group, RewardSettings
from llmmt.metrics.scorer import Scorer, ScoreSettings
from llmmt.models.folders import ModelFolder
from llmmt.models.seq2seq.architecture import POSITIONS
from llmmt.recipe.advice import in_recipe_terms
from llmmt.recipe.graph import Graph
from llmmt.report.evaluation import Evaluation, Sentences
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.data.synthesize.settings import SynthesizeJob
from llmmt.stages.evaluate.stage import EvaluateJob, EvaluateSettings
from llmmt.stages.evaluate.systems import System
from llmmt.stages.llm.align.settings import AlignJob
from llmmt.stages.llm.sft.settings import SftJob
from llmmt.stages.llm.tuning import TuningJob
from llmmt.stages.nmt.train import NmtTrainJob
from llmmt.stages.translate.lines import check_lines
from llmmt.stages.translate.settings import TranslatorSettings
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.seq2seq.vocabulary import JointVocabulary

_TRIED_LINES = 20


def try_metrics(graph: Graph, texts: list[Sentences]) -> None:
    """Load every metric that the run will use, and score a few lines in each direction."""
    jobs = [step.job for step in graph.steps if not step.out.exists()]
    used: list[tuple[str, ScoreSettings]] = [("evaluate", graph.evaluation())]
    kinds: dict[str, Any] = {"evaluate": EvaluateSettings, "sft": SftJob, "align": AlignJob}
    for key in ("sft", "align"):
        used += [(key, job.scoring) for job in jobs if isinstance(job, kinds[key]) and job.scoring]
    for section, settings in {(key, str(x)): (key, x) for key, x in used}.values():
        with in_recipe_terms(section, {section: kinds[section]}):
            scorer = Scorer(settings)
            for text in {text.langs: text for text in texts}.values():
                sources, references = text.sources[:_TRIED_LINES], text.references[:_TRIED_LINES]
                scorer.compare(Langs.parse(text.langs), sources, references, {"": references})


def try_rewards(jobs: Iterable[AlignJob], texts: list[Sentences]) -> None:
    """Load each different reward, and score a few translations in each direction that it serves."""
    fields = set(RewardSettings.model_fields)
    for job in {job.model_dump_json(include=fields): job for job in jobs}.values():
        served = {x.langs: x for x in texts if Langs.parse(x.langs).closest(_taught(job))}
        groups = [
            Group(Langs.parse(text.langs), source, reference, [reference])
            for text in served.values()
            for source, reference in zip(text.sources[:_TRIED_LINES], text.references, strict=False)
            if source and reference
        ]
        with in_recipe_terms("align", {"align": AlignJob}):
            job.load_reward()(groups)


def check_systems(graph: Graph, texts: list[Sentences]) -> None:
    """Refuse a system that could not translate the tests.

    A model that is yet to be trained is tried through the one that it starts from.
    """
    evaluation, tried = graph.evaluation(), set[str]()
    for key, system in evaluation.system.items():
        named = Langs.parse(key.partition(":")[2]) if ":" in key else None
        sections = {"translate" if system.translate else "evaluate": EvaluateSettings}
        with in_recipe_terms(f"system {key}", sections):
            for text in texts:
                if not named or Langs.parse(text.langs).closest([named]):
                    _check_system(graph, evaluation, system, text, bool(named), tried)


def _check_system(
    graph: Graph,
    evaluation: EvaluateJob,
    system: System,
    text: Sentences,
    must_serve: bool,
    tried: set[str],
) -> None:
    name = f"{text.test_set} {text.langs}"
    origin = graph.steps.origin(system.path)
    maker = graph.steps.making(origin)
    if maker and isinstance(maker.job, NmtTrainJob) and not maker.out.exists():
        if maker.job.vocabulary and maker.job.vocabulary.exists():
            _check_lengths(JointVocabulary.open(maker.job.vocabulary), text, name)
        return
    if maker and not maker.out.exists():
        return  # it is tried again once the data is prepared
    if not (maker or system.is_served or System(path=origin).is_model):
        return  # outputs made elsewhere are read when they are scored, which also comes first
    fields = (system.translate or evaluation.translation).model_dump(exclude_unset=True)
    fields |= system.model_dump(include={"server", "model_folder"}, exclude_none=True)
    tunings = _tunings(graph, system.path)
    fields = _as_taught(fields, tunings, text.langs)
    settings = TranslatorSettings.parse(fields | {"model": origin, "langs": text.langs})
    if (attempt := f"{name} {settings}") in tried:
        return
    tried.add(attempt)
    backend = settings.open_backend()
    try:
        task = settings.task(backend, settings.langs)
    except UnknownDirection:
        if must_serve and not tunings:
            raise
        return
    check_lines(backend, task, text.sources, name, 0)


def check_teacher(graph: Graph, job: SynthesizeJob) -> None:
    """Refuse a teacher that could not translate as `job` asks, before any model is trained."""
    origin, langs = graph.steps.origin(job.model), job.translated
    tunings = _tunings(graph, job.model)
    is_taught = any(langs.closest(_taught(x)) for x in tunings)
    if not (job.server or graph.steps.making(origin) or System(path=origin).is_model):
        raise LlmmtError(f"its teacher is {origin}, which holds outputs. Name a model or a server.")
    job.check_server()
    if (maker := graph.steps.making(origin)) and not maker.out.exists():
        is_known = not tunings  # a new model knows only what it is taught
    else:
        fields = _as_taught(job.model_dump(exclude_unset=True), tunings, str(langs))
        trial = SynthesizeJob.parse(fields | {"model": origin})
        try:
            trial.own_task(trial.open_backend())
        except UnknownDirection:
            if not is_taught:
                raise
        is_known = not tunings or Prompts.load(ModelFolder(origin).path) is not None
    if not (is_taught or is_known or job.prompt):
        raise LlmmtError(
            f"its teacher would not be fine-tuned for {langs}. Give that system data.sft for this "
            "direction, or check the item's `langs` and `back`."
        )


def _tunings(graph: Graph, model: str) -> list[TuningJob]:
    """The fine-tunings and alignments that lead to `model`, in order. Its teachers' are not."""
    jobs = [step.job for step in graph.steps.lineage(model)]
    return [job for job in reversed(jobs) if isinstance(job, TuningJob)]


def _taught(job: TuningJob) -> list[Langs]:
    """A recipe names every direction, so no corpus or model needs to be opened."""
    return [*job.directions, *map(Langs.parse, job.also)]


def _as_taught(fields: dict[str, Any], tunings: list[TuningJob], langs: str) -> dict[str, Any]:
    """Translation settings under which the starting model is prompted as the result will be."""
    for job in tunings:
        taught = job.model_dump(include={"system_prompt", "chat_template"})
        fields = fields | taught | {"prompt": fields.get("prompt") or job.prompts.get(langs)}
    return fields


def _check_lengths(vocabulary: JointVocabulary, text: Sentences, name: str) -> None:
    lengths = (vocabulary.encode(text.sources).lengths + 1).tolist()
    if (longest := max(lengths)) > POSITIONS:
        raise LlmmtError(
            f"{name}, line {lengths.index(longest) + 1}: it has {longest:,} tokens, and the "
            f"Transformer takes {POSITIONS:,}. Split it into sentences."
        )


def refuse_other_language(evaluation: Evaluation, systems: Mapping[str, System]) -> None:
    """Refuse outputs made elsewhere that are mostly in another language.

    Copies of the source pass, as that is a common baseline.
    """
    files = {key.partition(":")[0] for key, system in systems.items() if not system.is_model}
    for result in (result for result in evaluation.results if result.system in files):
        checks = result.runs[0].checks
        if 2 * (wrong := checks.wrong_language) > checks.lines:
            raise LlmmtError(
                f"system {result.system}: {wrong:,} of its {checks.lines:,} lines for "
                f"{result.test_set} {result.langs} are not in the target language. Check which "
                "file `given` names for that direction."
            )
