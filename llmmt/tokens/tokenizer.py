"""A model's tokenizer, run by the library that its files were made for.

transformers 5 rebuilds some tokenizers from a class name, and changes their ids with no error:
rinna's loses its line breaks and reads rare characters as `<s>`. So it is not asked.
"""

import json
import shutil
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import write_json
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.hub import fetch

# In order of trust: a tokenizer.json beside spiece.model may be transformers' faulty conversion.
_DEFINITIONS = ("spiece.model", "tokenizer.json", "tokenizer.model", "source.spm")
_CONFIGS = ("special_tokens_map.json", "tokenizer_config.json")
_COMPANIONS = ("spiece.vocab", "vocab.json", "merges.txt", "added_tokens.json")
_MARIAN_COMPANIONS = ("target.spm", "target_vocab.json")
TOKENIZER_FILES = (*_DEFINITIONS, *_CONFIGS, *_COMPANIONS, *_MARIAN_COMPANIONS)
_TOLERATED_LOSS = 0.05


class Tokenizer(ABC):
    """Text is only ever text: it gains no special tokens, and `</s>` in it is four characters."""

    def __init__(self, definition: Path) -> None:
        self.definition = definition
        self.folder = definition.parent
        self.configs = [self.folder / name for name in _CONFIGS if (self.folder / name).exists()]
        named = {}
        for file in self.configs:
            named.update(json.loads(file.read_bytes()))
        self.start_id = self._special_id(named.get("bos_token", "<s>"))
        end_id = self._special_id(named.get("eos_token", "</s>"))
        if end_id is None:
            raise LlmmtError(
                f"{self.folder}: the tokenizer has no end token. "
                "Name one as eos_token in its tokenizer_config.json."
            )
        self.end_id = end_id

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, without special tokens."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _token_id(self, token: str) -> int | None: ...

    def _special_id(self, token: str | dict[str, str] | None) -> int | None:
        if isinstance(token, dict):
            token = token["content"]
        return None if token is None else self._token_id(token)

    def opening(self, start_token: bool) -> list[int]:
        """What a row or a prompt begins with: the start token, if wanted and if there is one."""
        return [self.start_id] if start_token and self.start_id is not None else []

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in TOKENIZER_FILES if (self.folder / name).exists()]

    @property
    def fingerprint(self) -> str:
        return fingerprint([self.definition])

    def copy_to(self, folder: Path) -> None:
        for file in self.files:
            shutil.copyfile(file, folder / file.name)

    def check_round_trip(self, texts: Sequence[str]) -> None:
        """Refuse a tokenizer that cannot write this kind of text, as a model then never could."""
        decoded = map(self.decode, self.encode(texts))
        lost = [(a, b) for a, b in zip(texts, decoded, strict=True) if _letters(a) != _letters(b)]
        if len(lost) > _TOLERATED_LOSS * len(texts):
            raise LlmmtError(
                f"The tokenizer in {self.folder} cannot write {len(lost)} of {len(texts)} sampled "
                f"sentences: {lost[0][0]!r} comes back as {lost[0][1]!r}. "
                "Use a model whose tokenizer covers both languages."
            )


def _letters(text: str) -> str:
    """What is left after the normalising that a sound tokenizer may do."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


class _SentencePiece(Tokenizer):
    def __init__(self, definition: Path) -> None:
        from sentencepiece import SentencePieceProcessor

        self._pieces = SentencePieceProcessor(model_file=str(definition))
        super().__init__(definition)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._pieces.encode(list(texts))

    def decode(self, ids: Sequence[int]) -> str:
        size = len(self)  # a model's output layer is often padded beyond its vocabulary
        return self._pieces.decode([int(id_) for id_ in ids if id_ < size])

    def __len__(self) -> int:
        return self._pieces.get_piece_size()

    def _token_id(self, token: str) -> int | None:
        id_ = self._pieces.piece_to_id(token)
        return id_ if self._pieces.id_to_piece(id_) == token else None


class _TokenizerJson(Tokenizer):
    def __init__(self, definition: Path) -> None:
        import tokenizers

        self._backend = tokenizers.Tokenizer.from_file(str(definition))
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True
        super().__init__(definition)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encoded]

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(list(ids), skip_special_tokens=True)

    def __len__(self) -> int:
        return self._backend.get_vocab_size()

    def _token_id(self, token: str) -> int | None:
        return self._backend.token_to_id(token)


def load_tokenizer(model: str | Path) -> Tokenizer:
    """The tokenizer of a folder or a hub repository. No weights are fetched."""
    folder = fetch(str(model), TOKENIZER_FILES)
    definition = next((folder / name for name in _DEFINITIONS if (folder / name).exists()), None)
    if definition is None:
        raise LlmmtError(f"{model} has no tokenizer. It needs one of {', '.join(_DEFINITIONS)}.")
    try:
        return (_TokenizerJson if definition.suffix == ".json" else _SentencePiece)(definition)
    except LlmmtError:
        raise
    except Exception as error:  # tokenizers raises nothing narrower
        raise LlmmtError(f"{model}: the tokenizer is damaged ({error}). Copy it again.") from None


def write_byte_bpe(folder: Path, texts: Iterable[str], size: int) -> Tokenizer:
    """A byte-level BPE, which can write any text, in files that transformers reads too."""
    import tokenizers
    from tokenizers.pre_tokenizers import ByteLevel

    specials = {"bos_token": "<s>", "eos_token": "</s>"}
    learnt = tokenizers.Tokenizer(tokenizers.models.BPE())
    learnt.pre_tokenizer = ByteLevel(add_prefix_space=False)
    learnt.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(specials.values()),
        initial_alphabet=ByteLevel.alphabet(),
        show_progress=False,
    )
    learnt.train_from_iterator(texts, trainer)
    learnt.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **specials}
    write_json(folder / "tokenizer_config.json", config)
    return load_tokenizer(folder)
