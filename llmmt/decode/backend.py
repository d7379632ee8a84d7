"""The interface that every kind of model implements: texts in, translations out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite
from typing import NamedTuple, Protocol, Self

from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import one_line
from llmmt.corpus.pairs import Pair
from llmmt.decode.search import OnProgress, Search
from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.prompts import LineBreak

LENGTH_RATIO, SPARE_TOKENS = 2.5, 32
"""An output may be this many times as long as its source, and this many tokens more."""


@dataclass(frozen=True)
class Translation:
    text: str
    """Always one line."""
    reached_limit: bool = False
    extra_lines: bool = False
    """Whether the model wrote more text after a line break."""
    log_prob: float | None = field(default=None, compare=False)
    """The summed log-probability of its `tokens` at temperature 1, where that is known."""
    tokens: int | None = field(default=None, compare=False)
    """How many the model wrote, with its end token and any that follow a line break."""
    score: float | None = field(default=None, compare=False)
    """Its mean utility under MBR, or its estimated quality under reranking."""

    @classmethod
    def of_output(
        cls,
        text: str,
        rule: LineBreak,
        reached_limit: bool,
        log_prob: float | None,
        tokens: int | None,
    ) -> Self:
        """From all that a model wrote, by the `rule` for line breaks."""
        text = text.replace("\0", "")
        first, line_break, rest = text.lstrip().partition("\n")
        if rule == "cut":
            text, reached_limit = first, reached_limit and not line_break
        known = log_prob if log_prob is not None and isfinite(log_prob) else None
        return cls(one_line(text), reached_limit, bool(rest.strip()), known, tokens)


def best_of(candidates: Sequence[Translation]) -> Translation:
    """The first of an n-best list. An empty line has none, and stays empty."""
    return candidates[0] if candidates else Translation("")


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
    n_best: int = 1
    """How many of the search's candidates the caller keeps."""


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
        """Each source's best translations, or its samples. No source may be empty."""
