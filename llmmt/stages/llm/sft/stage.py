"""`llmmt sft`: fine-tuning on prompted translations."""

import math
from functools import partial
from typing import TYPE_CHECKING

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Pair
from llmmt.metrics.scorer import Scorer
from llmmt.models.folders import ModelFolder
from llmmt.runtime.distributed import ProcessGroup, process_group
from llmmt.runtime.files import emptied
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Draft
from llmmt.runtime.progress import say
from llmmt.runtime.settings import stage
from llmmt.stages.llm.sft.examples import Prepared, prepare
from llmmt.stages.llm.sft.prompts import begun_prompts, prompts_of_run
from llmmt.stages.llm.sft.settings import SftJob
from llmmt.tokens.examples import Examples
from llmmt.tokens.prompts import Prompts
from llmmt.train.batches import TOKEN_SLACK, Batches, ExampleBatches

if TYPE_CHECKING:
    from llmmt.stages.llm.model import TrainableModel
    from llmmt.train.task import DevScores


@stage(SftJob)
def sft(job: SftJob) -> Manifest:
    """Fine-tune a model to translate. The best update on the dev set is the result."""
    job.check()
    folder = ModelFolder(job.model)
    job.corpora()[0][0].sample()  # refuses an unreadable corpus before the model is fingerprinted
    folder.check_tokenizer_fits()
    job.check_model(folder)
    output = job.output()
    if finished := output.finished():
        return finished

    from llmmt.convert.trained import finish_trained

    group, begun = process_group(), begun_prompts(output.work)
    with group.writing(output) as draft:
        prompts = group.on_main(lambda: prompts_of_run(job, folder, draft.work, begun))
        examples = draft.work / "examples"
        prepared = group.on_main(lambda: prepare(job, folder, prompts, emptied(examples)))
        draft.manifest.results = prepared.counts
        _train(job, folder, prompts, prepared, group, draft)
        group.on_main(lambda: finish_trained(draft, folder, prompts))
    return draft.manifest


def _train(
    job: SftJob,
    folder: ModelFolder,
    prompts: Prompts,
    prepared: Prepared,
    group: ProcessGroup,
    draft: Draft,
) -> None:
    from llmmt.stages.llm.model import load_trainable, size_of
    from llmmt.train.loop import train
    from llmmt.train.planning.hardware import Hardware
    from llmmt.train.planning.plan import Workload
    from llmmt.train.planning.planner import Planner
    from llmmt.train.precision import with_precision
    from llmmt.train.task import Selection, TrainingTask

    names = ["train", "dev"] if prepared.counts["dev_examples"] else ["train"]
    splits = [Examples.open(draft.work / "examples" / name, folder.tokenizer) for name in names]
    job = with_precision(job, folder, splits[0], group, draft)
    mean, longest = float(splits[0].lengths.mean()), max(int(s.lengths.max()) for s in splits)
    lora = job.lora()
    shape, hardware = size_of(folder, lora), Hardware.at_hand(group)
    work = Workload(min(job.batch_size, len(splits[0])), math.ceil(TOKEN_SLACK * mean), longest)
    plan = Planner(shape, work, hardware, job).choose()

    trainable_model = load_trainable(folder, job, longest, lora, prompts, splits[0])
    # In rows this long, attention across examples wastes a few hundredths of the work at most.
    row_length = max(64, shape.width // 6) if trainable_model.objective.packs_examples else None
    if not row_length:
        say(f"sft: {job.model} cannot keep packed examples apart, so they are padded instead")
    multiple = 16 if hardware.is_gpu else 1
    batches: list[Batches] = [ExampleBatches(s, mean, row_length, multiple) for s in splits]
    dev = dict(zip(["dev_loss"], batches[1:], strict=False))
    measure = "dev_loss" if job.select == "loss" else job.select
    scorer = Scorer(job.scoring) if job.scoring else None
    judge = scorer and partial(
        _score_dev_sample, trainable_model, prompts, scorer, prepared.dev_sample
    )
    task = TrainingTask(
        trainable_model.objective,
        batches[0],
        trainable_model.save,
        dev,
        selection=Selection(measure) if dev and job.select != "last" else None,
        judge=partial(group.on_main, judge) if judge else None,
        varying_shapes=True,
    )
    draft.manifest.results["trained_parameters"] = shape.trainable
    train(task, job, plan, group, draft)


def _score_dev_sample(
    trainable_model: "TrainableModel",
    prompts: Prompts,
    scorer: Scorer,
    sample: dict[Langs, list[Pair]],
) -> "DevScores":
    """Translate the dev sample greedily, and average each metric over the directions."""
    from llmmt.decode.causal.backend import translate_live
    from llmmt.stages.llm.dev_scores import Translated, dev_scores

    translated = []
    for langs, pairs in sample.items():
        sources = [pair.source for pair in pairs]
        with trainable_model.objective.ordinary_model() as model:
            found = translate_live(model, trainable_model.folder.tokenizer, prompts, langs, sources)
        translated += [Translated(langs, *x, y.text) for x, y in zip(pairs, found, strict=True)]
    return dev_scores(scorer, translated)
