"""Telling columns of sentences from ids, addresses and labels, by the values that they hold."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from shlex import quote
from statistics import StatisticsError, correlation

from llmmt.corpus.identify import is_swapped
from llmmt.corpus.languages import Langs
from llmmt.corpus.readers.blocks import Block
from llmmt.corpus.readers.titles import Candidates, names_language
from llmmt.runtime.errors import LlmmtError

# 0.5, doc-17, menu.open, example.org, or a web address with any characters
_ID = re.compile(r"(?=\S*?(\d|\w[_./:]\w))[!-~]+|https?://\S+")
_LETTER = re.compile(r"[^\W\d_]")
_SENTENCE_END = re.compile(r"[.!?。！？؟।]\W?$")
_LABEL_REPEATS = 3
_MOST_LABEL_BYTES = 60
_FEWEST_TO_CORRELATE = 10
_FEW = 3


@dataclass(frozen=True)
class Column:
    """A column or a key, with its first values."""

    name: str
    """As --columns would name it."""
    sample: Sequence[str]
    langs: Langs

    @cached_property
    def values(self) -> list[str]:
        return list(filter(None, map(str.strip, self.sample)))

    @property
    def title(self) -> str:
        """Its name, without the keys above it."""
        return self.name.rpartition(".")[2].casefold()

    @property
    def size(self) -> int:
        return len("".join(self.values).encode())

    @cached_property
    def is_metadata(self) -> bool:
        """Whether it holds one constant, or only numbers, ids, addresses or languages' names."""
        return self.holds_ids or (len(self.values) > 1 and len(set(self.values)) == 1)

    @cached_property
    def holds_ids(self) -> bool:
        return bool(self.values) and all(map(self._is_tag, self.values))

    @property
    def holds_labels(self) -> bool:
        """Whether a few short values recur. Sentences may recur too, once for each translation."""
        distinct = set(self.values)
        recurs = len(self.values) >= len(distinct) * _LABEL_REPEATS
        short = [x for x in distinct if len(x.encode()) <= _MOST_LABEL_BYTES]
        labels = [x for x in short if not _SENTENCE_END.search(x)]
        return recurs and len(labels) > len(distinct) / 2

    @property
    def is_text(self) -> bool:
        return bool(self.values) and not (self.is_metadata or self.holds_labels)

    def _is_tag(self, value: str) -> bool:
        if not _LETTER.search(value) or _ID.fullmatch(value):
            return True
        return any(names_language(value, code, self.langs) for code in self.langs)


def choose_sides(columns: Sequence[Column], found: Candidates, place: str) -> tuple[int, int]:
    """The source's and the target's column, of those whose titles fit. Doubt is refused."""
    left = [[n for n in side if not columns[n].is_metadata] or side for side in found]
    if rivals := next((side for side in left if len(side) > 1), None):
        names = ", ".join(repr(columns[index].name) for index in rivals)
        choices = [(columns[s], columns[t]) for s in left[0] for t in left[1] if s != t]
        longest = max(choices, key=lambda choice: choice[0].size + choice[1].size)
        example = as_option(longest[0].name, longest[1].name)
        raise LlmmtError(f"{place}: {names} could each be meant. Choose, as in {example}.")
    sides = left[0][0], left[1][0]
    source, target = (columns[index] for index in sides)
    others = [x for index, x in enumerate(columns) if index not in sides and x.is_text]
    for side, partner, code in zip((source, target), (target, source), source.langs, strict=True):
        if names_language(side.title, code, side.langs):  # sorted text may begin with anything
            is_wrong = side.holds_ids and not partner.holds_ids
        else:
            is_wrong = side.holds_ids or side.holds_labels or _is_provenance(side, partner, others)
        if is_wrong and others:
            raise LlmmtError(
                f"{place}: {side.name!r} holds ids or labels, such as {side.values[0][:40]!r}, "
                f"rather than sentences. {columns_hint([x for x in columns if x is not side])}"
            )
    return sides


def _is_provenance(side: Column, partner: Column, others: Sequence[Column]) -> bool:
    """Whether `source` says where the text came from, as it may in `body, translation, source`.

    Then another column's lengths follow the translation's, and its own do not.
    """
    if (side.title, partner.title) != ("source", "translation"):
        return False
    if len(set(partner.values)) < _FEWEST_TO_CORRELATE or not side.values:
        return False
    best = max((_length_correlation(other, partner) for other in others), default=0)
    return best > 0.7 and _length_correlation(side, partner) < 0.4


def _length_correlation(first: Column, second: Column) -> float:
    try:
        return correlation(list(map(len, first.sample)), list(map(len, second.sample)))
    except StatisticsError:  # a constant length, or samples of different sizes
        return 0


def columns_hint(columns: Sequence[Column]) -> str:
    """A sentence that asks for --columns, and suggests the two with the longest text."""
    texts = [column for column in columns if column.is_text]
    longest = sorted(texts, key=lambda column: -column.size)[:2]
    request = "Say which hold the source and the target"
    if len(longest) < 2:
        return f"{request}, with --columns."
    source, target = (column for column in texts if column in longest)
    if is_swapped(source.langs, source.values, target.values):
        source, target = target, source
    return f"{request}, as in {as_option(source.name, target.name)}."


def as_option(source: str, target: str) -> str:
    return f"--columns {quote(f'{source},{target}')}"


def refusing_non_text(blocks: Iterator[Block], name: str) -> Iterator[Block]:
    """Pass `blocks` on, and at their end refuse a side that was constant or held no sentence.

    A sorted corpus may begin with any number of such lines, so no sample can settle this.
    """
    seen: list[set[str]] = [set(), set()]  # a few values of each side
    has_sentence = [False, False]
    for number, block in enumerate(blocks):
        yield block
        pairs = list(filter(all, zip(*block, strict=True)))
        if number == 0 and len(pairs) > _FEW:
            del pairs[0]  # it may be a header that names no language
        for side, values in enumerate(zip(*pairs, strict=True)):
            seen[side] = set(islice(seen[side].union(values), _FEW))
            has_sentence[side] = has_sentence[side] or not all(map(_ID.fullmatch, values))
        if all(has_sentence) and min(map(len, seen)) > 1:
            yield from blocks
            return
    for side, role in enumerate(["source", "target"]):
        if seen[side] and not has_sentence[side]:
            fault = f"only numbers, ids or addresses, such as {min(seen[side])[:40]!r}"
        elif len(seen[side]) == 1 and len(seen[1 - side]) == _FEW:
            fault = f"{min(seen[side])[:40]!r} on every line"
        else:
            continue
        raise LlmmtError(f"{name}: the {role} side holds {fault}. Name the --columns of text.")
