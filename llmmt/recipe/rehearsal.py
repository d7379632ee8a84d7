"""Trying out the evaluation before any training: its metrics, its systems and its sentences."""

from collections.abc import Mapping

from llmmt.corpus.identify import UnknownDirection
from llmmt.corpus.languages import Langs
from llmmt.metrics.scorer import Scorer, ScoreSettings
from llmmt.models.seq2seq.architecture import POSITIONS
from llmmt.recipe.advice import in_recipe_terms
from llmmt.recipe.graph import Graph
from llmmt.report.evaluation import Evaluation, Sentences
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.evaluate.stage import EvaluateJob, EvaluateSettings
from llmmt.stages.evaluate.systems import System
from llmmt.stages.llm.sft.settings import SftJob
from llmmt.stages.nmt.train import NmtTrainJob
from llmmt.stages.translate.translator import TranslatorSettings, check_lines
from llmmt.tokens.seq2seq.vocabulary import JointVocabulary

_TRIED_LINES = 20


def try_metrics(graph: Graph, texts: list[Sentences]) -> None:
    """Load every metric that the run will use, and score a few lines in each direction."""
    jobs = [step.job for step in graph.steps if not step.out.exists()]
    used: list[tuple[str, ScoreSettings]] = [("evaluate", graph.evaluation())]
    used += [("sft", job.scoring) for job in jobs if isinstance(job, SftJob) and job.scoring]
    for section, settings in {(key, str(x)): (key, x) for key, x in used}.values():
        with in_recipe_terms(section, {section: SftJob if section == "sft" else EvaluateSettings}):
            scorer = Scorer(settings)
            for text in {text.langs: text for text in texts}.values():
                sources, references = text.sources[:_TRIED_LINES], text.references[:_TRIED_LINES]
                scorer.compare(Langs.parse(text.langs), sources, references, {"": references})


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
    jobs = [step.job for step in graph.steps.needed_for([system.path])]
    origin = graph.steps.origin(system.path)
    maker = graph.steps.making(origin)
    if maker and isinstance(maker.job, NmtTrainJob) and not maker.out.exists():
        if maker.job.vocabulary and maker.job.vocabulary.exists():
            _check_lengths(JointVocabulary.open(maker.job.vocabulary), text, name)
        return
    if maker and not maker.out.exists():
        return  # it is tried again once the data is prepared
    if not maker and not System(path=origin).is_model:
        return  # outputs made elsewhere are read when they are scored, which also comes first
    fields = (system.translate or evaluation.translation).model_dump(exclude_unset=True)
    for job in (job for job in jobs if isinstance(job, SftJob)):
        taught = job.model_dump(include={"system_prompt", "chat_template"})
        fields |= taught | {"prompt": fields.get("prompt") or job.prompts.get(text.langs)}
    settings = TranslatorSettings.parse(fields | {"model": origin, "langs": text.langs})
    if (attempt := f"{name} {settings}") in tried:
        return
    tried.add(attempt)
    backend = settings.open_backend()
    try:
        task = settings.task(backend, settings.langs)
    except UnknownDirection:
        is_trained_further = any(isinstance(job, SftJob) for job in jobs)
        if must_serve and not is_trained_further:
            raise
        return
    check_lines(backend, task, text.sources, name, 0)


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
