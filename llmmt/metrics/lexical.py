"""BLEU and chrF: sacrebleu's tokenizers, definitions and signatures, computed on arrays."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np

from llmmt.corpus.identify import SAMPLE_LINES
from llmmt.corpus.languages import bare_code, own_script
from llmmt.metrics.base import Measured
from llmmt.metrics.ngrams import Floats, ReferenceNgrams, characters, mutual_matches, words
from llmmt.runtime.errors import LlmmtError

BleuTokenizer = Literal["13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"]
_TOKENIZERS: dict[BleuTokenizer, str] = {
    "ja-mecab": "ja jp jpn",
    "zh": "zh zho cmn yue",
    "ko-mecab": "ko kor",
    "char": "th tha lo lao km khm my mya bo bod",  # written without spaces between words
}
_WORD_ORDERS, _CHARACTER_ORDERS, _BETA = 4, 6, 2


def bleu_tokenizer(language: str) -> BleuTokenizer:
    code = bare_code(language)
    return next((name for name, codes in _TOKENIZERS.items() if code in codes.split()), "13a")


def require_spaces(language: str, references: Sequence[str]) -> None:
    """A mistaken language would give Japanese or Chinese a BLEU over whole clauses."""
    text, unspaced = "".join(references[:SAMPLE_LINES]), own_script("ja")
    assert unspaced
    if bleu_tokenizer(language) == "13a" and 2 * len(unspaced.findall(text)) > len(text):
        raise LlmmtError(
            f"The reference looks like Japanese or Chinese, not {language}. Check the languages, "
            "or name BLEU's --tokenizer."
        )


class Bleu:
    """Statistics: the two lengths, then matches and totals for each order."""

    is_mean = False

    def __init__(self, tokenizer: BleuTokenizer) -> None:
        from sacrebleu import BLEU

        try:
            definition = BLEU(tokenize=tokenizer, references=[["."]])
        except RuntimeError as error:  # the message names the package to install
            raise LlmmtError(" ".join(str(error).split())) from None
        self._tokenize = definition.tokenizer
        self.signature = f"BLEU|{definition.get_signature()}"

    def measure(
        self, sources: Sequence[str], references: Sequence[str], systems: Sequence[Sequence[str]]
    ) -> list[Measured]:
        sentences = self._split(references)
        numbers = {word: n for n, word in enumerate(set(chain.from_iterable(sentences)))}
        known = ReferenceNgrams(words(sentences, numbers), _WORD_ORDERS)
        measured = []
        for texts in systems:
            output = words(self._split(texts), numbers)
            lengths = output.lengths, known.references.lengths
            rows = np.column_stack([*lengths, known.matches(output), output.totals(_WORD_ORDERS)])
            measured.append(Measured(rows, self.score(rows, effective_order=True)))
        return measured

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

    def _split(self, texts: Sequence[str]) -> list[list[str]]:
        return [self._tokenize(text.rstrip()).split() for text in texts]


class Chrf:
    """Statistics: the hypothesis's n-grams, the reference's, and the matches, for each order."""

    is_mean = False

    @property
    def signature(self) -> str:
        from sacrebleu import CHRF

        return f"chrF{_BETA}|{CHRF(references=[['.']]).get_signature()}"

    def measure(
        self, sources: Sequence[str], references: Sequence[str], systems: Sequence[Sequence[str]]
    ) -> list[Measured]:
        known = ReferenceNgrams(characters(references), _CHARACTER_ORDERS)
        wanted = known.references.totals(_CHARACTER_ORDERS)
        measured = []
        for output in map(characters, systems):
            # sacrebleu does not count an order that the reference is too short to have.
            offered = output.totals(_CHARACTER_ORDERS) * (wanted > 0)
            rows = np.column_stack([offered, wanted, known.matches(output)])
            measured.append(Measured(rows, self.score(rows)))
        return measured

    def score(self, sums: Floats) -> Floats:
        return _f_score(*np.split(sums, 3, axis=1))


def mutual_chrf(texts: Sequence[str]) -> Floats:
    """Sentence chrF of each text (a row) with each text as the reference (a column)."""
    symbols = characters(texts)
    totals = symbols.totals(_CHARACTER_ORDERS).astype(np.float64)
    return _f_score(totals[:, None], totals[None, :], mutual_matches(symbols, _CHARACTER_ORDERS))


def _f_score(offered: Floats, wanted: Floats, matches: Floats) -> Floats:
    orders = np.maximum(((offered > 0) & (wanted > 0)).sum(axis=-1), 1)
    precision = (matches / np.maximum(offered, 1)).sum(axis=-1) / orders
    recall = (matches / np.maximum(wanted, 1)).sum(axis=-1) / orders
    weighted = _BETA**2 * precision + recall
    return 100 * (1 + _BETA**2) * precision * recall / np.where(weighted > 0, weighted, 1)
