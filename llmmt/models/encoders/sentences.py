"""Encoding sentences as vectors, for both the filter and COMET."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tokenizers
import torch
from torch import Tensor

from llmmt.models.encoders.bert import Bert, PackedSentences
from llmmt.models.encoders.folder import EncoderPrecision
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched, map_ahead

Advance = Callable[[float], object]
"""A progress callback. It is given fractions of the work, which add up to 1."""

_TOKENIZED_AT_ONCE = 8192


def encoder_dtype(precision: EncoderPrecision, device: torch.device) -> torch.dtype:
    """fp16 rather than bf16: these encoders stay in its range, and it rounds 8 times less."""
    half = precision == "fp16" or (precision == "auto" and device.type == "cuda")
    return torch.float16 if half else torch.float32


class Encoded(NamedTuple):
    vectors: Tensor
    """A row for each distinct text, in fp32."""
    rows: dict[str, int]
    truncated: set[str]

    def of(self, texts: Sequence[str]) -> Tensor:
        return self.vectors[[self.rows[text] for text in texts]]


class _Tokenized(NamedTuple):
    texts: list[str]
    batches: list[PackedSentences]
    truncated: list[str]


class SentenceEncoder:
    """Encodes each distinct text once, in batches of about equal token count."""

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
        self._batch_tokens = 2**24 // bert.width if on_gpu else 1024 * torch.get_num_threads()

    @torch.inference_mode()
    def encode(self, texts: Sequence[str], advance: Advance = lambda share: None) -> Encoded:
        # Byte length predicts token count in any script, so each part has few distinct lengths.
        distinct = sorted(dict.fromkeys(texts), key=lambda text: len(text.encode()))
        order, vectors, truncated = [], [], set[str]()
        # The tokenizer releases the GIL, so it works while the model does.
        for part in map_ahead(self._tokenize, batched(distinct, _TOKENIZED_AT_ONCE), depth=1):
            order += part.texts
            truncated.update(part.truncated)
            for ids, runs in part.batches:
                vectors.append(
                    self._pool(PackedSentences(ids.to(self._device, non_blocking=True), runs))
                )
                advance(len(vectors[-1]) / len(distinct))
        return Encoded(torch.cat(vectors), {text: row for row, text in enumerate(order)}, truncated)

    def _tokenize(self, texts: list[str]) -> _Tokenized:
        encodings = self._tokenizer.encode_batch_fast(texts)
        ids = [encoding.ids for encoding in encodings]
        order = sorted(range(len(texts)), key=lambda index: len(ids[index]))
        full = (index for index in order if len(ids[index]) == self._max_tokens)
        return _Tokenized(
            texts=[texts[index] for index in order],
            batches=list(map(_pack, self._fill([ids[index] for index in order]))),
            truncated=[texts[index] for index in full if encodings[index].overflowing],
        )

    def _fill(self, sentences: list[list[int]]) -> Iterator[list[list[int]]]:
        start = tokens = 0
        for end, sentence in enumerate(sentences, 1):
            tokens += len(sentence)
            if tokens >= self._batch_tokens or end == len(sentences):
                yield sentences[start:end]
                start, tokens = end, 0


def _pack(sentences: list[list[int]]) -> PackedSentences:
    ids = np.fromiter(chain.from_iterable(sentences), np.int64)
    runs = [(len(list(run)), length) for length, run in groupby(map(len, sentences))]
    return PackedSentences(torch.from_numpy(ids), runs)
