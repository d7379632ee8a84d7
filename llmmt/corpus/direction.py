"""Text that is the wrong way round, and models that translate another way."""

from collections.abc import Sequence

from llmmt.corpus.identify import detected_as_swapped
from llmmt.corpus.languages import Langs, looks_swapped
from llmmt.runtime.errors import LlmmtError

SAMPLE_LINES = 500
_SAMPLE_CHARS = 500


class UnknownDirection(LlmmtError):
    """A model is sound, but does not translate the direction that was asked for."""


def is_swapped(langs: Langs, sources: Sequence[str], targets: Sequence[str]) -> bool:
    """Whether the first lines of each side are in the other side's language."""
    texts = [
        " ".join(x[:_SAMPLE_CHARS] for x in side[:SAMPLE_LINES]) for side in (sources, targets)
    ]
    return looks_swapped(langs, *texts) or detected_as_swapped(langs, *texts)
