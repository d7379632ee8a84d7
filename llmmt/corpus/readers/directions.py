"""Files that state their languages: choosing the variant and the rows that --langs asks for."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from pathlib import Path

from llmmt.corpus.languages import Langs, bare_code, best_matches, title_as_code
from llmmt.corpus.readers.blocks import Block, LabelledBlock, ReadOptions
from llmmt.corpus.streams import version
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.language_codes import code_named_like, guess_tag
from llmmt.runtime.progress import progress, say

Reader = Callable[[Path, ReadOptions], Iterator[LabelledBlock]]
Direction = tuple[str, str]
"""The source's and the target's language as a file spells them. Either may be left empty."""
_TWO_CODES = re.compile(r"([a-z]{2})[\W_2]*([a-z]{2})|([a-z]{3})[\W_2]+([a-z]{3})", re.IGNORECASE)
# Merged memories use these beside the bare code for the same text. That is not so of pt and pt-BR.
_SAME_AS_BARE = {"de_de": "de", "en_us": "en", "fr_fr": "fr", "nl_nl": "nl"}


def marks_of(code: str, marks: Collection[str], langs: Langs, path: Path) -> set[str]:
    """Those of a file's language `marks` that spell one variant: the best one for `code`."""
    marks = sorted(filter(None, marks))
    codes = [title_as_code(mark, langs) for mark in marks]
    variants = {str(guess_tag(codes[index])): marks[index] for index in _matches(code, codes)}
    if len(variants) > 1:
        choice = "-".join(min(variants) if x == code else x for x in langs)
        raise LlmmtError(
            f"{path} holds {' and '.join(variants.values())}, and {code} could be either. "
            f"Choose one, as in --langs {choice}."
        )
    same = _SAME_AS_BARE if bare_code(langs.source) != bare_code(langs.target) else {}
    chosen = {same.get(x, x) for x in variants}
    tags = {mark: str(guess_tag(x)) for mark, x in zip(marks, codes, strict=True)}
    alike = (mark for mark, tag in tags.items() if same.get(tag, tag) in chosen)
    return {mark for mark in alike if _could_be(mark, code, langs)}


def _matches(code: str, codes: Sequence[str]) -> list[int]:
    """`best_matches` or, failing those, codes with a further subtag: de-DE-1996, es-ES_tradnl."""
    if (found := best_matches(code, codes)) or guess_tag(code).variant:
        return found
    if bare_code(code) in ("sr", "zh"):  # where the subtag may well name the other script
        return []
    return best_matches(code, [str(guess_tag(x)._replace(variant="")) for x in codes])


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
    return map(_split_label, labels[0])


@lru_cache(maxsize=4096)
def _split_label(label: str) -> Direction:
    """The two languages of en-de, en_de, ende or zh-CN-en."""
    if codes := _TWO_CODES.fullmatch(label):
        source, target = filter(None, codes.groups())
    elif label.count("-") > 1:
        try:
            source, target = Langs.parse(label)
        except ValueError:
            source, target = label, ""
    else:
        source, _, target = label.partition("-")
    return source, target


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
    if len(rows) == 1:  # a constant label that names no language, such as `auto`, is ignored
        sides = zip(*rows, reading.langs, strict=True)
        if all(_could_be(x, code, reading.langs) or not _is_language(x) for x, code in sides):
            return set(rows), False
    held = ", ".join(f"{source or '?'} to {target or '?'}" for source, target in list(rows)[:20])
    raise LlmmtError(f"{path} has no {reading.langs} pairs, only {held}. Check --langs.")


def _could_be(mark: str, code: str, langs: Langs) -> bool:
    return not mark or bool(_matches(code, [title_as_code(mark, langs)]))


def _is_language(mark: str) -> bool:
    """Whether `mark` is any language's code, or has one's English name in it."""
    words = re.findall(r"[^\W\d_]+", mark.lower())
    return not bare_code(mark).startswith("x_") or any(map(code_named_like, words))
