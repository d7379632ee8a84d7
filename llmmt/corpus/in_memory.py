"""Lists and `datasets.Dataset`s from Python callers, saved as files in the cache.

A file is named by the hash of its contents. So the same data gives the same path in every run and
on every rank, and stages need to know only files.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import uuid4

import xxhash

from llmmt.runtime.files import cache_folder
from llmmt.runtime.iteration import batched

_CACHE = "from-python"
_FILE_NAME = re.compile(r".*\.[A-Za-z]\w*|\S*/\S*", re.ASCII)
_BARE_NAME = re.compile(r"[\w.~+-]*\w", re.ASCII)
# A value that JSON cannot hold, such as a date or audio, is no sentence.
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=lambda _: None)


def is_from_python(path: Path) -> bool:
    return path.parent.parent.name == _CACHE


def shown_name(path: Path) -> str:
    """The path as messages and tables show it. A list goes by its name alone."""
    return path.name if is_from_python(path) else str(path)


def is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def are_file_names(items: Sequence[Any]) -> bool:
    """Whether these are paths rather than sentences. A misspelt path must not pass for text."""
    if any(isinstance(item, os.PathLike) for item in items):
        return True
    if not items or not all(isinstance(item, str) for item in items):
        return False
    # Path.is_file raises on a sentence that is too long for a file name.
    return any(map(os.path.isfile, items[:2])) or all(map(_FILE_NAME.fullmatch, items))


def as_corpus_files(value: Any) -> Any:
    """Paths as a list. Pairs, dicts or a data set are saved, and give the list of that file."""
    if isinstance(value, str | os.PathLike):
        return [value]
    if _is_instance(value, "datasets", "DatasetDict"):
        raise ValueError(f"choose one of the data set's splits: {', '.join(value)}")
    if _is_instance(value, "datasets", "Dataset"):
        tables = value.with_format("arrow").iter(1000)  # which decodes no audio or images
        value = chain.from_iterable(table.to_pylist() for table in tables)
    elif _is_instance(value, "pandas", "DataFrame"):
        value = value.to_dict("records")
    if not is_collection(value):
        return value
    rest = iter(value)
    if not (head := next(batched(rest, 100), [])):
        raise ValueError("it is empty. Give a file or some pairs")
    if isinstance(head[0], str | os.PathLike):
        return [*head, *rest]
    if all(isinstance(row, list | tuple) for row in head) and are_file_names([*chain(*head)]):
        raise ValueError("give one file or two aligned files. `llmmt data gather` joins corpora")
    return [_save(map(_ENCODER.encode, _records(chain(head, rest))), "pairs.jsonl")]


def as_text_file(value: Any, name: str = "list") -> Any:
    """A path as it is, and sentences as the file that they are saved in, one a line."""
    return _save(_lines(value), name) if is_collection(value) else value


def as_text_files(value: Any) -> Any:
    """A list of paths, from one text or several. The keys of a mapping name its texts."""
    if isinstance(value, Mapping):
        return [as_text_file(text, _file_name(name)) for name, text in value.items()]
    if not is_collection(value):
        return [value]
    items = list(value)
    is_bare = all(_BARE_NAME.fullmatch(str(item)) for item in items)
    if not (is_bare or any(map(is_collection, items)) or are_file_names(items)):
        return [as_text_file(items)]
    return [as_text_file(text, f"list {number}") for number, text in enumerate(items, 1)]


def _is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without the slow import: a caller who has such an object has made it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _file_name(name: Any) -> str:
    return re.sub(r"/|^\.", "_", str(name))


def _records(rows: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for index, row in enumerate(rows):
        if isinstance(row, Mapping):
            yield dict(row)
        elif is_collection(row) and len(sides := tuple(row)) == 2:
            yield {"source": sides[0], "target": sides[1]}
        else:
            raise ValueError(f"item {index} is {row!r:.60}, not a (source, target) pair or a dict")


def _lines(sentences: Iterable[Any]) -> Iterator[str]:
    for index, sentence in enumerate(sentences):
        if not isinstance(sentence, str):
            raise ValueError(f"item {index} is {sentence!r:.60}, not a string")
        yield sentence.removesuffix("\n").replace("\r", " ").replace("\n", " ")


def _save(lines: Iterable[str], name: str) -> Path:
    digest, draft = xxhash.xxh3_128(), cache_folder(_CACHE) / f".{uuid4().hex}.new"
    try:
        with draft.open("wb") as file:
            for block in batched(lines, 1000):
                content = "\n".join([*block, ""]).encode()
                digest.update(content)
                file.write(content)
        path = draft.with_name(digest.hexdigest()) / name
        path.parent.mkdir(exist_ok=True)
        if not path.exists():  # another rank may be reading it
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return path
