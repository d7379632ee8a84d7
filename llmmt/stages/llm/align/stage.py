"""`llmmt align`: optimising a translator for a reward, by GRPO, CPO or DPO."""

from llmmt.metrics.optimised import Optimised
from llmmt.models.folders import ModelFolder
from llmmt.runtime.distributed import process_group
from llmmt.runtime.files import emptied
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.progress import say
from llmmt.runtime.settings import stage
from llmmt.stages.llm.align.examples import Encoder, Prepared, StoredExamples, prepare
from llmmt.stages.llm.align.settings import AlignJob


@stage(AlignJob)
def align(job: AlignJob) -> Manifest:
    """Optimise a translator for a reward. The best model on the dev set is the result."""
    job.check()
    folder = ModelFolder(job.model)
    job.check_corpora()
    folder.check_tokenizer_fits()
    job.check_model(folder)
    output = job.output()
    if finished := output.finished():
        return finished

    from llmmt.convert.trained import finish_trained
    from llmmt.stages.llm.align.training import run_alignment

    group, encoder = process_group(), Encoder(folder.tokenizer, job.new_prompts(folder))
    with group.writing(output) as draft:
        work, limit = draft.work / "examples", job.token_limit(folder)
        examples = StoredExamples(work / "train")
        prepared = group.on_main(lambda: prepare(job, encoder, limit, emptied(work), examples))
        draft.manifest.results = prepared.counts
        if not prepared.dev:
            say("align: there is no dev set, so the last update will be the result")
        run_alignment(job, folder, encoder, examples, prepared, group, draft)
        results = draft.manifest.results
        results["details"]["optimised_on"] = _optimised_on(job, prepared)
        if results["kept_update"] == 0:
            say(
                f"align: no update beat the starting model's dev {job.select}, so the result is "
                "the starting model. Try another --learning-rate, or more updates."
            )
        group.on_main(lambda: finish_trained(draft, folder, encoder.prompts))
    return draft.manifest


def _optimised_on(job: AlignJob, prepared: Prepared) -> list[dict[str, object]]:
    """The metrics that a report must mark for this model."""
    is_chosen_by = job.select if prepared.dev else "last"
    found = [] if prepared.has_only_triples else job.optimised_on("reward")
    if is_chosen_by == "reward" and prepared.has_only_triples:
        found += job.optimised_on("selection")
    elif is_chosen_by not in ("reward", "last"):
        model = getattr(job, f"{is_chosen_by}_model", None)
        found.append(Optimised(metric=is_chosen_by, by="selection", model=model).model_dump())
    return found
