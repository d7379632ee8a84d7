"""Fingerprints of file contents, so that moving or touching a file changes nothing."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import xxhash

from llmmt.runtime.files import require_file


def fingerprint(files: Iterable[Path]) -> str:
    digest = xxhash.xxh3_128()
    for path in files:
        status = require_file(path).stat()
        digest.update(_digest(path.resolve(), status.st_size, status.st_ctime_ns))
    return digest.hexdigest()


def fingerprint_of_bytes(parts: Iterable[bytes]) -> str:
    """The `fingerprint` that one file with these contents would have."""
    content = xxhash.xxh3_128()
    for part in parts:
        content.update(part)
    return xxhash.xxh3_128_hexdigest(content.digest())


@cache
def _digest(path: Path, size: int, changed_at: int) -> bytes:
    """`size` and `changed_at` only key the cache: a recipe asks about one large file often."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).digest()
