"""Lines of text, split only at LF, so that no character inside a sentence shifts the alignment."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import require_file

OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
_BREAKS = re.compile("[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
# Decoding with "surrogateescape" marks each bad byte in place, so that its line can be named.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def one_line(text: str) -> str:
    """`text` without outer white space, and with a space for each tab or line break."""
    return _BREAKS.sub(" ", text).strip()


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a plain or compressed file, without their endings."""
    opener = OPENERS.get(require_file(path).suffix.lower(), open)
    try:
        with opener(path, "rt", encoding=encoding, errors="surrogateescape", newline="\n") as file:
            yield from checked_lines(file, str(path), encoding)
    except UnicodeError:
        raise LlmmtError(f"{path} is not {encoding} text. Name its real --encoding.") from None
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise LlmmtError(f"{path} cannot be read: {error}. Check it, or copy it again.") from None


def checked_lines(stream: Iterable[str], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Lines from a stream opened with `errors="surrogateescape", newline="\\n"`."""
    for number, line in enumerate(stream, 1):
        if _NOT_TEXT.search(line):
            raise LlmmtError(
                f"{name}, line {number}: this is not {encoding} text. Save it as UTF-8, or name "
                "its encoding, as in --encoding utf-16 or --encoding cp932."
            )
        if number == 1 and not line.endswith("\n") and "\r" in line.rstrip():
            raise LlmmtError(f"{name}: its lines end in CR alone. Save it with LF or CRLF endings.")
        # Files joined with `cat` keep a byte-order mark at each seam.
        yield line.rstrip("\r\n").removeprefix("\ufeff")
