"""`llmmt sft`: fine-tuning on prompted translations."""

import math
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Pair
from llmmt.metrics.scorer import Scorer
from llmmt.models.folders import ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import emptied
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Draft
from llmmt.runtime.progress import say
from llmmt.runtime.settings import stage
from llmmt.runtime.team import Team, join_team
from llmmt.stages.sft_data import Prepared, prepare
from llmmt.stages.sft_settings import SftJob
from llmmt.tokens.examples import Examples
from llmmt.tokens.prompts import Prompts
from llmmt.train.batches import TOKEN_SLACK, Batches, ExampleBatches

if TYPE_CHECKING:
    from llmmt.stages.causal import Trainee
    from llmmt.train.task import Verdict

_SHOWN_SAMPLES = 3


@stage(SftJob)
def sft(job: SftJob) -> Manifest:
    """Fine-tune a model to translate. The best update on the dev set is the result."""
    job.check()
    folder = ModelFolder(job.model)
    corpora = job.corpora()
    corpora[0][0].sample()
    folder.check_tokenizer_fits()
    if folder.base and job.method == "lora":
        raise LlmmtError(f"{job.model} is an adapter. Merge it first, with `llmmt export`.")
    output = job.output()
    if finished := output.finished():
        return finished
    directions = [langs for _, served in corpora for langs in served]
    prompts = Prompts.for_directions(directions, job.prompts, job.start_token)
    team = join_team()
    with team.writing(output) as draft:
        examples = draft.work / "examples"
        prepared = team.on_main(lambda: prepare(job, folder, prompts, emptied(examples)))
        draft.manifest.results = prepared.counts
        _train(job, folder, prompts, prepared, team, draft)
    return draft.manifest


def _train(
    job: SftJob, folder: ModelFolder, prompts: Prompts, prepared: Prepared, team: Team, draft: Draft
) -> None:
    from llmmt.stages.causal import load_trainee, shape_of
    from llmmt.train.hardware import Hardware
    from llmmt.train.loop import train
    from llmmt.train.plan import Planner, Workload
    from llmmt.train.task import Selection, Task

    names = ["train", "dev"] if prepared.counts["dev_examples"] else ["train"]
    splits = [Examples.open(draft.work / "examples" / name, folder.tokenizer) for name in names]
    mean, longest = float(splits[0].lengths.mean()), max(int(s.lengths.max()) for s in splits)
    lora = job.lora() if job.method == "lora" else None
    shape, hardware = shape_of(folder, lora), Hardware.at_hand(team)
    work = Workload(min(job.batch_size, len(splits[0])), math.ceil(TOKEN_SLACK * mean), longest)
    plan = Planner(shape, work, hardware, job).choose()
    if job.scoring and plan.zero_stage == 3:
        raise LlmmtError("Under ZeRO-3 no rank holds the model to translate with. Use zero2.")

    trainee = load_trainee(folder, job, longest, lora, prompts)
    # In rows this long, attention across examples wastes a few hundredths of the work at most.
    row_length = max(64, shape.width // 6) if trainee.objective.packs_examples else None
    if not row_length:
        say(f"sft: {job.model} cannot keep packed examples apart, so they are padded instead")
    multiple = 16 if hardware.is_gpu else 1
    batches: list[Batches] = [ExampleBatches(s, mean, row_length, multiple) for s in splits]
    dev = dict(zip(["dev_loss"], batches[1:], strict=False))
    measure = "dev_loss" if job.select == "loss" else job.select
    scorer = Scorer(job.scoring) if job.scoring else None
    task = Task(
        trainee.objective,
        batches[0],
        trainee.save,
        dev,
        selection=Selection(measure) if dev and job.select != "last" else None,
        judge=partial(_judge, trainee, prompts, scorer, prepared.dev_sample) if scorer else None,
        varying_shapes=True,
    )
    draft.manifest.results["trained_parameters"] = shape.trainable
    train(task, job, plan, team, draft)


def _judge(
    trainee: "Trainee", prompts: Prompts, scorer: Scorer, sample: dict[Langs, list[Pair]]
) -> "Verdict":
    """Real scores of greedy translations, averaged over the directions."""
    from llmmt.decode.prompted import translate_live
    from llmmt.train.task import Verdict

    scores: dict[str, list[float]] = {}
    shown = []
    for langs, pairs in sample.items():
        sources, references = zip(*pairs, strict=True)
        with trainee.objective.ordinary_model() as model:
            found = translate_live(model, trainee.folder.tokenizer, prompts, langs, sources)
        texts = [translation.text for translation in found]
        for score in scorer.compare(langs, sources, references, {"dev": texts}).scores:
            scores.setdefault(score.metric, []).append(score.score)
        shown += [f"{a}\n  -> {b}" for a, b in zip(sources[:_SHOWN_SAMPLES], texts, strict=False)]
    return Verdict({metric: fmean(values) for metric, values in scores.items()}, "\n".join(shown))
