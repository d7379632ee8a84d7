"""From texts to translations: what every kind of model offers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Pair
from llmmt.decode.search import OnProgress, Search
from llmmt.runtime.errors import LlmmtError

LENGTH_RATIO, SPARE_TOKENS = 2.5, 32
"""An output may be this many times as long as its source, and this many tokens more."""


class Translation(NamedTuple):
    text: str
    """Always one line."""
    reached_limit: bool = False


class TranslationOptions(NamedTuple):
    langs: Langs
    search: Search = Search()
    length_ratio: float = LENGTH_RATIO
    examples: tuple[Pair, ...] = ()


class TooLong(LlmmtError):
    """The source at `index` does not fit the model. The caller knows which line that is."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


class Backend(Protocol):
    """Making one and calling `check` are cheap. Weights are loaded by the first `translate`."""

    default_beam: int

    def check(self, sources: Sequence[str], task: TranslationOptions) -> None:
        """Raise what `translate` would: `TooLong`, or that the model cannot do the task."""

    def translate(
        self, sources: Sequence[str], task: TranslationOptions, tick: OnProgress
    ) -> list[list[Translation]]:
        """For each source, none of them empty, its one translation or its samples."""
