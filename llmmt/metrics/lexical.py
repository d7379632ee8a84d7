"""BLEU, chrF, chrF++ and TER, with sacrebleu's tokenizers, values and signatures.

The n-grams are counted with NumPy, which is faster. TER's edits are counted by sacrebleu.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from string import punctuation
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from llmmt.corpus.identify import SAMPLE_LINES
from llmmt.corpus.languages import bare_code
from llmmt.corpus.scripts import own_script
from llmmt.metrics.base import Lines, Measured
from llmmt.metrics.ngrams import (
    Floats,
    Integers,
    ReferenceNgrams,
    Symbols,
    characters,
    mutual_matches,
    words,
)
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import progress

BleuTokenizer = Literal["13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"]
_TOKENIZERS: dict[BleuTokenizer, str] = {
    "ja-mecab": "ja",
    "zh": "zh yue wuu lzh",
    "ko-mecab": "ko",
    "char": "th lo km my bo dz shn",  # written without spaces between words
}
_BLEU_ORDERS, _CHARACTER_ORDERS, _BETA = 4, 6, 2
_BLOCK_CHARACTERS = 1 << 17  # counting takes about 200 bytes a character


def bleu_tokenizer(language: str) -> BleuTokenizer:
    code = bare_code(language)
    return next((name for name, codes in _TOKENIZERS.items() if code in codes.split()), "13a")


def require_spaces(language: str, references: Lines) -> None:
    """Refuse Japanese or Chinese under another language, whose words would be whole clauses."""
    text, unspaced = "".join(references[:SAMPLE_LINES]), own_script("ja")
    assert unspaced
    if bleu_tokenizer(language) == "13a" and 2 * len(unspaced.findall(text)) > len(text):
        raise LlmmtError(
            f"The reference looks like Japanese or Chinese, not {language}. Check the languages, "
            "or name BLEU's --tokenizer."
        )


class _Lexical(ABC):
    """Measures a test set a block of segments at a time, which keeps memory flat."""

    is_mean = False
    signature: str

    def measure(
        self, sources: Lines | None, references: Sequence[Lines], systems: Sequence[Lines]
    ) -> list[Measured]:
        blocks = []
        with progress(self.signature.partition("|")[0], len(references[0]), "segments") as bar:
            for part in _blocks([*references, *systems]):
                texts = [lines[part] for lines in references], [lines[part] for lines in systems]
                blocks.append(self._statistics(*texts))
                bar.update(part.stop - part.start)
        tables = map(np.vstack, zip(*blocks, strict=True))
        return [Measured(rows, self._segment_scores(rows)) for rows in tables]

    def sentence_scores(self, outputs: Lines, references: Lines) -> Floats:
        """Each output's score against its own reference, with no progress bar."""
        parts = _blocks([references, outputs])
        rows = [self._statistics([references[part]], [outputs[part]])[0] for part in parts]
        return self._segment_scores(np.vstack(rows))

    @abstractmethod
    def score(self, sums: Floats) -> Floats: ...

    @abstractmethod
    def _statistics(self, references: Sequence[Lines], systems: Sequence[Lines]) -> list[Floats]:
        """A table for each system, with a row for each segment."""

    def _segment_scores(self, rows: Floats) -> Floats:
        return self.score(rows)


def _blocks(texts: Sequence[Lines]) -> Iterator[slice]:
    longest = np.max([np.fromiter(map(len, lines), np.int64) for lines in texts], axis=0)
    edges = np.flatnonzero(np.diff(longest.cumsum() // _BLOCK_CHARACTERS)) + 1
    return (slice(*ends) for ends in pairwise([0, *edges.tolist(), len(longest)]))


class Bleu(_Lexical):
    """Statistics: the two lengths, then matches and totals for each order."""

    def __init__(self, tokenizer: BleuTokenizer, reference_count: int = 1) -> None:
        from sacrebleu import BLEU

        try:
            definition = BLEU(tokenize=tokenizer, references=[["."]] * reference_count)
        except RuntimeError as error:  # the message names the package to install
            raise LlmmtError(" ".join(str(error).split())) from None
        self._tokenize = definition.tokenizer
        self.signature = f"BLEU|{definition.get_signature()}"

    def score(self, sums: Floats, effective_order: bool = False) -> Floats:
        """With `effective_order`, as for one sentence, orders longer than the text are left out."""
        length, reference_length = sums[:, 0], sums[:, 1]
        matches, totals = np.split(sums[:, 2:], 2, axis=1)
        present = totals > 0
        smoothed = np.where(matches > 0, matches, 0.5 ** (matches == 0).cumsum(axis=1))
        logs = np.log(smoothed / np.maximum(totals, 1)) * present
        precision = np.exp(logs.sum(axis=1) / np.maximum(present.sum(axis=1), 1))
        brevity = np.exp(np.minimum(1 - reference_length / np.maximum(length, 1), 0))
        counted = matches.any(axis=1) & (present.all(axis=1) | effective_order)
        return 100 * brevity * precision * counted

    def _segment_scores(self, rows: Floats) -> Floats:
        return self.score(rows, effective_order=True)

    def _statistics(self, references: Sequence[Lines], systems: Sequence[Lines]) -> list[Floats]:
        texts = words(*map(self._split, [*references, *systems]))
        wanted, outputs = texts[: len(references)], texts[len(references) :]
        known = ReferenceNgrams(wanted, _BLEU_ORDERS)
        # The brevity penalty takes the closest length, and the shorter of two that are as close.
        lengths, tables = np.sort([reference.lengths for reference in wanted], axis=0), []
        for output in outputs:
            closest = _pick(lengths, np.abs(lengths - output.lengths).argmin(axis=0))
            counts = known.matches(output), output.totals(_BLEU_ORDERS)
            tables.append(np.column_stack([output.lengths, closest, *counts]))
        return tables

    def _split(self, texts: Lines) -> list[list[str]]:
        return [self._tokenize(text.rstrip()).split() for text in texts]


class Chrf(_Lexical):
    """Statistics: the hypothesis's n-grams, the reference's, and the matches, for each order.

    chrF++ has 2 `word_orders`. Each segment counts against the reference that it matches best.
    """

    def __init__(self, word_orders: int = 0, reference_count: int = 1) -> None:
        from sacrebleu import CHRF

        definition = CHRF(word_order=word_orders, references=[["."]] * reference_count)
        self._word_orders = word_orders
        self.signature = f"chrF{_BETA}{'+' * word_orders}|{definition.get_signature()}"

    def score(self, sums: Floats) -> Floats:
        return _f_score(*np.split(sums, 3, axis=-1))

    def _statistics(self, references: Sequence[Lines], systems: Sequence[Lines]) -> list[Floats]:
        texts = [*references, *systems]
        counts = _overlaps(list(map(characters, texts)), len(references), _CHARACTER_ORDERS)
        if self._word_orders:
            split = words(*(list(map(_chrf_words, lines)) for lines in texts))
            more = _overlaps(split, len(references), self._word_orders)
            counts = np.concatenate([counts, more], axis=-1)
        by_system = counts.reshape(*counts.shape[:3], -1)
        return [_pick(rows, self.score(rows).argmax(axis=0)) for rows in by_system]


def _overlaps(texts: Sequence[Symbols], reference_count: int, orders: int) -> Floats:
    """chrF's counts: systems by references by segments by the three statistics by orders."""
    references, outputs = texts[:reference_count], texts[reference_count:]
    counts = np.empty((len(outputs), len(references), len(texts[0].lengths), 3, orders))
    for column, reference in enumerate(references):
        known, wanted = ReferenceNgrams([reference], orders), reference.totals(orders)
        for row, output in enumerate(outputs):
            # sacrebleu does not count an order that the reference is too short to have.
            offered = output.totals(orders) * (wanted > 0)
            counts[row, column] = np.stack([offered, wanted, known.matches(output)], axis=1)
    return counts


def _chrf_words(text: str) -> list[str]:
    """chrF++ splits one punctuation mark off each word: from its end, or else from its start."""
    found = []
    for word in text.split():
        cut = -1 if word[-1] in punctuation else int(word[0] in punctuation)
        found += [word[:cut], word[cut:]] if cut and len(word) > 1 else [word]
    return found


def _pick(by_reference: NDArray[Any], chosen: Integers) -> NDArray[Any]:
    """For each segment, the entry of its `chosen` reference."""
    return by_reference[chosen, np.arange(len(chosen))]


class Ter(_Lexical):
    """Statistics: the fewest edits that give any reference, and the references' mean length."""

    def __init__(self, language: str, reference_count: int = 1) -> None:
        from sacrebleu import TER

        # By default TER splits only at spaces, so a whole unspaced sentence would be one word.
        tokenizer = bleu_tokenizer(language)
        is_asian, self._by_character = tokenizer in ("ja-mecab", "zh"), tokenizer == "char"
        references = [["."]] * reference_count
        self._ter = TER(normalized=is_asian, asian_support=is_asian, references=references)
        self.signature = f"TER|{self._ter.get_signature()}{'|split:char' * self._by_character}"

    def score(self, sums: Floats) -> Floats:
        edits, length = sums.T
        return 100 * np.where(length > 0, edits / np.where(length > 0, length, 1), edits > 0)

    def _statistics(self, references: Sequence[Lines], systems: Sequence[Lines]) -> list[Floats]:
        return [
            np.array([self._edits(row) for row in zip(lines, *references, strict=True)])
            for lines in systems
        ]

    def _edits(self, row: Sequence[str]) -> tuple[float, float]:
        output, *references = map(" ".join, row) if self._by_character else row
        found = self._ter.sentence_score(output, references)
        return found.num_edits, found.ref_length


def mutual_chrf(texts: Sequence[str]) -> Floats:
    """Sentence chrF of each text (a row) with each text as the reference (a column)."""
    symbols = characters(texts)
    totals = symbols.totals(_CHARACTER_ORDERS).astype(np.float64)
    return _f_score(totals[:, None], totals[None, :], mutual_matches(symbols, _CHARACTER_ORDERS))


def _f_score(offered: Floats, wanted: Floats, matches: Floats) -> Floats:
    """In sacrebleu's order of operations, so that near ties pick the same reference."""
    orders = np.maximum(((offered > 0) & (wanted > 0)).sum(axis=-1), 1)
    precision = sum(np.moveaxis(matches / np.maximum(offered, 1), -1, 0)) / orders
    recall = sum(np.moveaxis(matches / np.maximum(wanted, 1), -1, 0)) / orders
    weighted = _BETA**2 * precision + recall
    return 100 * ((1 + _BETA**2) * precision * recall / np.where(weighted > 0, weighted, 1))
