"""The interface that every kind of model implements: texts in, translations out."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Pair
from llmmt.decode.search import OnProgress, Search
from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.prompts import LineBreak

LENGTH_RATIO, SPARE_TOKENS = 2.5, 32
"""An output may be this many times as long as its source, and this many tokens more."""


class Translation(NamedTuple):
    text: str
    """Always one line."""
    reached_limit: bool = False
    extra_lines: bool = False
    """Whether the model wrote more text after a line break."""


class TranslationOptions(NamedTuple):
    langs: Langs
    search: Search = Search()
    length_ratio: float = LENGTH_RATIO
    examples: tuple[Pair, ...] = ()
    prompt: str | None = None
    """Replaces the model's own words, or the default ones."""
    system_prompt: str | None = None
    chat_template: bool = True
    line_break: LineBreak | None = None
    """None for the model's own rule."""


class TooLong(LlmmtError):
    """The source at `index` does not fit the model. The caller knows which line that is."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


class Backend(Protocol):
    """A model that translates texts. Its weights are loaded only by the first `translate`."""

    default_beam: int

    def check(self, sources: Sequence[str], task: TranslationOptions) -> None:
        """Raise what `translate` would: `TooLong`, or that the model cannot do the task."""

    def translate(
        self, sources: Sequence[str], task: TranslationOptions, tick: OnProgress
    ) -> list[list[Translation]]:
        """Each source's one translation, or its samples. No source may be empty."""
