"""Join corpora, or seeded samples of them, into one file."""

import json
import random
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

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
        count, pairs = corpus.check(), corpus.pairs()
        if part.sample:
            if part.sample > count.pairs:
                say(f"{part} has fewer than {part.sample:,} pairs; taking all {count.pairs:,}")
            pairs = _sample(pairs, count.pairs, part.sample, random.Random(f"{job.seed} {number}"))
        streams.append(pairs if corpus.langs == job.langs else (x.reversed for x in pairs))
        taken.append(min(part.sample or count.pairs, count.pairs))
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


def _sample(pairs: Iterable[Pair], total: int, wanted: int, rng: random.Random) -> Iterator[Pair]:
    """Selection sampling: a uniform sample that keeps the order and needs no memory."""
    for left, pair in zip(range(total, 0, -1), pairs, strict=True):
        if rng.random() * left < wanted:
            wanted -= 1
            yield pair
