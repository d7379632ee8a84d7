"""Tokenizes a fine-tuning job's corpora into training and dev examples on disk."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import Overlap
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.models.folders import ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import progress, say
from llmmt.stages.data.held_out import FEWEST_TO_HOLD_OUT, hold_out, spread_sample
from llmmt.stages.llm.sft.settings import SftJob
from llmmt.tokens.examples import write_examples
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.sequences import BLOCK

Directed = list[tuple[Corpus, tuple[Langs, ...]]]


class Prepared(NamedTuple):
    counts: dict[str, Any]
    dev_sample: dict[Langs, list[Pair]]


def prepare(job: SftJob, model: ModelFolder, prompts: Prompts, work: Path) -> Prepared:
    """Write the examples `work/train` and, if there is a dev set, `work/dev`."""
    training, dev = job.corpora(), job.corpora(dev=True)
    counts = [corpus.check() for corpus, _ in training + dev][: len(training)]
    for corpus, _ in training:
        model.tokenizer.check_round_trip([side for pair in corpus.sample() for side in pair])
    own_dev = not dev
    if own_dev:
        dev = [
            (hold_out(corpus, count.pairs, work / f"dev-{n}.tsv"), directions)
            for n, ((corpus, directions), count) in enumerate(zip(training, counts, strict=True))
            if count.pairs >= FEWEST_TO_HOLD_OUT
        ]
    held_out, overlapping = Overlap(corpus for corpus, _ in dev), 0

    def is_wanted(pair: Pair) -> bool:
        nonlocal overlapping
        found = pair in held_out
        overlapping += found
        return not found or (job.overlap == "count" and not own_dev)

    limit = min(job.max_length, model.max_length or job.max_length)
    with progress("tokenizing", sum(count.pairs for count in counts), "pairs") as bar:

        def blocks(corpora: Directed, is_training: bool) -> Iterator[tuple[Langs, list[Pair]]]:
            for corpus, directions in corpora:
                for pairs in batched(corpus.pairs(), BLOCK):
                    bar.update(len(pairs) * is_training)
                    wanted = list(filter(is_wanted, pairs)) if is_training else pairs
                    yield from ((d, _in_direction(d, corpus, wanted)) for d in directions)

        tokenizer = model.tokenizer
        written, too_long = write_examples(
            work / "train", blocks(training, True), tokenizer, prompts, limit
        )
        dev_written, _ = write_examples(work / "dev", blocks(dev, False), tokenizer, prompts, limit)
    if empty := [langs for langs, count in written.items() if not count]:
        raise LlmmtError(
            f"No {empty[0]} example is left: {overlapping:,} pairs overlap the dev set, and "
            f"{too_long:,} examples have more than {limit:,} tokens. Check --dev and --max-length."
        )
    if too_long:
        say(f"sft: left out {too_long:,} examples of more than {limit:,} tokens")
    results = {f"examples {langs}": count for langs, count in written.items()} | {
        "dev_examples": sum(dev_written.values()),
        "held_out" if own_dev else "dev_overlap": overlapping,
        "too_long": too_long,
        "empty_side": sum(count.empty for count in counts),
    }
    return Prepared(results, _dev_sample(job, dev, model, limit))


def _in_direction(direction: Langs, corpus: Corpus, pairs: list[Pair]) -> list[Pair]:
    return pairs if direction == corpus.langs else [pair.reversed for pair in pairs]


def _dev_sample(
    job: SftJob, dev: Directed, model: ModelFolder, limit: int
) -> dict[Langs, list[Pair]]:
    sample: dict[Langs, list[Pair]] = {}
    for corpus, directions in dev if job.scoring else ():
        pairs = spread_sample(corpus, corpus.check().pairs, job.dev_sample)
        # A source too long to decode would otherwise end the run at its first evaluation.
        short = [p for p in pairs if max(map(len, model.tokenizer.encode(p))) < limit // 3]
        sample |= {d: _in_direction(d, corpus, short) for d in directions if short}
    if job.scoring and not sample:
        raise LlmmtError("There are no dev pairs to score. Give a --dev corpus.")
    return sample
