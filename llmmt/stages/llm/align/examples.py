"""An alignment job's examples: its sentences on disk, to be read in any order."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import progress, say
from llmmt.stages.llm.align.corpora import SourceText, Triples
from llmmt.stages.llm.align.settings import AlignJob
from llmmt.stages.llm.split import Split
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.sequences import BLOCK, Ints, Sequences
from llmmt.tokens.tokenizer import Tokenizer

_BYTES = np.dtype("u1")


class Example(NamedTuple):
    langs: Langs
    source: str
    reference: str | None
    """Of a triple, the chosen translation."""
    rejected: str | None = None


@dataclass(frozen=True)
class Encoder:
    """Examples as ids, as in fine-tuning."""

    tokenizer: Tokenizer
    prompts: Prompts

    def prompt(self, example: Example) -> list[int]:
        return self.prompts.encode(self.tokenizer, example.langs, [example.source])[0]

    def outputs(self, texts: Sequence[str]) -> list[list[int]]:
        end_id = self.prompts.end_ids(self.tokenizer)[0]
        return [[*ids, end_id] for ids in self.tokenizer.encode(texts)]


@dataclass(frozen=True)
class StoredExamples:
    stem: Path

    @cached_property
    def _records(self) -> tuple[Ints, Ints]:
        records = Sequences.open(self.stem, _BYTES)
        return records.ids, np.append(records.starts(), len(records.ids))

    def __len__(self) -> int:
        return len(self._records[1]) - 1

    def __getitem__(self, index: int) -> Example:
        data, bounds = self._records
        langs, *texts = json.loads(data[bounds[index] : bounds[index + 1]].tobytes())
        return Example(Langs(*langs), *texts)

    def append(self, examples: Sequence[Example]) -> None:
        records = [json.dumps(example, ensure_ascii=False).encode() for example in examples]
        lengths = np.fromiter(map(len, records), np.int32)
        Sequences(np.frombuffer(b"".join(records), _BYTES), lengths).append_to(self.stem)


@dataclass(frozen=True)
class PromptedRows:
    """Examples as `TokenRows`, on which precision is chosen and QLoRA is calibrated."""

    examples: StoredExamples
    encoder: Encoder

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Ints:
        example = self.examples[index]
        answer = self.encoder.outputs([example.reference])[0] if example.reference else []
        return np.array(self.encoder.prompt(example) + answer)


class Prepared(NamedTuple):
    counts: dict[str, Any]
    dev: list[Example]
    prompt_tokens: float
    output_tokens: float
    """Means. With no reference, the source's length stands in for the output's."""
    longest: int
    """The tokens of the longest prompt with its given translation."""
    longest_sources: dict[Langs, str]
    has_only_triples: bool


def prepare(
    job: AlignJob, encoder: Encoder, limit: int, work: Path, stored: StoredExamples
) -> Prepared:
    """Store the examples that are not in the dev set, and whose tokens are within `limit`."""
    tokenizer, split = encoder.tokenizer, Split(job, encoder.tokenizer, work)
    written = Counter({str(langs): 0 for langs in job.trained_directions})
    sums, longest = Counter[str](), 0
    longest_sources: dict[Langs, tuple[int, str]] = {}
    with progress("tokenizing", split.pairs, "lines") as bar:
        for corpus, directions in split.training:
            kind = {Triples: "triples", SourceText: "source text"}.get(type(corpus), "pairs")
            say(f"align: {corpus} holds {kind}, for {' and '.join(map(str, directions))}")
            for block in batched(_examples(corpus, split, job, bar, sums), BLOCK):
                for langs in directions:
                    examples = block if langs == corpus.langs else _reversed(block, langs)
                    prompts, sources, outputs = _token_counts(examples, encoder)
                    # Decoding needs room for an output as long as the source.
                    fits = np.flatnonzero(prompts + np.maximum(sources, outputs) <= limit)
                    sums.update(too_long=len(examples) - len(fits))
                    if len(fits):
                        stored.append([examples[index] for index in fits])
                        written[str(langs)] += len(fits)
                        sums.update(prompt=prompts[fits].sum(), output=outputs[fits].sum())
                        longest = max(longest, int((prompts + outputs)[fits].max()))
                        index = fits[sources[fits].argmax()]
                        found = int(sources[index]), examples[index].source
                        longest_sources[langs] = max(found, longest_sources.get(langs, found))
    split.require_examples(written, sums["too_long"], limit)
    if sums["too_long"]:
        say(f"align: left out {sums['too_long']:,} examples of more than {limit:,} tokens")
    dev = _dev_examples(job, split, encoder, limit)
    for example in dev:
        found = len(tokenizer.encode([example.source])[0]), example.source
        longest_sources[example.langs] = max(found, longest_sources.get(example.langs, found))
    counts = {f"examples {langs}": count for langs, count in written.items()} | {
        "dev_examples": len(dev),
        **split.overlap_count,
        "too_long": sums["too_long"],
        "empty_side": split.empty + sums["empty"],
    }
    return Prepared(
        counts,
        dev,
        sums["prompt"] / written.total(),
        sums["output"] / written.total(),
        longest,
        {langs: source for langs, (_, source) in longest_sources.items()},
        job.method != "grpo" and all(isinstance(corpus, Triples) for corpus, _ in split.training),
    )


def _examples(
    corpus: Corpus, split: Split, job: AlignJob, bar: Any, sums: Counter[str]
) -> Iterator[Example]:
    has_references = not isinstance(corpus, SourceText)
    rows: Iterator[tuple[Pair, str | None]] = zip(corpus.pairs(), repeat(None))
    if isinstance(corpus, Triples) and job.method != "grpo":
        rows = corpus.with_rejected()
    for pair, rejected in rows:
        bar.update()
        if rejected == "":
            sums.update(empty=1)
        elif split.is_for_training(pair):
            yield Example(
                corpus.langs, pair.source, pair.target if has_references else None, rejected
            )


def _reversed(pairs: Sequence[Example], langs: Langs) -> list[Example]:
    return [Example(langs, pair.reference, pair.source) for pair in pairs if pair.reference]


def _token_counts(examples: Sequence[Example], encoder: Encoder) -> tuple[Ints, Ints, Ints]:
    """Of each prompt, each source, and the longest of each example's given translations."""

    def counts(encoded: list[list[int]]) -> Ints:
        return np.fromiter(map(len, encoded), np.int64)

    (langs, *_), sources, *sides = zip(*examples, strict=True)
    given = [counts(encoder.outputs(side)) for side in sides if side[0] is not None]
    own = counts(encoder.tokenizer.encode(sources))
    prompts = counts(encoder.prompts.encode(encoder.tokenizer, langs, sources))
    return prompts, own, np.max(given, axis=0) if given else own + 1


def _dev_examples(job: AlignJob, split: Split, encoder: Encoder, limit: int) -> list[Example]:
    origins = job.corpora(dev=True) or split.training
    bare = {
        d for corpus, directions in origins if isinstance(corpus, SourceText) for d in directions
    }
    examples = [
        Example(langs, source, None if langs in bare else target)
        for langs, pairs in split.dev_sample(limit).items()
        for source, target in pairs
    ]
    fitting = [x for x in examples if sum(_token_counts([x], encoder)[:2]) <= limit]
    if job.scoring and (not fitting or (bare and job.scoring.metrics != ("qe",))):
        raise LlmmtError("--dev-metrics and --select need a dev set. Give a --dev set of pairs.")
    return fitting
