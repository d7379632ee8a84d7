"""Putting the models of a comparison under one rule for line breaks."""

from collections.abc import Sequence
from typing import TypeVar

from llmmt.models.folders import ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.translate.settings import TranslatorSettings
from llmmt.tokens.prompts import LineBreak, Prompts

Job = TypeVar("Job", bound=TranslatorSettings)


def under_one_rule(jobs: Sequence[Job]) -> list[Job]:
    """The jobs of a comparison, all with the same rule for text after a line break.

    It is the rule that any of them asks for, or else the one that their models share, or else cut.
    """
    asked = {job.line_break for job in jobs if job.line_break}
    if len(asked) > 1:
        raise LlmmtError(
            "One system has line_break cut and another has join, so their scores could not be "
            "compared. Set it once, for all systems."
        )
    own = {folder: _own_rule(folder) for folder in {job.folder for job in jobs}}
    candidates = asked or set(own.values()) - {None}
    rule = "join" if candidates == {"join"} else "cut"
    return [
        job if own[job.folder] in (None, rule) else job.model_copy(update={"line_break": rule})
        for job in jobs
    ]


def _own_rule(folder: ModelFolder | None) -> LineBreak | None:
    """None for an encoder-decoder, which writes no line breaks."""
    if folder and folder.is_seq2seq:
        return None
    prompts = Prompts.load(folder.path) if folder else None
    return prompts.line_break if prompts else "cut"
