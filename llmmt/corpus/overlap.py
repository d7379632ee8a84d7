"""Finding training pairs that would give away a test or development set."""

from collections.abc import Iterable
from typing import Literal
from unicodedata import normalize

from llmmt.corpus.pairs import Corpus, Pair

OverlapPolicy = Literal["remove", "count"]


def comparable(text: str) -> str:
    """`text` without the differences that leave a sentence the same: width, case and spaces."""
    return "".join(normalize("NFKC", text).casefold().split())


class Overlap:
    """Held-out sets. `pair in overlap` if either side of `pair` is a sentence of one of them."""

    def __init__(self, corpora: Iterable[Corpus]) -> None:
        sides = (side for corpus in corpora for row in corpus.rows() for side in row)
        self._sentences = frozenset(map(comparable, sides)) - {""}

    def __len__(self) -> int:
        """How many different sentences are held out, both languages together."""
        return len(self._sentences)

    def __contains__(self, pair: Pair) -> bool:
        held_out = self._sentences
        return bool(held_out) and (
            comparable(pair[0]) in held_out or comparable(pair[1]) in held_out
        )
