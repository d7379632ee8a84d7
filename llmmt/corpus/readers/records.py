"""Corpora of keyed records: JSON and JSON Lines, and the keys of any record."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llmmt.corpus.lines import MOST_LINE_CHARS, NOT_TEXT, read_lines
from llmmt.corpus.readers.blocks import Block, ReadOptions, in_blocks
from llmmt.corpus.readers.columns import named_columns
from llmmt.corpus.streams import open_text
from llmmt.runtime.errors import LlmmtError

MOST_JSON_CHARS = 50_000_000
MOST_JSON_DEPTH = 100
# Numbers stay as they were written.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


class Keys:
    """Finds the two sentences of a record, at its top or in an object such as `translation`."""

    def __init__(self, path: Path, reading: ReadOptions) -> None:
        self._path, self._reading = path, reading
        self._known: tuple[tuple[str, ...], tuple[int, int] | None] = ((), None)

    def find(self, record: dict[str, Any]) -> tuple[Any, Any] | None:
        for inner in record.values():
            if isinstance(inner, dict) and (sides := self._pick(inner)):
                return sides
        return self._pick(record)

    def _pick(self, record: dict[str, Any]) -> tuple[Any, Any] | None:
        if (keys := tuple(record)) != self._known[0]:
            self._known = keys, named_columns(keys, self._reading, str(self._path))
        places = self._known[1]
        return (record[keys[places[0]]], record[keys[places[1]]]) if places else None

    def require(self, record: Any, unit: str, number: int) -> tuple[Any, Any]:
        sides = self.find(record) if isinstance(record, dict) else None
        if sides is None:
            source, target = self._reading.columns or self._reading.langs
            found = ", ".join(list(record)[:8]) if isinstance(record, dict) else "no keys"
            raise LlmmtError(
                f"{self._path}, {unit} {number}: {source!r} and {target!r} are not both there "
                f"(it has {found}). Mend it, or name the keys, as in --columns input,output."
            )
        return sides

    def sentences(self, sides: tuple[Any, ...], unit: str, number: int) -> tuple[str, str]:
        for side in sides:
            if side is not None and not _is_sentence(side):
                raise LlmmtError(
                    f"{self._path}, {unit} {number}: {str(side)[:40]!r} is not valid text of at "
                    f"most {MOST_LINE_CHARS:,} characters. Mend it, or name other --columns."
                )
        return sides[0] or "", sides[1] or ""


def _is_sentence(value: Any) -> bool:
    is_text = isinstance(value, str) and len(value) <= MOST_LINE_CHARS
    return is_text and (value.isprintable() or not NOT_TEXT.search(value))


def read_json(path: Path, reading: ReadOptions) -> Iterator[Block]:
    """JSON Lines or one document, whatever the suffix: both are found under either."""
    keys = Keys(path, reading)
    return in_blocks(
        keys.sentences(keys.require(record, unit, number), unit, number)
        for unit, number, record in _json_records(path, reading.encoding, keys)
    )


def _json_records(path: Path, encoding: str, keys: Keys) -> Iterator[tuple[str, int, Any]]:
    with open_text(path, encoding, "replace") as file:
        first = file.read(MOST_LINE_CHARS).lstrip("\ufeff \t\r\n").partition("\n")[0].strip()
    if first.startswith("[") or (first.startswith("{") and not first.endswith("}")):
        records = _records(_parse(_document(path, encoding), path, 1), keys, path)
        yield from (("record", number, record) for number, record in enumerate(records, 1))
        return
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            for record in _records(_parse(line, path, number), keys, path):
                yield "line", number, record


def _document(path: Path, encoding: str) -> str:
    try:
        with open_text(path, encoding) as file:
            text = file.read(MOST_JSON_CHARS + 1)
    except UnicodeError:
        raise LlmmtError(f"{path} is not {encoding} text. Name its real --encoding.") from None
    if len(text) > MOST_JSON_CHARS:
        raise LlmmtError(
            f"{path} is over the limit of {MOST_JSON_CHARS:,} characters for one JSON document. "
            "Save it as JSON Lines, a record a line."
        )
    return text.removeprefix("\ufeff")


def _parse(text: str, path: Path, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise LlmmtError(
            f"{path}, line {line + error.lineno - 1}: this is not JSON ({error.msg}, at column "
            f"{error.colno}). Mend it there."
        ) from None
    except RecursionError:
        raise _too_deep(path) from None


def _too_deep(path: Path) -> LlmmtError:
    return LlmmtError(f"{path} is nested beyond the limit of {MOST_JSON_DEPTH} levels. Flatten it.")


def _records(value: Any, keys: Keys, path: Path, depth: int = 0) -> Iterator[Any]:
    """Records may lie in lists at any depth, as the turns of a list of dialogues do."""
    if depth > MOST_JSON_DEPTH:
        raise _too_deep(path)
    inner = value
    if isinstance(value, dict) and not keys.find(value):
        lists = [x for x in value.values() if isinstance(x, list)]
        inner = [x for x in lists if x and isinstance(x[0], dict)] or value
    if isinstance(inner, list):
        for item in inner:
            yield from _records(item, keys, path, depth + 1)
    else:
        yield value
