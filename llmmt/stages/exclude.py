"""`llmmt data exclude`: keeping test and dev sentences out of the training data."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import Overlap
from llmmt.corpus.pairs import Corpus, CorpusInput, Pair, write_pairs
from llmmt.corpus.sources import named_set
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import progress
from llmmt.runtime.settings import Role, stage
from llmmt.stages.gather import Part, PartField, part_inputs

OverlapPolicy = Literal["remove", "count"]


class ExcludeJob(CorpusInput, OutputJob):
    held_out: Annotated[list[PartField], Field(min_length=1), Role.INCIDENTAL]
    """Test and dev sets: files, or public sets' names, which count in all their directions."""
    overlap: OverlapPolicy = "remove"
    """remove writes the pairs that do not overlap; count writes those that do, for inspection."""

    def held_out_corpora(self) -> list[tuple[Part, Corpus]]:
        def directions(part: Part) -> list[Langs]:
            entry = None if part.langs else named_set(part.corpus)
            return entry.directions if entry else [part.langs or self.langs]

        return [(part, part.open(langs)) for part in self.held_out for langs in directions(part)]

    def output(self) -> Output:
        inputs = {"corpus": self.open_corpus().files, **part_inputs(self.held_out_corpora())}
        return Output("exclude", self, inputs, is_file=True)


@stage(ExcludeJob)
def exclude(job: ExcludeJob) -> Manifest:
    """Remove the pairs that share a side with a held-out set, whatever their case or spacing."""
    corpus, output = job.open_corpus(), job.output()
    if finished := output.finished():
        return finished
    held_out, total = Overlap(corpus for _, corpus in job.held_out_corpora()), corpus.check().pairs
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
