"""Reading and writing lines a block at a time, so that memory does not grow with the text."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from threading import Thread

from pydantic import BaseModel

from llmmt.corpus.lines import one_line
from llmmt.decode.backend import Translation
from llmmt.runtime.files import append_after, replace_file
from llmmt.runtime.work_folder import SAVED_LINES

_PAUSE_SECONDS = 0.05
_MOST_LINE_NUMBERS = 20_000  # enough for a test set, while a corpus's manifest stays small


def as_they_come(lines: Iterable[str], size: int) -> Iterator[list[str]]:
    """Blocks of up to `size` lines. A pause in the input ends a block, so that a pipe streams."""
    queue: Queue[str | Exception] = Queue(size)

    def read() -> None:
        try:
            for line in lines:
                queue.put(line)
            queue.put(EOFError())
        except Exception as error:  # raised again below
            queue.put(error)

    Thread(target=read, daemon=True).start()
    while True:
        block, item = [], queue.get()
        with suppress(Empty):
            while isinstance(item, str):
                block.append(item)
                if len(block) == size:
                    break
                item = queue.get(timeout=_PAUSE_SECONDS)
        if block:
            yield block
        if isinstance(item, EOFError):
            return
        if isinstance(item, Exception):
            raise item


def as_bytes(translations: Iterable[Translation]) -> bytes:
    return "".join(f"{translation.text}\n" for translation in translations).encode()


def as_json_lines(sources: Iterable[str], groups: Iterable[list[Translation]]) -> bytes:
    """N-best lists as JSON Lines: one object for each source, so that the lines still align."""
    records = (
        {"source": one_line(source), "translations": list(map(vars, group))}
        for source, group in zip(sources, groups, strict=True)
    )
    return "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records).encode()


class Tally(BaseModel):
    lines: int = 0
    reached_limit: int = 0
    empty_outputs: int = 0
    """Lines with text whose translation has none."""
    extra_lines: int = 0
    """Outputs in which the model wrote more after a line break."""
    extra_line_numbers: list[int] = []
    """The first of those outputs, counted from 1."""

    def add(self, sources: list[str], translations: list[Translation]) -> None:
        for source, translation in zip(sources, translations, strict=True):
            self.lines += 1
            self.reached_limit += translation.reached_limit
            self.extra_lines += translation.extra_lines
            if translation.extra_lines and self.extra_lines <= _MOST_LINE_NUMBERS:
                self.extra_line_numbers.append(self.lines)
            self.empty_outputs += bool(source.strip()) and not translation.text


class _Mark(BaseModel):
    """How much of the file is whole."""

    size: int = 0
    tally: Tally = Tally()


class ResumableFile:
    """A file that grows a block at a time. On resuming, a half-written block is dropped."""

    def __init__(self, path: Path) -> None:
        self.path, self._mark_path = path, path.with_name(SAVED_LINES)
        self._mark = _Mark()
        if path.exists() and self._mark_path.exists():
            self._mark = _Mark.model_validate_json(self._mark_path.read_bytes())
        self.tally = self._mark.tally
        path.touch()
        os.truncate(path, self._mark.size)

    def append(self, block: bytes) -> None:
        """Save a block, and with it `tally`, which must already count its lines."""
        self._mark.size = append_after(self.path, self._mark.size, block)
        replace_file(self._mark_path, self._mark.model_dump_json().encode())
