"""Reading the files of a test set, which have one segment a line."""

from pathlib import Path

from llmmt.corpus.in_memory import shown_name
from llmmt.corpus.lines import read_lines, without_blank_surplus
from llmmt.runtime.errors import LlmmtError


def read_segments(path: Path, encoding: str) -> list[str]:
    lines = [line.strip() for line in read_lines(path, encoding)]
    if not lines:
        raise LlmmtError(f"{shown_name(path)} is empty. Check the path, or the job that wrote it.")
    return lines


def read_aligned(path: Path, encoding: str, count: int, test_set: str) -> list[str]:
    """A file that must have the `count` lines of `test_set`, apart from blank ones after them."""
    lines = without_blank_surplus(read_segments(path, encoding), count)
    if len(lines) != count:
        raise LlmmtError(
            f"{shown_name(path)} has {len(lines):,} lines but {test_set} has {count:,}. "
            "It needs one line for each of the test set's, blank ones too."
        )
    return lines
