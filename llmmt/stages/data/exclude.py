"""`llmmt data exclude`: keeping test and dev sentences out of the training data."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from llmmt.corpus.overlap import Overlap, OverlapPolicy
from llmmt.corpus.pairs import Pair, write_pairs
from llmmt.corpus.spec import CorpusInput
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import progress
from llmmt.runtime.settings import stage
from llmmt.stages.data.gather import part_inputs
from llmmt.stages.data.held_out import HeldOut, open_held_out


class ExcludeJob(CorpusInput, OutputJob):
    held_out: Annotated[HeldOut, Field(min_length=1)]
    """Test and dev sets: files, or public sets' names, which count in all their directions."""
    overlap: OverlapPolicy = "remove"
    """remove writes the pairs that do not overlap; count writes those that do, for inspection."""

    def output(self) -> Output:
        inputs = part_inputs(open_held_out(self.held_out, self.langs, self))
        inputs["corpus"] = self.open_corpus().files
        return Output("exclude", self, inputs, is_file=True)


@stage(ExcludeJob)
def exclude(job: ExcludeJob) -> Manifest:
    """Remove the pairs that share a side with a held-out set, whatever their case or spacing."""
    corpus, output = job.open_corpus(), job.output()
    if finished := output.finished():
        return finished
    held_out = Overlap(found for _, found in open_held_out(job.held_out, job.langs, job))
    total = corpus.check().pairs
    removing, overlapping = job.overlap == "remove", 0

    def wanted() -> Iterator[Pair]:
        nonlocal overlapping
        for pair in progress("looking for overlap", total, "pairs", iterable=corpus.pairs()):
            found = pair in held_out
            overlapping += found
            if found != removing:
                yield pair

    with output.writing() as draft:
        write_pairs(draft.path, wanted())
        if removing and overlapping == total:
            raise LlmmtError(f"Every pair of {corpus} is in a held-out set. Train on other pairs.")
        removed = overlapping if removing else 0
        draft.manifest.results = {"pairs": total, "overlapping": overlapping, "removed": removed}
    return draft.manifest
