"""Applying a command's reading options to its other corpora, such as a dev or a test set.

Those may be saved like the main corpus or as plain files, so each takes the options that fit it.
"""

from dataclasses import replace
from typing import Any

from llmmt.corpus.own_files import is_own
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.runtime.errors import LlmmtError


def with_shared_options(corpus: Corpus, shared: dict[str, Any], main: Corpus | None) -> Corpus:
    """`corpus` with as many of the `shared` options as it can be read with."""
    shared = dict(shared)
    if "columns" in shared and isinstance(shared["columns"][0], int):
        unnumbered = replace(replace(corpus, **shared), columns=None)
        if is_own(corpus.files[0]) or (main and _sample(unnumbered) and not _is_overridden(main)):
            del shared["columns"]
    dialect = ("delimiter", "quotes", "sheet")
    choices = [
        replace(corpus, **{name: value for name, value in shared.items() if name not in dropped})
        for dropped in [(), dialect, ("columns",), ("columns", *dialect), shared]
    ]
    choices = list(dict.fromkeys(choices))
    return next(filter(_sample, choices), choices[0]) if len(choices) > 1 else choices[0]


def _is_overridden(main: Corpus) -> bool:
    """Whether its column numbers overrule a valid reading, as they then do in every corpus."""
    return _sample(replace(main, columns=None)) not in ([], _sample(main))


def _sample(corpus: Corpus) -> list[Pair]:
    """Empty if it cannot be read."""
    try:
        return corpus.sample()
    except LlmmtError:
        return []
