"""Files that state their languages: choosing the variant and the rows that --langs asks for."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from itertools import compress
from pathlib import Path

from llmmt.corpus.languages import Langs, best_matches, title_as_code
from llmmt.corpus.readers.blocks import Block, LabelledBlock, ReadOptions
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.language_codes import guess_tag
from llmmt.runtime.progress import progress, say

Reader = Callable[[Path, ReadOptions], Iterator[LabelledBlock]]
Direction = tuple[str, str]
"""The source's and the target's language as a file spells them. Either may be left empty."""


def version(path: Path) -> tuple[int, int]:
    """For the key of a cache of what a file holds."""
    status = path.stat()
    return status.st_size, status.st_ctime_ns


def marks_of(code: str, marks: Collection[str], langs: Langs, path: Path) -> set[str]:
    """Those of a file's language `marks` that spell one variant: the best one for `code`."""
    marks = sorted(filter(None, marks))
    codes = [title_as_code(mark, langs) for mark in marks]
    variants = {str(guess_tag(codes[index])): marks[index] for index in best_matches(code, codes)}
    if len(variants) > 1:
        choice = "-".join(min(variants) if x == code else x for x in langs)
        raise LlmmtError(
            f"{path} holds {' and '.join(variants.values())}, and {code} could be either. "
            f"Choose one, as in --langs {choice}."
        )
    return {mark for mark, x in zip(marks, codes, strict=True) if str(guess_tag(x)) in variants}


def in_direction(read: Reader, path: Path, reading: ReadOptions) -> Iterator[Block]:
    """The blocks that `read` gives. If its rows state their languages, only those that fit."""
    for sources, targets, *labels in read(path, reading):
        if labels:
            wanted, is_reversed = _choose_directions(read, path, reading, version(path))
            fits = [direction in wanted for direction in _directions(labels)]
            sources, targets = list(compress(sources, fits)), list(compress(targets, fits))
            if is_reversed and not reading.columns:  # which would say where the source is
                sources, targets = targets, sources
        if sources:
            yield sources, targets


def _directions(labels: list[list[str]]) -> Iterator[Direction]:
    """From a column for each language, or from one of the form en-de."""
    if len(labels) == 2:
        return zip(*labels, strict=True)
    return (label.partition("-")[::2] for label in labels[0])


@lru_cache
def _choose_directions(
    read: Reader, path: Path, reading: ReadOptions, _version: object
) -> tuple[set[Direction], bool]:
    """Those to keep, and whether they are the reverse of --langs. It reads the whole file."""
    stated = (x for _, _, *labels in read(path, reading) for x in _directions(labels))
    with progress(f"finding the languages of {path.name}", None, "lines", iterable=stated) as bar:
        rows = Counter(iter(bar))
    for langs in reading.langs, reading.langs.reversed:
        wanted = {
            x for x in rows if all(_could_be(*side, langs) for side in zip(x, langs, strict=True))
        }
        for side, code in enumerate(langs):
            marks = marks_of(code, {x[side] for x in wanted}, langs, path)
            wanted = {x for x in wanted if not x[side] or x[side] in marks}
        if wanted:
            if left_out := sum(rows[x] for x in rows.keys() - wanted):
                say(f"{path}: left out {left_out:,} lines in other directions than {langs}")
            return wanted, langs != reading.langs
    held = ", ".join(f"{source or '?'} to {target or '?'}" for source, target in list(rows)[:20])
    raise LlmmtError(f"{path} has no {reading.langs} pairs, only {held}. Check --langs.")


def _could_be(mark: str, code: str, langs: Langs) -> bool:
    return not mark or bool(best_matches(code, [title_as_code(mark, langs)]))
