"""`llmmt extend`: add a corpus's tokens to a model's vocabulary."""

import shutil
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from llmmt.corpus.pairs import Pair
from llmmt.corpus.spec import CorpusInput
from llmmt.models.folders import NEW_TOKENS, ModelFolder, ModelName
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import write_json
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import say
from llmmt.runtime.settings import Settings, stage
from llmmt.stages.data.held_out import spread_sample
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.sequences import tokens_per_character
from llmmt.tokens.tokenizer import Tokenizer

_HELD_OUT_EVERY = 20


class ExtendSettings(Settings, title="New tokens"):
    tokens: PositiveInt = 8000
    """The most tokens to add."""
    side: Literal["source", "target", "both"] | None = None
    """The side of the corpus to learn them from. By default the one that takes more tokens."""
    min_count: PositiveInt = 5
    """How often a token must occur in the sample to be added."""
    sample: PositiveInt = 200_000
    """The most pairs to learn from, drawn from all over the corpus."""


class ExtendJob(ExtendSettings, CorpusInput, OutputJob):
    model: ModelName
    """The model to extend: its folder or hub name."""

    def output(self) -> Output:
        inputs = {"model": ModelFolder(self.model).files, "corpus": list(self.open_corpus().files)}
        return Output("extend", self, inputs, precious=True)  # its adapters depend on it


@stage(ExtendJob)
def extend(job: ExtendJob) -> Manifest:
    """Add a corpus's commonest tokens to a model. Train the result before translating with it."""
    source, corpus = ModelFolder(job.model), job.open_corpus()
    if source.is_seq2seq:
        raise LlmmtError(f"{job.model} is an encoder-decoder. Choose a decoder-only model.")
    source.check_has_plain_weights()
    source.check_tokenizer_fits()
    output = job.output()
    if finished := output.finished():
        return finished

    from llmmt.tokens.extension.learning import add_tokens
    from llmmt.tokens.extension.vocabularies import Vocabulary

    vocabulary = Vocabulary.of(source.tokenizer)
    pairs = spread_sample(corpus, corpus.check().pairs, job.sample)
    held_out = pairs[::_HELD_OUT_EVERY]
    if len(pairs) >= _HELD_OUT_EVERY:
        del pairs[::_HELD_OUT_EVERY]
    sides = _sides(job, source.tokenizer, held_out)
    languages = " and ".join(job.langs[side] for side in sides)
    say(f"extend: learning {languages} tokens from {len(pairs):,} pairs")
    texts = [pair[side] for side in sides for pair in pairs]
    pieces = add_tokens(vocabulary, texts, job.tokens, job.min_count)
    if not pieces:
        raise LlmmtError(
            f"No new {languages} token occurs {job.min_count} times in {corpus}. Use a larger "
            "corpus, or lower --min-count."
        )
    with output.writing() as draft:
        say(f"extend: writing {job.out} with {len(pieces):,} new tokens")
        vocabulary.save(draft.path / source.tokenizer.definition.name)
        extended = _write_model(source, pieces, draft.path)
        draft.manifest.results = {"new_tokens": len(pieces), "vocabulary": len(extended)}
        for language, sentences in zip(job.langs, zip(*held_out, strict=True), strict=True):
            for when, tokenizer in (("_before", source.tokenizer), ("", extended)):
                rate = tokens_per_character(tokenizer, sentences)
                draft.manifest.results[f"tokens_a_character{when} {language}"] = rate
    return draft.manifest


def _sides(job: ExtendJob, tokenizer: Tokenizer, pairs: list[Pair]) -> list[int]:
    """0 for the source and 1 for the target."""
    if job.side:
        return {"source": [0], "target": [1], "both": [0, 1]}[job.side]
    source, target = (sum(map(len, tokenizer.encode(side))) for side in zip(*pairs, strict=True))
    return [int(target >= source)]


def _write_model(source: ModelFolder, pieces: dict[int, list[int]], folder: Path) -> Tokenizer:
    """Complete `folder`, which holds the new vocabulary, and return its tokenizer."""
    from llmmt.convert.portable import write_companions
    from llmmt.models.embeddings import add_embeddings
    from llmmt.models.loading import load_as_stored
    from llmmt.models.saving import save_model

    model = load_as_stored(source)
    add_embeddings(model, pieces)
    save_model(model, {}, folder)
    first = min([*source.new_tokens[:1], *pieces])  # an earlier extension's are untrained too
    write_json(folder / NEW_TOKENS, {"first": first, "last": max(pieces)})
    # Its other files, such as vocab.json, would still describe the old vocabulary.
    for file in source.tokenizer.configs + source.tokenizer.chat_template_files:
        shutil.copyfile(file, folder / file.name)
    write_companions(folder, ModelFolder(str(folder)), Prompts.load(source.path))
    return ModelFolder(str(folder)).tokenizer
