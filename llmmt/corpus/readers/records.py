"""JSON and JSON Lines."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from llmmt.corpus.lines import MOST_LINE_CHARS, NOT_TEXT, read_lines
from llmmt.corpus.readers.blocks import LabelledBlock, ReadOptions, in_blocks
from llmmt.corpus.readers.keys import ANY_KEY, KeyPath, choose_keys, common_prefix
from llmmt.corpus.readers.titles import names_language
from llmmt.corpus.streams import open_text
from llmmt.runtime.errors import LlmmtError

MOST_DOCUMENT_CHARS = 50_000_000
MOST_JSON_DEPTH = 100
NOT_A_STRING = "0"
"""In a sample, it stands for a value of another type."""
_SAMPLED = 100
# Numbers stay as they were written.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def read_json(path: Path, reading: ReadOptions) -> Iterator[LabelledBlock]:
    """JSON Lines or one document, whatever the suffix: both are found under either."""
    return in_blocks(_rows(path, reading))


def sentences(values: Sequence[Any], path: Path, unit: str, number: int) -> Sequence[str]:
    """`values` if they are valid text, with the empty string for a null."""
    for value in values:
        is_text = isinstance(value, str) and len(value) <= MOST_LINE_CHARS
        if value is not None and not (
            is_text and (value.isprintable() or not NOT_TEXT.search(value))
        ):
            raise LlmmtError(
                f"{path}, {unit} {number}: {str(value)[:40]!r} is not valid text of at most "
                f"{MOST_LINE_CHARS:,} characters. Mend it, or name other --columns."
            )
    return values if all(values) else [value or "" for value in values]


def _rows(path: Path, reading: ReadOptions) -> Iterator[Sequence[str]]:
    values = _values(path, reading.encoding)
    if not (head := list(islice(values, _SAMPLED))):
        return
    paths = choose_keys(_samples([value for _, value in head], reading, path), reading, path)
    prefix = common_prefix(paths)
    while prefix and any(keys[len(prefix)].isdecimal() for keys in paths):
        prefix = prefix[:-1]  # the items of that list are fields, not records
    pick, count = _picker([keys[len(prefix) :] for keys in paths]), 0
    for line, value in chain(head, values):
        for record in _records(value, prefix, path):
            count += 1
            unit = "line" if line else "record"
            try:
                row = sentences(pick(record), path, unit, line or count)
            except (KeyError, TypeError):
                has = ", ".join(list(record)[:8]) if isinstance(record, dict) else "no keys"
                source, target = map(".".join, paths[:2])
                raise LlmmtError(
                    f"{path}, {unit} {line or count}: {source!r} and {target!r} are not both "
                    f"there (it has {has}). Mend it, or name other --columns."
                ) from None
            if count > 1 or not _is_header(row, reading):
                yield row


def _picker(fields: list[KeyPath]) -> Callable[[Any], Sequence[Any]]:
    """A function from a record to its values at `fields`."""
    if all(len(keys) == 1 for keys in fields):
        return itemgetter(*chain(*fields))
    return lambda record: [_field(record, keys) for keys in fields]


def _is_header(row: Sequence[str], reading: ReadOptions) -> bool:
    """Whether a record only names the languages, as {"source": "en", "target": "ja"} does."""
    return all(names_language(*x, reading.langs) for x in zip(row, reading.langs, strict=False))


def _field(record: Any, keys: KeyPath) -> Any:
    """The first key must be there. Below it, what is missing is null, as an absent reference is."""
    value = record[keys[0]]
    for key in keys[1:]:
        if isinstance(value, list):
            if not key.isdecimal():
                return value
            value = value[int(key)] if int(key) < len(value) else None
        elif value is not None:
            value = value.get(key) if isinstance(value, dict) else [value]
    return value


def _records(value: Any, prefix: KeyPath, path: Path, depth: int = 0) -> Iterable[Any]:
    """The objects at `prefix`. Lists on the way are gone through, as the turns of dialogues are."""
    while prefix and isinstance(value, dict):
        if prefix[0] == ANY_KEY:
            value = [inner for inner in value.values() if isinstance(inner, dict | list)]
        elif prefix[0] in value:
            value = value[prefix[0]]
        else:
            return [{}]  # which lacks the sides, and is refused for that
        prefix = prefix[1:]
    if not isinstance(value, list):
        return () if value is None else (value,)
    if depth > MOST_JSON_DEPTH:
        raise _too_deep(path)
    return chain.from_iterable(_records(item, prefix, path, depth + 1) for item in value)


def _samples(values: list[Any], reading: ReadOptions, path: Path) -> dict[KeyPath, list[str]]:
    """The first values at each path. Only where --columns says so has a path an index or a *."""
    asked = [tuple(str(column).split(".")) for column in reading.columns or ()]
    steps = {keys[:length] for keys in asked for length in range(1, len(keys) + 1)}
    samples = defaultdict(list)
    for value in values:
        for keys, leaf in _leaves(value, (), steps, path):
            samples[keys].append(leaf if isinstance(leaf, str) else NOT_A_STRING * bool(leaf))
    samples.pop((), None)
    for keys in asked:  # below an object that is empty so far, as the references of WMT25 can be
        if len(keys) > 1 and keys[:1] in samples and not any(samples[keys[:1]]):
            samples.setdefault(keys, [])
    return samples


def _leaves(
    value: Any, keys: KeyPath, steps: Collection[KeyPath], path: Path, depth: int = 0
) -> Iterator[tuple[KeyPath, Any]]:
    if depth > MOST_JSON_DEPTH:
        raise _too_deep(path)
    if isinstance(value, dict) and value:
        inner = [((*keys, key), item) for key, item in islice(value.items(), 10 * _SAMPLED)]
        if (*keys, ANY_KEY) in steps:
            inner = [((*keys, ANY_KEY), item) for _, item in inner]
    elif isinstance(value, list):
        items = value[:_SAMPLED]
        indexed = (((*keys, str(index)), item) for index, item in enumerate(items))
        inner = [step for step in indexed if keys and step[0] in steps]
        inner = inner or [(keys, item) for item in items if isinstance(item, dict | list)]
    else:
        inner = []
    if not inner:
        yield keys, value
    for inner_keys, item in inner:
        yield from _leaves(item, inner_keys, steps, path, depth + 1)


def _values(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    """Each line's number and value, or 0 and the whole document."""
    with open_text(path, encoding, "replace") as file:
        first = file.read(MOST_LINE_CHARS).lstrip("\ufeff \t\r\n").partition("\n")[0].strip()
    if first.startswith("[") or (first.startswith("{") and not first.endswith("}")):
        yield 0, _parse(_document(path, encoding), path, 1)
        return
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            yield number, _parse(line, path, number)


def _document(path: Path, encoding: str) -> str:
    try:
        with open_text(path, encoding) as file:
            text = file.read(MOST_DOCUMENT_CHARS + 1)
    except UnicodeError:
        raise LlmmtError(f"{path} is not {encoding} text. Name its real --encoding.") from None
    if len(text) > MOST_DOCUMENT_CHARS:
        raise LlmmtError(
            f"{path} is over the limit of {MOST_DOCUMENT_CHARS:,} characters for one JSON "
            "document. Save it as JSON Lines, a record a line."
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
