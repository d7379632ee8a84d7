"""Joins the model, the sampler, the reward and the batches of an alignment job for the loop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from llmmt.decode.search import Search
from llmmt.metrics.rewards import Reward
from llmmt.metrics.scorer import Scorer
from llmmt.models.alignment.log_probs import CompletionLogProbs
from llmmt.models.alignment.losses import GrpoLoss, PreferenceLoss
from llmmt.models.alignment.twin import Twin
from llmmt.models.folders import ModelFolder
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.outputs import Draft
from llmmt.runtime.progress import say
from llmmt.stages.llm.align.examples import Encoder, Prepared, PromptedRows, StoredExamples
from llmmt.stages.llm.align.judge import Judge
from llmmt.stages.llm.align.sampling import Sampler
from llmmt.stages.llm.align.settings import AlignJob
from llmmt.stages.llm.align.triples import TripleMaker
from llmmt.stages.llm.align.workload import workload
from llmmt.stages.llm.model import load_trainable, size_of
from llmmt.tokens.trees import Completions
from llmmt.train.alignment.grpo import GrpoBatches, Rollout
from llmmt.train.alignment.passes import Passes
from llmmt.train.alignment.preferences import PreferenceBatches
from llmmt.train.batches import Batches
from llmmt.train.loop import train
from llmmt.train.planning.hardware import Hardware
from llmmt.train.planning.planner import Planner
from llmmt.train.precision import with_precision
from llmmt.train.task import Selection, TrainingTask


def run_alignment(
    job: AlignJob,
    folder: ModelFolder,
    encoder: Encoder,
    examples: StoredExamples,
    prepared: Prepared,
    group: ProcessGroup,
    draft: Draft,
) -> None:
    rows, limit = PromptedRows(examples, encoder), job.token_limit(folder)
    job = with_precision(job, folder, rows, group, draft)
    longest = max(prepared.longest, Sampler(encoder, limit).longest(prepared.longest_sources))
    sampler, lora = Sampler(encoder, longest), job.lora()
    shape, hardware = size_of(folder, lora), Hardware.at_hand(group)
    sizes = min(job.batch_size, len(examples)), prepared.prompt_tokens, prepared.output_tokens
    work = workload(job, job.method, *sizes, hardware.is_gpu, longest)
    plan = Planner(shape, work, hardware, job).choose()
    draft.manifest.results["trained_parameters"] = shape.trainable

    reward, is_grpo = _loaded_reward(job, group), job.method == "grpo"
    loss = partial(
        GrpoLoss if is_grpo else PreferenceLoss,
        beta=job.effective_beta,
        temperature=job.temperature if is_grpo else 1.0,
        with_dropout=bool(job.dropout),
    )
    trainable = load_trainable(folder, job, longest, lora, encoder.prompts, rows, objective=loss)
    objective = trainable.objective
    assert isinstance(objective, GrpoLoss | PreferenceLoss)
    if not objective.shares_prefixes:
        say(f"align: {job.model} cannot share a prompt among its outputs, so each gets a row")
    twin = Twin(objective, keeps_start=is_grpo and bool(job.beta))
    passes = Passes(objective, work.length, plan.micro_batch, 16 if hardware.is_gpu else 1)

    batches: Batches
    stand_in = None
    if isinstance(objective, GrpoLoss):
        roll_out = partial(_roll_out, job, sampler, reward, examples)
        batches = grpo = GrpoBatches(
            len(examples), roll_out, objective, twin, passes, group, job.seed
        )
        stand_in = replace(grpo, roll_out=partial(_made_up_rollout, job, encoder, examples))
    else:
        places = draft.work / "checkpoints", examples.stem.with_name("triples")
        with twin.as_now() as model:
            maker = TripleMaker(job, sampler, reward, passes)
            triples, counts = maker.make(model, examples, group, *places)
        draft.manifest.results |= counts
        batches = PreferenceBatches(triples, objective, passes, group, job.effective_sft_weight)
    scorer = Scorer(job.scoring) if job.scoring else None
    judge = (
        Judge(prepared.dev, sampler, reward, scorer, twin, passes, group) if prepared.dev else None
    )
    task = TrainingTask(
        objective,
        batches,
        trainable.save,
        selection=Selection(job.select) if judge and job.select != "last" else None,
        judge=judge,
        evaluates_start=judge is not None,
        stand_in=stand_in,
        varying_shapes=True,
    )
    train(task, job, plan, group, draft)


def _loaded_reward(job: AlignJob, group: ProcessGroup) -> Reward:
    """Each rank's own. If one cannot load it, all get its error."""
    loaded: list[Reward] = []
    group.on_each(lambda: loaded.append(job.load_reward()))
    return loaded[0]


def _roll_out(
    job: AlignJob,
    sampler: Sampler,
    reward: Reward,
    examples: StoredExamples,
    model: CompletionLogProbs,
    indices: Sequence[int],
    seed: int,
) -> Rollout:
    """Samples come from the whole distribution, or the gradient would be biased."""
    search = Search(samples=job.samples, epsilon=0, seed=seed, temperature=job.temperature)
    found = sampler.decode(model, [examples[index] for index in indices], search)
    if not found:
        return Rollout([], {})
    scored = reward([outputs.to_reward() for outputs in found])
    groups = [
        Completions(outputs.prompt, outputs.ids, rewards.tolist())
        for outputs, rewards in zip(found, scored.rewards, strict=True)
    ]
    faults = [fault for own in scored.faults for fault in own]
    counts = dict.fromkeys(job.reward_weights, faults.count(None))  # only sound outputs are scored
    return Rollout(groups, {n: (x, counts.get(n, len(faults))) for n, x in scored.means.items()})


def _made_up_rollout(
    job: AlignJob,
    encoder: Encoder,
    examples: StoredExamples,
    _model: CompletionLogProbs,
    indices: Sequence[int],
    _seed: int,
) -> Rollout:
    """For trial passes: groups of the usual size, from the examples' own text, and never tied."""
    groups = []
    for example in map(examples.__getitem__, indices):
        (ids,) = encoder.outputs([example.reference or example.source])
        outputs = [ids[n % len(ids) :] + ids[: n % len(ids)] for n in range(job.samples)]
        groups.append(Completions(encoder.prompt(example), outputs, range(job.samples)))
    return Rollout(groups, {})
