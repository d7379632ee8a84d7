"""A model's tokenizer, run directly by `tokenizers` or `sentencepiece`.

`AutoTokenizer` is avoided: transformers 5 rebuilds some tokenizers from a class name, and changes
their ids with no error. rinna's loses its line breaks and reads rare characters as `<s>`.
"""

import copy
import json
import re
import shutil
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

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
_M2M100 = "sentencepiece.bpe.model"  # NLLB has one too, beside the tokenizer.json that counts
CHAT_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")
SAME_IDS = "llmmt_same_ids"
"""A key of tokenizer_config.json. It maps the fingerprint of a rewritten tokenizer.json to the
fingerprints of the files that it was made from, which give text the same ids."""
_TOLERATED_LOSS = 0.05


class Tokenizer(ABC):
    """Turns text into ids and back. A sentence that spells `</s>` is those four characters."""

    def __init__(self, definition: Path) -> None:
        self.definition = definition
        self.folder = definition.parent
        self.configs = [self.folder / name for name in _CONFIGS if (self.folder / name).exists()]
        self.config: dict[str, Any] = {}
        for file in self.configs:
            self.config.update(json.loads(file.read_bytes()))
        self.start_id = self._named_id("bos_token", "<s>")
        end_id = self._named_id("eos_token", "</s>")
        if end_id is None:
            raise LlmmtError(
                f"{self.folder}: the tokenizer has no end token. "
                "Name one as eos_token in its tokenizer_config.json."
            )
        self.end_id = end_id

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids. No special token is added, or read from the text."""

    def encode_unguarded(self, texts: Sequence[str]) -> list[list[int]]:
        """As `encode`, but a Unigram tokenizer.json reads special tokens in the text.

        transformers does that even with `split_special_tokens`, and so did llmmt 0.1's prompts.
        """
        return self.encode(texts)

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, without special tokens."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def token(self, id_: int) -> str:
        """How the vocabulary spells a token."""

    @abstractmethod
    def token_id(self, token: str) -> int | None: ...

    @property
    @abstractmethod
    def special_tokens(self) -> dict[str, int]:
        """The tokens that `encode` never reads from text, with their ids."""

    @property
    @abstractmethod
    def adds_start_token(self) -> bool:
        """Whether the tokenizer's own files put the start token before a text."""

    @cached_property
    def named_tokens(self) -> dict[str, str]:
        """The tokens that the config names, such as `bos_token`."""
        return {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in self.config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    def _named_id(self, name: str, default: str) -> int | None:
        token = self.named_tokens.get(name) if name in self.config else default
        return None if token is None else self.token_id(token)

    @cached_property
    def _special_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.special_tokens, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def special_tokens_in(self, text: str) -> list[str]:
        """The special tokens that `text` spells, in order."""
        return self._special_pattern.findall(text)

    def encode_template(
        self, parts: Sequence[str], fillings: Sequence[Sequence[str]] = ((),)
    ) -> list[list[int]]:
        """The ids of a template, once for each filling: part, sentence, part, ..., part.

        Special tokens that `parts` spell are those tokens. The sentences stay text.
        """
        texts = [fill(parts, row) for row in fillings]
        expected = [token for part in parts for token in self.special_tokens_in(part)]
        if not expected:
            return self.encode(texts)
        return [
            ids if self.special_tokens_in(text) == expected else self._encode_apart(parts, row)
            for row, text, ids in zip(fillings, texts, self._encode_marked(texts), strict=True)
        ]

    def _encode_marked(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids, with every special token that it spells read as that token."""
        return [self._encode_apart([text], ()) for text in texts]

    def _encode_apart(self, parts: Sequence[str], sentences: Sequence[str]) -> list[int]:
        """Cut the filled template at its own special tokens, and encode what lies between."""
        pieces = [""]
        for part, sentence in zip(parts, (*sentences, ""), strict=True):
            first, *rest = self._special_pattern.split(part)
            pieces[-1] += first
            pieces += rest
            pieces[-1] += sentence
        ids, *later = self.encode(pieces[::2])
        for token, following in zip(pieces[1::2], later, strict=True):
            ids += [self.special_tokens[token], *following]
        return ids

    def opening(self, start_token: bool) -> list[int]:
        """What a row or a prompt begins with: the start token, if wanted and if there is one."""
        return [self.start_id] if start_token and self.start_id is not None else []

    @property
    def files(self) -> list[Path]:
        """What decides the ids. Stored manifests fingerprint this list, so it must not grow."""
        return list(dict.fromkeys([*self._existing(TOKENIZER_FILES), self.definition]))

    @property
    def chat_template_files(self) -> list[Path]:
        return self._existing(CHAT_TEMPLATE_FILES)

    def _existing(self, names: Sequence[str]) -> list[Path]:
        return [self.folder / name for name in names if (self.folder / name).exists()]

    @property
    def fingerprint(self) -> str:
        return fingerprint([self.definition])

    @property
    def fingerprints(self) -> list[str]:
        """Its own fingerprint, and those of the tokenizers known to give text the same ids."""
        return [self.fingerprint, *self.config.get(SAME_IDS, {}).get(self.fingerprint, [])]

    def copy_to(self, folder: Path) -> None:
        for file in self.files + self.chat_template_files:
            shutil.copyfile(file, folder / file.name)

    def check_round_trip(self, texts: Sequence[str]) -> None:
        """Refuse a tokenizer that loses characters of `texts`: the model could not write them."""
        decoded = map(self.decode, self.encode(texts))
        lost = [(a, b) for a, b in zip(texts, decoded, strict=True) if _letters(a) != _letters(b)]
        if len(lost) > _TOLERATED_LOSS * len(texts):
            raise LlmmtError(
                f"The tokenizer in {self.folder} cannot write {len(lost)} of {len(texts)} sampled "
                f"sentences: {lost[0][0]!r} comes back as {lost[0][1]!r}. "
                "Use a model whose tokenizer covers both languages."
            )


def fill(parts: Sequence[str], sentences: Sequence[str]) -> str:
    """`parts` with a sentence between each two."""
    return "".join(chain(*zip(parts, (*sentences, ""), strict=True)))


def _letters(text: str) -> str:
    """The letters and digits of `text`, without the differences that normalising removes."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


class _SentencePiece(Tokenizer):
    def __init__(self, definition: Path) -> None:
        from sentencepiece import SentencePieceProcessor

        self._pieces = SentencePieceProcessor(model_file=str(definition))
        super().__init__(definition)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._pieces.encode(list(texts))

    def decode(self, ids: Sequence[int]) -> str:
        size = len(self._pieces)  # a model's output layer is often padded beyond its vocabulary
        return self._pieces.decode([int(id_) for id_ in ids if id_ < size])

    def __len__(self) -> int:
        return max([len(self._pieces) - 1, *self._added.values()]) + 1

    def token(self, id_: int) -> str:
        added = (token for token, its_id in self._added.items() if its_id == id_)
        return next(added, None) or self._pieces.id_to_piece(id_)

    def token_id(self, token: str) -> int | None:
        id_ = self._pieces.piece_to_id(token)
        return id_ if self._pieces.id_to_piece(id_) == token else self._added.get(token)

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        controls = filter(self._pieces.is_control, range(len(self._pieces)))
        return {self._pieces.id_to_piece(id_): id_ for id_ in controls} | self._added

    @property
    def adds_start_token(self) -> bool:
        # A SentencePiece model does not say. Llama's class adds it, as Kondo et al. do for rinna.
        return self.start_id is not None and self.config.get("add_bos_token") is not False

    @cached_property
    def _added(self) -> dict[str, int]:
        """Special tokens that transformers keeps in the config, after SentencePiece's own."""
        return {
            token["content"]: int(id_)
            for id_, token in self.config.get("added_tokens_decoder", {}).items()
            if token.get("special") and int(id_) >= len(self._pieces)
        }


class _TokenizerJson(Tokenizer):
    def __init__(self, definition: Path) -> None:
        self._backend = open_tokenizer_json(definition)
        self._backend.encode_special_tokens = True  # that is, as ordinary text
        super().__init__(definition)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return text_ids(self._text_backend, texts)

    def encode_unguarded(self, texts: Sequence[str]) -> list[list[int]]:
        return text_ids(self._backend, texts)

    @cached_property
    def _text_backend(self) -> Any:
        return reading_text_only(self._backend)

    def _encode_marked(self, texts: Sequence[str]) -> list[list[int]]:
        # In one piece, as transformers does: a special token may absorb the spaces beside it.
        return text_ids(self._marked_backend, texts)

    @cached_property
    def _marked_backend(self) -> Any:
        """A second copy, because threads share the first and could not switch its mode."""
        return open_tokenizer_json(self.definition)

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(list(ids), skip_special_tokens=True)

    def __len__(self) -> int:
        return self._backend.get_vocab_size()

    def token(self, id_: int) -> str:
        return self._backend.id_to_token(id_)

    def token_id(self, token: str) -> int | None:
        return self._backend.token_to_id(token)

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        added = self._backend.get_added_tokens_decoder().items()
        return {token.content: id_ for id_, token in added if token.special}

    @property
    def adds_start_token(self) -> bool:
        if self.start_id is None:
            return False
        opens_with_it = self._backend.encode("a").ids[:1] == [self.start_id]
        return opens_with_it or self.config.get("add_bos_token") is True


def open_tokenizer_json(file: Path) -> Any:
    import tokenizers

    backend = tokenizers.Tokenizer.from_file(str(file))
    backend.no_truncation()
    backend.no_padding()
    return backend


def reading_text_only(backend: Any) -> Any:
    """`backend`, or a copy that cannot find special tokens in text.

    `encode_special_tokens` is not enough for a Unigram model, whose own pieces include them.
    """
    from tokenizers import models, pre_tokenizers

    names = [x.content for x in backend.get_added_tokens_decoder().values() if x.special]
    if not (names and isinstance(backend.model, models.Unigram)):
        return backend
    backend = copy.deepcopy(backend)
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = True
    own = [] if backend.pre_tokenizer is None else [backend.pre_tokenizer]
    backend.pre_tokenizer = pre_tokenizers.Sequence([*own, splitting_up(names)])
    return backend


def splitting_up(tokens: Iterable[str], *patterns: str) -> Any:
    """A pre-tokenizer that cuts after the first character of `tokens`, and after `patterns`."""
    from tokenizers import Regex, pre_tokenizers

    firsts = [f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in tokens]
    return pre_tokenizers.Split(Regex("|".join([*firsts, *patterns])), "merged_with_previous")


def text_ids(backend: Any, texts: Sequence[str]) -> list[list[int]]:
    return [each.ids for each in backend.encode_batch_fast(list(texts), add_special_tokens=False)]


def load_tokenizer(model: str | Path) -> Tokenizer:
    """The tokenizer of a folder or a hub repository. No weights are fetched."""
    folder = fetch(str(model), (*TOKENIZER_FILES, _M2M100, *CHAT_TEMPLATE_FILES))
    definition = next(filter(Path.exists, (folder / x for x in (*_DEFINITIONS, _M2M100))), None)
    if definition is None:
        raise LlmmtError(f"{model} has no tokenizer. It needs one of {', '.join(_DEFINITIONS)}.")
    try:
        return (_TokenizerJson if definition.suffix == ".json" else _SentencePiece)(definition)
    except LlmmtError:
        raise
    except Exception as error:  # tokenizers raises nothing narrower
        raise LlmmtError(f"{model}: the tokenizer is damaged ({error}). Copy it again.") from None


def write_byte_bpe(folder: Path, texts: Iterable[str], size: int) -> Tokenizer:
    """Learn a byte-level BPE, which can write any text, and save it for transformers too."""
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
    learnt.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", learnt.token_to_id("<s>"))]
    )
    learnt.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **specials}
    write_json(folder / "tokenizer_config.json", config)
    return load_tokenizer(folder)
