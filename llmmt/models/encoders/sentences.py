"""Encoding sentences as vectors, for both the filter and COMET."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import tokenizers
import torch
from torch import Tensor

from llmmt.models.encoders.bert import Bert, PackedSentences
from llmmt.models.encoders.folder import EncoderPrecision, gpu_batch_tokens
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched, map_ahead

Advance = Callable[[float], object]
"""A progress callback. It is given fractions of the work, which add up to 1."""

Item = TypeVar("Item")
"""What gets one vector: a sentence, or several that are read as one."""

_TOKENIZED_AT_ONCE = 8192


def encoder_dtype(precision: EncoderPrecision, device: torch.device) -> torch.dtype:
    """fp16 rather than bf16: these encoders stay in its range, and it rounds 8 times less."""
    half = precision == "fp16" or (precision == "auto" and device.type == "cuda")
    return torch.float16 if half else torch.float32


class Encoded(NamedTuple, Generic[Item]):
    vectors: Tensor
    """A row for each distinct item, in fp32."""
    rows: dict[Item, int]
    truncated: set[Item]

    def of(self, items: Sequence[Item]) -> Tensor:
        return self.vectors[[self.rows[item] for item in items]]


class TokenIds(NamedTuple):
    ids: list[int]
    truncated: bool


class _Tokenized(NamedTuple, Generic[Item]):
    items: list[Item]
    batches: list[PackedSentences]
    truncated: list[Item]


class PackingEncoder(ABC, Generic[Item]):
    """Encodes each distinct item once, in batches of about equal token count."""

    def __init__(
        self,
        tokenizer_file: Path,
        max_tokens: int,
        bert: Bert,
        pool: Callable[[PackedSentences], Tensor],
    ) -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
        except Exception as error:  # tokenizers raises nothing narrower
            raise LlmmtError(f"{tokenizer_file} is damaged ({error}). Copy it again.") from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_tokens)
        self._max_tokens, self._device, self._pool = max_tokens, bert.device, pool
        # A GPU needs large batches to stay busy. The CPU is quickest while they fit its cache.
        on_gpu = bert.device.type == "cuda"
        self._batch_tokens = (
            gpu_batch_tokens(bert.width) if on_gpu else 1024 * torch.get_num_threads()
        )

    @torch.inference_mode()
    def encode(self, items: Sequence[Item], advance: Advance = lambda share: None) -> Encoded[Item]:
        distinct = sorted(dict.fromkeys(items), key=self._size)
        order, vectors, truncated = [], [], set[Item]()
        # The tokenizer releases the GIL, so it works while the model does.
        for part in map_ahead(self._tokenize, batched(distinct, _TOKENIZED_AT_ONCE), depth=1):
            order += part.items
            truncated.update(part.truncated)
            for ids, runs in part.batches:
                vectors.append(
                    self._pool(PackedSentences(ids.to(self._device, non_blocking=True), runs))
                )
                advance(len(vectors[-1]) / len(distinct))
        return Encoded(torch.cat(vectors), {item: row for row, item in enumerate(order)}, truncated)

    @abstractmethod
    def _size(self, item: Item) -> int:
        """Its bytes. They predict tokens in any script, so a sorted part has few lengths."""

    @abstractmethod
    def _token_ids(self, items: list[Item]) -> list[TokenIds]: ...

    def _text_ids(self, texts: list[str]) -> list[TokenIds]:
        return [
            TokenIds(found.ids, len(found) == self._max_tokens and bool(found.overflowing))
            for found in self._tokenizer.encode_batch_fast(texts)
        ]

    def _tokenize(self, items: list[Item]) -> _Tokenized[Item]:
        found = zip(items, self._token_ids(items), strict=True)
        ordered = sorted(found, key=lambda pair: len(pair[1].ids))
        return _Tokenized(
            items=[item for item, _ in ordered],
            batches=list(map(_pack, self._fill([tokens.ids for _, tokens in ordered]))),
            truncated=[item for item, tokens in ordered if tokens.truncated],
        )

    def _fill(self, sentences: list[list[int]]) -> Iterator[list[list[int]]]:
        start = tokens = 0
        for end, sentence in enumerate(sentences, 1):
            tokens += len(sentence)
            if tokens >= self._batch_tokens or end == len(sentences):
                yield sentences[start:end]
                start, tokens = end, 0


class SentenceEncoder(PackingEncoder[str]):
    def _size(self, item: str) -> int:
        return len(item.encode())

    def _token_ids(self, items: list[str]) -> list[TokenIds]:
        return self._text_ids(items)


def _pack(sentences: list[list[int]]) -> PackedSentences:
    ids = np.fromiter(chain.from_iterable(sentences), np.int64)
    runs = [(len(list(run)), length) for length, run in groupby(map(len, sentences))]
    return PackedSentences(torch.from_numpy(ids), runs)
