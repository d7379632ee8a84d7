"""Rewording a stage's errors for a recipe, where `--max-length` is `sft.max_length`."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, get_args

from llmmt.corpus.spec import ReadingSettings
from llmmt.recipe.schema import System
from llmmt.recipe.steps import RecipeStep
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import Settings

_OPTION = re.compile(r"(?<![\w-])--(no-)?([a-z][a-z\d-]*)(?: (\d[\w.]*\w|\d|[a-z]+\d+)\b)?")
_OTHER_COMMAND = re.compile(r"(`[^`]*`)")


def about(step: RecipeStep) -> AbstractContextManager[None]:
    """Errors name the step, and give their advice as settings of the recipe."""
    place = str(step.out.relative_to(step.out.parent.parent))
    return in_recipe_terms(place, {step.section: type(step.job)} if step.section else {})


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
    if name in ("dev", "replay", "mono_dev"):
        own = [f"{stage}_dev" for stage in ("sft", "align") if name == "dev" and stage in sections]
        return f"`data.{next(iter(own), name)}`"
    if name in ("back", "triples"):
        return f"the item's `{name}`"
    if name in ("langs", "directions", "baseline", "gpus"):
        return f"`{name}{assigned}`"
    for key, settings in sections.items():
        if name in _settable(key, settings):
            return f"`{key}.{name}{assigned}`"
    return "`model`" if name == "model" else f"{option[0]} (which a recipe cannot set here)"


def _settable(section: str, settings: type[Settings]) -> Collection[str]:
    """A job also has fields that the recipe fills in itself, such as its inputs."""
    if section not in System.model_fields:
        return settings.model_fields
    annotation: Any = System.model_fields[section].annotation
    return (get_args(annotation) or [annotation])[0].model_fields
