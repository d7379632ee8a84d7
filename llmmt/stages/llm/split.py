"""A tuning job's training and dev corpora, kept apart."""

from collections.abc import Mapping
from pathlib import Path

from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import Overlap
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.data.held_out import FEWEST_TO_HOLD_OUT, hold_out, spread_sample
from llmmt.stages.llm.tuning import TuningJob
from llmmt.tokens.tokenizer import Tokenizer


class Split:
    def __init__(self, job: TuningJob, tokenizer: Tokenizer, work: Path) -> None:
        """Check the corpora. With no dev corpus, some pairs are held out and written to `work`."""
        self._job, self._tokenizer = job, tokenizer
        self.training, self.dev = job.corpora(), job.corpora(dev=True)
        counts = [corpus.check() for corpus, _ in self.training + self.dev][: len(self.training)]
        for corpus, _ in self.training:
            tokenizer.check_round_trip([side for pair in corpus.sample() for side in pair])
        self._is_held_out = not self.dev
        if self._is_held_out:
            self.dev = [
                (hold_out(corpus, counts[n].pairs, work / f"dev-{n}.tsv"), directions)
                for n, (corpus, directions) in enumerate(self.training)
                if counts[n].pairs >= FEWEST_TO_HOLD_OUT
            ]
        self.pairs, self.empty = map(sum, zip(*counts, strict=True))
        self._dev_sentences = Overlap(corpus for corpus, _ in self.dev)
        self.overlapping = 0

    def is_for_training(self, pair: Pair) -> bool:
        """Whether to keep a training pair. Those that overlap the dev set are counted."""
        found = pair in self._dev_sentences
        self.overlapping += found
        return not found or (self._job.overlap == "count" and not self._is_held_out)

    def require_examples(self, written: Mapping[str, int], too_long: int, limit: int) -> None:
        """Refuse a direction for which nothing was `written`."""
        if empty := [langs for langs, count in written.items() if not count]:
            raise LlmmtError(
                f"No {empty[0]} example is left: {self.overlapping:,} pairs overlap the dev set, "
                f"and {too_long:,} examples have more than {limit:,} tokens. Check --dev and "
                "--max-length."
            )

    @property
    def overlap_count(self) -> dict[str, int]:
        return {"held_out" if self._is_held_out else "dev_overlap": self.overlapping}

    def dev_sample(self, limit: int) -> dict[Langs, list[Pair]]:
        """The pairs to translate at each evaluation, by a model that takes `limit` tokens."""
        sample: dict[Langs, list[Pair]] = {}
        for corpus, directions in self.dev:
            pairs = spread_sample(corpus, corpus.check().pairs, self._job.dev_sample)
            # A source too long to decode would otherwise end the run at its first evaluation.
            short = [p for p in pairs if max(map(len, self._tokenizer.encode(p))) < limit // 3]
            sample |= {d: in_direction(d, corpus, short) for d in directions if short}
        return sample


def in_direction(direction: Langs, corpus: Corpus, pairs: list[Pair]) -> list[Pair]:
    return pairs if direction == corpus.langs else [pair.reversed for pair in pairs]
