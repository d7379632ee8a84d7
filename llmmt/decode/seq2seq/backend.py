"""Translating with an encoder-decoder: Marian, FSMT, NLLB, M2M100, mBART, T5 or MADLAD."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from llmmt.corpus.lines import one_line
from llmmt.decode.backend import SPARE_TOKENS, TooLong, Translation, TranslationOptions
from llmmt.decode.search import Decoder, OnProgress, Request
from llmmt.models.folders import GENERATION_CONFIG, ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import read_json
from llmmt.runtime.hub import fetch
from llmmt.tokens.prompts import SOURCE, name_languages
from llmmt.tokens.seq2seq.multilingual import FairseqPieces, T5Pieces
from llmmt.tokens.seq2seq.tokenizers import MarianPieces, NllbPieces, Seq2SeqTokenizer, Tags

_T5_POSITIONS = 512  # its positions are relative, but it was trained on no more


def seq2seq_tokenizer(folder: ModelFolder) -> Seq2SeqTokenizer:
    kind, config = folder.config["model_type"], _generation_config(folder)
    path = fetch(folder.name, ["*.json", "*.spm", "*.model"])
    if folder.base:
        raise LlmmtError(f"{folder.name} is an adapter for an encoder-decoder. Merge it with PEFT.")
    try:
        if kind == "t5":
            return T5Pieces(folder.tokenizer, config, folder.name)
        if kind == "m2m_100" and not (path / "vocab.json").exists():
            return NllbPieces(path, folder.name)
        if kind in ("m2m_100", "mbart"):
            return FairseqPieces(str(path), config, folder.name)
        if not (path / "source.spm").exists():
            raise LlmmtError(
                f"{folder.name} has no source.spm, so it cannot translate. If `llmmt nmt pretrain` "
                "wrote it, give it to `llmmt nmt train --pretrained` first."
            )
        return MarianPieces(path, folder.name)
    except LlmmtError:
        raise
    except Exception as error:  # tokenizers raises nothing narrower
        raise LlmmtError(
            f"{folder.name}: the tokenizer is missing or damaged ({error}). Copy it again."
        ) from None


def _generation_config(folder: ModelFolder) -> dict[str, Any]:
    return folder.config | read_json(folder.path / GENERATION_CONFIG)


@dataclass(frozen=True)
class GenerationDefaults:
    """How a model wants to be decoded, from its generation config."""

    beam: int
    start_id: int | None
    """None if it depends on the direction. Each `Request.prompt` then begins with its own."""
    banned: list[int]
    renormalises: bool
    """Whether what banned tokens would have had is shared out among the others."""
    forced: int
    """How many tokens at the head of a `Request.prompt` open the output instead of the source."""

    @classmethod
    def of(cls, folder: ModelFolder) -> Self:
        config = _generation_config(folder)
        start, forced = config.get("decoder_start_token_id"), config["model_type"] == "m2m_100"
        if config["model_type"] == "mbart":
            named = config | read_json(folder.path / "tokenizer_config.json")
            forced = "MBart50" in str(named.get("tokenizer_class"))
            start = config["eos_token_id"] if forced else None
        elif start is None:  # T5 starts from its padding token
            start = config["pad_token_id"]
        return cls(
            beam=config.get("num_beams") or 4,
            start_id=start,
            banned=[ids[0] for ids in config.get("bad_words_ids") or () if len(ids) == 1],
            renormalises=bool(config.get("renormalize_logits")),
            forced=int(forced),
        )

    def decoder_start(self, tags: Tags) -> int:
        """The decoder's first input, for the direction that `tags` ask for."""
        start = self.start_id if tags.start is None else tags.start
        assert start is not None
        return start


class Seq2SeqBackend:
    """The `Backend` for encoder-decoders."""

    def __init__(self, load: Callable[[], Decoder], folder: ModelFolder) -> None:
        self.decoder = cache(load)
        self.tokenizer = seq2seq_tokenizer(folder)
        self.default_beam = GenerationDefaults.of(folder).beam
        self._positions: int = folder.max_length or _T5_POSITIONS

    def check(self, sources: Sequence[str], task: TranslationOptions) -> None:
        self.requests(sources, task)

    def translate(
        self, sources: Sequence[str], task: TranslationOptions, tick: OnProgress
    ) -> list[list[Translation]]:
        requests, stops = self.requests(sources, task), frozenset([self.tokenizer.end_id])
        outputs = self.decoder().decode(requests, task.search, stops, tick)
        return [[self._translation(*each) for each in candidates] for candidates in outputs]

    def requests(self, sources: Sequence[str], task: TranslationOptions) -> list[Request]:
        if task.examples:
            raise LlmmtError("An encoder-decoder takes no examples. Drop --examples.")
        if task.system_prompt or (task.prompt and not isinstance(self.tokenizer, T5Pieces)):
            raise LlmmtError(
                "Of the encoder-decoders only T5 takes a prompt, and none takes a system prompt. "
                "Leave it out, or in a comparison give it to the language models alone."
            )
        if task.prompt:
            tags = Tags([], [], [self.tokenizer.end_id])
            before, after = name_languages(task.prompt, task.langs).split(SOURCE)
            sources = [before + source + after for source in sources]
        else:
            tags = self.tokenizer.tags(task.langs)
        opening, requests = tags.target if tags.start is None else [tags.start], []
        for index, ids in enumerate(self.tokenizer.encode(sources)):
            source = [*tags.source, *ids, *tags.ending]
            if len(source) > self._positions:
                raise TooLong(
                    index,
                    f"it has {len(source):,} tokens, and the model takes {self._positions:,}. "
                    "Split it into sentences.",
                )
            limit = int(task.length_ratio * len(ids)) + SPARE_TOKENS
            requests.append(Request(opening + source, min(limit, self._positions)))
        return requests

    def _translation(self, ids: list[int], log_prob: float) -> Translation:
        text, reached_limit = self.tokenizer.decode(ids), ids[-1] != self.tokenizer.end_id
        return Translation.of_output(one_line(text), "join", reached_limit, log_prob, len(ids))
