"""Cheap rules that reject bad pairs before the costly embedding."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from llmmt.corpus.identify import LanguageCheck
from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import comparable
from llmmt.corpus.pairs import Corpus
from llmmt.corpus.scripts import is_dense
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import progress
from llmmt.runtime.workers import map_in_workers

Rule = Literal["duplicate", "copy", "ratio", "language"]
RULES: tuple[Rule, ...] = get_args(Rule)

_BLOCK_PAIRS = 10_000
_BLOCKS_WITHOUT_WORKERS = 8
_MOST_WORKERS = 12  # the one process that reads cannot keep more busy
_DIGEST_BUCKETS = 16
_MOST_RATIO = 4
_LENGTH_SLACK = 10  # added to both lengths, as short phrases vary most


def judge(corpus: Corpus, rules: Sequence[Rule], work: Path) -> NDArray[np.uint8]:
    """For each of `corpus.pairs()`: 0 to keep it, or 1 + the index of the first rule it fails."""
    work.mkdir(parents=True, exist_ok=True)
    digest_file = work / "pair-digests"
    found = bytearray()
    with digest_file.open("wb") as file, progress("cleaning", None, "pairs") as bar:
        for block_verdicts, digests in _judged_blocks(corpus, rules):
            found += block_verdicts
            file.write(digests)
            bar.update(len(block_verdicts))
    verdicts = np.frombuffer(found, np.uint8)
    if "duplicate" in rules and found:
        for places in _repeats(np.memmap(digest_file, np.uint64, "r")):
            verdicts[places] = 1 + RULES.index("duplicate")
    digest_file.unlink()
    return verdicts


def _judged_blocks(corpus: Corpus, rules: Sequence[Rule]) -> Iterator[tuple[bytes, bytes]]:
    # One string goes to a worker many times faster than a list of pairs does.
    blocks = map("\n".join, batched(map("\t".join, corpus.pairs()), _BLOCK_PAIRS))
    first = list(islice(blocks, _BLOCKS_WITHOUT_WORKERS))
    judge_block = partial(_judge_block, langs=corpus.langs, rules=rules)
    is_quick = len(first) < _BLOCKS_WITHOUT_WORKERS or set(rules) <= {"duplicate"}
    if is_quick or (workers := _worker_count()) == 1:
        return map(judge_block, chain(first, blocks))
    return map_in_workers(judge_block, chain(first, blocks), workers)


def _worker_count() -> int:
    from loky import cpu_count  # which heeds a scheduler's or a container's limit

    return min(cpu_count(), _MOST_WORKERS)


def _judge_block(block: str, langs: Langs, rules: Sequence[Rule]) -> tuple[bytes, bytes]:
    """The verdict of the rules that need only the pair itself, and a digest, for each line."""
    lines = block.split("\n")
    verdicts = bytearray(len(lines))
    tests = [(1 + RULES.index(rule), test) for rule, test in _tests(langs).items() if rule in rules]
    for place, line in enumerate(lines if tests else ()):
        source, target = line.split("\t")
        for verdict, is_bad in tests:
            if is_bad(source, target):
                verdicts[place] = verdict
                break
    return bytes(verdicts), b"".join(map(xxh3_64_digest, block.encode().split(b"\n")))


def _tests(langs: Langs) -> dict[Rule, Callable[[str, str], bool]]:
    source_length, target_length = map(length_measure, langs)
    source_check, target_check = LanguageCheck(*langs), LanguageCheck(*langs.reversed)

    def is_copy(source: str, target: str) -> bool:
        # The first letters nearly always differ, which spares normalising the rest.
        alike = comparable(source[0])[:1] == comparable(target[0])[:1]
        return alike and comparable(source) == comparable(target)

    def has_bad_ratio(source: str, target: str) -> bool:
        ratio = (source_length(source) + _LENGTH_SLACK) / (target_length(target) + _LENGTH_SLACK)
        return not 1 / _MOST_RATIO <= ratio <= _MOST_RATIO

    def is_foreign(source: str, target: str) -> bool:
        return source_check.is_foreign(source) or target_check.is_foreign(target)

    return {"copy": is_copy, "ratio": has_bad_ratio, "language": is_foreign}


def length_measure(code: str) -> Callable[[str], int]:
    """How to count length. A CJK character is worth about three letters, so use its bytes."""
    return (lambda text: len(text.encode())) if is_dense(code) else len


def _repeats(digests: NDArray[np.uint64]) -> Iterator[NDArray[np.intp]]:
    """The indices of repeated digests, first occurrences aside. Buckets bound the memory."""
    buckets = digests.view(np.uint8)[::8] % _DIGEST_BUCKETS
    for bucket in range(_DIGEST_BUCKETS):
        places = np.flatnonzero(buckets == bucket)
        _, firsts = np.unique(digests[places], return_index=True)
        yield np.delete(places, firsts)
