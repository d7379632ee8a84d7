"""Two aligned files, one for each language."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from llmmt.corpus.languages import Langs, bare_code, best_matches
from llmmt.corpus.lines import sentence_blocks
from llmmt.corpus.own_files import own_langs
from llmmt.corpus.readers.blocks import Block, ReadOptions
from llmmt.corpus.readers.markup import sgml_segments, xml_segments
from llmmt.corpus.streams import format_of, uncompressed
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched
from llmmt.runtime.language_codes import is_code

SEGMENT_READERS = {"xml": xml_segments, "sgm": sgml_segments, "sgml": sgml_segments}
# Only these forms rule a file out: most three-letter suffixes are some language's code too.
_PLAIN_CODE = re.compile(r"[a-z]{2}|[a-z]{2,3}[-_][a-z]{2,4}", re.IGNORECASE)
_ROLE_SUFFIXES = {"in", "mt", "pe", "sl", "tl"}  # input, MT, post-edit, source and target language


def read_aligned(reading: ReadOptions) -> Iterator[Block]:
    files = _source_first(reading.files, reading.langs)
    source_blocks, target_blocks = (_read_side(file, reading.encoding) for file in files)
    sources: list[str] = []
    targets: list[str] = []
    done = 0
    while True:
        sources, targets = sources or next(source_blocks, []), targets or next(target_blocks, [])
        if not (count := min(len(sources), len(targets))):
            break
        yield sources[:count], targets[:count]
        sources, targets, done = sources[count:], targets[count:], done + count

    surplus, has_text = 0, False
    for block in chain([sources, targets], source_blocks, target_blocks):
        surplus, has_text = surplus + len(block), has_text or any(block)
    if has_text:  # surplus blank lines at the end do not affect the alignment
        short, long = files if targets else files[::-1]
        raise LlmmtError(
            f"{short} has {done:,} lines but {long} has {done + surplus:,}. Each line needs its "
            "translation on the same line of the other file."
        )


def _read_side(file: Path, encoding: str) -> Iterator[list[str]]:
    if read := SEGMENT_READERS.get(format_of(file)):
        return batched(read(file, encoding), 128)
    return sentence_blocks(file, encoding)


def _source_first(files: tuple[Path, ...], langs: Langs) -> tuple[Path, ...]:
    """In the order given, unless their names or manifests say otherwise."""
    marks = [_without_stem(mark, langs) for mark in _language_marks(files)]
    source, target = (best_matches(code, marks) for code in langs)
    if (source, target) == ([1], [0]):
        return files[::-1]
    for index, (file, mark) in enumerate(zip(files, marks, strict=True)):
        is_stated = own_langs(file) or (_PLAIN_CODE.fullmatch(mark) and mark not in _ROLE_SUFFIXES)
        if index not in source + target and is_stated and is_code(mark):
            raise LlmmtError(
                f"{file} is marked as {mark}, which is not a language of {langs}. Check --langs, "
                "or rename the file."
            )
    return files


def _without_stem(mark: str, langs: Langs) -> str:
    """`de`, for `dev_de` or `ted-de`, though `dev` and `ted` are languages and DE is a region."""
    parts = re.split("[-_]", mark)
    first, last = parts[0], parts[-1]
    languages = set(map(bare_code, langs))
    return last if last.lower() in languages and bare_code(first) not in languages else mark


def _language_marks(files: tuple[Path, ...]) -> list[str]:
    """What each file's manifest says, or else the last part of its name that the other lacks.

    That is `ja` for train.ja.gz, train.ja.bpe and test.ja.sgm, and `jpn_Jpan` for jpn_Jpan.dev.
    """
    names = [uncompressed(file).name.split(".") for file in files]
    for parts in names:
        if len(parts) > 1 and parts[-1].lower() in ("txt", *SEGMENT_READERS):
            parts.pop()
    while all(names) and names[0][-1] == names[1][-1]:
        names = [parts[:-1] for parts in names]
    return [
        (own_langs(file) or parts or [""])[-1] for file, parts in zip(files, names, strict=True)
    ]
