"""The encoder-decoder's vocabulary: one SentencePiece BPE for both languages, in Marian's files."""

import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from llmmt.corpus.languages import Langs
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import read_json, write_json
from llmmt.runtime.progress import say
from llmmt.tokens.sequences import Ints, Sequences, id_dtype

END, UNKNOWN, PAD, MASK = range(4)
SPECIALS = 4
FREQUENCIES = "frequencies.json"
"""How often each id occurs in the text that a vocabulary or a model was made from."""
MOST_SENTENCES = 2_000_000
"""A vocabulary is learnt from an even sample of about this many."""


class JointVocabulary:
    def __init__(self, definition: bytes) -> None:
        from sentencepiece import SentencePieceProcessor

        self._definition = definition
        self._pieces = SentencePieceProcessor(model_proto=definition)
        self.dtype = id_dtype(len(self))

    @classmethod
    def learn(cls, texts: Iterable[str], size: int) -> Self:
        """Train a BPE with byte fallback and no normalisation, so that it can write any text."""
        from sentencepiece import SentencePieceTrainer

        say(f"Learning a vocabulary of up to {size:,} tokens")
        definition, sample = io.BytesIO(), list(texts)
        try:
            SentencePieceTrainer.train(
                sentence_iterator=iter(sample),
                model_writer=definition,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                normalization_rule_name="identity",
                eos_id=END,
                unk_id=UNKNOWN,
                pad_id=PAD,
                bos_id=MASK,  # nothing needs a start token, so the mask takes its place
                bos_piece="<mask>",
                minloglevel=2,
            )
        except RuntimeError as error:
            raise LlmmtError(
                f"No vocabulary of {size:,} tokens can be learnt from this text. Check the text, "
                f"or raise --vocabulary-size. SentencePiece says: {error}"
            ) from None
        return cls(definition.getvalue())

    @staticmethod
    def files(folder: Path) -> list[Path]:
        files = [folder / "source.spm", folder / FREQUENCIES]
        if not all(map(Path.is_file, files)):
            raise LlmmtError(f"{folder} is not a vocabulary. Make one with `llmmt nmt vocabulary`.")
        return files

    @classmethod
    def open(cls, folder: Path) -> Self:
        file = cls.files(folder)[0]
        try:
            return cls(file.read_bytes())
        except RuntimeError:
            raise LlmmtError(f"{file} is not a SentencePiece model. Copy it again.") from None

    def __len__(self) -> int:
        return self._pieces.get_piece_size()

    def encode(self, texts: Sequence[str]) -> Sequences:
        return Sequences.of(self._pieces.encode(list(texts)), self.dtype)

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[Sequences]:
        return [self.encode(side) for side in zip(*pairs, strict=True)]

    def count(self, sequences: Sequences) -> Ints:
        return np.bincount(sequences.ids, minlength=len(self))

    def save(self, folder: Path, langs: Langs) -> None:
        for name in ("source.spm", "target.spm"):
            (folder / name).write_bytes(self._definition)
        write_marian_tables(folder, langs, self._pieces.id_to_piece(list(range(len(self)))))


def write_marian_tables(
    folder: Path, langs: Langs, tokens: list[str], target_tokens: list[str] | None = None
) -> None:
    """What transformers' `MarianTokenizer` reads besides source.spm and target.spm."""
    for name, table in {"vocab.json": tokens, "target_vocab.json": target_tokens}.items():
        if table:
            (folder / name).write_text(json.dumps({token: n for n, token in enumerate(table)}))
    config = {
        "tokenizer_class": "MarianTokenizer",
        "source_lang": langs.source,
        "target_lang": langs.target,
        "one_direction": True,  # even if a code is as unknown as those of OPUS-MT's families
        "separate_vocabs": target_tokens is not None,
    }
    write_json(folder / "tokenizer_config.json", config)


def write_frequencies(folder: Path, counts: Ints) -> None:
    (folder / FREQUENCIES).write_text(json.dumps(counts.tolist()))


def read_frequencies(folder: Path) -> Ints:
    return np.array(read_json(folder / FREQUENCIES))
