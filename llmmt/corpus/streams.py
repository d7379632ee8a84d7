"""Opening plain and compressed files, and the limit on how far one may expand."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from llmmt.corpus.own_files import is_own
from llmmt.runtime.compression import DECOMPRESSION_ERRORS, OPENERS
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file

MOST_EXPANSION = 200  # real text expands 3 to 10 times, and XML up to 30
FREE_EXPANSION_BYTES = 64 << 20


def uncompressed(path: Path) -> Path:
    """train.ja, for train.ja.gz."""
    return path.with_suffix("") if path.suffix.lower() in OPENERS else path


def format_of(path: Path) -> str:
    """`csv`, for pairs.CSV or pairs.csv.gz."""
    return uncompressed(path).suffix[1:].lower()


def most_unpacked(path: Path) -> int:
    return max(FREE_EXPANSION_BYTES, MOST_EXPANSION * path.stat().st_size)


def check_expansion(path: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > most_unpacked(path):
        raise LlmmtError(
            f"{path} expands to over {MOST_EXPANSION} times its size, which is the limit. "
            "If you trust it, unpack it yourself and name the result."
        )


class _Expanding(io.RawIOBase):
    def __init__(self, path: Path, stream: io.BufferedIOBase) -> None:
        self._path, self._stream = path, stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._stream.readinto(buffer)
        except DECOMPRESSION_ERRORS as error:
            raise LlmmtError(
                f"{self._path} cannot be read: {error}. Check it, or copy it again."
            ) from None
        check_expansion(self._path, self._stream.tell())
        return size


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    opener = OPENERS.get(require_file(path).suffix.lower())
    with opener(path) if opener else path.open("rb") as stream:
        yield io.BufferedReader(_Expanding(path, stream), 1 << 18) if opener else stream


def version(path: Path) -> tuple[int, int]:
    """For the key of a cache of what a file holds."""
    status = require_file(path).stat()
    return status.st_size, status.st_ctime_ns


def is_utf8(path: Path) -> bool:
    """Text in another encoding is all but never valid UTF-8, unless it has NULs or escapes."""
    return _is_utf8(path, version(path))


@lru_cache
def _is_utf8(path: Path, _version: object) -> bool:
    with open_bytes(path) as stream:
        blocks = codecs.iterdecode(iter(partial(stream.read, 1 << 16), b""), "utf-8")
        try:  # UTF-16 has the NULs, and ISO-2022 the escapes
            return not any("\0" in block or "\x1b" in block for block in blocks)
        except UnicodeError:
            return False


@contextmanager
def open_text(path: Path, encoding: str, errors: str = "strict") -> Iterator[IO[str]]:
    """A stream whose lines end only at LF. `encoding` applies only if the file is not UTF-8."""
    if encoding != "utf-8" and (is_own(path) or is_utf8(path)):
        encoding = "utf-8"
    with open_bytes(path) as stream:
        yield io.TextIOWrapper(stream, encoding, errors, newline="\n")
