"""Recognising a full disk, which each library reports in its own way."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llmmt.runtime.errors import LlmmtError

_SIGNS = re.compile(
    "|".join(
        [
            # Python's own errors quote these, and so do safetensors, tokenizers and Arrow.
            *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)),
            "database or disk is full",  # SQLite
            r"\d+ requested and \d+ written|Not enough free space to write",  # NumPy
            r"PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+",  # torch.save
        ]
    )
)


def is_disk_full(error: BaseException | None) -> bool:
    """Whether `error`, or one that led to it, reports a full disk or a used-up quota."""
    while error is not None:
        if _SIGNS.search(str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def reporting_full_disk(place: Path | None = None) -> Iterator[None]:
    """Turn any library's error for a full disk into a message. `place` is what is being written."""
    try:
        yield
    except LlmmtError:
        raise
    except Exception as error:
        if not is_disk_full(error):
            raise
        written = getattr(error, "filename", None) or place
        raise LlmmtError(
            f"The disk is full{f' while writing {written}' if written else ''}, or a quota is used "
            "up. Free some space and run the same command again. llmmt writes to --out, to "
            "LLMMT_CACHE (by default ~/.cache/llmmt) and to TMPDIR."
        ) from None
