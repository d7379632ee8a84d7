"""Leaving out the test sentences that occur in training text."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from llmmt.corpus.lines import read_lines
from llmmt.corpus.overlap import comparable
from llmmt.corpus.streams import format_of
from llmmt.report.evaluation import Gap, Sentences
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file
from llmmt.runtime.progress import progress
from llmmt.stages.evaluate.suite import SuiteEntry
from llmmt.stages.evaluate.texts import Texts

_NOT_PLAIN_TEXT = {"csv", "json", "jsonl", "ndjson", "tmx", "xml", "xlf", "xliff", "po"}


class Unseen(NamedTuple):
    """What is left of the sets once their `seen_in` files have been searched."""

    places: dict[str, list[int]]
    """The indices of the lines to score, by the set's file name. A set with none is not here."""
    notes: list[str]
    gaps: list[Gap]


def find_unseen(suite: Sequence[SuiteEntry], texts: Texts, encoding: str) -> Unseen:
    """Each file is streamed once, however many sets name it."""
    files = {x.file_name: x.spec.seen_in for x in suite if x.file_name in texts}
    rows = {name: _comparable_rows(texts[name]) for name in files if files[name]}
    wanted = frozenset(side for lines in rows.values() for row in lines for side in row)
    distinct = dict.fromkeys(file for listed in files.values() for file in listed)
    found = {file: _sentences_in(file, wanted, encoding) for file in distinct}
    unseen = Unseen({}, [], [])
    for name, text in texts.items():
        total, seen = len(text.sources), set[str]().union(*(found[x] for x in files[name]))
        places = [n for n in range(total) if not seen or seen.isdisjoint(rows[name][n])]
        overlap = f"{total - len(places):,} of {total:,} lines are in the training data"
        side = text.references if any(text.references) else text.sources
        if seen and not any(side[place].strip() for place in places):
            reason = f"{overlap}, and no sentence is left"
            unseen.gaps.append(Gap(test_set=text.test_set, langs=text.langs, reason=reason))
            continue
        unseen.places[name] = places
        if len(places) < total:
            unseen.notes.append(
                f"{text.test_set} {text.langs}: {overlap}, and are left out for every system. "
                "Do not compare these scores with scores on the whole set"
            )
    if not unseen.places:
        problem = "Every test sentence is in the training data. Add a set that is held out."
        raise LlmmtError("\n  ".join([problem, *map(str, unseen.gaps)]))
    return unseen


def _comparable_rows(text: Sentences) -> list[set[str]]:
    rows = zip(text.sources, text.references, *text.more_references, strict=True)
    return [set(map(comparable, row)) - {""} for row in rows]


def _sentences_in(file: Path, wanted: frozenset[str], encoding: str) -> set[str]:
    """Those of `wanted` that are a line of `file`, or one of a line's tab-separated sides."""
    if format_of(file) in _NOT_PLAIN_TEXT:  # read as lines, it would match nothing
        raise LlmmtError(
            f"seen_in: {file} is not plain or tab-separated text. Turn it into a .tsv file with "
            "`llmmt data gather`."
        )
    found: set[str] = set()
    lines = read_lines(require_file(file), encoding)
    for line in progress(f"searching {file.name}", None, "lines", iterable=lines):
        sides = list(map(comparable, line.split("\t")))
        found |= wanted.intersection([*sides, "".join(sides)])
        if '"' in line:  # a spreadsheet puts quotes around a cell, and doubles those inside it
            cells = (side[1:-1] for side in sides if side.startswith('"') and side.endswith('"'))
            found |= wanted.intersection(cell.replace('""', '"') for cell in cells)
    return found
