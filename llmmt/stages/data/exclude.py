"""`llmmt data exclude`: keeping test and dev sentences out of the training data."""

import json
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from llmmt.corpus.overlap import Overlap, OverlapPolicy
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.corpus.spec import CorpusInput
from llmmt.corpus.streams import format_of
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import progress
from llmmt.runtime.settings import stage
from llmmt.stages.data.gather import part_inputs
from llmmt.stages.data.held_out import HeldOut, open_held_out
from llmmt.stages.llm.align.corpora import SourceText, ThreeColumns, Triples


class ExcludeJob(CorpusInput, OutputJob):
    held_out: Annotated[HeldOut, Field(min_length=1)]
    """Test and dev sets: files, or public sets' names, which count in all their directions."""
    overlap: OverlapPolicy = "remove"
    """remove writes the pairs that do not overlap; count writes those that do, for inspection."""
    holds: Literal["pairs", "text", "triples"] = "pairs"
    """What the corpus and the result hold: pairs, monolingual text in the source language, or the
    preference triples of `llmmt align`, which are written as JSON Lines."""
    triples: ThreeColumns | None = None
    """The triples' columns or keys, as in 1,2,3, unless they are source, chosen and rejected."""
    tag: str | None = None
    """The mark that opens back-translated sources. They are compared without it."""

    @model_validator(mode="after")
    def _triples_are_json_lines(self) -> Self:
        if self.triples and self.holds != "triples":
            raise ValueError("triples names their columns, so it needs --holds triples")
        if self.holds == "triples" and self.overlap == "remove" and format_of(self.out) != "jsonl":
            raise ValueError("triples are written as JSON Lines, so out must end in .jsonl")
        return self

    def open_corpus(self) -> Corpus:
        corpus = super().open_corpus()
        if self.triples:
            return Triples.of(corpus, self.triples)
        if self.holds == "pairs":
            return corpus
        if found := (SourceText if self.holds == "text" else Triples).found_in(corpus):
            return found
        raise LlmmtError(
            f"{corpus} is not plain text with one sentence a line. Check the path."
            if self.holds == "text"
            else f"{corpus} has no columns source, chosen and rejected. Name them with --triples."
        )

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
    with output.writing() as draft, draft.path.open("w", encoding="utf-8", newline="\n") as file:
        lines = _lines(corpus, removing)
        for pair, line in progress("looking for overlap", total, "pairs", iterable=lines):
            found = (_untagged(pair, job.tag) if job.tag else pair) in held_out
            overlapping += found
            if found != removing:
                # What overlaps is written as the held-out set has it, for `evaluate` to find.
                file.write(line.replace(f"{job.tag} ", "", 1) if job.tag and found else line)
        if removing and overlapping == total:
            raise LlmmtError(f"Every pair of {corpus} is in a held-out set. Train on other pairs.")
        removed = overlapping if removing else 0
        draft.manifest.results = {"pairs": total, "overlapping": overlapping, "removed": removed}
    return draft.manifest


def _untagged(pair: Pair, tag: str) -> Pair:
    return Pair(*(side.removeprefix(f"{tag} ") for side in pair))


def _lines(corpus: Corpus, with_rejected: bool) -> Iterator[tuple[Pair, str]]:
    """Each pair to look for, with the line to write for it."""
    if isinstance(corpus, Triples) and with_rejected:
        for pair, rejected in corpus.with_rejected():
            record = {"source": pair.source, "chosen": pair.target, "rejected": rejected}
            yield pair, f"{json.dumps(record, ensure_ascii=False)}\n"
    elif isinstance(corpus, SourceText):
        yield from ((pair, f"{pair.source}\n") for pair in corpus.pairs())
    else:
        yield from ((pair, f"{pair.source}\t{pair.target}\n") for pair in corpus.pairs())
