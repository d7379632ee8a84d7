"""Lines of text, split only at LF, so that no character inside a sentence shifts the alignment."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from llmmt.corpus.streams import open_text
from llmmt.runtime.errors import LlmmtError

MOST_LINE_CHARS = 1_000_000
_BLOCK_CHARS = 1 << 16  # small enough to stay in the processor's cache
_INNER_BREAKS = "\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_BREAKS = re.compile(f"\r\n|[\t\n{_INNER_BREAKS}]")
# Decoding with "surrogateescape" marks each bad byte in place, so that its line can be named.
NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def one_line(text: str) -> str:
    """`text` without outer white space, and with a space for each tab or line break."""
    return (text if text.isprintable() else _BREAKS.sub(" ", text)).strip()


def without_inner_breaks(block: str) -> str:
    """`block` with a space for each line break but LF."""
    for char in _INNER_BREAKS:  # nine plain searches are far faster than one regular expression
        if char in block:
            block = block.replace(char, " ")
    return block


def text_blocks(path: Path, encoding: str) -> Iterator[str]:
    """A plain or compressed file, in runs of whole lines. Every line ends in LF alone."""
    try:
        with open_text(path, encoding) as file:
            is_first = True
            while block := file.read(_BLOCK_CHARS):
                block += file.readline(MOST_LINE_CHARS + 1)
                if _is_suspect(block, is_first):
                    _refuse_bad_line(path, encoding)
                is_first = False
                yield _tidied(block)
    except UnicodeError:
        with suppress(UnicodeError):
            _refuse_bad_line(path, encoding)
        raise LlmmtError(f"{path} is not {encoding} text. Name its real --encoding.") from None


def _is_suspect(block: str, is_first: bool) -> bool:
    last_line = len(block) - 1 - block.rfind("\n", 0, -1)
    ends_in_cr = is_first and "\n" not in block and "\r" in block
    return ends_in_cr or last_line > MOST_LINE_CHARS or "\0" in block


def _tidied(block: str) -> str:
    if not block.endswith("\n"):
        block = block.removesuffix("\x1a") + "\n"  # Ctrl-Z, as `copy` leaves it on Windows
    if "\r" in block:
        block = block.replace("\r\r\n", "\n").replace("\r\n", "\n")
    if "\ufeff" in block:  # files joined with `cat` keep each part's byte-order mark
        block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
    return block


def _refuse_bad_line(path: Path, encoding: str) -> None:
    """Raise an error that names the faulty line. This second, slow pass finds it."""
    with open_text(path, encoding, "surrogateescape") as file:
        lines = iter(lambda: file.readline(MOST_LINE_CHARS + 1), "")
        for _ in checked_lines(lines, str(path), encoding):
            pass


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a plain or compressed file, without their endings."""
    return chain.from_iterable(block[:-1].split("\n") for block in text_blocks(path, encoding))


def without_blank_surplus(lines: list[str], count: int) -> list[str]:
    """The first `count` lines, if only blank ones follow. Otherwise all the lines."""
    return lines if any(lines[count:]) else lines[:count]


def sentence_blocks(path: Path, encoding: str) -> Iterator[list[str]]:
    """The lines of a file in blocks, each cleaned as `one_line` does."""
    for block in text_blocks(path, encoding):
        lines = without_inner_breaks(block).replace("\t", " ").split("\n")
        yield list(map(str.strip, lines[:-1]))


def checked_lines(stream: Iterable[str], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Lines from a stream opened with `errors="surrogateescape", newline="\\n"`."""
    for number, line in enumerate(stream, 1):
        if NOT_TEXT.search(line):
            raise LlmmtError(
                f"{name}, line {number}: this is not {encoding} text, or holds a NUL. Save it as "
                "UTF-8, or name its encoding: --encoding utf-16, or --encoding cp932 for Shift_JIS."
            )
        if number == 1 and not line.endswith("\n") and "\r" in line.rstrip():
            raise LlmmtError(f"{name}: its lines end in CR alone. Save it with LF or CRLF endings.")
        if len(line) > MOST_LINE_CHARS:
            raise LlmmtError(
                f"{name}, line {number}: it is over the limit of {MOST_LINE_CHARS:,} characters. "
                "Put each sentence or record on a line of its own."
            )
        yield line.rstrip("\r\n").removeprefix("\ufeff")
