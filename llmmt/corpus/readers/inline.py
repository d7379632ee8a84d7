"""The text of a TMX or XLIFF segment, without its formatting codes."""

import re
from collections.abc import Iterator, Mapping

from llmmt.corpus.readers.elements import Element, tag_of

# Their content is the original document's code, not text.
_PAIRED_CODES = {"bpt", "ept", "it", "bx", "ex", "sc", "ec"}
_PLACEHOLDERS = {"ph", "x", "ut"}
_MARKUP = re.compile(r"<.*>|\{?\\[a-z].*|&#?\w+;", re.DOTALL)  # HTML and XML, RTF, entities
_HTML_BLOCK = re.compile(r"</?(p|br|div|li|[ou]l|t[dhr]|h\d)\b", re.IGNORECASE)
_HTML_STYLE = re.compile(r"</?(a|b|i|u|em|strong|span|font|su[bp])\b[^<>]*>", re.IGNORECASE)
_GAP = "\0"  # XML cannot hold it
_NEEDLESS_GAP = re.compile(r"(?<=[\s(])\0+ ?|\0+(?=[\s.,;:!?)、。])")


def segment_text(segment: Element, original_data: Mapping[str, str] = {}) -> str:
    """A placeholder such as `{name}` keeps its text. One for a break or an image leaves a space.

    `original_data` has the codes that an XLIFF 2 unit keeps apart, by their ids.
    """
    if not len(segment):
        return segment.text or ""
    text = "".join(_pieces(segment, original_data))
    return re.sub("\0+", " ", _NEEDLESS_GAP.sub("", text))


def _pieces(element: Element, original_data: Mapping[str, str]) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        tag = tag_of(child)
        if tag in _PAIRED_CODES:
            yield _GAP if _HTML_BLOCK.search(_code(child, original_data)) else ""
        elif tag in _PLACEHOLDERS:
            yield _placeholder(_code(child, original_data))
        elif tag in ("cp", "br"):  # XLIFF 2's control character, and a bare HTML break
            yield _GAP
        else:
            yield from _pieces(child, original_data)
        yield child.tail or ""


def _code(element: Element, original_data: Mapping[str, str]) -> str:
    """What the element stands for. The text of a <sub>, such as a footnote, is left out."""
    inner = "".join([element.text or "", *(child.tail or "" for child in element)])
    stated = (element.get(name) for name in ("equiv-text", "disp", "equiv"))
    return (
        inner or original_data.get(element.get("dataRef")) or next(filter(None, stated), "")
    ).strip()


def _placeholder(code: str) -> str:
    if _HTML_STYLE.fullmatch(code):
        return ""
    return _GAP if not code or _MARKUP.fullmatch(code) else code
