"""Join corpora, or seeded samples of them, into one file."""

import json
import random
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from llmmt.corpus.in_memory import are_file_names
from llmmt.corpus.languages import Langs, LangsField
from llmmt.corpus.pairs import Corpus, Pair, write_pairs
from llmmt.corpus.sources import named_set
from llmmt.corpus.spec import CORPUS_TYPES, CorpusSpec, ReadingSettings
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import progress, say
from llmmt.runtime.settings import Accepts, Role, stage

T = TypeVar("T")


class Part(CorpusSpec):
    sample: PositiveInt | None = None
    """Take this many of its pairs at random, or all if it has no more."""
    langs: LangsField | None = None
    """The direction to read it in, if that is the other one. Its pairs are then turned round."""

    def direction(self, langs: Langs) -> Langs:
        if self.langs not in (None, langs, langs.reversed):
            raise LlmmtError(f"{self} is {self.langs}, so it cannot join {langs} pairs.")
        return self.langs or langs


def _from_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and value.startswith("{") else value


def _one_or_several(value: Any) -> Any:
    """A list holds several corpora, unless its items are pairs of sentences or records."""
    if isinstance(value, Iterator | set):
        value = list(value)
    if not isinstance(value, list | tuple):
        return [value]
    first = value[0] if value else None
    is_record = isinstance(first, dict) and "corpus" not in first
    is_pair = isinstance(first, list | tuple) and all(isinstance(side, str) for side in first)
    return [value] if is_record or (is_pair and not are_file_names(first or ())) else value


PartField = Annotated[Part, BeforeValidator(_from_json)]
Parts = Annotated[
    list[PartField],
    BeforeValidator(_one_or_several),
    Accepts(f"{CORPUS_TYPES} | Sequence[{CORPUS_TYPES} | Mapping[str, Any]]"),
    Role.INPUT,
]
"""One corpus or several, each as `Part` takes it or as JSON of that."""


def part_inputs(opened: Iterable[tuple[Part, Corpus]]) -> dict[str, tuple[Path, ...]]:
    """The inputs of an `Output`. A part's contents and options make it stale, not its name."""
    inputs = {}
    for number, (part, corpus) in enumerate(opened, 1):
        options = part.model_dump_json(exclude={"corpus"}, exclude_defaults=True)
        inputs[f"part {number} {options}".removesuffix(" {}")] = corpus.files
    return inputs


class GatherSettings(ReadingSettings):
    parts: Annotated[Parts, Field(min_length=1), Role.POSITIONAL]
    """Files, sets' names, or JSON such as '{"corpus": "kftt-train", "sample": 10000}'."""
    seed: int = 0
    """The seed of the samples."""
    weights: list[PositiveFloat] | None = None
    """How many times to write each part, as in 3 1. A fraction takes that share at random."""

    @model_validator(mode="after")
    def _a_weight_for_each_part(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.parts):
            raise ValueError(f"give {len(self.parts)} weights, one for each part")
        return self

    def check(self) -> None:
        for part in self.parts:
            named_set(part.corpus)


class GatherJob(GatherSettings, OutputJob):
    langs: LangsField
    """The source and the target language, as in en-ja."""

    def corpora(self) -> list[Corpus]:
        return [self.open_other(part, part.direction(self.langs)) for part in self.parts]

    def output(self) -> Output:
        inputs = part_inputs(zip(self.parts, self.corpora(), strict=True))
        return Output("data gather", self, inputs, is_file=True)


@stage(GatherJob)
def gather(job: GatherJob) -> Manifest:
    """Join corpora, or samples of them, into one file of source, tab, target."""
    job.check()
    output = job.output()
    if manifest := output.finished():
        return manifest
    streams, taken, empty = [], [], 0
    for number, (part, corpus) in enumerate(zip(job.parts, job.corpora(), strict=True)):
        count = corpus.check()
        if part.sample and part.sample > count.pairs:
            say(f"{part} has fewer than {part.sample:,} pairs; taking all {count.pairs:,}")
        size = min(part.sample or count.pairs, count.pairs)
        taken.append(round(size * job.weights[number]) if job.weights else size)
        pairs = _repeated(corpus, count.pairs, size, taken[-1], f"{job.seed} {number}")
        streams.append(pairs if corpus.langs == job.langs else (x.reversed for x in pairs))
        empty += count.empty
    with output.writing() as draft:
        with progress("gathering", sum(taken), "pairs", iterable=chain(*streams)) as bar:
            write_pairs(draft.path, bar)
        draft.manifest.results = {
            "pairs": sum(taken),
            "by_part": taken,
            "with_an_empty_side": empty,
        }
    return draft.manifest


def _repeated(corpus: Corpus, total: int, size: int, wanted: int, seed: str) -> Iterator[Pair]:
    """`wanted` pairs: whole passes over one sample of `size`, then a random part of a pass."""
    for done in range(0, wanted, size):
        pairs = sample_of(corpus.pairs(), total, size, random.Random(seed))
        yield from sample_of(pairs, size, wanted - done, random.Random(f"{seed} rest"))


def sample_of(items: Iterable[T], total: int, wanted: int, rng: random.Random) -> Iterator[T]:
    """Selection sampling: a uniform sample that keeps the order and needs no memory."""

    def drawn(wanted: int) -> Iterator[T]:
        for left, item in zip(range(total, 0, -1), items, strict=True):
            if rng.random() * left < wanted:
                wanted -= 1
                yield item

    return drawn(wanted) if wanted < total else iter(items)
