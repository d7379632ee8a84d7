"""Fingerprints of file contents, so that moving or touching a file changes nothing."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import xxhash

from llmmt.runtime.errors import LlmmtError


def require_file(path: Path) -> Path:
    if path.is_file():
        return path
    if path.is_dir():
        raise LlmmtError(f"{path} is a folder. Name a file.")
    if path.exists():
        raise LlmmtError(f"{path} is a pipe, but it must be read twice. Save it to a file first.")
    raise LlmmtError(f"{path}: no such file. Check the path.")


def fingerprint(files: Iterable[Path]) -> str:
    digest = xxhash.xxh3_128()
    for path in files:
        status = require_file(path).stat()
        digest.update(_digest(path.resolve(), status.st_size, status.st_ctime_ns))
    return digest.hexdigest()


@cache
def _digest(path: Path, size: int, changed_at: int) -> bytes:
    """`size` and `changed_at` only key the cache: a recipe asks about one large file often."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).digest()
