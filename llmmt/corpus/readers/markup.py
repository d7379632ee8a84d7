"""Marked-up corpora: TMX, and the XML and SGML of WMT and IWSLT."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from llmmt.corpus.languages import Langs, bare_code
from llmmt.corpus.lines import one_line, read_lines
from llmmt.corpus.readers.blocks import LabelledBlock, ReadOptions, in_blocks
from llmmt.corpus.readers.directions import marks_of
from llmmt.corpus.readers.elements import Element, file_elements, language_of, tag_of
from llmmt.corpus.readers.inline import segment_text
from llmmt.corpus.readers.localization import read_xliff
from llmmt.corpus.streams import version
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import progress, say

_SGML_OPENING = re.compile(r"\s*<seg\b[^>]*>", re.IGNORECASE)
Marks = list[set[str]]
"""How a file spells the source's language, and the target's."""


def read_xml(path: Path, reading: ReadOptions) -> Iterator[LabelledBlock]:
    """A translation memory, a WMT test set, or XLIFF."""
    first = next(file_elements(path, reading.encoding, "tu", "doc", "trans-unit", "unit"), None)
    if first is None:
        return iter(())
    if (tag := tag_of(first)).endswith("unit"):
        return read_xliff(path, reading)
    marks = _choose_marks(path, reading.encoding, tag, reading.langs, version(path))
    elements = file_elements(path, reading.encoding, tag)
    if tag == "tu":
        return in_blocks(_unit(unit, marks) for unit in elements)
    documents = (x for x in elements if x.get("testsuite") is None)  # those have no reference
    return in_blocks(row for x in documents for row in _document(x, marks, reading, path))


def _texts(element: Element) -> Iterator[Element]:
    """Its versions in each language. Not `hyp`, which holds a system's output."""
    return element.iterchildren("{*}tuv", "{*}src", "{*}ref")


@lru_cache
def _choose_marks(path: Path, encoding: str, tag: str, langs: Langs, _version: object) -> Marks:
    """One variant of each language for the whole file, which takes a pass through it."""
    units = file_elements(path, encoding, tag)
    with progress(f"finding the languages of {path.name}", None, "units", iterable=units) as bar:
        held = {language_of(text) for unit in bar for text in _texts(unit)}
    marks = [marks_of(code, held, langs, path) for code in langs]
    if not all(marks) or marks[0] == marks[1]:
        raise LlmmtError(
            f"{path} has no {langs} pairs, only text marked {sorted(held)}. "
            "Check --langs, or name the other language's file too."
        )
    chosen, languages = marks[0] | marks[1], set(map(bare_code, langs))
    if others := sorted(mark for mark in held - chosen if bare_code(mark) in languages):
        say(f"{path}: reading {', '.join(sorted(chosen))}, and not {', '.join(others)}")
    return marks


def _first_in_each(texts: Iterable[Element], marks: Marks) -> list[Element | None]:
    found: list[Element | None] = [None, None]
    for text in texts:
        mark = language_of(text)
        side = 0 if mark in marks[0] else 1
        if found[side] is None and mark in marks[side]:
            found[side] = text
    return found


def _unit(unit: Element, marks: Marks) -> list[str]:
    return [
        "" if text is None else " ".join(map(segment_text, text.iterchildren("{*}seg")))
        for text in _first_in_each(_texts(unit), marks)
    ]


def _document(
    document: Element, marks: Marks, reading: ReadOptions, path: Path
) -> Iterator[tuple[str, str]]:
    """With its first reference, or with the translator's that --columns src,NAME names."""
    name, texts = document.get("id") or document.get("docid"), list(_texts(document))
    if reading.columns and "src" in reading.columns:
        authors = [text.get("translator") or tag_of(text) for text in texts]
        if missing := set(map(str, reading.columns)) - set(authors):
            raise LlmmtError(
                f"{path}: document {name} has no {missing.pop()}, only {', '.join(authors)}. "
                "Name two of those in --columns."
            )
        texts = [texts[authors.index(str(column))] for column in reading.columns]
    sides = [list(x.iter("{*}seg")) for x in _first_in_each(texts, marks) if x is not None]
    if len(sides) < 2:
        raise LlmmtError(
            f"{path}: document {name} lacks a text in {' or '.join(reading.langs)}. Check --langs."
        )
    source, target = ({x.get("id"): segment_text(x) for x in side} for side in sides)
    if source.keys() != target.keys() or set(map(len, sides)) != {len(source)}:
        raise LlmmtError(
            f"{path}: the segment ids of document {name} differ between its source and its "
            "reference. Mend it there."
        )
    return ((text, target[key]) for key, text in source.items())


def xml_segments(path: Path, encoding: str) -> Iterator[str]:
    return (one_line(segment_text(segment)) for segment in file_elements(path, encoding, "seg"))


def sgml_segments(path: Path, encoding: str) -> Iterator[str]:
    """One <seg> a line, taken as it stands, as sacreBLEU does: these files are not valid XML."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if opening := _SGML_OPENING.match(line):
            text = line[opening.end() :].rstrip()
            if text[-6:].lower() != "</seg>":
                raise LlmmtError(f"{path}, line {number}: <seg> must end on its line. Mend it.")
            yield one_line(text[:-6])
