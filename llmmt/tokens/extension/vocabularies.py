"""A tokenizer's vocabulary, open for new tokens: in a tokenizer.json or a SentencePiece model.

A new token goes into the BPE or Unigram model itself. As an "added token" it would be cut out of
the text first, which changes how the words around it are split.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import tokenizers
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.tokenizer import Tokenizer

_NEVER_CHOSEN = -1e4  # a Unigram score


class Vocabulary(ABC):
    tokens: list[str]
    """How each id is spelt."""
    reserved: set[int]
    """Special, byte and user-defined tokens, which never become part of a longer one."""
    is_byte_level = False

    @staticmethod
    def of(tokenizer: Tokenizer) -> "Vocabulary":
        is_json = tokenizer.definition.suffix == ".json"
        return _JsonVocabulary(tokenizer) if is_json else _SentencePieceVocabulary(tokenizer)

    @abstractmethod
    def normalized(self, texts: Sequence[str]) -> Iterator[str]:
        """The texts as the tokenizer sees them."""

    @abstractmethod
    def pretokens(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """The ids of each stretch of `texts` that is tokenized on its own."""

    @abstractmethod
    def add(self, token: str, merged_from: tuple[int, int] | None = None) -> None:
        """Give a character, or the join of two tokens, the next id."""

    @abstractmethod
    def save(self, file: Path) -> None: ...


class _JsonVocabulary(Vocabulary):
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._definition = json.loads(tokenizer.definition.read_bytes())
        backend = self._backend()
        self._definition = json.loads(backend.to_str())  # in today's form, whatever its age
        self._model = model = self._definition["model"]
        has_affixes = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
        if model["type"] not in ("BPE", "Unigram") or has_affixes:
            raise _cannot_extend(tokenizer)
        self.is_byte_level = "ByteLevel" in json.dumps(self._definition["pre_tokenizer"])
        self.reserved = set(backend.get_added_tokens_decoder())
        size = max(backend.get_vocab().values()) + 1
        self.tokens = [backend.id_to_token(id_) or _filler(id_) for id_ in range(size)]
        # An added token that the model does not list is numbered after those that it does.
        if model["type"] == "BPE":
            model["vocab"] = {token: id_ for id_, token in enumerate(self.tokens)}
        else:
            self._lowest = min(score for _, score in model["vocab"])
            model["vocab"] += [[t, _NEVER_CHOSEN] for t in self.tokens[len(model["vocab"]) :]]

    def normalized(self, texts: Sequence[str]) -> Iterator[str]:
        normalizer = self._backend().normalizer
        return map(normalizer.normalize_str, texts) if normalizer else iter(texts)

    def pretokens(self, texts: Sequence[str]) -> Iterator[list[int]]:
        backend = self._backend()
        for first in range(0, len(texts), 2048):
            batch = list(texts[first : first + 2048])
            for encoding in backend.encode_batch(batch, add_special_tokens=False):
                numbered = zip(encoding.word_ids, encoding.ids, strict=True)
                for _, members in groupby(numbered, itemgetter(0)):
                    yield [id_ for _, id_ in members]

    def add(self, token: str, merged_from: tuple[int, int] | None = None) -> None:
        vocabulary = self._model["vocab"]
        if self._model["type"] == "BPE":
            vocabulary[token] = len(self.tokens)
            if merged_from:  # after every old merge
                self._model["merges"].append([self.tokens[id_] for id_ in merged_from])
        else:
            scores = [vocabulary[id_][1] for id_ in merged_from or ()]
            vocabulary.append([token, min(scores, default=self._lowest)])  # above their sum
        self.tokens.append(token)

    def save(self, file: Path) -> None:
        self._backend().save(str(file))

    def _backend(self) -> Any:
        backend = tokenizers.Tokenizer.from_str(json.dumps(self._definition))
        backend.no_truncation()
        backend.no_padding()
        return backend


class _SentencePieceVocabulary(Vocabulary):
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._proto = proto = ModelProto.FromString(tokenizer.definition.read_bytes())
        trainer, kinds = proto.trainer_spec, ModelProto.SentencePiece
        if trainer.model_type not in (trainer.UNIGRAM, trainer.BPE):
            raise _cannot_extend(tokenizer)
        self._is_bpe = trainer.model_type == trainer.BPE
        # Special tokens that transformers numbers after SentencePiece's own must keep their ids.
        specials = {id_: token for token, id_ in tokenizer.special_tokens.items()}
        for id_ in range(len(proto.pieces), len(tokenizer)):
            proto.pieces.add(piece=specials.get(id_, _filler(id_)), type=kinds.CONTROL)
        self.tokens = [piece.piece for piece in proto.pieces]
        self.reserved = {id_ for id_, p in enumerate(proto.pieces) if p.type != kinds.NORMAL}
        self._lowest = min(piece.score for piece in proto.pieces)

    def normalized(self, texts: Sequence[str]) -> Iterator[str]:
        return map(self._processor().normalize, texts)

    def pretokens(self, texts: Sequence[str]) -> Iterator[list[int]]:
        return map(self._processor().encode, texts)

    def add(self, token: str, merged_from: tuple[int, int] | None = None) -> None:
        pieces = self._proto.pieces
        if self._is_bpe:  # the score is the merge's priority
            self._lowest -= max(1, -self._lowest * 1e-6)  # a step that fp32 can tell apart
            score = self._lowest
        else:  # above the sum of its parts' scores
            score = min((pieces[id_].score for id_ in merged_from or ()), default=self._lowest)
        pieces.add(piece=token, score=score)
        self.tokens.append(token)

    def save(self, file: Path) -> None:
        self._proto.trainer_spec.vocab_size = len(self.tokens)
        file.write_bytes(self._proto.SerializeToString())

    def _processor(self) -> Any:
        return SentencePieceProcessor(model_proto=self._proto.SerializeToString())


def _filler(id_: int) -> str:
    return f"<|no token {id_}|>"


def _cannot_extend(tokenizer: Tokenizer) -> LlmmtError:
    return LlmmtError(
        f"The tokenizer in {tokenizer.folder} cannot be extended. Byte-level BPE and "
        "SentencePiece's BPE and Unigram can."
    )
