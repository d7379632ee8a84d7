"""Translating with an encoder-decoder: a Marian, an NLLB or an imported fairseq model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

from llmmt.corpus.lines import one_line
from llmmt.decode.backend import SPARE_TOKENS, TooLong, Translation, TranslationOptions
from llmmt.decode.search import Decoder, OnProgress, Request
from llmmt.models.folders import GENERATION_CONFIG, ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import read_json
from llmmt.runtime.hub import fetch
from llmmt.tokens.seq2seq.tokenizers import MarianPieces, NllbPieces, Seq2SeqTokenizer


def seq2seq_tokenizer(folder: ModelFolder) -> Seq2SeqTokenizer:
    is_nllb = folder.config["model_type"] == "m2m_100"
    needed = "tokenizer.json" if is_nllb else "source.spm"
    path = fetch(folder.name, ["*.json", "*.spm"])
    if folder.base or not (path / needed).exists():
        raise LlmmtError(
            f"{folder.name} has no {needed}. llmmt translates with whole Marian and NLLB models, "
            "and with what `llmmt nmt train` or `llmmt nmt import` wrote."
        )
    try:
        return (NllbPieces if is_nllb else MarianPieces)(path, folder.name)
    except Exception as error:  # tokenizers raises nothing narrower
        raise LlmmtError(
            f"{folder.name}: the tokenizer is damaged ({error}). Copy it again."
        ) from None


@dataclass(frozen=True)
class GenerationDefaults:
    """How a model wants to be decoded, from its generation config."""

    beam: int
    start_id: int
    banned: list[int]
    renormalises: bool
    """Whether what banned tokens would have had is shared out among the others."""
    forced: int
    """How many tokens at the head of a `Request.prompt` open the output instead of the source."""

    @classmethod
    def of(cls, folder: ModelFolder) -> Self:
        config = folder.config | read_json(folder.path / GENERATION_CONFIG)
        return cls(
            beam=config.get("num_beams") or 4,
            start_id=config["decoder_start_token_id"],
            banned=[ids[0] for ids in config.get("bad_words_ids") or () if len(ids) == 1],
            renormalises=bool(config.get("renormalize_logits")),
            forced=int(config["model_type"] == "m2m_100"),
        )


class Seq2SeqBackend:
    """A `Backend`."""

    def __init__(self, load: Callable[[], Decoder], folder: ModelFolder) -> None:
        self.decoder = cache(load)
        self.tokenizer = seq2seq_tokenizer(folder)
        self.default_beam = GenerationDefaults.of(folder).beam
        self._positions: int = folder.config["max_position_embeddings"]

    def check(self, sources: Sequence[str], task: TranslationOptions) -> None:
        self.requests(sources, task)

    def translate(
        self, sources: Sequence[str], task: TranslationOptions, tick: OnProgress
    ) -> list[list[Translation]]:
        requests, stops = self.requests(sources, task), frozenset([self.tokenizer.end_id])
        outputs = self.decoder().decode(requests, task.search, stops, tick)
        return [list(map(self._translation, candidates)) for candidates in outputs]

    def requests(self, sources: Sequence[str], task: TranslationOptions) -> list[Request]:
        if task.examples:
            raise LlmmtError("An encoder-decoder takes no examples. Drop --examples.")
        tags, requests = self.tokenizer.tags(task.langs), []
        for index, ids in enumerate(self.tokenizer.encode(sources)):
            source = [*tags.source, *ids, self.tokenizer.end_id]
            if len(source) > self._positions:
                raise TooLong(
                    index,
                    f"it has {len(source):,} tokens, and the model takes {self._positions:,}. "
                    "Split it into sentences.",
                )
            limit = int(task.length_ratio * len(ids)) + SPARE_TOKENS
            requests.append(Request(tags.target + source, min(limit, self._positions)))
        return requests

    def _translation(self, ids: list[int]) -> Translation:
        text = one_line(self.tokenizer.decode(ids).replace("\0", ""))
        return Translation(text, ids[-1] != self.tokenizer.end_id)
