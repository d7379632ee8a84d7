"""The two kinds of corpus that only alignment reads: triples, and source text alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Annotated, Any

from pydantic import BeforeValidator

from llmmt.corpus.identify import SAMPLE_LINES, LanguageCheck
from llmmt.corpus.lines import read_lines, sentence_blocks
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.corpus.readers.blocks import Block
from llmmt.corpus.readers.formats import has_own_reader, is_aligned
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import split_commas

Column = int | str
_REJECTED = "rejected"


def _three_columns(value: Any) -> Any:
    names = split_commas(value)
    if not isinstance(names, list | tuple):
        return names
    numbers = [int(name) for name in names if str(name).isdecimal()]
    if len(set(names)) != 3 or len(names) != 3 or not all(names) or 0 in numbers:
        raise ValueError("give three numbers counted from 1, as in 1,2,3, or three titles")
    return numbers if len(numbers) == 3 else list(map(str, names))


ThreeColumns = Annotated[tuple[Column, Column, Column], BeforeValidator(_three_columns)]
"""The source's, the chosen and the rejected translation's."""


@dataclass(frozen=True)
class Triples(Corpus):
    """A table or records. Its pairs are the sources with their chosen translations."""

    rejected_column: Column = _REJECTED

    @classmethod
    def of(cls, corpus: Corpus, columns: tuple[Column, Column, Column]) -> "Triples":
        """Raises if `corpus` lacks the source's, the chosen or the rejected column."""
        if is_aligned(corpus.files):
            raise LlmmtError(f"{corpus}: triples must be three columns or keys of one file.")
        triples = cls(**vars(corpus) | {"columns": columns[:2], "rejected_column": columns[2]})
        next(triples.with_rejected(), None)
        return triples

    @classmethod
    def found_in(cls, corpus: Corpus) -> "Triples | None":
        """The corpus as triples, if it has a column or key named `rejected`."""
        sources, chosen = ("source", "src", corpus.langs.source), ("chosen", corpus.langs.target)
        for columns in [corpus.columns] if corpus.columns else product(sources, chosen):
            with suppress(LlmmtError):
                return cls.of(corpus, (columns[0], columns[1], _REJECTED))
        return None

    def with_rejected(self) -> Iterator[tuple[Pair, str]]:
        """Each source and its chosen translation, and the rejected one, which may be empty."""
        assert self.columns
        others = replace(self, columns=(self.columns[0], self.rejected_column)).rows()
        for number, pair in enumerate(self.rows(), 1):
            source, rejected = next(others, (None, ""))
            if source != pair.source:
                raise LlmmtError(f"{self}, triple {number}: it has no rejected translation.")
            is_header = number == 1 and rejected.casefold() == _REJECTED
            if all(pair) and not is_header:
                yield pair, rejected


class SourceText(Corpus):
    """One sentence a line, with no translations. A sentence stands on both sides of its pair."""

    @classmethod
    def found_in(cls, corpus: Corpus) -> "SourceText | None":
        """The corpus as source text, if it is one plain file that has no second column."""
        file, *others = corpus.files
        if others or corpus.columns or corpus.delimiter or has_own_reader(file):
            return None
        head = [x for x in islice(read_lines(file, corpus.encoding), SAMPLE_LINES) if x.strip()]
        if 2 * sum("\t" in line.strip() or "|||" in line for line in head) > len(head):
            return None
        with suppress(LlmmtError):
            if corpus.sample():  # a header names its columns
                return None
        return cls(**vars(corpus))

    def blocks(self) -> Iterator[Block]:
        return ((lines, lines) for lines in sentence_blocks(self.files[0], self.encoding))

    def check_direction(self) -> None:
        sources = [pair.source for pair in self.sample()]
        if not sources:
            raise LlmmtError(f"{self} has no text. Check the file.")
        if 2 * sum(map(LanguageCheck(*self.langs).is_foreign, sources)) > len(sources):
            raise LlmmtError(
                f"{self}: the text does not look like {self.langs.source}. Give --langs with the "
                "text's language first."
            )
