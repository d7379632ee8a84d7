"""Rewording a stage's errors for a recipe, where `--max-length` is `sft.max_length`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from llmmt.corpus.spec import ReadingSettings
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import Settings

_OPTION = re.compile(r"(?<![\w-])--(no-)?([a-z][a-z\d-]*)(?: (\d[\w.]*\w|\d|[a-z]+\d+)\b)?")
_OTHER_COMMAND = re.compile(r"(`[^`]*`)")


@contextmanager
def in_recipe_terms(place: str, sections: Mapping[str, type[Settings]]) -> Iterator[None]:
    """Name `place` in an error, and write each option as a setting of one of `sections`."""
    try:
        yield
    except LlmmtError as error:
        parts = _OTHER_COMMAND.split(str(error))
        parts[::2] = (_OPTION.sub(lambda m: _as_setting(m, sections), x) for x in parts[::2])
        raise LlmmtError(f"{place}: {''.join(parts)}") from None


def _as_setting(option: re.Match[str], sections: Mapping[str, type[Settings]]) -> str:
    negated, name, value = option[1], option[2].replace("-", "_"), option[3]
    assigned = "=false" if negated else f"={value}" if value else ""
    if name in ("out", "overwrite", "redo"):  # `llmmt run` has them too
        return option[0]
    if name in ReadingSettings.model_fields:
        return f"the corpus's `{name}{assigned}`"
    keys = [f"{key}." for key, settings in sections.items() if name in settings.model_fields]
    if name in ("dev", "replay", "mono_dev"):
        keys, name = ["data."], "sft_dev" if name == "dev" and "sft" in sections else name
    elif name in ("langs", "model", "directions", "baseline"):
        keys = []
    return f"`{''.join(keys[:1])}{name}{assigned}`"
