"""`llmmt data side`: one side of a corpus, as monolingual text."""

from typing import Literal

from llmmt.corpus.spec import CorpusInput
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import progress
from llmmt.runtime.settings import stage


class SideJob(CorpusInput, OutputJob):
    side: Literal["source", "target"]
    """Which side."""

    def output(self) -> Output:
        return Output("data side", self, {"corpus": self.open_corpus().files}, is_file=True)


@stage(SideJob)
def side(job: SideJob) -> Manifest:
    """Write one side of a corpus, a sentence a line."""
    corpus, output = job.open_corpus(), job.output()
    if finished := output.finished():
        return finished
    total = corpus.check().pairs
    with output.writing() as draft, draft.path.open("w", encoding="utf-8", newline="\n") as file:
        pairs = progress("writing", total, "lines", iterable=corpus.pairs())
        file.writelines(f"{getattr(pair, job.side)}\n" for pair in pairs)
        draft.manifest.results = {"lines": total}
    return draft.manifest
