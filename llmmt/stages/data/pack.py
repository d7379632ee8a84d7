"""`llmmt pack`: from text to shuffled rows of tokens."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt

from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import read_lines
from llmmt.corpus.overlap import Overlap
from llmmt.corpus.pairs import Pair
from llmmt.corpus.spec import CorpusInput, Encoding, ReadingSettings, TextFiles
from llmmt.models.folders import ModelName
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched, map_ahead
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Draft, Output, OutputJob
from llmmt.runtime.progress import progress, say
from llmmt.runtime.settings import Escaped, Role, Settings, stage
from llmmt.stages.data.gather import part_inputs
from llmmt.stages.data.held_out import HeldOut, open_held_out
from llmmt.tokens.layouts import PLAIN, Encode, Layout
from llmmt.tokens.rows import write_rows
from llmmt.tokens.sequences import BLOCK, Sequences, id_dtype, tokens_per_character
from llmmt.tokens.shuffle import Shuffle
from llmmt.tokens.tokenizer import Tokenizer, load_tokenizer

_SAMPLED = 2000  # sentences, from all over the corpus, for its tokens per character


def _canonical(layout: str) -> str:
    """A direction in any spelling, or a layout's name."""
    return str(Langs.parse(layout)) if "-" in layout else layout


class RowSettings(Settings, title="Rows"):
    length: Annotated[int, Field(ge=4, le=2**24)] = 2048
    """Tokens in a row."""
    start_token: bool = True
    """Open each row with the tokenizer's start token, if it has one."""
    ending: Escaped | None = None
    """The text after each pair, or each sentence that stands alone. By default the end token."""
    seed: NonNegativeInt = 1
    """Decides the shuffle, and which pairs the mix layout reverses."""


class PackSettings(RowSettings, title="Layout"):
    layout: Annotated[str, AfterValidator(_canonical)] | None = None
    """A direction such as en-ja or ja-en, or mix, or mono. By default the order of --langs."""
    separator: Escaped = "\n"
    """The text between a sentence and its translation."""
    template: Escaped = PLAIN
    """How a pair is written, as in '<2{target_code}>{source}\\n{target}'. Each side also has a
    _code, a _name and a _json field. Special tokens spelt here are those tokens."""

    def unpaired(self) -> dict[str, Any]:
        """The defaults of the settings that the mono layout does not use."""
        own = PackSettings.model_fields.keys() - RowSettings.model_fields.keys() - {"layout"}
        return {name: PackSettings.model_fields[name].default for name in own}


class RowJob(RowSettings, OutputJob):
    tokenizer: ModelName
    """The model that will be trained on the rows: its folder or hub name."""

    def tokenizer_inputs(self) -> dict[str, list[Path]]:
        """A base model and its chat version may differ only in which token ends a text."""
        tokenizer = load_tokenizer(self.tokenizer)
        return {"tokenizer": [tokenizer.definition], "special tokens": tokenizer.configs}


class PackJob(PackSettings, CorpusInput, RowJob):
    def open_layout(self) -> Layout:
        name = self.layout or str(self.langs)
        if "-" in name:  # en-ja also serves a corpus of en_us-ja
            name = str(Langs.parse(name).closest([self.langs, self.langs.reversed]) or name)
        return Layout(name, self.langs, self.separator, self.template)

    def check(self) -> None:
        self.open_layout()

    def output(self) -> Output:
        return Output("pack", self, {"corpus": self.open_corpus().files, **self.tokenizer_inputs()})


class PackTextJob(RowJob, ReadingSettings):
    text: Annotated[TextFiles, Role.POSITIONAL]
    """Files with one sentence or paragraph a line. No row holds text of two files."""
    encoding: Encoding = "utf-8"
    """Their text encoding."""
    held_out: HeldOut = []
    """Test sets whose sentences are left out, named as for `llmmt data exclude`."""

    def output(self) -> Output:
        held_out = part_inputs(open_held_out(self.held_out, None, self))
        return Output("pack-text", self, {"text": self.text, **held_out, **self.tokenizer_inputs()})


@stage(PackJob)
def pack(job: PackJob) -> Manifest:
    """Shuffle a corpus, lay its pairs out as text, and cut the tokens into rows."""
    layout = job.open_layout()
    corpus, output = job.open_corpus(), job.output()
    if finished := output.finished():
        return finished
    count, tokenizer = corpus.check(), load_tokenizer(job.tokenizer)
    tokenizer.check_round_trip([side for pair in corpus.sample() for side in pair])
    rng, sample = np.random.default_rng([job.seed, 0]), []

    def blocks() -> Iterator[tuple[int, Encode]]:
        for pairs in batched(corpus.pairs(), BLOCK):
            sample.extend(pairs[:: 1 + count.pairs // _SAMPLED])
            yield from enumerate(layout.streams_of(pairs, rng, tokenizer))

    with output.writing() as draft:
        tokens = _write(job, tokenizer, blocks(), [count.pairs] * layout.streams, draft)
        rates = _token_rates(tokenizer, zip(job.langs, zip(*sample, strict=True), strict=True))
        draft.manifest.results = {"pairs": count.pairs, "empty_side": count.empty} | tokens | rates
    return draft.manifest


@stage(PackTextJob)
def pack_text(job: PackTextJob) -> Manifest:
    """Pack monolingual text, to replay during pretraining or to measure forgetting on."""
    output = job.output()
    if finished := output.finished():
        return finished

    held_out = Overlap(found for _, found in open_held_out(job.held_out, None, job))
    overlapping: set[tuple[Path, int]] = set()

    def lines(file: Path) -> Iterable[str]:
        for number, line in enumerate(map(str.strip, read_lines(file, job.encoding))):
            if Pair(line, "") in held_out:
                overlapping.add((file, number))
            elif line:
                yield line

    tokenizer, counts = load_tokenizer(job.tokenizer), []
    for file in job.text:
        counts.append(sum(1 for _ in lines(file)))
        if not counts[-1]:
            raise LlmmtError(f"{file} holds no text that is not held out. Check the path.")
        tokenizer.check_round_trip(next(batched(lines(file), 500)))
    samples: dict[str, list[str]] = {}

    def blocks() -> Iterator[tuple[int, Encode]]:
        for number, (file, count) in enumerate(zip(job.text, counts, strict=True)):
            for block in batched(lines(file), BLOCK):
                samples.setdefault(file.name, []).extend(block[:: 1 + count // _SAMPLED])
                yield number, partial(tokenizer.encode, block)

    with output.writing() as draft:
        results = _write(job, tokenizer, blocks(), counts, draft)
        results |= _token_rates(tokenizer, samples.items())
        draft.manifest.results = {"lines": sum(counts), "held_out": len(overlapping)} | results
    return draft.manifest


def _token_rates(
    tokenizer: Tokenizer, samples: Iterable[tuple[str, Sequence[str]]]
) -> dict[str, float]:
    """Tokens per character of each named sample. Above 1, characters are split into bytes."""
    rates = {name: tokens_per_character(tokenizer, texts) for name, texts in samples}
    for name in (name for name, rate in rates.items() if rate > 1):
        say(
            f"pack: {name} takes {rates[name]:.2f} tokens a character. `llmmt extend` can add "
            "its tokens to the model, which makes training and translating faster"
        )
    return {f"tokens_a_character {name}": rate for name, rate in rates.items()}


def _write(
    job: RowJob,
    tokenizer: Tokenizer,
    blocks: Iterable[tuple[int, Encode]],
    counts: list[int],
    draft: Draft,
) -> dict[str, Any]:
    """Write the rows. A block is a stream's number and its next texts; `counts` has the totals."""
    dtype, rng = id_dtype(len(tokenizer)), np.random.default_rng([job.seed, 1])
    start = tokenizer.opening(job.start_token)
    ending = (
        [tokenizer.end_id] if job.ending is None else tokenizer.encode_template([job.ending])[0]
    )
    streams = [Shuffle(draft.work / f"stream-{n}", c, dtype, rng) for n, c in enumerate(counts)]

    def encode(block: tuple[int, Encode]) -> tuple[int, Sequences]:
        return block[0], Sequences.of(block[1](), dtype).each_followed_by(ending)

    with progress("packing", sum(counts), "texts", unit_scale=True) as bar:
        for number, sequences in map_ahead(encode, blocks):
            streams[number].add(sequences)
            bar.update(len(sequences.lengths))
    lengths = write_rows(draft.path, streams, job.length, start, dtype)
    endings = len(ending) * sum(counts)
    return {
        "rows": len(lengths),
        "text_tokens": sum(stream.tokens for stream in streams) - endings,
        "ending_tokens": endings,
        "start_tokens": len(start) * len(lengths),
        "padding": len(lengths) * job.length - int(lengths.sum(dtype=np.int64)),
    }
