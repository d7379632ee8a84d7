"""Tokenizes a fine-tuning job's corpora into training and dev examples on disk."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Pair
from llmmt.models.folders import ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import progress, say
from llmmt.stages.llm.sft.settings import SftJob
from llmmt.stages.llm.split import Split, in_direction
from llmmt.stages.llm.tuning import Directed
from llmmt.tokens.examples import write_examples
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.sequences import BLOCK


class Prepared(NamedTuple):
    counts: dict[str, Any]
    dev_sample: dict[Langs, list[Pair]]


def prepare(job: SftJob, model: ModelFolder, prompts: Prompts, work: Path) -> Prepared:
    """Write the examples `work/train` and, if there is a dev set, `work/dev`."""
    tokenizer, limit = model.tokenizer, job.token_limit(model)
    split = Split(job, tokenizer, work)
    with progress("tokenizing", split.pairs, "pairs") as bar:

        def blocks(corpora: Directed, is_training: bool) -> Iterator[tuple[Langs, list[Pair]]]:
            for corpus, directions in corpora:
                for pairs in batched(corpus.pairs(), BLOCK):
                    bar.update(len(pairs) * is_training)
                    wanted = list(filter(split.is_for_training, pairs)) if is_training else pairs
                    yield from ((d, in_direction(d, corpus, wanted)) for d in directions)

        written, too_long = write_examples(
            work / "train", blocks(split.training, True), tokenizer, prompts, limit
        )
        dev_written, _ = write_examples(
            work / "dev", blocks(split.dev, False), tokenizer, prompts, limit
        )
    split.require_examples(written, too_long, limit)
    if too_long:
        say(f"sft: left out {too_long:,} examples of more than {limit:,} tokens")
    results = {f"examples {langs}": count for langs, count in written.items()} | {
        "dev_examples": sum(dev_written.values()),
        **split.overlap_count,
        "too_long": too_long,
        "empty_side": split.empty,
    }
    sample = split.dev_sample(limit) if job.scoring else {}
    if job.scoring and not sample:
        raise LlmmtError("There are no dev pairs to score. Give a --dev corpus.")
    return Prepared(results, sample)
