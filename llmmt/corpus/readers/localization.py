"""Localization files: XLIFF 1.2 and 2, and gettext's PO."""

import gettext
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llmmt.corpus.lines import read_lines
from llmmt.corpus.readers.blocks import LabelledBlock, ReadOptions, in_blocks
from llmmt.corpus.readers.elements import Element, file_elements, tag_of
from llmmt.corpus.readers.inline import segment_text
from llmmt.corpus.readers.records import MOST_DOCUMENT_CHARS
from llmmt.runtime.errors import LlmmtError

# A target in one of these states is a copy of the source, or an unchecked suggestion.
_UNTRANSLATED = {"new", "needs-translation", "initial"}


def read_xliff(path: Path, reading: ReadOptions) -> Iterator[LabelledBlock]:
    return in_blocks(
        (*pair, *_languages(unit))
        for unit in file_elements(path, reading.encoding, "trans-unit", "unit")
        if _inherited(unit, "translate") != "no"
        for pair in (_xliff2_pairs if tag_of(unit) == "unit" else _xliff1_pairs)(unit)
    )


def _inherited(element: Element, *attributes: str) -> str:
    values = (x.get(name) for x in (element, *element.iterancestors()) for name in attributes)
    return next(filter(None, values), "")


def _languages(unit: Element) -> tuple[str, str]:
    source = _inherited(unit, "source-language", "srcLang")
    return source, _inherited(unit, "target-language", "trgLang")


def _text(element: Element, original_data: dict[str, str] | None = None) -> str:
    return "" if element is None else segment_text(element, original_data or {})


def _xliff1_pairs(unit: Element) -> Iterator[tuple[str, str]]:
    """A unit that is split into marked segments gives a pair for each."""
    target = unit.find("{*}target")
    if target is not None and target.get("state") in _UNTRANSLATED:
        target = None
    marks = ".//{*}mrk[@mtype='seg']"
    sources = unit.findall("{*}seg-source/" + marks)
    targets = {} if target is None else {mark.get("mid"): mark for mark in target.iterfind(marks)}
    if sources and targets:
        yield from ((_text(mark), _text(targets.get(mark.get("mid")))) for mark in sources)
    else:
        yield _text(unit.find("{*}source")), _text(target)


def _xliff2_pairs(unit: Element) -> Iterator[tuple[str, str]]:
    codes = {data.get("id"): data.text for data in unit.iterfind("{*}originalData/{*}data")}
    for segment in unit.iterfind("{*}segment"):
        target = None if segment.get("state") in _UNTRANSLATED else segment.find("{*}target")
        yield _text(segment.find("{*}source"), codes), _text(target, codes)


def read_po(path: Path, reading: ReadOptions) -> Iterator[LabelledBlock]:
    """Fuzzy entries count as untranslated, and obsolete ones are left out."""
    from babel.messages import pofile

    lines = list(_po_lines(path, reading.encoding))
    try:
        catalog = pofile.read_po(lines, ignore_obsolete=True, abort_invalid=True)
        # Babel would keep the first of each, and the last header's language.
        if sum(line.startswith("msgid ") for line in lines) > len(catalog) + 1:
            raise LlmmtError(f"{path} has a msgid twice. Join catalogues with gettext's msgcat.")
        yield from in_blocks(_po_rows(catalog))
    except pofile.PoFileError as error:
        reason = str(error).rpartition(" on ")[0]
        raise LlmmtError(f"{path}, line {error.lineno + 1}: {reason}. Mend it there.") from None
    except (ValueError, ArithmeticError, LookupError) as error:
        raise LlmmtError(f"{path} is not a valid PO file ({error}). Mend its header.") from None


def _po_lines(path: Path, encoding: str) -> Iterator[str]:
    """Babel has no limit on size, and would cut the ends off a string that lacks its quotes."""
    size = 0
    for number, line in enumerate(map(str.strip, read_lines(path, encoding)), 1):
        if line and line[0] != "#" and (line[-1] != '"' or line.count('"') < 2):
            raise LlmmtError(f"{path}, line {number}: this is no comment or quoted text. Mend it.")
        if (size := size + len(line)) > MOST_DOCUMENT_CHARS:
            raise LlmmtError(
                f"{path} is over the limit of {MOST_DOCUMENT_CHARS:,} characters. Split it."
            )
        yield '""' if "nplurals=INTEGER" in line else line  # a template's, left unfilled


def _po_rows(catalog: Any) -> Iterator[tuple[str, str, str, str]]:
    language = catalog.locale_identifier or ""
    form = gettext.c2py(catalog.plural_expr)
    for message in catalog:
        if message.pluralizable:  # the forms for one and for many, which may be the same form
            forms = {form(1): message.id[0], form(5): message.id[1]}
            pairs = [(source, message.string[index]) for index, source in forms.items()]
        else:
            pairs = [(message.id, message.string)] if message.id else []
        for source, target in pairs:
            yield source, "" if message.fuzzy else target, "", language
