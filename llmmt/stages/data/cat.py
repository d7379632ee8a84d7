"""Show a corpus as every stage will see it."""

import sys

from llmmt.corpus.spec import CorpusInput
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import say
from llmmt.runtime.settings import stage


@stage(CorpusInput)
def cat(job: CorpusInput) -> None:
    """Print a corpus as source, tab, target."""
    corpus = job.open_corpus()
    if empty := corpus.check().empty:
        say(f"{corpus}: left out {empty:,} lines with an empty side")
    for lines in batched(map("\t".join, corpus.pairs()), 256):
        sys.stdout.buffer.write("\n".join([*lines, ""]).encode())
