"""Compressed files, known by their suffix."""

import bz2
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from llmmt.runtime.progress import progress

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
    ".zst": zstd.open,
    ".zstd": zstd.open,
}
DECOMPRESSION_ERRORS = (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError)


@contextmanager
def open_for_writing(path: Path, suffix: str) -> Iterator[IO[bytes]]:
    """Compresses as `suffix` says, if at all. The same text always gives the same bytes."""
    opener = OPENERS.get(suffix.lower())
    with path.open("wb") as file:
        if opener is gzip.open:  # which would store the name and the time, at the slowest level
            stream: Any = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
        else:
            stream = opener(file, "wb") if opener else file
        with stream:
            yield stream


def compress(plain: Path, target: Path, suffix: str) -> None:
    with (
        plain.open("rb") as source,
        open_for_writing(target, suffix) as stream,
        progress("compressing", plain.stat().st_size, "bytes", unit_scale=True) as bar,
    ):
        while block := source.read(1 << 20):
            stream.write(block)
            bar.update(len(block))


def matches_suffix(path: Path, suffix: str) -> bool:
    """Whether the file begins as one with that suffix should."""
    try:
        with OPENERS.get(suffix.lower(), open)(path, "rb") as stream:
            stream.read(1)
    except DECOMPRESSION_ERRORS:
        return False
    return True
