"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class LlmmtError(Exception):
    """A fault that the user can mend. The message names the place, the cause and the remedy."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """What to say after refusing `word`: the nearest known word, or all of them."""
    choices = list(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}."
