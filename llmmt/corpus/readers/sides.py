"""Telling columns of sentences from ids, addresses and labels, by the values that they hold."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from shlex import quote

from llmmt.corpus.identify import is_swapped
from llmmt.corpus.languages import Langs
from llmmt.corpus.readers.blocks import Block
from llmmt.corpus.readers.titles import Candidates, names_language
from llmmt.runtime.errors import LlmmtError

# 0.5, doc-17, menu.open, example.org, or a web address with any characters
_ID = re.compile(r"(?=\S*?(\d|\w[_./:]\w))[!-~]+|https?://\S+")
_LETTER = re.compile(r"[^\W\d_]")
_LABEL_REPEATS = 3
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

    @cached_property
    def is_metadata(self) -> bool:
        """Whether it holds one constant, or only numbers, ids, addresses or languages' names."""
        if len(self.values) > 1 and len(set(self.values)) == 1:
            return True
        return bool(self.values) and all(map(self._is_tag, self.values))

    @property
    def is_text(self) -> bool:
        """Whether it holds no metadata, and no labels either, which recur."""
        varies = len(set(self.values)) * _LABEL_REPEATS > len(self.values)
        return varies and not self.is_metadata

    def _is_tag(self, value: str) -> bool:
        if not _LETTER.search(value) or _ID.fullmatch(value):
            return True
        return any(names_language(value, code, self.langs) for code in self.langs)


def choose_sides(columns: Sequence[Column], found: Candidates, place: str) -> tuple[int, int]:
    """The source's and the target's column, of those whose titles fit. Doubt is refused."""
    left = [[n for n in side if not columns[n].is_metadata] or side for side in found]
    if rivals := next((side for side in left if len(side) > 1), None):
        names = ", ".join(repr(columns[index].name) for index in rivals)
        example = as_option(columns[left[0][0]].name, columns[left[1][-1]].name)
        raise LlmmtError(f"{place}: {names} could each be meant. Choose, as in {example}.")
    source, target = left[0][0], left[1][0]
    others = (column for index, column in enumerate(columns) if index not in (source, target))
    for side in columns[source], columns[target]:
        if side.values and not side.is_text and any(other.is_text for other in others):
            raise LlmmtError(
                f"{place}: {side.name!r} holds ids or labels, such as {side.values[0][:40]!r}, "
                f"rather than sentences. {columns_hint(columns)}"
            )
    return source, target


def columns_hint(columns: Sequence[Column]) -> str:
    """A sentence that asks for --columns, and suggests the two with the longest text."""
    texts = [column for column in columns if column.is_text]
    longest = sorted(texts, key=lambda column: -len("".join(column.values).encode()))[:2]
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
