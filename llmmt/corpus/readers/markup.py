"""Marked-up corpora: TMX, and the XML and SGML of WMT and IWSLT."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from llmmt.corpus.languages import bare_code
from llmmt.corpus.lines import one_line, read_lines
from llmmt.corpus.readers.blocks import Block, ReadOptions, in_blocks
from llmmt.corpus.readers.elements import read_elements
from llmmt.corpus.streams import open_bytes, open_text
from llmmt.runtime.errors import LlmmtError

_FORMATTING_CODES = {"bpt", "ept", "it", "ph", "ut"}
_SGML_OPENING = re.compile(r"\s*<seg\b[^>]*>", re.IGNORECASE)


def _elements(path: Path, encoding: str, *tags: str) -> Iterator[Element]:
    # XML names its own encoding, so only an --encoding other than the default overrides it.
    with open_bytes(path) if encoding == "utf-8" else open_text(path, encoding) as stream:
        yield from read_elements(stream, str(path), tags)


def read_xml(path: Path, reading: ReadOptions) -> Iterator[Block]:
    """A translation memory, or a WMT test set with its first reference."""
    return in_blocks(
        row
        for element in _elements(path, reading.encoding, "tu", "doc")
        for row in (_unit if element.tag == "tu" else _document)(element, reading, path)
    )


def _in_language(elements: list[Element], code: str) -> list[Element]:
    """Those marked `code` or, failing that, a regional form of it."""
    marks = [(x.get("xml:lang") or x.get("lang") or "").lower().replace("-", "_") for x in elements]
    marked = list(zip(marks, elements, strict=True))
    exact = [element for mark, element in marked if mark == code]
    return exact or [element for mark, element in marked if bare_code(mark) == code]


def _unit(unit: Element, reading: ReadOptions, path: Path) -> Iterator[tuple[str, str]]:
    def sentence(code: str) -> str:
        variants = _in_language(unit.findall("tuv"), code)
        return "".join(map(_text, variants[0].findall("seg"))) if variants else ""

    yield sentence(reading.langs.source), sentence(reading.langs.target)


def _text(element: Element) -> str:
    inner = (("" if x.tag in _FORMATTING_CODES else _text(x)) + (x.tail or "") for x in element)
    return (element.text or "") + "".join(inner)


def _document(document: Element, reading: ReadOptions, path: Path) -> Iterator[tuple[str, str]]:
    texts = document.findall("src") + document.findall("ref")  # not `hyp`, the systems' outputs
    found = [_in_language(texts, code) for code in reading.langs]
    if not all(found):
        raise LlmmtError(
            f"{path}: document {document.get('id') or document.get('docid')} lacks a text in "
            f"{' or '.join(reading.langs)}. Check --langs, or name the other language's file too."
        )
    source, target = ({x.get("id"): _text(x) for x in side[0].iter("seg")} for side in found)
    counts = {len(list(side[0].iter("seg"))) for side in found}
    if source.keys() != target.keys() or counts != {len(source)}:
        raise LlmmtError(
            f"{path}: the segment ids of document {document.get('id')} do not pair off between "
            "its source and its reference. Mend it there."
        )
    return ((text, target[key]) for key, text in source.items())


def xml_segments(path: Path, encoding: str) -> Iterator[str]:
    return (one_line(_text(segment)) for segment in _elements(path, encoding, "seg"))


def sgml_segments(path: Path, encoding: str) -> Iterator[str]:
    """One <seg> a line, taken as it stands, as sacreBLEU does: these files are not valid XML."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if opening := _SGML_OPENING.match(line):
            text = line[opening.end() :].rstrip()
            if text[-6:].lower() != "</seg>":
                raise LlmmtError(f"{path}, line {number}: <seg> must end on its line. Mend it.")
            yield one_line(text[:-6])
